"""How a sensitive column's values are spread within each class. Every measure takes all classes at once."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from privsql.views.groups import Array


@dataclass(frozen=True)
class Tally:
    """The rows of each value in each class, sorted by class and value. The value -1 is NULL."""

    classes: int
    owner: Array
    values: Array
    counts: Array

    def total(self, amounts: Array) -> Array:
        return np.bincount(self.owner, amounts, self.classes)

    def known(self) -> "Tally":
        keep = self.values >= 0
        return Tally(self.classes, self.owner[keep], self.values[keep], self.counts[keep])

    def shares(self) -> Array:
        shares: Array = self.counts / self.total(self.counts)[self.owner]
        return shares

    def firsts(self) -> Array:
        """For each entry, the position of its class's first."""
        sizes = np.bincount(self.owner, minlength=self.classes)
        return np.repeat(np.cumsum(sizes) - sizes, sizes)


def tally(owner: Array, values: Array, classes: int) -> Tally:
    pairs, counts = np.unique(owner.astype(np.int64) << 32 | (values + 1), return_counts=True)
    return Tally(classes, pairs >> 32, (pairs & 0xFFFFFFFF) - 1, counts)


def variety(counted: Tally) -> Array:
    """The number of different values, NULL aside."""
    return np.bincount(counted.known().owner, minlength=counted.classes)


def entropy(counted: Tally) -> Array:
    known = counted.known()
    shares = known.shares()
    return known.total(-shares * np.log(shares))


def is_recursive(counted: Tally, c: Fraction, needed: int) -> Array:
    """Whether the commonest value has fewer than c times the rows of the `needed`-th and all rarer ones."""
    known = counted.known()
    counts = known.counts[np.lexsort((-known.counts, known.owner))]
    rank = np.arange(len(counts)) - known.firsts()
    commonest, rare = known.total(counts * (rank == 0)), known.total(counts * (rank >= needed - 1))
    # A quotient of integers rounds as the fraction does, so a tie is a tie.
    passes: Array = (rare > 0) & (commonest / np.maximum(rare, 1) < float(c))
    return passes


def distribution(values: Array) -> Array:
    """The share of NULL, and then of each value."""
    shares: Array = np.bincount(values + 1) / len(values)
    return shares


def distance(counted: Tally, whole: Array, *, ordered: bool) -> Array:
    """The earth mover's distance from the `distribution` of the whole table. NULL is its lowest value."""
    shares = counted.shares()
    if not ordered:
        return counted.total(np.maximum(shares - whole[counted.values + 1], 0))
    # The area between two cumulative distributions. A class's is flat from one of its values to the next,
    # and the table's crosses that level once, so prefix sums give each stretch without visiting it.
    table = np.cumsum(whole[whole > 0])
    area = np.append(0, np.cumsum(table))
    start = (np.cumsum(whole > 0) - 1)[counted.values + 1]
    firsts = counted.firsts()
    is_first = firsts == np.arange(len(firsts))
    end = np.where(np.roll(is_first, -1), len(table), np.roll(start, -1))
    running = np.cumsum(counted.counts)
    level = (running - (running - counted.counts)[firsts]) / counted.total(counted.counts)[counted.owner]
    cross = np.clip(np.searchsorted(table, level), start, end)
    gaps = level * (2 * cross - start - end) + area[start] + area[end] - 2 * area[cross]
    moved: Array = counted.total(gaps + area[start] * is_first) / max(len(table) - 1, 1)
    return moved
