"""PostgreSQL's system catalogs, as one analyst may see them.

They live in a locked database of their own, filled from the role's part of the policy and never from the data.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial

import pyarrow as pa
from sqlglot import exp

from privsql.catalog import Catalog
from privsql.engines.public import Columns, Contents, PublicDatabase
from privsql.errors import DataError, ProgrammingError, QueryRefused
from privsql.gateway import Result
from privsql.proxy.catalog import functions, model, rows
from privsql.proxy.catalog.rewrite import PREFIX, called, catalog_table, is_vector, object_type, rewrite
from privsql.proxy.catalog.schemas import SCHEMAS
from privsql.sql import parse, postgres
from privsql.sql.check import check_query
from privsql.trees import to_sql

_MEMORY_MB = 256
_SIGNS = (
    *("pg_", "information_schema", "version", "user", "current_s", "current_role", "current_catalog"),
    *("current_database", "regclass", "regtype", "regproc", "regnamespace", "regrole", "_privilege"),
    *("_description", "format_type", "set_config", "quote_", "parse_ident", "inet_", "getdatabaseencoding"),
)
"""A query with none of these in its text is not worth parsing here."""


class PgCatalog:
    def __init__(self, catalog: Catalog, analyst: str, database: str, settings: Mapping[str, str]) -> None:
        """`settings` are the session's, by lower-case name, and are read afresh for each query."""
        self._catalog, self._analyst, self._name, self._settings = catalog, analyst, database, settings
        self._defined: set[str] = set()
        self._ordinary: set[int] = set()
        """The hashes of recent texts that had one of the signs, and were no catalog queries."""

    def answer(self, sql: str, parameters: Sequence[object] = ()) -> Result | None:
        """The answer to a query about the catalog or the session, which is free. None for any other."""
        text = sql.lower()
        if not any(sign in text for sign in _SIGNS) or hash(sql) in self._ordinary:
            return None
        try:
            statement = parse.parse(sql, parameters, "postgres")
        except ProgrammingError:
            # The gateway says what is wrong, and logs it.
            return None
        if not isinstance(statement, parse.Query) or not self._is_about_catalog(statement.tree):
            self._ordinary = {hash(sql)} | (self._ordinary if len(self._ordinary) < 256 else set())
            return None
        return self._run(statement.tree)

    def close(self) -> None:
        if "_database" in self.__dict__:
            self._database.close()

    def _is_about_catalog(self, tree: exp.Query) -> bool:
        tables = list(tree.find_all(exp.Table))
        own = {name.lower() for name in self._catalog.tables} - {
            c.alias.lower() for c in tree.find_all(exp.CTE)
        }
        reads_data = any(t.name.lower() in own and t.db in ("", "public", "main") for t in tables)
        known = self._constants.keys() | self._functions.keys()
        asked = [t.name for t in tables if catalog_table(t) and t.name.lower() not in own] + [
            called(node) or "a cast"
            for node in tree.walk()
            # In a query on the data, `user` is more likely a column.
            if (called(node) in known and not (reads_data and isinstance(node, exp.Column)))
            or object_type(node)
        ]
        if asked and reads_data:
            raise QueryRefused(
                f"{asked[0]} belongs to the catalog, which one query cannot read together with the data. "
                "Ask for it in a query of its own."
            )
        return bool(asked)

    def _run(self, tree: exp.Query) -> Result:
        vectors = {item.alias for item in tree.selects if is_vector(item.unalias())}
        with parse.sqlglot_errors():
            rewrite(tree, self._constants, self._functions)
        tree, wanted = parse.from_postgres(tree, SCHEMAS)
        check_query(tree, SCHEMAS.keys())
        with parse.sqlglot_errors():
            sql = to_sql(tree)
        for name in {called(node) for node in tree.find_all(exp.Anonymous)} - self._defined:
            if name.startswith(PREFIX) and (function := self._functions.get(name.removeprefix(PREFIX))):
                self._database.define(
                    name, functions.strict(function), [*function.parameters], function.result
                )
                self._defined.add(name)
        self._database.load(table.name for table in tree.find_all(exp.Table))
        held = self._database.describe(sql)
        # An oid is no integer to be widened.
        wanted = [
            postgres.Output(o.name, None) if t == "UINTEGER" else o
            for o, (_, t) in zip(wanted, held, strict=False)
        ]
        sql, columns = postgres.conform(sql, held, wanted)
        try:
            table = self._database.run(sql)
        except DataError as error:
            said = re.search(r"ProgrammingError: (.*)", str(error))
            raise (ProgrammingError(said[1]) if said else error) from None
        return Result(_catalog_types(columns, vectors), table.rename_columns([name for name, _ in columns]))

    @cached_property
    def _relations(self) -> list[model.Relation]:
        return model.relations(self._catalog)

    @cached_property
    def _constants(self) -> dict[str, object]:
        return functions.constants(self._analyst, self._name, self._settings)

    @cached_property
    def _functions(self) -> dict[str, functions.Function]:
        return functions.functions(self._relations, self._analyst, self._settings)

    @cached_property
    def _database(self) -> PublicDatabase:
        listed = lru_cache(partial(rows.all_rows, self._relations, self._analyst, self._name))
        settings = partial(functions.all_settings, self._settings)

        def fixed(name: str) -> pa.Table:
            return rows.as_arrow(name, listed()[name])

        def live() -> pa.Table:
            return rows.as_arrow("pg_settings", [{"name": k, "setting": v} for k, v in settings().items()])

        contents = {name: Contents(str, partial(fixed, name)) for name in SCHEMAS}
        contents["pg_settings"] = Contents(lambda: repr(settings()), live)
        return PublicDatabase(SCHEMAS, contents, _MEMORY_MB)


def _catalog_types(columns: Columns, vectors: set[str]) -> Columns:
    """psqlODBC reads an index's columns only from an int2vector."""
    oids = {"UINTEGER": "oid", "UINTEGER[]": "_oid"}
    return tuple(
        (name, "int2vector" if name in vectors else oids.get(type_, type_)) for name, type_ in columns
    )
