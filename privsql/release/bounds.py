"""Chooses the bound on each person's contribution from a noisy histogram of those contributions' sizes.

All of this is post-processing of that histogram, so it bears on accuracy alone.
"""

import math
import secrets
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privsql.release.noise import Floats, double

LOOKS = (0.05, 0.2, 0.25)
"""The parts of a quantity's share of epsilon that go on histograms. The later ones are spent only on need."""

_FALSE_ALARM = 1e-5
"""How often an empty bin may pass for a full one."""
_MOST_CLIPPED = 0.04
"""Of the people. Many cells call for a low bound, but most of them may be empty."""
_AHEAD = np.arange(1, 17)
"""The bins past the last visible one, over which the tail is extrapolated."""
_RATIOS = np.concatenate([[0], np.geomspace(1e-4, 0.72, 60)])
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
        return cls(1, 2 * octaves, secret_factor() ** 0.01, whole=True)

    @classmethod
    def of_reals(cls, quantum: float) -> "Bins":
        first = 2 * math.floor(math.log2(quantum)) - 41 if quantum else -400
        return cls(first, (260 if quantum else 400) - first, secret_factor())

    def sql(self, size: str) -> str:
        place = f"ceil(2 * log2({size} / {double(self.factor)}))"
        place = f"least({place}, {size})" if self.whole else place
        return f"CAST(least(greatest({place} - {self.first}, 0), {self.count - 1}) AS INTEGER)"

    def edges(self, places: Floats) -> Floats:
        edges: Floats = self.factor * 2 ** ((self.first + places) / 2)
        return np.floor(np.maximum(edges, self.first + places)) if self.whole else edges

    def widths(self, places: Floats) -> Floats:
        """In half-octaves. Only the bins of small whole numbers differ from 1."""
        if not self.whole:
            return np.ones(len(places))
        widths: Floats = 2 * np.log2(
            (self.edges(places) + 0.5) / (self.edges(places - 1) * (places > 0) + 0.5)
        )
        return widths


@dataclass(frozen=True)
class Bound:
    value: float
    """0 where it is certain that nobody contributes."""
    clipped: float = 0
    """A high estimate of all that clipping to `value` removes."""
    people: float = 0
    total: float = 0
    """Roughly the sum of everybody's sizes."""


def margin(noise: float, clipping: Floats) -> Floats:
    """The 95% margin of noise with this margin, about a result that clipping may have shifted so far."""
    # A small shift widens one tail and narrows the other.
    scale = noise / 3 + 1e-300
    shift = np.minimum(clipping, 50 * scale) / scale
    wider: Floats = clipping + scale * (np.log1p(np.exp(-2 * shift)) - math.log(2))
    return noise + wider


