"""Walks a query, so that each expression is translated knowing the types of the columns it reads."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.sql import types as duckdb_types
from privsql.sql.matrices import MATRICES, matrix_name
from privsql.sql.postgres.expressions import same_meaning
from privsql.sql.postgres.names import NAMELESS
from privsql.sql.postgres.types import (
    EXACT,
    FLOATS,
    INEXACT,
    INTEGERS,
    adapts,
    common,
    infer,
    stored,
    type_of,
    widest,
)
from privsql.trees import NULL, Expr, column, function_name, named, own_nodes, select, to_sql

Columns = tuple[tuple[str, str], ...]

_MAX_COLUMNS = 1664
"""PostgreSQL's own limit."""


@dataclass(frozen=True)
class Output:
    name: str
    type: str | None
    adapts: bool = False
    """Whether it takes the type of the other side of a UNION."""


@dataclass(frozen=True)
class _Scope:
    tables: ChainMap[str, Sequence[Output]]
    """By name, in lower case: the policy's tables and the CTEs."""
    sources: list[tuple[str, Sequence[Output]]]
    parent: "_Scope | None" = None

    def matches(self, reference: exp.Column) -> list[tuple[str, Output]]:
        """Those that DuckDB would consider, which ignores case."""
        name, table = reference.name.lower(), reference.table.lower()
        found = [
            (alias, output)
            for alias, outputs in self.sources
            if table in ("", alias.lower())
            for output in outputs
            if output.name.lower() == name
        ]
        return found or (self.parent.matches(reference) if self.parent else [])


def translate(tree: exp.Query, schemas: Mapping[str, Mapping[str, str]]) -> tuple[str, list[Output]]:
    """The query in DuckDB's SQL, and the columns that PostgreSQL would give it. `tree` is used up."""
    tables: dict[str, Sequence[Output]] = {
        name.lower(): [Output(field, stored(type_)) for field, type_ in schemas[name].items()]
        for name in _tables_read(tree, schemas)
    }
    outputs = _query(tree, _Scope(ChainMap(tables), []))
    return to_sql(tree), outputs


def conform(sql: str, columns: Columns, wanted: Sequence[Output]) -> tuple[str, Columns]:
    """A finished query and its columns, with PostgreSQL's names and types. `numeric` is held as a DOUBLE."""
    if len(wanted) != len(columns):
        return sql, columns
    pairs = list(zip(columns, wanted, strict=True))
    types = [_result_type(type_, output.type) for (_, type_), output in pairs]
    items: list[Expr] = [exp.PositionalColumn(this=exp.Literal.number(n + 1)) for n in range(len(pairs))]
    changed = [n for n, type_ in enumerate(types) if type_ not in (columns[n][1], INEXACT)]
    for n in changed:
        items[n] = exp.Cast(this=items[n], to=exp.DataType.build(types[n], dialect="duckdb"))
    if changed:
        sql = f"{to_sql(select(items))} FROM ({sql})"
    return sql, tuple((output.name, type_) for output, type_ in zip(wanted, types, strict=True))


def _result_type(actual: str, wanted: str | None) -> str:
    if actual == NULL:
        return "VARCHAR"
    if wanted in (EXACT, INEXACT) and duckdb_types.is_number(actual):
        return (
            INEXACT if actual == "DOUBLE" else "DECIMAL(38,0)" if actual in duckdb_types.INTEGERS else actual
        )
    if wanted is not None and (
        (wanted in INTEGERS and actual in duckdb_types.INTEGERS)
        or (wanted in FLOATS and duckdb_types.is_number(actual))
        or (wanted, actual) == ("TIMESTAMP WITH TIME ZONE", "TIMESTAMP")
    ):
        return wanted
    return actual


def _tables_read(tree: exp.Query, schemas: Mapping[str, object]) -> Iterator[str]:
    read = {table.name.lower() for table in tree.find_all(exp.Table)}
    return (name for name in schemas if name.lower() in read)


