"""The keys of a perturbed table and of the transforms laid over a view, and their rules."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from privsql.policy import scalars
from privsql.policy.base import Exact, Flag, Model, Texts
from privsql.policy.faults import Fault, suggest, under
from privsql.policy.scalars import Value

if TYPE_CHECKING:
    from privsql.policy.model import Column, Table

Mechanism = Literal["laplace", "staircase", "gaussian", "response", "binary", "frapp", "randomized_frapp"]
ADDITIVE = ("laplace", "staircase", "gaussian")
JOINT = ("frapp", "randomized_frapp")
"""All the columns that name one of these are randomized as one value."""
TransformName = Literal["multiplicative", "rotation", "geometric", "correlated", "perlin", "swap"]
MAX_JOINT_VALUES = 2**40


class Transform(Model):
    method: TransformName
    columns: Texts
    strength: Exact = Fraction(1, 2)


class PerturbKeys(Model):
    epsilon: Annotated[Exact | dict[str, Exact], BeforeValidator(scalars.exact_by_role)] | None = None
    delta: Exact | None = None
    transforms: tuple[Transform, ...] = ()


class PerturbColumnKeys(Model):
    mechanism: Mechanism | None = None
    subset: Annotated[tuple[Value, ...], BeforeValidator(scalars.values)] | None = None
    nullable: Flag = True


def mechanism_of(column: Column) -> Mechanism:
    return column.mechanism or ("binary" if column.subset else "response" if column.values else "laplace")


def outcomes(column: Column) -> tuple[Value | None, ...]:
    """All that a column of categories can show."""
    if column.subset:
        return (False, True)
    other = () if column.other is None else (column.other,)
    return (*(column.values or ()), *other, *[None] * column.nullable)


def shown_columns(table: Table) -> dict[str, Column]:
    return {name: column for name, column in table.columns.items() if not column.hidden}


def perturb_faults(table: Table) -> Iterator[Fault]:
    shown = shown_columns(table)
    epsilons = set(table.epsilon.values()) if isinstance(table.epsilon, dict) else {table.epsilon or 0}
    if table.epsilon is None:
        yield ("epsilon",), "this is required: the most that a whole row may reveal. For example, epsilon: 2"
    elif isinstance(table.epsilon, dict) and "default" not in table.epsilon:
        yield ("epsilon",), "add `default`, the epsilon of every other analyst: {default: 1, research: 4}."
    elif not all(Fraction(1, 1000) <= epsilon <= 10_000 for epsilon in epsilons):
        yield ("epsilon",), "expected a number from 0.001 to 10,000. From 1 to 4 is usual."
    if not shown:
        yield ("columns",), "list at least one column with its domain: weight: {bounds: [30, 200]}"
    if not any(column.mechanism == "gaussian" for column in shown.values()):
        if table.delta is not None:
            yield ("delta",), "only `mechanism: gaussian` needs a delta. Remove this."
    elif table.delta is None or not 0 < table.delta <= Fraction(1, 1000):
        yield ("delta",), "Gaussian noise needs a delta above 0 and at most 0.001. For example, delta: 1e-9"
    for joint in JOINT:
        if math.prod(len(outcomes(c)) for c in shown.values() if c.mechanism == joint) > MAX_JOINT_VALUES:
            yield ("columns",), f"the `{joint}` columns have over 2^40 combinations. Give some `response`."
    for name, column in shown.items():
        yield from under(("columns", name), _column(column))
        if name in table.linking_columns:
            yield ("columns", name), "a key, a unit or a reference means nothing once randomized. Hide it."
        if column.mechanism == "staircase" and len(epsilons) > 1:
            yield (
                ("columns", name, "mechanism"),
                "a noisier staircase cannot be made from a finer one. Use `laplace`, or one epsilon for all.",
            )


def _column(column: Column) -> Iterator[Fault]:
    mechanism = mechanism_of(column)
    if not Fraction(1, 100) <= column.weight <= 100:
        yield ("weight",), "this sets the column's share of epsilon, from 0.01 to 100. 1 is usual."
    if column.subset and mechanism != "binary":
        yield ("subset",), "this is for `mechanism: binary`. Remove it, or change the mechanism."
    if not (column.values or column.bounds):
        yield (), "give its public domain: `values: [yes, no]` or `bounds: [0, 100]`. Or hide it."
    elif mechanism in ADDITIVE:
        low, high = column.bounds or (None, None)
        if low is None or scalars.family(low) != "number":
            yield (
                (),
                f"`{mechanism}` needs `bounds` that are numbers. For anything else list the `values`, "
                "after `generalize` if they are many.",
            )
        elif not 1e-100 < float(str(high)) - float(str(low)) < 1e100:
            yield ("bounds",), "these must differ, by more than 1e-100 and less than 1e100."
    elif not column.values:
        yield ("mechanism",), f"`{mechanism}` needs the column's `values`. List them, or use `laplace`."
    elif mechanism == "binary":
        if not column.subset:
            yield ("subset",), "this is required: the values that are reported as true."
        for item in column.subset or ():
            if item not in (*column.values, column.other):
                yield ("subset",), f"{scalars.show(item)} is not among the `values`. Add it, or remove it."


def transform_faults(table: Table) -> Iterator[Fault]:
    if table.transforms and not table.is_view:
        yield (
            ("transforms",),
            "a transform protects nobody: a few known rows undo a rotation. It may only be laid over "
            "`protection: anonymize` or `perturb`. Use one of those, or remove this.",
        )
        return
    shown = shown_columns(table)
    for number, transform in enumerate(table.transforms):
        at, keeps_distances = ("transforms", number), transform.method in ("rotation", "multiplicative")
        if len(transform.columns) < (2 if keeps_distances or transform.method == "geometric" else 1):
            yield (*at, "columns"), f"`{transform.method}` has too few columns to work on. List more."
        for name in transform.columns:
            if name not in shown:
                yield (*at, "columns"), f"the view has no column `{name}`. {suggest(name, shown, 'columns')}"
        if keeps_distances and "strength" in transform.model_fields_set:
            yield (*at, "strength"), f"`{transform.method}` adds no noise. Remove this."
        elif not 0 < transform.strength <= (most := 1 if transform.method == "swap" else 100):
            yield (*at, "strength"), f"expected a number above 0, and at most {most}."
