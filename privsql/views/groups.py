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

    def spread(self, values: Array) -> Array:
        """Each group's value, once for each of its members."""
        return np.repeat(values, self.sizes)

    def reduce(self, merge: np.ufunc, values: Array) -> Array:
        """Each group's summary of `values`, which the members index."""
        summary: Array = merge.reduceat(values[self.members], self.starts)
        return summary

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
