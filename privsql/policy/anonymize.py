"""The keys of an anonymized table, and their rules."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from privsql.policy import scalars
from privsql.policy.base import Exact, Model, Text, Whole
from privsql.policy.faults import Fault, suggest, under

MethodName = Literal[
    "local",
    "bottom_up",
    "mondrian",
    "lattice",
    "top_down_refinement",
    "hybrid",
    "kactus",
    "ring",
    "kd_tree",
    "risk_utility",
]
PREDICTING = ("top_down_refinement", "kactus")
"""The methods that keep the `label` column predictable."""
Period = Literal["hour", "day", "month", "quarter", "year", "decade"]


class AnonymizeKeys(Model):
    k: Annotated[int | dict[str, int], BeforeValidator(scalars.by_role)] | None = None
    l: Whole | None = None  # noqa: E741
    diversity: Literal["distinct", "entropy", "recursive"] = "distinct"
    c: Exact = Fraction(3)
    t: Exact | None = None
    max_suppression: Exact = Fraction(1, 20)
    method: MethodName = "local"
    label: Text | None = None
    utility_floor: Exact = Fraction(4, 5)


class AnonymizeColumnKeys(Model):
    kind: Literal["quasi", "sensitive"] | None = None
    hierarchy: Path | None = None
    bands: tuple[Exact, ...] | None = None
    prefixes: tuple[Whole, ...] | None = None
    periods: tuple[Period, ...] | None = None
    weight: Exact = Fraction(1)


def anonymize_faults(table: AnonymizeKeys, columns: Mapping[str, AnonymizeColumnKeys]) -> Iterator[Fault]:
    sensitive = [name for name, column in columns.items() if column.kind == "sensitive"]
    if table.k is None:
        yield ("k",), "this is required: the fewest people who may look alike. For example, k: 10"
    elif isinstance(table.k, dict) and "default" not in table.k:
        yield ("k",), "add `default`, the k of every other analyst: {default: 20, research: 5}."
    elif min(table.k.values() if isinstance(table.k, dict) else [table.k]) < 2:
        yield ("k",), "a k below 2 hides nobody. Raise it, or use `protection: public`."
    if not 0 <= table.max_suppression <= 1:
        yield ("max_suppression",), "this is a share of the people, from 0 to 1. Write 0.05 for 5%."
    if not any(column.kind == "quasi" for column in columns.values()):
        yield ("columns",), "list at least one column that others could know: age: {kind: quasi}"
    if table.label is not None and table.label not in sensitive:
        hint = suggest(table.label, sensitive, "sensitive columns")
        yield ("label",), f"this must be a column of `kind: sensitive`, which is published as it is. {hint}"
    if not 0 <= table.utility_floor <= 1:
        yield (
            ("utility_floor",),
            "this is the share of a row's detail to keep, from 0 to 1. Write 0.8 for 80%.",
        )
    elif "utility_floor" in table.model_fields_set and table.method != "risk_utility":
        yield ("utility_floor",), "this needs `method: risk_utility`. Remove it, or change the method."
    yield from _diversity(table, bool(sensitive))
    if problem := method_fault(table, bool(sensitive)):
        yield ("method",), problem
    for name, column in columns.items():
        yield from under(("columns", name), _column(column))


def method_fault(table: AnonymizeKeys, has_sensitive: bool) -> str | None:
    """Why the method cannot take this table's criteria, if it cannot."""
    if table.method in PREDICTING and not has_sensitive:
        return f"`{table.method}` keeps a column predictable. Mark that column `kind: sensitive`."
    if table.method == "ring" and has_sensitive and (table.l != 1 or table.t is not None):
        return "`ring` forms no classes, so it cannot keep l or t. Write `l: 1` and no `t`, or use another method."
    return None


def _diversity(table: AnonymizeKeys, has_sensitive: bool) -> Iterator[Fault]:
    given = table.model_fields_set
    if table.l is not None and table.l < 1:
        yield ("l",), "this is a number of different values, so at least 1 (which turns it off)."
    asked = {"l": (table.l or 1) > 1, "diversity": "diversity" in given, "t": table.t is not None}
    for key in () if has_sensitive else filter(asked.get, asked):
        yield (key,), f"this needs a column of `kind: sensitive`. Mark one, or remove `{key}`."
    if table.l == 1 and table.diversity != "distinct":
        yield ("diversity",), "`l: 1` turns diversity off. Raise l, or remove this."
    if "c" in given and table.diversity != "recursive":
        yield ("c",), "this needs `diversity: recursive`. Add that, or remove this."
    elif table.c <= 0:
        yield ("c",), "this must be above 0: the commonest value has under c times the rarer ones' rows."
    if table.t is not None and not 0 < table.t < 1:
        yield ("t",), "this is a distance between distributions, above 0 and below 1. 0.2 is usual."
    if table.t is not None and "max_suppression" in given and table.max_suppression:
        yield (
            ("max_suppression",),
            "with `t` no row is suppressed, which would move the distribution that t is about. Remove this.",
        )


def _column(column: AnonymizeColumnKeys) -> Iterator[Fault]:
    ways = [key for key in ("hierarchy", "bands", "prefixes", "periods") if getattr(column, key) is not None]
    for key in ("bands", "prefixes", "periods", "weight"):
        if key in column.model_fields_set and column.kind != "quasi":
            yield (key,), "this is for `kind: quasi`. Remove it, or change the kind."
    if len(ways) > 1:
        yield (ways[1],), f"the column has its levels from `{ways[0]}` already. Keep one of the two."
    if not Fraction(1, 1000) <= column.weight <= 1000:
        yield ("weight",), "this says how much the column's detail matters, from 0.001 to 1000. 1 is usual."
    if (bands := column.bands) is not None and (
        not bands
        or min(bands) <= 0
        or any(wide % narrow or wide == narrow for narrow, wide in pairwise(bands))
    ):
        yield ("bands",), "list widths above 0, each a multiple of the one before: [5, 10, 20]"
    if (sizes := column.prefixes) is not None and (
        not sizes or min(sizes) < 1 or any(short >= long for long, short in pairwise(sizes))
    ):
        yield ("prefixes",), "list how many characters to keep, the most first: [4, 2]"
    if (periods := column.periods) is not None and (
        not periods or list(periods) != [period for period in get_args(Period) if period in periods]
    ):
        yield ("periods",), "list periods once each, the shortest first: [month, year]"
