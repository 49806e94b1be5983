"""Limits, workers, previews, reloading and stopping."""

import asyncio
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import psycopg
import pytest
from psycopg import errors

import privsql
from privsql.policy import load_policy
from privsql.proxy import pool
from privsql.proxy.channel import Request
from privsql.proxy.states import for_analyst
from tests.proxy.raw import Raw, query
from tests.proxy.serving import Server
from tests.proxy.shop import write_shop
from tests.support import HUGE

ENDLESS = "SELECT sum(n) FROM generate_series(1, 1000000000000) t(n)"
TIGHT = "previews: empty, connections: 3, workers: 1, result_mb: 2, memory_mb: 512, deadline_seconds: 0.01"


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    with Server(write_shop(tmp_path_factory.mktemp("tight"), TIGHT)) as server:
        yield server
        assert not server.events("fault")


def rewrite(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_an_analyst_at_every_limit_does_not_hold_up_another(tight):
    with (
        tight.connect("cy") as one,
        tight.connect("cy") as two,
        tight.connect("cy"),
        ThreadPoolExecutor() as threads,
    ):
        with pytest.raises(psycopg.OperationalError, match="3 connections"):
            tight.connect("cy")
        running = {con: threads.submit(con.execute, ENDLESS) for con in (one, two)}
        with tight.connect("bob") as bob:
            assert bob.execute("SELECT count(*) FROM people").fetchone()
        for con, outcome in running.items():
            assert not outcome.done()
            con.cancel_safe()
            assert isinstance(outcome.exception(30), errors.QueryCanceled)
        assert one.execute("SELECT 1").fetchone() == (1,)


def test_a_dropped_connection_frees_its_worker(tight):
    with Raw(tight) as raw:
        raw.log_in("bob").ask(query("SELECT 1"))
        raw.socket.sendall(query(ENDLESS))
        time.sleep(0.1)
    with tight.connect("bob", options="-c statement_timeout=30s") as con:
        assert con.execute("SELECT 1").fetchone() == (1,)


def test_a_cancel_needs_the_right_key(tight):
    with Raw(tight) as raw:
        key = raw.log_in("bob").bodies("K")[0]
        raw.socket.sendall(query("SET statement_timeout = 700") + query(ENDLESS))
        raw.ask()
        with Raw(tight) as other:
            assert other.ask(b"\0\0\0\x10" + (80877102).to_bytes(4) + key[:4] + bytes(4)) == ""
        assert raw.ask() == "EZ" and "statement_timeout" in raw.error[1]


def test_results_and_cursors_are_limited_in_size(tight):
    rows = "SELECT n::int8 FROM generate_series(1, {}) t(n)".format
    with tight.connect() as con:
        with pytest.raises(errors.ProgramLimitExceeded, match="2 MB"):
            con.execute(rows(10**11))
        for _ in range(10):
            assert con.execute(rows(200_000)).rowcount == 200_000
        with pytest.raises(errors.OutOfMemory, match="Close some"):
            for n in range(10):
                con.execute(f"DECLARE c{n} CURSOR WITH HOLD FOR {rows(200_000)}; FETCH c{n}")
        con.execute("CLOSE ALL")
        assert con.execute(rows(200_000)).rowcount == 200_000


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n FROM generate_series(1, 10000000000) t(n) ORDER BY n % 7, n",
        "SELECT length(repeat('x', 2000000000 - id)) FROM regions",
    ],
)
def test_memory_is_limited(tight, sql):
    with tight.connect() as con:
        with pytest.raises(errors.OutOfMemory):
            con.execute(sql)
        assert con.execute("SELECT 1").fetchone() == (1,)


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("SELECT * FROM people LIMIT 1", "id region tier age"),
        ("SELECT amount, tier, tier FROM sales JOIN people ON id = person ORDER BY 1", "amount tier tier"),
        ("SELECT * FROM (SELECT age + 1 AS x FROM people LIMIT 5) AS virtual_table LIMIT 1", "x"),
        ("SELECT age FROM people TABLESAMPLE SYSTEM (50) LIMIT 10", "age"),
        ("SELECT age FROM people WHERE age > (SELECT avg(age) FROM people)", "age"),
    ],
)
def test_a_preview_gives_columns_and_a_notice(tight, con, sql, columns):
    said, charges = [], tight.ledger("charged")
    with tight.connect() as previewing:
        previewing.add_notice_handler(lambda notice: said.append(notice.message_primary))
        cursor = previewing.execute(sql)
        assert cursor.fetchall() == [] and [column.name for column in cursor.description] == columns.split()
    assert "no rows" in said[0] and tight.ledger("charged") == charges
    with pytest.raises(errors.InsufficientPrivilege):
        con.execute(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM (SELECT * FROM people LIMIT 10) t",
        "SELECT person, sum(amount) FROM sales GROUP BY 1",
        "SELECT * FROM (SELECT person, sum(amount) FROM sales GROUP BY 1) t LIMIT 10",
        "SELECT string_agg(tier, ',') FROM people",
        "SELECT DISTINCT id FROM people",
        "SELECT (SELECT age FROM people LIMIT 1)",
        "SELECT * FROM regions WHERE id IN (SELECT region FROM people LIMIT 1)",
        "SELECT sum(age) OVER () FROM people",
    ],
)
def test_a_preview_never_hides_another_refusal(tight, sql):
    with tight.connect() as con, pytest.raises(errors.InsufficientPrivilege):
        con.execute(sql)


