"""The stored copies: one SQLite file, so that a whole publication appears at once or not at all."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import pyarrow as pa

from privsql.errors import OperationalError

FORMAT = 1
FILE = "views.sqlite"
_WAIT_SECONDS = 120

# The rows lie apart, so that listing copies is cheap, and in parts, since SQLite caps a value's size.
_SCHEMA = (
    """CREATE TABLE copies (
        name TEXT, version TEXT PRIMARY KEY, fingerprint TEXT, types TEXT, k INTEGER, l INTEGER,
        rows INTEGER, classes INTEGER, loss REAL, people INTEGER, suppressed_rows INTEGER,
        suppressed_people INTEGER, epsilon REAL, UNIQUE (name, k, epsilon))""",
    """CREATE TABLE parts (
        version TEXT REFERENCES copies ON DELETE CASCADE, part INTEGER, bytes BLOB,
        PRIMARY KEY (version, part))""",
    f"PRAGMA user_version = {FORMAT}",
)
_PART_BYTES = 1 << 24
_TRANSFORMED = "__transformed_"


class Superseded(Exception):
    """Another publisher has changed the copies since they were listed. List them again."""


@dataclass(frozen=True)
class Copy:
    """One copy of a table. Its figures are exact facts about the data, for the steward alone."""

    version: str
    fingerprint: str
    types: str
    """The columns and their DuckDB types before any transform, as JSON."""
    k: int
    l: int  # noqa: E741
    rows: int
    classes: int
    loss: float
    people: int
    """In the source, suppressed or not."""
    suppressed_rows: int
    suppressed_people: int
    """At most this many people lost a row."""
    epsilon: float = 0.0
    """Of a perturbed copy, whose rows are codes and whose k and l are 1."""


@dataclass(frozen=True)
class Change:
    """A table's new copies, made from the stored ones in `basis`; or, if that is None, in place of them."""

    basis: Sequence[Copy] | None
    added: Sequence[tuple[Copy, pa.Table]]


def list_copies(state: Path, table: str) -> list[Copy]:
    """The table's copies, finest first."""
    with _open(state) as db:
        return _list(db, table) if db else []


def beside(rows: pa.Table, transformed: Mapping[str, pa.ChunkedArray]) -> pa.Table:
    """What to store. The release stays as it was, since the next coarser copy is made from it."""
    for name, cells in transformed.items():
        rows = rows.append_column(_TRANSFORMED + name, cells)
    return rows


def read_rows(state: Path, copy: Copy) -> pa.Table:
    """The release, before any transform."""
    return read_parts(state, copy)[0]


def read_parts(state: Path, copy: Copy) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
    """The release, and the transformed columns."""
    with _open(state) as db:
        if not db or not db.execute("SELECT 1 FROM copies WHERE version = ?", [copy.version]).fetchone():
            raise Superseded
        parts = db.execute("SELECT bytes FROM parts WHERE version = ? ORDER BY part", [copy.version])
        rows = pa.ipc.open_stream(b"".join(part for (part,) in parts)).read_all()
    extra = [name for name in rows.column_names if name.startswith(_TRANSFORMED)]
    return rows.drop_columns(extra), {name.removeprefix(_TRANSFORMED): rows[name] for name in extra}


def commit(state: Path, changes: Mapping[str, Change]) -> None:
    """Store every change, or none."""
    packed = {copy.version: _pack(rows) for change in changes.values() for copy, rows in change.added}
    with _open(state, write=True) as db:
        assert db
        if any(c.basis is not None and c.basis != _list(db, table) for table, c in changes.items()):
            raise Superseded
        for table, change in changes.items():
            if change.basis is None:
                db.execute("DELETE FROM copies WHERE name = ?", [table])
            for copy, _ in change.added:
                db.execute(
                    f"INSERT INTO copies VALUES (?{', ?' * len(fields(Copy))})", (table, *astuple(copy))
                )
                data = packed[copy.version]
                for at in range(0, len(data), _PART_BYTES):
                    db.execute(
                        "INSERT INTO parts VALUES (?, ?, ?)", (copy.version, at, data[at:][:_PART_BYTES])
                    )


def _list(db: sqlite3.Connection, table: str) -> list[Copy]:
    found = db.execute("SELECT * FROM copies WHERE name = ? ORDER BY k, epsilon DESC", [table])
    return [Copy(*row[1:]) for row in found]


def _pack(rows: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(rows)
    return memoryview(sink.getvalue())


@contextmanager
def _open(state: Path, *, write: bool = False) -> Iterator[sqlite3.Connection | None]:
    """One transaction. A reader gets None where nothing was ever stored."""
    path = state / FILE
    try:
        if not path.exists():
            if not write:
                yield None
                return
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)  # SQLite gives its journal the same mode
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as db, db:
            if write:
                # A replaced copy must not linger in free pages, to be intersected with its successor.
                db.executescript("PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise OperationalError(
                    f"The published views have format {found}, and this privsql reads format {FORMAT}. "
                    "Upgrade privsql."
                )
            if write and not found:
                for statement in _SCHEMA:
                    db.execute(statement)
            yield db if write or found else None
    except (OSError, sqlite3.Error, pa.ArrowException) as error:
        # Analysts read this too, so it names no path.
        cause = getattr(error, "strerror", None) or error
        raise OperationalError(
            f"The published views cannot be {'stored' if write else 'read'}: {cause}. The policy's `state` "
            f"must be a writable folder on a local disk; if {FILE} in it is damaged, restore it from a backup."
        ) from error
