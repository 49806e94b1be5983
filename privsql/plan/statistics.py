"""Which statistic a release measures for each aggregate call, and how the call's result is read from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast as assume
from typing import get_args

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.calls import Call, read_call
from privsql.plan.constants import is_constant
from privsql.plan.context import show
from privsql.plan.exact import fraction, lower_row
from privsql.plan.knowledge import Knowledge
from privsql.plan.model import COUNTS, ORDER_STATISTICS, Kind, Operand, Statistic
from privsql.plan.scope import Scope
from privsql.plan.subqueries import lower, without_subqueries
from privsql.sql import types
from privsql.trees import NULL, Expr, all_of, bare, call, cast, column, function_name, operand

_DAY = 86_400
_SAME_NAME = set(get_args(Kind)) - COUNTS
_RENAMED: dict[str, Kind] = {
    "median": "quantile_cont",
    "count_if": "sum",
    "bool_or": "max",
    "bool_and": "min",
    "regr_count": "count",
    "regr_avgx": "avg",
    "regr_avgy": "avg",
}


@dataclass(frozen=True)
class Reading:
    """How an aggregate's result is read from its statistic's columns."""

    statistic: Statistic
    type: str
    in_days: bool
    in_months: bool = False
    """Whether an interval is spelt in years and months, as an age is."""

    def value(self, number: Expr) -> Expr:
        if self.type in types.TEMPORAL:
            micros = cast(exp.Mul(this=operand(number), expression=exp.Literal.number(10**6)), "BIGINT")
            number = call("make_timestamp", micros)
        if self.type == "INTERVAL":
            # A difference has its whole days apart from its hours, as extract(day FROM ...) expects.
            number = exp.Sub(this=number, expression=call("make_timestamp", exp.Literal.number(0)))
        return cast(call("normalized_interval", number) if self.in_months else number, self.type)

    def margin(self, number: Expr) -> Expr:
        return exp.Div(this=number, expression=exp.Literal.number(_DAY)) if self.in_days else number


class Statistics:
    """The statistics of one SELECT. Equal ones are measured once."""

    def __init__(self, scope: Scope, aggregates: Sequence[Expr]) -> None:
        self.scope = scope
        self.operands: dict[str, Operand] = {}
        """By id."""
        plain = [without_subqueries(scope, node) for node in aggregates]
        result_types = scope.context.types(plain)
        self.readings = {
            node: self._read(read_call(simple), show(node), type_)
            for node, simple, type_ in zip(aggregates, plain, result_types, strict=True)
        }
        self.all = tuple(dict.fromkeys(reading.statistic for reading in self.readings.values()))

    def _read(self, found: Call, label: str, type_: str) -> Reading:
        name, values = found.name, found.arguments
        if name == "count":
            return Reading(self._count(found, label), type_, False)
        kind = _RENAMED.get(name) or (assume(Kind, name) if name in _SAME_NAME else None)
        if kind is None or (found.distinct and kind not in ("min", "max")):
            raise _unsupported(label)
        share = 0.5 if name == "median" else 0
        if name.startswith("quantile"):
            share = fraction(self.scope, values[-1])
            if found.order and found.order[0].args.get("desc"):
                if kind == "quantile_disc":
                    raise _unsupported(label)
                share = 1 - share
            values = values[:1]
        elif name in ("count_if", "bool_or", "bool_and"):
            values = [cast(values[0], "BOOLEAN")]
        value_types = self.scope.context.types(values)
        measurable = {"BOOLEAN", NULL, *types.TEMPORAL}
        if (len(values) > 1 and kind in ORDER_STATISTICS) or not all(
            types.is_number(t) or t in measurable for t in value_types
        ):
            raise QueryRefused(
                f"{label[:80]} would be somebody's own value. Only numbers, dates and times have a private "
                f"{name}. To see which texts are common, group by them: SELECT x, count(*) ... GROUP BY 1"
            )
        numbers = [
            _as_number(value, value_type) for value, value_type in zip(values, value_types, strict=True)
        ]
        conditions = [found.filter] if found.filter else []
        if len(numbers) == 2:
            # A row counts only where it has both values.
            numbers = [column(self._small(id_)) for id_ in lower(self.scope, numbers)]
            conditions += [
                exp.Not(this=exp.Is(this=number.copy(), expression=exp.Null())) for number in numbers
            ]
        wanted = {"regr_count": [0], "regr_avgy": [0], "regr_avgx": [1]}.get(name, range(len(numbers)))
        operands = tuple(self._number(numbers[n], value_types[n], conditions) for n in wanted)
        if kind == "quantile_cont" and name == "median" and type_ in ("BOOLEAN", "DATE"):
            kind = "quantile_disc"
        in_months = type_ == "INTERVAL" and self._is_age(values[0])
        return Reading(Statistic(kind, operands, share, label), type_, value_types == ["DATE"], in_months)

    def _is_age(self, value: Expr) -> bool:
        whole = Knowledge.of(self.scope.context, self.scope.rows.node).expand(value)
        return any(function_name(node) == "age" for node in whole.walk())

    def _count(self, found: Call, label: str) -> Statistic:
        scope, conditions = self.scope, [found.filter] if found.filter else []
        value = bare(found.arguments[0]) if found.arguments else exp.true()
        if len(found.arguments) > 1 or (isinstance(value, exp.Tuple) and not found.distinct):
            raise _unsupported(label)
        parts = value.expressions if isinstance(value, exp.Tuple) else [value]
        ids = [part.name for part in parts if isinstance(part, exp.Column)]
        present = (is_constant(value) and isinstance(value, exp.Literal | exp.Boolean)) or (
            isinstance(value, exp.Column) and scope.rows.never_null(value.name)
        )
        kind: Kind = "count"
        if found.distinct:
            proofs = [
                p for p in scope.rows.proofs if set(p.ids) <= set(ids) and (len(parts) == 1 or not p.padded)
            ]
            is_person = len(ids) == len(parts) and set(ids) <= scope.rows.per_person
            kind = "shared_values" if not proofs else "people" if is_person else "owned_values"
            if kind != "shared_values" and scope.rows.one_row_each and len(parts) == 1:
                kind = "count"
        if present and kind in ("count", "people"):
            return Statistic(
                kind, (self._operand(exp.true(), conditions),) if conditions else (), label=label
            )
        if isinstance(value, exp.Tuple):
            row = lower_row(scope, value)
            if conditions:
                (wanted,) = lower(scope, [cast(conditions[0], "BOOLEAN")])
                kept = exp.Case(ifs=[exp.If(this=column(wanted), true=column(row))])
                row = scope.define(kept, scope.context.columns[row])
            return Statistic(kind, (self._register(row),), label=label)
        (type_,) = scope.context.types([value])
        if kind == "count" and types.is_number(type_):
            # The same operand as a sum of it has, so that AVG can share both.
            return Statistic(kind, (self._number(value, type_, conditions),), label=label)
        return Statistic(kind, (self._operand(value, conditions),), label=label)

    def _operand(self, value: Expr, conditions: list[Expr]) -> Operand:
        return self._register(self._where(value, conditions))

    def _number(self, value: Expr, type_: str, conditions: list[Expr]) -> Operand:
        id_ = self._where(value, conditions)
        bounds = self.scope.context.columns[id_].bounds
        if type_ in types.TEMPORAL and isinstance(value.this, exp.Column):
            bounds = self.scope.context.columns[value.this.name].bounds
        size = types.digits(type_)
        quantum = 10.0 ** -size[1] if size else 0 if type_ in types.FLOATS else 1
        quantum = _DAY if type_ == "DATE" else 1e-6 if type_ in types.TEMPORAL else quantum
        return self._register(self._small(id_), quantum, bounds)

    def _where(self, value: Expr, conditions: list[Expr]) -> str:
        if conditions:
            value = exp.Case(ifs=[exp.If(this=all_of(c.copy() for c in conditions), true=value.copy())])
        return lower(self.scope, [value])[0]

    def _small(self, id_: str) -> str:
        """A number whose sums, and sums of squares, cannot overflow."""
        if types.sums_exactly(self.scope.context.type_of(id_)):
            return id_
        number = cast(column(id_), "DOUBLE")
        in_range = exp.LT(this=exp.Abs(this=number), expression=exp.Literal.number("1e100"))
        return self.scope.lower(exp.Case(ifs=[exp.If(this=in_range, true=number.copy())]))

    def _register(self, id_: str, quantum: float = 0, bounds: tuple[float, float] | None = None) -> Operand:
        exact = types.sums_exactly(self.scope.context.type_of(id_))
        name = self.operands[id_].name if id_ in self.operands else f"v{len(self.operands)}"
        self.operands[id_] = Operand(name, exact, quantum, bounds)
        return self.operands[id_]


def _as_number(value: Expr, type_: str) -> Expr:
    if type_ == "INTERVAL":
        # Intervals are compared and averaged with years of 360 days, but epoch() counts 365.25.
        surplus = exp.Year(this=value.copy()) * int(5.25 * _DAY)
        return exp.Sub(this=exp.TimeToUnix(this=value), expression=surplus)
    if type_ in types.TEMPORAL:
        return exp.TimeToUnix(this=value)
    return value if types.is_number(type_) else cast(value, "INTEGER")


def _unsupported(label: str) -> QueryRefused:
    return QueryRefused(
        f"{label[:80]} has no private form, since no noise here would hide one person's effect on it. Across people "
        "there are count, count(DISTINCT x), sum, avg, min, max, median, quantiles, variance, stddev, covariance, "
        "corr and the regr_ functions. For the commonest value, use GROUP BY x ORDER BY count(*) DESC LIMIT 1."
    )
