"""The few operations on sqlglot trees that every pass needs."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from sqlglot import exp

Expr = exp.Expr
NULL = '"NULL"'
"""The type of a bare NULL, as DuckDB spells it."""


def to_sql(node: Expr) -> str:
    return node.sql("duckdb", comments=False)


def column(name: str, of: str | None = None) -> exp.Column:
    return exp.column(name, of, quoted=True)


def table(name: str, catalog: str | None = None, schema: str = "main") -> exp.Table:
    return exp.table_(name, schema if catalog else None, catalog, quoted=True)


@lru_cache(maxsize=512)
def _data_type(type_: str) -> exp.DataType:
    return exp.DataType.build("INTEGER" if type_ == NULL else type_, dialect="duckdb")


def data_type(type_: str) -> exp.DataType:
    return _data_type(type_).copy()


def cast(node: Expr, type_: str) -> Expr:
    """A cast that gives NULL where it would fail."""
    return exp.TryCast(this=node.copy() if node.parent else node, to=data_type(type_))


def named(node: Expr, name: str) -> Expr:
    return exp.Alias(this=node, alias=exp.to_identifier(name, quoted=True))


def call(name: str, *args: Expr) -> Expr:
    """A call that is generated exactly as spelt, with none of sqlglot's translation."""
    return exp.Anonymous(this=name, expressions=list(args))


def select(items: Iterable[Expr], source: Expr | None = None, where: Iterable[Expr] = ()) -> exp.Select:
    query = exp.Select(expressions=list(items) or [exp.true()])
    if source is not None:
        query.set("from_", exp.From(this=as_source(source)))
    if conditions := list(where):
        query.set("where", exp.Where(this=all_of(conditions)))
    return query


def as_source(node: Expr) -> Expr:
    return exp.Subquery(this=node) if isinstance(node, exp.Select | exp.SetOperation) else node


def union_all(queries: Iterable[exp.Select]) -> exp.Query:
    first, *others = queries
    union: exp.Query = first
    for other in others:
        union = exp.Union(this=union, expression=other, distinct=False)
    return union


def operand(node: Expr) -> Expr:
    """`node`, bracketed if an operator beside it could otherwise bind into it."""
    loose = isinstance(node, exp.Binary | exp.Unary | exp.Between | exp.In | exp.Interval | exp.AtTimeZone)
    return exp.Paren(this=node) if loose and not isinstance(node, exp.Paren) else node


def bare(node: Expr) -> Expr:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _connect(exp.And, conditions) or exp.true()


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _connect(exp.Or, conditions) or exp.false()


def _connect(connector: type[exp.Connector], conditions: Iterable[Expr]) -> Expr | None:
    joined = None
    for condition in conditions:
        part = exp.Paren(this=condition) if isinstance(condition, exp.Connector) else condition
        joined = part if joined is None else connector(this=joined, expression=part)
    return joined


def terms(node: Expr | None, connector: type[exp.Connector] = exp.And) -> list[Expr]:
    """The operands of a chain of ANDs (or ORs), whatever its brackets."""
    found, stack = [], [node] if node is not None else []
    while stack:
        part = bare(stack.pop())
        if isinstance(part, connector):
            stack += [part.expression, part.this]
        else:
            found.append(part)
    return found


def clause(query: Expr, name: str) -> Expr | None:
    """The condition of a WHERE, HAVING or QUALIFY clause."""
    found = query.args.get(name)
    return found.this if found else None


def own_nodes(node: Expr) -> Iterator[Expr]:
    """Every node of an expression, without entering its subqueries."""
    return node.walk(prune=lambda n: isinstance(n, exp.Query))


def rewrite(node: Expr, replace: Callable[[Expr], Expr | None]) -> Expr:
    """A copy in which each outermost node that `replace` answers for is replaced. Subqueries are not entered."""
    root = exp.Paren(this=node.copy())
    stack = [root.this]
    while stack:
        part = stack.pop()
        stand_in = exp.Null()
        parent, key, index = part.parent, part.arg_key, part.index
        new = replace(part)
        if new is None:
            if not isinstance(part, exp.Query):
                stack += part.iter_expressions(reverse=True)
        else:
            # `new` may wrap `part`, so the place is filled by position.
            parent.set(key, stand_in, index)
            stand_in.replace(new)
    result: Expr = root.this.pop()
    return result


def function_name(node: Expr) -> str:
    """The lower-case name of a call, as written if sqlglot has no class for it."""
    if isinstance(node, exp.Anonymous | exp.AnonymousAggFunc):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else ""
