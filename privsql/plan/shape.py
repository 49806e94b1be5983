"""Reads a SELECT's clauses into resolved expressions: no stars, aliases, ordinals or named windows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, combinations, product

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.calls import aggregates_in, is_aggregate
from privsql.plan.constants import is_literal
from privsql.plan.context import show
from privsql.plan.relations import ids_in
from privsql.plan.scope import Scope
from privsql.trees import Expr, as_source, bare, clause, column, own_nodes, rewrite, select, terms

MAX_GROUPING_SETS = 32

_CLAUSES = {"expressions", "from_", "joins", "where", "group", "having", "qualify", "windows", "distinct"}
_ENDINGS = {"order", "limit", "offset"}


@dataclass(frozen=True)
class Shape:
    names: list[str]
    items: list[Expr]
    grouping: list[list[Expr]] | None
    """The grouping sets; None if the query does not aggregate."""
    having: Expr | None
    qualify: Expr | None
    distinct: bool
    distinct_on: list[Expr]
    order: list[exp.Ordered]
    limit: Expr | None
    offset: Expr | None

    @property
    def keys(self) -> list[Expr]:
        return list(dict.fromkeys(chain.from_iterable(self.grouping or [])))

    @property
    def after_grouping(self) -> list[Expr]:
        clauses = [*self.items, self.having, self.qualify, *self.distinct_on, *self.order]
        return [expression for expression in clauses if expression is not None]

    def replacing(self, by: Mapping[Expr, Expr]) -> "Shape":
        """The clauses that follow grouping, in terms of its results."""

        def swap(expression: Expr) -> Expr:
            return substitute(expression, by)

        order = [entry.copy() for entry in self.order]
        for entry in order:
            entry.set("this", swap(entry.this))
        having, qualify = (swap(c) if c is not None else None for c in (self.having, self.qualify))
        items, on = [*map(swap, self.items)], [*map(swap, self.distinct_on)]
        return Shape(
            self.names, items, None, having, qualify, self.distinct, on, order, self.limit, self.offset
        )


def substitute(expression: Expr, by: Mapping[Expr, Expr]) -> Expr:
    def find(node: Expr) -> Expr | None:
        # The `sum(x)` of `sum(x) OVER ()` is not the aggregate `sum(x)`.
        if node not in by or (is_aggregate(node.copy()) and not is_aggregate(node)):
            return None
        return by[node].copy()

    return rewrite(expression, find)


def read_shape(scope: Scope, query: exp.Select) -> Shape:
    for name, value in query.args.items():
        if value and name not in _CLAUSES | _ENDINGS:
            raise unsupported_modifier(name)
    query = _with_windows_in_place(query)
    names, items = [], []
    for written in query.expressions:
        for name, item in _select_items(scope, written):
            names.append(name)
            items.append(item)
            if isinstance(written, exp.Alias):
                scope.aliases[name.lower()] = item

    def at_position(node: Expr) -> Expr | None:
        node = bare(node)
        if isinstance(node, exp.PositionalColumn):
            raise unsupported_clause("A column by its #number")
        return (
            items[int(node.name) - 1].copy()
            if isinstance(node, exp.Literal) and node.is_int and 0 < int(node.name) <= len(items)
            else None
        )

    grouping = None
    if group := query.args.get("group"):
        if group.args.get("all"):
            varying = [item for item in items if _reads_rows(scope, item) and not _is_summary(item)]
            grouping = [varying] if varying else None
        else:
            grouping = [
                [at_position(key) or scope.resolve(key) for key in keys] for keys in _grouping_sets(group)
            ]
    keys = {key: exp.Null() for keys in grouping or [] for key in keys}

    def late(node: Expr) -> Expr:
        """After grouping, a column that is not grouped gives way to an alias of the same name."""
        resolved = scope.resolve(node)
        summaries = dict.fromkeys(aggregates_in([resolved]), exp.Null())
        if (grouping or aggregates_in(items)) and ids_in(substitute(resolved, keys | summaries)):
            return scope.resolve(node, prefer_alias=lambda name: not _inside_aggregate(name))
        return resolved

    def ordering(node: Expr) -> Expr:
        node = bare(node)
        if isinstance(node, exp.Column) and not node.table:
            spelt = [name.lower() for name in names]
            if node.name.lower() in spelt:
                return scope.aliases.get(node.name.lower(), items[spelt.index(node.name.lower())]).copy()
        return at_position(node) or late(node)

    order = []
    for entry in query.args["order"].expressions if query.args.get("order") else []:
        everything = isinstance(entry.this, exp.Var | exp.Star)
        for key in [item.copy() for item in items] if everything else [ordering(entry.this)]:
            # A literal orders nothing, and written out again it would be read as a position.
            order += [] if is_literal(key) else [exp.Ordered(**{**entry.args, "this": key})]
    having, qualify = (late(c) if (c := clause(query, name)) else None for name in ("having", "qualify"))
    distinct = query.args.get("distinct")
    on = distinct.args.get("on") if distinct else None
    distinct_on = [
        ordering(key) for key in (on.expressions if isinstance(on, exp.Tuple) else [on] if on else [])
    ]
    if grouping is None and (having or aggregates_in([*items, *order, *terms(qualify)])):
        grouping = [[]]
    limit, offset = query.args.get("limit"), query.args.get("offset")
    return Shape(
        names, items, grouping, having, qualify, bool(distinct) and not on, distinct_on, order, limit, offset
    )


def unsupported_clause(what: str) -> QueryRefused:
    return QueryRefused(
        f"{what} is not supported on protected rows, since no rule shows that it keeps people apart. Write it "
        "with plain joins, GROUP BY and FILTER (WHERE ...), or apply it to an aggregated subquery."
    )


def unsupported_modifier(name: str) -> QueryRefused:
    """`name` is sqlglot's for a part of a SELECT or of a FROM item."""
    if name == "sample":
        return QueryRefused(
            "A sample picks rows across people, so it cannot be taken from protected rows. Aggregate them all, "
            "or filter on a hash: WHERE hash(id) % 10 = 0"
        )
    return unsupported_clause(
        {"joins": "This bracketed join", "pivots": "PIVOT"}.get(name, name.strip("_").upper())
    )


