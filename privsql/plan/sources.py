"""Plans the FROM and WHERE clauses of a SELECT that meets private rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.constants import refuse_volatile
from privsql.plan.context import Context, show
from privsql.plan.guard import COMPARISONS, guard, guard_condition
from privsql.plan.joins import Item, across_people, equated_columns, join, join_nodes, prove_one_person
from privsql.plan.ownership import Relation, public_input, scan
from privsql.plan.relations import JoinKind, ids_in, outputs
from privsql.plan.scope import Name, Scope, in_order
from privsql.plan.shape import Shape, read_shape, unsupported_clause
from privsql.plan.subqueries import filter_rows, has_subquery
from privsql.sql.types import constant
from privsql.trees import Expr, bare, clause, column, rewrite, terms

MAX_RELATIONS = 32

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg)
_STRICT = (*_ARITHMETIC, exp.Paren, exp.Cast, exp.Not, exp.Like, *COMPARISONS[:6])
"""Each gives NULL if any operand is NULL."""


@dataclass(frozen=True)
class Correlation:
    """An equality between an aggregate subquery's own rows and the enclosing query."""

    inner: Expr
    outer: Expr
    outer_as_written: Expr


def from_items(query: exp.Select) -> list[Expr]:
    first = [query.args["from_"].this] if query.args.get("from_") else []
    return [*first, *(entry.this for entry in query.args.get("joins") or [])]


def plan_rows(
    scope: Scope, query: exp.Select, sources: Sequence[Expr | Relation]
) -> tuple[Shape, list[Correlation]]:
    """Set `scope.rows` to the rows that pass WHERE. `sources` holds FROM's items, already planned."""
    context = scope.context
    items, on = _read_from(scope, query, sources)
    shape = read_shape(scope, query)
    written = {scope.resolve(term): term for term in terms(clause(query, "where"))}
    items, conditions = _inner_where_matched(context, items, [*on, *written])
    outer = scope.parent.rows if isinstance(scope.parent, Scope) else None
    first = next((n for n, item in enumerate(items) if item.rows.person), 0)
    if items[first].kind != "inner" and outer is None:
        _set_spine(scope, items, first, conditions)
        conditions += items[first].conditions
        items[first] = Item(items[first].rows)
    items = [_guarded(context, item) for item in items]
    conditions = in_order(term for c in conditions for term in (*terms(c), *_in_every_branch(c)))
    guarded = {c: guard_condition(context, c) for c in conditions if not has_subquery(c)}
    scope.pinned = prove_one_person(context, items, [*chain(*guarded.values())], outer)

    own = set().union(*(outputs(item.rows.node) for item in items))
    correlations = []
    for condition in [] if scope.pinned else [c for c in guarded if not ids_in(c) <= own]:
        correlation = _correlation(condition, written.get(condition), own)
        if correlation is None or scope.spine:
            raise across_people(outer, items[first].rows) if outer else _bad_correlation(condition)
        correlations.append(correlation)
        del guarded[condition]
    one_group = len(shape.grouping or []) == 1 and set(shape.keys) <= {c.inner for c in correlations}
    if correlations and not one_group:
        tie = correlations[0].inner.eq(correlations[0].outer)
        raise across_people(outer, items[first].rows) if outer else _bad_correlation(tie)

    plain = [*chain(*guarded.values())]
    pairs = (equated_columns(context, condition) or () for condition in plain)
    scope.tied = {id_ for pair in pairs if not own.issuperset(pair) for id_ in pair}
    scope.rows, scope.single = join(context, items, plain, outer if scope.pinned else None)
    scope.single |= not sources
    filter_rows(scope, [condition for condition in conditions if has_subquery(condition)])
    return shape, correlations


def _inner_where_matched(
    context: Context, items: list[Item], conditions: list[Expr]
) -> tuple[list[Item], list[Expr]]:
    """A left join is an inner one if some condition fails wherever it did not match."""
    for n, item in reversed(list(enumerate(items))):
        if item.kind == "left" and _rejects(context, conditions, outputs(item.rows.node)):
            items[n] = Item(item.rows)
            conditions += item.conditions
    return items, conditions


def _rejects(context: Context, conditions: Iterable[Expr], nulls: set[str]) -> bool:
    return any(is_null_without(context, condition, nulls, or_false=True) for condition in conditions)


