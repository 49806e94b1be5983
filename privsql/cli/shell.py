"""`privsql shell`."""

from typing import Annotated

import typer

from privsql.cli.options import Format, FormatOption, PolicyArgument


def shell(
    policy: PolicyArgument,
    analyst: Annotated[str, typer.Option("--analyst", "-a", metavar="NAME", help="Whose budget pays.")],
    format_: FormatOption = Format.table,
) -> None:
    """Ask interactively, with history, completion and a margin beside each figure.

    Statements that are piped in run in turn, up to the first that fails.
    """
    from privsql.cli.repl import run_shell

    run_shell(policy, analyst, format_)
