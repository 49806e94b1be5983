"""Labels a query bottom-up: each relation is public or owned, and the result must be public."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from privsql.engines.protocol import Schema
from privsql.engines.public import PublicDatabase
from privsql.errors import ProgrammingError, QueryRefused
from privsql.plan import per_person, unions
from privsql.plan.constants import stop_the_clock, volatile_part
from privsql.plan.context import Context
from privsql.plan.free import declared_values, returns_no_row
from privsql.plan.model import IN_RATIO, PREPARES, Plan
from privsql.plan.ownership import Relation, cannot_list, scan
from privsql.plan.releases import release_select
from privsql.plan.scope import PublicScope, Scope, plain_ids
from privsql.plan.shape import Shape, unsupported_clause, unsupported_modifier
from privsql.plan.sources import Correlation, from_items, lateral, plan_rows, renamed, unmatched_rows
from privsql.policy import Policy
from privsql.sql.matrices import ZERO_IF_EXACT
from privsql.sql.parse import sqlglot_errors
from privsql.trees import Expr, function_name, own_nodes, select, table, to_sql

MAX_RELEASES = 64


def plan(tree: exp.Query, policy: Policy, schemas: Mapping[str, Schema], public: PublicDatabase) -> Plan:
    """`tree` has passed `check_query`, and is used up. `schemas` holds the tables that the analyst may use."""
    context = Context(policy, schemas, public)
    tables = tuple(sorted({node.name for node in tree.find_all(exp.Table)} & schemas.keys()))
    public.declare(tables)
    with sqlglot_errors():
        sql = to_sql(tree)
    columns = public.describe(sql)
    if returns_no_row(context, tree):
        for_now = stop_the_clock(context, tree.copy())
        return Plan((), to_sql(select([exp.Star()], tree).limit(0)), columns, (), varies=for_now)
    if not any(map(context.is_protected, tables)):
        _refuse_stray_margins(tree)
        return Plan((), sql, columns, tables)
    if declared := declared_values(context, tree):
        return Plan((), to_sql(declared[0]), columns, (), (declared[1],))

    varies = stop_the_clock(context, tree) or volatile_part(tree) is not None
    for query in list(tree.find_all(exp.Select)):
        _drop_leading_brackets(query)
    for with_ in list(tree.find_all(exp.With)):
        context.ctes |= {cte.alias: cte for cte in with_.pop().expressions}
    if not all(context.binds(select([exp.Star()], table(name))) for name in context.ctes):
        raise unsupported_clause("A WITH that refers to an enclosing query")
    outer = _public(context, _query(context, tree, None))
    _refuse_stray_margins(context.complete(outer))
    if context.reads_protected(outer):
        raise unsupported_clause("A subquery in this place")
    try:
        result = context.describe(outer)
    except ProgrammingError as error:
        raise QueryRefused(
            f"This query cannot be computed from its noisy aggregates ({error}). Aggregate in a subquery, "
            "give each column an alias, and do the rest outside it."
        ) from None

    wanted = set(context.tables_in(outer))
    for release in reversed(context.releases.values()):
        wanted |= set(release.reads) if release.name in wanted else set()
    releases = tuple(release for release in context.releases.values() if release.name in wanted)
    if len(releases) > MAX_RELEASES:
        raise QueryRefused(
            f"The query aggregates protected rows in more than {MAX_RELEASES} places. Split it."
        )
    typed = tuple((name, type_) for (name, _), (_, type_) in zip(columns, result, strict=True))
    by_period = tuple(context.by_period[r.name] for r in releases if r.name in context.by_period)
    return Plan(
        releases,
        to_sql(context.complete(outer)),
        typed,
        tuple(sorted(wanted & schemas.keys())),
        varies=varies,
        by_period=by_period if len(by_period) == len(releases) else (),
    )


def _drop_leading_brackets(query: exp.Select) -> None:
    """Query builders write `FROM (a JOIN b ON ...) JOIN c ON ...`, which means the same without the brackets."""
    while (items := from_items(query)) and isinstance(first := items[0], exp.Subquery):
        inner = first.this
        if not inner.args.get("joins") or isinstance(inner, exp.Select) or _modifiers(first):
            return
        query.set("joins", [*inner.args.pop("joins"), *(query.args.get("joins") or [])])
        first.replace(inner)


def _modifiers(node: Expr) -> set[str]:
    return {name for name, value in node.args.items() if value and name != "this"}


def _query(context: Context, node: Expr, parent: Scope | PublicScope | None) -> exp.Query | Relation:
    """A `parent` that is a Scope means that the query is correlated with a private row."""
    context.spend(100)
    if isinstance(node, exp.Query) and not isinstance(parent, Scope) and not context.reads_protected(node):
        return node.copy()
    if isinstance(node, exp.Subquery):
        inner = _query(context, node.this, parent)
        if isinstance(inner, Relation):
            _refuse_modifiers(context, node, inner)
            return inner
        wrapped = node.copy()
        wrapped.set("this", inner)
        return wrapped
    if isinstance(node, exp.SetOperation) and not isinstance(parent, Scope):
        return _set_operation(context, node, parent)
    if isinstance(node, exp.Select):
        return _select(context, node, [_source(context, item) for item in from_items(node)], parent)
    if isinstance(node, exp.SetOperation):
        raise unsupported_clause("A correlated UNION")
    raise unsupported_modifier("joins" if node.args.get("joins") else "pivots")


def _source(context: Context, item: Expr) -> Expr | Relation:
    """A FROM item: owned, or public and free of protected tables."""
    if not context.reads_protected(item):
        return item.copy()
    if isinstance(item, exp.Subquery):
        planned = _query(context, item, None)
        return renamed(planned, item.alias_column_names) if isinstance(planned, Relation) else planned
    if not (isinstance(item, exp.Table) and isinstance(item.this, exp.Identifier)):
        raise lateral()
    relation = scan(context, item.name) if context.is_protected(item.name) else _cte(context, item.name)
    if isinstance(relation, Relation):
        _refuse_modifiers(context, item, relation)
        return renamed(relation, item.alias_column_names)
    noisy = item.copy()
    noisy.set("this", exp.to_identifier(relation))
    return noisy


def _cte(context: Context, name: str) -> Relation | str:
    """An owned CTE is planned afresh at each use. A public one is planned once, and its new name given."""
    noisy = f"{name}_noisy"
    if noisy not in context.ctes:
        if context.is_recursive(name):
            raise unsupported_clause("WITH RECURSIVE")
        cte = context.ctes[name].copy()
        planned = _query(context, cte.this, None)
        if isinstance(planned, Relation):
            return renamed(planned, cte.alias_column_names)
        cte.set("this", planned)
        cte.args["alias"].set("this", exp.to_identifier(noisy))
        context.ctes[noisy] = cte
    return noisy


def _select(
    context: Context,
    query: exp.Select,
    sources: Sequence[Expr | Relation],
    parent: Scope | PublicScope | None,
) -> exp.Query | Relation:
    if not isinstance(parent, Scope) and not any(isinstance(source, Relation) for source in sources):
        query = query.copy()
        for item, source in zip(from_items(query), sources, strict=True):
            item.replace(source)
        return _with_public_subqueries(context, query, parent)
    scope = Scope(context, parent, _query)
    scope.prepares, scope.in_ratio = (bool(query.meta.get(mark)) for mark in (PREPARES, IN_RATIO))
    shape, correlations = plan_rows(scope, query, sources)
    if shape.grouping and (len(shape.grouping) > 1 or not per_person.is_per_person(scope, shape.keys)):
        return _release(scope, shape, correlations)
    if scope.spine:
        if shape.grouping or shape.qualify or not shape.distinct:
            raise unmatched_rows(scope.rows.name)
        return _release_distinct(scope, shape)
    if shape.grouping:
        shape = per_person.group(scope, shape)
    shape = per_person.project(scope, shape)
    ids = plain_ids(shape.items)
    per_person.check_grouped(scope, ids)
    if shape.distinct:
        if not per_person.is_per_person(scope, shape.items):
            return _release_distinct(scope, shape)
        per_person.group_by(scope, per_person.lower_keys(scope, shape.items), {})
    per_person.limit(scope, shape)
    rows = (
        replace(scope.rows, unique=frozenset([frozenset()])) if scope.pinned and scope.single else scope.rows
    )
    return Relation(rows, tuple(zip(shape.names, ids, strict=True)))


def _release(scope: Scope, shape: Shape, correlations: Sequence[Correlation]) -> exp.Select:
    query = release_select(scope, shape, correlations)
    parent = scope.parent
    return query if isinstance(parent, Scope) else _with_public_subqueries(scope.context, query, parent)


def _release_distinct(scope: Scope, shape: Shape) -> exp.Select:
    return _release(scope, replace(shape, grouping=[shape.items], distinct=False), [])


def _with_public_subqueries(context: Context, query: exp.Select, parent: PublicScope | None) -> exp.Select:
    """Plans, in place, the subqueries in the clauses of a SELECT whose FROM is already public."""

    def plan_within(parts: Sequence[Expr], scope: PublicScope) -> None:
        for node in [node for part in parts for node in own_nodes(part) if isinstance(node, exp.Query)]:
            if context.reads_protected(node):
                node.replace(_public(context, _query(context, node.copy(), scope)))

    conditions = [join.args["on"] for join in query.args.get("joins") or [] if join.args.get("on")]
    plan_within(conditions, PublicScope(context, None, None))
    clauses = [part for part in query.iter_expressions() if not isinstance(part, exp.From | exp.Join)]
    if any(map(context.reads_protected, clauses)):
        plan_within(clauses, PublicScope(context, query, parent))
    return query


def _set_operation(
    context: Context, node: exp.SetOperation, parent: PublicScope | None
) -> exp.Query | Relation:
    node = node.copy()
    distinct_union = isinstance(node, exp.Union) and node.args.get("distinct")
    if distinct_union and isinstance(node.this, exp.Union):
        # The last DISTINCT does the work of the earlier ones, which alone would each be a release.
        chain: Expr = node.this
        while isinstance(chain, exp.Union):
            chain.set("distinct", False)
            chain = chain.this
    left, right = (_query(context, side, parent) for side in (node.this, node.expression))
    if not isinstance(left, Relation) or not isinstance(right, Relation):
        for name, side in (("this", left), ("expression", right)):
            if isinstance(side, Relation) and distinct_union:
                side = _select_all(context, side, distinct=exp.Distinct())
            node.set(name, _public(context, side))
        return node
    if node.args.get("by_name"):
        raise unsupported_clause("BY NAME")
    if isinstance(node, exp.Union):
        rows = unions.union_all(context, left, right)
    else:
        rows = unions.compare_sets(Scope(context, None, _query), node, left, right)
    endings = {name: node.args.get(name) for name in ("order", "limit", "offset")}
    return _select_all(context, rows, distinct=exp.Distinct() if distinct_union else None, **endings)


def _select_all(context: Context, rows: Relation, **clauses: Expr | None) -> exp.Query | Relation:
    query = select([exp.Star()], exp.Subquery(this=exp.select("1")))
    for name, value in clauses.items():
        query.set(name, value)
    return _select(context, query, [renamed(rows, [])], None)


def _public(context: Context, planned: exp.Query | Relation) -> exp.Query:
    if isinstance(planned, Relation):
        raise cannot_list(context, planned.rows.name)
    return planned


def _refuse_modifiers(context: Context, node: Expr, relation: Relation) -> None:
    if _modifiers(node) & {"limit", "offset"}:
        raise cannot_list(context, relation.rows.name, limited=True)
    if others := _modifiers(node) - {"alias", "order"}:
        raise unsupported_modifier(min(others))


def _refuse_stray_margins(query: Expr) -> None:
    for node in query.find_all(exp.Anonymous):
        if function_name(node) == "margin" and not node.meta.get(ZERO_IF_EXACT):
            raise QueryRefused(
                "margin() takes one aggregate of protected rows, since nothing else has noise of its own. Put it in "
                "the SELECT that computes the aggregate: SELECT sum(x), margin(sum(x)) FROM t"
            )
