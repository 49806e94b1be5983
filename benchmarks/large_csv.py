"""`privsql init` and the first query on a 1 GB CSV, against DuckDB's own load: python -m benchmarks.large_csv

Each runs in a process of its own, start-up included, so that its peak memory can be read.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time

import duckdb

from benchmarks.workspace import FOLDER

ROWS_IN_A_GIGABYTE = 13_300_000
ORDERS = """
    SELECT i AS order_id, hash(i) % 1000000 AS customer_id,
           DATE '2020-01-01' + CAST(hash(i, 1) % 1800 AS INTEGER) AS day,
           ['books', 'garden', 'toys', 'food', 'tools, large'][CAST(hash(i, 2) % 5 AS INTEGER) + 1] AS category,
           lpad(CAST(hash(i, 3) % 99999 AS VARCHAR), 5, '0') AS postcode,
           1 + hash(i, 4) % 9 AS quantity, hash(i, 5) % 50000 / 100 AS amount,
           'user' || hash(i) % 1000000 || '@example.org' AS email, hash(i, 6) % 10 = 0 AS returned
    FROM range($rows) AS numbers(i)"""
LOAD = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(\"CREATE TABLE t AS FROM 'orders.csv'; CHECKPOINT\")"
QUERY = "SELECT category, count(*), sum(amount) FROM orders GROUP BY 1"


def run(folder, *arguments):
    """Wall seconds, CPU seconds and peak gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    size = parser.parse_args().gigabytes
    folder = FOLDER / f"large_csv_{size:g}"
    data, work = folder / "orders.csv", folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    if not data.exists():
        rows = int(size * ROWS_IN_A_GIGABYTE)
        duckdb.execute(f"COPY ({ORDERS}) TO $path (FORMAT csv)", {"rows": rows, "path": str(work / "new")})
        (work / "new").replace(data)
    with data.open("rb") as file:  # so that the first contender does not pay for a cold cache
        while file.read(1 << 24):
            pass

    steps = {
        "DuckDB, into a database file": ("-c", LOAD, "work/plain.duckdb"),
        "DuckDB, into memory": ("-c", LOAD, ":memory:"),
        "`privsql init`": ("-m", "privsql", "init", "orders.csv", "-o", "work/policy.yaml"),
        "first query": ("-m", "privsql", "query", "work/policy.yaml", "-a", "analyst", QUERY),
        "next query": ("-m", "privsql", "query", "work/policy.yaml", "-a", "analyst", "--no-reuse", QUERY),
    }
    results = {name: run(folder, *arguments) for name, arguments in steps.items()}
    shutil.rmtree(work)
    load_wall, load_cpu, _ = next(iter(results.values()))
    print(f"{data.stat().st_size / 1e9:.2f} GB, {os.cpu_count()} cores\n")
    print("| Step | Seconds | Ratio | CPU seconds | Ratio | Peak GB |\n|---|--:|--:|--:|--:|--:|")
    for name, (wall, cpu, peak) in results.items():
        print(
            f"| {name} | {wall:.1f} | {wall / load_wall:.1f} | {cpu:.1f} | {cpu / load_cpu:.1f} | {peak:.1f} |"
        )


if __name__ == "__main__":
    main()