def _guarded(context: Context, item: Item) -> Item:
    if any(map(has_subquery, item.conditions)):
        raise QueryRefused(
            "The ON clause of an outer join on protected rows cannot hold a subquery, since it would run for "
            "each pair of rows. Filter that side in a subquery or CTE of its own, and join to that."
        )
    return replace(item, conditions=tuple(t for c in item.conditions for t in guard_condition(context, c)))


def is_null_without(context: Context, expression: Expr, ids: set[str], *, or_false: bool = False) -> bool:
    """Whether the expression is surely NULL, or with `or_false` not true, where all of these columns are NULL."""
    read = ids_in(expression)
    if not read & ids or isinstance(expression, exp.Tuple):
        return False
    if read <= ids and not has_subquery(expression):

        def null(node: Expr) -> Expr | None:
            return constant(None, context.type_of(node.name)) if isinstance(node, exp.Column) else None

        (value,) = context.evaluate([rewrite(guard(context, expression).node, null)])
        return value is None or (or_false and value == "false")
    if isinstance(expression, exp.In | exp.Between) and not expression.args.get("query"):
        return is_null_without(context, expression.this, ids)
    return isinstance(expression, _STRICT) and any(
        is_null_without(context, child, ids) for child in expression.iter_expressions()
    )


def _read_from(
    scope: Scope, query: exp.Select, sources: Sequence[Expr | Relation]
) -> tuple[list[Item], list[Expr]]:
    """Fills in the scope's names. Gives the items, not yet guarded, and the conditions of the inner joins."""
    if len(sources) > MAX_RELATIONS:
        raise QueryRefused(
            f"A FROM clause on protected rows can join at most {MAX_RELATIONS} relations. Split it."
        )
    if not sources:
        return [Item(_as_relation(scope.context, exp.select("1").subquery()).rows)], []
    items: list[Item] = []
    conditions: list[Expr] = []
    start = 0
    links = [exp.Join(), *(query.args.get("joins") or [])]
    for link, written, source in zip(links, from_items(query), sources, strict=True):
        relation = source if isinstance(source, Relation) else _as_relation(scope.context, source)
        table = written.alias_or_name.lower()
        names = [Name(table, name, id_) for name, id_ in relation.columns]
        # A comma binds more loosely than JOIN, so USING looks no further back than the last one.
        start = start if any(value for key, value in link.args.items() if key != "this") else len(scope.names)
        kind = _join_kind(link, len(items))
        on = _match_using(scope.names, start, names, link)
        visible = list(scope.names)
        scope.names += names
        on += terms(scope.resolve(link.args["on"])) if link.args.get("on") else []
        if kind in ("semi", "anti"):
            scope.names = visible
        rows = relation.rows
        if kind == "inner":
            items.append(Item(rows))
            conditions += on
        elif link.side == "RIGHT":
            items = [Item(rows), Item(items[0].rows, "left", tuple(on))]
        else:
            items.append(Item(rows, kind, tuple(on)))
    return items, conditions


def _as_relation(context: Context, source: Expr) -> Relation:
    plain = isinstance(source, exp.Table) and not any(
        v for k, v in source.args.items() if k not in ("this", "alias")
    )
    if plain and source.name in context.schemas and context.policy.tables[source.name].protection == "public":
        return renamed(scan(context, source.name), source.alias_column_names)
    rows = exp.select("*").from_(source.copy())
    refuse_volatile(context.complete(rows))
    if not context.binds(rows):
        raise lateral()
    return public_input(context, rows, source.alias_or_name)


def renamed(relation: Relation, names: Sequence[str]) -> Relation:
    """The relation as a FROM item: the first columns take `names`, and repeated names are numbered."""
    columns, taken = [], set()
    for n, (name, id_) in enumerate(relation.columns):
        base = name = names[n] if n < len(names) else name
        number = 0
        while name.lower() in taken:
            number += 1
            name = f"{base}_{number}"
        taken.add(name.lower())
        columns.append((name, id_))
    return Relation(relation.rows, tuple(columns))