def _reads_rows(scope: Scope, item: Expr) -> bool:
    subqueries = (as_source(node.copy()) for node in own_nodes(item) if isinstance(node, exp.Query))
    return bool(ids_in(item)) or not all(scope.context.binds(select([exp.Star()], q)) for q in subqueries)


def _is_summary(item: Expr) -> bool:
    return any(is_aggregate(node) or isinstance(node, exp.Window) for node in own_nodes(item))


def _inside_aggregate(node: Expr) -> bool:
    return node.parent is not None and (is_aggregate(node.parent) or _inside_aggregate(node.parent))


def _select_items(scope: Scope, item: Expr) -> Iterator[tuple[str, Expr]]:
    star = item.this if isinstance(item, exp.Column) and item.is_star else item
    if not isinstance(star, exp.Star):
        value = scope.resolve(item.unalias())
        plain = isinstance(item, exp.Alias) or isinstance(bare(item), exp.Column)
        yield bare(item).output_name if plain else show(value).replace("count(*)", "count_star()"), value
        return
    if any(value for key, value in star.args.items() if key not in ("except_", "replace", "rename")):
        raise unsupported_clause("A pattern after *")
    table = item.table.lower() if isinstance(item, exp.Column) else ""
    dropped = {(c.table.lower(), c.name.lower()) for c in star.args.get("except_") or []}
    replaced = {a.alias.lower(): a.this for a in star.args.get("replace") or []}
    renamed = {a.this.name.lower(): a.alias for a in star.args.get("rename") or []}
    for entry in scope.names:
        name = entry.column.lower()
        if (entry.table == table if table else not entry.qualified_only) and not dropped & {
            ("", name),
            (entry.table, name),
        }:
            value = scope.resolve(replaced[name]) if name in replaced else column(entry.id)
            yield renamed.get(name, entry.column), value


def _with_windows_in_place(query: exp.Select) -> exp.Select:
    if not query.args.get("windows"):
        return query
    query = query.copy()
    defined = {window.name.lower(): window for window in query.args["windows"]}
    query.set("windows", None)
    for part in query.iter_expressions():
        for window in [node for node in own_nodes(part) if isinstance(node, exp.Window)]:
            for _ in defined:
                if base := defined.get(window.text("alias").lower()):
                    for key in ("partition_by", "order", "spec"):
                        window.set(key, window.args.get(key) or base.copy().args.get(key))
                    window.set("alias", base.copy().args.get("alias"))
    return query


def _grouping_sets(node: Expr) -> list[list[Expr]]:
    def flat(parts: list[Expr] | tuple[Expr, ...]) -> list[Expr]:
        return [
            key for part in parts for key in (part.expressions if isinstance(part, exp.Tuple) else [part])
        ]

    parts = list(node.iter_expressions())
    if isinstance(node, exp.Group):
        choices = [_grouping_sets(part) for part in parts]
        sets: Iterator[list[Expr]] = (list(chain(*choice)) for choice in product(*choices))
    elif isinstance(node, exp.Rollup):
        sets = (flat(parts[:size]) for size in range(len(parts), -1, -1))
    elif isinstance(node, exp.Cube):
        sets = (flat(subset) for size in range(len(parts), -1, -1) for subset in combinations(parts, size))
    elif isinstance(node, exp.GroupingSets):
        sets = (keys for part in parts for keys in _grouping_sets(part))
    else:
        return [flat([node])]
    found = [keys for keys, _ in zip(sets, range(MAX_GROUPING_SETS + 1), strict=False)]
    if len(found) > MAX_GROUPING_SETS:
        raise QueryRefused(
            f"There are more than {MAX_GROUPING_SETS} grouping sets, which would each take a share of epsilon. "
            "List those you need in GROUPING SETS."
        )
    return found
