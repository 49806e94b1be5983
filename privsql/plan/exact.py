"""Aggregates over one person's rows. They need no noise, but must not fail or depend on the order of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.calls import Call
from privsql.plan.constants import is_constant
from privsql.plan.context import ColumnFacts, show
from privsql.plan.guard import finite, tie_breakers
from privsql.plan.scope import Scope
from privsql.plan.subqueries import lower
from privsql.sql import types
from privsql.sql.trees import Expr, all_of, call, column

_LISTED = {"sum", "avg", "min", "max", "median", "mode", "var_samp", "var_pop", "stddev_samp", "stddev_pop"}
_QUANTILES = {"quantile_cont", "quantile_disc"}
_PICKS = {"first", "last", "arg_min", "arg_max"}


@dataclass(frozen=True)
class Exact:
    aggregate: Expr
    facts: ColumnFacts
    finish: Callable[[Expr], Expr] | None = None
    """Set where the aggregate only collects the values, in sorted order: gives the result from that list."""

    def result(self, scope: Scope, id_: str) -> str:
        """The result's id, given the aggregate's."""
        if self.finish is None:
            return id_
        value = exp.Try(this=self.finish(column(id_)))
        return scope.define(finite(value) if self.facts.type in types.FLOATS else value, self.facts)


def exact_aggregate(scope: Scope, found: Call) -> Exact:
    context, name = scope.context, found.name
    values = found.arguments[:1] if name in _QUANTILES else found.arguments
    if name in ("bool_and", "bool_or", "count_if"):
        values = [types.cast(value.copy(), "BOOLEAN") for value in values]
    ids = lower(scope, values)
    kept = [types.cast(found.filter.copy(), "BOOLEAN")] if found.filter else []
    conditions: list[Expr] = [column(id_) for id_ in lower(scope, kept)]
    type_ = context.type_of(ids[0]) if ids else ""

    def build(function: str, *arguments: Expr, order: Sequence[Expr] = ()) -> Expr:
        parts: list[Expr] = [exp.Distinct(expressions=list(arguments))] if found.distinct else list(arguments)
        if order:
            parts[-1] = exp.Order(this=parts[-1], expressions=[_ordered(key) for key in order])
        aggregate = call(function, *parts)
        if not conditions:
            return aggregate
        return exp.Filter(this=aggregate, expression=exp.Where(this=all_of(c.copy() for c in conditions)))

    def typed(aggregate: Expr) -> ColumnFacts:
        width = context.columns[ids[0]].width if ids else 1
        return ColumnFacts(context.types([aggregate])[0], width)

    if name == "any_value" and not found.order:
        name = "min"
    if (
        (name in _PICKS or name == "any_value")
        and len(ids) == 1 + name.startswith("arg_")
        and not found.distinct
    ):
        if name.startswith("arg_") or name == "any_value" or found.ignore_nulls:
            conditions += [exp.Not(this=exp.Is(this=column(id_), expression=exp.Null())) for id_ in ids]
        order = lower_order(scope, found.order)
        if name.startswith("arg_"):
            order.insert(0, exp.Ordered(this=column(ids[1]), desc=name == "arg_max"))
        if not order:
            raise QueryRefused(
                f"{name}() without an order depends on how everybody's rows are stored. "
                f"Give it one: {name}(x ORDER BY day)"
            )
        ties = tie_breakers(context, ids[0])
        picked = build("last" if name == "last" else "first", column(ids[0]), order=[*order, *ties])
        return Exact(picked, context.columns[ids[0]])

    safe = {"count", "count_if", "bool_and", "bool_or"}
    safe |= {"min", "max"} if type_ != "INTERVAL" else set()
    safe |= {"sum", "avg"} if types.sums_exactly(type_) or type_ == "BOOLEAN" else set()
    if name in safe and (len(ids) == 1 or (name == "count" and not ids)):
        aggregate = build(name, *map(column, ids)) if ids else build("count_star")
        return Exact(aggregate, typed(aggregate))

    # Other sums can overflow, and rounding makes them depend on the order of rows. A sorted list has one
    # order, and TRY can go round a function of it.
    constants = found.arguments[1:]
    descending = any(key.args.get("desc") for key in found.order)
    known = name in _LISTED or (name in _QUANTILES and not descending)
    if (
        known
        and len(ids) == 1
        and all(map(is_constant, constants))
        and not (found.distinct and type_ == "INTERVAL")
    ):
        facts = typed(call(name, column(ids[0]), *(constant.copy() for constant in constants)))
        numbers = [exp.Literal.number(repr(fraction(scope, constant))) for constant in constants]
        collected = build("list", column(ids[0]), order=tie_breakers(context, ids[0]))
        return Exact(
            collected,
            facts,
            lambda rows: call("list_aggregate", rows, exp.Literal.string(name), *numbers),
        )
    raise QueryRefused(
        f"{name}({', '.join(map(show, found.arguments))[:60]}) is not supported over one person's rows. Use count, "
        "sum, avg, min, max, median, a quantile, mode, variance, stddev, bool_and, bool_or, first, last, "
        "arg_min or arg_max."
    )


def fraction(scope: Scope, node: Expr) -> float:
    """A quantile's constant."""
    if is_constant(node) and types.is_number(scope.context.types([node])[0]):
        (text,) = scope.context.evaluate([node])
        if text is not None and 0 <= float(text) <= 1:
            return float(text)
    raise QueryRefused(
        f"A quantile of protected rows takes one constant from 0 to 1, not {show(node)[:40]}. "
        "For several, write one call each: quantile_cont(x, 0.25), quantile_cont(x, 0.75)"
    )


def lower_order(scope: Scope, order: Sequence[exp.Ordered]) -> list[Expr]:
    ids = lower(scope, [entry.this for entry in order])
    return [
        exp.Ordered(this=column(id_), desc=entry.args.get("desc"), nulls_first=entry.args.get("nulls_first"))
        for entry, id_ in zip(order, ids, strict=True)
    ]


def _ordered(key: Expr) -> Expr:
    return key if isinstance(key, exp.Ordered) else exp.Ordered(this=key)
