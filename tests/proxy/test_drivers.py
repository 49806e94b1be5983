"""psycopg and asyncpg, as applications use them."""

import asyncio
import datetime as dt
from decimal import Decimal
from uuid import UUID

import asyncpg
import psycopg
import pytest

from tests.support import HUGE

VALUES = {
    "bool": [True, False],
    "int2": [-32768, 7],
    "int4": [2**31 - 1],
    "int8": [-(2**62), 1],
    "float8": [0.1, -1e300, 123456789012.5, 1e-7, float("inf")],
    "numeric(30,10)": [
        Decimal("0.0000000001"),
        Decimal("-12345678901234567890.5"),
        Decimal(0),
        Decimal(10**8),
    ],
    "text": ["", "é 'x' \\ \"y\" 😀", "NULL"],
    "bytea": [b"", b"\0\xff\\"],
    "date": [dt.date(1, 1, 2), dt.date(2024, 2, 29)],
    "time": [dt.time(0), dt.time(23, 59, 10, 500)],
    "timestamp": [dt.datetime(1969, 12, 31, 23, 59, 59, 999999), dt.datetime(2020, 1, 10)],
    "timestamptz": [dt.datetime(2024, 6, 1, 12, tzinfo=dt.timezone(dt.timedelta(hours=2)))],
    "interval": [dt.timedelta(days=-3, seconds=5.25), dt.timedelta(0)],
    "uuid": [UUID(int=2**127 + 5)],
    "text[]": [["a b", None, "NULL", "", '"\\{,}'], []],
}


def with_asyncpg(server, use, **options):
    async def run():
        connection = await asyncpg.connect(**server.address(), **options)
        try:
            return await use(connection)
        finally:
            await connection.close()

    return asyncio.run(run())


def notices_of(con):
    said = []
    con.add_notice_handler(lambda notice: said.append(notice.message_primary))
    return said


@pytest.mark.parametrize("binary", [False, True])
def test_values_go_there_and_back_with_psycopg(con, binary):
    for type_, values in VALUES.items():
        rows = ", ".join([f"(%{'b' if binary else 't'}::{type_})"] * (len(values) + 1))
        found = con.execute(f"SELECT * FROM (VALUES {rows}) t", [*values, None], binary=binary).fetchall()
        assert [value for (value,) in found] == [*values, None], type_


def test_values_go_there_and_back_with_asyncpg(server):
    async def use(connection):
        for type_, values in VALUES.items():
            statement = await connection.prepare(f"SELECT $1::{type_}")
            assert [await statement.fetchval(value) for value in [*values, None]] == [*values, None], type_

    with_asyncpg(server, use)


def test_a_whole_numeric_parameter_is_not_divided_as_an_integer(con):
    assert con.execute("SELECT %s / 2, %s / 2", [Decimal(7), 7]).fetchone() == (3.5, 3)


def test_an_interval_parameter_keeps_its_months(con):
    found = con.execute("SELECT TIMESTAMP '2024-01-31' + %s", ["+1 mon"]).fetchone()
    assert found == (dt.datetime(2024, 2, 29),)


def test_answers_converge_and_say_what_they_cost(con):
    said = notices_of(con)
    con.execute(f"SET epsilon = {HUGE}")
    sql = "SELECT tier, count(*) FROM people WHERE age >= %s AND tier = ANY(%s) GROUP BY 1 ORDER BY 1"
    for prepare in (False, True, True):
        rows = con.execute(sql, [20, ["gold", "silver"]], prepare=prepare).fetchall()
        assert rows == [("gold", 250), ("silver", 750)]
    assert "This cost epsilon 1e+09" in said[0] and all("it was free" in notice for notice in said[1:])


def test_a_refresh_and_a_drop_down_are_free_on_any_connection(server):
    sql = "SELECT avg(age), count(*) FROM people WHERE region = 3"
    with server.connect("cy") as one, server.connect("cy") as other:
        first = one.execute(sql).fetchall()
        spent = one.execute("SHOW BUDGET").fetchone()[2]
        assert other.execute(sql).fetchall() == first
        assert sorted(other.execute("SELECT DISTINCT tier FROM people")) == [("gold",), ("silver",)]
        assert other.execute("SHOW BUDGET").fetchone()[2] == spent > 0


@pytest.mark.parametrize(
    ("sql", "state"),
    [
        ("SELECT * FROM people", "42501"),
        ("SELECT count(name) FROM people", "42703"),
        ("SELECT * FROM plans", "42P01"),
        ("SELECT 1 +", "42601"),
        ("DELETE FROM people", "25006"),
        ("COPY people TO STDOUT", "25006"),
        ("SELECT no_such_function(1)", "42883"),
        ("SELECT name::int FROM regions", "22P02"),
        ("SET epsilon = -1", "22023"),
        ("SET epsilom = 1", "42704"),
        ("SET client_encoding = latin1", "55P02"),
        ("SET ROLE boss", "55P02"),
        ("SET SESSION AUTHORIZATION boss", "55P02"),
        ("SHOW nothing", "42704"),
    ],
)
def test_errors_have_their_sqlstate(con, sql, state):
    with pytest.raises(psycopg.Error) as caught:
        con.execute(sql)
    assert caught.value.sqlstate == state


