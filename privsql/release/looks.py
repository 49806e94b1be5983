"""Noisy histograms in which each person counts once: of their norms, and of where their values lie."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from privsql.plan.model import Release
from privsql.release import noise
from privsql.release.bounds import LOOKS, Bins, Bound, Sighting
from privsql.release.noise import Floats, noisy_totals
from privsql.release.quantities import NORM_FLOOR, Quantity
from privsql.release.workspace import Workspace


def find_bounds(
    space: Workspace,
    people: str,
    norms: Mapping[Quantity, tuple[str, Bins]],
    unit: float,
    may_clip: Callable[[Quantity], float],
) -> None:
    """Set `space.bounds` from each quantity's column of `people`. `unit` is a typical quantity's epsilon."""
    sightings = {quantity: Sighting(bins) for quantity, (_, bins) in norms.items()}
    for share in LOOKS:
        slots = [
            (f"CASE WHEN {norms[q][0]} > 0 THEN {s.bins.sql(norms[q][0])} END", s.bins.count)
            for q, s in sightings.items()
        ]
        for quantity, counts in zip(
            list(sightings), _histograms(space, people, slots, share * unit), strict=True
        ):
            seen = sightings[quantity] = sightings[quantity].with_look(counts, share * unit)
            space.bounds[quantity] = bound = seen.bound(may_clip(quantity))
            if not seen.worth_another_look(bound):
                del sightings[quantity]


def find_spreads(space: Workspace, people: str, quantities: Sequence[Quantity], unit: float) -> None:
    """Set `space.spreads` from the columns v0, v1... of `people`."""
    bins = {quantity: Bins.of_reals(quantity.of.quantum) for quantity in quantities}
    sides = {quantity: (Sighting(bins[quantity]), Sighting(bins[quantity])) for quantity in quantities}
    for share in LOOKS:
        slots = []
        for quantity in sides:
            value, own = f"v{quantities.index(quantity)}", bins[quantity]
            # Zero, then the negative values, then the positive ones.
            place = f"1 + CAST({value} > 0 AS INTEGER) * {own.count} + {own.sql(f'abs({value})')}"
            slots.append((f"CASE WHEN {value} = 0 THEN 0 ELSE {place} END", 1 + 2 * own.count))
        epsilon = share * unit
        for quantity, counts in zip(list(sides), _histograms(space, people, slots, epsilon), strict=True):
            halves = zip(sides[quantity], np.split(counts[1:], 2), strict=True)
            below, above = (side.with_look(half, epsilon) for side, half in halves)
            (low, fewer), (high, more) = below.sizes(), above.sizes()
            zeros = [counts[0]] if counts[0] > max(8 / epsilon, 0.5) else []
            people_at = np.concatenate([fewer[::-1], zeros, more])
            space.spreads[quantity] = (np.concatenate([-low[::-1], np.zeros(len(zeros)), high]), people_at)
            sides[quantity] = (below, above)
            if people_at.any():
                del sides[quantity]


def known_bound(release: Release, quantity: Quantity, centre: float, each_cell: bool) -> Bound | None:
    """The bound, where the policy and the query give a tight one. `each_cell` asks for one cell's alone."""
    one_cell = each_cell or release.one_group_each
    if quantity.kind == "presence" or (quantity.kind == "heads" and one_cell):
        return Bound(1.0)
    if release.one_row_each and quantity.kind != "sum":
        return Bound(1.0)
    ends = quantity.of.bounds or ()
    largest = max(
        (max(abs(end - centre), abs(end) * NORM_FLOOR * quantity.inexact) for end in ends), default=0
    )
    return Bound(float(largest)) if release.one_row_each and largest > 1e-60 else None


def _histograms(
    space: Workspace, people: str, slots: Sequence[tuple[str, int]], epsilon: float
) -> list[Floats]:
    """Each of `slots` gives a person's slot, and the number of slots. Each histogram costs `epsilon`."""
    if not slots:
        return []
    starts = np.cumsum([0, *(count for _, count in slots)]).tolist()
    places = " UNION ALL ".join(
        f"SELECT {start} + {slot} AS slot FROM {people}"
        for start, (slot, _) in zip(starts, slots, strict=False)
    )
    totals = f"SELECT slot, count(*) AS t0 FROM ({places}) AS histogram GROUP BY slot"
    draw = noise.laplace(space.purse, len(slots), epsilon * len(slots))
    (counts,) = noisy_totals(space.snapshot, totals, starts[-1], [draw])
    return np.split(counts, starts[1:-1])
