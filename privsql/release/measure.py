"""Measures quantities in every cell: bound each person by norm, sum integers, add noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from privsql.release import noise
from privsql.release.bounds import Bins, Bound, margin, shares
from privsql.release.looks import Outskirts, find_bounds, find_spreads, known_bound
from privsql.release.noise import Floats, Grid, Noise, add_noise, double, noisy_totals
from privsql.release.parts import Norm, Parts, Total, weigh_values
from privsql.release.quantities import HEADS, PRESENCE, ROWS, Quantity
from privsql.release.workspace import Workspace

STAIRCASE_PAYS = 2
"""The epsilon from which staircase noise is clearly smaller than Laplace noise."""
_FAR_LOOK = 0.7
"""The part of a total's epsilon with which the people far past its bound are counted."""


@dataclass(frozen=True)
class Estimate:
    value: Floats
    """NaN where no bound could be chosen."""
    margin: Floats
    scale: float
    centre: float = 0
    """A sum is measured less this much for each value in it."""


@dataclass(frozen=True)
class Request:
    weights: Mapping[Quantity, float]
    centred: Mapping[Quantity, bool] = field(default_factory=dict)
    """The sums to measure about a centre, each with whether a total hangs on the count of its values."""
    ranked: Sequence[tuple[Quantity, list[Quantity]]] = ()
    """What order statistics need: a bound for the first of each pair, and the spreads of the others."""
    in_ratio: bool = False
    """As for a release."""


def measure(space: Workspace, rows: str, request: Request) -> dict[Quantity, Estimate]:
    weights = dict(request.weights)
    # Rows that lack a value are further cells of the same measurement, so count(*) and count(x) cost one share.
    counted = [q for q in weights if q.kind == "count" and q != ROWS]
    paired = counted[0] if counted and ROWS in weights and space.mechanism in ("auto", "laplace") else None
    if paired:
        weights[ROWS] += weights.pop(paired)
    capped = space.mechanism == "staircase" and space.cells > 1 and bool(weights)
    unmeasured = [*(weight for weight, _ in request.ranked), *([HEADS] * capped)]
    norms = {
        q: _norm(space, q) if q in weights and not (capped and q == HEADS) else "L1"
        for q in (*weights, *unmeasured)
    }
    spread = list(dict.fromkeys(where for _, places in request.ranked for where in places))
    counts_only = not (spread or capped) and all(
        q.kind == "count" and norm == "L1" for q, norm in norms.items()
    )
    parts = Parts(space, rows, list(dict.fromkeys([*request.weights, *norms, *spread])), counts_only)

    unit = space.purse.part(1 / max(space.weight, len(norms) + len(spread) + len(request.centred)))
    centres = _locate(space, parts, list(request.centred), spread, unit)
    values = {q: parts.part(q) for q in norms}
    for q, centre in centres.items():
        values[q] = f"({parts.part(q)} - {double(centre)} * {parts.part(q.count)})"
    # Gaussian noise is paid for jointly, so one quantity's epsilon cannot go on a far look in its place.
    own = [q for q in weights if norms[q] != "L2" and q.kind != "shared"]
    searched = [] if request.in_ratio or space.release.in_ratio else own
    people = parts.find_norms(values, norms)
    outskirts = _choose_bounds(space, parts, people, norms, weights, centres, unit, searched)

    _rebalance(space, weights, request.centred, centres, paired)
    epsilons = {q: space.share(weight) for q, weight in weights.items()}
    space.weight -= sum(weights.values())
    limits = _search_outskirts(space, outskirts, epsilons)
    bounds = {q: bound for q in weights if (bound := space.bounds[q]) and bound.value}
    cap = (space.bounds[HEADS] if capped else None) or Bound(1)
    draws = _draws(space, bounds, epsilons, norms, math.ceil(cap.value) or 1, centres, paired)
    draws |= {q: replace(draws[q], grid=replace(draws[q].grid, far=limits[q])) for q in draws if q in limits}
    totals = {q: _shared_values(space, rows, q, draw) for q, draw in draws.items() if q.kind == "shared"}
    totals |= _additive(
        space, parts, values, {q: draw for q, draw in draws.items() if q not in totals}, paired
    )

    estimates = {}
    for q in weights:
        if q in draws:
            capped_off = bounds[q].total * cap.clipped / cap.total if draws[q].cap and cap.total else 0
            bound = replace(bounds[q], clipped=bounds[q].clipped + capped_off)
            # What is left of a sum about its centre says nothing of a cell's size, but its count does.
            sized = next((c for c in (q.count, ROWS) if q in centres and c in draws), q)
            share = shares(totals[sized][: len(totals[q])], draws[sized].noise.scale)
            estimates[q] = _estimate(totals[q], draws[q], bound, share, centres.get(q, 0))
        else:
            blank = np.full(
                space.cells * (1 + (q == ROWS and bool(paired))), np.nan if space.bounds[q] is None else 0.0
            )
            estimates[q] = Estimate(blank, blank, 0, centres.get(q, 0))
    if paired:
        estimates[ROWS], estimates[paired] = _unpair(estimates[ROWS])
    return estimates


