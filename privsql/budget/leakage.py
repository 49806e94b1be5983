"""Temporal leakage (Cao, Yoshikawa, Xiao and Xiong): what releases about other periods reveal of one period.

Claim: let a person's states follow a Markov chain, and let all that is released about period t depend on their
state in t alone, and be e_t-DP in it. Then the whole output changes the odds between any two states in period t
by a factor of at most exp(total(...)[t]). Reason: an output's likelihood is a product of one factor for each
period. Given the state in t, the past and the future are independent, and one step of the chain shrinks a spread
of `a` in the log-likelihood to at most `Step.carry(a)`. That holds output by output, so the e_t may be chosen
from earlier answers.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np

from privsql.policy.time import Matrix, Time

_OVERFLOW = 700


@dataclass(frozen=True)
class Step:
    """One step of a chain. Each corner (Q, D) is what two rows of its matrix give to one set of states."""

    corners: tuple[tuple[float, float], ...]

    def carry(self, leakage: float) -> float:
        """The largest ln((Q u + 1) / (D u + 1)), with u = exp(leakage) - 1. It never exceeds `leakage`."""
        if leakage > _OVERFLOW or not leakage:
            return leakage
        inverse = 1 / math.expm1(leakage)
        gain = max([(q - d) / (d + inverse) for q, d in self.corners], default=0)
        return min(leakage, math.log1p(gain))

    def run(self, spent: Sequence[float]) -> list[float]:
        """The leakage in each period from its own release and those before it."""
        return list(accumulate(spent, lambda before, own: self.carry(before) + own))

    def supremum(self, each: float) -> float:
        """Where `run` ends up if every period spends `each`: the largest fixed point of any corner."""
        shrink, limits = math.exp(-each), [0.0]
        for q, d in self.corners:
            # y = exp(limit - each) solves d y^2 - b y - c = 0. Each form of the root avoids a cancellation.
            b, c = q - (1 - d) * shrink, (1 - q) * shrink
            root = math.sqrt(b * b + 4 * d * c)
            limits.append(math.log(2 * c / (root - b) if b < 0 else (b + root) / (2 * d) if d else math.inf))
        return each + max(limits)


@lru_cache(maxsize=64)
def step(matrix: Matrix | None) -> Step:
    """With no matrix, the worst: a person who never changes state, for whom leakage simply adds up."""
    if matrix is None:
        return Step(((1.0, 0.0),))
    rows = np.array(matrix, float)
    corners: list[tuple[float, float]] = []
    for row in rows:
        # The best set of states for a pair of rows is a prefix in the order of their ratios.
        order = np.argsort(np.arctan2(rows, row), axis=1)
        q = np.minimum(row[order].cumsum(axis=1), 1).ravel()
        d = np.take_along_axis(rows, order, axis=1).cumsum(axis=1).ravel()
        q, d = q[q > d], d[q > d]
        rising = np.argsort(d)
        q, d = q[rising], d[rising]
        best = q == np.maximum.accumulate(q)
        corners += zip(q[best].tolist(), d[best].tolist(), strict=True)
    return Step(_hull(corners))


def _hull(points: list[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    """The ratio is a slope seen from below and to the left, so only the upper convex hull can attain it."""
    hull: list[tuple[float, float]] = []
    for q, d in sorted(points, key=lambda point: (point[1], -point[0])):
        if hull and q <= hull[-1][0]:
            continue
        while len(hull) > 1:
            (q0, d0), (q1, d1) = hull[-2:]
            if (q1 - q0) * (d - d0) > (q - q0) * (d1 - d0):
                break
            hull.pop()
        hull.append((q, d))
    return tuple(hull)


@dataclass(frozen=True)
class Chain:
    backward: Step
    forward: Step

    @classmethod
    def of(cls, time: Time) -> "Chain":
        return cls(step(time.backward), step(time.forward))

    def total(self, spent: Sequence[float]) -> list[float]:
        """For consecutive periods, a gap spending 0. No period outside them leaks more than the nearest end."""
        past, future = self.backward.run(spent), self.forward.run(spent[::-1])[::-1]
        return [before + (after - own) for before, after, own in zip(past, future, spent, strict=True)]

    def supremum(self, each: float) -> float:
        return self.backward.supremum(each) + self.forward.supremum(each) - each

    def for_ever(self, cap: float) -> float:
        """The most that every period can spend, with no end. 0 where the chain forgets nothing."""
        return _largest(lambda each: self.supremum(each) <= cap, cap)

    def with_end(self, cap: float) -> tuple[float, float, float]:
        """What the first period, each middle one and the last spend for a leakage of `cap` in all of them."""

        def last(first: float) -> float:
            return cap - self.backward.carry(first)

        if not self.for_ever(cap):
            return 0, 0, 0
        first = _largest(lambda first: first + self.forward.carry(last(first)) <= cap, cap)
        return first, first + last(first) - cap, last(first)

    def evenly(self, cap: float, periods: int) -> float:
        """The most that each of so many periods can spend alike."""
        return _largest(lambda each: max(self.total([each] * periods)) <= cap, cap)

    def lasts(self, each: float, cap: float, most: int) -> int:
        """How many consecutive periods, up to `most`, can spend `each` within the cap."""
        return bisect_left(range(1, most + 1), True, key=lambda n: max(self.total([each] * n)) > cap)


def _largest(fits: Callable[[float], bool], high: float) -> float:
    low = 0.0
    if fits(high):
        return high
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
