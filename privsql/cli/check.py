"""`privsql check`."""

from pathlib import Path
from typing import Annotated

import typer

from privsql.cli.options import PolicyArgument
from privsql.cli.terminal import say, tidy_on_interrupt


def check(
    policy: PolicyArgument,
    strict: Annotated[bool, typer.Option("--strict", help="Fail if there is a warning.")] = False,
) -> None:
    """Verify a policy against its data, and say what analysts can learn. It spends no budget."""
    from privsql.checking.report import check_policy

    with tidy_on_interrupt():
        report = check_policy(Path(policy))
    for title, lines in report.sections.items():
        say(title, "bold", stderr=False)
        say("".join(f"  {line}\n" for line in lines), stderr=False, wrap=False)
    for warning in report.warnings:
        say(f"Warning: {warning}", "yellow", stderr=False, wrap=False)
    if not report.warnings:
        say("No warnings.", "green", stderr=False)
    elif strict:
        raise typer.Exit(1)
