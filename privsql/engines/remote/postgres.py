"""PostgreSQL 14 or later, through psycopg.

A session is one REPEATABLE READ transaction, which is never committed. It is read-only whenever it reads the
source, and writable only to declare its own temporary tables and functions.
"""

import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.sql import Identifier, Literal
from pyarrow import csv

from privsql.engines.remote.links import StoredColumn, StoredTable, unreachable
from privsql.engines.remote.postgres_forms import POSTGRES
from privsql.engines.remote.values import family
from privsql.errors import DatabaseError, PolicyError
from privsql.policy.scalars import TIMESTAMPTZ

_DEFAULTS = {"connect_timeout": 10, "application_name": "privsql"}
# The planner cannot judge a guarded expression, and takes a nested loop where it expects few rows.
_SETTINGS = """
    SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD';
    SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL jit = off;
    SET LOCAL array_nulls = on; SET LOCAL enable_nestloop = off; SET LOCAL temp_buffers = '256MB';
    SET LOCAL default_statistics_target = 10"""
# The schema privsql is a ledger's.
_TABLES = """
    SELECT c.oid, n.nspname, c.relname, c.relkind, pg_table_is_visible(c.oid)
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'm', 'v', 'f') AND NOT c.relispartition AND c.relpersistence <> 't'
      AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'privsql') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY 2, 3"""
_COLUMNS = """
    SELECT a.attname, CASE WHEN b.typnamespace = 'pg_catalog'::regnamespace THEN b.typname END,
           greatest(a.atttypmod, t.typtypmod) - 4, b.typname = 'citext' OR NOT coalesce(o.collisdeterministic, true)
    FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
    JOIN pg_catalog.pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    LEFT JOIN pg_catalog.pg_collation o ON o.oid = a.attcollation
    WHERE a.attrelid = %s AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated <> 'v'
      AND has_column_privilege(a.attrelid, a.attnum, 'SELECT') ORDER BY a.attnum"""
# A table's index does not cover the tables that inherit from it.
_KEYS = """
    SELECT array(SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum = ANY(indkey))
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indrelid
    WHERE c.oid = %s AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
      AND (c.relkind = 'p' OR NOT c.relhassubclass) ORDER BY indexrelid"""
_PLAIN = {
    **{"bool": "BOOLEAN", "int2": "SMALLINT", "int4": "INTEGER", "int8": "BIGINT", "float8": "DOUBLE"},
    **{"date": "DATE", "timestamp": "TIMESTAMP", "timestamptz": TIMESTAMPTZ},
}
_NEEDS = {
    "NOT pg_is_in_recovery()": "Use the primary or a logical replica",
    "has_database_privilege(current_database(), 'TEMPORARY')": "GRANT TEMPORARY ON DATABASE to this user",
    "has_language_privilege('sql', 'USAGE')": "GRANT USAGE ON LANGUAGE sql to this user",
}
_INLINE_BYTES = 1 << 16
_ROW_ID = StoredColumn("VARCHAR", 'concat(tableoid, ctid) COLLATE "C"')


def connect(address: str, **defaults: Any) -> psycopg.Connection[Any]:
    """The driver's error may quote the address, so pass on only its `reason`."""
    given = psycopg.conninfo.conninfo_to_dict(address)
    options: dict[str, Any] = {**_DEFAULTS, **defaults, **given, "client_encoding": "UTF8"}
    return psycopg.connect(autocommit=True, **options)


