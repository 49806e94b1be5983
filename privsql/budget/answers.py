"""Stored answers, and who has paid for which. None is ever changed or removed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from privsql.errors import OperationalError
from privsql.state import Database
from privsql.state.arrow import pack, unpack


@dataclass(frozen=True)
class Answer:
    """One query's releases, by name."""

    tables: Mapping[str, pa.Table]
    notices: tuple[str, ...] = ()


def paid_for(db: Database, analyst: str, key: str) -> int | None:
    """The latest answer under this key that the analyst has paid for."""
    row = db.execute("SELECT answer FROM paid WHERE analyst = ? AND key = ?", (analyst, key)).fetchone()
    return row[0] if row else None


def first_draw(db: Database, key: str) -> int | None:
    """First by when it was stored, not charged, so that a slow query cannot change which one that is."""
    row = db.execute("SELECT id FROM answers WHERE key = ? ORDER BY id LIMIT 1", (key,)).fetchone()
    return row[0] if row else None


def grant(db: Database, analyst: str, key: str, number: int) -> None:
    db.execute(
        "INSERT INTO paid VALUES (?, ?, ?) ON CONFLICT (analyst, key) DO UPDATE SET answer = excluded.answer",
        (analyst, key, number),
    )


def save(db: Database, key: str, entry: int, answer: Answer) -> int:
    number: int = db.execute(
        "INSERT INTO answers (key, entry, notices) VALUES (?, ?, ?) RETURNING id",
        (key, entry, json.dumps(answer.notices)),
    ).fetchone()[0]
    rows = ((number, name, memoryview(pack(table))) for name, table in answer.tables.items())
    db.executemany("INSERT INTO releases (answer, name, arrow) VALUES (?, ?, ?)", rows)
    return number


def load(db: Database, number: int) -> Answer:
    (notices,) = db.execute("SELECT notices FROM answers WHERE id = ?", (number,)).fetchone()
    rows = db.execute(
        "SELECT name, arrow FROM releases WHERE answer = ? ORDER BY rowid", (number,)
    ).fetchall()
    try:
        tables = {name: unpack(arrow) for name, arrow in rows}
    except (pa.ArrowException, OSError) as error:
        raise OperationalError(
            "The stored answer to this query is damaged. SET reuse = off pays for a new one."
        ) from error
    return Answer(tables, tuple(json.loads(notices)))
