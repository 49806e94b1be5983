"""Turns an aggregation across people into releases, and the public SELECT that reads them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.calls import aggregates_in, read_call
from privsql.plan.confirm import confirm
from privsql.plan.constants import is_constant, refuse_volatile
from privsql.plan.context import Context, label, show
from privsql.plan.domains import count_up_to, domain
from privsql.plan.guard import guard
from privsql.plan.head_counts import HeadCount, head_count
from privsql.plan.model import COUNTS, MAX_CELLS, ByPeriod, Release, check_matches
from privsql.plan.needless_joins import drop_needless_join
from privsql.plan.ownership import cannot_list
from privsql.plan.per_person import is_per_person, lower_keys, not_grouped
from privsql.plan.relations import Extend, Node, free_ids, ids_in, outputs
from privsql.plan.render import Renderer
from privsql.plan.scope import Scope, in_order
from privsql.plan.shape import Shape
from privsql.plan.sources import Correlation, is_null_without, unmatched_rows
from privsql.plan.statistics import Statistics
from privsql.sql import types
from privsql.trees import (
    NULL,
    Expr,
    all_of,
    bare,
    call,
    cast,
    clause,
    column,
    function_name,
    named,
    operand,
    own_nodes,
    select,
    table,
    terms,
    to_sql,
    union_all,
)


def release_select(scope: Scope, shape: Shape, correlations: Sequence[Correlation] = ()) -> exp.Select:
    """The same SELECT over the noisy groups. Subqueries in its later clauses are still to be planned."""
    context = scope.context
    sets = [[c.inner for c in correlations]] if correlations else shape.grouping or [[]]
    if any(is_per_person(scope, keys) for keys in sets):
        raise cannot_list(context, scope.rows.name)
    keys = in_order(key for keys in sets for key in keys)
    ids = dict(zip(keys, lower_keys(scope, keys), strict=True))
    found = in_order(aggregates_in(shape.after_grouping))
    groupings = [node for node in found if isinstance(node, exp.Grouping | exp.GroupingId)]
    aggregates = [node for node in found if node not in groupings]
    if scope.spine:
        _check_unmatched_rows_ignored(scope, keys, aggregates)
    statistics = Statistics(scope, aggregates)

    branches = []
    for chosen in sets:
        own = {key: ids[key] for key in in_order(chosen)}
        release = _release(scope, [*own], [*own.values()], statistics, correlations)
        items = [*_key_items(context, ids, [*own], groupings), *_value_items(statistics)]
        branches.append(select(items, table(release.name)))

    # A key's lookup must give one row even where the release has none, as the aggregate it replaces did.
    def read(name: str) -> Expr:
        return call("max", column(name)) if correlations else column(name)

    results = {key: read(f"__key{n}") for n, key in enumerate(keys) if not is_constant(key)}
    results |= {grouping: read(f"__set{n}") for n, grouping in enumerate(groupings)}
    for n, (node, reading) in enumerate(statistics.readings.items()):
        results[node] = read(f"__value{n}")
        if correlations and reading.statistic.kind in COUNTS:
            results[node] = exp.case().when(call("count_star"), results[node]).else_(exp.Literal.number(0))
        results |= dict.fromkeys(_margins_of(node, shape), read(f"__margin{n}"))
    # A constant key is NULL in a set that leaves it out, but the same constant inside an expression is not a key.
    items = [
        column(f"__key{keys.index(item)}") if item in keys and is_constant(item) else item
        for item in shape.items
    ]
    query = _outer_select(replace(shape, items=items).replacing(results), union_all(branches))
    if correlations:
        _look_up(query, keys, correlations, grouped=bool(shape.keys))
    elif any(isinstance(node, exp.Query) for part in shape.after_grouping for node in own_nodes(part)):
        _name_keys_for_subqueries(scope, keys, query)
    return query


def _key_items(
    context: Context, ids: dict[Expr, str], own: list[Expr], groupings: Sequence[Expr]
) -> Iterator[Expr]:
    """All the query's keys and GROUPING() calls, for the grouping set that has the keys `own`."""
    for n, (key, id_) in enumerate(ids.items()):
        value = column(f"__key{own.index(key)}") if key in own else exp.Null()
        yield named(cast(value, context.type_of(id_)), f"__key{n}")
    for n, grouping in enumerate(groupings):
        bits = "".join("0" if bare(key) in own else "1" for key in grouping.expressions)
        yield named(types.constant(str(int(bits, 2)), "BIGINT"), f"__set{n}")


def _value_items(statistics: Statistics) -> Iterator[Expr]:
    """Each aggregate in its own type, and its margin."""
    for n, reading in enumerate(statistics.readings.values()):
        place = statistics.all.index(reading.statistic)
        yield named(reading.value(column(f"__value{place}")), f"__value{n}")
        yield named(reading.margin(column(f"__margin{place}")), f"__margin{n}")


