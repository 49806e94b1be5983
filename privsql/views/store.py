"""The stored copies, which all machines that share a ledger share too. A publication appears at once or not at all."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields

import pyarrow as pa

from privsql.errors import OperationalError
from privsql.policy.model import Policy
from privsql.state import VIEWS, Database, borrow
from privsql.state.arrow import pack, unpack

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


def list_copies(policy: Policy, table: str) -> list[Copy]:
    """The table's copies, finest first."""
    with borrow(policy, VIEWS) as db:
        return _list(db, table)


def beside(rows: pa.Table, transformed: Mapping[str, pa.ChunkedArray]) -> pa.Table:
    """What to store. The release stays as it was, since the next coarser copy is made from it."""
    for name, cells in transformed.items():
        rows = rows.append_column(_TRANSFORMED + name, cells)
    return rows


def read_rows(policy: Policy, copy: Copy) -> pa.Table:
    """The release, before any transform."""
    return read_parts(policy, copy)[0]


def read_parts(policy: Policy, copy: Copy) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
    """The release, and the transformed columns."""
    # One statement, so that no replacement can come between the copy and its parts.
    query = "SELECT bytes FROM copies LEFT JOIN parts USING (version) WHERE version = ? ORDER BY part"
    with borrow(policy, VIEWS) as db:
        parts = db.execute(query, [copy.version]).fetchall()
    if not parts:
        raise Superseded
    try:
        rows = unpack(b"".join(part or b"" for (part,) in parts))
    except (pa.ArrowException, OSError) as error:
        raise OperationalError(
            "A published view is damaged. The steward must restore the views from a backup."
        ) from error
    extra = [name for name in rows.column_names if name.startswith(_TRANSFORMED)]
    return rows.drop_columns(extra), {name.removeprefix(_TRANSFORMED): rows[name] for name in extra}


def commit(policy: Policy, changes: Mapping[str, Change]) -> None:
    """Store every change, or none."""
    packed = {
        copy.version: memoryview(pack(rows, "zstd"))
        for change in changes.values()
        for copy, rows in change.added
    }
    with borrow(policy, VIEWS) as db, db.transaction(durable=True):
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


def _list(db: Database, table: str) -> list[Copy]:
    found = db.execute("SELECT * FROM copies WHERE name = ? ORDER BY k, epsilon DESC", [table])
    return [Copy(*row[1:]) for row in found]
