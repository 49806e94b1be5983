"""`privsql password`."""

import sys
from contextlib import closing
from typing import Annotated

import typer

from privsql.cli.options import PolicyArgument
from privsql.cli.terminal import say


def password(
    policy: PolicyArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The analyst.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take the login away.")] = False,
) -> None:
    """Set an analyst's password for `privsql serve`. It prompts, or reads a line from standard input."""
    from privsql.budget import Ledger
    from privsql.gateway import check_analyst
    from privsql.policy import load_policy
    from privsql.proxy.passwords import remove_password, set_password

    loaded = load_policy(policy)
    with closing(Ledger(loaded)) as ledger:
        if remove and remove_password(loaded, name):
            event, outcome = (
                "login removed",
                f"{name} can no longer log in. SIGHUP ends their open connections.",
            )
        else:
            check_analyst(loaded, name)
            if remove:
                say(f"{name} has no password, so nothing has changed.")
                return
            set_password(loaded, name, _read())
            event, outcome = "password set", f"{name} can now log in with this password."
        ledger.note(event, detail=name)
    say(outcome)


def _read() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.buffer.readline().decode(errors="surrogateescape").rstrip("\r\n")
