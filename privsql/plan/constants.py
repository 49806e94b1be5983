"""Constants in expressions on private rows are computed in the public database, before any charge.

So a bad constant is an ordinary error, and any function may be used on constants.
"""

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.context import Context, show
from privsql.plan.model import MAX_TEXT
from privsql.sql.functions import CLOCKS, VOLATILE
from privsql.sql.types import constant, is_plain
from privsql.trees import Expr, bare, call, cast, function_name, rewrite

_VALUES = (exp.Func, exp.Binary, exp.Unary, exp.Predicate, exp.Interval, exp.AtTimeZone, exp.Bracket)
_STRINGS = (exp.ByteString, exp.UnicodeString, exp.National, exp.HexString, exp.BitString)


def is_constant(node: Expr) -> bool:
    return node.find(exp.Column) is None


def is_literal(node: Expr) -> bool:
    node = bare(node)
    number = node.this if isinstance(node, exp.Neg) else None
    return isinstance(node, exp.Literal | exp.Null | exp.Boolean) or (number is not None and number.is_number)


def volatile_part(node: Expr) -> Expr | None:
    parts = node.find_all(exp.Func, exp.TableSample)
    return next((p for p in parts if isinstance(p, exp.TableSample) or function_name(p) in VOLATILE), None)


def refuse_volatile(node: Expr) -> None:
    if part := volatile_part(node):
        raise QueryRefused(
            f"{show(part).strip()[:60]} gives another result each time, so it cannot meet protected rows. "
            "For a repeatable sample, filter on a hash: WHERE hash(id) % 10 = 0"
        )


def stop_the_clock(context: Context, tree: Expr) -> bool:
    """Put the present in place of any call that reads it, so that every statement and key sees one moment."""
    for node in reversed(list(tree.find_all(exp.Anonymous))):
        if function_name(node) == "age" and len(node.expressions) == 1:
            node.set("expressions", [exp.CurrentDate(), *node.expressions])
        elif function_name(node) == "ago" and len(node.expressions) == 1:
            node.replace(
                call("date_add", exp.CurrentTimestamp(), exp.Neg(this=cast(node.expressions[0], "INTERVAL")))
            )
    clocks = [node for node in tree.find_all(exp.Func) if function_name(node) in CLOCKS and is_constant(node)]
    for clock, text, type_ in zip(clocks, context.evaluate(clocks), context.types(clocks), strict=True):
        clock.replace(constant(text, type_))
    return bool(clocks)


def fold_constants(context: Context, expression: Expr) -> Expr:
    """`expression` with each constant part replaced by its value. Literals stay, as they adapt their type."""

    def foldable(node: Expr) -> bool:
        if isinstance(node, exp.If) and isinstance(node.parent, exp.Case):
            return False
        return isinstance(node, _VALUES + _STRINGS) and not is_literal(node) and is_constant(node)

    parts = [node for node in expression.walk(bfs=False, prune=foldable) if foldable(node)]
    if not parts:
        return expression
    for part in parts:
        refuse_volatile(part)
    types = context.types(parts)
    for part, type_ in zip(parts, types, strict=True):
        if not is_plain(type_):
            raise not_plain(part, type_)
    texts = context.evaluate(parts)
    if any(text and len(text) > MAX_TEXT for text in texts):
        raise QueryRefused(f"A constant is longer than the limit of {MAX_TEXT:,} characters. Shorten it.")
    values = map(constant, texts, types)
    return rewrite(expression, lambda node: next(values) if foldable(node) else None)


def not_plain(node: Expr, type_: str) -> QueryRefused:
    return QueryRefused(
        f"{show(node)[:80]} has the type {type_}, which cannot be used on protected rows without risking an "
        "error that reveals them. Use numbers, text, booleans, dates, times and intervals."
    )
