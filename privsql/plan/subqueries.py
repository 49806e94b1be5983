"""Turns the subqueries in an expression on private rows into columns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.constants import refuse_volatile
from privsql.plan.context import ColumnFacts, show
from privsql.plan.guard import common_type, guard_condition
from privsql.plan.joins import Equalities, across_people, after_the_key, same_person, share_a_key
from privsql.plan.ownership import Relation, Rows, public_input
from privsql.plan.relations import (
    Apply,
    Extend,
    Filter,
    Join,
    JoinKind,
    Node,
    free_ids,
    ids_in,
    outputs,
    reads,
)
from privsql.plan.scope import Scope, in_order
from privsql.sql.types import comparable
from privsql.trees import Expr, as_source, bare, cast, column, own_nodes, rewrite, select


def has_subquery(expression: Expr) -> bool:
    return any(isinstance(node, exp.Query) for node in own_nodes(expression))


def lower(scope: Scope, expressions: Sequence[Expr]) -> list[str]:
    """The ids of columns that hold these resolved expressions."""
    ids = {
        expression: scope.lower(without_subqueries(scope, expression)) for expression in in_order(expressions)
    }
    return [ids[bare(expression)] for expression in expressions]


def filter_rows(scope: Scope, conditions: Iterable[Expr]) -> None:
    for condition in conditions:
        if isinstance(condition, exp.In) and condition.args.get("query"):
            _keep_if_in(scope, condition)
        elif isinstance(condition, exp.Exists):
            _keep_if_exists(scope, condition.this, wanted=True)
        elif isinstance(condition, exp.Not) and isinstance(bare(condition.this), exp.Exists):
            _keep_if_exists(scope, bare(condition.this).this, wanted=False)
        else:
            scope.keep_if([without_subqueries(scope, condition)])


def without_subqueries(scope: Scope, expression: Expr) -> Expr:
    def as_column(node: Expr) -> Expr | None:
        if isinstance(node, exp.In) and node.args.get("query"):
            return column(_in(scope, node))
        if isinstance(node, exp.Exists):
            return column(_apply(scope, ColumnFacts("BOOLEAN"), _rows_if_any(scope, node.this)))
        if isinstance(node, exp.Any | exp.All) and has_subquery(node):
            raise QueryRefused(
                f"{node.key.upper()} (subquery) is not supported on protected rows, since no rule shows "
                "that it keeps people apart. Compare with the subquery's min() or max(), or use EXISTS."
            )
        return column(_scalar(scope, node)) if isinstance(node, exp.Query) else None

    return rewrite(expression, as_column) if has_subquery(expression) else expression


def _plan(scope: Scope, query: Expr) -> tuple[Relation | exp.Query, bool]:
    """The planned subquery, and whether it depends on the enclosing row."""
    context, query = scope.context, as_source(query.copy())
    if context.binds(select([exp.Star()], query.copy())):
        planned = scope.plan(context, query, None)
        if not isinstance(planned, Relation):
            refuse_volatile(context.complete(planned))
        return planned, False
    planned = scope.plan(context, query, scope)
    if not isinstance(planned, Relation):
        # It became a release by key; what remains is a public subquery that looks the key up.
        planned = scope.plan(context, planned, scope)
    assert isinstance(planned, Relation)
    return planned, True


def _apply(
    scope: Scope, facts: ColumnFacts, subquery: Relation, value: str | None = None, operand: str | None = None
) -> str:
    id_ = scope.context.new_id("subquery", facts)
    node = Apply(scope.rows.node, id_, subquery.rows.node, value, operand)
    # The engine runs a subquery once for all equal values, with the spelling of whichever row came first.
    if any(scope.context.type_of(read) == "INTERVAL" for read in reads(replace(node, operand=None))):
        raise QueryRefused(
            "A subquery cannot use an interval of the outer row: '30 days' and '1 month' are equal, so one "
            "person's spelling would serve for everybody. Pass a number instead, such as epoch(gap)."
        )
    scope.rows = replace(scope.rows, node=node, matches=(*scope.rows.matches, *subquery.rows.matches))
    return id_


def _rows_if_any(scope: Scope, query: Expr) -> Relation:
    planned, correlated = _plan(scope, query)
    if not isinstance(planned, Relation):
        planned = public_input(
            scope.context, select([], where=[exp.Exists(this=planned.unnest())]), "subquery"
        )
    elif not correlated:
        raise across_people(scope.rows, planned.rows)
    return planned


def _keep_if_exists(scope: Scope, query: Expr, wanted: bool) -> None:
    """As a semi or anti join where only the subquery's WHERE is correlated, which is several times quicker."""
    subquery = _rows_if_any(scope, query)
    node = subquery.rows.node
    while isinstance(node, Extend):
        node = node.child
    if isinstance(node, Filter) and not free_ids(node.child):
        own = tuple(condition for condition in node.conditions if ids_in(condition) <= outputs(node.child))
        on = tuple(condition for condition in node.conditions if condition not in own)
        _join(scope, "semi" if wanted else "anti", replace(subquery.rows, node=Filter(node.child, own)), on)
    else:
        found = column(_apply(scope, ColumnFacts("BOOLEAN"), subquery))
        scope.keep_if([found if wanted else exp.Not(this=found)])


