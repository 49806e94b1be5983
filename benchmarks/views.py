"""Print the loss and the CPU time of publishing, from reading the rows to storing the verified copy.

Usage: python benchmarks/views.py [ADULT_FOLDER] [--rows N ...]

ADULT_FOLDER holds adult.csv and hierarchies/, as ARX distributes them. The large tables are generated.
"""

import argparse
import json
import resource
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from privsql.engines.duckdb import DuckDBEngine
from privsql.policy import load_policy
from privsql.views import publish_views

ANALYSTS = {"alice": {"budget": {"epsilon": 1}, "role": "research"}}
CATEGORIES = {
    "sex": 2,
    "race": 5,
    "marital-status": 7,
    "education": 16,
    "native-country": 41,
    "workclass": 7,
    "occupation": 14,
}


def measure(label, entry, frame=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "policy.yaml"
        table = {"protection": "anonymize", "unit": "row", **entry}
        path.write_text(
            json.dumps({"version": 1, "state": "state", "analysts": ANALYSTS, "tables": {"t": table}})
        )
        policy = load_policy(path)
        with closing(DuckDBEngine(policy, {} if frame is None else {"t": frame})) as engine:
            start = time.process_time()
            copies = publish_views(policy, engine)
            seconds = time.process_time() - start
    last = copies[-1]
    print(f"{label:58}{last.loss:8.2%}{last.classes:10,}{last.suppressed_rows:12,}{seconds:8.2f}", flush=True)


def columns(hierarchies=None):
    found = {name: {"kind": "quasi"} for name in ("age", *CATEGORIES)}
    for name in CATEGORIES if hierarchies else ():
        found[name]["hierarchy"] = str(hierarchies / f"adult_hierarchy_{name}.csv")
    return found | {"salary-class": {"kind": "sensitive"}}


def census(rows):
    """Columns like Adult's, skewed so that a million rows have about 220,000 combinations."""
    random = np.random.default_rng(0)
    table = {"age": np.clip(17 + random.gamma(2.5, 8.6, rows), 17, 90).astype(np.int64)}
    for name, count in CATEGORIES.items():
        weights = np.arange(1, count + 1) ** -2.22
        values = pa.array([f"{name} {number}" for number in range(count)])
        table[name] = values.take(random.choice(count, rows, p=weights / weights.sum()))
    return pa.table(table | {"salary-class": random.random(rows) < 0.25})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("adult", nargs="?", type=Path)
    parser.add_argument("--rows", nargs="*", type=int, default=[1_000_000])
    arguments = parser.parse_args()
    print(f"{'':58}{'loss':>8}{'classes':>10}{'suppressed':>12}{'CPU s':>8}")
    if adult := arguments.adult and arguments.adult.resolve():
        for hierarchies in (None, adult / "hierarchies"):
            for k, diversity in ((5, 1), (10, 1), (10, 2), (50, 1), ({"default": 50, "research": 10}, 1)):
                entry = {"file": str(adult / "adult.csv"), "k": k, "l": diversity}
                size = k if isinstance(k, int) else "50 from 10"
                label = (
                    f"Adult, {'hierarchies' if hierarchies else 'value lists'}, k = {size}, l = {diversity}"
                )
                measure(label, entry | {"columns": columns(hierarchies)})
    for rows in arguments.rows:
        frame = census(rows)
        combinations = frame.group_by(["age", *CATEGORIES]).aggregate([]).num_rows
        for diversity in (1, 2):
            label = f"{rows:,} rows, {combinations:,} combinations, k = 10, l = {diversity}"
            measure(label, {"k": 10, "l": diversity, "columns": columns()}, frame)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
