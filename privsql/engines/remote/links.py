"""What an adapter offers: its forms, its catalog, and a session that runs translated statements."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

import pyarrow as pa

from privsql.engines.remote.values import Dialect
from privsql.errors import OperationalError


@dataclass(frozen=True)
class StoredColumn:
    type: str
    sql: str
    """Reads it as that type, and cannot fail."""
    loose: bool = False
    """Whether the engine takes some different spellings to be equal."""


@dataclass(frozen=True)
class StoredTable:
    sql: str
    columns: dict[str, StoredColumn]
    row_id: StoredColumn | None
    """The same for a row in every scan of one statement."""
    row_number: StoredColumn
    """Different for each row of one scan."""
    keys: tuple[frozenset[str], ...] = ()
    """The sets of columns that the engine itself keeps unique."""


class Session(Protocol):
    """Its tables are its own, have the columns c0, c1..., and go when it ends.

    A statement that fails raises DatabaseError; OperationalError is only for a server that is out of reach.
    """

    def add(self, rows: pa.Table, types: Sequence[str]) -> str:
        """Gives the new table's name, or a query in brackets."""

    def keep(self, query: str) -> str:
        """Runs the query once, for good. Gives the new table's name."""

    def fetch(self, query: str, types: Sequence[str]) -> pa.Table: ...

    def plan(self, query: str) -> None:
        """Raises DatabaseError if the engine would not run the query. It reads no row."""


class Link(Protocol):
    dialect: Dialect

    def list_tables(self) -> list[str]:
        """As `from` would name them."""

    def describe(self, name: str, exact: Sequence[str]) -> StoredTable | None:
        """`exact` names the columns that must not be rounded. Raises PolicyError for what is not a table."""

    def sent(self, type_: str) -> str:
        """DuckDB's SQL for `$x`, as `Session.add` takes a value of this type."""

    def received(self, type_: str) -> str:
        """DuckDB's SQL for `$x`, as `Session.fetch` gave it, ready for a cast to this type."""

    def session(self) -> AbstractContextManager[Session]: ...

    def close(self) -> None: ...


def open_link(address: str, seconds: float | None = None) -> Link:
    """`seconds` limits each statement."""
    name = "spark" if address.startswith("sc://") else "postgres"
    try:
        module = import_module(f"privsql.engines.remote.{name}")
    except ImportError as error:
        raise OperationalError(
            f"This source needs {error.name or 'a driver'}. Install it, in privsql's clone: pip install '.[{name}]'"
        ) from None
    link: Link = module.Link(address, seconds)
    return link


def without_secrets(address: str) -> str:
    """What says which database it is, and stays the same when a password is changed."""
    return re.sub(r"(?<=//)[^/]*@|(?<=[?&;])\w*(password|token)=[^&;]*", "", address)


_REASONS = {
    "password": "the password is missing or wrong",
    "UNAUTHENTICATED|PERMISSION_DENIED|pg_hba|not permitted": "the server does not let this user in",
    "database .* does not exist": "there is no such database",
    "role .* does not exist": "there is no such user",
    "resolv|translate host|DNS": "the host's name is unknown",
    "refused": "nothing listens at that host and port",
    "timeout|timed out": "it does not answer in time",
    "too many|connection slots": "it has no free connection",
    "SSL|TLS|certificate": "TLS failed",
    'invalid|missing "="|INVALID_CONNECT_URL': "the address is malformed",
}


def reason(error: BaseException) -> str:
    """A driver's message may quote any part of the address, so only its kind is passed on."""
    found = (words for sign, words in _REASONS.items() if re.search(sign, str(error)))
    return next(found, "the connection failed or was lost")


def unreachable(engine: str, error: BaseException) -> OperationalError:
    return OperationalError(
        f"The {engine} source cannot be reached: {reason(error)}. "
        "Try again, or have the steward check the policy's `source`."
    )
