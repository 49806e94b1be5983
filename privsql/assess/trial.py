"""A copy made as `publish` would make it, but kept in memory, where each row still leads back to its source."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from privsql.engines.opening import open_engine
from privsql.engines.protocol import Schema
from privsql.engines.tables import reachable
from privsql.policy.faults import suggest
from privsql.policy.model import Policy, Table
from privsql.views import Progress, store, view_schema
from privsql.views.anonymize import Stage, coarsen, equal_rows, plain, source_stage
from privsql.views.columns.base import known
from privsql.views.coverage import Covers, coverage
from privsql.views.diversity import tally, variety
from privsql.views.entry import family, k_by_role, k_of, quasi_columns, sensitive_columns
from privsql.views.groups import Array, Groups, gather

_TARGETS = 1000
_PAIRS = 5_000_000
"""An attack on single people picks at most _TARGETS of them, and compares at most this many pairs."""


@dataclass(frozen=True)
class Trial:
    policy: Policy
    table: str
    k: int
    schema: Schema
    """The source's columns that the view shows."""
    hidden: Schema
    source: Stage
    """With the hidden columns."""
    copy: Stage
    earlier: tuple[store.Copy, pa.Table] | None
    """The finest published copy."""
    progress: Progress

    @property
    def entry(self) -> Table:
        return self.policy.tables[self.table]

    @property
    def quasi(self) -> Schema:
        return quasi_columns(self.entry, self.schema)

    @property
    def sensitive(self) -> list[str]:
        return sensitive_columns(self.entry)

    @property
    def origin(self) -> Array:
        assert self.copy.origin is not None
        return self.copy.origin

    @cached_property
    def persons(self) -> Array:
        """For each row of the source."""
        return np.arange(self.source.rows.num_rows) if self.source.persons is None else self.source.persons

    def before(self, name: str) -> pa.Array:
        return known(plain(self.source.rows[name], {**self.schema, **self.hidden}[name]))

    def after(self, name: str) -> pa.Array:
        return known(plain(self.copy.rows[name], self.schema[name]))

    def is_ordered(self, name: str) -> bool:
        return family({**self.schema, **self.hidden}[name]) == "ordered"

    @cached_property
    def classes(self) -> Groups:
        """Of the copy's rows."""
        return equal_rows(self.copy.rows.drop_columns(self.sensitive))

    @cached_property
    def alike(self) -> Groups:
        """The source's rows that are equal in every quasi-identifier."""
        return equal_rows(pa.table({name: self.before(name) for name in self.quasi}))

    @cached_property
    def class_people(self) -> Array:
        return self.people(Groups(self.origin[self.classes.members], self.classes.sizes))

    def people(self, groups: Groups) -> Array:
        """In each group of the source's rows."""
        return variety(tally(groups.owners, self.persons[groups.members], len(groups.sizes)))

    def covers(self, labels: pa.Table, quasi: Schema) -> Covers:
        """Between these labels and the source's rows."""
        return coverage(self.entry.columns, quasi, labels, self.source.rows)

    @cached_property
    def fits(self) -> tuple[Array, Array]:
        """Random rows of the copy and, for each, which classes' labels fit the truth behind it."""
        count = len(self.classes.sizes)
        targets = np.random.default_rng().permutation(len(self.origin))[
            : np.clip(_PAIRS // count, 50, _TARGETS)
        ]
        covers = self.covers(self.copy.rows.take(self.classes.members[self.classes.starts]), self.quasi)
        fit = covers(np.tile(np.arange(count), len(targets)), np.repeat(self.origin[targets], count))
        return targets, fit.reshape(-1, count)

    @cached_property
    def crowds(self) -> tuple[Groups, Array]:
        """The sets of the copy's rows that an attacker narrows a person down to, and each one's share of rows."""
        if self.entry.method != "ring":
            return self.classes, self.classes.sizes / len(self.origin)
        targets, classes = np.nonzero(self.fits[1])
        rows = self.classes.take(classes)
        crowds = gather(rows.members, rows.spread(targets))
        return crowds, np.full(len(crowds.sizes), 1 / len(crowds.sizes))

    def redone(self, task: str, k: int | None = None, **changes: object) -> "Trial":
        """With a copy made straight from the source, under these changes to the table's entry."""
        policy = with_entry(self.policy, self.table, self.entry.model_copy(update=changes))
        shown = replace(self.source, rows=self.source.rows.select(list(self.schema)))
        copy = coarsen(policy, self.table, self.schema, shown, k or self.k, partial(self.progress, task))
        return replace(self, policy=policy, k=k or self.k, copy=copy)


def make_trial(
    policy: Policy, table: str, role: str | None, frames: Mapping[str, object], progress: Progress
) -> Trial:
    """Of the role's copy or, with none, of the finest, which risks most."""
    entry = policy.tables[table]
    check_role(policy, role)
    ks = sorted(set(k_by_role(entry).values()))
    k = ks[0] if role is None else k_of(entry, role)
    with closing(open_engine(policy, frames)) as engine:
        view_schema(policy, engine, table)  # refuses what `publish` would
        schema = engine.schema(table)
    rows, types = _read_with_hidden(policy, table, frames)
    source = source_stage(rows)
    copy = replace(source, rows=source.rows.select(list(schema)))
    for step in ks[: ks.index(k) + 1]:
        copy = coarsen(policy, table, schema, copy, step, partial(progress, f"{table}, k = {step}"))
    hidden = {name: type_ for name, type_ in types.items() if name not in schema and family(type_)}
    return Trial(policy, table, k, schema, hidden, source, copy, _published(policy, table), progress)


def check_role(policy: Policy, role: str | None) -> None:
    roles = sorted({"default", *(analyst.role for analyst in policy.analysts.values() if analyst.role)})
    if role is not None and role not in roles:
        raise policy.error(
            ("analysts",), f"no analyst has the role `{role}`. {suggest(role, roles, 'roles')}"
        )


def _read_with_hidden(policy: Policy, table: str, frames: Mapping[str, object]) -> tuple[pa.Table, Schema]:
    """An engine never serves a hidden column, so this asks one of its own, under a policy that hides none."""
    entry, needed = policy.tables[table], reachable(policy, [table])
    columns = {name: column.model_copy(update={"hidden": False}) for name, column in entry.columns.items()}
    opened = with_entry(policy, table, entry.model_copy(update={"protection": "noise", "columns": columns}))
    with TemporaryDirectory(prefix="assess-", dir=policy.state) as state:
        opened = opened.model_copy(
            update={"state": Path(state), "tables": {n: opened.tables[n] for n in needed}}
        )
        with closing(open_engine(opened, {n: frame for n, frame in frames.items() if n in needed})) as engine:
            return engine.read(table), engine.schema(table)


def with_entry(policy: Policy, table: str, entry: Table) -> Policy:
    return policy.model_copy(update={"tables": policy.tables | {table: entry}})


def _published(policy: Policy, table: str) -> tuple[store.Copy, pa.Table] | None:
    while copies := store.list_copies(policy, table):
        try:
            return copies[0], store.read_rows(policy, copies[0])
        except store.Superseded:
            continue
    return None
