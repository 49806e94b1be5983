"""Hands an analyst the stored copy for their role, provided that it still matches the policy."""

import json
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from privsql.errors import OperationalError, ProgrammingError
from privsql.perturb.coding import codes_of, decode
from privsql.perturb.design import design
from privsql.policy.model import Policy, Table
from privsql.views import store
from privsql.views.entry import epsilon_of, fingerprint, k_of, shown_names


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
            release, transformed = store.read_parts(policy, copy)
            entry = policy.tables[table]
            rows = readable(entry, copy, release)
            shown = {
                name: transformed.get(name, rows[name]) for name in shown_names(entry, rows.column_names)
            }
            return View(pa.table(shown), copy.version, copy.k, copy.l)


def readable(entry: Table, copy: store.Copy, release: pa.Table) -> pa.Table:
    """A stored release's values, before any transform."""
    if not copy.epsilon:
        return release
    return decode(design(entry, copy.epsilon), json.loads(copy.types), codes_of(release))


def view_version(policy: Policy, table: str, role: str | None) -> str:
    """Changes when the role's copy is replaced. Reads none of its rows."""
    return _current(policy, table, role).version


def _current(policy: Policy, table: str, role: str | None) -> store.Copy:
    entry = policy.visible_to(role).get(table)
    if entry is None or not entry.is_view:
        raise ProgrammingError(f"There is no published table named {table}. SHOW TABLES lists the tables.")
    copies = store.list_copies(policy, table)
    if not copies:
        raise OperationalError(f"{table} is not published yet. The steward must run `privsql publish`.")
    if copies[0].fingerprint != fingerprint(policy, table):
        raise OperationalError(
            f"The policy for {table} is not the one it was published under. The steward must run "
            "`privsql publish --replace`; if that is done already, open a new connection."
        )
    k, epsilon = (1, epsilon_of(entry, role)) if entry.epsilon else (k_of(entry, role), 0.0)
    for copy in copies:
        if (copy.k, copy.epsilon) == (k, epsilon):
            return copy
    level = f"epsilon = {epsilon:g}" if epsilon else f"k = {k}"
    raise OperationalError(
        f"The policy asks for {level}, and {table} has no such copy. The steward must run `privsql publish` "
        "to add a coarser copy, or `privsql publish --replace` to start afresh."
    )