def _query(node: Expr, outer: _Scope) -> list[Output]:
    scope = _Scope(outer.tables.new_child(), [], outer)
    for cte in node.args["with_"].expressions if node.args.get("with_") else []:
        first = cte.this.unnest()
        if node.args["with_"].recursive and isinstance(first, exp.Union):
            while isinstance(first, exp.Union):
                first = first.this
            scope.tables[cte.alias.lower()] = _renamed(_query(_inner(first.copy()), scope), cte)
        scope.tables[cte.alias.lower()] = _renamed(_query(cte.this, scope), cte)

    if isinstance(node, exp.Select):
        return _select(node, scope)
    if isinstance(node, exp.Values):
        return _values(node, scope)
    outputs = _query(node.this, scope) if isinstance(node.this, exp.Query | exp.Values) else []
    if isinstance(node, exp.SetOperation):
        outputs = [
            Output(a.name, widest(o.type for o in (a, b) if not o.adapts), a.adapts and b.adapts)
            for a, b in zip(outputs, _query(node.expression, scope), strict=False)
        ]
    _clauses(node, scope, but=("this", "expression", "joins"))
    return outputs


def _inner(query: Expr) -> Expr:
    """A stand-in for the first branch of a recursive CTE, whose own WITH would be walked again and again."""
    for with_ in list(query.find_all(exp.With)):
        with_.pop()
    return query


def _select(query: exp.Select, scope: _Scope) -> list[Output]:
    everything = _joined(query.args["from_"].this, query, scope) if query.args.get("from_") else []
    everything = _shared_first(query, everything)
    _clauses(query, scope, but=("from_", "joins", "order"))
    outputs: list[Output] = []
    for item in query.expressions:
        if isinstance(item, exp.Alias):
            outputs.append(Output(item.alias, type_of(item), adapts(item)))
        elif isinstance(item, exp.Column):
            outputs += [
                o for alias, listed in scope.sources if alias.lower() == item.table.lower() for o in listed
            ]
        else:
            outputs += everything
        _check_width(outputs)
    if order := query.args.get("order"):
        for ordered in order.expressions:
            _order_by(ordered, outputs, scope)
    _drop_implied_aliases(query)
    return outputs


def _shared_first(query: exp.Select, everything: list[Output]) -> list[Output]:
    """In PostgreSQL `*` begins with the columns of USING. Gives those that are left for the star itself."""
    shared = [name for join in reversed(query.args.get("joins") or []) for name in join.meta["shared"]]
    names = [output.name.lower() for output in everything]
    first = [everything[names.index(name)].name for name in dict.fromkeys(shared) if names.count(name) == 1]
    if not first or len(first) == len(names):
        return everything
    items: list[Expr] = []
    for item in query.expressions:
        if isinstance(item, exp.Star):
            items += [named(column(name), name) for name in first]
            item.set("except_", [column(name) for name in first])
        items.append(item)
    query.set("expressions", items)
    return [output for output in everything if output.name not in first]


def _order_by(ordered: Expr, outputs: list[Output], scope: _Scope) -> None:
    """A bare name means the result's column spelt exactly so, or else the table's. DuckDB ignores case."""
    key = ordered.this
    if isinstance(key, exp.Column) and not key.table:
        names = [output.name for output in outputs]
        twins = any(name != key.name and name.lower() == key.name.lower() for name in names)
        if key.name in names:
            if twins:
                ordered.set("this", exp.Literal.number(names.index(key.name) + 1))
            return
        if twins and (found := scope.matches(key)) and found[0][0]:
            key.set("table", exp.to_identifier(found[0][0], quoted=True))
    _expression(ordered, scope)


def _drop_implied_aliases(query: exp.Select) -> None:
    """An alias can hide a column from DuckDB, so an implied one stays only where it could be referred to."""
    clauses = [query.args[name] for name in ("order", "group") if query.args.get(name)]
    referred = {name.name for clause in clauses for name in clause.find_all(exp.Column)}
    seen = {NAMELESS}
    items = []
    for item in query.expressions:
        needed = item.alias not in seen and (query.parent is not None or item.alias in referred)
        plain = isinstance(item.this, exp.Column) and item.this.name == item.alias
        seen.add(item.alias)
        if isinstance(item, exp.Alias):
            item.args["alias"].set("quoted", True)
        items.append(item.this if item.meta.get("implied") and (plain or not needed) else item)
    query.set("expressions", items)


def _joined(first: Expr, owner: Expr, scope: _Scope) -> list[Output]:
    """The columns of `*`. Joins hang on a SELECT, or within brackets on their first table."""
    outputs = _source(first, scope)
    joins = [*(first.args.get("joins") or []), *([] if owner is first else owner.args.get("joins") or [])]
    for join in joins:
        right = _joined(join.this, join.this, scope)
        shared = [name.name.lower() for name in join.args.get("using") or []]
        if join.method == "NATURAL":
            shared = [o.name.lower() for o in outputs if o.name.lower() in {r.name.lower() for r in right}]
        join.meta["shared"] = shared
        # As DuckDB lists them: a shared column keeps its place on the left.
        outputs = _check_width([*outputs, *(o for o in right if o.name.lower() not in shared)])
        _clauses(join, scope, but=("this", "using"))
    return outputs


