"""The ledger's SQLite file: its format, its creation and its transactions."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from privsql.errors import InterfaceError, OperationalError

FORMAT = 1
WAIT_SECONDS = 60

# Exact numbers are text, as Fraction spells them.
_SCHEMA = """
CREATE TABLE log (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, analyst TEXT, event TEXT NOT NULL,
    epsilon TEXT NOT NULL, delta TEXT NOT NULL, sql TEXT, detail TEXT NOT NULL
);
-- The budgets that a log entry counts against.
CREATE TABLE charges (account TEXT, entry INTEGER REFERENCES log, PRIMARY KEY (account, entry)) WITHOUT ROWID;
-- A cache of the sums over an account's charges up to the entry `through`, at one Renyi order.
CREATE TABLE totals (
    account TEXT, excess REAL, through INTEGER NOT NULL,
    epsilon TEXT NOT NULL, delta TEXT NOT NULL, renyi TEXT NOT NULL, PRIMARY KEY (account, excess)
) WITHOUT ROWID;
-- What a log entry counts against one period, from its first day to its last, of a table with `time`.
CREATE TABLE period_charges (
    account TEXT, entry INTEGER REFERENCES log, series TEXT, first_day TEXT, last_day TEXT NOT NULL,
    epsilon TEXT NOT NULL, PRIMARY KEY (account, entry, series, first_day)
) WITHOUT ROWID;
-- The data versions in which each person has been found to have one state a period.
CREATE TABLE verified (version TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, entry INTEGER NOT NULL REFERENCES log, notices TEXT NOT NULL
);
CREATE INDEX answers_by_key ON answers (key);
CREATE TABLE releases (answer INTEGER NOT NULL REFERENCES answers, name TEXT NOT NULL, arrow BLOB NOT NULL);
CREATE INDEX releases_by_answer ON releases (answer);
-- The latest answer that each analyst has paid for.
CREATE TABLE paid (
    analyst TEXT, key TEXT, answer INTEGER NOT NULL REFERENCES answers, PRIMARY KEY (analyst, key)
) WITHOUT ROWID;
-- Those since the analyst was last resumed.
CREATE TABLE failures (
    analyst TEXT, entry INTEGER REFERENCES log, PRIMARY KEY (analyst, entry)
) WITHOUT ROWID;
"""


def connect(path: Path) -> sqlite3.Connection:
    """Open the ledger, creating it on first use."""
    try:
        if not path.exists():
            _create(path)
        with ExitStack() as on_error:
            db = sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False)
            on_error.callback(db.close)
            _check_format(db, path)
            db.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache
            on_error.pop_all()
    except (OSError, sqlite3.Error) as error:
        raise OperationalError(
            f"The ledger {path} cannot be opened: {error}. The policy's `state` must be a writable folder on "
            "a local disk. Restore a damaged ledger from a backup: deleting it forgets what was spent."
        ) from error
    return db


def _create(path: Path) -> None:
    """Build the file aside and link it into place, so that racing processes all find one whole ledger."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The file is for its owner alone, and SQLite gives the write-ahead log the same mode.
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".ledger-", delete=False) as file:
        draft = Path(file.name)
    try:
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT")
            db.execute("PRAGMA journal_mode = WAL")
        # SQLite syncs the folder, and so this link, along with the first charge.
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink()


def _check_format(db: sqlite3.Connection, path: Path) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise OperationalError(
            f"The ledger {path} has format {found}, and this privsql reads format {FORMAT}. Upgrade privsql."
        )
    if found != FORMAT:
        raise sqlite3.DatabaseError("it is empty, or not a privsql ledger")


@contextmanager
def reporting() -> Iterator[None]:
    """Turn SQLite's errors into privsql's. Analysts read these, so they name no path."""
    try:
        yield
    except sqlite3.ProgrammingError as error:
        raise InterfaceError(f"The ledger cannot be used: {error} Open a new connection.") from error
    except sqlite3.Error as error:
        raise OperationalError(
            f"The ledger cannot be used: {error}. Try again, or ask the steward to check the state folder."
        ) from error


@contextmanager
def transaction(db: sqlite3.Connection, *, durable: bool) -> Iterator[None]:
    """Hold the write lock. A commit that is not durable survives a crash, but maybe not a power cut.

    A power cut loses only the end of the write-ahead log, so it spares all that preceded a durable commit.
    """
    with reporting(), db:
        db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
        db.execute("BEGIN IMMEDIATE")
        yield
