"""privsql: ordinary SQL in, private answers out, budgets kept. A PEP 249 module."""

from importlib import import_module
from typing import TYPE_CHECKING

from privsql.errors import (
    BudgetExceeded,
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    PolicyError,
    ProgrammingError,
    QueryRefused,
    Warning,
)

if TYPE_CHECKING:
    from privsql.dbapi import (
        BINARY,
        DATETIME,
        NUMBER,
        ROWID,
        STRING,
        Binary,
        Connection,
        Cursor,
        Date,
        DateFromTicks,
        Time,
        TimeFromTicks,
        Timestamp,
        TimestampFromTicks,
        connect,
    )
    from privsql.steward import assessment, publish

apilevel = "2.0"
paramstyle = "qmark"
threadsafety = 2

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "BudgetExceeded",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "PolicyError",
    "ProgrammingError",
    "QueryRefused",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "assessment",
    "connect",
    "paramstyle",
    "publish",
    "threadsafety",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `privsql --help` imports no database library.
    if name not in __all__:
        raise AttributeError(f"module 'privsql' has no attribute {name!r}")
    return getattr(
        import_module("privsql.steward" if name in ("assessment", "publish") else "privsql.dbapi"), name
    )
