"""Faults reported against similar products, each with the right behaviour. A test's name gives the kind."""

import math
import re
from fractions import Fraction
from functools import partialmethod

import numpy as np
import pyarrow as pa
import pytest

import privsql
from privsql.release import noise
from tests.support import HUGE, connect, spent

CITIES = [f"c{n}" for n in range(500)]
TABLES = f"""
    people: {{protection: noise, key: id, unit: id,
             columns: {{income: {{bounds: [0, 100]}}, city: {{values: [{", ".join(CITIES)}]}}}}}},
    visits: {{protection: noise, unit: person_id, columns: {{person_id: {{references: people}}}}}}"""
N = 1000


@pytest.fixture
def con(tmp_path):
    ids = np.arange(N)
    people = pa.table(
        {"id": ids, "age": 20 + ids % 40, "city": [CITIES[n % 2] for n in ids], "income": ids % 101}
    )
    rows = np.arange(100 * N)
    visits = pa.table(
        {"person_id": rows % N, "dept": np.where(rows // N % 2, "a", "b"), "cost": rows % 7 + 0.5}
    )
    analysts = "ann: {budget: {epsilon: 1.0e+12, delta: 0.1}, epsilon: 1, delta: 1.0e-9}"
    with connect(tmp_path, TABLES, {"people": people, "visits": visits}, analysts=analysts) as connection:
        connection.execute("SET reuse = off")
        yield connection


@pytest.fixture
def draws(monkeypatch):
    """The epsilon of every draw of noise, read from the SQL that the private engine runs and from its looks."""
    from privsql.engines import duckdb
    from privsql.engines.duckdb import DuckDBSnapshot
    from privsql.release.looks import Outskirts

    seen, add_laplace, search = [], duckdb.add_laplace, Outskirts.search

    def looking(counts, sensitivity, epsilon):
        seen.append(Fraction(epsilon))
        return add_laplace(counts, sensitivity, epsilon)

    def searching(outskirts, epsilon):
        # One that finds nobody costs only those who are then left out, which tests/generated checks.
        if not (found := search(outskirts, epsilon)):
            seen.pop()
        return found

    monkeypatch.setattr(duckdb, "add_laplace", looking)
    monkeypatch.setattr(Outskirts, "search", searching)

    def recording(snapshot, run, query):
        seen.extend(
            Fraction(float(e)) for e in re.findall(r"privsql_(?:laplace|staircase)\(0, \d+, ([^)]+)\)", query)
        )
        return run(snapshot, query)

    for name in ("noised", "numbers"):
        monkeypatch.setattr(DuckDBSnapshot, name, partialmethod(recording, getattr(DuckDBSnapshot, name)))
    return seen


def one(con, sql):
    return con.execute(sql).fetchone()[0]


def refused(con, sql, match=None):
    before = spent(con)
    with pytest.raises(privsql.ProgrammingError, match=match):
        con.execute(sql)
    assert spent(con) == before


def test_the_argument_is_bounded_and_not_the_column(con):
    value = one(con, "SELECT sum(CASE WHEN id = 7 THEN income * 1e9 ELSE 1 END) FROM people")
    assert abs(value - N) < 1e6


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT age, count(*), sum(income), sum(income + 0) FROM people GROUP BY 1",
        "SELECT city, count(*), sum(income), sum(income + 0) FROM people GROUP BY 1",
        "SELECT avg(income) FROM people",
    ],
)
def test_the_charge_covers_every_draw(con, draws, sql):
    con.execute("SET epsilon = 4")
    con.execute(sql)
    assert len(draws) > 1
    assert spent(con) == 4
    assert 3.999 < sum(draws) <= 4


@pytest.mark.parametrize("mechanism", ["laplace", "staircase", "gaussian"])
def test_a_group_of_one_appears_with_probability_delta(con, mechanism):
    con.execute(f"SET mechanism = {mechanism}")
    refused(con, "SELECT id, count(*) FROM people GROUP BY id", "each one person's")
    # Hiding the key from the planner leaves it to the threshold.
    assert con.execute("SELECT id + 0, count(*) FROM people GROUP BY 1").fetchall() == []
    con.execute("SET delta = 0.02")
    shown = len(con.execute("SELECT DISTINCT id + 0 FROM people").fetchall())
    assert shown <= 0.02 * N + 6 * math.sqrt(0.02 * N)


def test_a_sum_without_bounds_is_noised(con):
    answers = {one(con, "SELECT sum(cost) FROM visits") for _ in range(5)}
    assert len(answers) == 5
    assert all(abs(answer / 350_000 - 1) < 0.1 for answer in answers)


def test_a_bare_column_beside_an_aggregate_is_refused(con):
    refused(con, "SELECT age, count(*) FROM people", "GROUP BY")


def test_composition_matches_an_independent_calculation(tmp_path):
    analysts = "ann: {budget: {epsilon: 10, delta: 1.0e-6}, epsilon: 0.1}"
    with connect(
        tmp_path, "t: {protection: noise, unit: row}", {"t": pa.table({"x": [1]})}, analysts=analysts
    ) as con:
        con.execute("SET reuse = off")
        for _ in range(100):
            con.execute("SELECT count(*) FROM t")
        alphas = np.linspace(1.001, 50, 200_000)
        offsets = np.log(1 - 1 / alphas) - (math.log(0.5e-6) + np.log(alphas)) / (alphas - 1)
        best = np.argmax((10 - offsets) / alphas)
        alpha, p = alphas[best], 1 / (1 + math.exp(-0.1))
        divergence = math.log(p**alpha * (1 - p) ** (1 - alpha) + (1 - p) ** alpha * p ** (1 - alpha)) / (
            alpha - 1
        )
        assert spent(con) == pytest.approx(100 * divergence + offsets[best], rel=1e-3)


