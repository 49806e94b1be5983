"""Statistics and their 95% margins from noisy quantities, and which groups look empty. All post-processing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from privsql.plan.model import COUNTS, Operand, Statistic
from privsql.release.measure import Estimate
from privsql.release.noise import Flags, Floats
from privsql.release.quantities import EVERY_ROW, Quantity, first_round, moment

Estimates = Mapping[Quantity, Estimate]

_FALSE_GROUPS = 0.02
"""About this share of the groups shown may be empty ones."""
_SPREAD_MARGINS = 0.25
"""Much of a variance's margin is for clipping, which can only have made it too small to divide by."""
_ALL_NOISE = 8
"""The margins within which noise all but always stays."""


@dataclass(frozen=True)
class Figure:
    """A value in each cell, with a margin that arithmetic carries along as for independent errors."""

    value: Floats
    margin: Floats

    def __sub__(self, other: "Figure") -> "Figure":
        return Figure(self.value - other.value, np.hypot(self.margin, other.margin))

    def __mul__(self, other: "Figure") -> "Figure":
        cross = np.hypot(self.margin * other.value, other.margin * self.value)
        return Figure(self.value * other.value, np.hypot(cross, self.margin * other.margin / 2))

    def __truediv__(self, other: "Figure") -> "Figure":
        """By a count that stands clear of its noise."""
        return self.over(other, 0)

    def over(self, other: "Figure", margins: float) -> "Figure":
        """NaN where the divisor is within so many of its margins of 0."""
        divisor = np.where(other.value > margins * other.margin, other.value, np.nan)
        ratio = self.value / divisor
        return Figure(
            ratio,
            np.hypot(self.margin, ratio * other.margin) / np.maximum(divisor - other.margin / 2, divisor / 2),
        )

    def plus(self, number: Floats | float) -> "Figure":
        return Figure(self.value + number, self.margin)

    def clip(self, low: float, high: float) -> "Figure":
        return Figure(np.clip(self.value, low, high), self.margin)

    def root(self) -> "Figure":
        value = np.sqrt(self.value)
        down = value - np.sqrt(np.maximum(self.value - self.margin, 0))
        return Figure(value, np.maximum(down, np.sqrt(self.value + self.margin) - value))


def _figure(estimate: Estimate) -> Figure:
    return Figure(estimate.value, estimate.margin)


def _total(estimates: Estimates, operand: Operand) -> Figure:
    """A sum. Where noise is far below the values' last digit it is rounded off, so that ties stay ties."""
    rest = estimates[Quantity("sum", operand)]
    total, scale = _figure(rest), rest.scale
    if rest.centre:
        count = estimates[Quantity("count", operand)]
        sharp = is_sharp(count.scale, 1)
        rows = Figure(count.value.round(), count.margin * 0) if sharp else _figure(count)
        total -= Figure(-rest.centre * rows.value, rest.centre * rows.margin)
        scale += 0 if sharp else abs(rest.centre) * count.scale
    if not is_sharp(scale, operand.quantum):
        return total
    steps = (total.value / operand.quantum).round()
    value = steps * operand.quantum if operand.quantum >= 1 else steps / round(1 / operand.quantum)
    return Figure(value, total.margin)


def _rows(estimates: Estimates, operand: Operand) -> Figure:
    count = estimates[Quantity("count", operand)]
    value = count.value.round() if is_sharp(count.scale, 1) else count.value
    return Figure(np.where(value >= max(0.5, 3 * count.scale), value, np.nan), count.margin)


def _mean(estimates: Estimates, operand: Operand, rows: Figure) -> Figure:
    rest = estimates[Quantity("sum", operand)]
    if is_sharp(rest.scale, operand.quantum) and not rows.margin.max() > 0.1:
        return _total(estimates, operand) / rows
    return (_figure(rest) / rows).plus(rest.centre)


def centre(estimates: Estimates, statistic: Statistic, operand: Operand) -> Floats:
    """Each group's noisy mean, or everybody's where the group's own is too uncertain."""
    rest, rows = estimates[Quantity("sum", operand)], _rows(estimates, statistic.operands[0])
    overall = rest.centre + np.nansum(rest.value) / max(np.nansum(rows.value), 1)
    own = _mean(estimates, operand, rows).value
    return np.clip(np.where(np.isnan(own), overall, own), *(operand.bounds or (-1e100, 1e100)))


def estimate(statistic: Statistic, estimates: Estimates, centres: Mapping[Operand, Floats]) -> Figure:
    kind = statistic.kind
    if kind in COUNTS:
        count = estimates[first_round(statistic)[0]]
        return Figure(np.maximum(count.value.round(), 0), _after_rounding(count.margin, 1))
    y, x = statistic.operands[0], statistic.operands[-1]
    if kind == "sum":
        low, high = y.bounds or (-1, 1)
        total = _total(estimates, y).clip(0 if low >= 0 else -np.inf, 0 if high <= 0 else np.inf)
        return Figure(
            np.where(surely_empty(estimates, y), np.nan, total.value),
            _after_rounding(total.margin, y.quantum),
        )

    moments = _Moments(estimates, centres, y)
    if kind == "avg":
        return moments.mean(y)
    if kind == "corr":
        return moments.correlation(y, x)
    if kind == "regr_r2":
        return moments.determination(y, x)
    if kind.startswith("regr"):
        slope = moments.covariance(y, x).over(moments.covariance(x, x), _SPREAD_MARGINS)
        return slope if kind == "regr_slope" else moments.mean(y) - slope * moments.mean(x)
    figure = moments.covariance(y, x)
    if kind.endswith("samp"):
        rows = moments.rows.value
        correction = np.where(rows >= 1.5, rows / (rows - 1), np.nan)
        figure = Figure(figure.value * correction, figure.margin * correction)
    return figure.root() if kind.startswith("stddev") else figure


