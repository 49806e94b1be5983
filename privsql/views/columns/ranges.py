"""Numbers, dates and booleans: a class shows its range and one value within it, or NULL for "any"."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cached_property

import numpy as np
import pyarrow as pa

from privsql.views.columns.base import Digit, Labels, Shape, codes, distinct, ladder, ticks
from privsql.views.entry import range_columns
from privsql.views.groups import Array, Groups, combine

_FINEST = 16
"""The search tells 2 ** this many places in a column apart."""
_POINTS = 99
"""The most places in a range among which the representative's is chosen."""
_QUANTILES = (32, 16, 8, 4, 2, 1)
"""The levels of a column that has no hierarchy, as numbers of bands."""


class Scale:
    """A column's values in order, and each item's least, typical and greatest as positions among them."""

    def __init__(
        self, name: str, low: pa.Array, typical: pa.Array, high: pa.Array, *more: pa.Array, means: bool
    ) -> None:
        self._name, self._means = name, means
        self.values = distinct(pa.concat_arrays([low, typical, high, *more]))
        self.null = len(self.values)
        self.low, self._typical, self.high = (codes(part, self.values) for part in (low, typical, high))
        numbers = (
            ticks(self.values).cast(pa.float64(), safe=False).to_numpy() / 2
        )  # so no difference overflows
        span = np.ptp(numbers) if self.null else 0
        self.shares = np.append((numbers - numbers[:1]) / (span or 1), 0)
        """How far along the column's whole range each value lies."""

    def label(self, low: Array, high: Array, classes: Groups, rows: Array) -> Labels:
        """Labels for classes that run from position `low` to position `high`."""
        # A class that holds a NULL shows no range: that would invent a value, or tell its rows apart.
        blank = high == self.null
        penalty = np.where(blank, low < high, self.shares[high] - self.shares[low])
        if pa.types.is_boolean(self.values.type):
            return Labels({self._name: self.values.take(pa.array(low, mask=blank | (low < high)))}, penalty)
        shown = np.flatnonzero(~blank)
        sizes = classes.reduce(np.add, rows)[shown]
        totals = classes.reduce(np.add, rows * self.shares[self._typical])[shown]
        if self._means:
            fractions = (totals / sizes - self.shares[low[shown]]) / np.where(penalty, penalty, 1)[shown]
            typical, which = (
                self._within(low[shown], high[shown], fractions.clip(0, 1), 0.5),
                np.arange(len(shown)),
            )
        else:
            ranges, which = np.unique(low[shown].astype(np.int64) << 32 | high[shown], return_inverse=True)
            typical = self._represent(
                ranges >> 32, ranges & 0xFFFFFFFF, np.bincount(which, sizes), totals.sum()
            )
        position = np.zeros(len(low), np.intp)
        position[shown] = which
        least, greatest = range_columns(self._name)
        columns = {
            self._name: typical.take(pa.array(position, mask=blank)),
            least: self.values.take(pa.array(low, mask=blank)),
            greatest: self.values.take(pa.array(high, mask=blank)),
        }
        return Labels(columns, penalty)

    def _represent(self, low: Array, high: Array, rows: Array, total: float) -> pa.Array:
        """A value in each range, such that the rows' shares add up to nearly `total`.

        A class's own mean would disclose more than its range: 30..50 with a mean of 32 is nine people aged
        30 and one aged 50. The midpoint discloses nothing, but is biased on skewed data. So all ranges
        are cut at the same fraction, chosen for the column as a whole from about as many candidates as
        there are ranges. Beyond the ranges, the values disclose that choice and nothing else.
        """
        first, last = self._exact(low), self._exact(high)
        widths = self.shares[high] - self.shares[low]
        whole = not pa.types.is_floating(self.values.type)
        steps = np.maximum(last - first, 1).astype(float) if whole else np.ones(len(low))
        # Rounding all narrow ranges the same way would be biased, so each rounds at a point of its own.
        dither = (0.5 + np.arange(len(low)) * 0.6180339887) % 1

        def offsets(fraction: float) -> Array:
            return np.floor(fraction * steps + dither) if whole else fraction * steps

        points = min(int(np.count_nonzero(widths)) | 1, _POINTS)
        missing, weights = total - (rows * self.shares[low]).sum(), rows * widths / steps
        best = min(
            (np.arange(points) + 0.5) / points, key=lambda f: abs((weights * offsets(f)).sum() - missing)
        )
        return self._within(low, high, best, dither)

    def _within(self, low: Array, high: Array, fraction: Array, dither: Array | float) -> pa.Array:
        """The value so far along each range. `dither` is added before rounding down to the type's unit."""
        first, last = self._exact(low), self._exact(high)
        if pa.types.is_floating(self.values.type):
            between = first * (1 - fraction) + last * fraction
            return pa.array(np.clip(between, first, last).tolist(), self.values.type)
        offsets = np.floor(fraction * (last - first).astype(float) + dither)
        chosen = [min(a + int(step), b) for a, b, step in zip(first, last, offsets, strict=True)]
        if pa.types.is_decimal(self.values.type):
            chosen = [Decimal(f"{number}e{-self.values.type.scale}") for number in chosen]
        return pa.array(chosen, self.values.type)

    def _exact(self, positions: Array) -> Array:
        """These values as Python's floats, or as its integers in the type's least unit."""
        numbers = ticks(self.values).take(positions).to_pylist()
        if pa.types.is_decimal(self.values.type):
            numbers = [int(Fraction(number) * 10**self.values.type.scale) for number in numbers]
        return np.array(numbers, object)


