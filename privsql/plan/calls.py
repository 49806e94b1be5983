"""Finds aggregate calls, and takes them apart."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlglot import exp

from privsql.sql.functions import AGGREGATES
from privsql.trees import Expr, function_name

_MODIFIERS = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)

_SYNONYMS = {
    **dict.fromkeys(["mean", "favg"], "avg"),
    **dict.fromkeys(["fsum", "kahan_sum", "sumkahan"], "sum"),
    **dict.fromkeys(["quantile", "percentile_disc", "approx_quantile"], "quantile_disc"),
    **dict.fromkeys(["argmax", "max_by"], "arg_max"),
    **dict.fromkeys(["argmin", "min_by"], "arg_min"),
    "percentile_cont": "quantile_cont",
    "count_star": "count",
    "countif": "count_if",
    "stddev": "stddev_samp",
    "variance": "var_samp",
    "variance_pop": "var_pop",
    "logical_and": "bool_and",
    "logical_or": "bool_or",
    "arbitrary": "first",
    "rank_dense": "dense_rank",
}


@dataclass(frozen=True)
class Call:
    name: str
    """DuckDB's main name for the function."""
    arguments: list[Expr]
    distinct: bool
    filter: Expr | None
    order: list[exp.Ordered]
    ignore_nulls: bool


def is_aggregate(node: Expr) -> bool:
    """Whether `node` is an aggregate call, with or without its modifiers, and not a window's function."""
    core = outermost = node
    while isinstance(core, _MODIFIERS):
        core = core.this
    if not isinstance(core, exp.AggFunc) and function_name(core) not in AGGREGATES:
        return False
    while outermost.arg_key == "this" and isinstance(outermost.parent, _MODIFIERS):
        outermost = outermost.parent
    return not (outermost.arg_key == "this" and isinstance(outermost.parent, exp.Window))


def aggregates_in(expressions: Iterable[Expr]) -> list[Expr]:
    def is_leaf(node: Expr) -> bool:
        return isinstance(node, exp.Query) or is_aggregate(node)

    return [
        node for expression in expressions for node in expression.walk(prune=is_leaf) if is_aggregate(node)
    ]


def read_call(node: Expr) -> Call:
    node = node.copy()
    condition, order, ignore_nulls, within = None, [], False, False
    while isinstance(node, _MODIFIERS):
        if isinstance(node, exp.Filter):
            condition = node.expression.this
        elif isinstance(node, exp.WithinGroup):
            order, within = node.expression.expressions, True
        ignore_nulls |= isinstance(node, exp.IgnoreNulls)
        node = node.this
    places = ["expressions"] if isinstance(node, exp.Anonymous) else list(node.arg_types)
    written = [child for place in places for child in node.iter_expressions() if child.arg_key == place]
    arguments: list[Expr] = []
    distinct = False
    for argument in written:
        while isinstance(argument, exp.Order | exp.IgnoreNulls | exp.RespectNulls):
            order = argument.expressions or order
            ignore_nulls |= isinstance(argument, exp.IgnoreNulls)
            argument = argument.this
        distinct |= isinstance(argument, exp.Distinct)
        arguments += argument.expressions if isinstance(argument, exp.Distinct) else [argument]
    name = function_name(node)
    if name in ("approx_distinct", "approx_count_distinct"):
        name, distinct = "count", True
    name = _SYNONYMS.get(name, name)
    if within:
        arguments = [order[0].this, *arguments]
    if name == "count":
        arguments = [a for a in arguments if not (isinstance(a, exp.Star) and not any(a.args.values()))]
    return Call(name, arguments, distinct, condition, order, ignore_nulls)
