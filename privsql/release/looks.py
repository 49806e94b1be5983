"""Noisy histograms in which each person counts once: of their norms, and of where their values lie."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from privsql.plan.model import Release
from privsql.release import noise
from privsql.release.bounds import LOOKS, Bins, Bound, Sighting
from privsql.release.noise import Floats
from privsql.release.quantities import NORM_FLOOR, Quantity
from privsql.release.workspace import Workspace


@dataclass(frozen=True)
class Outskirts:
    """The bins far past a bound. A crowd there that is too small for a look to show can hold much of a total."""

    seen: Sighting
    beyond: float
    """Everybody in these bins has a norm over this."""
    look: Callable[[int, float], Floats]

    def search(self, epsilon: float) -> Sighting | None:
        """The histogram with such a crowd, if there is one. It costs `epsilon`, to the people past `beyond` only."""
        return self.seen.with_far_look(self.look(1, epsilon), epsilon)


def find_bounds(
    space: Workspace,
    people: str,
    norms: Mapping[Quantity, tuple[str, Bins]],
    unit: float,
    may_clip: Callable[[Quantity], float],
    searched: Collection[Quantity],
) -> dict[Quantity, Outskirts]:
    """Set `space.bounds` from each quantity's column of `people`. `unit` is a typical quantity's epsilon.

    Gives the outskirts of those that are to be `searched`.
    """
    slots = {
        q: (f"CASE WHEN {norm} > 0 THEN {bins.sql(norm)} END", bins.count)
        for q, (norm, bins) in norms.items()
    }
    histograms = _Histograms(space, people, slots)
    sightings = {q: Sighting(bins, q.product, q in searched) for q, (_, bins) in norms.items()}
    wanted = list(norms)
    for share in LOOKS:
        for quantity, counts in histograms.look(tuple(wanted), share * unit):
            seen = sightings[quantity] = sightings[quantity].with_look(counts, share * unit)
            space.bounds[quantity] = bound = seen.bound(may_clip(quantity))
            if not seen.worth_another_look(bound):
                wanted.remove(quantity)
    found = {}
    for quantity, seen in sightings.items():
        edges, bound = seen.bins.edges(np.arange(float(seen.bins.count))), space.bounds[quantity]
        if bound and (first := int(np.searchsorted(edges, bound.far)) + 1) < len(edges):
            found[quantity] = Outskirts(seen, seen.bins.under(first), histograms.onward(quantity, first))
    return found


def find_spreads(space: Workspace, people: str, quantities: Sequence[Quantity], unit: float) -> None:
    """Set `space.spreads` from the columns v0, v1... of `people`."""
    slots, sides = {}, {}
    for n, quantity in enumerate(quantities):
        bins = Bins.of_reals(quantity.of.quantum)
        # Zero, then the negative values, then the positive ones.
        place = f"1 + CAST(v{n} > 0 AS INTEGER) * {bins.count} + {bins.sql(f'abs(v{n})')}"
        slots[quantity] = (f"CASE WHEN v{n} = 0 THEN 0 ELSE {place} END", 1 + 2 * bins.count)
        sides[quantity] = (Sighting(bins), Sighting(bins))
    histograms = _Histograms(space, people, slots)
    for share in LOOKS:
        epsilon = share * unit
        for quantity, counts in histograms.look(list(sides), epsilon):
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


class _Histograms:
    """Counted in one pass, however often they are looked at."""

    def __init__(self, space: Workspace, people: str, slots: Mapping[Quantity, tuple[str, int]]) -> None:
        """Each of `slots` gives a person's slot, and the number of slots."""
        self._purse, self._slots = space.purse, {}
        places, start = [], 0
        for quantity, (slot, count) in slots.items():
            places.append(f"SELECT {start} + {slot} AS slot FROM {people}")
            self._slots[quantity] = np.arange(start, start + count)
            start += count
        if places:
            counts = f"SELECT slot, count(*) AS people FROM ({' UNION ALL '.join(places)}) GROUP BY slot"
            self._look = space.snapshot.histogram(counts, start)

    def look(self, quantities: Sequence[Quantity], epsilon: float) -> Iterator[tuple[Quantity, Floats]]:
        """Each costs `epsilon`."""
        for quantity in quantities:
            draw = noise.laplace(self._purse, 1, epsilon)
            yield quantity, self._look(self._slots[quantity], draw.sensitivity, draw.epsilon)

    def onward(self, quantity: Quantity, first: int) -> Callable[[int, float], Floats]:
        """A look at the slots from `first` on, for which the caller must account."""
        return partial(self._look, self._slots[quantity][first:])
