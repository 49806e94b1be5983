"""The default private engine: an in-process DuckDB over files and frames."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray
from sqlglot import exp

import privsql_udfs
from privsql.engines import files
from privsql.engines.columns import Served
from privsql.engines.connection import attach, connect, lock_down
from privsql.engines.persons import Links
from privsql.engines.protocol import PERSON, Look, Schema, Snapshot, row_counts
from privsql.engines.sources import Sources
from privsql.engines.store import COPIED, Store, digest, open_store
from privsql.engines.tables import own_version, reachable, serve_tables, served_rows
from privsql.engines.templates import create, describe, fill, rows
from privsql.errors import InterfaceError, OperationalError
from privsql.policy import Policy
from privsql.trees import Expr, table, to_sql
from privsql_udfs.samplers import add_laplace

_COUNTS = "SELECT $person AS person, CAST(count(*) AS DOUBLE) AS rows FROM $table GROUP BY $person"


class DuckDBEngine:
    """An `Engine`. `frames` gives tables their data by name, in place of their `file` or the `source`."""

    live = False

    def __init__(
        self, policy: Policy, frames: Mapping[str, object] | None = None, memory_mb: int | None = None
    ) -> None:
        self._policy = policy
        with open_store(policy) as store:
            self._connection = connect(store.spill)
            try:
                sources = Sources(self._connection, policy, frames or {}, store)
                self._watched = sources.watched
                self._versions = {n: own_version(n, policy.tables[n], s) for n, s in sources.found.items()}
                privsql_udfs.register(self._connection)
                if memory_mb:  # past it, DuckDB spills to the state folder
                    self._connection.execute("SET GLOBAL memory_limit = ?", [f"{memory_mb}MiB"])
                faults = serve_tables(
                    _Host(self._connection, store), policy, sources.found, self._versions, store
                )
                lock_down(self._connection, sources.allowed)
                if faults := sources.faults + faults:
                    raise policy.errors(faults)
                self._require_unchanged()
                store.remove_old_copies()
            except BaseException:
                self._connection.close()
                raise
        self._schemas = {name: describe(self._connection, table(name)) for name in policy.tables}
        for schema in self._schemas.values():
            schema.pop(PERSON, None)

    def schema(self, table: str) -> Schema:
        return self._schemas[table]

    def version(self, tables: Iterable[str]) -> str:
        # Asked before a query is charged, so a changed file costs the analyst nothing.
        self._require_unchanged()
        return digest([self._versions[name] for name in reachable(self._policy, list(tables))])

    def read(self, table: str) -> pa.Table:
        with self.snapshot() as snapshot:
            return snapshot.fetch(to_sql(fill("SELECT * FROM $view", view=exp.table_(table, quoted=True))))

    def admit(self, query: str, inputs: Mapping[str, Schema]) -> None:
        """The planner has confirmed the query with DuckDB already."""

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        try:
            cursor = self._connection.cursor()
        except duckdb.ConnectionException:
            raise InterfaceError("The connection is closed. Open a new one.") from None
        with cursor:
            self._require_unchanged()
            try:
                yield DuckDBSnapshot(cursor)
            finally:
                self._require_unchanged()

    def changed(self) -> bool:
        """Whether a file that is read in place has been written since. Only a new engine can go on."""
        return any(files.stamp([path]) != stamp for path, stamp in self._watched.items())

    def _require_unchanged(self) -> None:
        # Nothing locks a Parquet file, and a process loses its lock on a database when any handle closes.
        if self.changed():
            raise OperationalError("The data was replaced after this connection was opened. Connect again.")

    def close(self) -> None:
        self._connection.close()


@dataclass
class _Host:
    """Serves each table as a view."""

    connection: DuckDBPyConnection
    store: Store

    def rows(self, statement: Expr) -> list[tuple[Any, ...]]:
        return rows(self.connection, statement)

    def offer(self, links: Links, name: str, served: Mapping[str, Served], version: str | None) -> None:
        entry, query = links.policy.tables[name], served_rows(links, name, served)
        view: Expr = query
        if len(query.args.get("joins") or ()) > sum(len(one.joins) for one in served.values()):
            # Finding each row's person by a join would take longer than most queries do. With each person's
            # rows together, grouping by person takes little over half the time.
            view = self._kept(version, "rows", query.order_by(exp.column(PERSON)))
        create(self.connection, "VIEW", table(name), view)
        if entry.protection == "noise":
            counts = fill(_COUNTS, table=table(name), person=exp.column(PERSON))
            if entry.unit not in ("row", entry.key):
                counts = self._kept(version, "counts", counts)
            create(self.connection, "VIEW", table(row_counts(name)), counts)

    def _kept(self, version: str | None, purpose: str, query: Expr) -> Expr:
        """A query for a copy of the rows of `query`: in the store, or else in memory."""
        name = f"__{digest(version or secrets.token_hex(16), purpose)}"
        if version is None:
            create(self.connection, "TABLE", table(name, "memory"), query)
            return exp.select("*").from_(table(name, "memory"))
        attach(self.connection, self.store.copy(name, lambda *_: query, on=self.connection), name)
        return exp.select("*").from_(table(COPIED, name))


class DuckDBSnapshot:
    """Temporary tables belong to the cursor, so no other snapshot sees them and they go when it closes."""

    live = False

    def __init__(self, cursor: DuckDBPyConnection) -> None:
        self._cursor = cursor

    def add(self, name: str, rows: pa.Table) -> None:
        self._cursor.register("__rows", rows)
        self.keep(name, "SELECT * FROM __rows")
        self._cursor.unregister("__rows")

    def keep(self, name: str, query: str) -> None:
        self._cursor.execute(f"CREATE OR REPLACE TEMP TABLE {to_sql(table(name))} AS {query}")

    def fetch(self, query: str) -> pa.Table:
        return self._cursor.sql(query).to_arrow_table()

    def exact(self, query: str) -> str:
        return query

    noised = fetch

    def numbers(self, query: str) -> list[NDArray[np.float64]]:
        return [np.asarray(column) for column in self._cursor.execute(query).fetchnumpy().values()]

    def histogram(self, query: str, slots: int) -> Look:
        exact = np.zeros(slots, np.int64)
        for slot, count in self._cursor.execute(query).fetchall():
            if slot is not None:
                exact[slot] = count
        # The UDFs' own sampler: a statement for each look would take longer than the counting did.
        return lambda part, sensitivity, epsilon: add_laplace(exact[part], sensitivity, epsilon).astype(float)