class Link:
    dialect = POSTGRES

    def __init__(self, address: str, seconds: float | None) -> None:
        self._address, self._seconds = address, seconds

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Any]]:
        """A connection each time: threads need no lock, and a restarted server needs no care."""
        try:
            connection = connect(self._address)
        except (psycopg.Error, UnicodeError) as error:
            raise unreachable("PostgreSQL", error) from None
        with closing(connection), _errors(connection):
            connection.execute("SET default_transaction_read_only = on")
            # The server then stops a query whose client was killed. It cannot on Windows.
            with suppress(psycopg.errors.InvalidParameterValue, psycopg.errors.UndefinedObject):
                connection.execute("SET client_connection_check_interval = 500")
            if self._seconds:
                connection.execute(f"SET statement_timeout = {min(int(1000 * self._seconds) + 1, 2**31 - 1)}")
            yield connection

    def list_tables(self) -> list[str]:
        with self._connected() as connection:
            found = connection.execute(_TABLES).fetchall()
        return [
            name if seen else f"{schema}.{name}" for _, schema, name, kind, seen in found if kind in "rpm"
        ]

    def describe(self, name: str, exact: Sequence[str]) -> StoredTable | None:
        with self._connected() as connection:
            _require_suitable(connection)
            named: dict[str, Any] = {}
            for row in connection.execute(_TABLES):
                named |= {f"{row[1]}.{row[2]}": row} | ({row[2]: row} if row[4] else {})
            if not (found := named.get(name) or {k.lower(): v for k, v in named.items()}.get(name.lower())):
                return None
            oid, schema, table, kind, _ = found
            if kind not in "rpm":
                raise PolicyError(
                    f"`{name}` is computed on each reading, so it could fail for some filters and reveal a row. "
                    "Name a table or a materialized view."
                )
            columns = {
                column: _column(column, type_, modifier, loose, column in exact)
                for column, type_, modifier, loose in connection.execute(_COLUMNS, [oid])
            }
            keys = tuple(frozenset(key) for (key,) in connection.execute(_KEYS, [oid]))
        return StoredTable(Identifier(schema, table).as_string(), columns, _ROW_ID, _ROW_ID, keys)

    def sent(self, type_: str) -> str:
        if family(type_) in ("date", "timestamp"):
            late = "$x > DATE '5874897-12-31'" if type_ == "DATE" else "false"
            return f"""CASE WHEN {late} THEN 'infinity' WHEN $x < DATE '4714-11-24 (BC)' THEN '-infinity'
                ELSE regexp_replace(CAST($x AS VARCHAR), ' [(]BC[)](.*)', '\\1 BC') END"""
        if family(type_) == "float":
            return "replace(CAST(CAST($x AS DOUBLE) AS VARCHAR), '-nan', 'nan')"
        # PostgreSQL has no NUL. Texts that differ must still differ, or a join would match more than was counted.
        marked = "replace($x, chr(0), chr(65533)) || md5($x)"
        plain = "CAST($x AS VARCHAR)"
        return f"CASE WHEN contains($x, chr(0)) THEN {marked} ELSE $x END" if type_ == "VARCHAR" else plain

    def received(self, type_: str) -> str:
        is_instant = family(type_) in ("date", "timestamp")
        return "regexp_replace($x, '^([^ ]*)(.*) BC$', '\\1 (BC)\\2')" if is_instant else "($x)"

    @contextmanager
    def session(self) -> Iterator["_Session"]:
        with self._connected() as connection:
            connection.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ WRITE; {_SETTINGS}")
            yield _Session(connection)

    def close(self) -> None:
        """No connection outlives its use."""


def _require_suitable(connection: psycopg.Connection[Any]) -> None:
    if (
        connection.info.server_version < 140000
        or connection.info.parameter_status("server_encoding") != "UTF8"
    ):
        raise PolicyError("the source must be PostgreSQL 14 or later, with the encoding UTF8.")
    (found,) = connection.execute(f"SELECT {', '.join(_NEEDS)}")
    for met, fix in zip(found, _NEEDS.values(), strict=True):
        if not met:
            raise PolicyError(
                f"a release needs temporary tables and functions, which this connection cannot make. {fix}."
            )


