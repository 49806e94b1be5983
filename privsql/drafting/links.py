"""Guesses keys and references from names, confirms them on every row, and follows them to the person."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from privsql.drafting import names
from privsql.engines.probe import Probe
from privsql.engines.sqltypes import common_type
from privsql.errors import PolicyError
from privsql.policy.faults import suggest

Place = tuple[str, str]
"""A table, and one of its columns."""

ROW = "row"


@dataclass(frozen=True)
class Link:
    table: str
    orphans: int
    """The rows that refer to nothing there."""


@dataclass(frozen=True)
class Graph:
    ids: Mapping[str, Mapping[str, str]]
    """For each table, the columns that are named like ids, with what each is an id of."""
    keys: Mapping[str, str]
    links: Mapping[Place, Link]


def find_graph(probe: Probe, tables: Sequence[str]) -> Graph:
    ids = {table: _ids(probe, table, tables) for table in tables}
    keys = {table: key for table in tables if (key := _key(probe, table, ids))}
    links = {}
    for table in tables:
        for name, of in ids[table].items():
            for parent, key in keys.items():
                types = {probe.engine.schema(table)[name], probe.engine.schema(parent)[key]}
                if parent == table or not _means(of, parent, ids[parent][key]) or not common_type(types):
                    continue
                # Of two tables with the same key, the one that it is named after is the parent.
                if name == keys.get(table) and not _named_after(of, parent):
                    continue
                orphans = probe.orphans(table, name, parent, key)
                if 2 * orphans < probe.size(table) and (
                    (table, name) not in links or _named_after(of, parent)
                ):
                    links[table, name] = Link(parent, orphans)
    return Graph(ids, keys, links)


def _ids(probe: Probe, table: str, tables: Sequence[str]) -> dict[str, str]:
    found = {}
    schema = probe.engine.schema(table)
    for name, stem in names.stems(schema).items():
        of = names.id_of(stem, tables)
        if of is None and (
            stem in map(names.singular, tables) or ("_" not in stem and names.is_person(stem))
        ):
            of = stem if stem == names.singular(stem) else None  # `patient` is an id, `patients` a count
        if of is not None and ("INT" in schema[name] or schema[name] in ("VARCHAR", "UUID", "DOUBLE")):
            found[name] = of
    return found


def _named_after(of: str, table: str) -> bool:
    """As custkey is after customers, and sender_user_id after users."""
    one = names.singular(table)
    return (
        of == one or of.endswith(f"_{one}") or one.endswith(f"_{of}") or (len(of) > 2 and one.startswith(of))
    )


def _means(of: str, table: str, key_of: str) -> bool:
    return bool(of) and (
        of == key_of or (of == names.singular(table) or of.endswith(f"_{names.singular(table)}"))
    )


def _key(probe: Probe, table: str, ids: Mapping[str, Mapping[str, str]]) -> str | None:
    """The table's own id before another's, such as order_id before customer_id."""
    ranked = sorted(
        ids[table], key=lambda name: not _named_after(ids[table][name] or names.singular(table), table)
    )
    unique = (
        n for n in ranked if probe.counts(table, n, sample=True).unique and probe.counts(table, n).unique
    )
    return next(unique, None)


def likely_people(graph: Graph, public: Collection[str]) -> list[Place]:
    """One column for each kind of person that the names speak of."""
    kinds: dict[str, Place] = {}
    for table, ids in graph.ids.items():
        for name, of in ids.items():
            is_key = graph.keys.get(table) == name
            if (
                (table, name) not in graph.links
                and table not in public
                and names.is_person(of or table * is_key)
            ):
                kind = of or names.singular(table)
                if kind not in kinds or is_key:
                    kinds[kind] = (table, name)
    return list(kinds.values())


def parse_unit(text: str, schemas: Mapping[str, Mapping[str, str]]) -> list[Place]:
    """TABLE.COLUMN, or a COLUMN of any tables. ROW stands for a column."""
    if text == ROW and len(schemas) > 1:
        raise PolicyError(f"Say in which table each row is a person: --unit {next(iter(schemas))}.row")
    places = [(table, name) for table, schema in schemas.items() for name in (*schema, ROW)]
    for fold in (str, str.casefold):
        if found := [place for place in places if fold(text) in (fold(place[1]), fold(".".join(place)))]:
            return found
    known = [".".join(place) if "." in text else place[1] for place in places]
    raise PolicyError(f"The data has no column `{text}` to be the unit. {suggest(text, known, 'columns')}")


def find_units(graph: Graph, chosen: Sequence[Place], public: Collection[str]) -> dict[str, str]:
    """Each table's unit, where there is one way to the person."""
    units: dict[str, str] = {}
    for table, name in chosen:
        if units.setdefault(table, name) != name:
            raise PolicyError(
                f"`{table}` has two units, {units[table]} and {name}. A row has one person: choose."
            )
    while more := _children(graph, units) or _parents(graph, units) or _namesakes(graph, units):
        units |= more
    if exposed := sorted(units.keys() & set(public)):
        raise PolicyError(
            f"`{exposed[0]}` cannot be public: its column {units[exposed[0]]} says who is in the data. "
            "Leave it out of --public."
        )
    return units


def _children(graph: Graph, units: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for table in graph.ids.keys() - units.keys():
        ways = [
            (name, link.table)
            for (t, name), link in graph.links.items()
            if t == table and link.table in units
        ]
        # A sender and a receiver are both people, and only the steward can say whose the row is.
        if len(ways) == 1:
            found[table] = ways[0][0]
    return found


def _parents(graph: Graph, units: Mapping[str, str]) -> dict[str, str]:
    parents = (graph.links[place].table for place in units.items() if place in graph.links)
    return {parent: graph.keys[parent] for parent in parents if parent not in units}


def _namesakes(graph: Graph, units: Mapping[str, str]) -> dict[str, str]:
    """Tables that hold the person's id under its own name, with no table of people to refer to."""
    kinds = {graph.ids[t].get(name) for t, name in units.items() if (t, name) not in graph.links} - {None, ""}
    return {
        table: name
        for table, ids in graph.ids.items()
        for name, of in ids.items()
        if table not in units and of in kinds and (table, name) not in graph.links
    }
