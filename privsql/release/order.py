"""Quantiles and extremes, by narrowing an interval in each cell with one noisy histogram a round.

Rows are weighted so that each person's weights add up to at most a bound, which is then every round's L1
sensitivity. A round takes only the epsilon that it needs to narrow safely, and the last takes the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from privsql.plan.model import Operand, Statistic
from privsql.release import noise
from privsql.release.bounds import Bound
from privsql.release.measure import Request, measure
from privsql.release.noise import Flags, Floats, Grid, noisy_totals
from privsql.release.parts import weigh_values
from privsql.release.quantities import Quantity, ranking
from privsql.release.workspace import Workspace

SEARCH_WEIGHT = 2
"""An order statistic takes several rounds, so it gets more of the purse than a sum does."""
_Steps = tuple[tuple[float, float], ...]
_ONE_STEP: _Steps = ((0.75, 0.25),)
_TWO_STEPS: _Steps = ((0.17, 0.06), (1.35, 0.07))
"""The parts of that for each step of Newton's method: for the gap in rank, and for the slope."""
_ROUNDS = 32
_SAFE = 3.5
"""The standard deviations by which an edge must clear the target to become an end of the interval."""


@dataclass(frozen=True)
class _Histogram:
    """One round's result, with a row for each cell that is still searched."""

    edges: Floats
    weights: Floats
    """Below the first edge, in each bin, and above the last edge."""
    scale: float

    @property
    def total_error(self) -> float:
        return self.scale * math.sqrt(2 * self.weights.shape[1])


@dataclass(frozen=True)
class _Search:
    space: Workspace
    grid: Grid
    wanted: Flags
    low: float
    high: float
    declared: bool
    """Whether the values are known to lie from `low` to `high`."""
    whole: bool
    """Whether the values, counted in their quantum, are whole numbers."""
    bins: int
    enough: float
    """Once the interval holds this share of the weight, one more round will do."""

    def start(self) -> tuple[Flags, Floats, Floats]:
        """The cells to search, and the ends of each one's interval."""
        return self.wanted.copy(), np.full(self.space.cells, self.low), np.full(self.space.cells, self.high)

    def histogram(self, live: Flags, low: Floats, high: Floats, epsilon: float) -> _Histogram:
        width = (high[live] - low[live]) / self.bins
        width = np.ceil(width) if self.whole else width
        slots = self.bins + 2
        first = np.arange(len(width), dtype=np.float64) * slots
        spans = {"first": first, "low": low[live], "width": width}
        rows = self.space.with_columns("FROM __weights", spans, np.flatnonzero(live))
        place = f"CAST(least(greatest(floor((x - low) / width) + 1, 0), {slots - 1}) AS INTEGER)"
        totals = (
            f"SELECT CAST(first AS INTEGER) + {place} AS slot, sum(weight) AS t0 FROM ({rows}) GROUP BY slot"
        )
        purse, step = self.space.purse, self.grid.step
        draw = noise.laplace(purse, self.grid.sensitivity, min(epsilon, purse.part(1)))
        (counts,) = noisy_totals(self.space.snapshot, totals, len(width) * slots, [draw])
        edges = low[live, None] + width[:, None] * np.arange(self.bins + 1)
        return _Histogram(edges, counts.reshape(-1, slots) * step, draw.scale * step)

    def settled(self, low: Floats, high: Floats) -> Flags:
        reach = max(abs(self.low), abs(self.high))
        finest = np.maximum(np.maximum(np.abs(low), np.abs(high)) * 2**-40, reach * 2**-80)
        return high - low <= (np.maximum(finest / 2**10, 1) if self.whole else finest)


