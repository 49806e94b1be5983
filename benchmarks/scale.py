"""TPC-H at SF10 against SF1, under a memory limit."""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import privsql
from benchmarks.datasets import KEPT, dataset, private
from benchmarks.markdown import table, targets
from benchmarks.timing import fetch, timed
from benchmarks.tpch import NOISED, query

LIMIT = "4GB"


def _peak_gb():
    # Unlike getrusage's figure, this one is not inherited from the parent process.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def _one_pass(scale):
    os.environ["PRIVSQL_MEMORY_LIMIT"] = LIMIT
    database, policy = dataset("tpch", KEPT, scale)
    with database.open("rb") as file:  # into the page cache, so that the disk is not what is timed
        while file.read(2**24):
            pass
    opening, connection = timed(private, policy)
    times = {}
    with connection:
        for name in NOISED:
            try:
                times[name] = timed(fetch, connection, query(name))[0]
            except privsql.OperationalError:
                times[name] = "failed"
    return {"times": times, "opening": opening, "peak": _peak_gb()}


def measure():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        return list(processes.map(_one_pass, (1, 10)))


def _line(name, small, large):
    return [name, small, large, "" if "failed" in (small, large) else f"{large / small:.1f}x"]


def render(result):
    small, large = result
    pairs = {name: (small["times"][name], large["times"][name]) for name in small["times"]}
    done = [pair for pair in pairs.values() if "failed" not in pair]
    totals = [sum(column) for column in zip(*done, strict=True)]
    ratio = totals[1] / totals[0]
    rows = [
        *(_line(name, *pair) for name, pair in pairs.items()),
        _line("All", *totals),
        _line("`connect`", small["opening"], large["opening"]),
        _line("Peak resident memory, GB", small["peak"], large["peak"]),
    ]
    return [
        table(["ms", "SF1", "SF10", "Ratio"], rows),
        targets(
            (
                f"Every query finishes under a limit of {LIMIT}",
                f"{len(done)} of {len(pairs)}",
                len(done) == len(pairs),
            ),
            ("SF10 in at most 12x SF1's time", f"{ratio:.1f}x", ratio <= 12),
        ),
    ]
