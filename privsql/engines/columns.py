"""How one column is served, and what must hold of its values.

A raw column is first *typed* (`type`, no ENUM, no collation): keys and persons use that. It is then
*generalized*, and last held to its `bounds` and `values`. No step can fail on any row.
"""

import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.files import read_hierarchy
from privsql.engines.sources import Source
from privsql.engines.sqltypes import FLOAT_TYPES, bent, fits, places, plain_type, type_family
from privsql.engines.templates import constant, create, fill
from privsql.errors import PolicyError
from privsql.policy import Column, Generalize, Table
from privsql.policy.faults import Fault, KeyPath
from privsql.policy.scalars import family, show
from privsql.trees import Expr, cast, column, table

ROW = "t"
"""The alias of the table that is being served."""


@dataclass(frozen=True)
class Check:
    """No row may meet `broken`. The message shows `value` where one does."""

    at: KeyPath
    broken: Expr
    value: Expr
    problem: str


@dataclass(frozen=True)
class Served:
    value: Expr
    type: str
    checks: tuple[Check, ...] = ()
    joins: tuple[exp.Join, ...] = ()


def typed(source: Source, entry: Table, name: str, alias: str = ROW) -> Served:
    raw, found = source.column(name, alias), source.types[name]
    declared = entry.column(name).type
    type_ = declared or plain_type(found, entry.protection == "public")
    value, checks = raw, []
    if type_ != found:
        value = cast(raw, type_)
        problem = f"cannot become {type_} unchanged. Correct the data, or give the column another `type`."
        checks.append(Check(("columns", name, "type"), bent(raw, found, type_), raw, problem))
    # Equal values must have one spelling, since a group shows that of whichever row came first.
    if type_ == "VARCHAR" and source.in_database:
        value = fill('$text COLLATE "binary"', text=value)
    elif type_ in FLOAT_TYPES:
        value = _one_spelling(value, type_)
    return Served(value, type_, tuple(checks))


def _one_spelling(number: Expr, type_: str) -> Expr:
    """Adding zero turns -0.0 into 0.0."""
    template = "CASE WHEN isnan($x) THEN $nan ELSE $x + $zero END"
    return fill(template, x=number, nan=constant("nan", type_), zero=constant(0, type_))


def misfits(entry: Column, type_: str) -> Iterator[Fault]:
    """Where the column's entry asks for something that a column of this type cannot do."""
    rule = entry.generalize or Generalize()
    if rule.bin and not fits(rule.bin, type_):
        yield (
            ("generalize",),
            f"a bin of {rule.bin} does not fit this {type_} column. Change it, or the `type`.",
        )
    if rule.date and (type_family(type_) != "date" or (type_, rule.date) == ("DATE", "hour")):
        yield ("generalize",), f"a {type_} column has no {rule.date}. Change this, or the column's `type`."
    type_ = _generalized_type(rule, type_)
    other = () if entry.other is None else (entry.other,)
    for key, items in (("values", entry.values), ("bounds", entry.bounds), ("other", other)):
        if odd := [item for item in items or () if not fits(item, type_)]:
            quote = key != "bounds" and type_family(type_) == "text" != family(odd[0])
            fix = "Put it in quotes" if quote else "Correct it"
            served = f"the served column, which is {type_}"
            yield (key,), f"{show(odd[0])} does not fit {served}. {fix}, or give the column another `type`."


def _generalized_type(rule: Generalize, type_: str) -> str:
    if rule.prefix or rule.hierarchy:
        return "VARCHAR"
    return "DATE" if rule.date and rule.date != "hour" else type_