def _join_kind(link: exp.Join, position: int) -> JoinKind:
    if link.method not in ("", "NATURAL") or link.args.get("pivots"):
        raise unsupported_clause(f"{link.method or 'A pivoted'} JOIN")
    if link.side == "FULL" or (link.side == "RIGHT" and (position > 1 or link.kind in ("SEMI", "ANTI"))):
        raise QueryRefused(
            f"This {link.side} JOIN keeps rows that have lost their person, so it cannot be used on protected "
            "rows. Start from the table whose rows you want to keep, and LEFT JOIN the others to it."
        )
    kinds: dict[str, JoinKind] = {"SEMI": "semi", "ANTI": "anti"}
    return kinds.get(link.kind, "left" if link.side else "inner")


def _match_using(left: list[Name], start: int, right: list[Name], link: exp.Join) -> list[Expr]:
    """The equalities of USING or NATURAL. Each shared name is left with one unqualified meaning."""
    before = {
        left[n].column.lower(): n for n in reversed(range(start, len(left))) if not left[n].qualified_only
    }
    after = {name.column.lower(): n for n, name in enumerate(right)}
    shared = [name.name.lower() for name in link.args.get("using") or []]
    if link.method == "NATURAL":
        shared = [name for name in after if name in before]
    if not set(shared) <= before.keys() & after.keys():
        raise unsupported_clause("This USING clause")
    equalities: list[Expr] = []
    for m, n in sorted(((before[name], after[name]) for name in set(shared)), reverse=True):
        equalities.append(exp.EQ(this=column(left[m].id), expression=column(right[n].id)))
        right[n] = replace(right[n], qualified_only=True)
        if link.side == "RIGHT":
            left[m : m + 1] = [Name("", left[m].column, right[n].id), replace(left[m], qualified_only=True)]
    return equalities


def _in_every_branch(condition: Expr) -> list[Expr]:
    """What each branch of an OR requires, such as the join's equality."""
    first, *others = (terms(branch) for branch in terms(condition, exp.Or))
    return [term for term in first if all(term in branch for branch in others)] if others else []


def _set_spine(scope: Scope, items: Sequence[Item], first: int, conditions: Sequence[Expr]) -> None:
    """For `public LEFT JOIN owned`, where `first` is the owned item's place."""
    context = scope.context
    public = set().union(*(outputs(item.rows.node) for item in items[:first]))
    only_left = all(item.kind == "left" for item in items[first:])
    if not only_left or any(has_subquery(c) or not ids_in(c) <= public for c in conditions):
        raise unmatched_rows(items[first].rows.name)
    guarded = [term for condition in conditions for term in guard_condition(context, condition)]
    scope.spine = join_nodes(context, [_guarded(context, item) for item in items[:first]], guarded, None)
    for item in items[first:]:
        if item.rows.person or _rejects(context, item.conditions, scope.unmatched_nulls):
            scope.unmatched_nulls |= outputs(item.rows.node)


def lateral() -> QueryRefused:
    return QueryRefused(
        "A FROM item that is computed from protected rows (LATERAL, UNNEST, VALUES) is not supported, since it could "
        "multiply them. Put a correlated subquery in the select list, or join a subquery that is grouped by the key."
    )


def unmatched_rows(name: str) -> QueryRefused:
    return QueryRefused(
        f"A public row that matches nothing in {name} is nobody's, yet tells that nobody matched. After such "
        f"an outer join, filter and group by the public side alone and aggregate columns of {name}, as in "
        f"count({name}.id) and not count(*); or aggregate {name} in a subquery and LEFT JOIN that."
    )


def _correlation(condition: Expr, written: Expr | None, own: set[str]) -> Correlation | None:
    if not isinstance(condition, exp.EQ) or not isinstance(written, exp.EQ):
        return None
    for mine, theirs in (("this", "expression"), ("expression", "this")):
        inner, outer = bare(condition.args[mine]), bare(condition.args[theirs])
        if ids_in(inner) and ids_in(inner) <= own and not ids_in(outer) & own:
            return Correlation(inner, outer, written.args[theirs])
    return None


def _bad_correlation(condition: Expr) -> QueryRefused:
    return QueryRefused(
        f"The subquery reads protected rows once for each public row ({show(condition)[:80]}), which would tell "
        "who is there. Tie it to the outer query by equalities alone and let it return one aggregate: "
        "WHERE (SELECT count(*) FROM t WHERE t.key = outer.key) > 20"
    )
