"""Checks the policy against the raw tables, and serves each as a view under its name in the policy."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines import files
from privsql.engines.columns import misfits, serve, typed
from privsql.engines.connection import attach, cause
from privsql.engines.persons import Links
from privsql.engines.protocol import PERSON, row_counts
from privsql.engines.sources import Source
from privsql.engines.store import COPIED, Store, digest
from privsql.engines.trees import Tree, create, fill, select, table
from privsql.engines.verify import verify
from privsql.errors import PolicyError
from privsql.policy import Policy, Table
from privsql.policy.faults import Fault, suggest

_COUNTS = "SELECT $person AS person, CAST(count(*) AS DOUBLE) AS rows FROM $table GROUP BY $person"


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
    return digest(name, entry, data, files.stamp(filter(None, hierarchies)))


def serve_tables(
    connection: DuckDBPyConnection,
    policy: Policy,
    sources: Mapping[str, Source],
    versions: Mapping[str, str],
    store: Store,
) -> list[Fault]:
    """Creates the views, and returns every fault that can be found while the others stand."""
    faults: list[Fault] = []
    complete = {}
    for name, source in sources.items():
        absent = list(_absent(policy.tables[name], source))
        faults += [(("tables", name, *at), message) for at, message in absent]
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
            keep = partial(_keep, connection, store if lasting else None, version)
            found = _serve_table(connection, links, name, store.is_verified(version), keep)
            faults += [(("tables", name, *at), message) for at, message in found]
            if lasting and not found:
                store.set_verified(version)
    return faults + mismatches


def _keep(
    connection: DuckDBPyConnection, store: Store | None, version: str, purpose: str, query: Tree
) -> Tree:
    """A query for a copy of the rows of `query`: in the store, or else in memory."""
    name = f"__{digest(version, purpose)}"
    if store is None:
        create(connection, "TABLE", table(name, "memory"), query)
        return exp.select("*").from_(table(name, "memory"))
    attach(connection, store.copy(name, lambda *_: query, on=connection), name)
    return exp.select("*").from_(table(COPIED, name))


def _absent(entry: Table, source: Source) -> Iterator[Fault]:
    for name, at in entry.named_columns.items():
        if name not in source.types:
            yield at, f"the data has no column `{name}`. {suggest(name, source.types, 'columns')}"
    if all(entry.column(name).hidden for name in source.types):
        yield ("columns",), "no column is left to serve. Show one, or remove the table."


def _serve_table(
    connection: DuckDBPyConnection, links: Links, name: str, verified: bool, keep: Callable[[str, Tree], Tree]
) -> list[Fault]:
    entry, source = links.policy.tables[name], links.sources[name]
    faults: list[Fault] = []
    served = {}
    for column in source.types:
        rules = entry.column(column)
        if rules.hidden:
            continue
        if odd := list(misfits(rules, typed(source, entry, column).type)):
            faults += [(("columns", column, *at), message) for at, message in odd]
            continue
        try:
            served[column] = serve(connection, source, entry, column)
        except PolicyError as error:
            faults.append((("columns", column, "generalize"), str(error)))
    try:
        if not verified:
            faults += verify(connection, links, name, served)
        if not faults:
            values = {column: one.value for column, one in served.items()}
            person = {} if entry.protection == "public" else {PERSON: links.person(name)}
            query = links.owned(name, select(values | person))
            far = bool(query.args.get("joins"))
            for join in (join for one in served.values() for join in one.joins):
                query.append("joins", join)
            if far:
                # Finding each row's person by a join would take longer than most queries do. With each person's
                # rows together, grouping by person takes little over half the time.
                query = keep("rows", query.order_by(exp.column(PERSON)) if person else query)
            create(connection, "VIEW", table(name), query)
            if entry.protection == "noise":
                counts = fill(_COUNTS, table=table(name), person=exp.column(PERSON))
                one_each = entry.unit == "row" or entry.unit == entry.key
                create(
                    connection,
                    "VIEW",
                    table(row_counts(name)),
                    counts if one_each else keep("counts", counts),
                )
    except duckdb.Error as error:
        faults.append(((), f"cannot read the data: {cause(error)}."))
    return faults
