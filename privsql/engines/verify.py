"""The preconditions that queries are planned on, checked against every row. Messages are for the steward."""

from collections.abc import Callable, Iterator
from typing import Any

from sqlglot import exp

from privsql.engines.columns import ROW, Served, typed
from privsql.engines.persons import Links, equal, present
from privsql.engines.templates import fill, select_as
from privsql.policy.faults import Fault
from privsql.trees import Expr, cast, column

Ask = Callable[[Expr], list[tuple[Any, ...]]]
"""Runs a statement on the raw tables."""

_EXAMPLES = 5


def verify(ask: Ask, links: Links, table: str, served: dict[str, Served]) -> Iterator[Fault]:
    """The table's faults, each at its place within the table's entry."""
    yield from _values(ask, links, table, served)
    yield from _key(ask, links, table)
    yield from _unit(ask, links, table)
    yield from _references(ask, links, table)


def _offenders(ask: Ask, query: exp.Select, values: list[Expr], repeated: bool = False) -> str:
    """How many rows `query` has (or how many with `repeated` values), with examples; "" for none."""
    grouped = query.select(*values, "count(*)").group_by(*(str(i + 1) for i in range(len(values))))
    names = [f"v{i}" for i in range(len(values))]
    counted = exp.alias_(
        grouped.having("count(*) > 1" if repeated else "true").subquery(), "g", table=[*names, "n"]
    )
    shown = exp.select("sum(n) OVER ()", *(cast(column(name), "VARCHAR") for name in names)).from_(counted)
    found = ask(shown.order_by("n DESC", *names).limit(_EXAMPLES + 1))
    if not found:
        return ""
    examples = ["/".join("NULL" if cell is None else repr(cell[:60]) for cell in row[1:]) for row in found]
    listed = ", ".join(examples[:_EXAMPLES]) + (", ..." if examples[_EXAMPLES:] else "")
    return f"{found[0][0]:,} {'row' if found[0][0] == 1 else 'rows'} ({listed})"


def _scan(links: Links, table: str, joins: list[exp.Join] | None = None) -> exp.Select:
    return exp.Select(joins=[join.copy() for join in joins or ()]).from_(links.sources[table].scan(ROW))


def _values(ask: Ask, links: Links, table: str, served: dict[str, Served]) -> Iterator[Fault]:
    entry = links.policy.tables[table]
    read = {name: typed(links.sources[table], entry, name) for name in entry.linking_columns} | served
    scan = _scan(links, table, [join for one in read.values() for join in one.joins])
    checks = [check for one in read.values() for check in one.checks]
    # Hashing reads every value now, so that a damaged file cannot fail a query that reaches the damage.
    hashes = [fill("max(hash($value))", value=one.value) for one in read.values()]
    flags = [fill("bool_or($broken)", broken=check.broken) for check in checks]
    (found,) = ask(scan.select(*flags, *hashes, "count(*)"))
    for check, broken in zip(checks, found, strict=False):
        if broken:
            yield (
                check.at,
                f"{_offenders(ask, scan.where(check.broken), [check.value])}: {check.problem}",
            )


def _key(ask: Ask, links: Links, table: str) -> Iterator[Fault]:
    if not (key := links.values(table, links.policy.tables[table].key)):
        return
    scan = _scan(links, table)
    if found := _offenders(ask, scan.where(exp.not_(present(key))), key):
        yield ("key",), f"{found}: the key is missing. Correct the data, or remove `key`."
    if found := _offenders(ask, scan.where(present(key)), key, repeated=True):
        yield ("key",), f"{found}: the key is not unique. Correct the data, or list more columns in `key`."


def _unit(ask: Ask, links: Links, table: str) -> Iterator[Fault]:
    entry, source = links.policy.tables[table], links.sources[table]
    if entry.unit == "row" or not entry.unit:
        return
    unit = links.values(table, entry.unit)
    joins, ids, _ = links.climb(table, shortest=False, side="LEFT")
    unowned = _scan(links, table, joins).where(exp.not_(present(ids)))
    if not entry.unowned and (found := _offenders(ask, unowned, unit)):
        parent = links.policy.parent(table)
        why = f"the unit is NULL, or leads to nobody in `{parent}`" if parent else "the unit is NULL"
        yield ("unit",), f"{found}: no person, as {why}. Correct the data, or add `unowned: drop`."
    for name, value in zip(entry.unit, unit, strict=True):
        if source.in_database and source.types[name] == "VARCHAR":
            # Without its collation, a person spelt in two ways would count as two and be half protected.
            query = _scan(links, table).select(
                fill("count(DISTINCT $id) > count(DISTINCT $raw)", id=value, raw=source.column(name, ROW))
            )
            if ask(query)[0][0]:
                yield (
                    ("unit",),
                    f"`{name}` has ids that only its collation makes equal. Spell each in one way.",
                )


def _references(ask: Ask, links: Links, table: str) -> Iterator[Fault]:
    entry = links.policy.tables[table]
    for at, reference in entry.located_references.items():
        if reference.columns == entry.unit and links.policy.parent(table):
            continue  # checked as the unit
        values = links.values(table, reference.columns)
        key = links.values(reference.table, links.policy.tables[reference.table].key)
        keys = {f"k{i}": value for i, value in enumerate(key)}
        target = links.owned(reference.table, select_as(keys)).subquery("target")
        query = links.owned(table, exp.Select())
        query.append(
            "joins", exp.Join(this=target, kind="ANTI", on=equal(values, [column(k, "target") for k in keys]))
        )
        # A half-NULL composite reference counts too: each column is taken to hold the target's values.
        given = exp.or_(*(present([value]) for value in values))
        if found := _offenders(ask, query.where(given), values):
            yield (
                at,
                f"{found}: no such row in `{reference.table}`. Correct the data, or remove the reference.",
            )
