"""A result as an HTML table, and as a chart with error bars."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape
from typing import Any

from privsql.display.margins import Shown, cells
from privsql.errors import NotSupportedError, ProgrammingError
from privsql.results import data_frame
from privsql.sql import types

MOST_ROWS = 60
MOST_BARS = 200


def html(shown: Shown, notices: Sequence[str]) -> str:
    names, rows = cells(replace(shown, rows=shown.rows.slice(0, MOST_ROWS)))
    styles = [
        "text-align:left;opacity:.65"
        if at in shown.margins
        else f"text-align:{'right' if types.is_number(t) else 'left'}"
        for at, (_, t) in enumerate(shown.columns)
    ]

    def line(tag: str, texts: Sequence[str | None]) -> str:
        spelt = (escape("NULL" if text is None else text) for text in texts)
        return (
            "<tr>"
            + "".join(f'<{tag} style="{s}">{t}</{tag}>' for s, t in zip(styles, spelt, strict=True))
            + "</tr>"
        )

    total = shown.rows.num_rows
    notes = [f"The first {MOST_ROWS} of {total:,} rows."] * (total > MOST_ROWS) + list(notices)
    body = "".join(line("td", row) for row in rows)
    table = f"<table><thead>{line('th', names)}</thead><tbody>{body}</tbody></table>"
    said = "".join(f"<p><small>{escape(note)}</small></p>" for note in notes)
    # The classes keep a notebook from typesetting the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{said}</div>'


def plot(shown: Shown, x: str | None, y: str | None, ax: Any) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise NotSupportedError("Plotting needs matplotlib: pip install matplotlib") from None
    names = [name for name, _ in shown.columns]
    margin_of = {of: at for at, of in shown.margins.items() if of is not None}
    numbers = [
        at for at, (_, t) in enumerate(shown.columns) if types.is_number(t) and at not in shown.margins
    ]
    for name in (x, y):
        if name is not None and name not in names:
            raise ProgrammingError(f"The result has no column {name}. It has {', '.join(names)}.")
    estimates = [at for at in numbers if at in margin_of] or numbers[-1:]
    value = names.index(y) if y else next(iter(estimates), None)
    if value is None or value not in numbers:
        raise ProgrammingError("A plot needs a column of numbers. Select one, and name it as y.")
    others = [at for at in range(len(names)) if at not in (value, *shown.margins, *margin_of)]
    key = names.index(x) if x else next(iter(others), None)
    # With two keys, such as month and region, the second makes a series for each of its values.
    split = next((at for at in others if at != key and at not in numbers), None)

    frame = data_frame(shown.rows, shown.columns).set_axis(range(len(names)), axis=1)
    frame["x"] = "" if key is None else frame[key]
    ordered = key is not None and (key in numbers or shown.columns[key][1] in types.TEMPORAL)
    frame = frame.dropna(subset="x").sort_values("x") if ordered else frame.assign(x=frame["x"].map(_label))
    places = {label: n for n, label in enumerate(dict.fromkeys(frame["x"]))}
    if not ordered and len(places) > MOST_BARS:
        raise ProgrammingError(
            f"{len(places):,} bars are too many to read. Add ORDER BY and LIMIT {MOST_BARS}."
        )
    series = [("", frame)] if split is None else list(frame.groupby(frame[split].map(_label), sort=False))
    ax = ax or pyplot.subplots(layout="constrained")[1]
    for n, (label, rows) in enumerate(series):
        heights = rows[value].astype(float)
        errors = rows[margin_of[value]].astype(float) if value in margin_of else None
        if ordered:
            ax.errorbar(rows["x"], heights, yerr=errors, marker="o", markersize=3, capsize=3, label=label)
        else:
            width = 0.8 / len(series)
            at = rows["x"].map(places) + width * (n + 0.5) - 0.4
            ax.bar(at, heights, width, yerr=errors, capsize=3, label=label)
    if not ordered:
        ax.set_xticks(range(len(places)), list(places), rotation=30, ha="right")
    if split is not None:
        ax.legend(title=_label(names[split]))
    ax.set_xlabel("" if key is None else _label(names[key]))
    ax.set_ylabel(_label(names[value]) + " (with 95% margins)" * (value in margin_of))
    return ax


def _label(value: object) -> str:
    """matplotlib would typeset what lies between dollar signs."""
    import pandas as pd

    return "NULL" if pd.isna([value]).all() else str(value).replace("$", r"\$")