def _look_up(query: exp.Select, keys: list[Expr], correlations: Sequence[Correlation], grouped: bool) -> None:
    """Narrows a query over all the groups to the one that the enclosing row asks for."""
    lookups = [
        exp.EQ(this=column(f"__key{keys.index(c.inner)}"), expression=operand(c.outer_as_written.copy()))
        for c in correlations
    ]
    having = [*terms(clause(query, "where")), *([call("count_star") > 0] if grouped else [])]
    query.set("having", exp.Having(this=all_of(having)) if having else None)
    query.set("where", exp.Where(this=all_of(lookups)))


def _margins_of(aggregate: Expr, shape: Shape) -> list[Expr]:
    return [
        node
        for part in shape.after_grouping
        for node in own_nodes(part)
        if function_name(node) == "margin" and node.expressions == [aggregate]
    ]


def _outer_select(shape: Shape, groups: exp.Query) -> exp.Select:
    if stray := sorted(id_ for id_ in ids_in(*shape.after_grouping) if id_[2].isdigit()):
        raise not_grouped(column(stray[0]))
    query = select(map(named, shape.items, shape.names), groups, [shape.having] if shape.having else [])

    def by_position(key: Expr) -> Expr:
        return exp.Literal.number(shape.items.index(key) + 1) if key in shape.items else key

    for entry in shape.order:
        entry.set("this", by_position(entry.this))
    on = exp.Tuple(expressions=[by_position(key) for key in shape.distinct_on]) if shape.distinct_on else None
    query.set("distinct", exp.Distinct(on=on) if shape.distinct or on else None)
    query.set("qualify", exp.Qualify(this=shape.qualify) if shape.qualify else None)
    query.set("order", exp.Order(expressions=shape.order) if shape.order else None)
    query.set("limit", shape.limit.copy() if shape.limit else None)
    query.set("offset", shape.offset.copy() if shape.offset else None)
    return query


def _name_keys_for_subqueries(scope: Scope, keys: list[Expr], query: exp.Select) -> None:
    """A subquery may refer to a grouped column by its first name."""
    tables: dict[str, list[Expr]] = {}
    for name in scope.names:
        if column(name.id) in keys:
            tables.setdefault(name.table, []).append(
                named(column(f"__key{keys.index(column(name.id))}"), name.column)
            )
    for alias, items in tables.items():
        known_as = exp.TableAlias(this=exp.to_identifier(alias, quoted=True)) if alias else None
        query.append("joins", exp.Join(this=exp.Subquery(this=select(items), alias=known_as)))


def _check_unmatched_rows_ignored(scope: Scope, keys: list[Expr], aggregates: list[Expr]) -> None:
    assert scope.spine
    context, nulls = scope.context, scope.unmatched_nulls
    ignored = all(
        any(is_null_without(context, value, nulls) for value in found.arguments)
        or any(is_null_without(context, term, nulls, or_false=True) for term in terms(found.filter))
        for found in map(read_call, aggregates)
    )
    if not ignored or not ids_in(*keys) <= outputs(scope.spine) or any(key.find(exp.Query) for key in keys):
        raise unmatched_rows(scope.rows.name)


def _release(
    scope: Scope,
    keys: list[Expr],
    ids: list[str],
    statistics: Statistics,
    correlations: Sequence[Correlation],
) -> Release:
    context, rows = scope.context, scope.rows
    assert rows.person
    items = [
        named(column(rows.person), "person"),
        *(named(column(id_), f"k{n}") for n, id_ in enumerate(ids)),
    ]
    items += [named(column(id_), measured.name) for id_, measured in statistics.operands.items()]
    if stray := sorted(free_ids(Extend(rows.node, {item.alias: item.this for item in items}))):
        raise QueryRefused(
            f"The subquery aggregates across people but uses {label(stray[0])} of the outer query, so it would "
            "need new noise for each row. Tie it to the outer query by equalities in its WHERE clause alone."
        )
    node = drop_needless_join(context, rows.node, ids_in(*items))
    private, tables, inputs = _private_statement(context, node, items)
    one_scan = (
        not private.find(exp.Join, exp.Group, exp.Window) and len(list(private.find_all(exp.Table))) == 1
    )
    cells = _cells(scope, keys, ids, correlations) if keys else None
    check_matches(context.measure(query) or 1 for query in rows.matches)
    waits = any(map(context.reads_release, rows.matches))
    public = [*inputs.values(), *rows.matches, *([cells] if cells else [])]
    release = Release(
        name="",
        rows=to_sql(private),
        inputs={name: _public_sql(context, query) for name, query in inputs.items()},
        key_types=tuple(context.type_of(id_).replace(NULL, "INTEGER") for id_ in ids),
        domain=_public_sql(context, cells) if cells else None,
        keeps_empty_groups=scope.spine is not None,
        statistics=statistics.all,
        min_group_size=max(context.policy.tables[name].min_group_size for name in tables),
        one_row_each=rows.one_row_each,
        one_group_each=rows.one_row_each or set(ids) <= rows.per_person,
        one_scan=one_scan,
        every_row=one_scan and not private.find(exp.Where),
        matches=tuple(_public_sql(context, query) for query in rows.matches if waits),
        tables=tables,
        reads=tuple(
            sorted(
                {name for query in public for name in context.tables_in(query) if name not in context.ctes}
            )
        ),
        prepares=scope.prepares,
        in_ratio=scope.in_ratio,
        key_labels=tuple(map(show, keys)),
    )
    release = replace(release, name=f"__release_{_digest(repr(release))}")
    heads = {statistic.kind for statistic in release.statistics} == {"people"} and release.min_group_size == 1
    alone = not (correlations or scope.spine)
    if heads and alone and (count := head_count(context, node, rows.person, items[1:], len(ids))):
        context.by_period[release.name] = _by_period(context, release, count)
    return context.releases.setdefault(release.name, release)