def test_each_analyst_has_their_own_tables_and_budget(server):
    with server.connect("boss") as boss, server.connect("poor") as poor:
        assert boss.execute("SELECT count(*) FROM plans").fetchone() == (5,)
        with pytest.raises(psycopg.errors.UndefinedTable):
            poor.execute("SELECT count(*) FROM plans")
        poor.execute("SELECT count(*) FROM people WHERE age = 31")
        with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="SET epsilon"):
            poor.execute("SELECT count(*) FROM people WHERE age = 32")


def test_settings_belong_to_one_connection(server):
    with server.connect("boss", options="-c epsilon=0.25") as one, server.connect("boss") as other:
        one.execute("SET epsilon = 0.5; RESET ALL")
        for n, connection in enumerate((one, other, one)):
            connection.execute(f"SELECT count(*) FROM people WHERE age = {n}")
    assert [entry.epsilon for entry in server.ledger("charged", analyst="boss")[-3:]] == [0.25, 1, 0.25]


def test_a_rollback_refunds_nothing_and_says_that_it_undid_epsilon(server):
    with server.connect("cy", autocommit=False) as con:
        said = notices_of(con)
        con.execute("SET epsilon = 0.125")
        con.execute("SELECT count(*) FROM people WHERE age = 33")
        spent = con.execute("SHOW BUDGET").fetchone()[2]
        con.rollback()
        assert con.execute("SHOW BUDGET").fetchone()[2] == spent
        assert said[-1] == "The rollback undid SET epsilon, which is 1 again."


def test_another_time_zone_gets_a_warning(con):
    said = notices_of(con)
    con.execute("SET TIME ZONE 'Asia/Tokyo'")
    assert con.execute("SHOW timezone").fetchone() == ("UTC",) and "stays UTC" in said[0]


@pytest.mark.parametrize("binary", [False, True])
def test_a_server_side_cursor_pages_through_many_rows(con, binary):
    sql = "SELECT n, 'row ' || n, DATE '2024-01-01', nullif(n %% 2, 0) FROM generate_series(1, %s) t(n) ORDER BY 1"
    with con.transaction(), con.cursor("pages", binary=binary) as cursor:
        assert len(cursor.execute(sql, [100_000]).description) == 4
        wanted = [(n, f"row {n}", dt.date(2024, 1, 1), n % 2 or None) for n in range(1, 100_001)]
        assert cursor.fetchmany(2) == wanted[:2]
        cursor.scroll(8)
        assert cursor.fetchall() == wanted[10:]


def test_a_pipeline(con):
    with con.pipeline():
        cursors = [con.execute("SELECT %s + 1", [n]) for n in range(10)]
    assert [cursor.fetchone()[0] for cursor in cursors] == list(range(1, 11))


@pytest.mark.parametrize(
    ("sql", "types"),
    [
        ("SELECT $1", "text"),
        ("SELECT count(*) FROM sales WHERE day BETWEEN $1 AND $2 AND $3 < amount", "date date numeric"),
        ("SELECT count(*) FROM public.people p WHERE p.age IN ($1, $2) AND tier LIKE $3", "int4 int4 text"),
        ("SELECT count(*) FROM people WHERE tier = ANY($1) AND $2", "text[] bool"),
        ("SELECT date_trunc($1, day), count(*) FROM sales GROUP BY 1 HAVING count(*) > $2", "text int8"),
        ("WITH r AS (SELECT id AS n FROM regions) SELECT n + $1 FROM r LIMIT $2 OFFSET $3", "int4 int8 int8"),
        ("SELECT substr(name, $1), coalesce($2, id), $3::timestamptz FROM regions", "int4 int4 timestamptz"),
        ("SELECT sum(CASE WHEN age > $1 THEN age ELSE $2 END) FROM people", "int4 int4"),
        ("EXPLAIN SELECT count(*) FROM people WHERE age > $1", "int4"),
        ("SELECT * FROM people WHERE id = $1", "int4"),
    ],
)
def test_asyncpg_is_told_the_types_of_its_parameters(server, sql, types):
    async def use(connection):
        return " ".join(type_.name for type_ in (await connection.prepare(sql)).get_parameters())

    assert with_asyncpg(server, use) == types


def test_asyncpg_gets_rows_of_the_described_types(server):
    async def use(connection):
        await connection.execute(f"SET epsilon = {HUGE}")
        sql = "SELECT count(*), sum(amount), avg(amount), $1::int8 + 1 FROM sales WHERE day >= $2"
        count, total, mean, one = await connection.fetchrow(sql, 0, dt.date(2024, 1, 1))
        assert (count, total, one) == (3000, sum(n % 97 for n in range(3000)), 1)
        assert float(mean) == pytest.approx(float(total) / 3000, rel=1e-4)
        async with connection.transaction(), connection.transaction():
            rows = connection.cursor("SELECT id + $1 FROM regions ORDER BY 1", 10, prefetch=2)
            assert [row[0] async for row in rows] == [10, 11, 12, 13, 14]
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await connection.fetch("SELECT * FROM people WHERE id = $1", 1)

    with_asyncpg(server, use)


def test_an_asyncpg_pool_resets_its_connections(server):
    async def run():
        async with asyncpg.create_pool(**server.address(), min_size=1, max_size=1) as pool:
            await pool.execute("SET epsilon = 3")
            return await pool.fetchval("SHOW epsilon")

    assert asyncio.run(run()) == "1"


def test_a_server_side_cursor_that_never_ran_closes(con):
    with con.transaction(), con.cursor("unused") as cursor:
        pass
    assert cursor.closed