def serve(connection: DuckDBPyConnection, source: Source, entry: Table, name: str) -> Served:
    """Raises PolicyError if the column's hierarchy file is at fault."""
    rules = entry.column(name)
    served = typed(source, entry, name)
    if rules.generalize:
        served = _generalize(connection, served, name, rules, rules.generalize)
    note = " (They describe the column after `generalize`.)" if rules.generalize else ""
    value, type_, checks = served.value, served.type, list(served.checks)
    if rules.bounds:
        low, high = (constant(bound, type_) for bound in rules.bounds)
        if rules.clamp:
            clamped = "CASE WHEN $x < $low THEN $low WHEN $x > $high THEN $high ELSE $x END"
            bounded = fill(clamped, x=value, low=low, high=high)
            # NaN sorts above every number, but is no reason to serve the upper bound.
            is_float = type_ in FLOAT_TYPES
            value = fill("CASE WHEN NOT isnan($x) THEN $y END", x=value, y=bounded) if is_float else bounded
        else:
            if type_.startswith("TIMESTAMP"):
                note += " A bound without a time means the start of that day."
            outside = fill("$x < $low OR $x > $high", x=value, low=low, high=high)
            problem = f"outside the bounds. Widen them, or add `clamp: true`.{note}"
            checks.append(Check(("columns", name, "bounds"), outside, value, problem))
    if rules.values:
        unlisted = exp.not_(exp.paren(value).isin(*(constant(item, type_) for item in rules.values)))
        if rules.other is None:
            problem = f"not among the values. List them, or add `other: LABEL`.{note}"
            checks.append(Check(("columns", name, "values"), unlisted, value, problem))
        else:
            template = "CASE WHEN $unlisted THEN $other ELSE $x END"
            value = fill(template, unlisted=unlisted, other=constant(rules.other, type_), x=value)
    return replace(served, value=value, checks=tuple(checks))


def _generalize(
    connection: DuckDBPyConnection, old: Served, name: str, rules: Column, rule: Generalize
) -> Served:
    type_ = _generalized_type(rule, old.type)
    text = old.value if old.type == "VARCHAR" else cast(old.value, "VARCHAR")
    joins, problem = [], f"too large to generalize as {type_}. Correct the data, or widen the `type`."
    if rule.prefix:
        value = fill("left($text, $length)", text=text, length=min(rule.prefix, 2**30))
    elif rule.bin:
        value = _bin(old.value, type_, rule.bin)
    elif rule.date:
        start = exp.Anonymous(this="date_trunc", expressions=[exp.convert(rule.date), old.value.copy()])
        value = cast(exp.Try(this=start), type_)
    else:
        labels = _load_labels(connection, rule)
        joins.append(exp.Join(this=labels, side="LEFT", on=column("leaf", labels.name).eq(text)))
        value = column("label", labels.name)
        problem = "not in the hierarchy. Add them to it, or give the column `values` and `other`."
        if rules.other is not None:
            template = "CASE WHEN $text IS NOT NULL THEN coalesce($label, $other) END"
            value = fill(template, text=text, label=value, other=rules.other)
    lost = fill("$old IS NOT NULL AND $new IS NULL", old=old.value, new=value)
    check = Check(("columns", name, "generalize"), lost, old.value, problem)
    return Served(value, type_, (*old.checks, check), tuple(joins))


def _bin(number: Expr, type_: str, size: int | Decimal) -> Expr:
    """The lower edge of the number's bin."""
    if type_ in FLOAT_TYPES:
        # In binary 0.3 / 0.1 is just under 3; the roundings put 0.3 in the bin 0.3, spelt so.
        template = "round(floor(round($x / $size, $noise)) * $size, $places)"
        noise = 9 if type_ == "DOUBLE" else 5
        edge = fill(template, x=number, size=constant(size, "DOUBLE"), noise=noise, places=places(size))
        return _one_spelling(cast(edge, type_), type_)
    template = "TRY($x - $x % $size - CASE WHEN $x % $size < 0 THEN $size ELSE $zero END)"
    return cast(fill(template, x=number, size=constant(size, type_), zero=constant(0, type_)), type_)


def _load_labels(connection: DuckDBPyConnection, rule: Generalize) -> exp.Table:
    assert rule.hierarchy and rule.level
    lines = read_hierarchy(rule.hierarchy)
    if rule.level >= len(lines[0]):
        raise PolicyError(f"{rule.hierarchy} has no level {rule.level}. Its highest is {len(lines[0]) - 1}.")
    labels = table(f"__labels_{secrets.token_hex(4)}", "memory")
    # One JSON literal: parameters or Arrow would import pandas, which takes longer than all the rest.
    pairs = json.dumps([(line[0], line[rule.level]) for line in lines])
    query = """SELECT pair[1] AS leaf, pair[2] AS label
               FROM (SELECT unnest(CAST(CAST($pairs AS JSON) AS VARCHAR[][])) AS pair)"""
    create(connection, "TABLE", labels.copy(), fill(query, pairs=pairs))
    return labels
