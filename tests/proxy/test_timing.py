"""The private stage shows nothing before its deadline. Only lower bounds on time are asserted."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from psycopg import errors

from privsql.engines.duckdb import DuckDBEngine
from privsql.gateway import Session
from privsql.policy import load_policy
from privsql.proxy import timing
from privsql.proxy.timing import Overruns, Work
from tests.proxy.aimed import AIMED, write_neighbour
from tests.proxy.serving import Server
from tests.proxy.shop import write_shop

DEADLINE = 1
WORK = Work(("t",), 1, 0)


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    with Server(write_shop(tmp_path_factory.mktemp("slow"), f"deadline_seconds: {DEADLINE}")) as server:
        yield server


def wait_for(server, event, analyst, count=1):
    for _ in range(3000):
        if len(server.ledger(event, analyst=analyst)) >= count:
            return
        time.sleep(0.01)
    raise AssertionError(f"{analyst} has no {event} in the ledger")


def work_of(policy, *queries):
    seen = []

    @contextmanager
    def hold(_, release, inputs):
        seen.append(Work.of(release, inputs))
        yield

    with (
        closing(DuckDBEngine(policy)) as engine,
        closing(Session(policy, engine, "ann", hold=hold)) as session,
    ):
        for sql in queries:
            session.execute(sql)
    return seen


def test_neighbours_get_the_same_deadline_whatever_the_filter_keeps(tmp_path):
    seen = []
    for present in (True, False):
        policy = load_policy(write_neighbour(tmp_path / str(present), present))
        seen += work_of(policy, AIMED, AIMED.replace("= 7", "> 7"))
    assert len(seen) == 4 and len(set(seen)) == 1


@pytest.mark.parametrize(
    ("aggregates", "passes"),
    [
        ("count(*)", 1.25),
        ("count(*), sum(x)", 1.5),
        ("median(x)", 3.25),
        ("max(x)", 1.75),
        ("count(DISTINCT x)", 2.25),
        ("stddev(x)", 2.75),
        ("stddev(x), var_pop(x)", 3),
    ],
)
def test_passes_are_as_documented(tmp_path, aggregates, passes):
    (tmp_path / "t.csv").write_text("id,x\n" + "".join(f"{n // 2},{n}\n" for n in range(100)))
    (tmp_path / "p.yaml").write_text(
        "version: 1\nstate: s\nanalysts: {ann: {budget: {epsilon: 10}}}\n"
        "tables: {t: {file: t.csv, protection: noise, unit: id}}"
    )
    (work,) = work_of(load_policy(tmp_path / "p.yaml"), f"SELECT {aggregates} FROM t")
    assert work.passes == passes


def test_deadlines_double_stay_doubled_and_relax(monkeypatch):
    now = 0

    async def sleep(seconds):
        nonlocal now
        now += max(seconds, 0)

    monkeypatch.setattr(timing.asyncio, "sleep", sleep)
    monkeypatch.setattr(timing.time, "monotonic", lambda: now)
    overruns = Overruns()

    def seen(taken, analyst="ann"):
        nonlocal now
        start, now = now, now + taken
        asyncio.run(overruns.hold(analyst, WORK, 1, 10, start))
        return now - start

    assert [seen(taken) for taken in (0.125, 0.875, 2.5, 0.125, 3.5)] == [1, 1, 4, 4, 4]
    assert seen(0.125, "bob") == 1
    assert [seen(taken) for taken in (9, 0.125)] == [10, 10]
    now += 2 * timing.RELAX_SECONDS
    assert seen(0.125) == 4


def test_an_answer_is_neither_sent_nor_stored_before_the_deadline(slow):
    sql = "SELECT count(*) FROM people WHERE id = 7"
    with slow.connect("ann") as con, slow.connect("ann") as watcher, ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: each.execute(f"EXPLAIN {sql}"), (con, watcher)))
        start = time.monotonic()
        answered = pool.submit(lambda: con.execute(sql) and time.monotonic())
        for _ in range(3000):
            if watcher.execute(f"EXPLAIN {sql}").fetchone()[1].startswith("free"):
                break
            time.sleep(0.02)
        assert min(time.monotonic(), answered.result()) - start >= DEADLINE


def test_a_cancel_stays_charged_and_is_no_failure(slow):
    sql = "SELECT count(*) FROM people WHERE id = 8"
    with slow.connect("bob") as con, ThreadPoolExecutor() as pool:
        start = time.monotonic()
        running = pool.submit(con.execute, sql)
        wait_for(slow, "charged", "bob")
        con.cancel_safe()
        assert isinstance(running.exception(), errors.QueryCanceled)
        for _ in range(3000):
            if stored := con.execute(f"EXPLAIN {sql}").fetchone()[1].startswith("free"):
                break
            time.sleep(0.02)
        assert stored and time.monotonic() - start >= DEADLINE
    assert [entry.event for entry in slow.ledger("charged", "failed", analyst="bob")] == ["charged"]


def test_deaths_wait_for_the_deadline_stay_charged_and_suspend(slow):
    with slow.connect("cy") as con, ThreadPoolExecutor() as pool:
        for n in range(3):
            con.execute("SELECT 1")
            worker = [event["pid"] for event in slow.events("worker_started") if event["analyst"] == "cy"][-1]
            start = time.monotonic()
            running = pool.submit(con.execute, f"SELECT count(*) FROM people WHERE id = {10 + n}")
            wait_for(slow, "charged", "cy", n + 1)
            time.sleep(0.2)
            os.kill(worker, signal.SIGKILL)
            assert "stays charged" in str(running.exception()) and time.monotonic() - start >= DEADLINE
        with pytest.raises(errors.InsufficientPrivilege, match="suspended"):
            con.execute("SELECT count(*) FROM people")
    assert [len(slow.ledger(event, analyst="cy")) for event in ("charged", "failed")] == [3, 3]


def test_a_time_out_is_a_failure_only_on_private_rows(tmp_path, serve):
    server = serve(
        write_neighbour(tmp_path / "data", True, "timeout_seconds: 3, deadline_seconds: 1", rows=100_000)
    )
    heavy = "upper(lower(" * 25 + "body" + "))" * 25 + " = 'X'"
    with server.connect() as one, server.connect() as other, ThreadPoolExecutor() as pool:
        public = pool.submit(one.execute, "SELECT sum(n) FROM generate_series(1, 1000000000000) t(n)")
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="stays charged"):
            other.execute(f"SELECT count(*) FROM notes WHERE {heavy}")
        assert isinstance(public.exception(), errors.QueryCanceled)
    assert [entry.event for entry in server.ledger("charged", "failed")] == ["charged", "failed"]
