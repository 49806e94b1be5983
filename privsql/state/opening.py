"""Opens a part where the policy keeps it, and sees that a change of place forgets nothing.

The state folder always has the part's file. Once the part is in PostgreSQL, the file is sealed and marked.
"""

import atexit
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from privsql.errors import OperationalError
from privsql.policy.model import Policy
from privsql.state.parts import PARTS, Database, Part
from privsql.state.sqlite import Mark, SQLite

if TYPE_CHECKING:
    from privsql.state.postgres import Postgres

_kept: dict[tuple[object, ...], Database] = {}
_turns = {part: threading.Lock() for part in PARTS}


def open_part(policy: Policy, part: Part) -> Database:
    with ExitStack() as stack:
        local = stack.enter_context(closing(SQLite(policy.state, part)))
        if policy.ledger:
            return _join(policy.ledger, local)
        if local.mark():
            raise OperationalError(
                f"This state folder keeps its {part.name} in PostgreSQL, and the policy has no `ledger`. Going on "
                "without it would forget what was spent and published. The steward must put the key back."
            )
        stack.pop_all()
        return local


@contextmanager
def borrow(policy: Policy, part: Part) -> Iterator[Database]:
    """For a moment's use, from any thread. A connection to PostgreSQL is dear, so a process keeps its one."""
    if not policy.ledger:
        with closing(open_part(policy, part)) as db, db.reporting():
            yield db
        return
    key = os.getpid(), policy.ledger, policy.state, part
    with _turns[part]:
        if key not in _kept:
            _kept[key] = open_part(policy, part)
            atexit.register(_kept[key].close)
        with _kept[key].reporting():
            yield _kept[key]


def move(policy: Policy) -> list[str]:
    """Takes what the state folder holds to the policy's `ledger`, and names it. It can be run again."""
    if not policy.ledger:
        raise policy.error(("ledger",), "there is nowhere to move to. Add `ledger: postgresql://...` first.")
    with ExitStack() as stack:
        pairs = []
        for part in PARTS:
            local = stack.enter_context(closing(SQLite(policy.state, part)))
            pairs.append((local, stack.enter_context(closing(_postgres(policy.ledger, local)))))
        for local, shared in pairs:  # before any is sealed
            _is_due(local, shared)
        return [local.part.name for local, shared in pairs if _ship(local, shared)]


def _postgres(address: str, local: SQLite) -> "Postgres":
    try:
        from privsql.state.postgres import Postgres
    except ImportError:
        raise OperationalError(
            "The policy's `ledger` needs psycopg. Install it, in privsql's clone: pip install '.[postgres]'"
        ) from None
    mark = local.mark()
    return Postgres(address, local.part, mark.identity if mark else None)


def _join(address: str, local: SQLite) -> Database:
    with ExitStack() as on_error:
        shared = on_error.enter_context(closing(_postgres(address, local)))
        with local.transaction(durable=True):
            if _is_due(local, shared):
                raise OperationalError(
                    f"The policy's `ledger` names PostgreSQL, but {local.part.file} in the state folder holds "
                    "what would then be forgotten. The steward must run: privsql budget POLICY --move"
                )
            if not local.mark():
                local.seal(Mark(shared.identity, None))
        on_error.pop_all()
        return shared


def _is_due(local: SQLite, shared: "Postgres") -> bool:
    """Whether the file has rows that PostgreSQL lacks. Raises if they cannot go there."""
    part, mark = local.part, local.mark()
    if mark and mark.identity != shared.identity:
        raise OperationalError(f"Another process has just moved the {part.name} elsewhere. Check `ledger`.")
    if part.is_empty(local) or (mark and mark.shipment == shared.shipment()):
        return False
    if not part.is_empty(shared):
        raise OperationalError(
            f"Both {part.file} in the state folder and the policy's `ledger` are in use, and the two cannot be "
            "merged. The steward must name an empty database, or give this machine a new `state` folder and "
            "accept that what the old one spent and published is not counted."
        )
    return True


def _ship(local: SQLite, shared: "Postgres") -> bool:
    """Sealed first, so that after a crash at any point there are never two places to spend from."""
    with shared.transaction(durable=True):
        with local.transaction(durable=True):
            due = _is_due(local, shared)
            if not (mark := local.mark()):
                local.seal(mark := Mark(shared.identity, secrets.token_hex(16) if due else None))
        if due and mark.shipment:
            with local.reporting():
                shared.take(local, mark.shipment)
    if local.part.erases:
        with local.transaction(durable=True):
            local.execute(f"DELETE FROM {local.part.tables[0]}")
    return due
