"""Fifty clients at once, some of them badly behaved. `make soak` runs it for a minute."""

import os
import random
import select
import signal
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg
import pytest

from tests.proxy.raw import SYNC, Raw, bind, describe, execute, parse, query
from tests.proxy.shop import write_shop

SECONDS = float(os.environ.get("PRIVSQL_SOAK_SECONDS", 6))
CLIENTS = 50
ANALYSTS = ("ann", "bob", "cy")
DASHBOARD = [
    f"SELECT tier, count(*), avg(age) FROM people WHERE region = {n} GROUP BY 1 ORDER BY 1" for n in range(3)
]


@dataclass
class Tally:
    """What the clients saw. Each fresh query has a text of its own."""

    paid: list = field(default_factory=list)
    unanswered: list = field(default_factory=list)
    refreshed: list = field(default_factory=list)
    done: list = field(default_factory=list)


def fresh(draw):
    return f"SELECT count(*) FROM people WHERE id <> {draw.getrandbits(50)}"


def use(server, analyst, draw, tally):
    with server.connect(analyst) as con:
        said = []
        con.add_notice_handler(lambda notice: said.append(notice.message_primary))
        for _ in range(5):
            sql = (
                fresh(draw) if draw.random() < 0.1 else draw.choice([*DASHBOARD, "SELECT * FROM range(5000)"])
            )
            try:
                rows = con.execute(sql, binary=draw.random() < 0.5).fetchall()
            except (psycopg.errors.SystemError, psycopg.errors.ObjectNotInPrerequisiteState):
                tally.unanswered.append((analyst, sql))  # its worker was the killed one
                continue
            if sql in DASHBOARD:
                assert "it was free" in said[-1]
                tally.refreshed.append((sql, tuple(rows)))
            elif "people" in sql:
                assert "This cost epsilon 1." in said[-1]
                tally.paid.append((analyst, sql))
            tally.done.append("answers")


def drop(server, analyst, draw, tally):
    with Raw(server) as raw:
        sql = draw.choice([fresh(draw), "SELECT * FROM range(100000)", *DASHBOARD])
        tally.unanswered.append((analyst, sql))
        raw.log_in(analyst).socket.sendall(query(sql)[: draw.choice([7, 1000, 1000])])
        # It leaves while waiting for a worker, during the query, or with rows still to come.
        select.select([raw.socket], [], [], draw.choice([0, 0.03, 0.3, 3]))
    tally.done.append("dropped connections")


def garble(server, analyst, draw, tally):
    data = bytearray(
        parse("SELECT $1::int") + describe(b"S") + bind(b"1") + describe(b"P") + execute() + SYNC
    )
    for _ in range(draw.randint(1, 4)):
        data[draw.randrange(len(data))] = draw.randrange(256)
    with Raw(server) as raw, suppress(OSError):
        if draw.random() < 0.8:
            raw.log_in(analyst)
        raw.socket.settimeout(0.5)
        raw.ask(data)
    tally.done.append("malformed exchanges")


def megabytes(server):
    """Resident in the server, and in its largest worker."""
    workers = [str(event["pid"]) for event in server.events("worker_started")]
    command = ["ps", "-o", "pid=,rss=", "-p", ",".join([str(server.process.pid), *workers])]
    sizes = dict(map(int, line.split()) for line in subprocess.check_output(command, text=True).splitlines())
    return sizes.pop(server.process.pid) >> 10, max(sizes.values()) >> 10


def test_fifty_clients(tmp_path, serve):
    server = serve(write_shop(tmp_path, "workers: 2, deadline_seconds: 0.02"))
    tally = Tally()
    for analyst in ANALYSTS:
        with server.connect(analyst) as con:
            tally.refreshed += [(sql, tuple(con.execute(sql))) for sql in DASHBOARD]
    warm = len(server.ledger())
    end = time.monotonic() + SECONDS

    def client(number):
        draw = random.Random(number)
        while time.monotonic() < end:
            draw.choices([use, drop, garble], [3, 1, 1])[0](server, ANALYSTS[number % 3], draw, tally)

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, number) for number in range(CLIENTS)]
        sizes = []
        for sixth in range(6):
            time.sleep(SECONDS / 6)
            sizes.append(megabytes(server))
            if sixth == 2:
                gone = {event["pid"] for event in server.events("worker_stopped")}
                victim = [e["pid"] for e in server.events("worker_started") if e["pid"] not in gone][-1]
                os.kill(victim, signal.SIGKILL)
        for each in clients:
            each.result()

    spent = {}
    for analyst in ANALYSTS:
        with server.connect(analyst) as con:
            spent[analyst] = con.execute("SHOW BUDGET").fetchone()[2]
    assert server.stop() == 0 and not server.events("fault") and not server.ledger("error")
    assert all(line.startswith("{") for line in server.log.read_text().splitlines())

    charged = Counter((e.analyst, e.sql) for e in server.ledger()[warm:] if e.epsilon)
    print(f"\n{dict(Counter(tally.done))}; MB in (server, largest worker): {sizes}")
    print(
        f"{len(tally.paid)} paid answers; {charged.total()} charges, the rest for clients that left or lost a worker"
    )
    assert tally.paid and set(charged.values()) == {1}
    assert set(tally.paid) <= set(charged) <= {*tally.paid, *tally.unanswered}
    assert not any(sql in DASHBOARD for _, sql in charged)
    for analyst in ANALYSTS:
        paid, all_ = (
            sum(name == analyst for name, _ in some) + len(DASHBOARD) for some in (tally.paid, charged)
        )
        assert paid <= spent[analyst] <= all_
    answers = defaultdict(set)
    for sql, rows in tally.refreshed:
        answers[sql].add(rows)
    assert all(len(versions) == 1 for versions in answers.values())
    assert len(server.ledger("failed")) <= 1
    assert victim in {event["pid"] for event in server.events("worker_died", "worker_stopped")}
    assert sizes[-1] == pytest.approx(sizes[2], abs=40)
