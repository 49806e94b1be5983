"""Wall-clock times in milliseconds, taken in turns so that drift hits every contender alike."""

import statistics
import time


def timed(call, *arguments):
    """Gives the time and the result."""
    start = time.perf_counter()
    result = call(*arguments)
    return 1e3 * (time.perf_counter() - start), result


def fetch(connection, sql):
    return connection.execute(sql).fetchall()


def stopwatch(connection, sql):
    return lambda: timed(fetch, connection, sql)[0]


def take_turns(contenders, rounds, allowance):
    """Each contender is a call that gives its own time. One that has used its allowance sits out."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            if sum(times[name]) < allowance:
                times[name].append(call())
    return {name: statistics.median(taken) for name, taken in times.items()}
