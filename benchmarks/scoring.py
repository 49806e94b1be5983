"""Noisy answers against true ones."""

import datetime as dt
import math

import numpy as np

from benchmarks.cases import month_number


def by_key(rows, keyed):
    """A query without GROUP BY gets the key 0."""
    if not keyed:
        return {0: rows[0]} if rows else {}
    return {month_number(key) if isinstance(key, dt.date) else key: rest for key, *rest in rows}


def aligned(answer, truth, width):
    """An array with a row for each true group. A missing group or a NULL is NaN."""
    return np.array([answer.get(key, [None] * width) for key in truth], float)


def relative_errors(answers, truth):
    """Percentages, by run, group and figure. A missing cell is 100% wrong."""
    wanted = np.array(list(truth.values()), float)
    got = np.array([aligned(answer, truth, wanted.shape[1]) for answer in answers])
    return 100 * np.abs(np.nan_to_num(got) / wanted - 1)


def median_error(errors):
    """The median and its standard error. Whole runs are resampled, since a run's cells share one bound."""
    picks = np.random.default_rng(0).integers(len(errors), size=(200, len(errors)))
    medians = [np.nanmedian(errors[pick]) for pick in picks if not np.isnan(errors[pick]).all()]
    return float(np.nanmedian(errors)), float(np.std(medians))


def figure_errors(case, answers, truth):
    errors = relative_errors(answers, truth)
    return {kind: median_error(errors[..., n]) for n, kind in enumerate(case.figures)}


def is_correct(answer, truth):
    """Whether the answer is the true one with noise, rather than that of another query."""
    complete = len(answer.keys() & truth.keys()) >= 0.95 * len(truth)
    return complete and bool(np.median(relative_errors([answer], truth), axis=1).max() < 10)


def runs_for(cells, groups, least=10):
    return max(least, math.ceil(cells / groups))