def order_statistic(
    space: Workspace, rows: str, statistic: Statistic, wanted: Flags
) -> tuple[Floats, Floats]:
    """The statistic and its margin in the `wanted` cells; NaN where there are too few people to find it."""
    (operand,) = statistic.operands
    weighed, placed = ranking(statistic)
    spread = (np.concatenate(part) for part in zip(*(space.spreads[place] for place in placed), strict=True))
    weight, ends = space.bounds[weighed], _start(statistic, *spread)
    if not (weight and weight.value and ends and wanted.any()):
        space.take(SEARCH_WEIGHT)
        return np.full(space.cells, np.nan), np.full(space.cells, np.nan)
    extreme = statistic.kind in ("min", "max")
    # Where noise cannot hide a single row, wide rounds are quicker and ranks can be told apart.
    exact = space.share(SEARCH_WEIGHT) / weight.value > 4000 * _ROUNDS
    crowds = weight.people * space.share(SEARCH_WEIGHT) / wanted.sum()
    polished = weight.value >= 4 and crowds > 2000 and not (extreme or exact)
    # The stronger the signal, the less a rough search needs, and the more is left for the steps.
    strong = crowds * weight.total / (weight.people or 1) > 2500 * weight.value
    steps = () if not polished else _TWO_STEPS if strong else _ONE_STEP
    epsilon = space.take(SEARCH_WEIGHT - sum(map(sum, steps)))

    # A maximum is the minimum of the values negated.
    unit = (operand.quantum or 1) * (-1 if statistic.kind == "max" else 1)
    source, name = (space.ends[placed[unit < 0]], "value") if extreme else (rows, operand.name)
    x = f"CAST({name} AS DOUBLE) / {noise.double(unit)}"
    x = f"round({x})" if operand.quantum else x
    values = f"SELECT person, cell, {x} AS x FROM ({source}) WHERE {name} IS NOT NULL"
    grid = Grid.fit(weight.value, 4 * _ROUNDS / epsilon)
    counts = None if extreme else space.norms.get(weighed)
    if not (extreme or counts):
        space.snapshot.keep("__values", values)
        values = "FROM __values"
    weigh_values(space, values, grid, counts)

    low, high = sorted(end / unit for end in ends)
    if operand.quantum:
        low, high = float(math.floor(low)), float(math.ceil(high) + 1)
    else:
        high += (abs(high) + high - low) * 2**-40 + 1e-60
    bins = 16 if wanted.sum() >= 500 else 256 if exact else 64 if crowds > 20_000 else 16
    search = _Search(
        space,
        grid,
        wanted,
        low,
        high,
        ends == operand.bounds,
        bool(operand.quantum),
        bins,
        0.15 * (steps == _TWO_STEPS),
    )
    value, margin = (
        _least(search, epsilon) if extreme else _quantile(search, statistic, weight, epsilon, exact)
    )
    if extreme and operand.bounds and not exact:
        margin = np.maximum(margin, value - min(end / unit for end in operand.bounds))
    value, margin = _polish(space, rows, x, statistic.fraction, value, margin, steps)
    value = value.round() if search.whole and statistic.kind == "quantile_disc" else value
    return np.clip(value * unit, *(operand.bounds or (-np.inf, np.inf))), margin * abs(unit)


def _start(statistic: Statistic, values: Floats, people: Floats) -> tuple[float, float] | None:
    """An interval that is likely to hold the statistic, from the spread of the people's own values."""
    declared = statistic.operands[0].bounds
    if not people.any():
        return declared
    low, high = values.min(), values.max()
    if statistic.kind.startswith("quantile"):
        q = statistic.fraction
        places = np.array([min(q, 0.5), 10 - min(1 - q, 0.5)]) / 10
        low, high = np.interp(places * people.sum(), people.cumsum(), values)
    # Each value stands for a bin, which spans a factor of the square root of 2.
    least, most = declared or (-np.inf, np.inf)
    ends = np.clip([min(low * 1.5, low / 1.5), max(high * 1.5, high / 1.5)], least, most)
    return float(ends[0]), float(ends[1])


def _polish(
    space: Workspace, rows: str, x: str, fraction: float, value: Floats, margin: Floats, steps: _Steps
) -> tuple[Floats, Floats]:
    """Steps of Newton's method. A person's rows on the two sides of `value` mostly cancel, so the gap in
    rank has a far lower bound than their number, and so less noise."""
    side = f"(CAST({x} <= guess AS INTEGER) - {noise.double(fraction)})"
    gap = Quantity("sum", Operand(side, exact=(64 * fraction) % 1 == 0))
    near = Quantity("count", Operand(f"CASE WHEN abs({x} - guess) <= reach THEN 1 END"))
    earlier = np.zeros(space.cells)
    for for_gap, for_slope in steps:
        open_ = margin > 0
        figures = {"guess": np.nan_to_num(value), "reach": np.where(open_, margin, -1)}
        about = f"SELECT * FROM ({space.with_columns(rows, figures)}) WHERE reach >= 0"
        found = measure(space, about, Request({gap: for_gap, near: for_slope}, in_ratio=True))
        slope = found[near].value / (2 * margin)
        step = np.clip(-found[gap].value / slope, -margin, margin)
        # Where values bunch, the slope here is not the average one, and the steps do not shrink.
        bunching = np.fmax(np.minimum(2 * np.abs(step / earlier), 1), 0.1)
        astray = np.abs(step) * np.hypot(bunching, found[near].margin / found[near].value)
        # The margin allows for clipping all on one side, but those who are clipped lie on both.
        doubt = np.sqrt((found[gap].margin ** 2 + 3 * (3 * found[gap].scale) ** 2) / 4)
        closer = np.hypot(doubt / slope, astray)
        better = open_ & (found[near].value > found[near].margin) & (closer < margin)
        value, margin = np.where(better, value + step, value), np.where(better, closer, margin)
        earlier = np.where(better, step, 0)
    return value, margin


