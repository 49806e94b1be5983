"""`privsql budget`. It reads the policy and the ledger, and never opens the data."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import astuple
from typing import TYPE_CHECKING, Annotated

import typer

from privsql.cli.options import Format, FormatOption, PolicyArgument
from privsql.cli.terminal import printable, say, write

if TYPE_CHECKING:
    from privsql.budget import Entry, Ledger
    from privsql.policy import Policy

_LOG = (
    *(("time", "VARCHAR"), ("analyst", "VARCHAR"), ("event", "VARCHAR")),
    *(("epsilon", "DOUBLE"), ("delta", "DOUBLE"), ("sql", "VARCHAR"), ("detail", "VARCHAR")),
)


def budget(
    policy: PolicyArgument,
    log: Annotated[bool, typer.Option("--log", help="List every charge, refusal and publication.")] = False,
    resume: Annotated[
        str | None, typer.Option(metavar="NAME", help="Lift this analyst's suspension.")
    ] = None,
    move: Annotated[
        bool, typer.Option("--move", help="Move the ledger, logins and views to the policy's `ledger`.")
    ] = False,
    format_: FormatOption = Format.table,
) -> None:
    """Show who has spent what, and on which queries."""
    from privsql import state
    from privsql.budget import Ledger
    from privsql.gateway import check_analyst
    from privsql.policy import load_policy

    loaded = load_policy(policy)
    moved = ", ".join(state.move(loaded)) if move else ""
    with closing(Ledger(loaded)) as ledger:
        if moved:
            ledger.note("moved", detail=moved)
            say(f"Moved to PostgreSQL: {moved}. Send SIGHUP to a server that is running.")
        elif move:
            say("The state folder holds nothing that PostgreSQL lacks, so nothing has moved.")
        if resume is not None:
            check_analyst(loaded, resume)
            if ledger.suspended(resume):
                ledger.resume(resume)
                say(f"{resume} may query again.")
            else:
                say(f"{resume} is not suspended, so nothing has changed.")
        write(_log(ledger.log(), format_) if log else _balances(loaded, ledger, format_))


def _balances(policy: Policy, ledger: Ledger, format_: Format) -> Iterator[str]:
    from privsql.budget import BALANCE_COLUMNS, Cost
    from privsql.cli.formats import listing

    rows = [
        [
            *astuple(ledger.balance(name, Cost(analyst.query_epsilon))),
            "suspended" if ledger.suspended(name) else "active",
        ]
        for name, analyst in policy.analysts.items()
    ]
    if shared := ledger.shared_balance():
        rows.append([*astuple(shared), "shared cap"])
    if format_ == Format.table:
        rows = [[float(f"{cell:.6g}") if isinstance(cell, float) else cell for cell in row] for row in rows]
    return listing(format_, (*BALANCE_COLUMNS, ("status", "VARCHAR")), rows)


def _log(entries: list[Entry], format_: Format) -> Iterator[str]:
    from privsql.cli.formats import listing

    if format_ != Format.table:
        yield from listing(format_, _LOG, [[e.time.isoformat(), *astuple(e)[1:]] for e in entries])
        return
    for e in entries:
        cost = f"  epsilon {e.epsilon:g}" * bool(e.epsilon) + f"  delta {e.delta:g}" * bool(e.delta)
        yield printable(f"{e.time:%Y-%m-%d %H:%M:%S} UTC  {e.analyst or '(steward)'}  {e.event}{cost}")
        # Each line is marked, so that an analyst's SQL cannot pass for an entry or for privsql's words.
        for mark, text in (("|", e.sql or ""), (">", e.detail)):
            yield from (f"  {mark} {printable(line)}" for line in re.split("\r?\n", text) if line)
    if not entries:
        yield "(no entries)"
