"""Time against the peers and plain DuckDB, at SF1 and on 1,000 rows."""

import itertools
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean, median

from benchmarks import peers
from benchmarks.cases import CASES, SMALL, TPCH
from benchmarks.datasets import ANALYST, dataset, plain, private
from benchmarks.markdown import number, table, targets
from benchmarks.scoring import by_key, is_correct
from benchmarks.timing import fetch, stopwatch, take_turns, timed
from benchmarks.tuning import tuned
from privsql import connect

_serial = itertools.count()


def _peer_turn(ask, planned):
    reply = ask()
    planned.append(reply["planned"])
    return reply["whole"]


def _race(name, database, ours, exact, workers, others):
    """Every contender's median time, or why it has none. Each one's first answer is checked, and not counted."""
    case, sql = CASES[name], CASES[name].sql()
    truth = by_key(fetch(exact, sql), case.key)
    found, planned = {}, {}
    found["cold"], rows = timed(fetch, ours, sql)
    if not is_correct(by_key(rows, case.key), truth):
        raise SystemExit(f"privsql's answer to {name} is wrong.")
    contenders = others | {
        "DuckDB": stopwatch(exact, sql),
        "privsql": stopwatch(ours, sql),
        "new text": lambda: timed(fetch, ours, f"{sql} -- {next(_serial)}")[0],
    }
    for peer, worker in workers.items():
        ask = partial(worker, name, database, list(truth), tuned()[name][peer])
        reply = ask()
        if "refused" in reply:
            found[peer] = "refused"
        elif not is_correct(answer := by_key(reply["answers"][0], case.key), truth):
            found[peer] = "loses groups" if len(answer) < len(truth) else "wrong"
        else:
            contenders[peer] = partial(_peer_turn, ask, planned.setdefault(peer, []))
    found |= take_turns(contenders, rounds=41 if name == SMALL else 9, allowance=2000)
    return found | {"planned": {peer: median(times) for peer, times in planned.items()}}


def _stored(connection):
    """Each fresh turn replaces the stored answer, so the first of these reads it for the first time."""
    return {name: stopwatch(connection, CASES[SMALL].sql()) for name in ("stored", "stored again")}


def measure():
    times, opening = {}, {}
    with ExitStack() as stack:
        workers = {peer: stack.enter_context(peers.started(peer)) for peer in peers.PEERS}
        for data, names in (("tpch", TPCH), ("small", [SMALL])):
            database, policy = dataset(data, "speed", 1)
            first, connection = timed(private, policy)
            connection.close()
            later, ours = timed(private, policy)
            opening[data] = [first, later]
            with ours, plain(database) as exact, connect(policy, ANALYST) as reusing:
                others = _stored(reusing) if data == "small" else {}
                times |= {name: _race(name, database, ours, exact, workers, others) for name in names}
    return {"times": times, "opening": opening}


def _fastest(row):
    return min(row[peer] for peer in row["planned"])


def _with_plan_kept(whole, kept):
    return number(whole) if kept > 0.995 * whole else f"{number(whole)} ({number(kept)})"


def _line(name, row):
    cells = [
        row[peer] if isinstance(row[peer], str) else _with_plan_kept(row[peer], row["planned"][peer])
        for peer in peers.PEERS
    ]
    own = [row[column] for column in ("DuckDB", "privsql", "new text", "cold")]
    return [name, *own, *cells, f"{_fastest(row) / row['privsql']:.1f}x"]


def render(result):
    times, small = result["times"], result["times"][SMALL]
    gains = {name: _fastest(times[name]) / times[name]["privsql"] for name in TPCH}
    least, mean = min(gains, key=gains.get), geometric_mean(gains.values())
    new = geometric_mean(_fastest(times[name]) / times[name]["new text"] for name in TPCH)
    kept = geometric_mean(min(times[name]["planned"].values()) / times[name]["privsql"] for name in TPCH)
    fresh, stored, again = (small[name] / small["Qrlew"] for name in ("privsql", "stored", "stored again"))
    header = ["ms", "DuckDB", "privsql", "privsql, new text", "privsql, cold", *peers.PEERS, "Lead"]
    opening = [["TPC-H SF1", *result["opening"]["tpch"]], [SMALL, *result["opening"]["small"]]]
    return [
        table(header, [_line(name, row) for name, row in times.items()]),
        f"A stored answer takes {number(small['stored'])} ms when a connection first reads it, and "
        f"{number(small['stored again'])} ms after that. The geometric mean of the lead is {new:.1f}x "
        f"when privsql's text is new, and {kept:.1f}x when the peers keep their plans too.",
        table(["`connect`, ms", "First time, verifying the data", "Later"], opening),
        targets(
            ("Each of a-g at least 2x the fastest peer", f"{gains[least]:.1f}x ({least})", gains[least] >= 2),
            ("At least 4x in the geometric mean", f"{mean:.1f}x", mean >= 4),
            ("A fresh count on 1,000 rows in 0.5 of Qrlew's time", fresh, fresh <= 1 / 2),
            ("A stored answer in 0.167 of it, at the first reading", stored, stored <= 1 / 6),
            ("The same, at later readings", again, again <= 1 / 6),
        ),
    ]
