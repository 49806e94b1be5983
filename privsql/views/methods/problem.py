"""What a method is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from privsql.views.columns.base import Quasi
from privsql.views.criteria import Criteria
from privsql.views.groups import Array, Groups, group_by

Lanes = list[list[Array]]
"""For each column, its lanes."""

SUPPRESSION = 2
"""The price of dropping a row, in rows that show nothing: it bends every count besides."""


class Unsuitable(Exception):
    """The method cannot do this table. The message says why, and what can."""


@dataclass(frozen=True)
class Problem:
    """Items to group, each standing for some rows. All items together satisfy the criteria."""

    columns: Sequence[Quasi]
    weights: Sequence[float]
    """How much each column's detail matters; 1 on average."""
    criteria: Criteria
    random: np.random.Generator
    progress: Callable[[float], None]
    """Told what share of the work is done."""
    target: Array | None
    """For each item, its rows with each value of the column to keep predictable."""
    utility_floor: float

    @property
    def rows(self) -> Array:
        return self.criteria.items.sizes

    def everything(self) -> Groups:
        return Groups(np.arange(len(self.rows)), np.array([len(self.rows)]))

    def lanes(self, groups: Groups) -> Lanes:
        return [[groups.reduce(c.merge, lane) for lane in c.lanes] for c in self.columns]

    def merged(self, first: Lanes, second: Lanes) -> Lanes:
        return [list(map(c.merge, a, b)) for c, a, b in zip(self.columns, first, second, strict=True)]

    def penalty(self, lanes: Lanes) -> Array:
        """What a row loses over all columns, from 0 to their number."""
        parts = (column.penalty(own) for column, own in zip(self.columns, lanes, strict=True))
        return np.asarray(sum(p if w == 1 else w * p for w, p in zip(self.weights, parts, strict=True)))

    def loss(self, groups: Groups) -> Array:
        """What all rows of each group lose, if it is a class."""
        loss: Array = self.penalty(self.lanes(groups)) * groups.reduce(np.add, self.rows)
        return loss

    def column_penalty(self, number: int, groups: Groups) -> Array:
        """What a row of each group loses in one column, weighted."""
        column = self.columns[number]
        lanes = [groups.reduce(column.merge, lane) for lane in column.lanes]
        return self.weights[number] * column.penalty(lanes)

    def level_penalties(self, number: int) -> list[Array]:
        """For each of a column's levels, exactly what a row of each item loses there, unweighted."""
        column = self.columns[number]
        return [
            column.label(group_by(level), self.rows).penalty.astype(float)[level] for level in column.levels
        ]

    def disorder(self, groups: Groups) -> Array:
        """Each group's rows times the entropy of the target among them."""
        assert self.target is not None
        return disorder(groups.reduce(np.add, self.target))


@dataclass(frozen=True)
class Cover:
    """In one column, class i is labelled so as to cover group `of_class[i]`, which includes the class."""

    groups: Groups
    of_class: Array


@dataclass(frozen=True)
class Cut:
    classes: Groups
    """An item that is in none is suppressed."""
    covers: Sequence[Cover] | None = None
    """One for each column; None for the tightest labels."""
    crowds: Groups | None = None
    """Where the last classes are single rows: for each, the k items that it might as well have been."""


def pick(lanes: Lanes, which: Array) -> Lanes:
    return [[lane.take(which) for lane in own] for own in lanes]


def disorder(counts: Array) -> Array:
    """The rows times their entropy, for each line of counts."""
    totals = counts.sum(axis=1)
    rows: Array = totals * np.log(np.maximum(totals, 1)) - (counts * np.log(np.maximum(counts, 1))).sum(
        axis=1
    )
    return rows
