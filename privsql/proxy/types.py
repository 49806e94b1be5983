"""The PostgreSQL type that stands for each of DuckDB's."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache


@dataclass(frozen=True)
class PgType:
    oid: int
    name: str
    """As in pg_type.typname."""
    sql_name: str
    """As format_type() spells it, without the modifier."""
    length: int
    array_oid: int
    duckdb: str
    """The type that a value is cast to before it is encoded."""
    typmod: int = -1
    element: "PgType | None" = None


_SCALARS = (
    PgType(16, "bool", "boolean", 1, 1000, "BOOLEAN"),
    PgType(17, "bytea", "bytea", -1, 1001, "BLOB"),
    PgType(18, "char", '"char"', 1, 1002, "VARCHAR"),
    PgType(19, "name", "name", 64, 1003, "VARCHAR"),
    PgType(20, "int8", "bigint", 8, 1016, "BIGINT"),
    PgType(21, "int2", "smallint", 2, 1005, "SMALLINT"),
    PgType(22, "int2vector", "int2vector", -1, 1006, "VARCHAR"),
    PgType(23, "int4", "integer", 4, 1007, "INTEGER"),
    PgType(25, "text", "text", -1, 1009, "VARCHAR"),
    PgType(26, "oid", "oid", 4, 1028, "UINTEGER"),
    PgType(114, "json", "json", -1, 199, "VARCHAR"),
    PgType(700, "float4", "real", 4, 1021, "FLOAT"),
    PgType(701, "float8", "double precision", 8, 1022, "DOUBLE"),
    PgType(1042, "bpchar", "character", -1, 1014, "VARCHAR"),
    PgType(1043, "varchar", "character varying", -1, 1015, "VARCHAR"),
    PgType(1082, "date", "date", 4, 1182, "DATE"),
    PgType(1083, "time", "time without time zone", 8, 1183, "TIME"),
    PgType(1114, "timestamp", "timestamp without time zone", 8, 1115, "TIMESTAMP"),
    PgType(1184, "timestamptz", "timestamp with time zone", 8, 1185, "TIMESTAMP WITH TIME ZONE"),
    PgType(1186, "interval", "interval", 16, 1187, "INTERVAL"),
    PgType(1700, "numeric", "numeric", -1, 1231, "DOUBLE"),
    PgType(2950, "uuid", "uuid", 16, 2951, "UUID"),
)


def _array(element: PgType) -> PgType:
    names = f"_{element.name}", f"{element.sql_name}[]"
    return PgType(element.array_oid, *names, -1, 0, f"{element.duckdb}[]", element.typmod, element)


TYPES = (*_SCALARS, *map(_array, _SCALARS))
BY_OID = {type_.oid: type_ for type_ in TYPES}
BY_NAME = {type_.name: type_ for type_ in TYPES}

_NAMES = {
    **{type_.duckdb: type_.name for type_ in _SCALARS},
    **dict.fromkeys(("TINYINT", "UTINYINT"), "int2"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "timestamp"),
    **{"VARCHAR": "text", "DOUBLE": "float8", "USMALLINT": "int4", "UINTEGER": "int8", "JSON": "json"},
}


@lru_cache(maxsize=1024)
def pg_type(type_: str) -> PgType:
    """For a type as DuckDB spells it. One that PostgreSQL lacks, such as a STRUCT, becomes text.

    A lower-case name is PostgreSQL's own (`oid`, `name`, `char`, `_int2`), for the catalog's results.
    A `numeric` without a precision, such as an average, is held as a DOUBLE.
    """
    if type_ in BY_NAME:
        return BY_NAME[type_]
    if match := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", type_):
        return replace(BY_NAME["numeric"], duckdb=type_, typmod=(int(match[1]) << 16 | int(match[2])) + 4)
    if type_ in ("HUGEINT", "UBIGINT"):
        return replace(BY_NAME["numeric"], duckdb="DECIMAL(38,0)")
    if match := re.fullmatch(r"(.*[^\]])\[\d*\]", type_):
        return _array(pg_type(match[1]))
    return BY_NAME[_NAMES.get(type_, "text")]