def _source(item: Expr, scope: _Scope) -> list[Output]:
    inner = item.this
    if isinstance(item, exp.Values):
        outputs = _values(item, scope)
    elif isinstance(item, exp.Subquery) and (isinstance(inner, exp.Table) or _joins_or_aliased(inner)):
        outputs = _joined(inner, inner, scope)
        if not item.alias:
            return outputs
    elif isinstance(inner, exp.Query | exp.Values):
        outputs = _query(inner, scope)
    elif matrix := matrix_name(item):
        _clauses(item, scope, but=("joins",))
        outputs = [Output(name, type_) for name, (type_, _) in MATRICES[matrix].items()]
    elif isinstance(inner, exp.Identifier):
        outputs = list(scope.tables.get(item.name.lower(), []))
    else:
        _clauses(item, scope, but=("joins",))
        # A function's one column is named after its alias.
        function = item if isinstance(item, exp.Unnest) else item.this
        name = "generate_series" if isinstance(function, exp.GenerateSeries) else function_name(function)
        outputs = [Output(item.alias or name, type_of(function))]
        if ordinality := function.args.get("offset") or item.args.get("ordinality"):
            outputs.append(Output(getattr(ordinality, "name", "ordinality"), "BIGINT"))
    has_names = isinstance(inner, exp.Identifier | exp.Query | exp.Table) or matrix_name(item)
    if not has_names and not item.alias_column_names:
        names = [exp.to_identifier(output.name, quoted=True) for output in outputs]
        names = names if isinstance(item, exp.Values) else names[:1]
        item.set(
            "alias", exp.TableAlias(this=exp.to_identifier(item.alias or outputs[0].name), columns=names)
        )
    outputs = _renamed(outputs, item)
    scope.sources.append(
        (item.alias or matrix_name(item) or (item.name if isinstance(item, exp.Table) else ""), outputs)
    )
    return outputs


def _joins_or_aliased(node: Expr) -> bool:
    return isinstance(node, exp.Subquery) and bool(node.args.get("joins") or node.alias)


def _values(node: exp.Values, scope: _Scope) -> list[Output]:
    _clauses(node, scope, but=("joins",))
    columns = zip(*(row.expressions for row in node.expressions), strict=False)
    return [Output(f"column{n}", common(cells)) for n, cells in enumerate(columns, 1)]


def _renamed(outputs: Sequence[Output], item: Expr) -> list[Output]:
    names = item.alias_column_names
    return [Output(names[n] if n < len(names) else o.name, o.type) for n, o in enumerate(outputs)]


def _check_width(outputs: list[Output]) -> list[Output]:
    if len(outputs) > _MAX_COLUMNS:
        raise QueryRefused(f"The query has more than {_MAX_COLUMNS:,} columns. Name those you need.")
    return outputs


def _clauses(node: Expr, scope: _Scope, but: Sequence[str]) -> None:
    for child in list(node.iter_expressions()):
        if child.arg_key not in (*but, "with_", "alias"):
            _expression(child, scope)


def _expression(root: Expr, scope: _Scope) -> None:
    for node in reversed(list(own_nodes(root))):
        parent, key, index = node.parent, node.arg_key, node.index
        if isinstance(node, exp.Query):
            outputs = _query(node, scope)
            node.meta["type"] = outputs[0].type if outputs else None
        elif isinstance(node, exp.Column):
            node.meta["type"] = _column(node, scope)
        elif not isinstance(node, exp.Identifier | exp.DataType):
            type_ = infer(node)
            new = same_meaning(node, type_)
            new.meta["type"] = "VARCHAR" if new.is_string else type_
            if new is not node:
                assert parent is not None and key is not None
                # `new` may wrap `node`, so the place is filled by position.
                parent.set(key, new, index)


def _column(reference: exp.Column, scope: _Scope) -> str | None:
    found = scope.matches(reference)
    if any(alias == found[0][0] and output.name != found[0][1].name for alias, output in found):
        raise QueryRefused(
            f"Two columns are named {reference.name[:40]} but for case, and privsql cannot tell them apart. Rename one."
        )
    return widest(output.type for _, output in found)
