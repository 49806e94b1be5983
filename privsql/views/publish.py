"""Decides which copies to keep, add or replace, and stores the new ones together."""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from privsql.engines.protocol import Engine
from privsql.perturb import transforms
from privsql.policy.faults import suggest
from privsql.policy.model import Policy
from privsql.views import store
from privsql.views.entry import (
    diversity,
    epsilon_by_role,
    fingerprint,
    k_by_role,
    release_schema,
    view_schema,
)
from privsql.views.serve import readable

Progress = Callable[[str, float], None]
"""Told what is being worked on, and what share of it is done."""

_REPLACE = {
    "anonymize": "run `privsql publish --replace`. Whoever saved the old copy can then intersect it with the "
    "new one, and single out people that neither shows alone.",
    "perturb": "run `privsql publish --replace`. For whoever saved the old copy, the two epsilons then add up.",
}


@dataclass(frozen=True)
class Published:
    """One copy of a table, for the steward: the figures are exact."""

    table: str
    k: int
    roles: tuple[str, ...]
    """The roles that the policy gives this copy; `default` stands for all that it does not name."""
    rows: int
    classes: int
    suppressed_rows: int
    loss: float
    """From 0 (the raw rows) to 1 (nothing left of the quasi-identifiers)."""
    status: Literal["published", "replaced", "kept"]
    epsilon: float | None = None
    """Of a perturbed copy. Its k is 1, and it has no classes and no loss."""


def silent(task: str, done: float) -> None:
    """The `Progress` that shows nothing."""


def view_names(policy: Policy, table: str | None) -> list[str]:
    """The anonymized or perturbed table that is named, or else all of them."""
    names = [name for name, entry in policy.tables.items() if entry.is_view]
    if table is not None and table not in names:
        hint = suggest(table, names, "published tables")
        raise policy.error(
            ("tables", table), f"only a table with `protection: anonymize` or `perturb` is published. {hint}"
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
    """Publish one table, or all of them. After an error nothing has changed."""
    names = view_names(policy, table)
    while True:  # the loser of a race starts again, and finds the winner's copies
        stored = {name: store.list_copies(policy, name) for name in names}
        changes = {}
        with suppress(store.Superseded):
            for name, copies in stored.items():
                if added := _missing(policy, engine, name, [] if replace else copies, progress):
                    changes[name] = store.Change(None if replace else copies, added)
            if changes:
                store.commit(policy, changes)
            return [
                line for name in stored for line in _report(policy, name, stored[name], changes.get(name))
            ]


def _missing(
    policy: Policy, engine: Engine, table: str, kept: list[store.Copy], progress: Progress
) -> list[tuple[store.Copy, pa.Table]]:
    """The copies that the policy asks for beyond `kept`, each made from the one before."""
    entry, digest = policy.tables[table], fingerprint(policy, table)
    view_schema(policy, engine, table)  # refuses a transform that does not suit its columns
    schema, way_out = release_schema(policy, engine, table), _REPLACE[entry.protection]
    if kept and kept[0].fingerprint != digest:
        raise policy.error(
            ("tables", table), f"this has changed since it was published. Undo the change, or {way_out}"
        )
    if kept and json.loads(kept[0].types) != schema:
        raise policy.error(
            ("tables", table, "columns"),
            f"a column's type has changed since it was published. Restore it in the source, or {way_out}",
        )
    make = _perturbed if entry.protection == "perturb" else _anonymized
    added = []
    for figures, rows in make(policy, engine, table, kept, progress):
        copy = store.Copy(secrets.token_hex(16), digest, json.dumps(schema), rows=rows.num_rows, **figures)
        changed = transforms.apply(entry.transforms, readable(entry, copy, rows)) if entry.transforms else {}
        added.append((copy, store.beside(rows, changed)))
    return added


def _perturbed(
    policy: Policy, engine: Engine, table: str, kept: list[store.Copy], progress: Progress
) -> Iterator[tuple[dict[str, Any], pa.Table]]:
    from privsql.views.perturb import perturbed_copies

    entry = policy.tables[table]
    wanted = sorted(set(epsilon_by_role(entry).values()) - {copy.epsilon for copy in kept}, reverse=True)
    if not wanted:
        return
    finer = None
    if kept:
        last, is_stairs = kept[-1], any(c.mechanism == "staircase" for c in entry.columns.values())
        if wanted[0] > last.epsilon or is_stairs:
            raise policy.error(
                ("tables", table, "epsilon"),
                f"a copy with epsilon = {last.epsilon:g} is published, and one with {wanted[0]:g} cannot be "
                f"made from it. Use an epsilon that is published, or {_REPLACE['perturb']}",
            )
        finer = last.epsilon, store.read_rows(policy, last)
    nothing = dict.fromkeys(("classes", "loss", "suppressed_rows", "suppressed_people"), 0)
    for epsilon, rows in zip(
        wanted, perturbed_copies(policy, engine, table, wanted, finer, progress), strict=True
    ):
        yield {"epsilon": epsilon, "k": 1, "l": 1, "people": rows.num_rows, **nothing}, rows


def _anonymized(
    policy: Policy, engine: Engine, table: str, kept: list[store.Copy], progress: Progress
) -> Iterator[tuple[dict[str, Any], pa.Table]]:
    # Imported here because every connection imports this package, and few of them publish.
    from privsql.views.anonymize import Stage, coarsen
    from privsql.views.source import read_source

    entry = policy.tables[table]
    wanted = sorted(set(k_by_role(entry).values()) - {copy.k for copy in kept})
    if not wanted:
        return
    if kept:
        last = kept[-1]
        _check_derivable(policy, table, last, wanted[0])
        stage = Stage(
            rows=store.read_rows(policy, last),
            persons=None,
            people=last.people,
            suppressed_rows=last.suppressed_rows,
            suppressed_people=last.suppressed_people,
            loss=last.loss,
            classes=last.classes,
        )
    else:
        stage = read_source(policy, engine, table)
    for k in wanted:
        stage = coarsen(policy, table, engine.schema(table), stage, k, partial(progress, f"{table}, k = {k}"))
        figures = {
            name: getattr(stage, name)
            for name in ("classes", "loss", "people", "suppressed_rows", "suppressed_people")
        }
        rows = stage.rows.select(list(release_schema(policy, engine, table)))
        yield {"k": k, "l": diversity(entry), **figures}, rows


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
    raise policy.error(
        ("tables", table, "k"), f"{reason}. Use a k that is published, or {_REPLACE['anonymize']}"
    )


def _report(
    policy: Policy, table: str, before: list[store.Copy], change: store.Change | None
) -> list[Published]:
    entry = policy.tables[table]
    by_role = epsilon_by_role(entry) if entry.epsilon else k_by_role(entry)
    added = [copy for copy, _ in change.added] if change else []
    replaced = bool(change and change.basis is None and before)
    return [
        Published(
            table,
            copy.k,
            tuple(role for role, level in by_role.items() if level == (copy.epsilon or copy.k)),
            copy.rows,
            copy.classes,
            copy.suppressed_rows,
            copy.loss,
            "replaced" if replaced else "published" if copy in added else "kept",
            copy.epsilon or None,
        )
        for copy in (added if replaced else before + added)
        if (copy.epsilon or copy.k) in by_role.values()
    ]