def _private_statement(
    context: Context, node: Node, items: Sequence[Expr]
) -> tuple[Expr, tuple[str, ...], dict[str, Expr]]:
    """The confirmed statement, the policy's tables that it reads, and its public inputs."""
    inputs: dict[str, Expr] = {}

    def as_input(query: exp.Select) -> Expr:
        name = f"__input_{_digest(_public_sql(context, query))}"
        inputs[name] = query
        return table(name)

    private = _renumbered(Renderer(context, as_input).select(node, items))
    tables = tuple(sorted({t.name for t in private.find_all(exp.Table)} - inputs.keys()))
    confirm(context, private, tables, inputs)
    return private, tables, inputs


def _by_period(context: Context, ordinary: Release, count: HeadCount) -> ByPeriod:
    """With one row for each `person`, a count has the bound 1, so nothing is chosen from the data."""
    private, tables, inputs = _private_statement(context, count.node, count.items)
    release = Release(
        name=ordinary.name,
        rows=to_sql(private),
        inputs={name: _public_sql(context, query) for name, query in inputs.items()},
        key_types=ordinary.key_types,
        domain=_public_sql(context, count.cells) if count.cells else None,
        keeps_empty_groups=False,
        statistics=tuple(replace(statistic, kind="count") for statistic in ordinary.statistics),
        min_group_size=1,
        one_row_each=True,
        one_group_each=True,
        one_scan=False,
        every_row=False,
        matches=(),
        tables=tables,
        reads=(),
        key_labels=ordinary.key_labels,
    )
    return ByPeriod(release, count.periods)


def _cells(
    scope: Scope, keys: list[Expr], ids: list[str], correlations: Sequence[Correlation]
) -> exp.Select | None:
    context = scope.context

    def fits(query: exp.Select | None) -> bool:
        return query is not None and (context.measure(count_up_to(query, MAX_CELLS + 1)) or 0) <= MAX_CELLS

    def typed(query: exp.Select) -> exp.Select:
        items = (named(cast(column(f"k{n}"), context.type_of(id_)), f"k{n}") for n, id_ in enumerate(ids))
        return select(items, query).distinct(copy=False)

    if scope.spine:
        items = [named(guard(context, key).node, f"k{n}") for n, key in enumerate(keys)]
        cells = typed(Renderer(context).select(scope.spine, items))
        if not fits(cells):
            raise QueryRefused(
                f"The public side has more than {MAX_CELLS:,} groups. Filter it, or group it more coarsely."
            )
        return cells
    if correlations and (asked := _keys_asked_for(scope, keys, correlations)) and fits(typed(asked.copy())):
        return typed(asked)
    listed = domain(context, scope.rows.node, [column(id_) for id_ in ids])
    return listed if fits(listed) else None


def _keys_asked_for(scope: Scope, keys: list[Expr], correlations: Sequence[Correlation]) -> exp.Select | None:
    """The keys that the enclosing query can look up."""
    context, parent = scope.context, scope.parent
    for c in correlations:
        if not types.comparable(*context.types([c.inner, c.outer])):
            raise QueryRefused(
                f"{show(c.inner)} and {show(c.outer)} have different types. CAST one to the other's."
            )
    wanted = [next(c for c in correlations if c.inner == key) for key in keys]
    if isinstance(parent, Scope):
        return domain(context, parent.rows.node, [guard(context, c.outer).node for c in wanted])
    asked = parent.values_of([c.outer_as_written for c in wanted]) if parent else None
    if asked is not None:
        refuse_volatile(context.complete(asked))
    return asked


def _public_sql(context: Context, query: Expr) -> str:
    return to_sql(context.complete(_renumbered(query.copy())))


def _renumbered(query: Expr) -> Expr:
    """Numbers the ids by first appearance, so that equal plans have equal text."""
    numbers: dict[str, int] = {}
    for name in query.find_all(exp.Identifier):
        if name.this[:2] == "__" and name.this[2:3].isdigit():
            name.set("this", f"{label(name.this)}#{numbers.setdefault(name.this, len(numbers))}")
    return query


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