def _column(name: str, type_: str | None, modifier: int, loose: bool, exact: bool) -> StoredColumn:
    value = Identifier(name).as_string()
    precision, scale = modifier >> 16, modifier & 0xFFFF
    if type_ in _PLAIN:
        return StoredColumn(_PLAIN[type_], f"CAST({value} AS {type_})")
    if type_ == "float4":
        return StoredColumn("FLOAT", f"CAST({value} AS float8)")
    if type_ != "numeric":
        return StoredColumn("VARCHAR", f'CAST({value} AS text) COLLATE "C"', loose)
    if modifier > 0 and scale <= precision <= 38:
        return StoredColumn(f"DECIMAL({precision},{scale})", f"nullif({value}, 'NaN')")
    if exact:
        return StoredColumn("DECIMAL(38,10)", f"CASE WHEN abs({value}) < 9e27 THEN round({value}, 10) END")
    in_range = f"CASE WHEN abs({value}) < 1e-300 THEN 0 WHEN abs({value}) < 1e300 THEN {value} END"
    return StoredColumn("DOUBLE", f"CAST({in_range} AS float8)")


@contextmanager
def _errors(connection: psycopg.Connection[Any]) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if connection.closed:
            raise unreachable("PostgreSQL", error) from None
        raise DatabaseError(f"PostgreSQL: {error.diag.message_primary or error}") from None


class _Session:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self._names = (f"pg_temp.privsql_{n}" for n in itertools.count())

    def _run(self, statement: str) -> None:
        with _errors(self._connection):
            self._connection.execute(statement.encode())

    def _literal(self, value: object) -> str:
        return Literal(value).as_string(self._connection)

    @contextmanager
    def _read_only(self) -> Iterator[None]:
        """It may still fill a temporary table. The mode ends with the savepoint."""
        self._run("SAVEPOINT reading; SET LOCAL transaction_read_only = on")
        with _errors(self._connection):
            yield
        self._run("RELEASE reading")

    def add(self, rows: pa.Table, types: Sequence[str]) -> str:
        shape = [(f"c{n}", POSTGRES.type(t), ' COLLATE "C"' * (t == "VARCHAR")) for n, t in enumerate(types)]
        if rows.nbytes <= _INLINE_BYTES:
            # Parallel workers cannot read a temporary table.
            arrays = ", ".join(
                f"CAST({self._literal(values.to_pylist())} AS {type_}[]){collation}"
                for values, (_, type_, collation) in zip(rows.columns, shape, strict=True)
            )
            return f"(SELECT * FROM unnest({arrays}) AS sent({', '.join(name for name, *_ in shape)}))"
        name, text = next(self._names), io.BytesIO()
        self._run(f"CREATE TEMP TABLE {name} ({', '.join(map(' '.join, shape))})")
        csv.write_csv(rows, text, csv.WriteOptions(include_header=False))
        with (
            self._read_only(),
            self._connection.cursor().copy(f"COPY {name} FROM STDIN CSV".encode()) as copy,
        ):
            copy.write(text.getbuffer())
        self._run(f"ANALYZE {name}")
        return name

    def keep(self, query: str) -> str:
        name = next(self._names)
        self._run(f"CREATE TEMP TABLE {name} AS {query} WITH NO DATA")
        # The query of an INSERT runs in one process, but a function's may run in several.
        self._run(f"CREATE FUNCTION {name}() RETURNS SETOF {name} LANGUAGE sql AS {self._literal(query)}")
        with self._read_only():
            self._run(f"INSERT INTO {name} SELECT * FROM {name}()")
        self._run(f"ANALYZE {name}")
        return name

    def fetch(self, query: str, types: Sequence[str]) -> pa.Table:
        schema = pa.schema([(f"c{n}", pa.large_string()) for n in range(len(types))])
        statement = f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)".encode()
        with self._read_only(), self._connection.cursor().copy(statement) as copy:
            text = b"".join(copy)
        return csv.read_csv(
            pa.py_buffer(text),
            # A row must fit in one block.
            csv.ReadOptions(block_size=min(len(text) + 1, 2**30)),
            csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=schema,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def plan(self, query: str) -> None:
        with self._read_only():
            self._run(f"EXPLAIN {query}")
