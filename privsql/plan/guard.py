"""Makes an expression on private rows total: whatever a row holds, it gives a value or NULL, never an error.

One TRY round the whole expression would not do. The optimizer uses a table's statistics to skip parts of
`a AND fails(b)`, so one person's extreme value could turn everybody's result from FALSE to NULL. Hence each
operation that can fail gets a TRY of its own, and whatever chooses between values (logic, comparisons, CASE)
sees only operands that are already guarded and explicitly cast.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from sqlglot import exp

from privsql.errors import DatabaseError, QueryRefused
from privsql.plan.constants import fold_constants, is_constant, not_plain
from privsql.plan.context import ColumnFacts, Context, show
from privsql.plan.simplify import simplify, without_backtracking
from privsql.sql import types
from privsql.sql.functions import arguments, varying_arguments
from privsql.sql.types import constant
from privsql.trees import NULL, Expr, all_of, any_of, bare, call, cast, column, operand, terms

MAX_WIDTH = 100
"""The longest text that an expression may build, counted in stored cells."""
_CELL = 256

COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ)
CHOICES = (exp.Coalesce, exp.Greatest, exp.Least)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg)
_LOGIC = (exp.And, exp.Or, exp.Not, exp.Is, exp.In, *COMPARISONS)
_SYNTAX = (exp.Var, exp.DataType, exp.DataTypeParam, exp.Identifier)
_SAMPLES = {"BOOLEAN": "true", "TIME": "01:02:03", "INTERVAL": "1 day", "UUID": "0" * 32}


@dataclass(frozen=True)
class Guarded:
    node: Expr
    type: str
    width: float = 0.25
    bounds: tuple[float, float] | None = None

    @property
    def facts(self) -> ColumnFacts:
        return ColumnFacts(self.type, self.width, self.bounds)


def guard(context: Context, expression: Expr) -> Guarded:
    """`expression` is resolved, and free of subqueries, aggregates and windows."""
    expression = bare(expression)
    if not isinstance(expression, exp.Column):
        expression = fold_constants(context, simplify(context, expression))
        _check_allowed(expression)
    builder = _Builder(context, expression)
    result = builder.build(expression)
    builder.try_out()
    return result


def guard_condition(context: Context, condition: Expr) -> list[Expr]:
    """The guarded terms that must all hold."""
    return terms(_as_type(guard(context, condition), "BOOLEAN").node)


def finite(value: Expr) -> Expr:
    """NaN and infinity become NULL, and -0.0 becomes 0.0, so that equal values have one spelling."""
    plain = exp.Add(this=operand(value.copy()), expression=exp.Literal.number(0))
    return exp.Case(ifs=[exp.If(this=call("isfinite", value), true=plain)])


def tie_breakers(context: Context, id_: str) -> list[Expr]:
    """What to sort by for an order in which no two different values tie, as '30 days' and '1 month' do."""
    return [column(id_), *([cast(column(id_), "VARCHAR")] if context.type_of(id_) == "INTERVAL" else [])]


def common_type(context: Context, of: Sequence[str]) -> str:
    known = sorted(set(of) - {NULL})
    if len(known) <= 1:
        return known[0] if known else NULL
    return context.types([call("coalesce", *(constant(None, type_) for type_ in known))])[0]


def _check_allowed(expression: Expr) -> None:
    for node in expression.walk(prune=lambda n: isinstance(n, exp.Column)):
        if isinstance(node, (exp.Column, exp.Paren, exp.If, *_LOGIC)) and not _odd_in(node):
            continue
        if is_constant(node):
            if not isinstance(node, (exp.Literal, exp.Null, exp.Boolean, exp.Neg, exp.Cast, *_SYNTAX)):
                raise _not_allowed(node.parent or node)
            continue
        varying = None if _odd_in(node) else varying_arguments(node)
        if varying is None:
            raise _not_allowed(node)
        for place, child in arguments(node):
            if place not in varying and not is_constant(child):
                raise QueryRefused(
                    f"In {show(node)[:80]}, {show(child)[:40]} must be a constant: taken from protected rows, "
                    "it could cause an error or much work for one person. Write a literal there."
                )


def _odd_in(node: Expr) -> bool:
    return isinstance(node, exp.In) and not node.expressions


def _not_allowed(node: Expr) -> QueryRefused:
    return QueryRefused(
        f"{show(node)[:80]} is not allowed on protected rows, since it could fail or do much work for one "
        "person. Use a function listed in docs/sql.md, or apply this one to the aggregated result."
    )


class _Builder:
    def __init__(self, context: Context, expression: Expr) -> None:
        self.context = context
        self.trials: list[Expr] = []
        """Constant expressions that must not fail."""
        untyped = (exp.Paren, exp.If, *_LOGIC, *_SYNTAX)
        typed = [
            node
            for node in expression.walk(prune=lambda n: is_constant(n) and not isinstance(n, untyped))
            if not isinstance(node, untyped)
        ]
        context.spend(sum(1 for node in typed for _ in node.walk()))
        self.types = dict(zip(map(id, typed), context.types(typed), strict=True))
        for node in typed:
            if not types.is_plain(self.types[id(node)]):
                raise not_plain(node, self.types[id(node)])

    def build(self, node: Expr) -> Guarded:
        node = bare(node)
        if isinstance(node, _LOGIC):
            return Guarded(self._logic(node), "BOOLEAN", bounds=(0, 1))
        if isinstance(node, _SYNTAX):
            raise _not_allowed(node)
        type_ = self.types[id(node)]
        if isinstance(node, exp.Column):
            facts = self.context.columns[node.name]
            return Guarded(node.copy(), type_, facts.width, facts.bounds)
        if is_constant(node):
            return _constant(node, type_)
        if isinstance(node, exp.Case):
            result = self._case(node, type_)
        elif isinstance(node, CHOICES):
            parts = [self._convert(self.build(child), type_) for child in node.iter_expressions()]
            result = _one_of(call(node.key, *(part.node for part in parts)), type_, parts)
        elif isinstance(node, exp.Cast):
            result = _as_type(self.build(node.this), type_)
        else:
            result = self._function(node, type_)
        if result.width > MAX_WIDTH:
            raise QueryRefused(
                f"{show(node)[:80]} could build text over {MAX_WIDTH} times the size of a stored value, which "
                "is much work for one person. Use shorter replacements and fewer concatenations."
            )
        return result

    def _logic(self, node: Expr) -> Expr:
        if isinstance(node, exp.And | exp.Or):
            connect = all_of if isinstance(node, exp.And) else any_of
            return connect([self._condition(term) for term in terms(node, type(node))])
        if isinstance(node, exp.Not):
            return exp.Not(this=operand(self._condition(node.this)))
        if isinstance(node, exp.Is):
            if not isinstance(node.expression, exp.Null | exp.Boolean):
                raise _not_allowed(node)
            tested = (
                self.build(node.this).node
                if isinstance(node.expression, exp.Null)
                else self._condition(node.this)
            )
            test = exp.Is(this=operand(tested), expression=node.expression.copy())
            return exp.Not(this=exp.Paren(this=test)) if node.args.get("negate") else test
        first, *others = [operand(part.node) for part in self._comparable(list(node.iter_expressions()))]
        if isinstance(node, exp.In):
            return exp.In(this=first, expressions=others)
        return type(node)(this=first, expression=others[0])

    def _condition(self, node: Expr) -> Expr:
        return self._convert(self.build(node), "BOOLEAN").node

    def _comparable(self, nodes: list[Expr]) -> list[Guarded]:
        parts = [self.build(node) for node in nodes]
        found = {part.type for part in parts if not part.node.is_string} - {NULL} or {"VARCHAR"}
        sizes = [size for size in map(types.digits, found) if size]
        fit = len(sizes) < 3 or max(size[0] for size in sizes) + max(size[1] for size in sizes) <= 38
        safe = fit and all(types.comparable(a, b) for a, b in combinations(found, 2))
        if safe and not any(part.node.is_string for part in parts):
            return parts
        # DuckDB compares text with anything else by reading the text as that type.
        target = common_type(self.context, sorted(found - {"VARCHAR"} or found))
        return [self._convert(part, target) for part in parts]

    def _convert(self, part: Guarded, type_: str) -> Guarded:
        if part.node.is_string and type_ != "VARCHAR":
            self.trials.append(exp.Cast(this=part.node.copy(), to=cast(exp.Null(), type_).args["to"]))
        return _as_type(part, type_)

    def _case(self, node: exp.Case, type_: str) -> Guarded:
        results = [self._convert(self.build(branch.args["true"]), type_) for branch in node.args["ifs"]]
        tests = [self._condition(branch.this) for branch in node.args["ifs"]]
        case = exp.Case(ifs=[exp.If(this=t, true=r.node) for t, r in zip(tests, results, strict=True)])
        if default := node.args.get("default"):
            results.append(self._convert(self.build(default), type_))
            case.set("default", results[-1].node)
        return _one_of(case, type_, results)

    def _function(self, node: Expr, type_: str) -> Guarded:
        guarded, trial = node.copy(), node.copy()
        parts = []
        children = (list(n.iter_expressions()) for n in (node, guarded, trial))
        for child, slot, trial_slot in zip(*children, strict=True):
            if isinstance(child, _SYNTAX):
                continue
            parts.append(part := self.build(child))
            if not is_constant(child):
                inner = part.node
                # Arithmetic gives NULL from NULL, so a run of it can share one TRY.
                if (
                    isinstance(node, _ARITHMETIC)
                    and isinstance(inner, exp.Try)
                    and isinstance(inner.this, _ARITHMETIC)
                ):
                    inner = inner.this
                slot.replace(exp.Paren(this=inner) if isinstance(node, exp.Interval) else operand(inner))
                trial_slot.replace(exp.Paren(this=_sample(part.type)))
        if isinstance(guarded, exp.Like | exp.ILike):
            guarded = without_backtracking(guarded)
        elif not isinstance(node, _ARITHMETIC):
            # TRY lets some errors through, such as a unit that does not fit the type. Those depend on the
            # types and constants alone, so one call on made-up values finds them.
            reads_text = any(part.type == "VARCHAR" and not is_constant(part.node) for part in parts)
            self.trials.append(exp.Try(this=trial) if reads_text else trial)
        return Guarded(exp.Try(this=guarded), type_, _width(node, parts) if type_ == "VARCHAR" else 0.25)

    def try_out(self) -> None:
        try:
            self.context.evaluate(self.trials)
        except DatabaseError as error:
            raise type(error)(f"{error} (found by trying the query's constants and units)") from None


def _constant(node: Expr, type_: str) -> Guarded:
    literal = node.find(exp.Literal, exp.Boolean)
    bounds = None
    if isinstance(literal, exp.Boolean) or type_ == "BOOLEAN":
        bounds = (0.0, 1.0)
    elif literal is not None and types.is_number(type_):
        value = float(literal.name) * (-1 if isinstance(node, exp.Neg) else 1)
        bounds = (value, value) if abs(value) < 1e100 else None
    return Guarded(node.copy(), type_, len(literal.name) / _CELL if literal else 0, bounds)


def _as_type(part: Guarded, type_: str) -> Guarded:
    if part.type == type_:
        return part
    if (part.type, type_) == ("TIMESTAMP_MS", "TIMESTAMP_S"):
        # The optimizer fails on this cast where a column holds nothing but infinity.
        part = _as_type(part, "TIMESTAMP")
    widens = part.type in {"BOOLEAN", *types.INTEGERS} or (types.is_number(part.type) and type_ == "DOUBLE")
    bounds = part.bounds if types.is_number(type_) and (widens or is_constant(part.node)) else None
    return Guarded(cast(part.node, type_), type_, part.width, bounds)


def _one_of(node: Expr, type_: str, choices: list[Guarded]) -> Guarded:
    values = [c for c in choices if not (is_constant(c.node) and c.node.find(exp.Null))]
    known = [c.bounds for c in values if c.bounds]
    bounds = (
        (min(b[0] for b in known), max(b[1] for b in known)) if known and len(known) == len(values) else None
    )
    return Guarded(node, type_, max(choice.width for choice in choices), bounds)


def _sample(type_: str) -> Expr:
    return constant("2001-02-03" if type_ in types.INSTANTS else _SAMPLES.get(type_, "2"), type_)


def _width(node: Expr, parts: list[Guarded]) -> float:
    total = sum(part.width for part in parts)
    if isinstance(node, exp.Replace | exp.RegexpReplace):
        replacement = (node.args.get("replacement") or exp.Null()).find(exp.Literal)
        return total * (1 + len(replacement.name if replacement else ""))
    if isinstance(node, exp.Pad):
        length = next((part.bounds[1] for part in parts[1:] if part.bounds), float("inf"))
        return total + abs(length) / _CELL
    if isinstance(node, exp.ConcatWs):
        return total + parts[0].width * len(parts)
    return total
