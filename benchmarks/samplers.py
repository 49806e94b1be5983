"""Print each sampler's speed, from Python and through DuckDB. Times are CPU time, the best of a few runs."""

import time
import timeit
from functools import partial

import duckdb

import privsql_udfs

BIG = 1_000_000
CASES = [
    ("laplace", (1, 1.0)),
    ("laplace", (2**40, 0.2833333)),
    ("laplace", (2**26, 1e-9)),
    ("laplace", (2**41, 1e15)),
    ("staircase", (1, 1.0)),
    ("staircase", (2**40, 0.2833333)),
    ("staircase", (2**26, 1e-9)),
    ("staircase", (2**41, 1e15)),
    ("gaussian", (1e-9,)),
    ("gaussian", (3.7,)),
    ("gaussian", (2.0**56,)),
]


def seconds(call, number=1):
    return min(timeit.repeat(call, timer=time.process_time, number=number, repeat=3)) / number


def in_sql(connection, name, rows, arguments):
    sql = f"SELECT max(privsql_{name}(range{', ?' * len(arguments)})) FROM range(?)"
    connection.execute(sql, [*arguments, rows]).fetchall()


def main():
    connection = duckdb.connect()
    privsql_udfs.register(connection)
    print(f"{'':34}{'million samples a second':>26}{'ms a call':>26}")
    print(f"{'':34}{'Python':>13}{'SQL':>13}{'1 draw':>13}{'1,000 draws':>13}")
    for name, arguments in CASES:
        sampler = getattr(privsql_udfs, name)
        rates = [
            BIG / 1e6 / seconds(partial(sampler, BIG, *arguments)),
            BIG / 1e6 / seconds(partial(in_sql, connection, name, BIG, arguments)),
        ]
        calls = [1e3 * seconds(partial(sampler, n, *arguments), 100) for n in (1, 1000)]
        label = f"{name}({', '.join(f'{argument:.3g}' for argument in arguments)})"
        print(f"{label:34}{rates[0]:13.1f}{rates[1]:13.1f}{calls[0]:13.2f}{calls[1]:13.2f}")


if __name__ == "__main__":
    main()
