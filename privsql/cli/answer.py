"""Runs one statement and prints its rows and notices."""

from collections.abc import Callable

from privsql.cli.formats import lines
from privsql.cli.options import Format
from privsql.cli.terminal import write
from privsql.dbapi import Connection


def answer(
    connection: Connection, sql: str, format_: Format, notify: Callable[[str], None], in_shell: bool = False
) -> None:
    """The shell keeps settings, and its tables show margins unasked."""
    cursor = connection.execute(sql)
    try:
        if cursor.description is not None:
            shown = cursor.shown(add_margins=in_shell and format_ == Format.table)
            write(lines(format_, shown.rows, shown.columns, shown.margins))
        elif not in_shell:
            notify("A setting ends with this command. Pass it as an option instead, such as --epsilon 0.1.")
    finally:
        # The query is paid for, even if its reader has gone.
        for notice in cursor.notices:
            notify(notice)
