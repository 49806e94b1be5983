"""A SQLAlchemy dialect for use in process: `create_engine("privsql:///policy.yaml?analyst=alice")`."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import URL, Connection, exc, types
from sqlalchemy.dialects.postgresql.base import PGIdentifierPreparer, PGTypeCompiler
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql.compiler import SQLCompiler

import privsql
from privsql import dbapi
from privsql.errors import InterfaceError
from privsql.proxy.catalog import model
from privsql.proxy.types import PgType

_SETTINGS = ("epsilon", "delta", "mechanism", "reuse", "guarantee")
_SCHEMAS = (None, "main", "public")
_TYPES: dict[str, types.TypeEngine[Any]] = {
    **{"int2": types.SMALLINT(), "int4": types.INTEGER(), "int8": types.BIGINT(), "bool": types.BOOLEAN()},
    **{
        "float4": types.REAL(),
        "float8": types.DOUBLE(),
        "numeric": types.NUMERIC(38, 0),
        "uuid": types.UUID(),
    },
    **{"date": types.DATE(), "time": types.TIME(), "timestamp": types.TIMESTAMP(), "bytea": types.BLOB()},
    **{"timestamptz": types.TIMESTAMP(timezone=True), "text": types.VARCHAR()},
}


class _Compiler(SQLCompiler):
    def limit_clause(self, select: Any, **options: Any) -> str:
        # The default writes LIMIT -1 before a lone OFFSET.
        clauses = {" LIMIT ": select._limit_clause, " OFFSET ": select._offset_clause}
        return "".join(word + self.process(n, **options) for word, n in clauses.items() if n is not None)


class _TypeCompiler(PGTypeCompiler):
    def visit_float(self, type_: Any, **options: Any) -> str:
        # DuckDB's FLOAT has single precision.
        return "DOUBLE"


class _Preparer(PGIdentifierPreparer):
    reserved_words = {word for word, reserved in model.keywords().items() if reserved}  # noqa: RUF012


class PrivsqlDialect(DefaultDialect):
    name = driver = "privsql"
    statement_compiler = _Compiler
    type_compiler_cls = _TypeCompiler
    preparer = _Preparer
    supports_statement_cache = True
    supports_native_boolean = supports_native_decimal = supports_native_uuid = supports_comments = True
    div_is_floordiv = False

    @classmethod
    def import_dbapi(cls) -> Any:
        return privsql

    def create_connect_args(self, url: URL) -> Any:
        if (
            not url.database
            or url.host
            or "analyst" not in url.query
            or set(url.query) - {"analyst", *_SETTINGS}
        ):
            raise InterfaceError(
                "Write the URL as privsql:///policy.yaml?analyst=NAME, with a fourth slash for an absolute path. "
                f"It may also set {', '.join(_SETTINGS)}."
            )
        return [url.database], dict(url.query)

    def connect(self, *policy: Any, **options: Any) -> Any:
        settings = {name: options.pop(name) for name in _SETTINGS if name in options}
        connection = dbapi.connect(*policy, **options)
        try:
            for name, value in settings.items():
                connection.execute(f"SET {name} = ?", [value])
        except BaseException:
            connection.close()
            raise
        return connection

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        cursor.execute(statement, parameters or None)
        if context is not None:
            context.root_connection.info["notices"] = cursor.notices

    def _get_default_schema_name(self, connection: Connection) -> str:
        return "main"

    def get_schema_names(self, connection: Connection, **_: Any) -> list[str]:
        return ["main"]

    def get_table_names(self, connection: Connection, schema: str | None = None, **_: Any) -> list[str]:
        return list(_relations(connection, schema))

    def get_view_names(self, connection: Connection, schema: str | None = None, **_: Any) -> list[str]:
        return []

    def has_table(self, connection: Connection, table_name: str, schema: str | None = None, **_: Any) -> bool:
        return table_name in _relations(connection, schema)

    def get_columns(
        self, connection: Connection, table_name: str, schema: str | None = None, **_: Any
    ) -> Any:
        return [
            {
                "name": c.name,
                "type": _type(c.type),
                "nullable": not c.not_null,
                "default": None,
                "comment": c.comment or None,
            }
            for c in _relation(connection, table_name, schema).columns
        ]

    def get_pk_constraint(
        self, connection: Connection, table_name: str, schema: str | None = None, **_: Any
    ) -> Any:
        key = _relation(connection, table_name, schema).primary_key
        return {"name": key.name if key else None, "constrained_columns": _names(key)}

    def get_foreign_keys(
        self, connection: Connection, table_name: str, schema: str | None = None, **_: Any
    ) -> Any:
        return [
            {"name": key.name, "constrained_columns": _names(key), "referred_schema": schema}
            | {"referred_table": key.parent.name, "referred_columns": _names(key.parent.primary_key)}
            for key in _relation(connection, table_name, schema).foreign_keys
            if key.parent
        ]

    def get_table_comment(
        self, connection: Connection, table_name: str, schema: str | None = None, **_: Any
    ) -> Any:
        return {"text": _relation(connection, table_name, schema).comment}

    def get_indexes(
        self, connection: Connection, table_name: str, schema: str | None = None, **_: Any
    ) -> Any:
        return []


def _relations(connection: Connection, schema: str | None) -> Mapping[str, model.Relation]:
    """The same tables, keys and comments as the proxy's catalog shows."""
    own: Any = connection.connection.dbapi_connection
    return {r.name: r for r in model.relations(own._open_session().catalog)} if schema in _SCHEMAS else {}


def _relation(connection: Connection, name: str, schema: str | None) -> model.Relation:
    if found := _relations(connection, schema).get(name):
        return found
    raise exc.NoSuchTableError(name)


def _names(key: model.Key | None) -> list[str]:
    return [column.name for column in key.columns] if key else []


def _type(type_: PgType) -> types.TypeEngine[Any]:
    if type_.name == "numeric" and type_.typmod > 0:
        return types.NUMERIC(*model.precision_and_scale(type_.typmod))
    return _TYPES.get(type_.name, types.NullType())
