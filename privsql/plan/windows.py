"""Windows over one person's rows.

Which of two tied rows comes first depends on how everybody's rows lie in memory. So wherever order matters,
ties are broken by the Window operator's ordinal.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.calls import Call, read_call
from privsql.plan.constants import is_constant
from privsql.plan.context import ColumnFacts, show
from privsql.plan.exact import Exact, exact_aggregate, lower_order
from privsql.plan.relations import Window
from privsql.plan.scope import Scope, plain_ids
from privsql.plan.subqueries import lower
from privsql.sql import types
from privsql.trees import Expr, call, cast, column, function_name

MAX_OFFSET = 1_000_000

_RANKS = {"rank": "BIGINT", "dense_rank": "BIGINT", "percent_rank": "DOUBLE", "cume_dist": "DOUBLE"}
_POSITIONS = {"row_number", "ntile", "lag", "lead"}
_PICKS = {"first_value", "last_value", "nth_value"}
_OFFSET_TYPE = "DECIMAL(38,9)"


def add_windows(scope: Scope, windows: Sequence[Expr]) -> dict[Expr, Expr]:
    """Compute the windows, and give each one's column."""
    if not windows:
        return {}
    context = scope.context
    ordinal = context.new_id("ordinal", ColumnFacts("BIGINT"))
    planned = {window: _window(scope, window, ordinal) for window in windows}
    ids = {window: exact.new_id(context, "window") for window, exact in planned.items()}
    columns = {ids[window]: exact.aggregate for window, exact in planned.items()}
    scope.advance(Window(scope.rows.node, columns, scope.person, ordinal))
    for id_, window in columns.items():
        if function_name(window.this) == "row_number" and not scope.pinned:
            key = frozenset([id_, *plain_ids(window.args["partition_by"])])
            scope.rows = replace(scope.rows, unique=scope.rows.unique | {key})
    return {window: column(exact.result(scope, ids[window])) for window, exact in planned.items()}


def _window(scope: Scope, window: Expr, ordinal: str) -> Exact:
    partition = lower(scope, window.args.get("partition_by") or [])
    if not scope.pinned and not scope.rows.proves_person(partition):
        raise QueryRefused(
            f"{show(window)[:80]} looks across people, so one person could change everybody's result. Partition "
            "it by the person's key, or apply it to aggregates: rank() OVER (ORDER BY count(*)) ... GROUP BY ..."
        )
    order = lower_order(scope, window.args["order"].expressions if window.args.get("order") else [])
    found = read_call(window.this)
    if found.name in ("first", "last") and not found.order:
        found = replace(found, name=f"{found.name}_value")
    spec = window.args.get("spec")
    frame = spec.text("kind").upper() if spec else "RANGE"
    by_position = found.name in _POSITIONS or (frame == "ROWS" and found.name not in _RANKS)
    total_order = [*(key.copy() for key in order), exp.Ordered(this=column(ordinal))]

    if found.name in (*_RANKS, *_POSITIONS, *_PICKS):
        if found.order or found.filter or found.distinct:
            raise _unsupported(window, "takes no ORDER BY, FILTER or DISTINCT inside its brackets")
        exact = _window_function(scope, found, None if by_position else total_order)
    else:
        exact = exact_aggregate(scope, found)
        if exact.finish and scope.rows.degree > 1:
            raise _unsupported(window, "would pair up rows that a join has already paired")
    if spec:
        spec = _frame(scope, window, spec, order)
    whole = exp.Window(
        this=exact.aggregate,
        partition_by=[column(id_) for id_ in (*partition, *scope.person)],
        order=exp.Order(expressions=total_order if by_position else order) if by_position or order else None,
        spec=spec,
    )
    return replace(exact, aggregate=whole)