@pytest.mark.parametrize("value", ["'nan'::DOUBLE", "'inf'::DOUBLE", "1.7e308", "-1e99"])
def test_nan_and_overflow_do_not_pass_the_clamp(con, value):
    total, spread = con.execute(
        f"SELECT sum(x), stddev(x) FROM (SELECT CASE WHEN id = 7 THEN {value} ELSE age END AS x FROM people)"
    ).fetchone()
    assert abs(total) < 1e8
    assert spread is None or spread < 1e4


def test_every_declared_group_gets_its_own_noise(con, monkeypatch):
    from privsql.release import measure

    totals, honest = [], noise.add_noise
    monkeypatch.setattr(measure, "add_noise", lambda *args: totals.append(honest(*args)) or totals[-1])
    con.execute("SET epsilon = 0.01")
    con.execute("SELECT city, count(*) FROM people WHERE false GROUP BY 1")
    ((counts,),) = totals
    assert len(counts) == len(CITIES) + 1
    assert len(set(counts)) > 150


def test_a_window_across_people_is_refused(con):
    refused(
        con, "SELECT sum(r % 2) FROM (SELECT dense_rank() OVER (ORDER BY age) r FROM people)", "across people"
    )


def test_outputs_lie_on_one_grid_whatever_the_true_sum(con):
    for true_sum in (0, 0.1):
        values = [
            one(
                con,
                f"SELECT sum(CASE WHEN id = 7 THEN {true_sum}::DOUBLE WHEN id < 0 THEN 1 ELSE 0 END) FROM people",
            )
            for _ in range(40)
        ]
        assert all((value * 2**40).is_integer() for value in values)
        assert not all((value * 2**30).is_integer() for value in values)


def test_explain_shows_no_engine_plan(con):
    refused(con, "EXPLAIN ANALYZE SELECT * FROM people WHERE id = 7", "runs nothing")
    refused(con, "EXPLAIN SELECT * FROM people WHERE id = 7", "cannot be listed")


def test_engine_statistics_are_out_of_reach_and_describe_still_works(con):
    refused(con, "SELECT estimated_size FROM duckdb_tables()")
    refused(con, "SELECT stats(income) FROM people")
    assert [row[0] for row in con.execute("DESCRIBE people")] == ["id", "age", "city", "income"]


def test_joins_and_in_on_the_person_are_answered(con):
    con.execute(f"SET epsilon = {HUGE}")
    assert one(con, "SELECT count(*) FROM visits v JOIN people p ON v.person_id = p.id") == 100 * N
    assert one(con, "SELECT count(*) FROM visits WHERE person_id IN (SELECT id FROM people)") == 100 * N


def test_the_threshold_does_not_grow_with_rows_per_person(con):
    rows = con.execute(
        "SELECT dept, count(*) FROM visits WHERE person_id < 400 GROUP BY 1 ORDER BY 1"
    ).fetchall()
    assert [dept for dept, _ in rows] == ["a", "b"]


def test_group_by_alias_and_aggregating_a_key(con):
    con.execute(f"SET epsilon = {HUGE}")
    assert con.execute("SELECT age // 10 d, count(*) FROM people GROUP BY d ORDER BY d").fetchall() == [
        (d, 250) for d in range(2, 6)
    ]
    assert con.execute("SELECT age, sum(age) FROM people GROUP BY age ORDER BY 1").fetchone() == (20, 500)


def test_a_count_is_not_clamped_to_the_true_size(con):
    con.execute("SET epsilon = 0.1")
    answers = [one(con, "SELECT count(*) FROM people") for _ in range(60)]
    assert min(answers) < N < max(answers)


def test_distinct_and_long_key_lists_are_honoured_or_refused(con):
    con.execute(f"SET epsilon = {HUGE}")
    assert one(con, "SELECT count(DISTINCT age) FROM people") == 40
    refused(con, "SELECT sum(DISTINCT age) FROM people", "no private form")
    listed = ", ".join(map(str, range(59, 5000)))
    assert con.execute(f"SELECT age, count(*) FROM people WHERE age IN ({listed}) GROUP BY 1").fetchall() == [
        (59, 25)
    ]


def test_having_filters_the_noisy_values(con):
    con.execute("SET reuse = on")
    everything = con.execute("SELECT city, count(*) FROM people GROUP BY 1").fetchall()
    most = max(count for _, count in everything)
    kept = con.execute(f"SELECT city, count(*) FROM people GROUP BY 1 HAVING count(*) >= {most}").fetchall()
    assert kept == [row for row in everything if row[1] == most]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1 WHERE EXISTS (SELECT 1 FROM people WHERE id = 7 AND age > 40)",
        "SELECT 47 IN (SELECT age FROM people WHERE id = 7)",
        "SELECT (SELECT age FROM people WHERE id = 7)",
        "SELECT n FROM range(9) t(n) WHERE EXISTS (SELECT 1 FROM people WHERE id = n)",
        "SELECT * FROM range(3) LIMIT (SELECT age FROM people WHERE id = 7)",
        "SELECT * FROM (VALUES ((SELECT age FROM people WHERE id = 7)))",
    ],
)
def test_subqueries_do_not_skip_protection(con, sql):
    refused(con, sql)