def test_a_worker_that_died_is_replaced(tight):
    with tight.connect("boss") as con:
        con.execute("SET epsilon = 0.5; SELECT 1")
        (started,) = [event for event in tight.events("worker_started") if event["analyst"] == "boss"]
        os.kill(started["pid"], signal.SIGKILL)
        time.sleep(0.2)
        try:
            con.execute("SELECT 1")
        except errors.SystemError:  # if it was not yet known to be dead
            con.execute("SELECT 1")
        con.execute("SELECT count(*) FROM people WHERE age = 50")
    assert [(e.event, e.epsilon) for e in tight.ledger("charged", "failed", analyst="boss")] == [
        ("charged", 0.5)
    ]


def test_the_log_is_json_and_holds_no_value(server, con):
    con.execute("SELECT 'a secret', %s", ["a secret"])
    with pytest.raises(psycopg.DataError, match="a secret"):
        con.execute("SELECT 'a secret'::int")
    text = server.log.read_text()
    assert "secret" not in text and server.password not in text
    assert {"connected", "statement", "error"} <= {json.loads(line)["event"] for line in text.splitlines()}


def test_reloading_replaced_data_and_stopping(tmp_path, serve):
    server = serve(policy := write_shop(tmp_path))
    ann, bob = server.connect("ann"), server.connect("bob")
    assert ann.execute("SELECT * FROM regions", prepare=True).rowcount == 5

    rewrite(policy, "regions: {file", "regions: {fiel")
    assert "Did you mean `file`" in server.reload()["cause"]
    rewrite(policy, "regions: {fiel", "regions: {file")
    rewrite(policy, "[gold, silver]", "[gold]")
    assert server.reload()["event"] == "reload_refused"
    assert "silver" in server.ledger("error")[-1].detail and "silver" not in server.log.read_text()
    assert ann.execute("SELECT DISTINCT tier FROM people").rowcount == 2

    rewrite(policy, "[gold]", "[gold, silver], hidden: false")
    rewrite(policy, "age: {bounds: [0, 100]}", "age: {hidden: true}")
    rewrite(policy, "bob:", "rob:")
    rewrite(policy, "epsilon: 1,", "epsilon: 2,")
    assert server.reload()["event"] == "reloaded"
    assert ann.execute("SHOW epsilon").fetchone() == ("2",)
    with pytest.raises(errors.UndefinedColumn):
        ann.execute("SELECT avg(age) FROM people")
    with pytest.raises(errors.AdminShutdown):
        bob.execute("SELECT 1")

    def replace_sales(rows):
        sql = f"SELECT {rows} AS person, DATE '2024-01-01' AS day, 1 AS amount FROM range(100)"
        duckdb.sql(sql).to_parquet(str(tmp_path / "sales.parquet"))

    replace_sales("-424242")
    with pytest.raises(errors.InternalError_, match="only the steward") as caught:
        ann.execute("SELECT count(*) FROM sales")
    assert "424242" not in f"{caught.value}{server.log.read_text()}" and str(tmp_path) not in str(
        caught.value
    )
    replace_sales("range::INT")
    ann.execute(f"SET epsilon = {HUGE}")
    assert ann.execute("SELECT count(*) FROM sales").fetchone() == (100,)

    assert server.stop() == 0
    with pytest.raises(errors.AdminShutdown):
        ann.execute("SELECT 1")
    assert server.events()[-1]["event"] == "stopped" and not server.events("fault")


def test_a_flood_of_text_is_slowed_for_its_sender_alone(monkeypatch):
    now = 0

    async def sleep(seconds):
        nonlocal now
        now += seconds

    monkeypatch.setattr(pool.asyncio, "sleep", sleep)
    monkeypatch.setattr(pool.time, "monotonic", lambda: now)
    workers, megabyte = pool.Pool(), Request("execute", " " * (1 << 20), "", {}, ())

    async def waited(analyst, count):
        start = now
        for _ in range(count):
            await workers._pace(analyst, megabyte)
        return round(now - start, -1)

    assert [asyncio.run(waited(*step)) for step in (("ann", 64), ("ann", 10), ("bob", 10))] == [0, 290, 0]


def test_errors_for_the_steward_do_not_reach_an_analyst():
    assert for_analyst(privsql.PolicyError("people.age holds 131")) is None
    assert (
        for_analyst(privsql.OperationalError("The ledger /srv/state/ledger.sqlite cannot be opened")) is None
    )
    assert for_analyst(KeyError("a value")) is None
    assert for_analyst(privsql.OperationalError("census is not published yet")).state == "55000"


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ("workers: 0", "from 1"),
        ("previews: rows", "empty"),
        ("timeout_seconds: 0", "above 0"),
        ("deadline_seconds: 61", "timeout_seconds"),
        ("memory: 1", "memory_mb"),
    ],
)
def test_a_mistake_in_the_proxy_block(tmp_path, block, words):
    with pytest.raises(privsql.PolicyError, match=words):
        load_policy(write_shop(tmp_path, block))
