"""One release's workspace: its steps in the remote engine, and its noise in a DuckDB here."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from privsql.engines.duckdb import DuckDBSnapshot
from privsql.engines.protocol import Look
from privsql.engines.remote.links import Link, Session
from privsql.engines.remote.statements import Relation, translate
from privsql.engines.remote.values import Unsupported, of_type
from privsql.engines.templates import describe, fill, select_as
from privsql.errors import OperationalError
from privsql.trees import NULL, cast, column, table, to_sql

_INTERVAL = "TRY(make_timestamp(CAST($x AS BIGINT)) - make_timestamp(0))"


class RemoteSnapshot:
    live = True

    def __init__(
        self, link: Link, session: Session, cursor: DuckDBPyConnection, tables: Mapping[str, Relation]
    ) -> None:
        self._link, self._session, self._cursor = link, session, cursor
        self._local = DuckDBSnapshot(cursor)
        self._tables = {name.lower(): relation for name, relation in tables.items()}

    def translate(self, query: str, strict: bool = False) -> Relation:
        return translate(query, self._link.dialect, lambda name: self._tables[name.lower()], strict)

    def add(self, name: str, rows: pa.Table) -> None:
        self._cursor.register("__sent", rows)
        types = describe(self._cursor, table("__sent"))
        items = {f"c{n}": fill(self._link.sent(t), x=column(c)) for n, (c, t) in enumerate(types.items())}
        sent = self._local.fetch(to_sql(select_as(items).from_(table("__sent"))))
        # A join's matches were counted here, so values that differ here must not become equal there.
        for before, after in zip(rows.columns, sent.columns, strict=True):
            clamped = pa.types.is_temporal(before.type) or pa.types.is_decimal(before.type)
            if name.startswith("__input") and clamped and len(after.unique()) < len(before.unique()):
                raise OperationalError(
                    f"A public subquery gives several values that are out of {self._link.dialect.name}'s range, "
                    "which it could not tell apart. Filter them out there."
                )
        self._offer(name, types, sent)

    def _offer(self, name: str, types: Mapping[str, str], rows: pa.Table) -> None:
        stored = self._session.add(rows, [*types.values()])
        self._tables[name.lower()] = Relation(stored, [(c, of_type("", t)) for c, t in types.items()])

    def admit(self, query: str, inputs: Mapping[str, Mapping[str, str]]) -> None:
        """Raises Unsupported, or the engine's own DatabaseError."""
        for name, types in inputs.items():
            if "INTERVAL" in types.values():
                raise Unsupported("an interval from a public table")
            for type_ in types.values():
                self._link.dialect.type(type_)
            # With no row at all, Spark would plan nothing of what reads it.
            nulls = select_as({c: cast(fill("NULL"), t.replace(NULL, "INTEGER")) for c, t in types.items()})
            self.add(name, self._local.fetch(to_sql(nulls)))
        self._session.plan(self._storable(self.translate(query, strict=True)).query)

    def _storable(self, relation: Relation) -> Relation:
        """Judged by the types alone: a NULL takes no room, so only some people's rows would be too long."""
        widest = self._link.dialect.widest_row
        # A value of varying length is moved out of the row only if it takes over 24 bytes.
        varying = (v.family in ("text", "decimal") or v.type == "HUGEINT" for _, v in relation.columns)
        if sum(32 if varies else 8 for varies in varying) > widest:
            raise Unsupported("so many different values at once")
        return relation

    def keep(self, name: str, query: str) -> None:
        relation = self._storable(self.translate(query))
        self._tables[name.lower()] = relation.stored_as(self._session.keep(relation.query))

    def _bring(self, query: str) -> str:
        """Runs the query there, and gives one here for its rows, with DuckDB's names and types."""
        relation = self.translate(query)
        types = [value.type.replace(NULL, "INTEGER") for _, value in relation.columns]
        self._cursor.register("__received", self._session.fetch(relation.query, types))
        items = {}
        for n, ((name, _), type_) in enumerate(zip(relation.columns, types, strict=True)):
            value = fill(self._link.received(type_), x=column(f"c{n}"))
            value = fill(_INTERVAL, x=value) if type_ == "INTERVAL" else value
            items[name or f"__{n}"] = cast(value, type_)
        return to_sql(select_as(items).from_(table("__received")))

    def fetch(self, query: str) -> pa.Table:
        return self._local.fetch(self._bring(query))

    def exact(self, query: str) -> str:
        self._local.keep("__exact", self._bring(query))
        return "SELECT * FROM __exact"

    def noised(self, query: str) -> pa.Table:
        return self._local.noised(query)

    def numbers(self, query: str) -> list[NDArray[np.float64]]:
        return self._local.numbers(query)

    def histogram(self, query: str, slots: int) -> Look:
        return self._local.histogram(self._bring(query), slots)
