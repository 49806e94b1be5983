"""Checks the policy against the raw tables, and serves each under its name in the policy."""

import secrets
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines import files
from privsql.engines.columns import Served, misfits, serve, typed
from privsql.engines.connection import cause
from privsql.engines.persons import Links
from privsql.engines.protocol import PERSON
from privsql.engines.sources import Source
from privsql.engines.store import Store, digest
from privsql.engines.templates import select_as
from privsql.engines.verify import verify
from privsql.errors import PolicyError
from privsql.policy import Policy, Table
from privsql.policy.faults import Fault, suggest, under
from privsql.trees import Expr


class Host(Protocol):
    """Where the raw tables are."""

    connection: DuckDBPyConnection
    """Takes the hierarchies' labels."""

    def rows(self, statement: Expr) -> list[tuple[Any, ...]]: ...

    def offer(self, links: Links, name: str, served: Mapping[str, Served], version: str | None) -> None:
        """Serve a table that is verified. It has no `version` if no other engine will see its rows."""


def reachable(policy: Policy, tables: list[str]) -> list[str]:
    """These tables and all that their references lead to, sorted."""
    found = list(dict.fromkeys(tables))
    for name in found:
        found += {reference.table for reference in policy.tables[name].all_references} - set(found)
    return sorted(found)


def own_version(name: str, entry: Table, source: Source) -> str:
    rules = entry.columns.values()
    hierarchies = [c.hierarchy for c in rules] + [c.generalize.hierarchy for c in rules if c.generalize]
    data = secrets.token_hex(16) if source.stamp is None else source.stamp
    # Without the defaults, so that a later privsql with more keys still finds the stored answers.
    written = entry.model_dump(exclude_defaults=True, warnings=False)
    return digest(name, written, data, files.stamp(filter(None, hierarchies)))


def serve_tables(
    host: Host,
    policy: Policy,
    sources: Mapping[str, Source],
    versions: Mapping[str, str],
    store: Store,
) -> list[Fault]:
    """Offers the tables, and returns every fault that can be found while the others stand."""
    faults: list[Fault] = []
    complete = {}
    for name, source in sources.items():
        absent = list(_absent(policy.tables[name], source))
        faults += under(("tables", name), absent)
        if not absent:
            complete[name] = source
    links = Links(policy, complete)
    mismatches = list(links.mismatches())
    unusable = (policy.tables.keys() - complete.keys()) | {at[1] for at, _ in mismatches}
    links = Links(policy, {name: source for name, source in complete.items() if name not in unusable})
    for name in links.sources:
        needed = reachable(policy, [name])
        if unusable.isdisjoint(needed):
            version = digest(name, [versions[one] for one in needed])
            lasting = all(sources[one].stamp is not None for one in needed)
            found = _serve_table(host, links, name, store.is_verified(version), version if lasting else None)
            faults += under(("tables", name), found)
            if lasting and not found:
                store.set_verified(version)
    return faults + mismatches


def _absent(entry: Table, source: Source) -> Iterator[Fault]:
    for name, at in entry.named_columns.items():
        if name not in source.types:
            yield at, f"the data has no column `{name}`. {suggest(name, source.types, 'columns')}"
    if all(entry.column(name).hidden for name in source.types):
        yield ("columns",), "no column is left to serve. Show one, or remove the table."


def _serve_table(host: Host, links: Links, name: str, verified: bool, version: str | None) -> list[Fault]:
    entry, source = links.policy.tables[name], links.sources[name]
    faults: list[Fault] = []
    served = {}
    for column in source.types:
        rules = entry.column(column)
        if rules.hidden:
            continue
        if odd := list(misfits(rules, typed(source, entry, column).type)):
            faults += under(("columns", column), odd)
            continue
        try:
            served[column] = serve(host.connection, source, entry, column)
        except PolicyError as error:
            faults.append((("columns", column, "generalize"), str(error)))
    try:
        if not verified:
            faults += verify(host.rows, links, name, served)
        if not faults:
            host.offer(links, name, served, version)
    except (duckdb.Error, PolicyError) as error:
        faults.append(((), f"cannot read the data: {cause(error)}."))
    return faults


def served_rows(links: Links, name: str, served: Mapping[str, Served]) -> exp.Select:
    values = {column: one.value for column, one in served.items()}
    person = {} if links.policy.tables[name].protection == "public" else {PERSON: links.person(name)}
    query = links.owned(name, select_as(values | person))
    for join in (join for one in served.values() for join in one.joins):
        query.append("joins", join)
    return query
