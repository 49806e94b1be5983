"""The error of correlation_matrix() on Adult's numeric columns, beside one corr() for each pair.

Run as `python -m benchmarks.matrices [RUNS]`. It reads ../shared/data/adult/adult.data.
"""

import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

import privsql
from benchmarks import markdown

SHARED = Path(__file__).resolve().parents[2] / "shared"
PLACES = {"age": 0, "fnlwgt": 2, "education": 4, "gain": 10, "loss": 11, "hours": 12}
POLICY = """
version: 1
state: state
analysts: {ann: {budget: {epsilon: 1.0e+15, delta: 0.01}, delta: 1.0e-9}}
tables: {adult: {protection: noise, unit: row}}
"""


def adult(shared):
    return np.loadtxt(shared / "data/adult/adult.data", delimiter=",", usecols=list(PLACES.values()))


def connect(folder, numbers):
    (folder / "policy.yaml").write_text(POLICY)
    rows = pa.table(dict(zip(PLACES, numbers.T.astype(np.int64), strict=True)))
    return privsql.connect(folder / "policy.yaml", "ann", tables={"adult": rows})


def figures(connection, sql, truth, runs):
    """The mean error of the entries that are not NULL, the share that are NULL, and the margins' coverage."""
    rows = np.array([connection.execute(sql).fetchall() for _ in range(runs)], float).reshape(runs, -1, 2)
    errors = abs(rows[..., 0] - truth)
    known = ~np.isnan(errors)
    if not known.any():
        return ["", "100%", ""]
    covered = errors[known] <= np.nan_to_num(rows[..., 1][known], nan=np.inf)
    return [errors[known].mean(), f"{1 - known.mean():.0%}", f"{covered.mean():.0%}"]


def main(runs=20):
    numbers = adult(SHARED)
    pairs = list(combinations(sorted(PLACES), 2))
    places = {name: n for n, name in enumerate(PLACES)}
    truth = np.array([np.corrcoef(numbers.T)[places[a], places[b]] for a, b in pairs])
    matrix = "SELECT correlation, margin FROM correlation_matrix((FROM adult)) WHERE x < y ORDER BY x, y"
    apart = f"SELECT {', '.join(f'corr({a}, {b}), margin(corr({a}, {b}))' for a, b in pairs)} FROM adult"
    rows = []
    with tempfile.TemporaryDirectory() as folder, connect(Path(folder), numbers) as connection:
        connection.execute("SET reuse = off")
        for epsilon in (0.3, 1, 3, 10):
            connection.execute("SET epsilon = ?", [epsilon])
            both = [figure for sql in (matrix, apart) for figure in figures(connection, sql, truth, runs)]
            rows.append([str(epsilon), *both])
    print(
        markdown.table(
            ["ε", "Matrix: error", "NULL", "In margin", "15 `corr`: error", "NULL", "In margin"], rows
        )
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