def _after_rounding(margin: Floats, quantum: float) -> Floats:
    """Rounding can carry an error that was within the margin to the next step past it."""
    return np.maximum(margin, np.ceil(margin / quantum - 0.5) * quantum) if quantum else margin


class _Moments:
    """Means and spreads over the rows where `counted` is set."""

    def __init__(self, estimates: Estimates, centres: Mapping[Operand, Floats], counted: Operand) -> None:
        self.estimates, self.centres = estimates, centres
        self.rows = _rows(estimates, counted)
        self.sharp = is_sharp(estimates[Quantity("count", counted)].scale, 1e-3)

    def _about_centre(self, *operands: Operand) -> Figure:
        return _figure(self.estimates[moment(*operands)]) / self.rows

    def mean(self, operand: Operand) -> Figure:
        if operand in self.centres and not self.sharp:
            average = self._about_centre(operand).plus(self.centres[operand])
        else:
            average = _mean(self.estimates, operand, self.rows)
        return average.clip(*(operand.bounds or (-np.inf, np.inf)))

    def covariance(self, a: Operand, b: Operand) -> Figure:
        figure = self._about_centre(a, b) - self._about_centre(a) * self._about_centre(b)
        if a != b:
            return figure
        # A root or a quotient would magnify what is left of the noise on a constant column, however small.
        least = _ALL_NOISE * figure.margin if self.sharp else 0
        return Figure(np.where(figure.value <= least, 0, figure.value), figure.margin)

    def correlation(self, y: Operand, x: Operand) -> Figure:
        spread = (self.covariance(x, x) * self.covariance(y, y)).root()
        return self.covariance(y, x).over(spread, _SPREAD_MARGINS).clip(-1, 1)

    def determination(self, y: Operand, x: Operand) -> Figure:
        r = self.correlation(y, x)
        # SQL says that a line fits a constant perfectly.
        flat = self.sharp & (self.covariance(x, x).value > 0) & (self.covariance(y, y).value == 0)
        margin = r.margin * (2 * np.abs(r.value) + r.margin)
        return Figure(np.where(flat, 1, r.value**2), np.where(flat, 0, margin))


def is_sharp(scale: float, least: float) -> bool:
    """Whether noise of this scale all but never hides a contribution of `least`, nor passes for one."""
    return 25 * scale < least / 2


def _witness(estimates: Estimates, operand: Operand) -> Flags | None:
    """The cells where the operand is set in some row, if noise is small enough to tell for certain."""
    for kind in ("count", "heads", "presence"):
        if (found := estimates.get(Quantity(kind, operand))) and not np.isnan(found.value).any():
            least = 1 / len(found.value) if kind == "presence" else 1
            if is_sharp(found.scale, least):
                return found.value > least / 2
    return None


def surely_empty(estimates: Estimates, operand: Operand) -> Flags | bool:
    occupied = _witness(estimates, operand)
    return False if occupied is None else ~occupied


def look_occupied(estimates: Estimates, null_keys: Flags) -> Flags:
    """The cells that some quantity shows not to be empty, with false discoveries held to a small share."""
    if (occupied := _witness(estimates, EVERY_ROW)) is not None:
        return occupied
    chances = []
    for quantity, found in estimates.items():
        if found.scale:
            size = np.abs(found.value) if quantity.kind == "sum" else found.value
            tail = np.exp(-np.clip(size / found.scale, 0, 700)) / (1 if quantity.kind == "sum" else 2)
            chances.append(np.where(size > 0, tail, 1))
    if not chances:
        return np.zeros(len(null_keys), bool)
    # Most columns never hold NULL, so a NULL key needs stronger evidence.
    chance = np.min(chances, axis=0) * len(chances) * np.where(null_keys, 100, 1)
    ordered = np.sort(chance)
    passing = ordered[ordered <= _FALSE_GROUPS * np.arange(1, len(chance) + 1) / len(chance)]
    shown: Flags = chance <= passing.max(initial=-1)
    return shown


def allow_for_selection(estimates: Estimates, shown: Flags) -> dict[Quantity, Estimate]:
    """Where few cells stand out, those that barely do were picked for their noise, and may hold almost nothing."""
    if shown.mean() >= 0.5 or not shown.any() or _witness(estimates, EVERY_ROW) is not None:
        return dict(estimates)
    scales = 3 + math.log(len(shown) / (_FALSE_GROUPS * shown.sum()))
    sizes = {quantity: np.abs(found.value) for quantity, found in estimates.items()}
    barely = np.all(
        [~(sizes[q] > scales * found.scale) for q, found in estimates.items() if found.scale], axis=0
    )
    return {
        q: replace(e, margin=np.where(barely, np.maximum(e.margin, sizes[q]), e.margin))
        for q, e in estimates.items()
    }
