"""Aggregates over one person's rows. They need no noise, but must not fail or depend on the order of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.calls import Call
from privsql.plan.constants import is_constant
from privsql.plan.context import ColumnFacts, Context, show
from privsql.plan.guard import finite, tie_breakers
from privsql.plan.scope import Scope
from privsql.plan.subqueries import lower
from privsql.sql import types
from privsql.trees import Expr, all_of, call, cast, column

_LISTED = {"sum", "avg", "min", "max", "median", "mode", "var_samp", "var_pop", "stddev_samp", "stddev_pop"}
_QUANTILES = {"quantile_cont", "quantile_disc"}
_PICKS = {"first", "last", "any_value", "arg_min", "arg_max"}


@dataclass(frozen=True)
class Exact:
    aggregate: Expr
    facts: ColumnFacts
    finish: tuple[str, Sequence[Expr]] | None = None
    """Where the aggregate only collects a sorted list: its values' type, and how `list_aggregate` goes on."""

    def new_id(self, context: Context, label: str) -> str:
        """For the aggregate's own column."""
        return context.new_id(label, ColumnFacts(f"{self.finish[0]}[]") if self.finish else self.facts)

    def result(self, scope: Scope, id_: str) -> str:
        """The result's id, given the aggregate's."""
        if self.finish is None:
            return id_
        value = exp.Try(this=call("list_aggregate", column(id_), *(part.copy() for part in self.finish[1])))
        return scope.define(finite(value) if self.facts.type in types.FLOATS else value, self.facts)


def exact_aggregate(scope: Scope, found: Call) -> Exact:
    context, name = scope.context, found.name
    values = found.arguments[:1] if name in _QUANTILES else found.arguments
    if name in ("bool_and", "bool_or", "count_if"):
        values = [cast(value.copy(), "BOOLEAN") for value in values]
    is_row = name == "count" and found.distinct and len(values) == 1 and isinstance(values[0], exp.Tuple)
    ids = [lower_row(scope, values[0])] if is_row else lower(scope, values)
    kept = [cast(found.filter.copy(), "BOOLEAN")] if found.filter else []
    conditions: list[Expr] = [column(id_) for id_ in lower(scope, kept)]
    if name == "count" and len(ids) <= 1:
        counted = call("count", _argument(found, ids[0])) if ids else call("count_star")
        return Exact(_filtered(counted, conditions), ColumnFacts("BIGINT"))
    if name == "any_value" and not found.order:
        name = "min"
    if name in _PICKS and len(ids) == 1 + name.startswith("arg_") and not found.distinct:
        return _pick(scope, found, ids, conditions)
    if len(ids) != 1:
        raise _unsupported(found)

    value, type_ = column(ids[0]), context.type_of(ids[0])
    argument = _argument(found, ids[0])
    fractions = [exp.Literal.number(repr(fraction(scope, node))) for node in found.arguments[1:]]
    safe = {"count_if", "bool_and", "bool_or"}
    safe |= {"min", "max"} if type_ != "INTERVAL" else set()
    safe |= {"sum", "avg"} if types.sums_exactly(type_) or type_ == "BOOLEAN" else set()
    known = name in _LISTED or (name in _QUANTILES and not any(key.args.get("desc") for key in found.order))
    if name not in safe and (not known or (found.distinct and type_ == "INTERVAL")):
        raise _unsupported(found)
    facts = ColumnFacts(context.types([call(name, value, *fractions)])[0], context.columns[ids[0]].width)
    if name in safe:
        return Exact(_filtered(call(name, argument), conditions), facts)
    # Other sums can overflow, and rounding makes them depend on the order of rows. A sorted list has one
    # order, and TRY can go round a function of it.
    collected = call("list", _sorted(argument, tie_breakers(context, ids[0])))
    return Exact(_filtered(collected, conditions), facts, (type_, [exp.Literal.string(name), *fractions]))


def _pick(scope: Scope, found: Call, ids: list[str], conditions: list[Expr]) -> Exact:
    """An aggregate that takes one row's value. Among tied rows, the value itself decides."""
    name = found.name
    if name not in ("first", "last") or found.ignore_nulls:
        conditions = [
            *conditions,
            *(exp.Not(this=exp.Is(this=column(i), expression=exp.Null())) for i in ids),
        ]
    order = lower_order(scope, found.order)
    if name.startswith("arg_"):
        order.insert(0, exp.Ordered(this=column(ids[1]), desc=name == "arg_max"))
    if not order:
        raise QueryRefused(
            f"{name}() without an order depends on how everybody's rows are stored. "
            f"Give it one: {name}(x ORDER BY day)"
        )
    value = _sorted(column(ids[0]), [*order, *tie_breakers(scope.context, ids[0])])
    # `arbitrary` is `first` by a name that does not mean first_value in a window.
    picked = call("last" if name == "last" else "arbitrary", value)
    return Exact(_filtered(picked, conditions), scope.context.columns[ids[0]])


def _argument(found: Call, id_: str) -> Expr:
    return exp.Distinct(expressions=[column(id_)]) if found.distinct else column(id_)


def _sorted(argument: Expr, keys: Sequence[Expr]) -> Expr:
    order = [key if isinstance(key, exp.Ordered) else exp.Ordered(this=key) for key in keys]
    return exp.Order(this=argument, expressions=order)


def _filtered(aggregate: Expr, conditions: Sequence[Expr]) -> Expr:
    return (
        exp.Filter(this=aggregate, expression=exp.Where(this=all_of(conditions))) if conditions else aggregate
    )


def _unsupported(found: Call) -> QueryRefused:
    return QueryRefused(
        f"{found.name}({', '.join(map(show, found.arguments))[:60]}) is not supported over one person's rows, "
        "since it could fail or grow without limit. Use count, sum, avg, min, max, median, a quantile, mode, "
        "variance, stddev, bool_and, bool_or, first, last, arg_min or arg_max."
    )


def fraction(scope: Scope, node: Expr) -> float:
    """A quantile's constant."""
    if is_constant(node) and types.is_number(scope.context.types([node])[0]):
        (text,) = scope.context.evaluate([node])
        if text is not None and 0 <= float(text) <= 1:
            return float(text)
    raise QueryRefused(
        f"A quantile of protected rows takes one constant from 0 to 1, since {show(node)[:40]} could make it fail. "
        "For several, write one call each: quantile_cont(x, 0.25), quantile_cont(x, 0.75)"
    )


def lower_row(scope: Scope, row: Expr) -> str:
    """For COUNT(DISTINCT (a, b)), the only place where several values travel as one."""
    return scope.define(call("row", *map(column, lower(scope, row.expressions))), ColumnFacts("STRUCT"))


def lower_order(scope: Scope, order: Sequence[exp.Ordered]) -> list[Expr]:
    ids = lower(scope, [entry.this for entry in order])
    return [
        exp.Ordered(this=column(id_), desc=entry.args.get("desc"), nulls_first=entry.args.get("nulls_first"))
        for entry, id_ in zip(order, ids, strict=True)
    ]
