"""Makes one copy from the source or from a finer copy: encode, form classes, label, shuffle, recount."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from privsql.engines.protocol import PERSON, Schema
from privsql.policy.model import Policy
from privsql.views.columns.base import known
from privsql.views.coverage import coverage
from privsql.views.encode import check_possible, encode_criteria, encode_problem
from privsql.views.entry import family, quasi_columns, sensitive_columns
from privsql.views.groups import Array, Groups, combine
from privsql.views.methods import METHODS
from privsql.views.methods.problem import Cover, Unsuitable
from privsql.views.verify import verify, verify_matchings


@dataclass(frozen=True)
class Stage:
    """The source, or a copy of it."""

    rows: pa.Table
    persons: Array | None
    """A number for each row's person, which is never stored; None where everybody has one row."""
    people: int
    suppressed_rows: int = 0
    suppressed_people: int = 0
    loss: float = 0.0
    classes: int = 0
    """0 for the source, whose cells are values and not labels."""
    origin: Array | None = None
    """Each row's position in the first stage, which is never stored either."""


def source_stage(rows: pa.Table) -> Stage:
    """The rows that an engine serves, with their people numbered."""
    parts = rows.select([PERSON]).flatten().columns  # a unit of several columns is a struct
    persons = combine(
        *(part.combine_chunks().dictionary_encode("encode").indices.to_numpy() for part in parts)
    )
    people = int(persons.max(initial=-1)) + 1
    return Stage(rows.drop_columns(PERSON), persons if people < rows.num_rows else None, people)


def coarsen(
    policy: Policy,
    table: str,
    schema: Schema,
    finer: Stage,
    k: int,
    progress: Callable[[float], None] = lambda _: None,
) -> Stage:
    """A verified and shuffled copy in which a row hides among k people. `schema` is the source's."""
    entry, count, labelled = policy.tables[table], finer.rows.num_rows, bool(finer.classes)
    method, sensitive = METHODS[entry.method], sensitive_columns(entry)
    cells = {name: plain(finer.rows[name], schema.get(name)) for name in finer.rows.column_names}
    # A finer copy's classes stay whole, so that laying the two copies side by side splits none of them.
    if method.parts == "always" or (method.parts == "source" and not labelled):
        items = Groups(np.arange(count), np.ones(count, np.intp))
    else:
        items = equal_rows(pa.table({n: known(c) for n, c in cells.items() if n not in sensitive}))
        items = items.take(shuffle(len(items.sizes)))
    allowance = int(entry.max_suppression * finer.people) - finer.suppressed_people
    criteria = encode_criteria(entry, schema, cells, items, finer.persons, k, allowance)
    check_possible(policy, table, criteria)
    problem = encode_problem(policy, table, schema, cells, criteria, progress, labelled=labelled)
    try:
        cut = method.partition(problem)
    except Unsuitable as reason:
        raise policy.error(("tables", table, "method"), str(reason)) from reason

    kept = items.take(cut.classes.members)
    order = shuffle(len(kept.members))
    origin, owner = kept.members[order], kept.spread(cut.classes.owners)[order]
    sizes = np.bincount(owner)
    covers = cut.covers or [Cover(cut.classes, np.arange(len(sizes)))] * len(problem.columns)
    released: dict[str, pa.Array] = {}
    penalty = 0.0
    for column, weight, cover in zip(problem.columns, problem.weights, covers, strict=True):
        labels = column.label(cover.groups, items.sizes)
        released |= {name: shown.take(cover.of_class).take(owner) for name, shown in labels.columns.items()}
        penalty += weight * float((labels.penalty[cover.of_class] * sizes).sum()) / len(covers)
    rows = pa.table(released | {name: cells[name].take(origin) for name in sensitive})

    persons = np.arange(count) if finer.persons is None else finer.persons
    matched = np.zeros(len(owner), bool)
    if cut.crowds:
        first = len(sizes) - len(cut.crowds.sizes)
        matched = owner >= first
        crowds = items.members[cut.crowds.take(owner[matched] - first).members].reshape(-1, k)
        quasi = quasi_columns(entry, schema)
        fits = coverage(entry.columns, quasi, rows.filter(matched), pa.table(cells), labelled=labelled)
        verify_matchings(fits, origin[matched], crowds, persons)
    suppressed = finer.suppressed_rows + count - len(origin)
    return Stage(
        rows=rows,
        persons=None if finer.persons is None else persons[origin],
        people=finer.people,
        suppressed_rows=suppressed,
        suppressed_people=finer.suppressed_people + len(np.unique(np.delete(persons, origin))),
        # A finer copy no longer shows all the values that a label covers, which understates the penalty.
        loss=max((penalty + suppressed) / (len(origin) + suppressed), finer.loss),
        classes=verify(rows, sensitive, persons[origin], persons, criteria, matched),
        origin=origin if finer.origin is None else finer.origin[origin],
    )


def plain(column: pa.ChunkedArray, type_: str | None) -> pa.Array:
    # In one piece, a text column may pass the 2 GB that Arrow's ordinary strings hold.
    return (column.cast(pa.large_string()) if type_ and family(type_) == "text" else column).combine_chunks()


def equal_rows(rows: pa.Table) -> Groups:
    """The rows that are equal in every column."""
    keys = [str(number) for number in range(rows.num_columns)]
    numbered = rows.rename_columns(keys).append_column("row", pa.array(np.arange(rows.num_rows)))
    lists = numbered.group_by(keys).aggregate([("row", "list")])["row_list"].combine_chunks()
    return Groups(lists.flatten().to_numpy(), lists.value_lengths().to_numpy().astype(np.intp))


def shuffle(count: int) -> Array:
    return np.argsort(np.frombuffer(os.urandom(8 * count), np.uint64))
