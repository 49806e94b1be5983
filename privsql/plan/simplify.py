"""Spells shorthand out, so that the guard has few forms to know and sees every comparison."""

import re

from sqlglot import exp

from privsql.plan.constants import is_constant
from privsql.plan.context import Context
from privsql.sql.trees import Expr, all_of, any_of, bare, operand


def simplify(context: Context, expression: Expr) -> Expr:
    root = exp.Paren(this=expression.copy())
    for node in reversed(list(root.this.walk())):
        if (longhand := _longhand(node)) is not None:
            context.spend(sum(1 for _ in longhand.walk()))
            node.replace(operand(longhand))
    result: Expr = root.this.pop()
    return result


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
