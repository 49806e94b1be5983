"""PEP 249, with DuckDB's own client as the oracle for types."""

import datetime as dt
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import privsql
from tests import support

TABLES = """numbers: {protection: public},
    people: {protection: noise, unit: id, columns: {team: {values: [a, b]}}}"""
FRAMES = {
    "numbers": pd.DataFrame({"n": range(25_000)}),
    "people": pa.table(
        {
            "id": range(200),
            "team": ["a", "b"] * 100,
            "pay": pa.array([Decimal(n) / 4 for n in range(200)], pa.decimal128(9, 2)),
            "day": [dt.date(2025, 1, 1) + dt.timedelta(n) for n in range(200)],
        }
    ),
}
FIVE = "SELECT n FROM numbers WHERE n < 5 ORDER BY n"
AGGREGATES = """SELECT team, count(*), sum(id), sum(pay), avg(pay), median(id), count(DISTINCT id)
    FROM people GROUP BY 1 ORDER BY 1"""
VALUES = [
    *("true", "1::TINYINT", "1::INT", "18446744073709551615::UBIGINT", "1::UHUGEINT", "1.1::FLOAT"),
    *("170141183460469231731687303715884105727", "0.1::DOUBLE", "1.10", "0.1::DECIMAL(38,10)", "NULL"),
    *("'é'", "'a'::BLOB", "'00000000-0000-0000-0000-000000000001'::UUID", "'a'::ENUM('a', 'BIT)')"),
    *("DATE '2020-01-02'", "DATE '12020-01-02'", "TIME '01:02:03.5'", "TIME '24:00:00'"),
    *("TIMESTAMP '2020-01-02 03:04:05.678'", "TIMESTAMP 'infinity'", "'2020-01-02'::TIMESTAMP_S"),
    *("'2020-01-02 03:04:05.123456789'::TIMESTAMP_NS", "'2020-01-02 03:04:05+02'::TIMESTAMPTZ"),
    *("INTERVAL 14 MONTH", "INTERVAL '3 days 2 hours'", "'{\"a\": 1}'::JSON"),
    *(
        "[1::HUGEINT]",
        "[1, 2]::INT[2]",
        "[INTERVAL 1 DAY]",
        "{'BIT': 1, 'b c': [2.5]}",
        "(1, 'a')",
        "MAP {'a': 1}",
    ),
]


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    with support.connect(tmp_path_factory.mktemp("dbapi"), TABLES, FRAMES, support.HUGE) as connection:
        yield connection


@pytest.fixture
def own_connection(tmp_path):
    with support.connect(tmp_path, TABLES, FRAMES) as connection:
        yield connection


@pytest.fixture(scope="module")
def plain():
    with duckdb.connect() as plain:
        plain.execute("SET TimeZone = 'UTC'")
        plain.register("people", FRAMES["people"])
        yield plain


def test_the_module():
    assert (privsql.apilevel, privsql.threadsafety, privsql.paramstyle) == ("2.0", 2, "qmark")
    assert all(hasattr(privsql, name) for name in privsql.__all__)
    assert not hasattr(privsql, "Row")


def test_the_errors():
    parents = {
        "Warning Error": Exception,
        "InterfaceError DatabaseError PolicyError": privsql.Error,
        "DataError OperationalError IntegrityError InternalError": privsql.DatabaseError,
        "ProgrammingError NotSupportedError": privsql.DatabaseError,
        "QueryRefused": privsql.ProgrammingError,
        "BudgetExceeded": privsql.OperationalError,
    }
    for names, parent in parents.items():
        assert {getattr(privsql, name).__base__ for name in names.split()} == {parent}


def test_the_constructors():
    ticks = time.mktime((2020, 1, 2, 3, 4, 5, 0, 0, -1))
    assert privsql.DateFromTicks(ticks) == privsql.Date(2020, 1, 2)
    assert privsql.TimeFromTicks(ticks) == privsql.Time(3, 4, 5)
    assert privsql.TimestampFromTicks(ticks) == privsql.Timestamp(2020, 1, 2, 3, 4, 5)
    assert privsql.Binary(b"a") == b"a"


