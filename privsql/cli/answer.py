"""Runs one statement and prints its rows and notices."""

from collections.abc import Callable

from sqlglot import exp

from privsql.cli.formats import Margins, lines
from privsql.cli.options import Format
from privsql.cli.terminal import write
from privsql.dbapi import Connection
from privsql.sql import parse
from privsql.sql.trees import Expr


def answer(connection: Connection, sql: str, format_: Format, notify: Callable[[str], None]) -> None:
    cursor = connection.execute(sql)
    try:
        if cursor.description is None:
            notify("A setting ends with this command. Pass it as an option instead, such as --epsilon 0.1.")
        else:
            columns = tuple((name, type_) for name, type_, *_ in cursor.description)
            write(lines(format_, cursor.arrow(), columns, _margins(sql, len(columns))))
    finally:
        # The query is paid for, even if its reader has gone.
        for notice in cursor.notices:
            notify(notice)


def _margins(sql: str, width: int) -> Margins:
    """Read from the query, since a column's name proves nothing: it may be a profit margin."""
    match parse.parse(sql):
        case parse.Query(exp.Select(selects=selects)) if len(selects) == width:
            return {
                at: _position(call.expressions[0], selects)
                for at, call in enumerate(select.unalias() for select in selects)
                if isinstance(call, exp.Anonymous) and call.name.lower() == "margin"
            }
    return {}


def _position(estimate: Expr, selects: list[Expr]) -> int | None:
    spellings = ((select.unalias(), exp.column(select.alias)) for select in selects)
    return next((at for at, both in enumerate(spellings) if estimate in both), None)
