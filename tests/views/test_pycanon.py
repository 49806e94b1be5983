"""pycanon's opinion of Adult's views. It pins an old pandas, so PRIVSQL_PYCANON names its own Python.

It cannot judge `ring`, which has no classes, and its recursive l sorts the counts the wrong way round.
"""

import json
import os
import subprocess

import pyarrow.csv
import pytest

from privsql.views.methods import METHODS
from tests.views.test_anonymize import ADULT

JUDGE = """
import json, sys, pandas
from pycanon import anonymity
for path, quasi, sensitive, measures in json.load(sys.stdin):
    rows = pandas.read_csv(path, keep_default_na=False)
    found = [getattr(anonymity, measure)(rows, quasi, [sensitive]) for measure in measures]
    print(json.dumps([float(figure) for figure in (anonymity.k_anonymity(rows, quasi), *found)]))
"""
RECOUNT = """
WITH cells AS (SELECT * RENAME ("{0}" AS s), count(*) AS n FROM t GROUP BY ALL),
whole AS (SELECT s, sum(n) / (SELECT count(*) FROM t) AS q FROM cells GROUP BY s),
shares AS (SELECT *, n / sum(n) OVER (PARTITION BY {1}) AS p FROM cells JOIN whole USING (s))
SELECT min(size), min(variety), max(distance), floor(exp(min(entropy))) FROM (
    SELECT sum(n) AS size, count(*) AS variety, sum(greatest(p - q, 0)) AS distance, -sum(p * ln(p)) AS entropy
    FROM shares GROUP BY {1})
"""


def test_pycanon_agrees_on_adult(steward, shared, tmp_path):
    if not (python := os.environ.get("PRIVSQL_PYCANON")):
        pytest.skip("needs PRIVSQL_PYCANON=$(python -m benchmarks.views_peers pycanon)")
    cases = [
        (method, "salary-class", {"k": 50, "l": 2}, ["l_diversity"]) for method in METHODS if method != "ring"
    ]
    cases += [
        ("local", "salary-class", {"k": 10, "l": 1, "t": 0.2}, ["l_diversity", "t_closeness"]),
        (
            "mondrian",
            "occupation",
            {"k": 50, "l": 4, "diversity": "entropy"},
            ["l_diversity", "t_closeness", "entropy_l_diversity"],
        ),
    ]
    requests, recounts = [], []
    for number, (method, sensitive, criteria, measures) in enumerate(cases):
        quasi, file = (
            [name for name in ADULT if name != sensitive],
            str(shared / "data" / "adult" / "adult.csv"),
        )
        steward.define(None, quasi, [sensitive], file=file, method=method, **criteria).publish(replace=True)
        pyarrow.csv.write_csv(steward.view().rows, path := tmp_path / f"{number}.csv")
        labels = [*quasi, "age_min", "age_max"]
        requests.append((str(path), labels, sensitive, measures))
        recounts += steward.ask(RECOUNT.format(sensitive, ", ".join(f'"{name}"' for name in labels)))
    judged = subprocess.run(
        [python, "-c", JUDGE], input=json.dumps(requests), capture_output=True, text=True, check=True
    )
    for (_, _, criteria, _), line, recount in zip(cases, judged.stdout.splitlines(), recounts, strict=True):
        k, variety, *more = figures = json.loads(line)
        assert figures == pytest.approx(list(recount[: len(figures)]))
        assert k >= criteria["k"]
        assert variety >= criteria["l"]
        assert "t" not in criteria or more[0] <= criteria["t"] + 1e-9
        assert "diversity" not in criteria or more[1] >= criteria["l"]
