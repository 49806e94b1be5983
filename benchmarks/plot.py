"""The one plot: time and error, side by side."""

import matplotlib
from matplotlib.figure import Figure

from benchmarks.accuracy import label
from benchmarks.cases import TPCH

_PEERS = {"Qrlew": ("#e69f00", "s"), "SmartNoise": ("#009e73", "^"), "OpenDP": ("#cc79a7", "D")}
_STYLES = _PEERS | {"privsql": ("#0072b2", "o")}


def _panel(axes, rows, yardstick, name):
    """`rows` maps a label to each contender's figure. One that is not a number is left out."""
    for who, (colour, marker) in (_STYLES | {yardstick: ("#444444", "|")}).items():
        points = [(row[who], n) for n, row in enumerate(rows.values()) if isinstance(row[who], float)]
        legend = name if who == yardstick else who
        axes.scatter(
            *zip(*points, strict=True),
            s=160 if who == yardstick else 45,
            c=colour,
            marker=marker,
            label=legend,
        )
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xscale="log", axisbelow=True)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.invert_yaxis()
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


def draw(speed, accuracy, path):
    figure = Figure((10, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    yardstick = "plain DuckDB (left), best fixed L1 bound (right)"
    _panel(left, {name: speed["times"][name] for name in TPCH}, "DuckDB", yardstick)
    errors = {label(row): {k: v[0] if isinstance(v, list) else v for k, v in row.items()} for row in accuracy}
    _panel(right, errors, "hindsight", yardstick)
    left.set_xlabel("Time at SF1, ms (less is better)")
    right.set_xlabel("Median error at ε = 1, % (less is better)")
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "privsql", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
