"""Chooses the bound on each person's contribution from a noisy histogram of those contributions' sizes.

All of this is post-processing of that histogram, so it bears on accuracy alone.
"""

import math
import secrets
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from privsql.release.noise import Floats, double
from privsql.release.tails import AHEAD, likely_tails

LOOKS = (0.05, 0.2, 0.25)
"""The parts of a quantity's share of epsilon that go on histograms. The later ones are spent only on need."""

_FALSE_ALARM = 1e-5
"""How often an empty bin may pass for a full one."""
_MOST_CLIPPED = 0.04
"""Of the people. Many cells call for a low bound, but most of them may be empty."""
_WORTH_A_LOOK = (1.5, 2.2)
"""The regret, after one look and after two, from which another is likely to repay its epsilon."""
_FAR = 2
"""A person lies far out past this many times both the bound and the largest size that was seen."""
_WITHIN_BIN = np.arange(1, 9) / 8


def secret_factor() -> float:
    """From 1 to the square root of 2, for moving a threshold.

    The last digits of a float sum depend on the order of rows, and so on other people. An analyst who knew a
    threshold could put everybody's sum on it, and that order would then decide which side they are all on.
    """
    return math.pow(2, secrets.randbelow(2**52) / 2**53)


@dataclass(frozen=True)
class Bins:
    """Half-octave bins: the i-th holds sizes up to `factor * 2^((first + i) / 2)`."""

    first: int
    count: int
    factor: float = 1
    whole: bool = False
    """For whole numbers, of which each of the smallest has a bin to itself."""

    @classmethod
    def of_whole_numbers(cls, octaves: int) -> "Bins":
        # Below 2^53 their sums are exact, so the edges need no secret, and Spark can reuse its compiled code.
        return cls(1, 2 * octaves, 1.002 if octaves < 53 else secret_factor() ** 0.01, whole=True)

    @classmethod
    def of_reals(cls, quantum: float) -> "Bins":
        first = 2 * math.floor(math.log2(quantum)) - 41 if quantum else -400
        return cls(first, (260 if quantum else 400) - first, secret_factor())

    def sql(self, size: str) -> str:
        # The cast rounds to the nearest, so with a half added it rounds up.
        shift = 0.5 - self.first - 2 * math.log2(self.factor)
        place = f"ln({size}) * {double(2 / math.log(2))} + {double(shift)}"
        place = f"least({place}, {size} - {self.first})" if self.whole else place
        return f"CAST(least(greatest({place}, 0), {self.count - 1}) AS INTEGER)"

    def under(self, place: int) -> float:
        """Less than any size that `sql` puts in this bin or a later one, however its logarithm rounds."""
        edge = self.factor * math.pow(2, (self.first + place - 1) / 2) * (1 - 1e-9)
        return max(edge, self.first + place - 1) if self.whole else edge

    def edges(self, places: Floats) -> Floats:
        edges: Floats = self.factor * 2 ** ((self.first + places) / 2)
        return np.floor(np.maximum(edges, self.first + places)) if self.whole else edges


@dataclass(frozen=True)
class Bound:
    value: float
    """0 where it is certain that nobody contributes."""
    clipped: float = 0
    """About how much clipping to `value` removes in all."""
    at_worst: float = 0
    people: float = 0
    total: float = 0
    """Roughly the sum of everybody's sizes."""
    lumps: float = 0
    """The root of the sum of the squares of what each person loses. It says how unevenly cells may lose."""
    over: float = math.inf
    """At most about how many people are clipped."""
    far: float = math.inf
    """The size from which people may be left out."""
    regret: float = 1
    """The error to expect, over that of a bound chosen in full view of the tail."""


def shares(totals: Floats, scale: float) -> Floats:
    """Each cell's part of the whole, erring high. The noise in many empty cells must not thin it out."""
    sizes = np.abs(totals)
    parts: Floats = (sizes + scale) / max(np.sum(sizes - scale), abs(totals.sum()), sizes.max() + scale)
    return parts


def margin(noise: float, bound: Bound, share: Floats) -> Floats:
    """The 95% margin of cells that have this margin from noise, and these shares of all contributions.

    Clipping takes from each cell roughly by its share, but a few people may fall unevenly. The factors come from
    simulation on light and heavy tails.
    """
    return np.hypot(
        noise, 1.6 * (bound.clipped + bound.at_worst) * share + 2.4 * bound.lumps * np.sqrt(share)
    )