@dataclass(frozen=True)
class _Draw:
    grid: Grid
    noise: Noise
    cap: int | None = None


def _norm(space: Workspace, quantity: Quantity) -> Norm:
    if quantity.kind in ("shared", "presence") or space.mechanism in ("auto", "laplace"):
        return "L1"
    if space.mechanism == "gaussian":
        # A release of quantiles alone is charged no delta.
        return "L2" if space.purse.delta else "L1"
    return "max"


def _locate(
    space: Workspace, parts: Parts, centred: list[Quantity], spread: list[Quantity], unit: float
) -> dict[Quantity, float]:
    """Find the spreads that are asked for, and give each centred sum's centre."""
    declared = {q: sum(q.of.bounds) / 2 for q in centred if q.of.bounds and space.release.one_row_each}
    unknown = [q for q in centred if q not in declared]
    wanted = list(dict.fromkeys([*spread, *unknown]))
    find_spreads(space, parts.own_values(wanted), wanted, unit)
    found = {q: space.spreads[q] for q in unknown}
    return declared | {
        q: float(np.average(values, weights=people)) for q, (values, people) in found.items() if people.any()
    }


def _choose_bounds(
    space: Workspace,
    parts: Parts,
    people: str,
    norms: Mapping[Quantity, Norm],
    weights: Mapping[Quantity, float],
    centres: Mapping[Quantity, float],
    unit: float,
    searched: Sequence[Quantity],
) -> dict[Quantity, Outskirts]:
    unknown = {}
    for q, norm in norms.items():
        space.bounds[q] = known_bound(space.release, q, centres.get(q, 0), norm == "max" or space.cells == 1)
        if not space.bounds[q]:
            fractional = q in centres or norm == "L2"
            unknown[q] = (
                parts.norm(q),
                Bins.of_reals(0 if q in centres else q.of.quantum) if fractional else q.bins(),
            )

    def may_clip(q: Quantity) -> float:
        # Clipping hardly moves a quantile, and its search adds noise many times.
        return (10 if q not in weights else 1) * _may_clip(space, space.share(weights.get(q, 1)))

    outskirts = find_bounds(space, people, unknown, unit, may_clip, searched)
    for q in unknown:
        # Nobody is in more cells than there are, so this bound clips nothing.
        if q.kind == "heads" and (found := space.bounds[q]) and found.value >= space.cells:
            space.bounds[q] = Bound(float(space.cells), people=found.people, total=found.total, over=0)
            outskirts.pop(q, None)
    return outskirts


def _may_clip(space: Workspace, epsilon: float) -> float:
    """A bound that is 1 higher adds 1 / epsilon to each cell's noise, and gives 1 back for each person above it."""
    # Of many cells some are likely to be empty, and the others then bear all the clipping.
    return math.pow(space.cells, 0.85) / epsilon


def _search_outskirts(
    space: Workspace, outskirts: Mapping[Quantity, Outskirts], epsilons: dict[Quantity, float]
) -> dict[Quantity, float]:
    """Count the people far past each bound. Gives the norms from which people must be left out of the totals.

    The count costs only those whom it counts. If it shows a crowd, everybody pays for it, and the bound is chosen
    again. If not, they are left out of the total, so no person pays for both it and the count.
    """
    limits = {}
    for q, far in outskirts.items():
        epsilon = _FAR_LOOK * epsilons[q]
        if seen := far.search(epsilon):
            space.purse.spend(epsilon)
            epsilons[q] -= epsilon
            space.bounds[q] = seen.bound(_may_clip(space, epsilons[q]))
        else:
            limits[q] = far.beyond
    return limits


def _rebalance(
    space: Workspace,
    weights: dict[Quantity, float],
    centred: Mapping[Quantity, bool],
    centres: Mapping[Quantity, float],
    paired: Quantity | None,
) -> None:
    """Now that the bounds are known, move weight to where it takes most off the errors."""
    for q, centre in centres.items():
        count = ROWS if q.count == paired else q.count
        rows, rest = space.bounds[count], space.bounds[q]
        if rows and rest and rest.value:
            # Errors a / e1 and b / e2 add up least where e1 : e2 is (a : b) ** (2 / 3).
            ratio = (max(abs(centre) * rows.value / rest.value, 1) if centred[q] else 0.3) ** (2 / 3)
            both = weights[count] + weights[q]
            weights[q] = both * max(0.15, 1 / (1 + ratio))
            weights[count] = both - weights[q]
    people = max((bound.people for q in weights if (bound := space.bounds[q])), default=0)
    if PRESENCE in weights and people and len(weights) > 1:
        # Enough to see a group that has a tenth of the average's people.
        enough = 50 * space.cells / people / space.share(weights[PRESENCE])
        spare = weights[PRESENCE] * (1 - min(1, max(enough, 0.125)))
        weights[PRESENCE] -= spare
        space.weight -= spare


