"""What every class must satisfy, in the forms in which a method asks.

A method groups *items*. An item is a row of the source or, when a finer copy is coarsened, one whole class
of that copy. Both criteria are monotone: adding items to a class never breaks them.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from privsql.views.groups import Array, Groups


@dataclass(frozen=True)
class Criteria:
    k: int
    l: int  # noqa: E741
    allowance: int
    """How many people may lose a row to suppression."""
    items: Groups
    """Each item's rows."""
    persons: Array | None
    """A number for each row's person; None where everybody has one row."""
    sensitive: tuple[Array, ...]
    """For each column that must be diverse, a number for each row's value; -1 for NULL."""

    def reach(self, items: Array) -> Array:
        """For each position in `items`, the first one such that the items from here to there hold k people
        and l values; len(items) if there is none. Necessary for a class, where `holds` is sufficient."""
        rows = self._rows(items)
        count = len(rows.members)
        if self.persons is None:
            last = np.minimum(np.arange(count) + self.k - 1, count)
        else:
            last = _reach(self.persons[rows.members], self.k)
        for values in self.sensitive:
            last = np.maximum(last, _reach(values[rows.members], self.l))
        if count == len(items):
            return last
        return np.append(rows.spread(np.arange(len(items))), len(items))[last[rows.starts]]

    def holds(self, classes: Groups) -> Array:
        """Whether each of these groups of items may be published."""
        rows = self._rows(classes.members)
        owner = rows.spread(classes.spread(np.arange(len(classes.sizes))))
        count = len(classes.sizes)
        persons = rows.members if self.persons is None else self.persons[rows.members]
        heads = np.bincount(owner, minlength=count)
        people = heads if self.persons is None else _count_distinct(owner, persons, count)
        good: Array = people >= self.k
        for column in self.sensitive:
            values = column[rows.members]
            good &= _count_distinct(owner, values, count) >= self.l
            bounds = list(pairwise([0, *np.cumsum(heads).tolist()]))
            for number in np.flatnonzero(good & (people < heads)):
                part = slice(*bounds[number])
                pairs = zip(persons[part].tolist(), values[part].tolist(), strict=True)
                good[number] = is_diverse((pair for pair in pairs if pair[1] >= 0), self.l)
        return good

    def suppressible(self, items: Array) -> int:
        """How many of these items, taken from the front, the allowance covers."""
        rows = self._rows(items)
        persons = rows.members if self.persons is None else self.persons[rows.members]
        firsts = np.sort(np.unique(persons, return_index=True)[1])
        if len(firsts) <= self.allowance:
            return len(items)
        return int(np.searchsorted(rows.starts, firsts[self.allowance], side="right")) - 1

    def _rows(self, items: Array) -> Groups:
        if len(self.items.members) == len(self.items.sizes):
            return Groups(self.items.members[items], np.ones(len(items), np.intp))
        return self.items.take(items)


def is_diverse(pairs: Iterable[tuple[int, int]], needed: int) -> bool:
    """Whether these (person, value) pairs have `needed` different values from as many different people.

    Counting values alone would let one person's many rows pass for a crowd's variety. This is a bipartite
    matching, grown by augmenting paths.
    """
    holders = defaultdict(set)
    for person, value in pairs:
        holders[value].add(person)
    matched: dict[int, int] = {}

    def assign(value: int, tried: set[int]) -> bool:
        for person in holders[value] - matched.keys() or holders[value]:
            if person not in tried:
                tried.add(person)
                if person not in matched or assign(matched[person], tried):
                    matched[person] = value
                    return True
        return False

    return any(assign(value, set()) and len(matched) >= needed for value in holders)


def _count_distinct(owner: Array, values: Array, count: int) -> Array:
    known = values >= 0
    pairs = np.sort(owner[known] << 32 | values[known])
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32, minlength=count)


def _reach(values: Array, needed: int) -> Array:
    """For each start, the position of the `needed`-th different value from there on; len(values) if none."""
    count = len(values)
    keyed = np.sort(values.astype(np.int64) << 32 | np.arange(count))
    order = keyed & 0xFFFFFFFF
    again = np.full(count, count, np.int32)
    again[order[:-1]] = np.where(keyed[:-1] >> 32 == keyed[1:] >> 32, order[1:], count)
    again[values < 0] = -1
    # Backwards, for speed. Moving a start one step earlier gains a value, unless that value comes again
    # before the window ends; in that case the end stays where it was.
    again, shorter = again[::-1].copy(), np.arange(count - 1, -1, -1, dtype=np.int32)
    last = shorter
    for _ in range(needed):
        last = np.minimum.accumulate(np.where(again > shorter, shorter, np.int32(count)))
        shorter = np.concatenate(([np.int32(count)], last[:-1]))
    return last[::-1].astype(np.intp)
