"""What DuckDB says about a statement: how it parses, and each call's type. No row is involved."""

import json
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import duckdb
from sqlglot import exp

from privsql.engines.remote.values import Unsupported, Value
from privsql.trees import to_sql

Node = dict[str, Any]
"""Of DuckDB's own syntax tree."""

_lock = threading.Lock()


@cache
def _database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"threads": 1, "enable_external_access": False})
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
    return connection


def _row(query: str) -> tuple[Any, ...]:
    with _lock:
        return _database().execute(query).fetchall()[0]


def quoted(text: str) -> str:
    return to_sql(exp.Literal.string(text))


def parse(query: str) -> Node:
    tree = json.loads(_row(f"SELECT json_serialize_sql({quoted(query)})")[0])
    if tree["error"] or len(tree["statements"]) != 1:
        raise Unsupported("this statement")
    node: Node = tree["statements"][0]["node"]
    return node


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Node:
    node: Node = parse(f"SELECT {text}")["select_list"][0]
    return node


@lru_cache(maxsize=4096)
def evaluate(constant: str) -> tuple[str, str | None]:
    """The type and the text of a constant."""
    type_, text = _row(f"SELECT typeof({constant}), CAST({constant} AS VARCHAR)")
    return type_, text


def type_name(node: Node) -> str:
    sizes = [child["literal"]["text"] for child in node["children"] if child["class"] == "CONSTANT"]
    if len(sizes) != len(node["children"]):
        raise Unsupported("a nested type")
    written = node["type_name"] + (f"({', '.join(sizes)})" if sizes else "")
    return evaluate(f"CAST(NULL AS {written})")[0]


def result_type(function: str, arguments: Sequence[Value]) -> str:
    """A literal number or text adapts its type to the call, so it stands for itself."""
    adapts = [None if value.family == "float" else value.written for value in arguments]
    return _bind(function, tuple(zip(adapts, (value.type for value in arguments), strict=True)))


@lru_cache(maxsize=4096)
def _bind(function: str, arguments: tuple[tuple[str | None, str], ...]) -> str:
    columns = [f"CAST(NULL AS {type_}) AS a{n}" for n, (_, type_) in enumerate(arguments)]
    listed = ", ".join(written or f"a{n}" for n, (written, _) in enumerate(arguments))
    name = function if function == "coalesce" else f'"{function}"'
    with _lock:
        try:
            return str(
                _database().sql(f"SELECT {name}({listed}) FROM (SELECT {', '.join(columns)})").types[0]
            )
        except duckdb.Error:
            raise Unsupported(f"{function}({', '.join(type_ for _, type_ in arguments)})") from None
