"""Measures quantities in every cell: bound each person by norm, sum integers, add noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from privsql.engines.protocol import Snapshot
from privsql.plan.model import Release
from privsql.release import noise
from privsql.release.bounds import Bins, Bound, choose_bound, count_people
from privsql.release.groups import rank_at_random
from privsql.release.noise import Floats, Grid, Mechanism, Noise, Purse, noisy_totals
from privsql.release.quantities import Quantity

FIRST_LOOK, SECOND_LOOK = 0.1, 0.25
"""The parts of a quantity's share that go on its bound. The second is spent only where people are few."""

_STAIRCASE_PAYS = 2
"""The epsilon from which staircase noise is clearly smaller than Laplace noise."""


@dataclass(frozen=True)
class Estimate:
    value: Floats
    """NaN where no bound could be chosen."""
    margin: Floats
    scale: float
    bound: Bound


@dataclass
class Workspace:
    snapshot: Snapshot
    release: Release
    purse: Purse
    mechanism: Mechanism
    cells: int
    weight: float
    """Of all that is still to be measured, which will share the purse in proportion."""
    bounds: dict[Quantity, Bound | None] = field(default_factory=dict)

    def share(self, weight: float) -> float:
        return self.purse.part(min(1, weight / self.weight))


def measure(
    space: Workspace, rows: str, weights: Mapping[Quantity, float], bound_only: Sequence[Quantity] = ()
) -> dict[Quantity, Estimate]:
    """Estimate the weighted quantities over `rows`, and leave bounds for them and `bound_only` in `space`."""
    groups = Quantity("heads", label="groups of each person")
    capped = space.mechanism == "staircase" and space.cells > 1 and bool(weights)
    quantities = list(dict.fromkeys([*weights, *bound_only, *([groups] if capped else [])]))
    norms = {
        q: _norm_kind(space.mechanism, q, q in weights and not (capped and q == groups)) for q in quantities
    }
    parts, people = parts_statement(rows, quantities), norms_statement(norms, space.cells)
    space.snapshot.keep("__parts", parts)
    if space.cells > 1:
        space.snapshot.keep("__norms", people)
    _choose_bounds(space, norms, weights, "__norms" if space.cells > 1 else f"({people})")

    estimates = {}
    epsilons = {q: space.share(weight) for q, weight in weights.items()}
    space.weight -= sum(weights.values())
    bounds = {q: bound for q in weights if (bound := space.bounds[q]) and bound.value}
    for q in weights.keys() - bounds.keys():
        blank = np.full(space.cells, np.nan if space.bounds[q] is None else 0.0)
        estimates[q] = Estimate(blank, blank, 0, Bound(0))
    cap = (space.bounds[groups] if capped else None) or Bound(1)
    draws = _draws(space, bounds, epsilons, norms, max(1, math.ceil(cap.value)))
    totals = {q: _shared_values(space, rows, q, draw) for q, draw in draws.items() if q.kind == "shared"}
    if additive := {q: draw for q, draw in draws.items() if q.kind != "shared"}:
        statement = totals_statement(
            {quantities.index(q): draw for q, draw in additive.items()}, people if space.cells == 1 else None
        )
        noises = [draw.noise for draw in additive.values()]
        totals |= dict(
            zip(additive, noisy_totals(space.snapshot, statement, space.cells, noises), strict=True)
        )
    for q, draw in draws.items():
        bound, step = bounds[q], draw.grid.step
        value, noise_margin = totals[q] * step, draw.noise.margin * step
        clipped = bound.clipped + (bound.total * cap.clipped / cap.total if draw.cap and cap.total else 0)
        # Clipping takes from each cell roughly in proportion to what it holds.
        size = np.abs(value) + draw.noise.scale * step
        margin = noise_margin + clipped * size / size.sum() + (step < 1 or not q.whole) * bound.people * step
        estimates[q] = Estimate(value, margin, draw.noise.scale * step, bound)
    return estimates


@dataclass(frozen=True)
class _Draw:
    grid: Grid
    noise: Noise
    cap: int | None = None
    """The most cells in which a person may count."""


