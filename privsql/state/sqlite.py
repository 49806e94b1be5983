"""A part as a SQLite file in the state folder."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from privsql.errors import InterfaceError, OperationalError
from privsql.state import parts
from privsql.state.parts import Part


class Mark(NamedTuple):
    """Left in a file whose part is in PostgreSQL."""

    identity: str
    """Of the part there, so that no other database can pass for it."""
    shipment: str | None
    """Names the file's rows, if it had any. PostgreSQL records the name in the commit that takes them."""


class SQLite:
    def __init__(self, state: Path, part: Part) -> None:
        """Creates the file on first use."""
        path, self.part = state / part.file, part
        try:
            if not path.exists():
                _create(path, part)
            with ExitStack() as on_error:
                db = sqlite3.connect(
                    path, timeout=parts.WAIT_SECONDS, isolation_level=None, check_same_thread=False
                )
                on_error.callback(db.close)
                (found,) = db.execute("PRAGMA user_version").fetchone()
                part.check_format(found)
                if found != part.format:
                    raise sqlite3.DatabaseError("the file is empty, or not privsql's")
                on_error.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise OperationalError(
                f"The {part.name} cannot be opened: {getattr(error, 'strerror', None) or error}. The policy's "
                f"`state` must be a writable folder on a local disk. If {part.file} in it is damaged, {part.repair}."
            ) from error
        self.connection = db
        self.execute, self.executemany, self.close = db.execute, db.executemany, db.close
        db.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError as error:
            raise InterfaceError(
                f"The {self.part.name} cannot be used: {error} Open a new connection."
            ) from error
        except sqlite3.Error as error:
            raise OperationalError(
                f"The {self.part.name} cannot be used: {error}. Try again, or ask the steward to check the "
                "state folder."
            ) from error

    @contextmanager
    def transaction(self, *, durable: bool) -> Iterator[None]:
        with self.reporting(), self.connection:
            if self.part.erases:
                # A replaced view must not linger in free pages, to be intersected with its successor.
                self.connection.executescript("PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
            self.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            self.execute("BEGIN IMMEDIATE")
            yield

    def mark(self) -> Mark | None:
        with self.reporting():
            if not self.execute("SELECT 1 FROM sqlite_master WHERE name = 'moved'").fetchall():
                return None
            return Mark(*self.execute("SELECT identity, shipment FROM moved").fetchone())

    def seal(self, mark: Mark) -> None:
        """In a transaction. The trigger stops the processes that have the file open under an older policy."""
        self.execute("CREATE TABLE moved AS SELECT ? AS identity, ? AS shipment", mark)
        self.execute(
            f"CREATE TRIGGER sealed BEFORE INSERT ON {self.part.tables[0]} BEGIN SELECT "
            "RAISE(ABORT, 'it has moved to PostgreSQL, so the policy must be loaded again'); END"
        )


def _create(path: Path, part: Part) -> None:
    """Build the file aside and link it into place, so that racing processes all find one whole file."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The file is for its owner alone, and SQLite gives its journals the same mode.
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{part.name}-", delete=False) as file:
        draft = Path(file.name)
    try:
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"BEGIN; {part.schema} PRAGMA user_version = {part.format}; COMMIT")
            if not part.erases:
                db.execute("PRAGMA journal_mode = WAL")
        # SQLite syncs the folder, and so this link, along with the first durable commit.
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink()
