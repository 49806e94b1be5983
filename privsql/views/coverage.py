"""Whether a released label covers a value, judged from what the view shows and not from how it was made."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import pyarrow as pa

from privsql.engines.files import read_hierarchy
from privsql.engines.protocol import Schema
from privsql.policy.model import Column
from privsql.views.columns.base import ANY, codes, distinct, known
from privsql.views.columns.sets import parse
from privsql.views.entry import family, range_columns
from privsql.views.groups import Array, dense

Covers = Callable[[Array, Array], Array]
"""For positions in a view and as many in the rows it stands for: whether each label covers its partner."""


def coverage(
    columns: Mapping[str, Column], quasi: Schema, view: pa.Table, rows: pa.Table, *, labelled: bool = False
) -> Covers:
    """With `labelled`, the rows are a finer copy's, and a label must cover all that theirs does."""
    tests = [
        _text(text_covers(columns[name], labelled=labelled), view[name], rows[name])
        if family(type_) == "text"
        else _range(name, view, rows, ends=family(type_) == "ordered", labelled=labelled)
        for name, type_ in sorted(quasi.items(), key=lambda column: family(column[1]) == "text")
    ]

    def covers(labels: Array, cells: Array) -> Array:
        left = np.arange(len(labels))
        for test in tests:
            left = left[test(labels[left], cells[left])]
        return np.bincount(left, minlength=len(labels)) > 0

    return covers


def text_covers(column: Column, *, labelled: bool = False) -> Callable[[str | None, str | None], bool]:
    """Whether a label covers a value or, with `labelled`, another label."""
    leaves: dict[str | None, set[str | None]] = defaultdict(set)
    for line in read_hierarchy(column.hierarchy) if column.hierarchy else ():
        for name in line:
            leaves[name].add(line[0])

    @cache
    def members(label: str | None) -> set[str | None]:
        return leaves.get(label, {label}) if column.hierarchy else set(parse(label) or ())

    def covers(label: str | None, cell: str | None) -> bool:
        if label == ANY or (labelled and cell == ANY):
            return label == ANY
        if column.prefixes:
            return label == cell or bool(label and cell and label[-1] == ANY and cell.startswith(label[:-1]))
        return members(label) >= members(cell) if labelled else cell in members(label)

    return covers


def _text(
    covers: Callable[[str | None, str | None], bool], shown: pa.ChunkedArray, held: pa.ChunkedArray
) -> Covers:
    names, values = distinct(shown), distinct(held)
    label_of, cell_of = codes(shown, names).astype(np.int64), codes(held, values)
    names, values = [*names.to_pylist(), None], [*values.to_pylist(), None]

    def test(labels: Array, cells: Array) -> Array:
        keys = label_of[labels] * len(values) + cell_of[cells]
        which = dense(keys)
        pairs = np.zeros(which.max(initial=-1) + 1, np.int64)
        pairs[which] = keys
        answers = [covers(names[p // len(values)], values[p % len(values)]) for p in pairs.tolist()]
        return np.array(answers, bool).take(which)

    return test


def _range(name: str, view: pa.Table, rows: pa.Table, *, ends: bool, labelled: bool) -> Covers:
    shown = range_columns(name) if ends else (name, name)
    parts = [view[n] for n in shown] + [rows[n] for n in (shown if labelled else (name, name))]
    parts = [known(part.combine_chunks()) for part in parts]
    values = distinct(pa.concat_arrays(parts))
    low, high, least, greatest = (codes(part, values) for part in parts)
    low = np.where(high == len(values), 0, low)  # NULL comes last, and as a label it means anything
    return lambda labels, cells: (low[labels] <= least[cells]) & (greatest[cells] <= high[labels])