@dataclass(frozen=True)
class Sighting:
    """The noisy histograms of one quantity so far, combined."""

    bins: Bins
    counts: Floats | float = 0
    precision: float = 0
    """The sum of the histograms' squared epsilons."""
    looks: int = 0

    def with_look(self, counts: Floats, epsilon: float) -> "Sighting":
        precision = self.precision + epsilon**2
        return Sighting(
            self.bins,
            (self.counts * self.precision + counts * epsilon**2) / precision,
            precision,
            self.looks + 1,
        )

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.precision)

    @cached_property
    def people(self) -> Floats | None:
        """The histogram with the bins that look empty set to 0; None if it shows nothing but noise."""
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
        return _spread(self.people[first : last + 1], first, self.bins)

    def bound(self, may_clip: float) -> Bound | None:
        """The bound that about `may_clip` people exceed; None where there are too few people to tell."""
        people = self.people
        if people is None or people[-1]:
            return None
        if not people.any():
            return Bound(0)
        first, last = map(int, np.flatnonzero(people)[[0, -1]])
        seen = people[first : last + 1]
        likely, long = self._tails(seen, last)
        sizes, weights = _spread(np.concatenate([seen, likely]), first, self.bins)
        above = np.cumsum(weights[::-1])[::-1] - weights
        # Clipping shifts a result, so where noise is nil the bound is the top of the last full bin.
        top = len(seen) * len(_WITHIN_BIN) - 1
        value = float(
            sizes[np.argmax(above <= min(may_clip, seen.sum() * _MOST_CLIPPED)) if may_clip > 1e-3 else top]
        )
        _, at_worst = _spread(np.concatenate([seen, long]), first, self.bins)
        # Less than one person's share of a tail is not there at all.
        at_worst = np.where(np.cumsum(at_worst[::-1])[::-1] > 0.3, at_worst, 0)
        clipped = float(at_worst @ np.maximum(sizes - value, 0))
        return Bound(value, clipped, float(seen.sum()), float(weights @ sizes))

    def _tails(self, seen: Floats, last: int) -> tuple[Floats, Floats]:
        """The people in the bins after `last`: the expected number, and a number that is unlikely to be passed."""
        scale, beyond = self.scale, np.asarray(self.counts)[last + 1 : last + 1 + len(_AHEAD)]
        widths = self.bins.widths(np.arange(last + 1 - len(seen), last + 1 + len(_AHEAD), dtype=np.float64))
        density = seen / widths[: len(seen)]
        # Real tails steepen a little from bin to bin. One that did not could hold any amount.
        tails = density[-1] * _RATIOS[:, None] ** (_AHEAD * (0.94 + 0.06 * _AHEAD)) * widths[len(seen) :]
        expected = tails[:, : len(beyond)]
        misfit = (np.abs(beyond - expected) / (scale + 0.5 * np.sqrt(expected) * (scale > 0.1))).sum(axis=1)
        fit = np.exp(np.maximum(misfit.min() - misfit, -700))

        def chances(slowest: float) -> Floats:
            """Of each ratio being the one by which the bins shrink."""
            prior = np.where(max(1.2 * slowest, 0.05) >= _RATIOS, _RATIOS, 0)
            chance: Floats = fit * np.concatenate([[0.25], prior[1:] / prior.sum()])
            chance /= chance.sum()
            return chance

        # Tails seldom fatten, and one that is steepening tends to go on doing so.
        falling = density[-4:][density[-4:].argmax() :]
        average = math.pow(falling[-1] / falling[0], 1 / (len(falling) - 1)) if len(falling) > 1 else 1
        latest = (falling[-1] + scale) / max(falling[-2], 1e-9) if len(falling) > 1 else 1
        steepened = min(average, latest**2 / average)
        # A decay that was seen through much noise is not relied on for the margin.
        wary = steepened if seen.max() > 60 * scale and average < 0.4 else max(average, 0.6)
        return chances(steepened) @ tails, tails[np.searchsorted(np.cumsum(chances(wary)), 0.98)]

    def worth_another_look(self, bound: Bound | None) -> bool:
        """Where people are few, or the bound rests on a long stretch of tail that was not seen."""
        if bound is None or self.people is None:
            return True
        if not bound.value or self.looks > 1:
            return bound.clipped > bound.total / 4
        visible = float(self.bins.edges(np.flatnonzero(self.people)[-1:].astype(float))[0])
        return bound.people < 40 * self.scale or bound.value > 1.8 * visible


def _spread(people: Floats, first: int, bins: Bins) -> tuple[Floats, Floats]:
    """Sizes within the bins from `first` on, and the people at each: fewer toward the top where the next is emptier."""
    fall = np.clip(np.append(people[1:], 0) / np.maximum(people, 1e-9), 0.02, 1)
    shares = fall[:, None] ** _WITHIN_BIN
    weights = people[:, None] * shares / shares.sum(axis=1, keepdims=True)
    below = np.arange(first - 1, first - 1 + len(people), dtype=np.float64)[:, None]
    sizes = bins.edges(below + _WITHIN_BIN)
    if bins.whole:
        sizes = np.maximum(sizes, bins.edges(below) + (below >= 0))
    return sizes.ravel(), weights.ravel()