def _draws(
    space: Workspace,
    bounds: Mapping[Quantity, Bound],
    epsilons: Mapping[Quantity, float],
    norms: Mapping[Quantity, Norm],
    cap: int,
    centres: Mapping[Quantity, float],
    paired: Quantity | None,
) -> dict[Quantity, _Draw]:
    purse, release, draws = space.purse, space.release, {}
    normal = sum(epsilons[q] for q in bounds if norms[q] == "L2")
    rho = noise.gaussian_rho(purse, normal, purse.delta / 2) if normal else 0
    for q, bound in bounds.items():
        epsilon = epsilons[q]
        if norms[q] == "L2":
            own = rho * epsilon / normal
            grid = Grid.fit(bound.value, 1 / math.sqrt(own))
            draws[q] = _Draw(grid, noise.gaussian(grid.sensitivity, own))
            continue
        split = q.kind == "shared" or (q == ROWS and paired is not None)
        one_cell = (space.cells == 1 or release.one_group_each) and not split
        # Whole contributions to one cell need no finer grid, and on that one Laplace noise is the best there is.
        whole = (
            q.whole and q not in centres and (one_cell or release.one_row_each) and bound.value.is_integer()
        )
        grid = Grid(bound.value, 1) if whole and bound.value < 2**20 else Grid.fit(bound.value, cap / epsilon)
        pays = space.mechanism == "auto" and one_cell and epsilon >= STAIRCASE_PAYS and grid.sensitivity > 1
        if norms[q] == "max" or pays:
            draws[q] = _Draw(grid, noise.staircase(purse, grid.sensitivity, epsilon, cap), cap)
        else:
            draws[q] = _Draw(grid, noise.laplace(purse, grid.sensitivity, epsilon))
    return draws


def _additive(
    space: Workspace,
    parts: Parts,
    values: Mapping[Quantity, str],
    draws: Mapping[Quantity, _Draw],
    paired: Quantity | None,
) -> dict[Quantity, Floats]:
    """The noisy totals, from one statement. With `paired`, those of ROWS are its rows, then the rows that lack it."""
    if not draws:
        return {}
    totals = [Total(values[q], q, draw.grid, draw.cap) for q, draw in draws.items()]
    cells = slots = space.cells
    if paired and ROWS in draws:
        n, slots = list(draws).index(ROWS), 2 * cells
        totals.append(replace(totals[n], value=f"({values[ROWS]} - {parts.part(paired)})"))
        totals[n] = replace(totals[n], value=parts.part(paired))
        lacking = f"SELECT slot + {cells} AS slot, t{len(draws)} AS t{n} FROM exact"
        exact = space.snapshot.exact(parts.totals(totals))
        exact = f"WITH exact AS MATERIALIZED ({exact}) FROM exact UNION ALL BY NAME {lacking}"
    else:
        exact = space.snapshot.exact(parts.totals(totals))
    noisy = add_noise(space.snapshot, exact, slots, [draw.noise for draw in draws.values()])
    return {q: total if q == ROWS else total[:cells] for q, total in zip(draws, noisy, strict=True)}


def _shared_values(space: Workspace, rows: str, quantity: Quantity, draw: _Draw) -> Floats:
    """Each value counts for its holders' weights, up to 1. A person's weights add up to at most the bound."""
    value = quantity.of.name
    values = f"person, cell, {value} AS x FROM ({rows}) WHERE {value} IS NOT NULL"
    if not space.distinct:
        space.snapshot.keep("__values", f"SELECT DISTINCT {values}")
    weigh_values(space, f"SELECT {values}" if space.distinct else "FROM __values", draw.grid)
    one = math.floor(1 / draw.grid.step)
    each = f"SELECT cell, least(sum(weight), {one}) AS weight FROM __weights GROUP BY cell, x"
    totals = f"SELECT cell AS slot, sum(weight) AS t0 FROM ({each}) GROUP BY cell"
    return noisy_totals(space.snapshot, totals, space.cells, [draw.noise])[0]


def _estimate(total: Floats, draw: _Draw, bound: Bound, share: Floats, centre: float) -> Estimate:
    step = draw.grid.step
    value, scale = total * step, draw.noise.scale * step
    rounding = 0 if step == 1 and draw.grid.bound < 2**20 else bound.people * step
    return Estimate(value, margin(draw.noise.margin * step, bound, share) + rounding, scale, centre)


def _unpair(both: Estimate) -> tuple[Estimate, Estimate]:
    """All rows, and those that have the value."""
    (having, lacking), (margins, others) = np.split(both.value, 2), np.split(both.margin, 2)
    # Most columns lack no values, so noise is not taken for some that do.
    some = lacking.sum() > 3 * both.scale * math.sqrt(2 * len(lacking))
    taken = some | (lacking > 3 * both.scale)
    # Where they are left out, the margin allows for as many as there seem to be.
    wider = np.where(
        taken, np.hypot(margins, others), np.hypot(margins, 0.35 * others) + max(lacking.mean(), 0)
    )
    everything = Estimate(having + np.where(taken, lacking, 0), wider, both.scale)
    return everything, Estimate(having, margins, both.scale)
