"""The error of each TPC-H query that privsql answers, at SF1 and epsilon 1."""

from decimal import Decimal

import numpy as np

from benchmarks.datasets import KEPT, dataset, plain, private
from benchmarks.markdown import number, table, with_error
from benchmarks.scoring import aligned, median_error, runs_for
from benchmarks.timing import fetch
from benchmarks.tpch import ANSWERED, NOISED, query

NUMERIC_KEYS = {"l_year", "o_year", "c_count", "s_suppkey", "p_partkey", "ps_partkey", "p_size"}


def _split(rows, figures):
    """Maps each row's other columns to its figures."""
    return {
        tuple(v for n, v in enumerate(row) if n not in figures): [row[n] for n in figures] for row in rows
    }


def _score(ours, exact, name):
    rows = fetch(exact, query(name))
    figures = [
        n
        for n, column in enumerate(exact.description)
        if isinstance(rows[0][n], int | float | Decimal) and column[0] not in NUMERIC_KEYS
    ]
    truth = _split(rows, figures)
    runs = min(30, runs_for(100, len(truth), least=5)) if name in NOISED else 1
    answers = [_split(fetch(ours, query(name)), figures) for _ in range(runs)]
    got = np.array([aligned(answer, truth, len(figures)) for answer in answers])
    errors = 100 * np.abs(got / np.array(list(truth.values()), float) - 1)
    shown = (
        ~np.isnan(got).all(axis=2) if figures else [[key in answer for key in truth] for answer in answers]
    )
    return {
        "rows": len(truth),
        "runs": runs,
        "shown": 100 * np.mean(shown),
        "false": np.mean([len(answer.keys() - truth.keys()) for answer in answers]),
        "error": None if np.isnan(errors).all() else median_error(errors),
    }


def measure():
    database, policy = dataset("tpch", KEPT, 1)
    with private(policy) as ours, plain(database) as exact:
        return {name: _score(ours, exact, name) for name in ANSWERED}


def _error(name, found):
    if name not in NOISED:
        return f"{number(found[0])} (public tables only)"
    return with_error(found) if found else "no figure shown"


def render(result):
    rows = [
        [name, row["rows"], row["shown"], row["false"], _error(name, row["error"]), row["runs"]]
        for name, row in result.items()
    ]
    return [table(["", "True rows", "Of those shown, %", "Other rows shown", "Error, %", "Runs"], rows)]
