"""The planner's own suites, with the rows in PostgreSQL or Spark: convergence, sensitivity and TPC-H."""

from contextlib import closing

import duckdb
import pytest
from ruamel.yaml import YAML

import privsql
from benchmarks.tpch_data import write_tpch
from tests.engines.remote.servers import WHOLE, load_tpch, some
from tests.generated import trials
from tests.generated.bench import Bench, Breach
from tests.generated.test_generated import BY_WARD, SCRIPT
from tests.plan import test_fixtures as fixtures
from tests.support import HUGE, no_clipping, same_rows

# For each engine, in a slice and in a whole run: the seeds, and one in how many is also audited.
SEEDS = {
    "postgres": ((range(12), 3), (range(120), 4)),
    "spark": ((range(3), 3), ([*range(4), *range(21, 34)], 30)),
}
TPCH = [n for n in range(1, 23) if n not in (3, 10, 18)]


def test_generated_queries_are_refused_or_right(server):
    seeds, every = SEEDS[server.name][WHOLE]
    tally = trials.run(seeds, server=server, audited=lambda seed: seed % every == 0)
    assert not tally.faults, "\n\n".join(tally.faults)
    assert tally.outcomes["answered"] > 0.7 * len(seeds)
    assert tally.checked["rows and types"] and tally.checked["bound"]


def test_the_planners_cases_converge(server, tmp_path):
    texts = [case.values[0].replace("-- audit", "--") for case in fixtures.cases()]
    # A time of day is served as text.
    texts = [text for text in texts if "-- refused" not in text and "(answered)" not in text]
    texts = some(texts, 7 if server.name == "postgres" else 40)
    # Each takes Spark some seconds.
    texts = texts[::4] if WHOLE and server.name == "spark" else texts
    script, refused = (fixtures.FOLDER / "_tables.sql").read_text(), []
    with closing(Bench(tmp_path, YAML(typ="safe").load(fixtures.TABLES), script, server)) as bench:
        for text in texts:
            try:
                fixtures.test_case(bench, text)
            except privsql.QueryRefused as error:
                refused.append(f"{error}\n{text}")
    assert len(refused) <= 1 + 0.05 * len(texts), "\n\n".join(refused)


def test_a_subquery_keeps_its_nulls(server, tmp_path):
    script = """CREATE SCHEMA raw;
        CREATE TABLE raw.t AS SELECT n // 2 AS who, nullif(n % 5, 0) AS x, nullif(n % 7, 0) AS y FROM range(70) r(n);
        CREATE TABLE raw.p AS SELECT nullif(n, 0) AS x FROM range(3) r(n);
        CREATE TABLE t AS FROM raw.t; CREATE TABLE p AS FROM raw.p"""
    tables = {"t": {"protection": "noise", "unit": "who"}, "p": {"protection": "public"}}
    with closing(Bench(tmp_path, tables, script, server)) as bench:
        for value in (
            "x IN (SELECT x FROM p)",
            "x IN (SELECT y FROM t AS u WHERE u.who = t.who AND u.x > 1)",
            "(SELECT count(*) FROM t AS u WHERE u.who = t.who AND u.x > 3) = 0",
        ):
            sql = f"SELECT {value}, count(*) FROM t GROUP BY 1"
            bench.compare(bench.answer(sql), sql)


def test_one_person_moves_no_total_past_its_bound_unless_clipping_is_removed(server, tmp_path, monkeypatch):
    tables = {"visits": {"protection": "noise", "unit": "who", "columns": {"ward": {"values": [0, 1, 2, 3]}}}}
    with closing(Bench(tmp_path, tables, SCRIPT, server)) as bench:
        assert bench.audit(BY_WARD, 2, "laplace")["at the bound"]
        if WHOLE or server.name == "postgres":
            assert bench.audit("SELECT DISTINCT room FROM visits", 2, "auto")["head count"]
            assert bench.audit(BY_WARD, 2, "staircase")["staircase"]
            many_cells = "SELECT cost, count(*) FROM visits WHERE cost BETWEEN 0 AND 199 GROUP BY 1"
            assert bench.audit(many_cells, 40, "laplace")["total"]
            no_clipping(monkeypatch)
            with pytest.raises(Breach):
                bench.audit(BY_WARD, 2, "laplace")


@pytest.fixture(scope="module")
def tpch_there(server, shared, tmp_path_factory):
    local = write_tpch(tmp_path_factory.mktemp("tpch"), shared, scale=0.01)
    with (
        duckdb.connect(local.with_name("tpch.duckdb"), read_only=True) as plain,
        privsql.connect(load_tpch(server, local)[0], "bench") as connection,
    ):
        connection.execute(f"SET epsilon = {HUGE}")
        yield connection, plain


@pytest.mark.parametrize("number", some(TPCH, 4))
def test_tpch_converges(shared, tpch_there, number):
    connection, plain = tpch_there
    sql = (shared / "cases" / "tpch" / f"q{number:02}.sql").read_text()
    # At this scale no part is of both the query's own brand and its container.
    sql = sql.replace("Brand#23", "Brand#13") if number == 17 else sql
    wanted = plain.execute(sql).fetchall()
    if number == 13:
        # Its keys are private, so a group of one customer is never shown.
        wanted = [row for row in wanted if row[1] > 1]
    assert wanted and wanted != [(None,)]
    assert same_rows(connection.execute(sql).fetchall(), wanted, ordered=True)
