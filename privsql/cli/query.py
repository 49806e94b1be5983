"""`privsql query`."""

import sys
from typing import Annotated

import typer

from privsql.cli.options import AnalystOption, Format, FormatOption, PolicyArgument
from privsql.cli.terminal import printable, say
from privsql.errors import ProgrammingError


def query(
    policy: PolicyArgument,
    analyst: AnalystOption,
    sql: Annotated[
        str | None, typer.Argument(metavar="SQL", help="One statement. Without it, standard input is read.")
    ] = None,
    epsilon: Annotated[
        str | None, typer.Option("--epsilon", "-e", metavar="E", help="What the query costs.")
    ] = None,
    delta: Annotated[str | None, typer.Option(metavar="D", help="Its delta, if it needs one.")] = None,
    mechanism: Annotated[
        str | None, typer.Option(metavar="NAME", help="auto, laplace, staircase or gaussian.")
    ] = None,
    reuse: Annotated[bool, typer.Option(help="Take a stored answer, or pay for fresh noise.")] = True,
    guarantee: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="`person` puts a head count by period on the ordinary budget."),
    ] = None,
    format_: FormatOption = Format.table,
) -> None:
    """Answer one SQL statement as an analyst.

    The answer goes to standard output, and notices (cost, budget left, missing groups) to standard error.
    """
    from privsql.cli.answer import answer
    from privsql.dbapi import connect

    statement = _read_statement() if sql is None or sql == "-" else sql
    settings = {
        "epsilon": epsilon,
        "delta": delta,
        "mechanism": mechanism,
        "reuse": str(reuse),
        "guarantee": guarantee,
    }
    with connect(policy, analyst) as connection:
        for name, value in settings.items():
            try:
                if value is not None:
                    connection.execute(f"SET {name} = ?", [value])
            except ProgrammingError as error:
                raise typer.BadParameter(printable(str(error)), param_hint=f"--{name}") from None
        answer(connection, statement, format_, lambda notice: say(notice, "dim"))


def _read_statement() -> str:
    from privsql.sql.limits import MAX_CHARACTERS

    if sys.stdin is None or sys.stdin.isatty():
        raise typer.BadParameter("give a statement in quotes, or pipe one in.", param_hint="SQL")
    # Enough bytes to pass the limit, so that an endless input is refused and none is cut short.
    return sys.stdin.buffer.read(4 * MAX_CHARACTERS + 8).decode("utf-8-sig", errors="surrogateescape")
