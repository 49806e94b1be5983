"""Reads a policy file, and turns each mistake in it into a message with a line and a fix."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from privsql.policy.base import Model
from privsql.policy.document import read_document
from privsql.policy.faults import Fault, KeyPath, Origin, suggest
from privsql.policy.files import is_address
from privsql.policy.model import Policy
from privsql.policy.rules import broken_rules
from privsql.policy.scalars import show

_PLACES = ("source", "ledger", "file", "hierarchy")
_EXAMPLES = {
    "version": "version: 1",
    "state": "state: policy.privsql (the folder for the ledger, stored answers and views)",
    "tables": "tables: {people: {file: people.csv, protection: noise, unit: person_id}}",
    "analysts": "analysts: {alice: {budget: {epsilon: 10}}}",
    "protection": "protection: noise (or public, anonymize or perturb)",
    "budget": "budget: {epsilon: 10}",
    "epsilon": "epsilon: 10",
    "generalize": "generalize: {prefix: 2}",
    "columns": "columns: {age: {bounds: [0, 120]}}",
    "references": "references: [{columns: [a, b], table: other}]",
    "transforms": "transforms: [{method: swap, columns: [age]}]",
    "csv": "csv: {delimiter: ';'}",
    "time": "time: {column: day, period: month, leakage: 1}",
    "proxy": "proxy: {previews: empty}",
}


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """The policy in a YAML file, checked in itself. Its data is checked when an engine opens it."""
    return build_policy(*read_document(Path(path)))


def build_policy(data: object, origin: Origin) -> Policy:
    """The same from plain data, which it uses up."""
    if not isinstance(data, dict):
        raise origin.error([((), "a policy is a mapping with the keys version, state, analysts and tables.")])
    if data.get("version", 1) != 1 or data.get("version") is True:
        message = f"this privsql reads version 1, not {show(data['version'])}. Write version: 1, or upgrade privsql."
        raise origin.error([(("version",), message)])
    faults = list(_prepare(data, (), origin))
    try:
        policy = Policy.model_validate(data)
    except ValidationError as error:
        raise origin.error([*faults, *_explain(error.errors())]) from None
    policy._origin = origin
    if faults := faults or list(broken_rules(policy)):
        raise origin.error(faults)
    return policy


def _prepare(data: dict[str, Any], at: KeyPath, origin: Origin) -> Iterator[Fault]:
    """Makes paths absolute, in place, and finds keys that were left without a value."""
    model = _model_at(at)
    for key, item in data.items():
        here = (*at, key)
        field = model.model_fields.get(key) if model else None
        if isinstance(item, dict):
            yield from _prepare(item, here, origin)
        elif item is None and field and field.default is None:
            # A bare `roles:` would otherwise read as "everybody".
            yield here, "this has no value. Give it one, or remove the key."
        elif item is None and model is None and at[-1] == "columns":
            data[key] = {}
        elif field and isinstance(item, str) and (key in _PLACES or here == ("state",)):
            try:
                data[key] = _place(key, _expanded(item), origin.path.absolute().parent)
            except ValueError as error:
                yield here, str(error)


def _expanded(spelling: str) -> str:
    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise ValueError(
                f"the environment variable {match[1]} is not set. Set it, or write its value here."
            )
        return os.environ[match[1]]

    return re.sub(r"\$\{([^}]*)\}", variable, spelling)


def _place(key: str, path: str, folder: Path) -> str:
    """An address as it is, or an absolute path."""
    is_source = key == "source"
    if key == "ledger":
        if not path.startswith(("postgresql://", "postgres://")):
            raise ValueError("expected postgresql://... Without this key, the ledger is a file in `state`.")
        return path
    if is_source and is_address(path):
        return path
    # Only the scheme is quoted, since the rest of an address may hold a password.
    if address := re.match(r"[A-Za-z][\w+.-]*://", path):
        way = "A source is a DuckDB file, postgresql://... or sc://..." if is_source else "Use a local path."
        raise ValueError(f"{address[0]} is not supported here. {way}")
    if not path.strip() or "\0" in path:
        raise ValueError("expected a path, relative to the policy file.")
    return str(folder / os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on a name like ~a.csv)


def _model_at(at: KeyPath) -> type[Model] | None:
    """The model whose fields are the keys at this place; None where the keys are the steward's names."""
    annotation: Any = Policy
    for key in at:
        if model := _as_model(annotation):
            field = model.model_fields.get(str(key))
            annotation = field.annotation if field else None
        else:
            annotation = next((arg for arg in get_args(annotation) if _as_model(arg)), None)
    return _as_model(annotation)


def _as_model(annotation: Any) -> type[Model] | None:
    options = get_args(annotation) if type(None) in get_args(annotation) else (annotation,)
    return next((o for o in options if isinstance(o, type) and issubclass(o, Model)), None)


def _explain(errors: list[ErrorDetails]) -> Iterator[Fault]:
    messages = {error["loc"]: _message(error) for error in errors}
    for error in errors:
        at = error["loc"]
        # A misspelt key is one mistake, not also a missing key.
        siblings = (message for other, message in messages.items() if other[:-1] == at[:-1])
        if error["type"] != "missing" or not any(f"mean `{at[-1]}`" in message for message in siblings):
            yield at, messages[at]


def _message(error: ErrorDetails) -> str:
    at, given = error["loc"], error["input"]
    key = str(at[-1])
    example = f" For example, {_EXAMPLES[key]}" if key in _EXAMPLES and _model_at(at[:-1]) else ""
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "missing":
            return f"this is required.{example}"
        case "extra_forbidden":
            return _unknown_key(at)
        case "literal_error":
            choices = re.findall("'(.+?)'", error["ctx"]["expected"])
            return f"{show(given)} is not a choice here. {suggest(str(given or ''), choices, 'choices')}"
        case "model_type" | "dict_type":
            keys = f" Its keys are {', '.join(_keys(at))}." if _keys(at) else ""
            return f"expected a mapping, not {show(given)}.{example or keys}"
        case "tuple_type":
            return f"expected a list, not {show(given)}.{example}"
        case "path_type":
            return f"expected a path, not {show(given)}."
    return f"{error['msg']}."


def _unknown_key(at: KeyPath) -> str:
    key = str(at[-1])
    if re.fullmatch(r"\d+\)", key):
        return 'inside braces, a type with a comma needs quotes: {type: "DECIMAL(12,2)"}.'
    if len(at) > 2 and key in _keys(at[:-2]) + _keys(at[:-3]):
        return "this key belongs further out. Indent it less."
    return f"unknown key. {suggest(key, _keys(at[:-1]), 'keys here')}"


def _keys(at: KeyPath) -> list[str]:
    model = _model_at(at)
    return [field.alias or name for name, field in model.model_fields.items()] if model else []
