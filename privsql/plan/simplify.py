"""Spells shorthand out, so that the guard has few forms to know and sees every comparison."""

import re

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.constants import is_constant
from privsql.plan.context import Context, show
from privsql.trees import Expr, all_of, any_of, bare, function_name, operand

_COMPARING = (
    exp.EQ,
    exp.NEQ,
    exp.LT,
    exp.LTE,
    exp.GT,
    exp.GTE,
    exp.NullSafeEQ,
    exp.NullSafeNEQ,
    exp.In,
    exp.Between,
)
_CHOOSING = (exp.And, exp.Or, exp.Is, exp.Case, exp.If, exp.Coalesce, exp.Greatest, exp.Least, exp.Nullif)
_ABSORBING = (
    *_CHOOSING,
    exp.NullSafeEQ,
    exp.NullSafeNEQ,
    exp.In,
    exp.Between,
    exp.Tuple,
    exp.Concat,
    exp.ConcatWs,
)
"""These can give a value where an operand is NULL."""


def simplify(context: Context, expression: Expr) -> Expr:
    for attempt in expression.find_all(exp.Try):
        _check_try(context, attempt)
    root = exp.Paren(this=expression.copy())
    for node in reversed(list(root.this.walk())):
        if (longhand := _longhand(node)) is not None:
            context.spend(sum(1 for _ in longhand.walk()))
            node.replace(operand(longhand))
    result: Expr = root.this.pop()
    return result


def _check_try(context: Context, attempt: exp.Try) -> None:
    """The guard makes each failing operation NULL by itself. That is TRY's meaning only if the NULL gets to the top."""
    for node in attempt.this.walk(prune=lambda part: isinstance(part, exp.Try)):
        if isinstance(node, _ABSORBING) or function_name(node) == "hash":
            # A NULL in these places is the node's result.
            passed = {"true", "false", "default", "ifs"}
            passed |= {"this"} if isinstance(node, exp.In | exp.Between | exp.Nullif) else set()
            tested = (part for part in node.iter_expressions() if part.arg_key not in passed)
            if any(_can_fail(context, part) for part in tested):
                raise QueryRefused(
                    f"In {show(attempt)[:80]}, a part that fails would be NULL by itself, and the rest would still "
                    "give a value. Put TRY round that part alone: coalesce(TRY(CAST(s AS INTEGER)), 0)"
                )


def _can_fail(context: Context, node: Expr) -> bool:
    if isinstance(node, exp.Column | exp.Try) or is_constant(node):
        return False
    parts = list(node.iter_expressions())
    if isinstance(node, _COMPARING) and not node.find(exp.Tuple):
        # Text is compared with anything else by a cast.
        kinds = dict(zip(parts, context.types(parts), strict=True))
        texts = [part for part, type_ in kinds.items() if type_ == "VARCHAR"]
        if len(texts) < len(kinds) and not all(map(is_constant, texts)):
            return True
    total = isinstance(node, (*_COMPARING, *_ABSORBING, exp.Not, exp.Paren, exp.TryCast))
    return not total or any(_can_fail(context, part) for part in parts)


def _longhand(node: Expr) -> Expr | None:
    match node:
        case exp.Between():
            ends = [(node.args["low"], node.args["high"])]
            ends += [ends[0][::-1]] * bool(node.args.get("symmetric"))
            return any_of(
                all_of([_compare(exp.GTE, node.this, low), _compare(exp.LTE, node.this, high)])
                for low, high in ends
            )
        case exp.In() if isinstance(node.this, exp.Tuple) or not all(map(is_constant, node.expressions)):
            return (
                any_of(_equal(node.this, choice) for choice in node.expressions) if node.expressions else None
            )
        case exp.EQ() if isinstance(node.this, exp.Tuple):
            return _equal(node.this, node.expression)
        case exp.Nullif():
            test = exp.If(this=_equal(node.this, node.expression), true=exp.Null())
            return exp.Case(ifs=[test], default=node.this.copy())
        case exp.If() if not isinstance(node.parent, exp.Case):
            return exp.Case(
                ifs=[exp.If(this=node.this, true=node.args["true"])], default=node.args.get("false")
            )
        case exp.Case() if node.this:
            ifs = [exp.If(this=_equal(node.this, i.this), true=i.args["true"]) for i in node.args["ifs"]]
            return exp.Case(ifs=ifs, default=node.args.get("default"))
        case exp.Try() if not is_constant(node):
            return exp.Paren(this=node.this)
    return None


def _compare(comparison: type[exp.Binary], left: Expr, right: Expr) -> Expr:
    return comparison(this=operand(left.copy()), expression=operand(right.copy()))


def _equal(left: Expr, right: Expr) -> Expr:
    if isinstance(left, exp.Tuple) and isinstance(right, exp.Tuple):
        # Inside a row, DuckDB takes NULL to equal NULL.
        pairs = zip(left.expressions, right.expressions, strict=False)
        return all_of(_compare(exp.NullSafeEQ, one, other) for one, other in pairs)
    return _compare(exp.EQ, left, right)


def without_backtracking(node: exp.Like | exp.ILike) -> Expr:
    """DuckDB matches some patterns in exponential time, and regular expressions always in linear time."""
    text = bare(node.expression).find(exp.Literal)
    pattern = text.name if text else ""
    if "%" not in pattern.strip("%") or ("_" not in pattern and isinstance(node, exp.Like)):
        return node
    wildcards = {"%": ".*", "_": "."}
    body = "".join(wildcards.get(c) or (c if re.match(r"\w", c) else f"\\x{{{ord(c):x}}}") for c in pattern)
    flags = "(?is)" if isinstance(node, exp.ILike) else "(?s)"
    test = exp.RegexpFullMatch(this=node.this, expression=exp.Literal.string(flags + body))
    return exp.Not(this=test) if node.args.get("negate") else test
