"""A draft as commented YAML."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

MARK = "REVIEW"
_COMMENTS_AT = 44
_WORDS = ("true", "false", "null")


@dataclass(frozen=True)
class Noted:
    """A key's value, and the comment beside it. A mapping that holds one is written a key a line."""

    value: object
    comment: str = ""


def guess(value: object, why: str) -> Noted:
    return Noted(value, f"{MARK}: {why}")


def lines(keys: Mapping[str, object], depth: int = 0) -> Iterator[str]:
    for key, item in keys.items():
        noted = item if isinstance(item, Noted) else Noted(item)
        value = noted.value
        block = isinstance(value, Mapping) and any(isinstance(inner, Noted) for inner in value.values())
        line = f"{'  ' * depth}{_flow(key)}:" + ("" if block else f" {_flow(value)}")
        yield f"{line:<{_COMMENTS_AT - 2}}  # {one_line(noted.comment)}" if noted.comment else line
        if block and isinstance(value, Mapping):
            yield from lines(value, depth + 1)


def one_line(text: str) -> str:
    """A name with a line break must not end its comment."""
    return "".join(c if c.isprintable() else " " for c in text)


def _flow(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"(\.\./|/|[^\W\d])[-\w./ ]*(?<! )", value) and value.lower() not in _WORDS:
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
