"""A result's Arrow table as Python rows, a DataFrame or text.

The rows go back through an empty DuckDB, so that every value is exactly what DuckDB's own client gives.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from privsql.engines.connection import cause
from privsql.engines.public import Columns
from privsql.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

Row = tuple[Any, ...]

# Arrow drops the length of the first and the offset of the second.
_LOST_IN_ARROW = re.compile(r"\b(BIT|TIME WITH TIME ZONE)(?=$|[,)\[])")
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_ALIKE = re.compile(r"BOOLEAN|INTEGER|BIGINT|DOUBLE|VARCHAR|DECIMAL\(\d+,\d+\)")
"""Arrow gives these as DuckDB does, and for a short result in far less time."""
_HELD_AS = {"numeric": "DOUBLE"}
"""The type of an average or a quotient in PostgreSQL's dialect."""


def python_rows(table: pa.Table, columns: Columns) -> list[Row]:
    if table.num_rows < 1000 and all(_ALIKE.fullmatch(type_) for _, type_ in columns):
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    with _relation(table, columns) as relation:
        return relation.fetchall()


def data_frame(table: pa.Table, columns: Columns) -> pd.DataFrame:
    with _relation(table, columns) as relation:
        frame: pd.DataFrame = relation.df()
        return frame


def text_rows(table: pa.Table, columns: Columns) -> list[tuple[str | None, ...]]:
    """Each value as SQL spells it."""
    with _relation(table, columns, lambda value: value.cast(duckdb.sqltypes.VARCHAR)) as relation:
        return relation.fetchall()


def json_rows(table: pa.Table, columns: Columns) -> list[tuple[str | None, ...]]:
    """Each value as JSON, in which NaN and Infinity are bare words."""
    with _relation(table, columns, lambda value: duckdb.FunctionExpression("to_json", value)) as relation:
        return relation.fetchall()


@contextmanager
def _relation(
    table: pa.Table, columns: Columns, convert: Callable[[duckdb.Expression], duckdb.Expression] = lambda v: v
) -> Iterator[duckdb.DuckDBPyRelation]:
    for name, type_ in columns:
        if _LOST_IN_ARROW.search(_QUOTED.sub("", type_)):
            raise DataError(f"{name} is of type {type_}, which privsql cannot return. CAST it to VARCHAR.")
    try:
        with converter().cursor() as cursor:
            values = [
                convert(
                    duckdb.ColumnExpression(f"c{n}").cast(cursor.sqltype(_HELD_AS.get(type_, type_)))
                ).alias(name)
                for n, (name, type_) in enumerate(columns)
            ]
            numbered = table.rename_columns([f"c{n}" for n in range(len(columns))])
            yield cursor.from_arrow(numbered).select(*values)
    except (duckdb.Error, OverflowError) as error:
        raise DataError(f"A value cannot be returned: {cause(error)}. CAST its column to VARCHAR.") from None


@cache
def converter() -> duckdb.DuckDBPyConnection:
    # It lives as long as the process, and with no threads of its own it survives a fork.
    connection = duckdb.connect(config={"threads": 1, "enable_external_access": False})
    return connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
