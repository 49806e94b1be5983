"""Run by test_processes.py as `children.py SCENARIO STATE [ADDRESS]`: forks children that race or get killed.

Forking here, and not in pytest, pays for the imports once and copies no other test's threads. A child
prints a line as soon as it is admitted, which stands for reading private rows.
"""

import importlib
import itertools
import multiprocessing
import os
import random
import signal
import sqlite3
import sys
import time
from contextlib import suppress
from fractions import Fraction

import pyarrow as pa

from privsql.budget import Answer, Cost, Ledger
from privsql.errors import BudgetExceeded
from privsql.policy.model import Policy

FORK = multiprocessing.get_context("fork")
ANSWER = Answer({"release": pa.table({"n": range(1000)})})


def open_ledger(state, each, shared):
    analysts = {name: {"budget": {"epsilon": each}} for name in ("alice", "bob")}
    address = sys.argv[3] if sys.argv[3:] else None
    return Ledger(
        Policy(
            version=1, state=state, ledger=address, budget={"epsilon": shared}, analysts=analysts, tables={}
        )
    )


def query(ledger, analyst, key):
    admission = ledger.admit(analyst, Cost(Fraction(1, 10)), key=key, sql=key, reuse=True)
    os.write(1, f"{analyst} {key}\n".encode())
    if admission.stored is None:
        ledger.store(admission, ANSWER)


def race(state, analysts, each, shared):
    def spend(analyst):
        start.wait()
        # With PostgreSQL each child stands for a machine, and so has a state folder of its own.
        ledger = open_ledger(f"{state}-{os.getpid()}" if sys.argv[3:] else state, each, shared)
        with suppress(BudgetExceeded):
            for n in range(1000):
                query(ledger, analyst, f"{os.getpid()}-{n}")
        ledger.close()

    start = FORK.Barrier(len(analysts))
    children = [FORK.Process(target=spend, args=(analyst,)) for analyst in analysts]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children)


def kill_at_each_statement(state):
    def work(fatal):
        statements, connect = itertools.count(), sqlite3.connect

        def traced(*args, **kwargs):
            db = connect(*args, **kwargs)
            db.set_trace_callback(
                lambda _: next(statements) == fatal and os.kill(os.getpid(), signal.SIGKILL)
            )
            return db

        sqlite3.connect = traced
        ledger = open_ledger(state, 1000, 1000)
        query(ledger, "alice", str(fatal))
        query(ledger, "bob", str(fatal))

    for fatal in itertools.count():
        child = FORK.Process(target=work, args=(fatal,))
        child.start()
        child.join()
        if child.exitcode == 0:
            return
        assert child.exitcode == -signal.SIGKILL


def kill_at_random_moments(state):
    def work(ready):
        ledger = open_ledger(state, 1000, 1000)
        for n in itertools.count():
            query(ledger, "alice", f"{os.getpid()}-{n}")
            query(ledger, "bob", f"{os.getpid()}-{n}")
            ready.release()

    rng = random.Random(0)
    for _ in range(40):
        ready = FORK.Semaphore(0)
        child = FORK.Process(target=work, args=(ready,), daemon=True)
        child.start()
        assert ready.acquire(timeout=60)
        time.sleep(rng.uniform(0, 0.005))
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL


if __name__ == "__main__":
    if sys.argv[3:]:
        importlib.import_module("privsql.state.postgres")
    {
        "one_budget": lambda state: race(state, ["alice"] * 8, each=10, shared=1000),
        "shared_cap": lambda state: race(state, ["alice", "bob"] * 4, each=1000, shared=10),
        "each_statement": kill_at_each_statement,
        "random_moments": kill_at_random_moments,
    }[sys.argv[1]](sys.argv[2])
