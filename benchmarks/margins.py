"""Whether margins hold the true value, how wide they are, and whether empty groups are hidden."""

import numpy as np

from benchmarks.cases import TPCH, WORKLOADS, Case
from benchmarks.datasets import dataset, generate, plain, private, write_policy
from benchmarks.markdown import table, targets
from benchmarks.scoring import aligned, by_key, runs_for
from benchmarks.timing import fetch

EPSILONS = (0.1, 1, 5)
CELLS = 1000
GROUPS, DECLARED = 10, 100

_NORMAL = "sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
AWKWARD = {
    "skewed": f"exp(2 * {_NORMAL})",
    "signed": f"5 + 100 * {_NORMAL}",
    "tiny": f"1e-12 * exp({_NORMAL})",
    "huge": f"1e18 * exp({_NORMAL})",
}


def _awkward_data():
    """20,000 people, a few of whom have hundreds of rows. Most of the declared groups are empty."""
    values = ", ".join(f"{sql} AS {name}" for name, sql in AWKWARD.items())
    keys = f"floor(20000 * random() ^ 1.7)::INT AS person, floor({GROUPS} * random())::INT AS k"
    database = generate("awkward", {"t": f"SELECT {keys}, {values} FROM range(100000)"})
    entry = {"protection": "noise", "unit": "person", "columns": {"k": {"values": list(range(DECLARED))}}}
    return database, write_policy(database, "margins", {"t": entry})


def _score(ours, case, truth, epsilon):
    ours.execute(f"SET epsilon = {epsilon}")
    sql, width = case.sql(margins=True), len(case.figures)
    answers = [by_key(fetch(ours, sql), case.key) for _ in range(runs_for(CELLS, len(truth), 30))]
    values, margins = np.split(np.array([aligned(answer, truth, 2 * width) for answer in answers]), 2, axis=2)
    errors = np.abs(values - np.array(list(truth.values()), float))
    shown = ~np.isnan(values)
    # An empty group that is shown has a true total of 0, and no true average or median.
    false = np.array([row for answer in answers for key, row in answer.items() if key not in truth], float)
    false = false.reshape(-1, 2, width)
    totals = np.array([kind not in ("avg", "median") for kind in case.figures])
    false_held = ((np.abs(false[:, 0]) <= false[:, 1]) & totals)[~np.isnan(false[:, 0])]
    held = np.concatenate([(errors <= margins)[shown], false_held])
    widths = [
        np.median(margins[..., n][shown[..., n]]) / np.median(errors[..., n][shown[..., n]])
        for n in range(width)
        if np.nansum(errors[..., n]) and np.nanmedian(errors[..., n])
    ]
    return {
        "held": 100 * held.mean() if held.size else None,
        "shown": 100 * shown.mean(),
        "width": max(widths, default=None),
        "false": len(false) / len(answers),
    }


def _at_each_epsilon(case, database, policy):
    with private(policy) as ours, plain(database) as exact:
        truth = by_key(fetch(exact, case.sql()), case.key)
        return [_score(ours, case, truth, epsilon) for epsilon in EPSILONS]


def measure():
    result = {
        name: _at_each_epsilon(case, *dataset(case.data, "margins", 0.1)) for name, case in WORKLOADS.items()
    }
    for name in AWKWARD:
        for kind in ("sum", "avg", "median"):
            case = Case("awkward", {kind: f"{kind}({name})"}, "t", "k")
            result[f"{name} {kind}"] = _at_each_epsilon(case, *_awkward_data())
    return result


def _held(score):
    if score["held"] is None:
        return "none shown"
    text = f"{score['held']:.0f}" if score["held"] >= 90 else f"**{score['held']:.0f}**"
    return text if score["shown"] >= 99.5 else f"{text} ({score['shown']:.2g}% shown)"


def render(result):
    scores = [
        (name, e, score) for name, row in result.items() for e, score in zip(EPSILONS, row, strict=True)
    ]
    held = min((s["held"], f"{name}, ε = {e}") for name, e, s in scores if s["held"] is not None)
    width = max((s["width"], f"{name}, ε = {e}") for name, e, s in scores if name in TPCH and s["width"])
    false = max(s["false"] for name, _, s in scores if name not in WORKLOADS)
    hidden = 100 * (1 - false / (DECLARED - GROUPS))
    header = ["", *(f"Held at ε = {e}, %" for e in EPSILONS), *(f"Width at {e}" for e in EPSILONS)]
    return [
        table(header, [[name, *map(_held, row), *(s["width"] for s in row)] for name, row in result.items()]),
        targets(
            (
                "At least 90% of the cells shown hold the true value",
                "{:.0f}% ({})".format(*held),
                held[0] >= 90,
            ),
            (
                "On TPC-H, the median margin is under 6x the median error",
                "{:.1f}x ({})".format(*width),
                width[0] < 6,
            ),
            ("At least 95% of empty declared groups are hidden", f"{hidden:.1f}%", hidden >= 95),
        ),
    ]
