"""Makes one copy from the source or from a finer copy: encode, form classes, label, shuffle, recount."""

import os
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from privsql.engines.files import read_hierarchy
from privsql.engines.protocol import PERSON, Schema
from privsql.policy.model import Policy
from privsql.views.columns.base import Quasi, codes, known
from privsql.views.columns.hierarchies import Bands, Categories, Tree
from privsql.views.columns.ranges import Ranges, Scale
from privsql.views.columns.sets import Sets
from privsql.views.criteria import Criteria
from privsql.views.entry import diversity, family, range_columns, sensitive_columns
from privsql.views.groups import Array, Groups, group_by
from privsql.views.methods import METHODS
from privsql.views.verify import verify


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


def source_stage(rows: pa.Table) -> Stage:
    """The rows that an engine serves, with their people numbered."""
    people = _classes(rows.select([PERSON]).flatten())  # a unit of several columns is a struct
    persons = np.empty(rows.num_rows, np.intp)
    persons[people.members] = people.spread(np.arange(len(people.sizes)))
    several = len(people.sizes) < rows.num_rows
    return Stage(rows.drop_columns(PERSON), persons if several else None, len(people.sizes))


def coarsen(policy: Policy, table: str, schema: Schema, finer: Stage, k: int) -> Stage:
    """A verified and shuffled copy with classes of at least k people. `schema` is the source's."""
    entry = policy.tables[table]
    sensitive, count = sensitive_columns(entry), finer.rows.num_rows
    cells = {name: _plain(finer.rows[name], schema.get(name)) for name in finer.rows.column_names}
    # A finer copy's classes stay whole, so that laying the two copies side by side splits none of them.
    if finer.classes:
        items = _classes(finer.rows.drop_columns(sensitive))
    else:
        items = Groups(np.arange(count), np.ones(count, np.intp))
    diverse = {name: known(cells[name]) for name in sensitive if diversity(entry) > 1}
    criteria = Criteria(
        k=k,
        l=diversity(entry),
        allowance=int(entry.max_suppression * finer.people) - finer.suppressed_people,
        items=items,
        persons=finer.persons,
        sensitive=tuple(codes(column, pc.unique(column), null=-1) for column in diverse.values()),
    )
    persons = np.arange(count) if finer.persons is None else finer.persons
    _check_possible(policy, table, criteria, _count(persons), list(diverse))

    one_each = {n: known(c.take(items.members[items.starts])) for n, c in cells.items() if n not in sensitive}
    columns = [
        _encode(policy, table, name, type_, one_each, labelled=bool(finer.classes))
        for name, type_ in schema.items()
        if name not in sensitive
    ]
    classes = group_by(METHODS[entry.method](columns, criteria, np.random.default_rng()))
    labels = [column.label(classes, items.sizes) for column in columns]

    kept = items.take(classes.members)
    order = _shuffle(len(kept.members))
    origin, owner = kept.members[order], kept.spread(classes.spread(np.arange(len(classes.sizes))))[order]
    released = {name: column.take(owner) for label in labels for name, column in label.columns.items()}
    rows = pa.table(released | {name: cells[name].take(origin) for name in sensitive})
    suppressed = finer.suppressed_rows + count - len(origin)
    penalty = sum(label.penalty.astype(float) for label in labels) / len(labels) * np.bincount(owner)
    return Stage(
        rows=rows,
        persons=None if finer.persons is None else persons[origin],
        people=finer.people,
        suppressed_rows=suppressed,
        suppressed_people=finer.suppressed_people + _count(np.delete(persons, origin)),
        loss=float(penalty.sum() + suppressed) / (len(origin) + suppressed),
        classes=verify(rows, sensitive, persons[origin], persons, criteria),
    )


def _plain(column: pa.ChunkedArray, type_: str | None) -> pa.Array:
    # In one piece, a text column may pass the 2 GB that Arrow's ordinary strings hold.
    return (column.cast(pa.large_string()) if type_ and family(type_) == "text" else column).combine_chunks()


def _count(persons: Array) -> int:
    return int(np.count_nonzero(np.bincount(persons)))


def _classes(rows: pa.Table) -> Groups:
    """The rows that are equal in every column."""
    keys = [str(number) for number in range(rows.num_columns)]
    numbered = rows.rename_columns(keys).append_column("row", pa.array(np.arange(rows.num_rows)))
    lists = numbered.group_by(keys).aggregate([("row", "list")])["row_list"].combine_chunks()
    return Groups(lists.flatten().to_numpy(), lists.value_lengths().to_numpy().astype(np.intp))


def _check_possible(policy: Policy, table: str, criteria: Criteria, people: int, diverse: list[str]) -> None:
    """The criteria are monotone, so they can be met exactly if one class of all rows meets them."""
    if people < criteria.k:
        raise policy.error(
            ("tables", table, "k"),
            f"a class needs {criteria.k} people, and there are {people} in all. Lower k, or add data.",
        )
    count = len(criteria.items.sizes)
    for name, values in zip(diverse, criteria.sensitive, strict=True):
        alone = replace(criteria, sensitive=(values,))
        if not alone.holds(Groups(np.arange(count), np.array([count]))).all():
            raise policy.error(
                ("tables", table, "l"),
                f"a class needs {criteria.l} values of `{name}` from {criteria.l} different people, NULL "
                "aside, and the whole table has fewer. Lower l, or hide the column.",
            )


def _encode(
    policy: Policy, table: str, name: str, type_: str, cells: dict[str, pa.Array], *, labelled: bool
) -> Quasi:
    path = policy.tables[table].columns[name].hierarchy
    complain = partial(policy.error, ("tables", table, "columns", name, "hierarchy"))
    tree = Tree(read_hierarchy(path)) if path else None
    if family(type_) == "text":
        if tree:
            return Categories(name, cells[name], tree, complain, labelled=labelled)
        return Sets(name, cells[name], labelled=labelled)
    least, greatest = range_columns(name) if labelled and family(type_) == "ordered" else (name, name)
    parts = cells[least], cells[name], cells[greatest]
    return Bands(name, parts, tree, complain) if tree else Ranges(Scale(name, *parts))


def _shuffle(count: int) -> Array:
    return np.argsort(np.frombuffer(os.urandom(8 * count), np.uint64))
