"""A second opinion on each private statement, from DuckDB's own parser.

sqlglot's tree and DuckDB's reading of the generated text can differ. So before any charge, DuckDB must agree that
the statement names only the expected tables, columns and functions.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from sqlglot import exp

from privsql.engines.protocol import PERSON
from privsql.errors import ProgrammingError, QueryRefused
from privsql.plan.context import Context, typed_nulls
from privsql.sql.functions import examples
from privsql.trees import Expr, call, select, to_sql

_PLANNER_FUNCTIONS = {
    *("isfinite", "row", "list", "list_aggregate", "count", "count_star", "count_if", "bool_and", "bool_or"),
    *("min", "max", "sum", "avg", "arbitrary", "last", "row_number", "rank", "dense_rank", "percent_rank"),
    *("cume_dist", "ntile", "lag", "lead", "first_value", "last_value", "nth_value", "!~~", "!~~*"),
}
_allowed_functions: set[str] = set()


def confirm(context: Context, statement: Expr, tables: Collection[str], inputs: Mapping[str, Expr]) -> None:
    if not _allowed_functions:
        _allowed_functions.update(_PLANNER_FUNCTIONS, _functions(_parse(context, select(examples()))))
    nodes = _parse(context, statement)
    expected = {node.name for node in statement.find_all(exp.Column)}
    read = {node["table_name"] for node in nodes if node.get("type") == "BASE_TABLE"}
    named = {name for node in nodes if node.get("class") == "COLUMN_REF" for name in node["column_names"]}
    odd = [
        node
        for node in nodes
        if node.get("type") in ("TABLE_FUNCTION", "STAR", "POSITIONAL_REFERENCE", "COLLATE")
    ]
    if odd or not (
        read <= {*tables, *inputs} and named <= expected and _functions(nodes) <= _allowed_functions
    ):
        raise _unconfirmed(", ".join(sorted(_functions(nodes) - _allowed_functions)) or "an unexpected name")

    # A statement that did not bind would fail after the charge.
    schemas = {
        name: {c: t for c, t in context.schemas[name].items() if c in expected} | {PERSON: "BIGINT"}
        for name in tables
    }
    schemas |= {name: dict(context.describe(query)) for name, query in inputs.items()}
    stubs = [
        exp.CTE(this=typed_nulls(columns), alias=exp.TableAlias(this=exp.to_identifier(name, quoted=True)))
        for name, columns in schemas.items()
    ]
    try:
        context.public.describe(f"{to_sql(exp.With(expressions=stubs))} {to_sql(statement)}")
    except ProgrammingError as error:
        raise _unconfirmed(str(error)) from None


def _parse(context: Context, statement: Expr) -> list[dict[str, Any]]:
    (text,) = context.public.row(
        to_sql(select([call("json_serialize_sql", exp.Literal.string(to_sql(statement)))]))
    )
    nodes: list[dict[str, Any]] = []
    tree = json.loads(str(text), object_hook=lambda node: nodes.append(node) or node)  # type: ignore[func-returns-value]
    if tree["error"] or len(tree["statements"]) != 1:
        raise _unconfirmed(tree.get("error_message", "several statements"))
    return nodes


def _functions(nodes: list[dict[str, Any]]) -> set[str]:
    return {node["function_name"].lower() for node in nodes if "function_name" in node}


def _unconfirmed(reason: str) -> QueryRefused:
    return QueryRefused(
        f"This query's protected part is in a form that privsql cannot confirm to be safe ({reason[:200]}). "
        "Write it more plainly, with the functions listed in docs/sql.md."
    )
