"""What every class must satisfy, in the forms in which a method asks.

A method groups *items*. An item is some rows that look alike: of the source or, when a finer copy is
coarsened, one whole class of that copy. The union of sound classes is sound. Adding other items never breaks
k or distinct l, but it can break entropy l, recursive l and t, which depend on shares.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from privsql.views.diversity import Tally, distance, distribution, entropy, is_recursive, tally, variety
from privsql.views.groups import Array, Groups


@dataclass(frozen=True)
class Sensitive:
    name: str
    values: Array
    """For each row, its value's rank; -1 for NULL."""
    ordered: bool

    @cached_property
    def shares(self) -> Array:
        return distribution(self.values)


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
    sensitive: tuple[Sensitive, ...]
    """The columns that l or t apply to."""
    diversity: str = "distinct"
    c: Fraction = Fraction(1)
    t: Fraction | None = None

    @cached_property
    def monotone(self) -> "Criteria":
        """Those of the criteria that no added item can break; these very criteria, if that is all of them."""
        if self.diversity == "distinct" and self.t is None:
            return self
        return replace(self, diversity="distinct", t=None, sensitive=self.sensitive if self.l > 1 else ())

    def reach(self, items: Array) -> Array:
        """For each position in `items`, the first one such that the items from here to there hold k people
        and l values; len(items) if there is none. Necessary for a class, where `holds` is sufficient."""
        rows = self._rows(items)
        count = len(rows.members)
        if self.persons is None:
            last = np.minimum(np.arange(count) + self.k - 1, count)
        else:
            last = _reach(self.persons[rows.members], self.k)
        for column in self.monotone.sensitive:
            last = np.maximum(last, _reach(column.values[rows.members], self.l))
        if count == len(items):
            return last
        return np.append(rows.spread(np.arange(len(items))), len(items))[last[rows.starts]]

    def people(self, classes: Groups) -> Array:
        if self.persons is None:
            return classes.reduce(np.add, self.items.sizes)
        rows = self._rows(classes.members)
        return variety(tally(rows.spread(classes.owners), self.persons[rows.members], len(classes.sizes)))

    def holds(self, classes: Groups) -> Array:
        """Whether each of these groups of items may be published."""
        people = self.people(classes)
        good: Array = people >= self.k
        if not self.sensitive:
            return good
        classes, people = classes.where(good), people[good]
        rows, heads = self._rows(classes.members), classes.reduce(np.add, self.items.sizes)
        owner, ends = rows.spread(classes.owners), np.cumsum(heads)
        sound = np.ones(len(people), bool)
        for column in self.sensitive:
            values = column.values[rows.members]
            sound &= self.is_varied(tally(owner, values, len(people)), column)
            if self.l > 1 and self.persons is not None:
                for number in np.flatnonzero(sound & (people < heads)):
                    part = slice(ends[number] - heads[number], ends[number])
                    pairs = zip(self.persons[rows.members[part]].tolist(), values[part].tolist(), strict=True)
                    sound[number] = is_diverse((pair for pair in pairs if pair[1] >= 0), self.l)
        good[good.copy()] = sound
        return good

    def is_varied(self, counted: Tally, column: Sensitive, rounding: float = 1e-12) -> Array:
        """Whether each class's rows meet l and t in this column, whoever's they are."""
        good: Array = variety(counted) >= (self.l if self.l > 1 else 0)
        if self.diversity == "entropy":
            good &= entropy(counted) >= np.log(self.l) - rounding
        if self.diversity == "recursive":
            good &= is_recursive(counted, self.c, self.l)
        if self.t is not None:
            good &= distance(counted, column.shares, ordered=column.ordered) <= float(self.t) + rounding
        return good

    def may_keep_only(self, items: Array) -> bool:
        """Whether the allowance covers all other items."""
        lost = np.delete(np.arange(len(self.items.sizes)), items)
        return not len(lost) or int(self.people(Groups(lost, np.array([len(lost)])))[0]) <= self.allowance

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
