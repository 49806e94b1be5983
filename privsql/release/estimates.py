"""Statistics and their 95% margins from noisy quantities, and which groups look empty. All post-processing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from privsql.plan.model import COUNTS, Operand, Statistic
from privsql.release.measure import Estimate
from privsql.release.noise import Flags, Floats
from privsql.release.quantities import EVERY_ROW, Quantity, first_round, moment

Estimates = Mapping[Quantity, Estimate]

_FALSE_GROUPS = 0.02
"""About this share of the groups shown may be empty ones."""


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
        """NaN where the divisor could well be 0."""
        divisor = np.where(other.value > other.margin, other.value, np.nan)
        ratio = self.value / divisor
        return Figure(ratio, np.hypot(self.margin, ratio * other.margin) / (divisor - other.margin / 2))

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


def _rows(estimates: Estimates, operand: Operand) -> Figure:
    count = estimates[Quantity("count", operand)]
    value = count.value.round() if count.scale < 0.02 else count.value
    return Figure(np.where(value >= 0.5, value, np.nan), count.margin)


def centre(estimates: Estimates, statistic: Statistic, operand: Operand) -> Floats:
    """Each group's noisy mean, or everybody's where the group's own is too uncertain."""
    total, rows = _figure(estimates[Quantity("sum", operand)]), _rows(estimates, statistic.operands[0])
    overall = np.nansum(total.value) / max(np.nansum(rows.value), 1)
    own = (total / rows).value
    return np.clip(np.where(np.isnan(own), overall, own), *(operand.bounds or (-1e100, 1e100)))


def estimate(statistic: Statistic, estimates: Estimates, centres: Mapping[Operand, Floats]) -> Figure:
    kind = statistic.kind
    measured = [estimates[quantity] for quantity in first_round(statistic)]
    if kind in COUNTS:
        return Figure(np.maximum(measured[0].value.round(), 0), measured[0].margin)
    y, x = statistic.operands[0], statistic.operands[-1]
    if kind == "sum":
        low, high = y.bounds or (-1, 1)
        total = _figure(measured[0]).clip(0 if low >= 0 else -np.inf, 0 if high <= 0 else np.inf)
        return Figure(np.where(surely_empty(estimates, y), np.nan, total.value), total.margin)

    rows = _rows(estimates, y)

    def mean(operand: Operand) -> Figure:
        if operand in centres:
            average = (_figure(estimates[moment(operand)]) / rows).plus(centres[operand])
        else:
            average = _figure(estimates[Quantity("sum", operand)]) / rows
        return average.clip(*(operand.bounds or (-np.inf, np.inf)))

    def covariance(a: Operand, b: Operand) -> Figure:
        offsets = (_figure(estimates[moment(operand)]) / rows for operand in (a, b))
        figure = _figure(estimates[moment(a, b)]) / rows - next(offsets) * next(offsets)
        return figure.clip(0, np.inf) if a == b else figure

    if kind == "avg":
        return mean(y)
    if kind in ("corr", "regr_r2"):
        correlation = (covariance(y, x) / (covariance(x, x) * covariance(y, y)).root()).clip(-1, 1)
        if kind == "corr":
            return correlation
        spread = [covariance(operand, operand) for operand in (x, y)]
        flat = (
            (spread[0].value > spread[0].margin)
            & (spread[1].value <= spread[1].margin)
            & (rows.margin < 0.01)
        )
        return Figure(
            np.where(flat, 1, correlation.value**2),
            np.where(flat, 0, correlation.margin * (2 * np.abs(correlation.value) + correlation.margin)),
        )
    if kind.startswith("regr"):
        slope = covariance(y, x) / covariance(x, x)
        return slope if kind == "regr_slope" else mean(y) - slope * mean(x)
    figure = covariance(y, x)
    if kind.endswith("samp"):
        correction = np.where(rows.value >= 1.5, rows.value / (rows.value - 1), np.nan)
        figure = Figure(figure.value * correction, figure.margin * correction)
    return figure.root() if kind.startswith("stddev") else figure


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
