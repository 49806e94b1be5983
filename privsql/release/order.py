"""Quantiles and extremes, by narrowing an interval in each cell with one noisy histogram a round.

Rows are weighted so that each person's weights add up to at most a bound, which is then every round's L1
sensitivity. A round takes only the epsilon that it needs to narrow safely, and the last takes the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from privsql.plan.model import Statistic
from privsql.release import noise
from privsql.release.measure import Workspace, weigh_values
from privsql.release.noise import Flags, Floats, Grid, noisy_totals
from privsql.release.quantities import ranking

_ROUNDS = 32
_SAFE = 3.5
"""The standard deviations by which an edge must clear the target to become an end of the interval."""


@dataclass(frozen=True)
class _Search:
    space: Workspace
    grid: Grid
    whole: bool
    """Whether the values, counted in their quantum, are whole numbers."""
    reach: float
    bins: int

    def histogram(
        self, live: Flags, low: Floats, high: Floats, epsilon: float
    ) -> tuple[Floats, Floats, float]:
        """For each live cell, the edges of its bins, and the weight below, in and above them; and the noise scale."""
        width = (high[live] - low[live]) / self.bins
        width = np.ceil(width) if self.whole else width
        slots = self.bins + 2
        spans = {
            "cell": np.flatnonzero(live),
            "first": np.arange(len(width)) * slots,
            "low": low[live],
            "width": width,
        }
        self.space.snapshot.add("__spans", pa.table(spans))
        place = f"CAST(least(greatest(floor((x - low) / width) + 1, 0), {slots - 1}) AS INTEGER)"
        totals = f"SELECT first + {place} AS slot, sum(weight) AS t0 FROM __weights JOIN __spans USING (cell)"
        totals += " GROUP BY slot"
        draw = noise.laplace(self.space.purse, self.grid.sensitivity, epsilon)
        (counts,) = noisy_totals(self.space.snapshot, totals, len(width) * slots, [draw])
        edges = low[live, None] + width[:, None] * np.arange(self.bins + 1)
        return edges, counts.reshape(-1, slots) * self.grid.step, draw.scale * self.grid.step

    def settled(self, low: Floats, high: Floats) -> Flags:
        finest = np.maximum(np.maximum(np.abs(low), np.abs(high)) * 2**-40, self.reach * 2**-80)
        return high - low <= (np.maximum(finest / 2**10, 1) if self.whole else finest)


def order_statistic(
    space: Workspace, rows: str, statistic: Statistic, epsilon: float, wanted: Flags
) -> tuple[Floats, Floats]:
    """The statistic and its margin in the `wanted` cells; NaN where there are too few people to find it."""
    (operand,) = statistic.operands
    weight, size = (space.bounds[quantity] for quantity in ranking(statistic))
    if not (weight and weight.value and size and size.value and wanted.any()):
        return np.full(space.cells, np.nan), np.full(space.cells, np.nan)
    # A maximum is the minimum of the values negated.
    unit = (operand.quantum or 1) * (-1 if statistic.kind == "max" else 1)
    x = f"CAST({operand.name} AS DOUBLE) / {noise.double(unit)}"
    x = f"round({x})" if operand.quantum else x
    extreme = statistic.kind in ("min", "max")
    columns, keys = (f"min({x}) AS x, 1 AS n", "") if extreme else (f"{x} AS x, count(*) AS n", ", x")
    grid = Grid.fit(weight.value, 4 * _ROUNDS / epsilon)
    weigh_values(
        space,
        f"SELECT person, cell, {columns} FROM ({rows}) WHERE {operand.name} IS NOT NULL GROUP BY person, cell{keys}",
        grid,
    )

    low, high = sorted(end / unit for end in operand.bounds or (-2 * size.value, 2 * size.value))
    low, high = (
        (math.floor(low), math.ceil(high) + 1)
        if operand.quantum
        else (low, high + abs(high) * 2**-40 + (high - low) * 2**-40 + 1e-300)
    )
    # Where noise cannot hide a single row, wide rounds are quicker and ranks can be told apart.
    exact = epsilon / weight.value > 4000 * _ROUNDS
    search = _Search(
        space,
        grid,
        bool(operand.quantum),
        max(abs(low), abs(high)),
        256 if exact and wanted.sum() < 500 else 16,
    )
    start = (np.full(space.cells, float(low)), np.full(space.cells, float(high)))
    if extreme:
        value, margin = _least(search, wanted, *start, epsilon)
        return value * unit, margin * abs(unit)

    def find(rank: Callable[[Floats], Floats], share: float) -> tuple[Floats, Floats, Floats]:
        rows_each = weight.total / wanted.sum() if weight.total else np.inf
        slack = weight.clipped / (2 * wanted.sum())
        return _at_rank(
            search,
            wanted,
            start[0].copy(),
            start[1].copy(),
            share,
            rank,
            statistic.fraction,
            rows_each,
            slack,
            operand.bounds is not None,
        )

    q = statistic.fraction
    if not exact:
        value, margin, _ = find(lambda n: q * n, epsilon)
    elif statistic.kind == "quantile_disc":
        value, margin, _ = find(lambda n: np.maximum(np.ceil(q * n.round() - 1e-9), 1) - 0.5, epsilon)
    else:
        below, margin, n = find(lambda n: np.floor(q * (n.round() - 1)) + 0.5, epsilon / 2)
        above, other, _ = find(lambda n: np.ceil(q * (n.round() - 1)) + 0.5, epsilon / 2)
        value, margin = below + (above - below) * (q * (n.round() - 1) % 1), np.maximum(margin, other)
    if operand.quantum and statistic.kind == "quantile_disc":
        value = value.round()
    return value * unit, margin * unit


def _at_rank(
    search: _Search,
    live: Flags,
    low: Floats,
    high: Floats,
    epsilon: float,
    rank: Callable[[Floats], Floats],
    q: float,
    inside: float,
    slack: float,
    bounded: bool,
) -> tuple[Floats, Floats, Floats]:
    """Where the weight below passes `rank` of the total. Gives that value, its margin, and the total."""
    live, bins = live.copy(), search.bins
    value, margin, total = (np.full(len(live), np.nan) for _ in range(3))
    sure = np.zeros((2, len(live)), bool)
    # The variance of (weight below - q * total) at each edge, in squared noise scales.
    below = np.arange(1, bins + 2)
    spread = np.sqrt(2 * ((1 - q) ** 2 * below + q**2 * (bins + 2 - below)))
    left, coarse = epsilon, True
    for turn in range(_ROUNDS):
        need = 5 * _SAFE * spread.max() * search.grid.bound / max(inside, 1e-9)
        if turn == 0 and math.isinf(inside):
            need = epsilon / 8
        share = max(need, epsilon / (_ROUNDS + 8))
        if share > left / 4:
            # While most rows are still inside, the interval is too wide to stop at.
            share = left / 4 if coarse and left > epsilon / 3 else left
        last = share == left or turn == _ROUNDS - 1
        share = min(share * (1 - 1e-9), search.space.purse.part(1))
        left -= share
        edges, counts, scale = search.histogram(live, low, high, share)
        total[live] = counts.sum(axis=1)
        gap = counts.cumsum(axis=1)[:, :-1] - rank(total[live])[:, None]
        error = spread * scale

        # The interval keeps every edge that could still be on either side.
        under, over = ((gap + _SAFE * error < 0).sum(axis=1), (gap - _SAFE * error <= 0).sum(axis=1))
        lean = 2 * error + slack
        found, least, most = (_crossing(edges, gap + shift) for shift in (0, lean, -lean))
        sure[:, live] |= np.stack([gap[:, 0] + lean[0] < 0, gap[:, -1] - lean[-1] > 0])
        sure[:, live] |= bounded & (total[live] > _SAFE * scale * math.sqrt(2 * (bins + 2)) + 0.5)
        span, rows = edges[:, -1] - edges[:, 0], np.arange(len(edges))
        low[live] = edges[rows, np.clip(under - 1, 0, bins)] - np.where(over == 0, bins * span, 0)
        high[live] = edges[rows, np.clip(over, 0, bins)] + np.where(under > bins, bins * span, 0)
        width = span / bins
        if search.whole:
            found = np.where(width == 1, np.minimum(np.floor(found), edges[:, -2]), found - 0.5)
        # A crossing is known to within its bin, or within the bins that the noise could move it to.
        reach = np.maximum(found - least, most - found) + np.where(search.whole & (width == 1), 0, width / 2)
        value[live], margin[live] = found, reach
        kept = gap[rows, np.clip(over, 0, bins)] - gap[rows, np.clip(under - 1, 0, bins)]
        full = total[live] > max(_SAFE * scale * math.sqrt(2 * (bins + 2)), 0.5)
        inside = float(np.median(kept[full])) if full.any() else 0
        coarse = not full.any() or inside > 0.6 * float(np.median(total[live][full]))
        done = live & search.settled(low, high)
        value[done] = low[done] if search.whole else _simplest(low[done], high[done])
        margin[done] = 0 if search.whole and not slack else margin[done]
        if scale < 0.01:
            done |= total < 0.5
        live &= ~done
        if last or not live.any():
            break
    known = sure.all(axis=0) & ~(total < 0.5)
    return np.where(known, value, np.nan), np.where(known, margin, np.nan), total


def _crossing(edges: Floats, gap: Floats) -> Floats:
    """Where each row of `gap`, which rises but for noise, passes 0."""
    gap = np.sort(gap, axis=1)
    rows, after = np.arange(len(gap)), np.clip((gap < 0).sum(axis=1), 1, gap.shape[1] - 1)
    start, end = gap[rows, after - 1], gap[rows, after]
    part = np.clip(-start / np.maximum(end - start, 1e-12), 0, 1)
    crossing: Floats = edges[rows, after - 1] + part * (edges[:, 1] - edges[:, 0])
    return crossing


def _least(search: _Search, live: Flags, low: Floats, high: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """Follows the first bin that is clearly not empty, while there is one."""
    live = live.copy()
    found = np.zeros(len(live), bool)
    rounds = int(np.clip(epsilon / (16 * search.grid.bound), 4, _ROUNDS))
    for _ in range(rounds):
        edges, counts, scale = search.histogram(
            live, low, high, min(epsilon / rounds, search.space.purse.part(1))
        )
        # An empty bin that passes early would put the result far from any value.
        full = (
            counts[:, 1:-1]
            > np.maximum(np.where(found[live], 6, 9) * scale, 0.5 if scale < 0.04 else 0)[:, None]
        )
        rows, first, seen = np.arange(len(edges)), full.argmax(axis=1), full.any(axis=1)
        low[live] = np.where(seen, edges[rows, first], low[live])
        high[live] = np.where(seen, edges[rows, first + 1], high[live])
        found[live] |= seen
        live[live] = seen
        live &= ~search.settled(low, high)
        if not live.any():
            break
    high = high - 1 if search.whole else high
    middle = (
        np.floor((low + high) / 2)
        if search.whole
        else np.where(search.settled(low, high), _simplest(low, high), (low + high) / 2)
    )
    return np.where(found, middle, np.nan), np.where(found, np.maximum(high - middle, middle - low), np.nan)


def _simplest(low: Floats, high: Floats) -> Floats:
    """The number with the fewest digits in each narrow interval, since stored values tend to be short."""

    def shortest(a: float, b: float) -> float:
        candidates = (0.0, *(float(f"{(a + b) / 2:.{digits}e}") for digits in range(17)))
        return next((c for c in candidates if a - (b - a) <= c <= b + (b - a)), a)

    return np.array([shortest(a, b) for a, b in zip(low, high, strict=True)], float)
