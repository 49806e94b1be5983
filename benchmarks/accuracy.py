"""Error at epsilon 1, against the peers and against the best fixed bound in hindsight."""

from benchmarks.cases import CDNOW, TPCH, WORKLOADS
from benchmarks.datasets import dataset, plain, private
from benchmarks.markdown import number, table, targets, with_error
from benchmarks.peer_errors import peer_errors
from benchmarks.peers import PEERS
from benchmarks.scoring import by_key, figure_errors, runs_for
from benchmarks.timing import fetch
from benchmarks.tuning import tuned

CELLS = 2000


def _errors(case):
    database, policy = dataset(case.data, "accuracy", 0.1)
    with private(policy) as ours, plain(database) as exact:
        truth = by_key(fetch(exact, case.sql()), case.key)
        answers = [by_key(fetch(ours, case.sql()), case.key) for _ in range(runs_for(CELLS, len(truth), 30))]
    return figure_errors(case, answers, truth)


def measure():
    theirs = {peer: peer_errors(peer) for peer in PEERS}
    return [
        {"case": name, "kind": kind, "privsql": error, "hindsight": tuned()[name]["hindsight"].get(kind)}
        | {peer: theirs[peer][name][kind] for peer in PEERS}
        for name, case in WORKLOADS.items()
        for kind, error in _errors(case).items()
    ]


def label(row):
    return f"{row['case']} {row['kind']}" if len(WORKLOADS[row["case"]].figures) > 1 else row["case"]


def _to_hindsight(row):
    return row["hindsight"] and row["privsql"][0] / row["hindsight"]


def _to_peers(row):
    return row["privsql"][0] / min(row[peer][0] for peer in PEERS if not isinstance(row[peer], str))


def _target(text, rows, ratio, most):
    missed = [row for row in rows if ratio(row) > most]
    worst = missed or [max(rows, key=ratio)]
    return text, ", ".join(f"{ratio(row):.2f}x ({label(row)})" for row in worst), not missed


def render(rows):
    lines = [
        [label(row), *(with_error(row[who]) for who in ("privsql", *PEERS)), number(row["hindsight"])]
        + [f"{ratio:.2f}x" if ratio else "" for ratio in (_to_hindsight(row), _to_peers(row))]
        for row in rows
    ]
    tpch = [row for row in rows if row["case"] in TPCH]
    cdnow = [row for row in rows if row["case"] in CDNOW]
    simulated = [row for row in tpch if row["hindsight"]]
    sums = [row for row in tpch if row["kind"] in ("sum", "avg")]
    medians = [row for row in tpch if row["kind"] == "median"]
    return [
        table(["Error, %", "privsql", *PEERS, "Hindsight", "To hindsight", "To best peer"], lines),
        targets(
            _target("At most 1.5x hindsight on a-e and g", simulated, _to_hindsight, 1.5),
            _target("At most 3x hindsight on CDNOW", cdnow, _to_hindsight, 3),
            _target(
                "At most 0.5x the best peer on the sums and the average of b and e", sums, _to_peers, 0.5
            ),
            _target("At most the best peer's on f", medians, _to_peers, 1),
        ),
    ]
