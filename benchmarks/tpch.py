"""Time on TPC-H's own queries, against plain DuckDB at SF1."""

from statistics import geometric_mean

from benchmarks.datasets import KEPT, dataset, plain, private
from benchmarks.markdown import table, targets
from benchmarks.timing import fetch, stopwatch, take_turns, timed
from benchmarks.tpch_data import SHARED

ANSWERED = [f"Q{n}" for n in range(1, 23) if n not in (3, 10, 18)]
NOISED = [name for name in ANSWERED if name not in ("Q2", "Q11", "Q16")]


def query(name):
    return (SHARED / "cases" / "tpch" / f"q{int(name[1:]):02}.sql").read_text()


def measure():
    database, policy = dataset("tpch", KEPT, 1)
    times = {}
    with private(policy) as ours, plain(database) as exact:
        for name in NOISED:
            sql = query(name)
            fetch(exact, sql)
            cold = timed(fetch, ours, sql)[0]
            contenders = {"DuckDB": stopwatch(exact, sql), "privsql": stopwatch(ours, sql)}
            times[name] = take_turns(contenders, rounds=5, allowance=2000) | {"cold": cold}
    return times


def render(times):
    ratios = {name: row["privsql"] / row["DuckDB"] for name, row in times.items()}
    mean = geometric_mean(ratios.values())
    rows = [[name, t["DuckDB"], t["privsql"], t["cold"], f"{ratios[name]:.1f}x"] for name, t in times.items()]
    return [
        table(["ms", "DuckDB", "privsql", "privsql, cold", "Ratio"], rows),
        targets(("At most 2x DuckDB in the geometric mean", f"{mean:.2f}x", mean <= 2)),
    ]