def _join(scope: Scope, kind: JoinKind, rows: Rows, conditions: tuple[Expr, ...]) -> None:
    if share_a_key(scope.context, scope.rows, rows, conditions):
        person = column(str(scope.rows.person))
        conditions = tuple(
            after_the_key(c) if isinstance(c, exp.EQ) and c.this == person else c for c in conditions
        )
    node = Join(kind, scope.rows.node, rows.node, conditions)
    scope.rows = replace(scope.rows, node=node, matches=(*scope.rows.matches, *rows.matches))


def _scalar(scope: Scope, query: Expr) -> str:
    planned, correlated = _plan(scope, query)
    if not isinstance(planned, Relation):
        # Too many rows are an error in the public database, where that reveals nothing.
        planned = public_input(scope.context, select([as_source(planned)]), "subquery")
        (id_,) = planned.ids
        scope.advance(Join("inner", scope.rows.node, planned.rows.node, ()))
        scope.rows = replace(scope.rows, per_person=scope.rows.per_person | {id_})
        return id_
    if not correlated:
        raise across_people(scope.rows, planned.rows)
    if frozenset() not in planned.rows.unique:
        raise QueryRefused(
            f"The subquery {show(query)[:80]} could have several rows for some person, and the error would "
            "reveal that. Aggregate it with min() or max(), or end it with ORDER BY ... LIMIT 1."
        )
    return _apply(scope, scope.context.columns[planned.ids[0]], planned, planned.ids[0])


def _in_parts(scope: Scope, test: exp.In) -> tuple[list[str], Relation, bool]:
    planned, correlated = _plan(scope, test.args["query"])
    if not isinstance(planned, Relation):
        planned = public_input(scope.context, planned, "subquery")
    operands = lower(scope, test.this.expressions if isinstance(test.this, exp.Tuple) else [test.this])
    if len(operands) != len(planned.ids):
        raise QueryRefused(
            "IN needs as many values on its left as the subquery has columns. List them: (a, b) IN ..."
        )
    return operands, planned, correlated


def _matching(scope: Scope, operands: list[str], subquery: Relation, correlated: bool) -> tuple[Expr, ...]:
    """The conditions under which a row of the subquery matches the enclosing row."""
    pairs = zip(operands, subquery.ids, strict=True)
    equalities = [exp.EQ(this=column(a), expression=column(b)) for a, b in pairs]
    conditions = [term for equality in equalities for term in guard_condition(scope.context, equality)]
    if subquery.rows.person and not correlated:
        if not Equalities(scope.context, conditions, []).same_person(scope.rows, subquery.rows):
            raise across_people(scope.rows, subquery.rows)
        conditions.append(same_person(scope.rows.person, subquery.rows.person))
    return tuple(conditions)


def _keep_if_in(scope: Scope, test: exp.In) -> None:
    """IN as a filter, where NULL and FALSE come to the same."""
    operands, subquery, correlated = _in_parts(scope, test)
    conditions = _matching(scope, operands, subquery, correlated)
    if correlated:
        scope.keep_if([column(_any_match(scope, subquery, conditions))])
    else:
        _join(scope, "semi", subquery.rows, conditions)


def _any_match(scope: Scope, subquery: Relation, conditions: tuple[Expr, ...]) -> str:
    rows = replace(subquery.rows, node=Filter(subquery.rows.node, conditions))
    return _apply(scope, ColumnFacts("BOOLEAN"), Relation(rows, ()))


def _in(scope: Scope, test: exp.In) -> str:
    context = scope.context
    operands, subquery, correlated = _in_parts(scope, test)
    never_null = all(map(scope.rows.never_null, operands)) and all(
        map(subquery.rows.never_null, subquery.ids)
    )
    if never_null:
        return _any_match(scope, subquery, _matching(scope, operands, subquery, correlated))
    if len(operands) > 1 or (subquery.rows.person and not correlated):
        raise QueryRefused(
            f"{show(test)[:80]} can be NULL because of somebody else's row, so it can only be a plain filter "
            "in WHERE. Use [NOT] EXISTS (SELECT 1 FROM ... WHERE the two rows have the same key)."
        )
    (operand,), (value,) = operands, subquery.ids
    both = [context.type_of(operand), context.type_of(value)]
    if not comparable(*both):
        type_ = common_type(context, [t for t in both if t != "VARCHAR"])
        operand = scope.define(cast(column(operand), type_), ColumnFacts(type_))
        converted = context.new_id("e", ColumnFacts(type_))
        node: Node = Extend(subquery.rows.node, {converted: cast(column(value), type_)})
        subquery, value = Relation(replace(subquery.rows, node=node), ()), converted
    return _apply(scope, ColumnFacts("BOOLEAN"), subquery, value, operand)
