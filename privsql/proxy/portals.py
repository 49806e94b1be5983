"""Prepared statements and portals, and the memory that they may hold."""

import weakref
from dataclasses import dataclass, field

import pyarrow as pa

from privsql.proxy.commands import Command, Fetch
from privsql.proxy.messages import Fields
from privsql.proxy.states import PgError

_RESULTS_HELD = 4
_OVERHEAD = 1_000


@dataclass(eq=False)
class Statement:
    command: Command | None
    """None if it is empty."""
    oids: tuple[int, ...] = ()
    described: bool = False
    fields: Fields | None = None


@dataclass(eq=False)
class Portal:
    """A statement with its parameters. A cursor is one too. It runs once, and then holds all its rows."""

    command: Command | None
    oids: tuple[int, ...] = ()
    values: tuple[bytes | None, ...] = ()
    binary: tuple[bool, ...] = ()
    formats: tuple[int, ...] = ()
    fields: Fields | None = None
    """Once the client has been told of them, the rows must match."""
    hold: bool = False
    number: int = 0
    """Portals are numbered as they are opened, so that a rollback can tell which to close."""
    privacy: tuple[tuple[str, str], ...] | None = None
    """A cursor costs what it would have when it was declared."""
    started: bool = False
    tag: str | None = None
    """Set once it has run."""
    rows: pa.Table | None = None
    position: int = 0
    """The row last fetched, counting from 1. One more than there are means past the end."""
    source: "Portal | None" = field(default=None, repr=False)
    """The cursor whose rows a FETCH holds part of."""

    def move(self, fetch: Fetch) -> pa.Table:
        """The rows that the move passes over."""
        assert self.rows is not None
        size, start = self.rows.num_rows, self.position
        if fetch.how == "absolute":
            target = fetch.count if fetch.count >= 0 else size + 1 + fetch.count
        else:
            target = start + fetch.count
        end = self.position = min(max(target, 0), size + 1)
        if fetch.how != "step":
            return self.rows.slice(end - 1, 1) if 1 <= end <= size else self.rows.slice(0, 0)
        if fetch.count > 0:
            return self.rows[min(start, size) : end]
        passed = self.rows[max(end - 1, 0) : max(start - 1, 0)]
        return passed[::-1] if passed.num_rows else passed


class Allowance:
    """The server's memory that one analyst's connections hold between them."""

    def __init__(self) -> None:
        self._held = 0

    def take(self, owner: object, size: int, result_mb: int) -> None:
        """It is given back when nothing refers to `owner` any more."""
        size += _OVERHEAD
        if self._held + size > _RESULTS_HELD * result_mb << 20:
            raise PgError(
                "53200",
                f"Your open cursors, prepared statements and unread results hold {self._held >> 20:,} MB, "
                "and there is no room for more. Close some, or ask for fewer rows.",
            )
        self._held += size
        weakref.finalize(owner, self._give_back, size).atexit = False

    def _give_back(self, size: int) -> None:
        self._held -= size
