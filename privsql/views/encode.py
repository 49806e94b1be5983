"""Turns a table's entry and its rows into the problem that a method solves."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from privsql.engines.protocol import Schema
from privsql.policy.anonymize import PREDICTING
from privsql.policy.model import Policy, Table
from privsql.views.columns.base import Quasi, codes, distinct, known
from privsql.views.columns.generated import hierarchy
from privsql.views.columns.hierarchies import Bands, Categories, Tree
from privsql.views.columns.ranges import Ranges, Scale
from privsql.views.columns.sets import Sets
from privsql.views.criteria import Criteria, Sensitive
from privsql.views.entry import (
    diversity,
    family,
    label_column,
    quasi_columns,
    range_columns,
    sensitive_columns,
)
from privsql.views.groups import Array, Groups, dense
from privsql.views.methods import METHODS
from privsql.views.methods.problem import Problem

Cells = Mapping[str, pa.Array]

_TARGETS = 16
"""The most values of the column to predict that are told apart."""


def encode_criteria(
    entry: Table, schema: Schema, cells: Cells, items: Groups, persons: Array | None, k: int, allowance: int
) -> Criteria:
    guarded = sensitive_columns(entry) if diversity(entry) > 1 or entry.t else []
    return Criteria(
        k=k,
        l=diversity(entry),
        allowance=0 if entry.t else allowance,
        items=items,
        persons=persons,
        sensitive=tuple(Sensitive(n, numbered(cells[n]), family(schema[n]) == "ordered") for n in guarded),
        diversity=entry.diversity,
        c=entry.c,
        t=entry.t,
    )


def encode_problem(
    policy: Policy,
    table: str,
    schema: Schema,
    cells: Cells,
    criteria: Criteria,
    progress: Callable[[float], None],
    *,
    labelled: bool,
) -> Problem:
    """With `labelled`, the cells are a finer copy's."""
    entry, items = policy.tables[table], criteria.items
    quasi, label, firsts = quasi_columns(entry, schema), label_column(entry), items.members[items.starts]
    in_place = np.array_equal(firsts, np.arange(len(items.members)))
    one_each = {
        n: known(c if in_place else c.take(firsts))
        for n, c in cells.items()
        if n not in sensitive_columns(entry)
    }
    weights = [entry.columns[name].weight for name in quasi]
    target = None
    if label and entry.method in PREDICTING:
        values = categories(cells[label], _TARGETS, ordered=family(schema[label]) == "ordered")
        pairs = items.owners * _TARGETS + values[items.members]
        target = np.bincount(pairs, minlength=len(firsts) * _TARGETS).reshape(-1, _TARGETS)
        target = target[:, : values.max() + 1].copy()
    return Problem(
        columns=[_encode(policy, table, n, type_, one_each, labelled=labelled) for n, type_ in quasi.items()],
        weights=[float(weight * len(weights) / sum(weights)) for weight in weights],
        criteria=criteria,
        random=np.random.default_rng(),
        progress=progress,
        target=target,
        utility_floor=float(entry.utility_floor),
    )


def numbered(column: pa.Array) -> Array:
    """Each element's rank among the values; -1 for NULL."""
    column = known(column)
    return codes(column, distinct(column), null=-1)


def categories(column: pa.Array, most: int, *, ordered: bool) -> Array:
    """At most so many numbers for a column's values: by quantile, or else the commonest and the rest."""
    values = dense(numbered(column) + 1)
    counts = np.bincount(values)
    if len(counts) <= most:
        return values
    if ordered:
        return dense((np.cumsum(counts) - counts) * most // len(values))[values]
    return np.minimum(np.argsort(np.argsort(-counts)), most - 1).take(values)


def check_possible(policy: Policy, table: str, criteria: Criteria) -> None:
    """Sound classes merge into a sound class, so all rows as one class must meet the criteria."""
    count = len(criteria.items.sizes)
    everything = Groups(np.arange(count), np.array([count]))
    people = int(criteria.people(everything)[0]) if count else 0
    if people < criteria.k:
        raise policy.error(
            ("tables", table, "k"),
            f"a class needs {criteria.k} people, and there are {people} in all. Lower k, or add data.",
        )
    for column in criteria.sensitive:
        alone = replace(criteria, sensitive=(column,), t=None)
        if not alone.monotone.holds(everything).all():
            raise policy.error(
                ("tables", table, "l"),
                f"a class needs {criteria.l} values of `{column.name}` from {criteria.l} different people, "
                "NULL aside, and the whole table has fewer. Lower l, or hide the column.",
            )
        if alone.diversity != "distinct" and not alone.holds(everything).all():
            remedy = "Lower l, raise c" if criteria.diversity == "recursive" else "Lower l"
            raise policy.error(
                ("tables", table, "diversity"),
                f"`{column.name}` is too uneven for {criteria.diversity} {criteria.l}-diversity even in the "
                f"whole table. {remedy}, or use `diversity: distinct` with `t`.",
            )


def _encode(policy: Policy, table: str, name: str, type_: str, cells: Cells, *, labelled: bool) -> Quasi:
    entry = policy.tables[table]
    complain = partial(policy.error, ("tables", table, "columns", name, "hierarchy"))
    least, greatest = range_columns(name) if labelled and family(type_) == "ordered" else (name, name)
    parts = [cells[least], cells[name], cells[greatest]]
    lines = hierarchy(entry.columns[name], parts, labelled=labelled)
    if family(type_) == "text":
        if lines:
            return Categories(name, cells[name], Tree(lines), complain, labelled=labelled)
        return Sets(name, cells[name], labelled=labelled)
    means = METHODS[entry.method].means
    if lines:
        return Bands(name, parts, Tree(lines), complain, means=means)
    return Ranges(Scale(name, *parts, means=means))