@dataclass(frozen=True)
class _Target:
    """Where the weight below passes `rank` of the total, which is about `fraction` of it."""

    fraction: float
    rank: Callable[[Floats], Floats]
    weight: Bound


def _quantile(
    search: _Search, statistic: Statistic, weight: Bound, epsilon: float, exact: bool
) -> tuple[Floats, Floats]:
    q, discrete = statistic.fraction, statistic.kind == "quantile_disc"

    def find(rank: Callable[[Floats], Floats], share: float) -> tuple[Floats, Floats, Floats]:
        return _at_rank(search, _Target(q, rank, weight), share)

    if not exact:
        value, margin, _ = find(lambda n: q * n, epsilon)
    elif discrete:
        value, margin, _ = find(lambda n: np.maximum(np.ceil(q * n.round() - 1e-9), 1) - 0.5, epsilon)
    else:
        below, margin, n = find(lambda n: np.floor(q * (n.round() - 1)) + 0.5, epsilon / 2)
        above, other, _ = find(lambda n: np.ceil(q * (n.round() - 1)) + 0.5, epsilon / 2)
        value, margin = below + (above - below) * (q * (n.round() - 1) % 1), np.maximum(margin, other)
    return value, margin


def _at_rank(search: _Search, target: _Target, epsilon: float) -> tuple[Floats, Floats, Floats]:
    """The value at the target, its margin, and the total weight."""
    live, low, high = search.start()
    value, margin, total = (np.full(len(live), np.nan) for _ in range(3))
    # Whether weight was clearly seen on each side of the target.
    sure = np.zeros((2, len(live)), bool)
    # The standard deviation of (weight below - fraction * total) at each edge, in noise scales.
    q, below = target.fraction, np.arange(1, search.bins + 2)
    spread = np.sqrt(2 * ((1 - q) ** 2 * below + q**2 * (search.bins + 2 - below)))
    slack = math.sqrt(target.weight.clipped * target.weight.at_worst) / (2 * live.sum())
    pace = _Pace(epsilon, 5 * _SAFE * spread.max() * search.grid.bound, target.weight.total / live.sum())
    if search.enough:
        # Each round reads every row, so the first gets enough to leave only one more.
        pace.need = max(pace.need, epsilon / 4.01)
    while live.any() and (share := pace.next_share()):
        seen = search.histogram(live, low, high, share)
        total[live] = seen.weights.sum(axis=1)
        gap = seen.weights.cumsum(axis=1)[:, :-1] - target.rank(total[live])[:, None]
        error = spread * seen.scale
        lean = 2 * error + slack
        sure[:, live] |= np.stack([gap[:, 0] + lean[0] < 0, gap[:, -1] - lean[-1] > 0])
        sure[:, live] |= search.declared & (total[live] > _SAFE * seen.total_error + 0.5)
        value[live], margin[live] = _locate(seen.edges, gap, lean, search.whole)
        low[live], high[live], inside = _narrow(seen.edges, gap, _SAFE * error)
        full = total[live] > max(_SAFE * seen.total_error, 0.5)
        pace.note(inside[full], total[live][full], search.enough)

        done = live & search.settled(low, high)
        value[done] = low[done] if search.whole else _simplest(low[done], high[done])
        margin[done] = 0 if search.whole and not slack else margin[done]
        live &= ~done & ~((total < 0.5) & (seen.scale < 0.01))
    known = sure.all(axis=0) & ~(total < 0.5)
    return np.where(known, value, np.nan), np.where(known, margin, np.nan), total


class _Pace:
    """Shares a search's epsilon among its rounds."""

    def __init__(self, epsilon: float, safe_weight: float, weight: float) -> None:
        """At epsilon 1, an interval narrows safely if it holds `safe_weight`. A `weight` of 0 is unknown."""
        self.epsilon, self.left, self.rounds, self.safe_weight = epsilon, epsilon, _ROUNDS, safe_weight
        self.need = safe_weight / weight if weight else epsilon / 8
        self.coarse = True

    def next_share(self) -> float:
        """0 once the search must stop."""
        share = max(self.need, self.epsilon / (_ROUNDS + 8))
        if share > self.left / 4:
            # While most rows are still inside, the interval is too wide to stop at.
            share = self.left / 4 if self.coarse and self.left > self.epsilon / 3 else self.left
        self.rounds -= 1
        self.left = self.left - share if self.rounds else 0
        return share * (1 - 1e-9)

    def note(self, inside: Floats, totals: Floats, enough: float) -> None:
        """The weight still inside the interval, and in all, for each cell that is clearly not empty."""
        typical = float(np.median(inside)) if len(inside) else 0
        self.need = self.safe_weight / max(typical, 1e-9)
        self.coarse = not len(inside) or typical > 0.6 * float(np.median(totals))
        if not self.coarse and typical < enough * float(np.median(totals)):
            self.need = self.left


