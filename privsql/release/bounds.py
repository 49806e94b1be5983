"""Chooses the bound on each person's contribution from a noisy histogram of those contributions' sizes.

All of this is post-processing of that histogram, so it bears on accuracy alone.
"""

import math
import secrets
from dataclasses import dataclass

import numpy as np

from privsql.release.noise import Floats, double

_FALSE_ALARM = 1e-5
"""How often an empty bin may pass for a full one."""
_TAIL = 16
"""Bins past the last visible one over which the tail's decay is extrapolated."""
_RATIOS = np.concatenate([[0], np.geomspace(1e-4, 0.8, 60)])
_WITHIN_BIN = np.array([0.25, 0.5, 0.75, 1])


@dataclass(frozen=True)
class Bins:
    """Half-octave bins: the i-th holds sizes up to `factor * 2^((first + i) / 2) - shift`."""

    first: int
    count: int
    factor: float = 1
    shift: float = 0
    """Not 0 for whole numbers, where it leaves no bin without one."""

    @classmethod
    def of_whole_numbers(cls, octaves: int) -> "Bins":
        return cls(3, 2 * octaves, shift=1.5)

    @classmethod
    def of_reals(cls, quantum: float) -> "Bins":
        # The last digits of a float sum depend on the order of rows. Edges that nobody can know keep an
        # analyst from putting everyone's size on an edge, where that order would decide their bin.
        factor = 2 ** (secrets.randbelow(2**52) / 2**53)
        first = 2 * math.floor(math.log2(quantum)) - 1 if quantum else -400
        return cls(first, (260 if quantum else 400) - first, factor)

    def sql(self, size: str) -> str:
        place = f"ceil(2 * log2(({size} + {self.shift}) / {double(self.factor)})) - {self.first}"
        return f"CAST(least(greatest({place}, 0), {self.count - 1}) AS INTEGER)"

    def edges(self, places: Floats) -> Floats:
        edges: Floats = self.factor * 2 ** ((self.first + places) / 2) - self.shift
        return np.maximum(np.floor(edges), 1) if self.shift else edges


@dataclass(frozen=True)
class Bound:
    value: float
    """0 where it is certain that nobody contributes."""
    clipped: float = 0
    """A high estimate of all that clipping to `value` removes."""
    people: float = 0
    total: float = 0
    """Roughly the sum of everybody's sizes."""


def count_people(counts: Floats, scale: float) -> Floats | None:
    """The histogram with the bins that look empty set to 0; None if it shows nothing but noise."""
    rarity = math.log(len(counts) / (2 * _FALSE_ALARM))
    sure = counts > max(rarity * scale, 0.5)
    for width in (2, 4, 8):
        sums = np.convolve(counts, np.ones(width), "valid")
        if not sure.any() and sums.max() > max(scale * (rarity + 2 * (width - 1)), 0.5):
            window = slice(sums.argmax(), sums.argmax() + width)
            sure[window] = counts[window] > 2 * scale
    if not sure.any():
        return np.zeros_like(counts) if rarity * scale < 1 else None
    # Next to a full bin, weaker evidence will do.
    first, last = np.flatnonzero(sure)[[0, -1]]
    while len(ahead := counts[last + 1 : last + 3]) and (
        ahead[0] > max(3.5 * scale, 0.5) or ahead.sum() > max(5.5 * scale, 0.5)
    ):
        last += 1 if ahead[0] > max(2 * scale, 0.5) else 2
    places = np.arange(len(counts))
    return np.where((places >= first - 8) & (places <= last) & (counts > max(2 * scale, 0.5)), counts, 0.0)


def choose_bound(counts: Floats, scale: float, bins: Bins, may_clip: float) -> Bound | None:
    """The bound that about `may_clip` people exceed; None where there are too few people to tell."""
    people = count_people(counts, scale)
    if people is None or people[-1]:
        return None
    if not people.any():
        return Bound(0)
    last = int(np.flatnonzero(people)[-1])
    chance = _tail_ratio(people, counts, scale, last)
    powers = _RATIOS[:, None] ** np.arange(1, _TAIL + 1)
    likely = people[last] * chance @ powers
    high = people[last] * powers[np.searchsorted(np.cumsum(chance), 0.85)]

    sizes, weights = _spread(np.concatenate([people[: last + 1], likely]), bins)
    above = np.cumsum(weights[::-1])[::-1] - weights
    enough = above <= min(may_clip, people.sum() / 5)
    # Clipping shifts a result, so where noise is nil the bound is the top of the last full bin.
    value = float(sizes[np.argmax(enough)]) if may_clip > 1e-3 else float(bins.edges(np.array([last]))[0])
    _, at_worst = _spread(np.concatenate([people[: last + 1], high]), bins)
    # Less than one person's share of a tail is not there at all.
    at_worst = np.where(np.cumsum(at_worst[::-1])[::-1] > 0.3, at_worst, 0)
    return Bound(
        value, float(at_worst @ np.maximum(sizes - value, 0)), float(people.sum()), float(weights @ sizes)
    )


def _tail_ratio(people: Floats, counts: Floats, scale: float, last: int) -> Floats:
    """The chance of each of _RATIOS being the ratio by which the bins past `last` shrink."""
    before = people[max(0, last - 3) : last + 1]
    peak = int(before.argmax())
    decay = (before[-1] / before[peak]) ** (1 / (len(before) - 1 - peak)) if peak < len(before) - 1 else 1.0
    # Tails seldom fatten, so the decay so far is about the slowest there will be.
    prior = np.where(max(1.2 * decay, 0.05) >= _RATIOS, _RATIOS**2, 0)
    prior /= prior.sum()
    prior[0] = 0.25
    seen = counts[last + 1 : last + 7]
    expected = people[last] * _RATIOS[:, None] ** np.arange(1, len(seen) + 1)
    misfit = (np.abs(seen - expected) / (scale + 0.5 * np.sqrt(expected) * (scale > 0.1))).sum(axis=1)
    chance: Floats = prior * np.exp(np.maximum(misfit.min() - misfit, -700))
    chance /= chance.sum()
    return chance


def _spread(people: Floats, bins: Bins) -> tuple[Floats, Floats]:
    """Sizes within the bins, and the people at each: fewer toward the top where the next bin is emptier."""
    fall = np.clip(np.append(people[1:], 0) / np.maximum(people, 1e-9), 0.05, 1)
    shares = fall[:, None] ** _WITHIN_BIN
    weights = people[:, None] * shares / shares.sum(axis=1, keepdims=True)
    places = np.arange(len(people))[:, None] - 1 + _WITHIN_BIN
    sizes = bins.edges(places)
    if bins.shift:
        sizes = np.maximum(sizes, bins.edges(places[:, :1] - _WITHIN_BIN[0]) + (places[:, :1] > 0))
    return sizes.ravel(), weights.ravel()
