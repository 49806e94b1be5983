"""Time `privsql serve` beside the in-process path and a real PostgreSQL, and show the timing padding.

    python -m benchmarks.proxy [stored] [stream] [timing]

The first two need PostgreSQL's server programs. Each figure is the median of turns taken side by side.
"""

import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb
import psycopg

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import privsql
from tests.proxy.aimed import AIMED, write_neighbour
from tests.proxy.serving import Server
from tests.proxy.shop import write_shop
from tests.support import write_policy

VIEW = """census: {file: census.parquet, protection: anonymize, unit: row, k: 10, l: 1, columns: {
    age: {kind: quasi}, region: {kind: quasi}, joined: {kind: sensitive}, income: {kind: sensitive}}}"""
CENSUS = """SELECT (18 + hash(range) % 70)::INT AS age, 'region ' || hash(range + 1) % 12 AS region,
    DATE '2015-01-01' + (hash(range + 2) % 3000)::INT AS joined,
    (hash(range + 3) % 9000000 / 100)::DECIMAL(9,2) AS income FROM range(1000000)"""


@contextmanager
def postgresql():
    """A connection to a new cluster on loopback."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(name, *arguments):
            command = [Path(programs).with_name(name), "-D", folder, *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        run("initdb", "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-sync")
        run("pg_ctl", "start", "-w", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            with psycopg.connect(
                f"host=127.0.0.1 port={port} user=bench dbname=postgres", autocommit=True
            ) as c:
                yield c
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def side_by_side(calls, turns):
    """Each call's times in milliseconds, after one that warms up."""
    times = [[] for _ in calls]
    for _ in range(turns + 1):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(1000 * (time.perf_counter() - start))
    return [taken[1:] for taken in times]


def fetch(connection, sql, **options):
    return connection.execute(sql, **options).fetchall()


def stored(folder):
    policy = write_shop(folder)
    queries = {
        "a total": "SELECT count(*) FROM people",
        "12 months, 3 aggregates": "SELECT date_trunc('month', day), count(*), sum(amount), avg(amount) "
        "FROM sales GROUP BY 1 ORDER BY 1",
    }
    print(f"{'A stored answer, ms':28}{'in process':>12}{'SELECT 1':>12}{'allowed':>12}{'proxy':>12}")
    with postgresql() as real, Server(policy) as server, server.connect() as proxy:
        direct = privsql.connect(policy, "ann")
        for label, sql in queries.items():
            # Without the conversion to Python rows, which would flatter the proxy.
            calls = [
                partial(direct.execute, sql),
                partial(fetch, real, "SELECT 1"),
                partial(fetch, proxy, sql),
            ]
            inside, trip, through = map(statistics.median, side_by_side(calls, 300))
            print(f"{label:28}{inside:12.2f}{trip:12.2f}{2 * inside + trip:12.2f}{through:12.2f}")


def stream(folder):
    duckdb.sql(CENSUS).to_parquet(str(folder / "census.parquet"))
    policy = write_policy(folder, VIEW)
    privsql.publish(policy)
    view = privsql.connect(policy, "ann").execute("SELECT * FROM census")
    columns = ", ".join(f"{name} {type_}" for name, type_, *_ in view.description)
    duckdb.from_arrow(view.arrow()).to_csv(str(folder / "census.csv"), header=False)
    print(f"{f'{view.rowcount:,} rows of a view, ms':36}{'PostgreSQL':>12}{'proxy':>12}{'ratio':>12}")
    with postgresql() as real, Server(policy) as server, server.connect() as proxy:
        real.execute(f"CREATE TABLE census ({columns})")
        with real.cursor().copy("COPY census FROM STDIN (FORMAT csv)") as copy:
            copy.write((folder / "census.csv").read_bytes())
        real.execute("VACUUM ANALYZE census")
        for label, call in {
            "text, received": psycopg.Connection.execute,
            "binary, received": partial(psycopg.Connection.execute, binary=True),
            "text, as Python rows": fetch,
        }.items():
            calls = [partial(call, connection, "SELECT * FROM census") for connection in (real, proxy)]
            theirs, ours = map(statistics.median, side_by_side(calls, 5))
            print(f"{label:36}{theirs:12.0f}{ours:12.0f}{ours / theirs:12.2f}")


def timing(folder):
    policies = [write_neighbour(folder / str(present), present) for present in (True, False)]
    print(f"{'A query aimed at one person, ms':36}{'with them':>24}{'without them':>24}")

    def show(label, connections):
        for connection in connections:
            connection.execute("SET reuse = off")
        cells = []
        for times in side_by_side([partial(fetch, connection, AIMED) for connection in connections], 20):
            low, middle, high = statistics.quantiles(times)
            cells.append(f"{middle:.0f} ({low:.0f} to {high:.0f})")
        print(f"{label:36}{cells[0]:>24}{cells[1]:>24}")

    show("in process: median (quartiles)", [privsql.connect(policy, "ann") for policy in policies])
    with Server(policies[0]) as one, Server(policies[1]) as other:
        show("proxy", [one.connect(), other.connect()])
        print(f"{'overruns':36}" + "".join(f"{len(s.events('deadline_raised')):24}" for s in (one, other)))


if __name__ == "__main__":
    for part in (stored, stream, timing):
        if sys.argv[1:] and part.__name__ not in sys.argv[1:]:
            continue
        if part is not timing and not (shutil.which("initdb") or Path("/usr/lib/postgresql").is_dir()):
            print(f"Skipping {part.__name__}: PostgreSQL's server is not installed.")
            continue
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