def _window_function(scope: Scope, found: Call, inner_order: list[Expr] | None) -> Exact:
    name, arguments = found.name, found.arguments
    if name in _RANKS or name == "row_number":
        return Exact(call(name), ColumnFacts(_RANKS.get(name, "BIGINT")))
    if name == "ntile":
        return Exact(call(name, _whole_number(scope, arguments[0], 1)), ColumnFacts("BIGINT"))
    (value,) = lower(scope, arguments[:1])
    facts = scope.context.columns[value]
    parts: list[Expr] = [column(value)]
    if len(arguments) > 1:
        parts.append(_whole_number(scope, arguments[1], 1 if name == "nth_value" else -MAX_OFFSET))
    if len(arguments) > 2:
        (default,) = lower(scope, [cast(arguments[2].copy(), facts.type)])
        parts.append(column(default))
        facts = ColumnFacts(facts.type, max(facts.width, scope.context.columns[default].width))
    if inner_order:
        # Breaking ties in the window's own ORDER BY would change which rows are peers, and so the frame.
        parts[-1] = exp.Order(this=parts[-1], expressions=inner_order)
    function = call(name, *parts)
    return Exact(exp.IgnoreNulls(this=function) if found.ignore_nulls else function, facts)


def _frame(scope: Scope, window: Expr, spec: Expr, order: list[Expr]) -> Expr:
    spec = spec.copy()
    offsets = [end for end in ("start", "end") if isinstance(spec.args.get(end), Expr)]
    kind = spec.text("kind").upper()
    if kind == "ROWS" and spec.text("exclude").upper() in ("TIES", "GROUP"):
        raise _unsupported(window, "cannot exclude ties from a frame of ROWS")
    if kind != "RANGE" or not offsets:
        for end in offsets:
            spec.set(end, _whole_number(scope, spec.args[end], 0))
        return spec
    # `key - offset` can overflow, so both become numbers with room to spare: dates become seconds.
    key = order[0].this
    type_ = scope.context.type_of(key.name)
    temporal = type_ in types.INSTANTS
    if not (temporal or types.is_number(type_)):
        raise _unsupported(window, "can have a RANGE offset only over numbers, dates and timestamps")
    if type_ not in types.FLOATS:
        seconds = exp.Try(this=call("epoch", key.copy()))
        number = cast(seconds, "DECIMAL(27,6)") if temporal else cast(key.copy(), "DECIMAL(30,9)")
        order[0].set("this", column(scope.define(cast(number, _OFFSET_TYPE), ColumnFacts(_OFFSET_TYPE))))
    for end in offsets:
        spec.set(end, _range_offset(scope, window, spec.args[end], type_))
    return spec


def _range_offset(scope: Scope, window: Expr, offset: Expr, key_type: str) -> Expr:
    context = scope.context
    if not is_constant(offset):
        raise _unsupported(window, "needs constants in its frame")
    if key_type in types.INSTANTS:
        if types.is_number(context.types([offset])[0]):
            offset = call("to_days", offset)
        offset = cast(offset, "INTERVAL")
        if set(context.evaluate([call("month", offset.copy()), call("year", offset.copy())])) != {"0"}:
            raise _unsupported(
                window, "needs a fixed length in its frame, such as INTERVAL 30 DAYS for a month"
            )
        offset = call("epoch", offset)
    (text,) = context.evaluate([cast(offset, "DECIMAL(30,9)")])
    if text is None or float(text) < 0:
        raise _unsupported(window, "needs offsets from 0 to 1e21 in its frame")
    return types.constant(text, key_type if key_type in types.FLOATS else _OFFSET_TYPE)


def _whole_number(scope: Scope, node: Expr, least: int) -> Expr:
    (text,) = scope.context.evaluate([cast(node.copy(), "BIGINT")]) if is_constant(node) else [None]
    if text is None or not least <= int(text) <= MAX_OFFSET:
        raise QueryRefused(
            f"{show(node)[:40]} could make a window fail on some person's rows. "
            f"Write a constant from {least:,} to {MAX_OFFSET:,} there."
        )
    return exp.Literal.number(int(text))


def _unsupported(window: Expr, reason: str) -> QueryRefused:
    return QueryRefused(
        f"{show(window)[:80]} is not supported: a window on protected rows {reason}. Rewrite it so."
    )
