"""Finds each table's raw rows: in a frame, in a file of its own, or in the policy's database."""

import glob
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines import files, readers
from privsql.engines.connection import attach, cause, lock_down
from privsql.engines.frames import to_arrow
from privsql.engines.progress import progress_bar
from privsql.engines.store import COPIED, Store
from privsql.engines.streaming import stream_csv
from privsql.engines.templates import create, describe, fill, rows
from privsql.errors import PolicyError
from privsql.policy import Policy, Table
from privsql.policy.faults import Fault, suggest
from privsql.policy.files import file_format
from privsql.trees import Expr, column, table

_DATABASE = "__source"
_READING_MEMORY = "2.5GB"
"""Past it, the text of a file that is being read spills to the state folder."""


@dataclass(frozen=True)
class Source:
    relation: exp.Table
    types: dict[str, str]
    stamp: object
    """Changes with the data. None for a frame, which no other engine will see."""
    in_database: bool = False
    in_parquet: bool = False

    def scan(self, alias: str) -> exp.Table:
        """Columns are renamed by position, so that one called `rowid` cannot pass for the row's number."""
        relation = self.relation.copy()
        names = [exp.to_identifier(f"c{i}") for i in range(len(self.types))]
        relation.set("alias", exp.TableAlias(this=exp.to_identifier(alias), columns=names))
        return relation

    def column(self, name: str, alias: str) -> Expr:
        return column(f"c{list(self.types).index(name)}", alias)

    def row_id(self, alias: str) -> Expr:
        if not self.in_parquet:
            return column("rowid", alias)
        template = "CAST($file AS BIGINT) * 1099511627776 + $row"
        return fill(template, file=column("file_index", alias), row=column("file_row_number", alias))


