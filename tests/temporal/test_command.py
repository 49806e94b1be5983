"""`privsql temporal`."""

import json

import duckdb
import numpy as np
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import privsql
from privsql.cli.app import app
from tests.temporal.world import in_month, on_disk, stays


def run(*words):
    return CliRunner().invoke(app, ["temporal", *map(str, words)], catch_exceptions=False)


def test_recommends_and_predicts_without_the_data(tmp_path):
    policy = on_disk(tmp_path)
    (tmp_path / "stays.parquet").unlink()
    assert "for one count a month for ever" in run(policy, "stays").stdout
    result = run(policy, "stays", "--epsilon", "0.2", "--format", "json")
    *before, last = json.loads(result.stdout)
    assert f"is refused in {last['period']}" in result.stderr
    assert max(row["leakage"] for row in before) > 1


def test_a_known_end_and_a_missing_chain(tmp_path):
    assert "in 2024-06 and" in run(on_disk(tmp_path, more=", end: 2024-06-30"), "stays").stdout
    assert (
        "SET epsilon = 0.0333, for one count a month for the 15"
        in run(on_disk(tmp_path, chain=None), "stays").stdout
    )


def test_plots_an_analysts_history(tmp_path):
    policy = on_disk(tmp_path)
    assert "so far: none" in run(policy, "stays", "--analyst", "ann").stdout
    with privsql.connect(policy, "ann") as connection:
        connection.execute("SET epsilon = 0.25")
        connection.execute(in_month(3))
    assert f"2024-03  {'█' * 20}{' ' * 20}|  0.5000" in run(policy, "stays", "--analyst", "ann").stdout


def test_estimates_the_matrices_and_warns(tmp_path):
    rows, other = stays(), tmp_path / "other.csv"
    duckdb.from_arrow(rows).select("* REPLACE (CAST(day - INTERVAL 9 YEAR AS DATE) AS day)").to_csv(
        str(other)
    )
    grid = np.full((200, 14), 2)
    for row in rows.to_pylist():
        grid[row["id"], 12 * (row["day"].year - 2024) + row["day"].month - 1] = "ab".index(row["ward"])
    moves = np.zeros((3, 3))
    np.add.at(moves, (grid[:, :-1], grid[:, 1:]), 1)
    result = run(on_disk(tmp_path), "stays", "--estimate", other)
    for key, counts in (("backward", moves.T), ("forward", moves)):
        found = YAML(typ="safe").load(result.stdout)[key]
        assert np.allclose(found, counts / counts.sum(axis=1, keepdims=True), atol=1e-4)
    assert "themselves a disclosure" in result.stderr


def test_mistakes_are_named(tmp_path):
    policy = on_disk(tmp_path)
    with pytest.raises(privsql.ProgrammingError, match="Did you mean `stays`"):
        run(policy, "stay")
    with pytest.raises(privsql.PolicyError, match=r"missing\.csv"):
        run(policy, "stays", "--estimate", tmp_path / "missing.csv")
    assert run(policy, "stays", "--epsilon", "nan").exit_code == 2
