"""Time `publish` on a million rows of ten columns, beside DuckDB writing the same rows. Fails past 10x."""

import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb

import privsql
from benchmarks.timing import fetch, take_turns, timed
from privsql.engines.opening import open_engine
from privsql.policy import load_policy
from privsql.views import publish_views

ROWS, LIMIT = 1_000_000, 10
NUMBERS = ", ".join(f"round(random() * 100, 2) AS n{n}" for n in range(5))
CATEGORIES = ", ".join(
    f"['north', 'south', 'east', 'west'][1 + (hash(range, {n}) % 4)::INT] AS c{n}" for n in range(5)
)
COLUMNS = ", ".join(
    f"n{n}: {{bounds: [0, 100]}}, c{n}: {{values: [north, south, east, west]}}" for n in range(5)
)
POLICY = f"""
version: 1
source: rows.duckdb
state: state
analysts: {{ann: {{budget: {{epsilon: 0}}}}}}
tables: {{t: {{protection: perturb, unit: row, epsilon: 8, columns: {{{COLUMNS}}}}}}}
"""
QUERY = "SELECT c0, c1, estimate(count(*)) AS n, margin(n), estimate(avg(n0)) AS mean, margin(mean) FROM t GROUP BY ALL"


def write_table(folder):
    (folder / "copy.duckdb").unlink(missing_ok=True)
    with duckdb.connect(folder / "copy.duckdb") as db:
        db.execute(
            f"ATTACH '{folder / 'source.duckdb'}' AS source (READ_ONLY); CREATE TABLE t AS FROM source.t"
        )


def write_parquet(folder):
    with duckdb.connect(folder / "source.duckdb", read_only=True) as db:
        db.table("t").write_parquet(str(folder / "copy.parquet"))


def main(folder):
    with duckdb.connect(folder / "rows.duckdb") as db:
        db.execute(f"CREATE TABLE t AS SELECT {NUMBERS}, {CATEGORIES} FROM range({ROWS})")
    shutil.copy(folder / "rows.duckdb", folder / "source.duckdb")
    (path := folder / "policy.yaml").write_text(POLICY)
    policy = load_policy(path)
    with closing(open_engine(policy)) as engine:
        contenders = {
            "DuckDB writes a table": lambda: timed(write_table, folder)[0],
            "DuckDB writes Parquet": lambda: timed(write_parquet, folder)[0],
            "privsql perturbs and stores": lambda: timed(lambda: publish_views(policy, engine, replace=True))[
                0
            ],
        }
        times = take_turns(contenders, rounds=3, allowance=30_000)
    with privsql.connect(path, "ann") as connection:
        times["an analyst's first estimate"] = timed(fetch, connection, QUERY)[0]
        times["the next"] = timed(fetch, connection, QUERY.replace("c1", "c2"))[0]
    for name, taken in times.items():
        print(f"{name:30}{taken:8,.0f} ms")
    ratios = [times["privsql perturbs and stores"] / times[name] for name in list(contenders)[:2]]
    print(f"{ratios[0]:.1f}x a table, {ratios[1]:.1f}x Parquet; the target is {LIMIT}x a table")
    return ratios[0] > LIMIT


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