class Sources:
    """Makes the raw tables readable on a connection."""

    def __init__(
        self, connection: DuckDBPyConnection, policy: Policy, frames: Mapping[str, object], store: Store
    ) -> None:
        self._connection, self._policy, self._frames, self._store = connection, policy, frames, store
        self.found: dict[str, Source] = {}
        self.faults: list[Fault] = []
        self.watched: dict[Path, files.Stamp] = {}
        """The files that queries read in place, as they were before any was read."""
        self.allowed: list[str] = []
        """The paths that queries must be able to open."""

        known = {*policy.tables, *(entry.from_ for entry in policy.tables.values() if entry.from_)}
        for name in frames.keys() - known:
            hint = suggest(str(name), policy.tables, "tables")
            self.faults.append(
                (("tables",), f"data was passed for `{name}`, which is not listed here. {hint}")
            )
        for name, entry in policy.tables.items():
            at = ("tables", name, *(["file"] if entry.file else ["from"] if entry.from_ else []))
            try:
                if source := self._locate(name, entry):
                    self.found[name] = source
            except PolicyError as error:
                self.faults += [(at, line) for line in str(error).splitlines()]
            except (duckdb.Error, pa.ArrowException, UnicodeError, OSError) as error:
                self.faults.append((at, f"cannot read the data: {cause(error)}."))

    def _locate(self, name: str, entry: Table) -> Source | None:
        for key in (name, entry.from_ or name):
            if key in self._frames:
                return self._frame(self._frames[key], entry)
        if entry.file:
            paths = files.expand(entry.file)
            return (self._parquet if file_format(entry) == "parquet" else self._text)(paths, entry)
        if not self._policy.source:
            raise PolicyError(
                "this table has no data. Give it a `file`, give the policy a `source`, or pass a frame."
            )
        return None if self._catalog is None else self._stored(entry.from_ or name, self._catalog)

    def _source(self, relation: exp.Table, stamp: object, **kind: bool) -> Source:
        return Source(relation, describe(self._connection, relation), stamp, **kind)

    def _watch(self, paths: list[Path]) -> files.Stamp:
        return sum((self.watched.setdefault(path, files.stamp([path])) for path in paths), ())

    def _frame(self, frame: object, entry: Table) -> Source:
        relation = table(f"__frame_{secrets.token_hex(4)}", "memory")
        self._connection.register("__frame", to_arrow(frame, entry))
        create(self._connection, "TABLE", relation.copy(), fill("SELECT * FROM __frame"))
        self._connection.unregister("__frame")
        return self._source(relation, None)

    def _parquet(self, paths: list[Path], entry: Table) -> Source:
        patterns = [glob.escape(str(path)) for path in paths]
        self.allowed += [*map(str, paths), *patterns]
        # Without union_by_name, later files are silently cast to the first one's types.
        template = "read_parquet($paths, union_by_name = true)"
        if paths == [entry.file]:  # only a pattern makes columns of folders such as year=2024
            template = "read_parquet($paths, hive_partitioning = false)"
        scan = fill(template, paths=patterns)
        return self._source(exp.Table(this=scan), (paths, self._watch(paths)), in_parquet=True)

    def _text(self, paths: list[Path], entry: Table) -> Source:
        stamp = files.stamp(paths)

        def read(connection: DuckDBPyConnection, scratch: Path, target: exp.Table) -> None:
            if not os.environ.get("PRIVSQL_MEMORY_LIMIT"):
                connection.execute("SET memory_limit = ?", [_READING_MEMORY])
            is_json = file_format(entry) == "json"
            with progress_bar(connection, paths):
                if is_json or not stream_csv(connection, paths, entry, scratch, target):
                    reader = readers.read_json if is_json else readers.read_csv
                    create(connection, "TABLE", target, reader(connection, paths, entry, scratch))
            if files.stamp(paths) != stamp:
                raise PolicyError("the file changed while it was being read. Try again once it is complete.")

        facts = (stamp, entry.csv, entry.sheet, entry.protection, entry.columns, entry.linking_columns)
        return self._source(self._copied(self._store.fill(facts, read)), stamp)

    def _copied(self, path: Path) -> exp.Table:
        name = f"__{path.stem}"
        if not rows(
            self._connection, fill("SELECT 1 FROM duckdb_databases() WHERE database_name = $n", n=name)
        ):
            attach(self._connection, path, name)
        return table(COPIED, name)

    @property
    def _database(self) -> list[Path]:
        return [Path(f"{self._policy.source}{ending}") for ending in ("", ".wal")]

    @cached_property
    def _catalog(self) -> dict[str, tuple[str, str, bool]] | None:
        """(schema, name, is computed) for each name that `from` may use. None if the source won't open."""
        path = self._database[0]
        self._watch(self._database)
        try:
            attach(self._connection, path, _DATABASE)
        except duckdb.Error as error:
            self.faults.append((("source",), _unopened(path, error)))
            return None
        found = self._connection.execute(
            """SELECT schema_name, table_name, contains(sql, 'GENERATED ALWAYS AS')
               FROM duckdb_tables() WHERE database_name = '__source'
               UNION ALL
               SELECT schema_name, view_name, true FROM duckdb_views() WHERE database_name = '__source'"""
        ).fetchall()
        return {f"{row[0]}.{row[1]}".lower(): row for row in found} | {
            row[1].lower(): row for row in found if row[0] == "main"
        }

    def _stored(self, wanted: str, catalog: dict[str, tuple[str, str, bool]]) -> Source:
        if wanted.lower() not in catalog:
            hint = suggest(wanted, (name for name in catalog if not name.startswith("main.")), "tables")
            raise PolicyError(f"the source has no table `{wanted}`. {hint}")
        schema, name, is_computed = catalog[wanted.lower()]
        stamp = self._watch(self._database)
        relation = table(name, _DATABASE, schema)
        if is_computed:
            read = partial(_read_view, self._database[0], schema, name)
            relation = self._copied(self._store.copy((stamp, schema, name), read))
        return self._source(relation, stamp, in_database=True)


def list_tables(path: Path) -> list[str]:
    """A database's tables, as `from` would name them."""
    with duckdb.connect() as connection:
        try:
            attach(connection, path, _DATABASE)
        except duckdb.Error as error:
            raise PolicyError(_unopened(path, error)) from None
        found = connection.execute(
            "SELECT schema_name, table_name FROM duckdb_tables() ORDER BY ALL"
        ).fetchall()
    return [name if schema == "main" else f"{schema}.{name}" for schema, name in found]


def _read_view(path: Path, schema: str, name: str, connection: DuckDBPyConnection, _scratch: Path) -> Expr:
    """Views and generated columns are computed once: run afresh, they could fail or give unverified rows."""
    # A view may name its own database, which DuckDB calls after the file.
    database = path.stem if path.stem.lower() not in ("memory", "main", "temp", "system") else _DATABASE
    attach(connection, path, database)
    lock_down(connection)
    view = table(name, database, schema)
    try:
        describe(connection, view)
    except duckdb.PermissionException:
        raise PolicyError(
            "this view reads another file, whose changes would go unseen. Name that as `file`."
        ) from None
    return fill("SELECT * FROM $view", view=view)


def _unopened(path: Path, error: duckdb.Error) -> str:
    if not path.exists():
        return str(files.missing(path))
    if isinstance(error, duckdb.ResourceInUseException) or "Conflicting lock" in str(error):
        return f"{path} is open for writing. Close that connection, or open it with read_only=True."
    return (
        f"cannot open {path} as a DuckDB database: {cause(error)}. A CSV or Parquet file is a table's `file`."
    )
