"""python -m benchmarks.remote [postgres] [spark]: a private query beside the same engine's plain grouping.

It starts each server itself, on loopback.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import privsql
from benchmarks.cases import TPCH
from benchmarks.timing import stopwatch, take_turns, timed
from benchmarks.tpch_data import write_tpch
from tests.engines.remote import servers

TARGET = 2


def plain_sql(case, names):
    """GROUP BY person, keys, with only the largest figures taken out of the engine."""
    figures = [figure.replace("DISTINCT ", "") for figure in case.figures.values()]
    keys = ", ".join(filter(None, ["o_custkey", case.key]))
    source = " ".join(names.get(word, word) for word in case.source.split())
    listed = ", ".join(f"{figure} AS f{n}" for n, figure in enumerate(figures))
    totals = ", ".join(f"max(f{n})" for n in range(len(figures)))
    return f"SELECT {totals} FROM (SELECT {listed} FROM {source} GROUP BY {keys}) AS each_person"


def compare(server, local, rounds):
    policy, names = servers.load_tpch(server, local, only=("customer", "orders", "lineitem"))
    opening, connection = timed(privsql.connect, policy, "bench")
    print(
        f"\n{server.name}: verified in {opening / 1e3:.0f} s\n\n| Query | Plain, ms | privsql, ms | Ratio |"
    )
    print("|---|--:|--:|--:|")
    with connection:
        connection.execute("SET reuse = off")
        for name in "abcde":
            plain = partial(timed, server.run, plain_sql(TPCH[name], names))
            contenders = {
                "plain": lambda run=plain: run()[0],
                "ours": stopwatch(connection, TPCH[name].sql()),
            }
            take_turns(contenders, 1, 1)
            times = take_turns(contenders, rounds, 60_000)
            ratio = times["ours"] / times["plain"]
            missed = f" (over {TARGET})" * (ratio > TARGET)
            print(
                f"| {name} | {times['plain']:,.0f} | {times['ours']:,.0f} | {ratio:.1f}{missed} |", flush=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=servers.ENGINES)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's scale factor")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        local = write_tpch(Path(folder), scale=options.scale)
        for engine in options.engines:
            with servers.started(engine, master="local[*]", memory="4g") as server:
                compare(server, local, options.rounds)


if __name__ == "__main__":
    main()
