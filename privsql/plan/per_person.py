"""The clauses after WHERE, where they work on each person's rows alone and so stay exact and owned."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.calls import aggregates_in, read_call
from privsql.plan.constants import is_constant
from privsql.plan.context import show
from privsql.plan.exact import exact_aggregate
from privsql.plan.ownership import cannot_list
from privsql.plan.relations import Group, free_ids, ids_in, outputs
from privsql.plan.scope import Scope, in_order, plain_ids
from privsql.plan.shape import Shape
from privsql.plan.subqueries import filter_rows, lower
from privsql.plan.windows import add_windows
from privsql.trees import Expr, call, cast, column, own_nodes, terms


def is_per_person(scope: Scope, keys: Sequence[Expr]) -> bool:
    return scope.pinned or scope.rows.proves_person(plain_ids(keys))


def lower_keys(scope: Scope, keys: Sequence[Expr]) -> list[str]:
    ids = lower(scope, keys)
    for key, id_ in zip(keys, ids, strict=True):
        if scope.context.type_of(id_) == "INTERVAL":
            raise QueryRefused(
                f"{show(key)[:80]} is an interval, and equal intervals can be spelt differently, so one row "
                "could mark its group. Group by a number instead: date_diff('day', a, b)"
            )
    return ids


def group(scope: Scope, shape: Shape) -> Shape:
    """GROUP BY keys that prove one person."""
    context = scope.context
    keys = in_order(shape.keys)
    ids = lower_keys(scope, keys)
    found = in_order(aggregates_in(shape.after_grouping))
    own = outputs(scope.rows.node)
    if outer := [node for node in found if ids_in(node) and not ids_in(node) & own]:
        raise QueryRefused(
            f"{show(outer[0])[:80]} aggregates the enclosing query's rows from inside a subquery. Move it out."
        )
    exact = {node: exact_aggregate(scope, read_call(node)) for node in found}
    made = {node: aggregate.new_id(context, read_call(node).name) for node, aggregate in exact.items()}
    group_by(scope, ids, {made[node]: aggregate.aggregate for node, aggregate in exact.items()})
    results: dict[Expr, Expr] = {
        k: column(id_) for k, id_ in zip(keys, ids, strict=True) if not is_constant(k)
    }
    results |= {node: column(aggregate.result(scope, made[node])) for node, aggregate in exact.items()}
    shape = shape.replacing(results)
    filter_rows(scope, terms(shape.having))
    return shape


def group_by(scope: Scope, keys: Sequence[str], aggregates: dict[str, Expr]) -> None:
    rows = scope.rows
    inner = outputs(rows.node)
    if scope.pinned and not set(keys) <= inner:
        keys = [
            key if key in inner else scope.define(column(key), scope.context.columns[key]) for key in keys
        ]
        rows = scope.rows
    kept = tuple(dict.fromkeys((*keys, *scope.person)))
    gone = inner - set(kept)
    one_each = not scope.pinned and set(keys) <= rows.per_person
    per_person = (rows.per_person - gone) | (set(aggregates) if one_each else set())
    scope.single |= set(keys) <= rows.per_person | scope.tied
    scope.regroup(
        replace(
            rows,
            node=Group(rows.node, kept, aggregates),
            proofs=frozenset(proof for proof in rows.proofs if not gone & set(proof.ids)),
            unique=frozenset()
            if scope.pinned
            else frozenset([frozenset(keys), *(k for k in rows.unique if not k & gone)]),
            per_person=per_person,
            degree=0 if one_each else rows.degree,
        )
    )


def project(scope: Scope, shape: Shape) -> Shape:
    """Windows, QUALIFY, DISTINCT ON and the select list. Afterwards each item is a plain column."""
    ordered = bool(shape.distinct_on or shape.limit or shape.offset or shape.distinct)
    shape = shape if ordered else replace(shape, order=[])
    windows = in_order(n for e in shape.after_grouping for n in own_nodes(e) if isinstance(n, exp.Window))
    shape = shape.replacing(add_windows(scope, windows))
    filter_rows(scope, terms(shape.qualify))
    if shape.distinct_on:
        keep_ranks(scope, shape.distinct_on, shape.order, 0, 1)
    ids = lower(scope, shape.items)
    shape = shape.replacing(
        {item: column(id_) for item, id_ in zip(shape.items, ids, strict=True) if not is_constant(item)}
    )
    return replace(shape, items=[column(id_) for id_ in ids], having=None, qualify=None, distinct_on=[])


def limit(scope: Scope, shape: Shape) -> None:
    """LIMIT and OFFSET, which only a subquery on one person's rows may have."""
    if not (shape.limit or shape.offset):
        return
    if not scope.pinned:
        raise cannot_list(scope.context, scope.rows.name, limited=True)
    options = shape.limit.args.get("limit_options") if shape.limit else None
    written = [
        (c.expression or c.args.get("count") or exp.Literal.number(1)) if c else exp.Null()
        for c in (shape.offset, shape.limit)
    ]
    if (options and (options.args.get("percent") or options.args.get("with_ties"))) or any(
        n.find(exp.Column, exp.Query) for n in written
    ):
        raise QueryRefused("LIMIT and OFFSET on protected rows take plain numbers: LIMIT 1")
    skipped, count = scope.context.evaluate(cast(node.copy(), "BIGINT") for node in written)
    keep_ranks(scope, [], shape.order, int(skipped or 0), None if count is None else int(count))
    scope.single |= count in ("0", "1")


def keep_ranks(
    scope: Scope, partition: Sequence[Expr], order: Sequence[exp.Ordered], skipped: int, count: int | None
) -> None:
    window = exp.Window(
        this=call("row_number"),
        partition_by=[key.copy() for key in partition],
        order=exp.Order(expressions=[key.copy() for key in order]) if order else None,
    )
    rank = add_windows(scope, [window])[window]
    conditions: list[Expr] = [exp.GT(this=rank, expression=exp.Literal.number(skipped))]
    if count is not None:
        conditions.append(exp.LTE(this=rank.copy(), expression=exp.Literal.number(skipped + count)))
    scope.keep_if([rank.eq(skipped + 1)] if count == 1 else conditions)


def check_grouped(scope: Scope, ids: Sequence[str]) -> None:
    """Refuse a select list that reads what grouping has done away with."""
    own = {name.id for name in scope.names}
    if lost := (set(ids) | free_ids(scope.rows.node)) & own - outputs(scope.rows.node):
        raise not_grouped(column(min(lost)))


def not_grouped(node: Expr) -> QueryRefused:
    return QueryRefused(
        f"{show(node)} is used outside an aggregate in a form that GROUP BY does not list. "
        "Spell the expression the same way in both places, or group by its position."
    )
