"""LIKE, and the regular expressions that amount to one.

The engines' own regular expressions differ from DuckDB's, and can fail or backtrack on a particular text.
"""

import re

from privsql.engines.remote.values import Dialect, Unsupported, Value

_LONGEST = 200
"""PostgreSQL recurses once for each wildcard, and only on a text that gets that far."""
_TOKEN = re.compile(r"\.\*|\.|\\x\{[0-9a-f]+\}|[\w ]")
_ANY, _ONE = object(), object()


def as_like(regex: str) -> tuple[list[object], bool]:
    """The tokens of an expression of the kind that the planner makes from a LIKE, and whether it ignores case."""
    flags = re.match(r"\(\?i?s\)", regex)
    tokens = _TOKEN.findall(regex, flags.end()) if flags else []
    if not flags or "".join(tokens) != regex[flags.end() :]:
        raise Unsupported("a regular expression")
    plain = [chr(int(t[3:-1], 16)) if t[0] == "\\" else {".*": _ANY, ".": _ONE}.get(t, t) for t in tokens]
    return plain, "i" in flags[0]


def tokens_of(pattern: str) -> list[object]:
    return [{"%": _ANY, "_": _ONE}.get(character, character) for character in pattern]


def like(dialect: Dialect, text: Value, tokens: list[object]) -> Value:
    if len(tokens) > _LONGEST:
        raise Unsupported(f"a pattern of over {_LONGEST} characters")
    if _ANY in tokens[1:-1] and "like by regex" in dialect.forms:
        return dialect.form("like by regex", "BOOLEAN", text, dialect.text(_without_backtracking(tokens)))
    wildcards = {_ANY: "%", _ONE: "_"}
    pattern = "".join(wildcards.get(t) or re.sub(r"[%_\\]", r"\\\g<0>", str(t)) for t in tokens)
    return dialect.fill("{0} LIKE {1}", "BOOLEAN", text, dialect.text(pattern))


def _without_backtracking(tokens: list[object]) -> str:
    """Each stretch between two wildcards takes its first match, and keeps it."""
    spelt = "".join("%" if t is _ANY else "." if t is _ONE else f"\\x{{{ord(str(t)):x}}}" for t in tokens)
    first, *middle, last = spelt.split("%")
    return f"(?s)\\A{first}{''.join(f'(?>.*?{part})' for part in middle)}.*{last}\\z"
