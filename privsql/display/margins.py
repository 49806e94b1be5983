"""Which columns of a result are margins, how to get those that were not asked for, and how to round them."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_UP, Context, Decimal

import pyarrow as pa
from sqlglot import exp

from privsql.engines.public import Columns
from privsql.errors import DatabaseError
from privsql.gateway import Result
from privsql.results import text_rows
from privsql.sql import parse, types
from privsql.trees import Expr, to_sql

Margins = Mapping[int, int | None]
"""For each column of margins, the column of its estimates, if the result has one."""


@dataclass(frozen=True)
class Shown:
    rows: pa.Table
    columns: Columns
    margins: Margins


def _select(sql: str, parameters: Sequence[object], width: int) -> exp.Select | None:
    match parse.parse(sql, parameters):
        case parse.Query(exp.Select(selects=selects) as tree) if len(selects) == width:
            return tree
    return None


def _calls(node: Expr, name: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == name


def selected_margins(sql: str, width: int, parameters: Sequence[object] = ()) -> Margins:
    """Read from the query, since a column's name proves nothing: it may be a profit margin."""
    tree = _select(sql, parameters, width)
    calls = (select.unalias() for select in tree.selects) if tree else ()
    return {
        at: _position(call.expressions[0], tree)
        for at, call in enumerate(calls)
        if tree and _calls(call, "margin")
    }


def _position(estimate: Expr, tree: exp.Select) -> int | None:
    """On a perturbed table, margin(x) belongs to estimate(x)."""
    for at, select in enumerate(tree.selects):
        value = select.unalias()
        inner = value.expressions if _calls(value, "estimate") else ()
        if estimate in (value, exp.column(select.alias), *inner):
            return at
    return None


def with_margins(
    run: Callable[[str], Result], sql: str, parameters: Sequence[object], result: Result
) -> Shown:
    """The result, with a margin after each aggregate. They are read from its stored answer, or left out."""
    columns = result.columns or ()
    selected = selected_margins(sql, len(columns), parameters)
    plain = Shown(result.rows, columns, selected)
    tree = _select(sql, parameters, len(columns))
    calls = [select.unalias() for select in tree.selects] if tree else []
    bare = [at for at, call in enumerate(calls) if _is_aggregate(call) and at not in selected.values()]
    if not tree or not bare:
        return plain
    wider = to_sql(
        tree.select(*(exp.Anonymous(this="margin", expressions=[calls[at].copy()]) for at in bare))
    )
    with suppress(DatabaseError):
        if all(_is_stored(run, query) for query in (to_sql(tree), wider)):
            both = run(wider)
            # Other settings since then would have led to another stored answer.
            if both.rows.columns[: len(columns)] == result.rows.columns:
                return _interleaved(
                    both, {**selected, **{len(columns) + n: at for n, at in enumerate(bare)}}, bare
                )
    return plain


def _is_aggregate(call: Expr) -> bool:
    return isinstance(call, exp.AggFunc | exp.Filter | exp.WithinGroup) or _calls(call, "mean")


def _is_stored(run: Callable[[str], Result], sql: str) -> bool:
    return str(run(f"EXPLAIN {sql}").rows["detail"][0].as_py()).startswith("free: a stored answer")


def _interleaved(both: Result, margins: Margins, bare: list[int]) -> Shown:
    columns = both.columns or ()
    width = len(columns) - len(bare)
    order = [n for at in range(width) for n in ([at, width + bare.index(at)] if at in bare else [at])]
    moved = {order.index(at): None if of is None else order.index(of) for at, of in margins.items()}
    return Shown(both.rows.select(order), tuple(columns[n] for n in order), moved)


def cells(shown: Shown) -> tuple[list[str], list[list[str | None]]]:
    """The column names and each value as text, with margins as ± and estimates rounded to suit."""
    columns = shown.columns
    names = [name for name, _ in columns]
    rows = [list(row) for row in text_rows(shown.rows, columns)]
    for at, of in shown.margins.items():
        if of == at - 1 and names[at].startswith("margin("):
            names[at] = "margin"
        for row in rows:
            _round_to_margin(row, at, of if of is not None and columns[of][1] in types.FLOATS else None)
    return names, rows


def _round_to_margin(row: list[str | None], at: int, of: int | None) -> None:
    """The margin to two digits, upward, and its estimate to the same place."""
    margin, estimate = row[at], None if of is None else row[of]
    if margin is None or not math.isfinite(float(margin)):
        return
    exact = Decimal(margin)
    rounded = Context(prec=max(2, exact.adjusted() + 1), rounding=ROUND_UP).plus(exact)
    places = max(0, 1 - rounded.adjusted()) if rounded else 0
    row[at] = f"± {rounded:.{places}f}" if places <= 6 else f"± {rounded:.1e}"
    if of is not None and estimate is not None and rounded and places <= 12:
        row[of] = f"{float(estimate):z.{places}f}"
