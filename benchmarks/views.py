"""Print the loss and the CPU time of publishing, from reading the rows to storing the verified copy.

Usage: python -m benchmarks.views [ADULT_FOLDER] [--rows N ...]

ADULT_FOLDER holds adult.csv and hierarchies/, as ARX distributes them. The large tables are generated.
anjana is installed in an environment of its own; its time is that of its one call.
"""

import argparse
import json
import resource
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa

from benchmarks.views_peers import anjana
from privsql.engines.duckdb import DuckDBEngine
from privsql.policy import load_policy
from privsql.views import publish_views
from privsql.views.methods import METHODS

ANALYSTS = {"alice": {"budget": {"epsilon": 1}, "role": "research"}}
BANDS = [5, 10, 20]
BY_LEVEL = ("lattice", "hybrid", "risk_utility")
"""The methods that choose among a column's levels, and so get bands for age, as anjana does."""
KINDS = ("value lists", "hierarchies")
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
    show(label, last.loss, last.classes, last.suppressed_rows, seconds)
    return seconds


def show(label, loss, classes, suppressed, seconds):
    print(f"{label:58}{loss:8.2%}{classes:10,}{suppressed:12,}{seconds:8.2f}", flush=True)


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


def adult_entry(adult, method="local", hierarchies=False, **criteria):
    described = columns(adult / "hierarchies" if hierarchies else None)
    if hierarchies and method in BY_LEVEL:
        described["age"]["bands"] = BANDS
    return {
        "file": str(adult / "adult.csv"),
        "k": 10,
        "l": 1,
        "method": method,
        "columns": described,
    } | criteria


def against_anjana(adult):
    """Takes turns, so that drift hits both alike."""
    ours, theirs = [], []
    for _ in range(3):
        theirs.append(anjana(adult, 10, BANDS))
        show("Adult, k = 10: anjana", *theirs[-1])
        ours.append(measure("Adult, k = 10: local, hierarchies", adult_entry(adult, hierarchies=True)))
    peer = median(run[-1] for run in theirs)
    slowest = max(
        measure(f"Adult, k = 10: {method}, {KINDS[hierarchies]}", adult_entry(adult, method, hierarchies))
        for method in METHODS
        for hierarchies in (False, True)
    )
    print(
        f"local is {peer / median(ours):.1f}x as fast as anjana; the slowest takes {slowest / peer:.2f}x its time"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("adult", nargs="?", type=Path)
    parser.add_argument("--rows", nargs="*", type=int, default=[1_000_000])
    arguments = parser.parse_args()
    print(f"{'':58}{'loss':>8}{'classes':>10}{'suppressed':>12}{'CPU s':>8}")
    if adult := arguments.adult and arguments.adult.resolve():
        against_anjana(adult)
        for criteria in ({"k": 5}, {"k": 50}, {"l": 2}, {"t": 0.2}):
            for hierarchies in (False, True):
                label = f"Adult, {json.dumps(criteria)}: local, {KINDS[hierarchies]}"
                measure(label, adult_entry(adult, hierarchies=hierarchies, **criteria))
    for rows in arguments.rows:
        frame = census(rows)
        combinations = frame.group_by(["age", *CATEGORIES]).aggregate([]).num_rows
        measure(
            f"{rows:,} rows, {combinations:,} combinations, k = 10",
            {"k": 10, "l": 1, "columns": columns()},
            frame,
        )
        print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