def _norm_kind(mechanism: Mechanism, quantity: Quantity, measured: bool) -> str:
    if quantity.kind == "size":
        return "max"
    plain = not measured or quantity.kind in ("shared", "presence")
    return "L1" if plain else {"gaussian": "L2", "staircase": "max"}.get(mechanism, "L1")


def parts_statement(rows: str, quantities: Sequence[Quantity]) -> str:
    columns = [f"CAST({q.aggregate()} AS DOUBLE) AS m{n}" for n, q in enumerate(quantities)]
    columns += [f"sum(abs({q.of.name})) AS gross{n}" for n, q in enumerate(quantities) if _is_float_sum(q)]
    return f"SELECT person, cell, {', '.join(columns)} FROM ({rows}) GROUP BY person, cell"


def norms_statement(norms: Mapping[Quantity, str], cells: int) -> str:
    """Each person's norms. With one cell a person has one part, and the parts come along."""
    columns = []
    for n, (quantity, kind) in enumerate(norms.items()):
        across = {"L1": f"sum(abs(m{n}))", "L2": f"sqrt(sum(m{n} * m{n}))", "max": f"max(abs(m{n}))"}
        norm = across[kind] if cells > 1 else f"abs(m{n})"
        if _is_float_sum(quantity):
            # Where large values cancel, what is left depends on the order of rows, and so on other people.
            # This floor keeps that to a negligible part of the bound.
            norm = f"greatest({norm}, {f'sum(gross{n})' if cells > 1 else f'gross{n}'} / 1024)"
        columns.append(f"{norm} AS n{n}")
    listed = ", ".join(columns)
    return (
        f"SELECT person, {listed} FROM __parts GROUP BY person"
        if cells > 1
        else f"SELECT *, {listed} FROM __parts"
    )


def totals_statement(draws: Mapping[int, _Draw], single_cell: str | None) -> str:
    columns = []
    for place, (n, draw) in enumerate(draws.items()):
        within = f" FILTER (WHERE place <= {draw.cap})" if draw.cap and not single_cell else ""
        columns.append(f"sum({draw.grid.steps(f'm{n}', f'n{n}')}){within} AS t{place}")
    ranked = any(draw.cap for draw in draws.values())
    parts = f"(SELECT *, {rank_at_random(['cell'])} AS place FROM __parts)" if ranked else "__parts"
    over = " OR ".join(f"n{n} > {noise.double(draw.grid.bound)}" for n, draw in draws.items())
    rows = (
        f"({single_cell})"
        if single_cell
        else f"{parts} LEFT JOIN (SELECT * FROM __norms WHERE {over}) USING (person)"
    )
    return f"SELECT cell AS slot, {', '.join(columns)} FROM {rows} GROUP BY cell"


def _is_float_sum(quantity: Quantity) -> bool:
    return quantity.kind == "sum" and not quantity.of.exact


def _choose_bounds(
    space: Workspace, norms: Mapping[Quantity, str], weights: Mapping[Quantity, float], people: str
) -> None:
    bins = {}
    for q, kind in norms.items():
        known = q.known_bound(space.release, space.cells, kind == "max")
        space.bounds[q] = Bound(float(known)) if known else None
        if not known:
            bins[q] = q.bins() if kind != "L2" or not q.whole else Bins.of_reals(1)
    places = {q: n for n, q in enumerate(norms)}

    def look(wanted: Sequence[Quantity], epsilon: float) -> dict[Quantity, Floats]:
        """A noisy histogram of the people's norms, for each quantity at `epsilon`."""
        if not wanted:
            return {}
        starts = np.cumsum([0, *(bins[q].count for q in wanted)]).tolist()
        slots = ", ".join(
            f"CASE WHEN n{places[q]} > 0 THEN {start} + {bins[q].sql(f'n{places[q]}')} END"
            for q, start in zip(wanted, starts, strict=False)
        )
        totals = (
            f"SELECT slot, count(*) AS t0 FROM (SELECT unnest([{slots}]) AS slot FROM {people}) GROUP BY slot"
        )
        draw = noise.laplace(space.purse, len(wanted), epsilon * len(wanted))
        (counts,) = noisy_totals(space.snapshot, totals, starts[-1], [draw])
        return dict(zip(wanted, np.split(counts, starts[1:-1]), strict=True))

    # Bounds that are not measured take their part from everybody's share.
    unit = space.purse.part(1 / max(space.weight, len(bins)))
    first, second = FIRST_LOOK * unit, SECOND_LOOK * unit
    counts = look(list(bins), first)
    scales = dict.fromkeys(bins, 1 / first)
    faint = [
        q for q in bins if (seen := count_people(counts[q], 1 / first)) is None or 0 < seen.sum() * first < 40
    ]
    for q, again in look(faint, second).items():
        counts[q] = (counts[q] * first**2 + again * second**2) / (first**2 + second**2)
        scales[q] = 1 / math.hypot(first, second)
    for q in bins:
        # A bound that is one higher adds 1 / epsilon to each cell's noise, and gives 1 back for each person above it.
        cells = 1 if q.kind == "size" else space.cells
        space.bounds[q] = choose_bound(counts[q], scales[q], bins[q], cells / space.share(weights.get(q, 1)))


