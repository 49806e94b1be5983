"""What a table's entry in the policy asks of its view. Nothing here reads a row."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Literal

from privsql.engines.protocol import Engine, Schema
from privsql.perturb import design
from privsql.policy.anonymize import PREDICTING
from privsql.policy.model import Policy, Table

Family = Literal["ordered", "boolean", "text"]

NUMBERS = r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\)"
_DATES = r"DATE|TIMESTAMP( WITH TIME ZONE)?"
_FAMILIES: dict[Family, str] = {
    "ordered": f"{NUMBERS}|{_DATES}|TIME",
    "boolean": r"BOOLEAN",
    "text": r"VARCHAR|UUID",
}
_LEVELS = {
    "bands": (NUMBERS, "numbers"),
    "periods": (_DATES, "dates"),
    "prefixes": (_FAMILIES["text"], "text"),
}


def family(type_: str) -> Family | None:
    """How a column of this DuckDB type is generalized; None where it cannot be published."""
    return next((name for name, types in _FAMILIES.items() if re.fullmatch(types, type_)), None)


def range_columns(name: str) -> tuple[str, str]:
    return f"{name}_min", f"{name}_max"


def k_by_role(entry: Table) -> dict[str, int]:
    assert entry.k is not None
    return entry.k if isinstance(entry.k, dict) else {"default": entry.k}


def k_of(entry: Table, role: str | None) -> int:
    by_role = k_by_role(entry)
    return by_role.get(role or "default", by_role["default"])


def epsilon_by_role(entry: Table) -> dict[str, float]:
    assert entry.epsilon is not None
    by_role = entry.epsilon if isinstance(entry.epsilon, dict) else {"default": entry.epsilon}
    return {role: float(epsilon) for role, epsilon in by_role.items()}


def epsilon_of(entry: Table, role: str | None) -> float:
    by_role = epsilon_by_role(entry)
    return by_role.get(role or "default", by_role["default"])


def transformed_columns(entry: Table) -> set[str]:
    return {name for transform in entry.transforms for name in transform.columns}


def sensitive_columns(entry: Table) -> list[str]:
    return [name for name, column in entry.columns.items() if column.kind == "sensitive"]


def quasi_columns(entry: Table, schema: Schema) -> dict[str, str]:
    return {name: type_ for name, type_ in schema.items() if entry.column(name).kind == "quasi"}


def label_column(entry: Table) -> str | None:
    """The column to keep predictable."""
    return entry.label or next(iter(sensitive_columns(entry)), None)


def diversity(entry: Table) -> int:
    """The l of l-diversity; 1 is none."""
    return entry.l or (2 if sensitive_columns(entry) else 1)


def view_schema(policy: Policy, engine: Engine, table: str) -> dict[str, str]:
    """The view's columns and their DuckDB types, which are known before it is published."""
    entry, schema = policy.tables[table], release_schema(policy, engine, table)
    for number, transform in enumerate(entry.transforms):
        for name in () if transform.method == "swap" else transform.columns:
            if not re.fullmatch(NUMBERS, schema[name]):
                raise policy.error(
                    ("tables", table, "transforms", number, "columns"),
                    f"`{transform.method}` is for numbers, and `{name}` is {schema[name]}. Use `swap`.",
                )
            schema[name] = "DOUBLE"
    return {name: schema[name] for name in shown_names(entry, schema)}


def shown_names(entry: Table, release: Iterable[str]) -> list[str]:
    """A transformed column loses its companions, which describe values that the view no longer shows."""
    lost = {
        c for name in transformed_columns(entry) for c in (*range_columns(name), design.reconstructed(name))
    }
    return [name for name in release if name not in lost or not entry.column(name).hidden]


def release_schema(policy: Policy, engine: Engine, table: str) -> dict[str, str]:
    """The same before any transform."""
    entry, served = policy.tables[table], engine.schema(table)
    taken = {name.lower(): name for name in served}
    schema = {}
    for name, type_ in served.items():
        column, at = entry.columns[name], ("tables", table, "columns", name)
        kind = family(type_)
        if kind is None:
            raise policy.error(
                at, f"a view holds numbers, dates, times, text and booleans, not {type_}. Hide this column."
            )
        if kind == "boolean" and column.hierarchy:
            raise policy.error((*at, "hierarchy"), "a boolean has no levels to choose from. Remove this.")
        for key, (types, what) in _LEVELS.items():
            if getattr(column, key) and not re.fullmatch(types, type_):
                raise policy.error((*at, key), f"this is for {what}, not {type_}. Remove it, or set `type`.")
        schema[name] = "VARCHAR" if kind == "text" else type_
        companions, purpose = {}, "range"
        if kind == "ordered" and column.kind == "quasi":
            companions = dict.fromkeys(range_columns(name), type_)
        elif entry.protection == "perturb":
            companions, purpose = design.served_types(name, column), "estimates"
            schema[name] = companions.pop(name)
        for companion in companions:
            if clash := taken.get(companion.lower()):
                raise policy.error(
                    ("tables", table, "columns", clash),
                    f"the view needs this name for the {purpose} of `{name}`. "
                    "Rename one of the two in the source, or hide one.",
                )
        schema |= companions
    return schema


def fingerprint(policy: Policy, table: str) -> str:
    """A digest of all that the entry says about a copy's contents, k and epsilon aside.

    A changed digest forces a replacement, which has a price in privacy. So it leaves out who may see the
    table, where the files lie, and keys at their defaults (which a later privsql may add).
    """
    entry = policy.tables[table]
    facts = entry.model_dump(exclude_defaults=True, exclude={"k", "epsilon", "roles", "columns"})
    facts |= {"l": diversity(entry), "file": entry.file and entry.file.name, "columns": {}}
    facts["label"] = label_column(entry) if entry.method in PREDICTING else None
    if entry.protection == "perturb":
        facts["design"] = design.VERSION
    for name, column in entry.columns.items():
        if column.hidden:
            continue
        described = column.model_dump(exclude_defaults=True)
        for part in (described, described.get("generalize", {})):
            if path := part.get("hierarchy"):
                try:
                    part["hierarchy"] = hashlib.sha256(path.read_bytes()).hexdigest()
                except OSError as error:
                    raise policy.error(
                        ("tables", table, "columns", name),
                        f"the hierarchy {path.name} cannot be read: {error.strerror}. Correct the path.",
                    ) from None
        facts["columns"][name] = described
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()
