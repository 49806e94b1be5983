"""`privsql shell`."""

from privsql.cli.options import AnalystOption, Format, FormatOption, PolicyArgument


def shell(
    policy: PolicyArgument,
    analyst: AnalystOption,
    format_: FormatOption = Format.table,
) -> None:
    """Ask interactively, with history, completion and a margin beside each figure.

    Statements that are piped in run in turn, up to the first that fails.
    """
    from privsql.cli.repl import run_shell

    run_shell(policy, analyst, format_)
