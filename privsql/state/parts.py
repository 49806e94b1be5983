"""The three things that are stored, their formats, and what a database must offer to hold one."""

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from privsql.errors import OperationalError

WAIT_SECONDS = 60
"""For a part's write lock."""


class Database(Protocol):
    """One connection to one part, for one thread at a time. Its SQL is what both databases read alike."""

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        """Gives a cursor. Outside a transaction the statement may run twice."""

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def reporting(self) -> AbstractContextManager[None]:
        """Turns the driver's errors into privsql's. Analysts read these, so they name no path or address."""

    def transaction(self, *, durable: bool) -> AbstractContextManager[None]:
        """Holds the part's one write lock, sees all earlier commits, and raises unless it surely committed.

        A crash can lose a commit that is not durable, but none that preceded a durable one.
        """

    def close(self) -> None: ...


@dataclass(frozen=True)
class Part:
    name: str
    format: int
    schema: str
    """In SQLite's dialect. The part holds nothing worth keeping while its first table is empty."""
    repair: str
    erases: bool = False
    """Whether rows get replaced, and must then leave no trace in the file."""

    @property
    def file(self) -> str:
        return f"{self.name}.sqlite"

    @property
    def tables(self) -> list[str]:
        """Each after those that it refers to."""
        return re.findall(r"CREATE TABLE (\w+)", self.schema)

    def is_empty(self, db: Database) -> bool:
        with db.reporting():
            return not db.execute(f"SELECT 1 FROM {self.tables[0]} LIMIT 1").fetchall()

    def check_format(self, found: int) -> None:
        if found > self.format:
            raise OperationalError(
                f"The {self.name} cannot be opened: that is format {found}, and this privsql reads "
                f"format {self.format}. Upgrade privsql."
            )


# Exact numbers are text, as Fraction spells them.
_LEDGER = """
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
CREATE TABLE releases (
    rowid INTEGER PRIMARY KEY, answer INTEGER NOT NULL REFERENCES answers, name TEXT NOT NULL, arrow BLOB NOT NULL
);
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
_LOGINS = """
CREATE TABLE logins (analyst TEXT PRIMARY KEY, salt BLOB, stored BLOB, server BLOB, iterations INTEGER);
-- The key from which the salts of unknown names are made.
CREATE TABLE decoy (secret BLOB NOT NULL);
"""
# The rows lie apart, so that listing copies is cheap, and in parts, since a value's size is capped.
_VIEWS = """
CREATE TABLE copies (
    name TEXT, version TEXT PRIMARY KEY, fingerprint TEXT, types TEXT, k INTEGER, l INTEGER,
    rows INTEGER, classes INTEGER, loss REAL, people INTEGER, suppressed_rows INTEGER,
    suppressed_people INTEGER, epsilon REAL, UNIQUE (name, k, epsilon)
);
CREATE TABLE parts (
    version TEXT REFERENCES copies ON DELETE CASCADE, part INTEGER, bytes BLOB, PRIMARY KEY (version, part)
);
"""

LEDGER = Part("ledger", 1, _LEDGER, "restore it from a backup: deleting it forgets what was spent")
LOGINS = Part("logins", 1, _LOGINS, "remove it and set the passwords again", erases=True)
VIEWS = Part("views", 1, _VIEWS, "restore it from a backup", erases=True)
PARTS = (LEDGER, LOGINS, VIEWS)