@dataclass(frozen=True)
class Sighting:
    """The noisy histograms of one quantity so far, combined."""

    bins: Bins
    products: bool = False
    """Most of a sum of products lies in its tail, and squaring stretches the gaps there."""
    cuts_off: bool = False
    """Whether the people far past the bound will be left out, and not clipped."""
    counts: Floats | float = 0
    precision: float = 0
    """The sum of the histograms' squared epsilons."""
    looks: int = 0
    judged: Floats | None = None
    """`people`, where the bins were looked at with unequal noise and have been judged apart."""

    def with_look(self, counts: Floats, epsilon: float) -> "Sighting":
        precision = self.precision + epsilon**2
        counts = (self.counts * self.precision + counts * epsilon**2) / precision
        return replace(self, counts=counts, precision=precision, looks=self.looks + 1)

    def with_far_look(self, counts: Floats, epsilon: float) -> "Sighting | None":
        """`counts` is a sharper look at the last bins alone. None unless it shows somebody there."""
        near = self.bins.count - len(counts)
        far = Sighting(self.bins, self.products).with_look(np.pad(counts, (near, 0)), epsilon)
        if self.people is None or far.people is None or not far.people.any():
            return None
        return replace(far, judged=np.append(self.people[:near], far.people[near:]))

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.precision)

    @cached_property
    def people(self) -> Floats | None:
        """The histogram with the bins that look empty set to 0; None if it shows nothing but noise."""
        if self.judged is not None:
            return self.judged
        counts, scale = np.asarray(self.counts), self.scale
        rarity = math.log(len(counts) / (2 * _FALSE_ALARM))
        sure = counts > max(rarity * scale, 0.5)
        for width in () if sure.any() else (2, 4, 8):
            sums = np.convolve(counts, np.ones(width), "valid")
            if not sure.any() and sums.max() > max(scale * (rarity + 2 * (width - 1)), 0.5):
                window = slice(sums.argmax(), sums.argmax() + width)
                sure[window] = counts[window] > 2 * scale
        if not sure.any():
            return np.zeros_like(counts) if rarity * scale < 1 else None
        # Next to a full bin, weaker evidence will do.
        first, last = np.flatnonzero(sure)[[0, -1]]
        faint, clear, together = (max(times * scale, 0.5) for times in (2, 3.5, 5.5))
        while len(ahead := counts[last + 1 : last + 3]) and (ahead[0] > clear or ahead.sum() > together):
            last += 1 if ahead[0] > faint else 2
        places = np.arange(len(counts))
        return np.where((places >= first - 8) & (places <= last) & (counts > faint), counts, 0.0)

    def sizes(self) -> tuple[Floats, Floats]:
        """Sizes in rising order, and about how many of the people that can be seen have each."""
        if self.people is None or not self.people.any():
            return np.zeros(0), np.zeros(0)
        first, last = map(int, np.flatnonzero(self.people)[[0, -1]])
        sizes, (people,) = _spread(self.people[None, first : last + 1], first, self.bins)
        return sizes, people

    def bound(self, may_clip: float) -> Bound | None:
        """The bound with the least error to expect; None where there are too few people to tell.

        Raising a bound by 1 adds as much to the noise as `may_clip` people above it get back.
        """
        people = self.people
        if people is None or people[-1]:
            return None
        if not people.any():
            return Bound(0)
        first, last = map(int, np.flatnonzero(people)[[0, -1]])
        seen, tails = people[first : last + 1], self._tails(people, last)
        sizes, weights = _spread(np.hstack([np.tile(seen, (len(tails), 1)), tails]), first, self.bins)
        top = len(seen) * len(_WITHIN_BIN) - 1
        # A sliver of a person is not there at all.
        weights[:, top + 1 :] *= _from_top(weights[:, top + 1 :]) > 0.1
        above = _from_top(weights) - weights
        clipped = _from_top(above * np.diff(sizes, append=sizes[-1]))
        # Those who lie far out lose the rest too.
        far = _FAR * np.maximum(sizes, sizes[top]) if self.cuts_off else np.full(len(sizes), np.inf)
        clipped += sizes * above[:, np.searchsorted(sizes, far, "right") - 1]

        least = int(np.argmax(above[:-1].mean(axis=0) <= seen.sum() * _MOST_CLIPPED))
        # Laplace noise of scale s, shifted by b, has a median size of s * ln(2 * cosh(b / s)).
        shifts = clipped[:-1, least:] / (may_clip * sizes[least:])
        errors = sizes[least:] * np.logaddexp(shifts, -shifts)
        best = int(errors.mean(axis=0).argmin())
        regret = math.exp(np.log(errors[:, best] / errors.min(axis=1)).mean())
        # Clipping shifts a result, so where noise is nil the bound is the top of the last full bin.
        chosen, regret = (least + best, regret) if may_clip > 1e-3 else (top, 1)
        excess = np.maximum(sizes - sizes[chosen], 0)
        later = np.asarray(self.counts)[last + 1 :]
        unseen = later.sum() + 8 * self.scale * math.sqrt(len(later))
        middle = len(tails) // 2
        total = float(weights[middle] @ sizes)
        # A histogram that stays this faint after several looks may hide as much as it shows.
        faint = self.looks > 1 and seen.max() < 8.5 * self.scale
        return Bound(
            float(sizes[chosen]),
            clipped=float(clipped[middle, chosen]),
            at_worst=max(float(clipped[-1, chosen]), total / 2 * faint)
            + self.products * self.scale * float(sizes[chosen]),
            people=float(seen.sum()),
            total=total,
            lumps=math.sqrt(weights[-1] @ excess**2),
            over=float(seen @ (self.bins.edges(np.arange(first, last + 1.0)) > sizes[chosen]) + unseen),
            far=float(far[chosen]),
            regret=regret,
        )

    def _tails(self, people: Floats, last: int) -> Floats:
        """Fitted to the last three to six bins, the more of them the fewer people they hold."""
        start, enough = last, 60 * max(self.scale, 2)
        while start > max(last - 5, 0) and people[start - 1]:
            if last - start >= 2 and people[start:].sum() >= enough:
                break
            start -= 1
        beyond = np.asarray(self.counts)[last + 1 : last + 1 + AHEAD]
        places = np.arange(start - 1, last + 1 + len(beyond), dtype=np.float64)
        edges = self.bins.edges(places)
        if self.bins.whole:
            edges = edges * (places >= 0) + 0.5
        return likely_tails(people[start : last + 1], beyond, edges, self.scale)

    def worth_another_look(self, bound: Bound | None) -> bool:
        """Where people are few, the tail is in doubt, or there is a hint of more people well past it."""
        if bound is None or self.people is None or self.looks > len(_WORTH_A_LOOK):
            return True
        if not bound.value:
            return False
        if self.products and self.looks == 1:
            return True
        far = np.asarray(self.counts)[np.flatnonzero(self.people)[-1] + 1 :][:32] / self.scale
        hint = far.max() > 7 or np.convolve(far, np.ones(4)).max() > 11
        return bool(hint) or bound.regret > _WORTH_A_LOOK[self.looks - 1]


def _from_top(figures: Floats) -> Floats:
    return np.cumsum(figures[:, ::-1], axis=1)[:, ::-1]


def _spread(people: Floats, first: int, bins: Bins) -> tuple[Floats, Floats]:
    """Sizes within the bins from `first` on, and each row's people at each: fewer toward an emptier bin."""
    ratios = people[:, 1:] / np.maximum(people[:, :-1], 1e-9)
    ones = np.ones((len(people), 1))
    onward, so_far = np.hstack([ratios, 0 * ones]), np.hstack([ones, ratios])
    shares = np.clip(np.where(onward > 0, onward, so_far), 0.02, 1)[..., None] ** _WITHIN_BIN
    weights = shares * (people / shares.sum(axis=2))[..., None]
    below = np.arange(first - 1, first - 1 + people.shape[1], dtype=np.float64)[:, None]
    sizes = bins.edges(below + _WITHIN_BIN)
    if bins.whole:
        sizes = np.maximum(sizes, bins.edges(below) + (below >= 0))
    return sizes.ravel(), weights.reshape(len(people), -1)
