"""The samplers as DuckDB sees them."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import privsql_udfs
from privsql_udfs import exact

# Noise so wide that two equal draws mean a shared one.
CALLS = [
    "privsql_laplace({}, 1::BIGINT << 56, 1)",
    "privsql_staircase({}, 1::BIGINT << 56, 1)",
    "privsql_gaussian({}, 7e16)",
]


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        privsql_udfs.register(connection)
        yield connection


def run_python(script):
    """In a process of its own, where a crash or an import can be seen."""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize(
    ("name", "arguments"), [("laplace", (1000, 0.2833333)), ("staircase", (1000, 2.0)), ("gaussian", (55.5,))]
)
def test_a_function_adds_its_samplers_draws(con, monkeypatch, name, arguments):
    monkeypatch.setattr(exact, "random_bytes", random.Random(0).randbytes)
    expected = getattr(privsql_udfs, name)(100, *arguments).tolist()
    monkeypatch.setattr(exact, "random_bytes", random.Random(0).randbytes)
    sql = f"SELECT privsql_{name}(range{', ?' * len(arguments)}) - range FROM range(100)"
    assert [z for (z,) in con.execute(sql, arguments).fetchall()] == expected


@pytest.mark.parametrize("call", CALLS)
def test_every_row_and_every_call_draws_afresh(con, call):
    rows = con.execute(f"SELECT {call.format(0)}, {call.format(0)} FROM range(3000)").fetchall()
    assert len({z for row in rows for z in row}) == 6000


@pytest.mark.parametrize("call", CALLS)
def test_null_gives_null(con, call):
    # The first chunks are all NULL, and the later ones mixed.
    rows = "SELECT CASE WHEN range > 5000 AND range % 3 = 0 THEN range END v FROM range(9000)"
    sql = f"SELECT bool_and((v IS NULL) = ({call.format('v')} IS NULL)) FROM ({rows})"
    assert con.execute(sql).fetchone() == (True,)
    assert con.execute(f"SELECT {call.format('NULL')}").fetchone() == (None,)


def test_a_null_parameter_never_gives_the_bare_value(con):
    sql = "SELECT privsql_laplace(5, s, e) FROM (VALUES (NULL, 1.0), (1, NULL)) t(s, e)"
    assert con.execute(sql).fetchall() == [(None,), (None,)]


def test_parameters_may_differ_by_row(con):
    rows = con.execute("""
        SELECT s / e, avg(abs(privsql_laplace(range, s, e) - range))
        FROM (SELECT range, [100, 10000][range % 2 + 1] s, [0.1, 1, 5][range % 3 + 1] e FROM range(60000))
        GROUP BY s, e
    """).fetchall()
    assert len(rows) == 6
    for scale, error in rows:
        assert error == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("end", [-(2**63), 2**63 - 1])
def test_overflow_saturates(con, call, end):
    draws = [z for (z,) in con.execute(f"SELECT {call.format('?')} FROM range(200)", [end]).fetchall()]
    assert end in draws
    assert 0 < max(abs(z - end) for z in draws) < 2**62


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("privsql_laplace(v, 0, 1)", "sensitivity must"),
        ("privsql_laplace(v, 1, 'nan'::DOUBLE)", "epsilon must"),
        ("privsql_laplace(v, 1, 1e-18)", "noise scale"),
        ("privsql_staircase(v, 1, 'inf'::DOUBLE)", "epsilon must"),
        ("privsql_staircase(v, 1, 1 - range)", "epsilon must"),
        ("privsql_gaussian(v, -1)", "sigma must"),
    ],
)
def test_an_error_names_the_parameter_and_not_the_value(con, call, message):
    with pytest.raises(duckdb.InvalidInputException, match=message) as raised:
        con.execute(f"SELECT {call} FROM (SELECT range, 987654 v FROM range(3))").fetchall()
    assert "987654" not in str(raised.value)


def test_threads_never_share_a_draw(con):
    def draws(cursor):
        privsql_udfs.register(cursor)
        return cursor.execute(f"SELECT {CALLS[0].format(0)} FROM range(5000)").fetchall()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(draws, [con.cursor() for _ in range(4)]))
    # Two of 20,000 honest draws are equal once in 10^9 runs.
    assert len({row for rows in results for row in rows}) == 20_000


def test_duckdbs_own_threads_draw_independently(con):
    con.execute("SET threads = 4; CREATE TABLE t AS SELECT 0::BIGINT v FROM range(400000)")
    assert con.execute(f"SELECT count(DISTINCT {CALLS[0].format('v')}) FROM t").fetchone()[0] > 399_995


def test_registering_again_leaves_a_transaction_and_a_result_alone(con):
    con.execute("BEGIN; CREATE TABLE t AS SELECT 7 v; SELECT v FROM t")
    privsql_udfs.register(con)
    assert con.fetchall() == [(7,)]
    assert con.execute("SELECT privsql_laplace(v, 1, 1e9) FROM t").fetchall() == [(7,)]


def test_a_read_only_locked_database_takes_the_functions(tmp_path):
    duckdb.connect(tmp_path / "data.duckdb").close()
    with duckdb.connect(tmp_path / "data.duckdb", read_only=True, config={"lock_configuration": True}) as con:
        privsql_udfs.register(con)
        assert con.execute("SELECT privsql_gaussian(7, 1e-9)").fetchall() == [(7,)]


def test_a_macro_cannot_stand_in_for_the_noise():
    with duckdb.connect() as con:
        con.execute("CREATE MACRO privsql_laplace(v, s, e) AS v")
        with pytest.raises(ValueError, match="macro named privsql_laplace"):
            privsql_udfs.register(con)


def test_the_functions_outlive_the_connection_that_registered_them():
    script = """
import gc, duckdb, privsql_udfs
for drop_parent in (False, True):
    dropped = duckdb.connect()
    kept = dropped.cursor()
    if not drop_parent:
        dropped, kept = kept, dropped
    privsql_udfs.register(dropped)
    del dropped
    gc.collect()
    print(*kept.execute("SELECT privsql_laplace(7, 1, 1e9)").fetchone())
"""
    assert run_python(script).split() == ["7", "7"]


def test_a_call_imports_neither_pandas_nor_privsql():
    script = """
import sys, duckdb, privsql_udfs
con = duckdb.connect()
privsql_udfs.register(con)
con.execute("SELECT privsql_laplace(0, 1, 1), privsql_staircase(0, 9, 1), privsql_gaussian(0, 1)").fetchall()
print(sorted({"pandas", "privsql", "pyarrow.compute"} & set(sys.modules)))
"""
    assert run_python(script) == "[]"
