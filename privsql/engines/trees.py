"""SQL trees from fixed templates, so that no name or value is ever formatted into SQL."""

from functools import cache
from typing import Any

import sqlglot
from duckdb import DuckDBPyConnection
from sqlglot import exp

Tree = exp.Expr


@cache
def _parse(template: str) -> Tree:
    return sqlglot.parse_one(template, dialect="duckdb")


def fill(template: str, **parts: object) -> Tree:
    """The template with each `$name` replaced by a tree, or by the literal of a Python value."""
    tree = _parse(template).copy()
    for hole in list(tree.find_all(exp.Placeholder)):
        part = exp.convert(parts[hole.name], copy=True)
        if isinstance(hole.parent, exp.Table):
            hole.parent.replace(part)
        else:
            hole.replace(
                exp.paren(part, copy=False) if isinstance(part, exp.Binary | exp.Predicate) else part
            )
    return tree


@cache
def _type(name: str) -> exp.DataType:
    return exp.DataType.build(name, dialect="duckdb")


def cast(value: Tree, type_: str) -> Tree:
    """NULL where the value does not convert, so it cannot fail."""
    return exp.TryCast(this=value.copy(), to=_type(type_).copy())


def constant(value: object, type_: str) -> Tree:
    return exp.Cast(this=exp.Literal.string(str(value)), to=_type(type_).copy())


def column(name: str, of: str | None = None) -> Tree:
    return exp.column(name, of, quoted=True)


def table(name: str, catalog: str | None = None, schema: str = "main") -> exp.Table:
    return exp.table_(name, schema if catalog else None, catalog, quoted=True)


def select(columns: dict[str, Tree]) -> exp.Select:
    return exp.Select(expressions=[exp.alias_(tree, name, quoted=True) for name, tree in columns.items()])


def text_of(tree: Tree) -> str:
    return tree.sql(dialect="duckdb")


def rows(connection: DuckDBPyConnection, statement: Tree) -> list[tuple[Any, ...]]:
    return connection.execute(text_of(statement)).fetchall()


def create(connection: DuckDBPyConnection, kind: str, name: exp.Table, query: Tree) -> None:
    rows(connection, exp.Create(this=name, kind=kind, expression=query))


def describe(connection: DuckDBPyConnection, relation: Tree) -> dict[str, str]:
    found = connection.sql(text_of(fill("SELECT * FROM $relation", relation=relation)))
    return dict(zip(found.columns, map(str, found.types), strict=True))
