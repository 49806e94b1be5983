"""Hands an analyst the stored copy for their role, provided that it still matches the policy."""

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from privsql.errors import OperationalError, ProgrammingError
from privsql.policy.model import Policy
from privsql.views import store
from privsql.views.entry import fingerprint, k_of


@dataclass(frozen=True)
class View:
    rows: pa.Table
    version: str
    k: int
    l: int  # noqa: E741


def open_view(policy: Policy, table: str, role: str | None) -> View:
    while True:  # a replacement may come between the two reads
        copy = _current(policy, table, role)
        with suppress(store.Superseded):
            return View(store.read_rows(policy.state, copy), copy.version, copy.k, copy.l)


def view_version(policy: Policy, table: str, role: str | None) -> str:
    """Changes when the role's copy is replaced. Reads none of its rows."""
    return _current(policy, table, role).version


def _current(policy: Policy, table: str, role: str | None) -> store.Copy:
    entry = policy.visible_to(role).get(table)
    if entry is None or entry.protection != "anonymize":
        raise ProgrammingError(f"There is no anonymized table named {table}. SHOW TABLES lists the tables.")
    copies = store.list_copies(policy.state, table)
    if not copies:
        raise OperationalError(f"{table} is not published yet. The steward must run `privsql publish`.")
    if copies[0].fingerprint != fingerprint(policy, table):
        raise OperationalError(
            f"The policy for {table} is not the one it was published under. The steward must run "
            "`privsql publish --replace`; if that is done already, open a new connection."
        )
    k = k_of(entry, role)
    for copy in copies:
        if copy.k == k:
            return copy
    raise OperationalError(
        f"The policy asks for k = {k}, and {table} has no such copy. The steward must run `privsql publish` "
        "to add a coarser copy, or `privsql publish --replace` to start afresh."
    )
