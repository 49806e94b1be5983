"""A noised number's distribution, recovered by expectation maximization (Agrawal and Srikant)."""

import math

import numpy as np

from privsql.perturb.design import STEPS, Design, Number, null_flag
from privsql.perturb.draw import Codes
from privsql.perturb.noise import Floats, below, moments

_BINS = 64
_WHOLE_NUMBERS = 128
_ROUNDS = 3000
_LEAST_GAIN = 0.003
"""In log-likelihood. Going on past this fits the noise, and makes the distribution spiky."""


def reconstruct(design: Design, name: str, codes: Codes, *, whole: bool) -> Floats:
    """The recovered distribution, dealt out to the rows in the order of their noisy values. NaN is NULL."""
    number, seen = design.numbers[name], codes[name] / STEPS
    flag = next((choice for choice in design.choices if null_flag(name) in choice.values), None)
    flags = codes[null_flag(name)] if flag else np.zeros(len(seen), np.int64)
    if whole and number.width < _WHOLE_NUMBERS:
        edges = (np.arange(round(number.width) + 2) - 0.5) / number.width
        points = (edges[:-1, None] + edges[1:, None]) / 2
    else:
        edges = np.linspace(0, 1, _BINS + 1)
        points = edges[:-1, None] + (np.arange(4) + 0.5) / 4 / _BINS
    beyond = np.linspace(0, 4 * math.sqrt(moments(number)[0]), 17)[1:]
    cuts = np.concatenate([edges[0] - beyond[::-1], edges, edges[-1] + beyond])
    chances = _chances(number, cuts, points)
    if flag:
        right, null = (1 + flag.kept) / 2, _chances(number, cuts, np.array([[0.5]]))
        chances = np.block([[right * chances, (1 - right) * null], [(1 - right) * chances, right * null]])
    counts = np.bincount(np.searchsorted(cuts, seen) + flags * (len(cuts) + 1), minlength=len(chances))
    shares = likeliest(chances, counts.astype(float))

    # The rows are shuffled, so a sort breaks ties at random, and yet alike every time.
    nulls = round(shares[-1] * len(seen)) if flag else 0
    present = np.argsort(flags == 0, kind="stable")[nulls:]
    ranked = present[np.argsort(seen[present])]
    cumulative = np.concatenate([[0], np.cumsum(shares[: len(points)])])
    quantiles = (np.arange(len(ranked)) + 0.5) / max(len(ranked), 1) * cumulative[-1]
    found = np.full(len(seen), np.nan)
    found[ranked] = number.low + np.interp(quantiles, cumulative, edges).clip(0, 1) * number.width
    return np.rint(found) if whole else found


def likeliest(chances: Floats, counts: Floats) -> Floats:
    """The true bins' shares, given each seen bin's count and its chance from each true bin."""
    shares, fit = np.full(chances.shape[1], 1 / chances.shape[1]), -math.inf
    for _ in range(_ROUNDS if counts.any() else 0):
        expected = chances @ shares + 1e-300
        fit, before = float(counts @ np.log(expected)), fit
        if fit - before < _LEAST_GAIN:
            break
        shares *= (counts / expected) @ chances / counts.sum()
    return shares


def _chances(number: Number, cuts: Floats, points: Floats) -> Floats:
    """Of landing between each two cuts, from a true bin that holds each row of `points`."""
    cumulative = below(number, cuts[:, None, None] - points).mean(axis=2)
    return np.asarray(np.diff(cumulative, axis=0, prepend=0, append=1).clip(1e-100))
