"""A private engine over a live database."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
from sqlglot import exp

import privsql_udfs
from privsql.engines.connection import connect, lock_down
from privsql.engines.protocol import PERSON, Schema
from privsql.engines.remote.links import Link, open_link, without_secrets
from privsql.engines.remote.serving import RemoteHost, locate
from privsql.engines.remote.snapshot import RemoteSnapshot
from privsql.engines.remote.statements import Relation
from privsql.engines.remote.values import Unsupported
from privsql.engines.store import digest, open_store
from privsql.engines.tables import own_version, reachable, serve_tables
from privsql.errors import DatabaseError, InterfaceError, OperationalError, PolicyError, QueryRefused
from privsql.policy import Policy
from privsql.policy.faults import Fault
from privsql.trees import table, to_sql

_PERIODS = {"hour": "%Y-%m-%d %H", "day": "%Y-%m-%d", "week": "%G week %V", "month": "%Y-%m", "never": ""}
_ADMITTED = 1024
_ALTERED = "A table of the source was altered after this connection was opened. Connect again."


def now() -> datetime:
    return datetime.now(UTC)


class RemoteEngine:
    """An `Engine`. Its data version follows the clock: one that followed the rows would tell of them."""

    live = True

    def __init__(
        self, policy: Policy, frames: Mapping[str, object] | None = None, seconds: float | None = None
    ) -> None:
        assert policy.source
        if frames:
            raise policy.error(("source",), "with a live source, every table is in it. Pass no `tables`.")
        self._policy, self._lock = policy, threading.Lock()
        self._admitted: set[str] = set()
        self._link = open_link(policy.source, seconds)
        self._connection = connect(policy.state / "sources" / "spill")
        try:
            privsql_udfs.register(self._connection)
            lock_down(self._connection)
            self._period = self._present()
            self._host, self._versions = self._verified(self._period)
        except BaseException:
            self.close()
            raise

    def _present(self) -> str:
        return now().strftime(_PERIODS[self._policy.refresh])

    def _verified(self, period: str) -> tuple[RemoteHost, dict[str, str]]:
        policy, sources = self._policy, {}
        place = without_secrets(str(policy.source))
        faults: list[Fault] = []
        # Verifying reads every row, so the limit on a query's time is not for it.
        link = open_link(str(policy.source))
        with closing(link), open_store(policy) as store, self._connection.cursor() as cursor:
            host = RemoteHost(link, cursor, lambda tables: self._snapshot(link, tables))
            for name, entry in policy.tables.items():
                try:
                    sources[name] = host.source(name, entry, (place, period))
                except PolicyError as error:
                    faults.append((("tables", name, *["from"] * bool(entry.from_)), str(error)))
            versions = {name: own_version(name, policy.tables[name], s) for name, s in sources.items()}
            faults += serve_tables(host, policy, sources, versions, store)
        if faults:
            raise policy.errors(faults)
        return host, versions

    def schema(self, table: str) -> Schema:
        return {name: value.type for name, value in self._host.tables[table].columns if name != PERSON}

    def changed(self) -> bool:
        return self._present() != self._period

    def version(self, tables: Iterable[str]) -> str:
        with self._lock:
            if (period := self._present()) != self._period:
                host, versions = self._verified(period)
                if host.stored != self._host.stored:
                    raise OperationalError(_ALTERED)
                self._period, self._host, self._versions = period, host, versions
        return digest([self._versions[name] for name in reachable(self._policy, list(tables))])

    def read(self, table: str) -> pa.Table:
        with self.snapshot() as snapshot:
            return snapshot.fetch(to_sql(exp.select("*").from_(exp.table_(table, quoted=True))))

    def admit(self, query: str, inputs: Mapping[str, Schema]) -> None:
        # The guards were chosen for the types as they were. This also shows that the source can be reached.
        served = [self._host.tables[name].sql for name in self._policy.tables if to_sql(table(name)) in query]
        for name, stored in self._host.stored.items():
            if not any(stored.sql in sql for sql in served):
                continue
            try:
                unaltered = locate(self._link, name, self._policy.tables[name]) == stored
            except OperationalError:
                raise
            except (PolicyError, DatabaseError):
                unaltered = False
            if not unaltered:
                raise OperationalError(_ALTERED)
        if (key := digest(query, inputs)) in self._admitted:
            return
        engine = self._link.dialect.name
        try:
            with self.snapshot() as snapshot:
                snapshot.admit(query, inputs)
        except Unsupported as error:
            raise QueryRefused(
                f"The query needs {str(error)[:100]} on protected rows, which {engine} cannot do without the risk "
                "of an error that reveals them, or of another result. Use what docs/deployment.md lists for it, "
                "or apply this to the aggregated result."
            ) from None
        except OperationalError:
            raise
        except DatabaseError:
            # The engine's own words may name hidden columns, or files.
            raise QueryRefused(
                f"{engine} cannot plan the query's protected part, so it was not run. "
                "Write it more plainly: a join in place of a subquery, or a frame of ROWS."
            ) from None
        self._admitted = {key} | (self._admitted if len(self._admitted) < _ADMITTED else set())

    def snapshot(self) -> AbstractContextManager[RemoteSnapshot]:
        return self._snapshot(self._link, {name: self._host.tables[name] for name in self._policy.tables})

    @contextmanager
    def _snapshot(self, link: Link, tables: Mapping[str, Relation]) -> Iterator[RemoteSnapshot]:
        try:
            cursor = self._connection.cursor()
        except duckdb.ConnectionException:
            raise InterfaceError("The connection is closed. Open a new one.") from None
        with cursor, link.session() as session:
            yield RemoteSnapshot(link, session, cursor, tables)

    def close(self) -> None:
        self._link.close()
        self._connection.close()
