"""Finds the policy's tables in a live source, and serves each so that a stale precondition harms no privacy."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.columns import ROW, Served
from privsql.engines.persons import Links
from privsql.engines.protocol import PERSON
from privsql.engines.remote.links import Link, StoredColumn, StoredTable
from privsql.engines.remote.snapshot import RemoteSnapshot
from privsql.engines.remote.statements import Relation, translate
from privsql.engines.remote.values import Unsupported, family, of_type
from privsql.engines.sources import Source
from privsql.engines.tables import served_rows
from privsql.engines.templates import fill, rows
from privsql.errors import DatabaseError, OperationalError, PolicyError
from privsql.policy import Table
from privsql.policy.faults import suggest
from privsql.trees import Expr, column, table, to_sql


def locate(link: Link, name: str, entry: Table) -> StoredTable:
    if entry.file:
        raise PolicyError(f"with a {link.dialect.name} source, every table is in it. Load this file there.")
    declared = [c for c, rules in entry.columns.items() if family(rules.type or "") in ("int", "decimal")]
    stored = link.describe(entry.from_ or name, [*entry.linking_columns, *declared])
    if stored is None:
        hint = suggest(entry.from_ or name, link.list_tables(), "tables")
        raise PolicyError(f"the source has no table `{entry.from_ or name}` that this user may read. {hint}")
    if loose := [c for c in entry.unit_columns if c in stored.columns and stored.columns[c].loose]:
        raise PolicyError(
            f"`{loose[0]}` compares without regard to spelling, so one person could come to count as two. "
            "Name a unit that has one spelling, such as a stored lower-case copy."
        )
    return stored


def _row_id(stored: StoredTable, entry: Table) -> StoredColumn:
    if entry.protection != "noise":
        return stored.row_id or stored.row_number
    if stored.row_id is None:
        raise PolicyError("this table's rows have no lasting number, so `unit: row` needs a `key`. Add one.")
    return stored.row_id


class RemoteHost:
    """A `Host`. Its `tables` are the served ones, beside the raw ones under names that no query can have."""

    def __init__(
        self,
        link: Link,
        connection: DuckDBPyConnection,
        snapshot: Callable[[Mapping[str, Relation]], AbstractContextManager[RemoteSnapshot]],
    ) -> None:
        self.connection, self._link, self._snapshot = connection, link, snapshot
        self.tables: dict[str, Relation] = {}
        self.stored: dict[str, StoredTable] = {}

    def source(self, name: str, entry: Table, stamp: object) -> Source:
        stored = self.stored[name] = locate(self._link, name, entry)
        # A hidden column is not even named, so the user needs no right to it.
        read = [
            (c, found if entry.uses(c) else StoredColumn("INTEGER", "CAST(NULL AS integer)"))
            for c, found in stored.columns.items()
        ]
        read += [("rowid", _row_id(stored, entry))] if entry.unit == "row" and not entry.key else []
        listed = ", ".join(f"{found.sql} AS c{n}" for n, (_, found) in enumerate(read))
        columns = [(c, of_type(found.sql, found.type)) for c, found in read]
        self.tables[f"__raw_{name}"] = Relation(f"(SELECT {listed} FROM {stored.sql})", columns)
        types = {c: found.type for c, found in stored.columns.items()}
        return Source(table(f"__raw_{name}"), types, (stamp, stored.sql, types))

    def rows(self, statement: Expr) -> list[tuple[Any, ...]]:
        self._add_labels(statement)
        try:
            with self._snapshot(self.tables) as snapshot:
                found = snapshot.fetch(to_sql(statement))
        except Unsupported as error:
            raise self._unsupported(error) from None
        except OperationalError:
            raise
        except DatabaseError as error:
            raise PolicyError(str(error)) from None
        return list(zip(*(values.to_pylist() for values in found.columns), strict=True))

    def offer(self, links: Links, name: str, served: Mapping[str, Served], version: str | None) -> None:
        # A row that leads to two people would let one of them change the other's totals, so it is nobody's.
        doubtful = [name] * (links.policy.tables[name].unit == "row")
        child = name
        while child := links.policy.parent(child) or "":
            doubtful.append(child)
        sources = {**links.sources, **{one: self._with_unique_key(links, one) for one in doubtful}}
        query: Expr = served_rows(replace(links, sources=sources), name, served)
        if links.policy.tables[name].protection != "public":
            template = "SELECT * FROM $rows WHERE $person IS NOT NULL"
            query = fill(template, rows=exp.Subquery(this=query), person=column(PERSON))
        self._define(name, query)

    def _with_unique_key(self, links: Links, name: str) -> Source:
        """Without the rows whose key is repeated, unless the engine sees to that."""
        source, key = links.sources[name], links.policy.tables[name].key
        unchanged = {
            c for c, type_ in zip(key, links.types(name, key), strict=True) if type_ == source.types[c]
        }
        if not key or any(enforced <= unchanged for enforced in self.stored[name].keys):
            return source
        same_key = exp.Window(this=exp.Count(this=exp.Star()), partition_by=links.values(name, key))
        self._define(f"__unique_{name}", exp.select("*").from_(source.scan(ROW)).qualify(same_key.eq(1)))
        return replace(source, relation=table(f"__unique_{name}"))

    def _define(self, name: str, query: Expr) -> None:
        self._add_labels(query)
        try:
            self.tables[name] = translate(to_sql(query), self._link.dialect, self.tables.__getitem__)
        except Unsupported as error:
            raise self._unsupported(error) from None

    def _add_labels(self, query: Expr) -> None:
        """A hierarchy is loaded here, and travels inside each statement that reads it."""
        text = self._link.dialect.text
        for labels in query.find_all(exp.Table):
            if labels.name not in self.tables:
                pairs = rows(self.connection, fill("SELECT leaf, label FROM $labels", labels=labels))
                listed = ", ".join(f"({text(leaf)}, {text(label)})" for leaf, label in pairs)
                columns = [(name, of_type("", "VARCHAR")) for name in ("leaf", "label")]
                self.tables[labels.name] = Relation(
                    f"(SELECT * FROM (VALUES {listed}) AS v(c0, c1))", columns
                )

    def _unsupported(self, error: Unsupported) -> PolicyError:
        return PolicyError(
            f"this needs {error}, which {self._link.dialect.name} cannot do safely. Convert the column in the source"
        )
