"""The peers' errors. They take minutes and do not depend on privsql, so each is measured once and stored."""

from benchmarks import peers
from benchmarks.cases import WORKLOADS
from benchmarks.datasets import dataset, plain
from benchmarks.scoring import by_key, figure_errors, runs_for
from benchmarks.timing import fetch
from benchmarks.tuning import tuned
from benchmarks.workspace import load, save

CELLS = 400
SUMS = 1600
"""Cells for b and e, whose target is a ratio to the best of three peers, which few runs would understate."""


def _measure(peer, ask, name):
    case = WORKLOADS[name]
    database = dataset(case.data, peer, 0.1)[0]
    with plain(database) as exact:
        truth = by_key(fetch(exact, case.sql()), case.key)
    runs = runs_for(SUMS if name in ("b", "e") else CELLS, len(truth))
    reply = ask(name, database, list(truth), tuned()[name][peer], runs)
    if "refused" in reply:
        return dict.fromkeys(case.figures, "refused")
    answers = [by_key(rows, case.key) for rows in reply["answers"]]
    if len(answers[0]) < len(truth):
        return dict.fromkeys(case.figures, "loses groups")
    return {kind: "wrong" if e[0] > 100 else e for kind, e in figure_errors(case, answers, truth).items()}


def peer_errors(peer):
    errors = load(f"errors of {peer}") or {}
    with peers.started(peer) as ask:
        for name in WORKLOADS:
            if name not in errors:
                errors[name] = _measure(peer, ask, name)
                save(f"errors of {peer}", errors)
    return errors
