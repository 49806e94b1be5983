"""Answers requests with one peer, a line of JSON each.

A peer's module has `load(case, request)`, which is not timed. It gives a function that plans the query, which
gives a function that runs the plan. Rows are a key and then the case's figures, without the average.
"""

import importlib
import json
import sys
import time
import warnings
from types import SimpleNamespace

from benchmarks.cases import CASES


def with_average(case, rows):
    """Dividing the noisy sum by the noisy count costs the peer no further budget."""
    return [[*row, row[2] / row[1]] if "avg" in case.figures else list(row) for row in rows]


def reply(case, plan, runs):
    start = time.perf_counter()
    try:
        run = plan()
        planned = time.perf_counter()
        answers = [with_average(case, run()) for _ in range(runs)]
    except NotImplementedError as error:
        return {"refused": str(error)}
    end = time.perf_counter()
    return {"answers": answers, "whole": 1e3 * (end - start), "planned": 1e3 * (end - planned)}


def main():
    warnings.simplefilter("ignore")
    peer = importlib.import_module(f"benchmarks.peers.{sys.argv[1]}")
    plans = {}
    for line in sys.stdin:
        request = SimpleNamespace(**json.loads(line))
        case = CASES[request.case]
        if line not in plans:
            plans[line] = peer.load(case, request)
        print(json.dumps(reply(case, plans[line], request.runs), default=float), flush=True)


if __name__ == "__main__":
    main()