def test_description(connection):
    cursor = connection.execute("SELECT 'a' AS s, 1.5 AS n, DATE '2020-01-01' AS d, 'a'::BLOB AS b LIMIT 0")
    groups = [privsql.STRING, privsql.NUMBER, privsql.DATETIME, privsql.BINARY, privsql.ROWID]
    assert [(column[0], len(column)) for column in cursor.description] == [(name, 7) for name in "sndb"]
    for at, column in enumerate(cursor.description):
        assert [column[1] == group for group in groups] == [n == at for n in range(5)]
    assert (cursor.rowcount, cursor.fetchone(), cursor.fetchall(), cursor.df().shape) == (0, None, [], (0, 4))


@pytest.mark.parametrize("fetch", ["fetchone", "fetchmany", "fetchall", "df", "arrow"])
def test_nothing_to_fetch_before_a_query_after_set_or_after_an_error(connection, fetch):
    failed = connection.execute(FIVE)
    with pytest.raises(privsql.ProgrammingError):
        failed.execute("SELECT nothing")
    for cursor in (connection.cursor(), connection.execute(FIVE).execute("SET reuse = on"), failed):
        assert (cursor.description, cursor.rowcount, cursor.notices) == (None, -1, [])
        with pytest.raises(privsql.ProgrammingError, match="no rows to fetch"):
            getattr(cursor, fetch)()


def test_fetching(connection):
    cursor, other = connection.execute(FIVE), connection.execute(FIVE)
    cursor.setinputsizes([None])
    cursor.setoutputsize(10)
    assert (cursor.connection, cursor.rowcount, cursor.arraysize) == (connection, 5, 1)
    assert (cursor.fetchone(), cursor.fetchmany(), cursor.fetchmany(0)) == ((0,), [(1,)], [])
    cursor.arraysize = 2
    assert (cursor.fetchmany(), cursor.fetchmany(2**70)) == ([(2,), (3,)], [(4,)])
    assert (cursor.fetchone(), cursor.fetchmany(), cursor.fetchall()) == (None, [], [])
    assert (next(other), list(other)) == ((0,), [(1,), (2,), (3,), (4,)])
    with pytest.raises(privsql.ProgrammingError):
        cursor.fetchmany(-1)


def test_each_row_comes_once_however_it_is_fetched(connection):
    cursor = connection.execute("SELECT n FROM numbers ORDER BY n")
    rows = [cursor.fetchone(), *cursor.fetchmany(10_000), *cursor.fetchmany(3)]
    assert [n for (n,) in rows] + cursor.df().n.tolist() == list(range(25_000))
    assert (cursor.fetchall(), cursor.arrow().num_rows) == ([], 0)

    cursor.execute(FIVE).fetchone()
    assert (cursor.arrow(), cursor.fetchone()) == (pa.table({"n": [1, 2, 3, 4]}), None)


@pytest.mark.parametrize("value", VALUES)
def test_values_are_those_of_duckdb(connection, plain, value):
    sql = f"SELECT {value} AS v UNION ALL SELECT NULL"
    cursor, wanted = connection.execute(sql), plain.sql(sql)
    assert cursor.description[0][:2] == ("v", str(wanted.types[0]))
    assert repr(cursor.fetchall()) == repr(wanted.fetchall())
    assert connection.execute(sql).arrow().equals(wanted.to_arrow_table())
    if "UHUGEINT" not in value:  # DuckDB has no dtype for it
        pd.testing.assert_frame_equal(connection.execute(sql).df(), wanted.df(), check_exact=True)


def test_noisy_aggregates_have_the_plain_names_and_types(connection, plain):
    wanted = plain.sql(AGGREGATES)
    assert support.same_rows(connection.execute(AGGREGATES).fetchall(), wanted.fetchall(), ordered=True)
    assert connection.execute(AGGREGATES).arrow().schema == wanted.to_arrow_table().schema
    pd.testing.assert_frame_equal(connection.execute(AGGREGATES).df(), wanted.df(), rtol=1e-4)


def test_awkward_column_names(connection, plain):
    sql = 'SELECT 1 AS c1, 2 AS c0, 3 AS c0, 4 AS "a.""b"'
    assert connection.execute(sql).fetchall() == [(1, 2, 3, 4)]
    pd.testing.assert_frame_equal(connection.execute(sql).df(), plain.sql(sql).df())


@pytest.mark.parametrize("value", ["'101'::BIT", "['01:02:03+02'::TIMETZ]", f"{2**127}::UHUGEINT"])
def test_a_value_that_arrow_would_bend_is_an_error(connection, value):
    with pytest.raises(privsql.DataError, match="CAST"):
        connection.execute(f"SELECT {value}").fetchall()


