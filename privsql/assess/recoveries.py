"""Ways to get the true numbers back from released ones. Rows are people, and are aligned with the truth.

Where a recovery is given `truth`, it reads only what its docstring says that the attacker knows.
"""

from collections.abc import Sequence

import numpy as np

from privsql.perturb.noise import Floats

_WINDOW = 17
_TINY = 1e-12


def recovered(truth: Floats, guess: Floats) -> float:
    """The share of the variance that the guess explains, over the columns: 0 is no better than the mean."""
    errors = ((guess - truth) ** 2).mean(axis=0) / (truth.var(axis=0) + _TINY)
    return float((1 - errors).clip(0).mean())


def as_released(truth: Floats, released: Floats) -> Floats:
    """Knows each column's mean and variance, and its noise's, and shrinks each value toward the mean."""
    variance, noise = truth.var(axis=0), (released - truth).var(axis=0)
    return np.asarray(truth.mean(axis=0) + _centred(released) * variance / (variance + noise + _TINY))


def known_rows(truth: Floats, released: Floats, count: int) -> Floats:
    """Knows the first rows, and fits the way back by least squares."""
    inputs = np.column_stack([released, np.ones(len(released))])
    return np.asarray(inputs @ np.linalg.lstsq(inputs[:count], truth[:count])[0])


def known_sample(others: Floats, released: Floats) -> Floats:
    """Knows other people of the same population, and turns the release's principal axes onto theirs."""
    (theirs, their_axes), (ours, our_axes) = (
        np.linalg.eigh(_covariance(rows)) for rows in (others, released)
    )
    scores = _centred(released) @ our_axes * np.minimum(1, theirs.clip(0) / (ours.clip(0) + _TINY))
    # An axis has no direction of its own, so the one that fits the distribution better is taken.
    points = np.linspace(0.005, 0.995, 199)
    wanted = np.quantile(_centred(others) @ their_axes, points, axis=0)
    forward, backward = (
        ((np.quantile(sign * scores, points, axis=0) - wanted) ** 2).sum(axis=0) for sign in (1, -1)
    )
    return np.asarray(others.mean(axis=0) + (scores * np.where(forward <= backward, 1, -1)) @ their_axes.T)


def correlation_filter(truth: Floats, released: Floats) -> Floats:
    """Knows the data's covariance, and takes any excess for noise. What runs on from row to row goes first."""
    rows = _centred(released)
    if (rows[1:] * rows[:-1]).mean() > 6 * (rows**2).mean() / np.sqrt(len(rows)):
        window = np.full(_WINDOW, 1 / _WINDOW)
        rows = rows - np.column_stack([np.convolve(column, window, "same") for column in rows.T])
    data = _covariance(truth)
    excess, axes = np.linalg.eigh(_covariance(rows) - data)
    noise = axes * excess.clip(0) @ axes.T
    return np.asarray(truth.mean(axis=0) + rows @ np.linalg.pinv(data + noise) @ data)


def copy_average(truth: Floats, copies: Sequence[Floats]) -> Floats:
    """Has several copies with their rows matched, and knows how many of the first are best averaged."""
    guesses = (as_released(truth, np.mean(copies[: last + 1], axis=0)) for last in range(len(copies)))
    return max(guesses, key=lambda guess: recovered(truth, guess))


def randomization_levels(truth: Floats, released: Floats, power: int) -> Floats:
    """For each released row, how many true rows fit it at least as well as its own (Aggarwal).

    The fit is by the likelihood of equal noise in each column: `power` is 2 for Gaussian, and 1 for Laplace.
    """
    levels = np.empty(len(released))
    for at, row in enumerate(released):
        misfit = (np.abs(truth - row) ** power).sum(axis=1)
        levels[at] = np.count_nonzero(misfit <= misfit[at] * (1 + _TINY))
    return levels


def _centred(rows: Floats) -> Floats:
    return np.asarray(rows - rows.mean(axis=0))


def _covariance(rows: Floats) -> Floats:
    return np.atleast_2d(np.cov(rows.T))
