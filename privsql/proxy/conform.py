"""Gives a result exactly the types that its client is told of."""

import re
from dataclasses import replace
from functools import cache

import duckdb
import pyarrow as pa

from privsql.engines.connection import cause
from privsql.engines.public import Columns
from privsql.errors import DataError
from privsql.proxy.messages import Fields
from privsql.proxy.states import PgError
from privsql.proxy.types import PgType, pg_type
from privsql.results import converter

MAX_COLUMNS = 1664
"""PostgreSQL's own limit."""

_WIDENINGS = (("int2", "int4", "int8", "numeric", "float4", "float8"), ("date", "timestamp", "timestamptz"))
_LOST_IN_ARROW = re.compile(r"\b(BIT|TIME WITH TIME ZONE|BIGNUM|UHUGEINT)(?=$|[,)\[])")


def fields_of(columns: Columns) -> Fields:
    if len(columns) > MAX_COLUMNS:
        raise PgError("54011", f"A result can have at most {MAX_COLUMNS:,} columns. Select fewer.")
    for name, type_ in columns:
        if _LOST_IN_ARROW.search(type_):
            raise DataError(f"{name} is of type {type_}, which privsql cannot return. CAST it to text.")
    return tuple((name, pg_type(type_)) for name, type_ in columns)


def conform(rows: pa.Table, found: Fields, promised: Fields | None) -> tuple[pa.Table, Fields]:
    """`promised` is what an earlier Describe said, perhaps before the parameters' values were known."""
    if promised is not None and [name for name, _ in promised] != [name for name, _ in found]:
        raise _changed()
    arrays = []
    for values, (_, type_), (_, wanted) in zip(rows.columns, found, promised or found, strict=True):
        if values.type != _arrow_type(type_.duckdb):
            values = _cast(values, type_.duckdb)
        if wanted.oid != type_.oid:
            if values.null_count < len(values) and not _widens(type_, wanted):
                raise _changed()
            values = _cast(values, "DECIMAL(38,0)" if wanted.name == "numeric" else wanted.duckdb)
        arrays.append(values)
    return pa.Table.from_arrays(arrays, [str(n) for n in range(len(arrays))]), promised or found


def without_modifiers(fields: Fields) -> Fields:
    """A numeric's precision may depend on a parameter's value."""
    return tuple((name, replace(type_, typmod=-1)) for name, type_ in fields)


def _widens(found: PgType, wanted: PgType) -> bool:
    if found.element and wanted.element:
        return wanted.element.name != "numeric" and _widens(found.element, wanted.element)
    return wanted.name == "text" or any(
        found.name in chain and wanted.name in chain[chain.index(found.name) :] for chain in _WIDENINGS
    )


def _changed() -> PgError:
    return PgError(
        "0A000",
        "The result's columns are not those that this statement was described with. "
        "Prepare it again, and CAST each parameter that is part of the result.",
    )


def _cast(values: pa.ChunkedArray, type_: str) -> pa.ChunkedArray:
    try:
        with converter().cursor() as cursor:
            cast = duckdb.ColumnExpression("value").cast(cursor.sqltype(type_))
            return cursor.from_arrow(pa.table({"value": values})).select(cast).to_arrow_table().column(0)
    except duckdb.Error as error:
        raise DataError(f"A value cannot be returned: {cause(error)}. CAST its column to text.") from None


@cache
def _arrow_type(type_: str) -> pa.DataType:
    return _cast(pa.chunked_array([pa.nulls(1)]), type_).type
