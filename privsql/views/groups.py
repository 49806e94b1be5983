"""Consecutive runs of an array, handled all at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Groups:
    """`members` lists the first group, then the second, and so on. No group is empty."""

    members: Array
    sizes: Array

    @cached_property
    def starts(self) -> Array:
        starts: Array = np.cumsum(self.sizes) - self.sizes
        return starts

    @property
    def owners(self) -> Array:
        """For each member, its group's number."""
        return self.spread(np.arange(len(self.sizes)))

    def numbers(self) -> Array:
        """For each of 0, 1, 2 and so on, its group's number. These must be the members."""
        numbers = np.empty(len(self.members), np.intp)
        numbers[self.members] = self.owners
        return numbers

    def spread(self, values: Array) -> Array:
        """Each group's value, once for each of its members."""
        return np.repeat(values, self.sizes)

    def reduce(self, merge: np.ufunc, values: Array) -> Array:
        """Each group's summary of `values`, which the members index."""
        summary: Array = merge.reduceat(values[self.members], self.starts)
        return summary

    def before(self, values: Array) -> Array:
        """For each member, the sum of `values` over those before it in its group."""
        own = values[self.members]
        running = np.cumsum(own) - own
        earlier: Array = running - self.spread(running[self.starts])
        return earlier

    def where(self, wanted: Array) -> "Groups":
        return Groups(self.members[self.spread(wanted)], self.sizes[wanted])

    def take(self, which: Array) -> "Groups":
        return Groups(self.members[spans(self.starts[which], self.sizes[which])], self.sizes[which])


def spans(starts: Array, sizes: Array) -> Array:
    """The ranges start .. start + size - 1, end to end."""
    positions: Array = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    return positions


def group_by(numbers: Array) -> Groups:
    """The positions of each number that occurs, in the numbers' order. Negative numbers are left out."""
    members = np.flatnonzero(numbers >= 0)
    sizes = np.bincount(numbers[members])
    return Groups(members[np.argsort(numbers[members])], sizes[sizes > 0])


def gather(members: Array, keys: Array) -> Groups:
    """The members that share a key, in the keys' order."""
    positions = group_by(dense(keys))
    return Groups(members[positions.members], positions.sizes)


def join(*parts: Groups) -> Groups:
    return Groups(np.concatenate([p.members for p in parts]), np.concatenate([p.sizes for p in parts]))


def dense(keys: Array) -> Array:
    """The keys, none of them negative, renumbered from 0 in their order."""
    if (size := int(keys.max(initial=0)) + 1) > 8 * len(keys) + 1024:
        return np.unique(keys, return_inverse=True)[1]
    numbers = np.zeros(size, np.intp)
    numbers[keys] = 1
    used = np.flatnonzero(numbers)
    numbers[used] = np.arange(len(used))
    return numbers.take(keys)


def combine(first: Array, *others: Array) -> Array:
    """A number from 0 for each combination of these keys."""
    numbers = first if others else dense(first)
    for keys in others:
        numbers = dense(numbers.astype(np.int64) * (int(keys.max(initial=0)) + 1) + keys)
    return numbers