def _draws(
    space: Workspace,
    bounds: Mapping[Quantity, Bound],
    epsilons: Mapping[Quantity, float],
    norms: Mapping[Quantity, str],
    cap: int,
) -> dict[Quantity, _Draw]:
    purse, draws = space.purse, {}
    normal = sum(epsilons[q] for q in bounds if norms[q] == "L2")
    rho = noise.gaussian_rho(purse, normal, purse.delta / 2) if normal else 0
    for q, bound in bounds.items():
        epsilon = epsilons[q]
        one_cell = space.cells == 1 or space.release.one_group_each
        if norms[q] == "L2":
            own = rho * epsilon / normal
            grid = Grid.fit(bound.value, 1 / math.sqrt(own))
            draws[q] = _Draw(grid, noise.gaussian(grid.sensitivity, own))
            continue
        # Whole contributions to one cell need no finer grid, and on that one Laplace noise is the best there is.
        whole = q.whole and one_cell and bound.value.is_integer() and bound.value < 2**20
        grid = Grid(bound.value, 1) if whole else Grid.fit(bound.value, cap / epsilon)
        pays = space.mechanism == "auto" and one_cell and epsilon >= _STAIRCASE_PAYS and grid.sensitivity > 1
        if norms[q] == "max" or (pays and q.kind != "shared"):
            draws[q] = _Draw(grid, noise.staircase(purse, grid.sensitivity, epsilon, cap), cap)
        else:
            draws[q] = _Draw(grid, noise.laplace(purse, grid.sensitivity, epsilon))
    return draws


def weigh_values(space: Workspace, values: str, grid: Grid) -> None:
    """From `values`, which gives person, cell, x and n, keep `__weights`: n on the grid, each person's clipped."""
    space.snapshot.keep("__values", values)
    norms = "SELECT person, CAST(sum(n) AS DOUBLE) AS norm FROM __values GROUP BY person"
    norms += f" HAVING norm > {noise.double(grid.bound)}"
    weight = grid.steps("CAST(n AS DOUBLE)", "norm")
    space.snapshot.keep(
        "__weights", f"SELECT cell, x, {weight} AS weight FROM __values LEFT JOIN ({norms}) USING (person)"
    )


def _shared_values(space: Workspace, rows: str, quantity: Quantity, draw: _Draw) -> Floats:
    """Each value counts for its holders' weights, up to 1. A person's weights add up to at most the bound."""
    value = quantity.of.name
    weigh_values(
        space,
        f"SELECT DISTINCT person, cell, {value} AS x, 1 AS n FROM ({rows}) WHERE {value} IS NOT NULL",
        draw.grid,
    )
    one = math.floor(1 / draw.grid.step)
    each = f"SELECT cell, least(sum(weight), {one}) AS weight FROM __weights GROUP BY cell, x"
    totals = f"SELECT cell AS slot, sum(weight) AS t0 FROM ({each}) GROUP BY cell"
    return noisy_totals(space.snapshot, totals, space.cells, [draw.noise])[0]