def _narrow(edges: Floats, gap: Floats, doubt: Floats) -> tuple[Floats, Floats, Floats]:
    """The interval that keeps every edge that could still be on either side, and the weight in it."""
    rows, bins = np.arange(len(edges)), edges.shape[1] - 1
    under, over = (gap + doubt < 0).sum(axis=1), (gap - doubt <= 0).sum(axis=1)
    first, last = np.clip(under - 1, 0, bins), np.clip(over, 0, bins)
    # A target that is clearly outside the interval widens it on that side.
    leap = bins * (edges[:, -1] - edges[:, 0])
    low, high = edges[rows, first] - leap * (over == 0), edges[rows, last] + leap * (under > bins)
    return low, high, np.where(first == last, np.abs(gap[rows, first]), gap[rows, last] - gap[rows, first])


def _locate(edges: Floats, gap: Floats, lean: Floats, whole: bool) -> tuple[Floats, Floats]:
    """A crossing is known to within its bin, or within the bins that `lean` could move it to."""
    found, least, most = (_crossing(edges, gap + shift) for shift in (0, lean, -lean))
    width = edges[:, 1] - edges[:, 0]
    if whole:
        found = np.where(width == 1, np.minimum(np.floor(found), edges[:, -2]), found - 0.5)
    return found, np.hypot(
        np.maximum(found - least, most - found), np.where(whole & (width == 1), 0, 0.7 * width)
    )


def _crossing(edges: Floats, gap: Floats) -> Floats:
    """Where each row of `gap`, which rises but for noise, passes 0."""
    gap = np.sort(gap, axis=1)
    rows, after = np.arange(len(gap)), np.clip((gap < 0).sum(axis=1), 1, gap.shape[1] - 1)
    start, end = gap[rows, after - 1], gap[rows, after]
    part = np.clip(-start / np.maximum(end - start, 1e-12), 0, 1)
    crossing: Floats = edges[rows, after - 1] + part * (edges[:, 1] - edges[:, 0])
    return crossing


def _least(search: _Search, epsilon: float) -> tuple[Floats, Floats]:
    """Follows the first bin that is clearly not empty, while there is one."""
    live, low, high = search.start()
    found = np.zeros(len(live), bool)
    # A few people may lie past the result. The width at which the values first spread over bins is the scale of that.
    coarse = np.zeros(len(live))
    rounds = int(np.clip(epsilon / (16 * search.grid.bound), 4, _ROUNDS))
    for _ in range(rounds):
        seen = search.histogram(live, low, high, epsilon / rounds)
        # An empty bin that passes early would put the result far from any value.
        least = np.maximum(np.where(found[live], 6, 9) * seen.scale, 0.5 if seen.scale < 0.04 else 0)
        full = seen.weights[:, 1:-1] > least[:, None]
        rows, first, hit = np.arange(len(full)), full.argmax(axis=1), full.any(axis=1)
        low[live] = np.where(hit, seen.edges[rows, first], low[live])
        high[live] = np.where(hit, seen.edges[rows, first + 1], high[live])
        spread = (coarse[live] == 0) & (full.sum(axis=1) > 1) & (seen.scale >= 0.04)
        coarse[live] += np.where(spread, seen.edges[:, 1] - seen.edges[:, 0], 0)
        found[live] |= hit
        live[live] = hit
        live &= ~search.settled(low, high)
        if not live.any():
            break
    if search.whole:
        high -= 1
        middle = np.floor((low + high) / 2)
    else:
        middle, done = (low + high) / 2, search.settled(low, high)
        middle[done] = _simplest(low[done], high[done])
    margin = np.maximum(np.maximum(high - middle, middle - low), coarse)
    return np.where(found, middle, np.nan), np.where(found, margin, np.nan)


def _simplest(low: Floats, high: Floats) -> Floats:
    """The number with the fewest digits in each narrow interval, since stored values tend to be short."""

    def shortest(a: float, b: float) -> float:
        candidates = (0.0, *(float(f"{(a + b) / 2:.{digits}e}") for digits in range(17)))
        return next((c for c in candidates if a - (b - a) <= c <= b + (b - a)), a)

    return np.array([shortest(a, b) for a, b in zip(low, high, strict=True)], float)
