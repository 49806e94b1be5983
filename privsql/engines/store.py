"""What the engine remembers in the state folder: copies of what is slow to read, and what is verified."""

import hashlib
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.connection import attach, connect
from privsql.engines.templates import create
from privsql.policy import Policy
from privsql.trees import Expr, table

FORMAT = 1
"""Raise it when a copy's contents or a check's meaning changes: every version then changes too."""

COPIED = "rows"
"""The one table in each copy."""

_WAIT_SECONDS = 24 * 3600


def digest(*facts: object) -> str:
    return hashlib.sha256(repr((FORMAT, facts)).encode()).hexdigest()[:32]


class Store:
    """Held by one opening engine at a time, across threads and processes."""

    def __init__(self, folder: Path, index: sqlite3.Connection) -> None:
        self.spill = folder / "spill"
        self._copies = folder / "copies"
        self._index = index
        self._used: set[Path] = set()
        for path in (self.spill, self._copies):
            path.mkdir(mode=0o700, exist_ok=True)

    def copy(
        self,
        facts: object,
        read: Callable[[DuckDBPyConnection, Path], Expr],
        on: DuckDBPyConnection | None = None,
    ) -> Path:
        """A DuckDB file with the rows of the query that `read` returns, made once for each `facts`.

        `read` gets a connection, which is its own unless `on` is given, and the name of a scratch file.
        """
        return self.fill(
            facts, lambda link, scratch, target: create(link, "TABLE", target, read(link, scratch)), on
        )

    def fill(
        self,
        facts: object,
        write: Callable[[DuckDBPyConnection, Path, exp.Table], None],
        on: DuckDBPyConnection | None = None,
    ) -> Path:
        """As `copy`, where `write` is also given the table's name, and creates it."""
        path = self._copies / f"{digest(duckdb.__version__, facts)}.duckdb"
        self._used.add(path)
        if path.exists():
            return path
        work = self._copies / "work"
        shutil.rmtree(work, ignore_errors=True)  # left by a process that was killed
        work.mkdir(mode=0o700)
        try:
            with on.cursor() if on else connect(self.spill) as connection:
                attach(connection, work / "copy.duckdb", "__copy", read_only=False)
                write(connection, work / "scratch", table(COPIED, "__copy"))
                connection.execute("CHECKPOINT __copy")
                if on:
                    connection.execute("DETACH __copy")
            (work / "copy.duckdb").chmod(0o600)
            (work / "copy.duckdb").replace(path)
        finally:
            shutil.rmtree(work)
        return path

    def is_verified(self, version: str) -> bool:
        return bool(self._index.execute("SELECT 1 FROM verified WHERE version = ?", [version]).fetchone())

    def set_verified(self, version: str) -> None:
        self._index.execute("INSERT OR IGNORE INTO verified VALUES (?)", [version])

    def remove_old_copies(self) -> None:
        """An engine that still uses one holds it open, and is not disturbed."""
        for path in set(self._copies.glob("*.duckdb")) - self._used:
            path.unlink()


@contextmanager
def open_store(policy: Policy) -> Iterator[Store]:
    """SQLite's write lock makes other openers wait, so that a file is read and verified only once."""
    folder = policy.state / "sources"
    path = folder / "index.sqlite"
    try:
        policy.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        # Not touch(): closing a file that another thread has locked would release its lock.
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as index:
            path.chmod(0o600)
            index.execute("BEGIN IMMEDIATE")
            ((found,),) = index.execute("PRAGMA user_version")
            if found > FORMAT:
                raise policy.error(("state",), f"{folder} was written by a newer privsql. Upgrade privsql.")
            if found < FORMAT:
                index.execute("CREATE TABLE IF NOT EXISTS verified (version TEXT PRIMARY KEY)")
                index.execute(f"PRAGMA user_version = {FORMAT}")
            try:
                yield Store(folder, index)
            finally:
                index.commit()
    except OSError as error:
        message = (
            f"cannot use {error.filename or folder}: {error.strerror}. Name a folder that you can write to."
        )
        raise policy.error(("state",), message) from None
    except sqlite3.Error as error:
        message = f"cannot use {path}: {error}. If it is damaged, remove {folder}, which privsql rebuilds."
        raise policy.error(("state",), message) from None
