"""SQL trees from fixed templates, so that no name or value is ever formatted into SQL."""

from functools import cache
from typing import Any

import sqlglot
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.trees import Expr, data_type, named, to_sql


@cache
def _parse(template: str) -> Expr:
    return sqlglot.parse_one(template, dialect="duckdb")


def fill(template: str, **parts: object) -> Expr:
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


def quote(name: str) -> str:
    return to_sql(exp.to_identifier(name, quoted=True))


def constant(value: object, type_: str) -> Expr:
    return exp.Cast(this=exp.Literal.string(str(value)), to=data_type(type_))


def select_as(columns: dict[str, Expr]) -> exp.Select:
    return exp.Select(expressions=[named(tree.copy(), name) for name, tree in columns.items()])


def rows(connection: DuckDBPyConnection, statement: Expr) -> list[tuple[Any, ...]]:
    return connection.execute(to_sql(statement)).fetchall()


def create(connection: DuckDBPyConnection, kind: str, name: exp.Table, query: Expr) -> None:
    rows(connection, exp.Create(this=name, kind=kind, expression=query))


def describe(connection: DuckDBPyConnection, relation: Expr) -> dict[str, str]:
    found = connection.sql(to_sql(fill("SELECT * FROM $relation", relation=relation)))
    return dict(zip(found.columns, map(str, found.types), strict=True))
