"""Decides which copies to keep, add or replace, and stores the new ones together."""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyarrow as pa

from privsql.engines.protocol import Engine
from privsql.policy.faults import suggest
from privsql.policy.model import Policy
from privsql.views import store
from privsql.views.entry import diversity, fingerprint, k_by_role, view_schema

Progress = Callable[[str, float], None]
"""Told what is being worked on, and what share of it is done."""

_REPLACE = (
    "run `privsql publish --replace`. Whoever saved the old copy can then intersect it with the new one, "
    "and single out people that neither shows alone."
)


@dataclass(frozen=True)
class Published:
    """One copy of a table, for the steward: the figures are exact."""

    table: str
    k: int
    roles: tuple[str, ...]
    """The roles that the policy gives this k; `default` stands for all that it does not name."""
    rows: int
    classes: int
    suppressed_rows: int
    loss: float
    """From 0 (the raw rows) to 1 (nothing left of the quasi-identifiers)."""
    status: Literal["published", "replaced", "kept"]


def silent(task: str, done: float) -> None:
    """The `Progress` that shows nothing."""


def view_names(policy: Policy, table: str | None) -> list[str]:
    """The anonymized table that is named, or else all of them."""
    names = [name for name, entry in policy.tables.items() if entry.protection == "anonymize"]
    if table is not None and table not in names:
        hint = suggest(table, names, "anonymized tables")
        raise policy.error(
            ("tables", table), f"only a table with `protection: anonymize` is published. {hint}"
        )
    return [table] if table else names


def publish_views(
    policy: Policy,
    engine: Engine,
    table: str | None = None,
    *,
    replace: bool = False,
    progress: Progress = silent,
) -> list[Published]:
    """Publish one anonymized table, or all of them. After an error nothing has changed."""
    names = view_names(policy, table)
    while True:  # the loser of a race starts again, and finds the winner's copies
        stored = {name: store.list_copies(policy.state, name) for name in names}
        changes = {}
        with suppress(store.Superseded):
            for name, copies in stored.items():
                if added := _missing(policy, engine, name, [] if replace else copies, progress):
                    changes[name] = store.Change(None if replace else copies, added)
            if changes:
                store.commit(policy.state, changes)
            return [
                line for name in stored for line in _report(policy, name, stored[name], changes.get(name))
            ]


def _missing(
    policy: Policy, engine: Engine, table: str, kept: list[store.Copy], progress: Progress
) -> list[tuple[store.Copy, pa.Table]]:
    """The copies that the policy asks for beyond `kept`, each made from the one before."""
    # Imported here because every connection imports this package, and few of them publish.
    from privsql.views.anonymize import Stage, coarsen, source_stage

    entry, digest = policy.tables[table], fingerprint(policy, table)
    schema = view_schema(policy, engine, table)
    if kept and kept[0].fingerprint != digest:
        raise policy.error(
            ("tables", table), f"this has changed since it was published. Undo the change, or {_REPLACE}"
        )
    if kept and json.loads(kept[0].types) != schema:
        raise policy.error(
            ("tables", table, "columns"),
            f"a column's type has changed since it was published. Restore it in the source, or {_REPLACE}",
        )
    wanted = sorted(set(k_by_role(entry).values()) - {copy.k for copy in kept})
    if not wanted:
        return []
    if kept:
        last = kept[-1]
        _check_derivable(policy, table, last, wanted[0])
        stage = Stage(
            rows=store.read_rows(policy.state, last),
            persons=None,
            people=last.people,
            suppressed_rows=last.suppressed_rows,
            suppressed_people=last.suppressed_people,
            loss=last.loss,
            classes=last.classes,
        )
    else:
        stage = source_stage(engine.read(table))
    added = []
    for k in wanted:
        stage = coarsen(policy, table, engine.schema(table), stage, k, partial(progress, f"{table}, k = {k}"))
        copy = store.Copy(
            version=secrets.token_hex(16),
            fingerprint=digest,
            types=json.dumps(schema),
            k=k,
            l=diversity(entry),
            rows=stage.rows.num_rows,
            classes=stage.classes,
            loss=stage.loss,
            people=stage.people,
            suppressed_rows=stage.suppressed_rows,
            suppressed_people=stage.suppressed_people,
        )
        added.append((copy, stage.rows.select(list(schema))))
    return added


def _check_derivable(policy: Policy, table: str, coarsest: store.Copy, k: int) -> None:
    """Copies form one chain, each made from the one before. Only its coarse end can grow."""
    if k < coarsest.k:
        reason = f"a copy with k = {coarsest.k} is published, and one with k = {k} would not nest with it"
    elif coarsest.people != coarsest.rows + coarsest.suppressed_rows:
        reason = (
            f"people have several rows here, so the stored copy cannot tell which classes hold {k} people"
        )
    else:
        return
    raise policy.error(("tables", table, "k"), f"{reason}. Use a k that is published, or {_REPLACE}")


def _report(
    policy: Policy, table: str, before: list[store.Copy], change: store.Change | None
) -> list[Published]:
    by_role = k_by_role(policy.tables[table])
    added = [copy for copy, _ in change.added] if change else []
    replaced = bool(change and change.basis is None and before)
    return [
        Published(
            table,
            copy.k,
            tuple(role for role, k in by_role.items() if k == copy.k),
            copy.rows,
            copy.classes,
            copy.suppressed_rows,
            copy.loss,
            "replaced" if replaced else "published" if copy in added else "kept",
        )
        for copy in (added if replaced else before + added)
        if copy.k in by_role.values()
    ]