class Ranges:
    merge: np.ufunc = np.maximum
    shape: Shape = "range"

    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        # Half by value and half by rank, or one outlier would make all other ranges look free.
        places = (scale.shares[:-1] + np.linspace(0, 1, scale.null)) / 2
        self._bits = min(_FINEST, int(np.ceil(-np.log2(np.diff(places).min(initial=1)))) + 1)
        places = np.append(places, 2).astype(np.float32)  # NULL is a whole range away from every value
        self.lanes: Sequence[Array] = [-places[scale.low], places[scale.high]]
        middles = np.round((places[scale.low] + places[scale.high]) * 2 ** (_FINEST - 1)) / 2**_FINEST
        self._places, self.cells = np.unique(middles, return_inverse=True)

    @cached_property
    def ranks(self) -> Array:
        return np.asarray(self._scale.low + self._scale.high)

    @cached_property
    def places(self) -> Array:
        shares = np.append(self._scale.shares[:-1], 2)
        return np.asarray((shares[self._scale.low] + shares[self._scale.high]) / 2)

    @cached_property
    def levels(self) -> Sequence[Array]:
        blank = self._scale.high == self._scale.null
        counts = np.bincount(self.ranks, ~blank)
        quantile = ((np.cumsum(counts) - counts / 2) / max(counts.sum(), 1))[self.ranks]
        bands = [np.where(blank, count, (quantile * count).astype(np.intp)) for count in _QUANTILES]
        return ladder([combine(self._scale.low, self._scale.high), *bands])

    def penalty(self, lanes: Sequence[Array]) -> Array:
        width: Array = np.minimum(lanes[0] + lanes[1], 1)
        return width

    def digits(self, random: np.random.Generator) -> list[Digit]:
        # The bits of a shifted and stretched place: nested bands, whose borders fall elsewhere each time.
        grid = ((self._places + random.random()) * random.uniform(0.5, 1) * 2**self._bits).astype(np.int32)
        bands = [Digit(0.7 / 2**i, grid >> (self._bits - i) & 1) for i in range(self._bits + 1)]
        return [Digit(1, self._places > 1), *bands]

    def label(self, classes: Groups, rows: Array) -> Labels:
        low, high = classes.reduce(np.minimum, self._scale.low), classes.reduce(np.maximum, self._scale.high)
        return self._scale.label(low, high, classes, rows)