def test_rows_that_make_no_frame_can_still_be_fetched(connection):
    cursor = connection.execute("SELECT DATE 'infinity'")
    with pytest.raises(privsql.DataError, match="CAST"):
        cursor.df()
    assert cursor.fetchall() == [(dt.date.max,)]


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 0, -(2**63), 2**100, 0.1, -1e300, float("inf"), Decimal("-1.50"), UUID(int=7)),
        *("", "'; DROP TABLE people; -- ? $1 \\ é\n", b"", b"\x00'\xff", [1, 2], ["a", None]),
        *(dt.date(1, 2, 3), dt.time(1, 2, 3, 4), dt.datetime(2020, 1, 2, 3, 4, 5, 6), dt.timedelta(-1, 2, 3)),
        dt.datetime(2020, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=2))),
    ],
    ids=repr,
)
def test_a_parameter_comes_back_as_it_went(connection, value):
    (back,) = connection.execute("SELECT ?", (value,)).fetchone()
    assert (type(back), back) == (type(value), value)


def test_numpy_and_pandas_parameters(connection):
    values = [
        np.int32(1),
        np.float64(0.5),
        np.True_,
        np.datetime64("2020-01-02"),
        pd.Timestamp(2020, 1, 2),
        pd.NaT,
    ]
    day = dt.datetime(2020, 1, 2)
    assert connection.execute("SELECT ?, ?, ?, ?, ?, ?", values).fetchone() == (1, 0.5, True, day, day, None)


def test_parameters_on_protected_rows(connection):
    sql = "SELECT count(*), '?' FROM people WHERE team IN ? AND pay >= ? AND day < ?"
    assert connection.execute(sql, [["a"], Decimal(1), dt.date(2025, 1, 21)]).fetchone() == (8, "?")
    assert connection.execute(sql, [["a", "b"], 1, dt.date(2025, 1, 21)]).fetchone() == (16, "?")


@pytest.mark.parametrize("parameters", [None, [], [1, 2], "a", b"a", {"a": 1}, {1}, 1, [object()], ["\0"]])
def test_bad_parameters(connection, parameters):
    with pytest.raises(privsql.ProgrammingError):
        connection.execute("SELECT ?", parameters)


def test_what_is_not_offered(connection):
    with pytest.raises(privsql.NotSupportedError):
        connection.cursor().executemany("SELECT ?", [[1], [2]])
    with pytest.raises(privsql.ProgrammingError, match="must be a str"):
        connection.execute(b"SELECT 1")


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_read_sql(connection):
    sql = "SELECT team, count(*) AS n FROM people WHERE id < ? GROUP BY 1 ORDER BY 1"
    assert pd.read_sql(sql, connection, params=[11]).to_dict("list") == {"team": ["a", "b"], "n": [6, 5]}
    assert [len(chunk) for chunk in pd.read_sql(FIVE, connection, chunksize=2)] == [2, 2, 1]
    with pytest.raises(privsql.QueryRefused):
        pd.read_sql("SELECT * FROM people", connection)


def test_notices_and_no_refund(own_connection):
    cursor = own_connection.execute("SELECT count(*) FROM people")
    assert cursor.notices[-1].startswith("This cost epsilon 1.")
    own_connection.rollback()
    own_connection.commit()
    assert support.spent(own_connection) == 1
    assert cursor.execute(FIVE).notices == []


def test_threads_share_a_connection(own_connection):
    def ask(n):
        return own_connection.execute("SELECT ?, count(*) FROM people", [n]).fetchone()

    with ThreadPoolExecutor(4) as pool:
        numbers, counts = zip(*pool.map(ask, range(12)), strict=True)
    assert (numbers, len(set(counts)), support.spent(own_connection)) == (tuple(range(12)), 1, 1)


def test_closing(own_connection):
    with own_connection.execute(FIVE) as closed:
        closed.fetchone()
    with pytest.raises(privsql.InterfaceError, match="cursor is closed"):
        closed.fetchall()

    cursor = own_connection.execute(FIVE)
    own_connection.close()
    own_connection.close()
    for use in (own_connection.cursor, own_connection.commit, cursor.fetchone, lambda: cursor.execute(FIVE)):
        with pytest.raises(privsql.InterfaceError, match="connection is closed"):
            use()
