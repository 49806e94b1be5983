"""One role's tables as PostgreSQL's objects. All that the catalog knows of the policy is gathered here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

import duckdb

from privsql.catalog import Catalog
from privsql.policy import Table
from privsql.proxy.types import PgType, pg_type

PG_CATALOG, PUBLIC, INFORMATION_SCHEMA = 11, 2200, 13207
NAMESPACES = {PG_CATALOG: "pg_catalog", PUBLIC: "public", INFORMATION_SCHEMA: "information_schema"}
OWNER, ANALYST = 10, 16383
OWNER_NAME = "privsql"
SYSTEM_CLASSES = {
    **{"pg_tablespace": 1213, "pg_type": 1247, "pg_attribute": 1249, "pg_proc": 1255, "pg_class": 1259},
    **{"pg_authid": 1260, "pg_database": 1262, "pg_constraint": 2606, "pg_index": 2610, "pg_trigger": 2620},
    **{"pg_namespace": 2615, "pg_extension": 3079, "pg_collation": 3456},
}
PROCEDURES = {"array_in": 750, "array_recv": 2400, "textin": 46, "textrecv": 2414}
"""Drivers tell an array's type from the others by these."""

_FIRST_OID = 16384


@dataclass(frozen=True)
class Attribute:
    number: int
    name: str
    type: PgType
    not_null: bool
    comment: str


@dataclass(frozen=True)
class Key:
    oid: int
    name: str
    columns: tuple[Attribute, ...]
    index: int
    """The oid of the primary key's index: its own, or the referenced table's."""
    parent: "Relation | None" = None
    """The table that a foreign key references."""


@dataclass(frozen=True)
class Relation:
    oid: int
    name: str
    comment: str
    columns: tuple[Attribute, ...]
    primary_key: Key | None
    foreign_keys: tuple[Key, ...] = ()

    @property
    def keys(self) -> tuple[Key, ...]:
        return (*([self.primary_key] if self.primary_key else []), *self.foreign_keys)


def relations(catalog: Catalog) -> list[Relation]:
    """Columns and objects are numbered among the visible alone, so no gap shows that something is hidden."""
    oids = count(_FIRST_OID)
    found = {name: _relation(catalog, name, comment, oids) for name, _, comment in catalog.list_tables()[1]}
    return [
        replace(relation, foreign_keys=tuple(_foreign_keys(catalog.tables[name], relation, found, oids)))
        for name, relation in found.items()
    ]


def _relation(catalog: Catalog, name: str, comment: str, oids: Iterator[int]) -> Relation:
    entry, oid = catalog.tables[name], next(oids)
    columns = tuple(
        Attribute(number, column, pg_type(type_), column in entry.key and not entry.is_view, facts)
        for number, (column, type_, _, facts) in enumerate(catalog.describe(name)[1], 1)
    )
    keyed = _key_columns(entry, entry.key, columns)
    key = Key(next(oids), f"{name}_pkey", keyed, next(oids)) if keyed else None
    return Relation(oid, name, f"{entry.protection}: {comment}", columns, key)


def _foreign_keys(
    entry: Table, relation: Relation, visible: dict[str, Relation], oids: Iterator[int]
) -> Iterator[Key]:
    for reference in entry.all_references:
        parent, columns = (
            visible.get(reference.table),
            _key_columns(entry, reference.columns, relation.columns),
        )
        if columns and parent and parent.primary_key:
            name = "_".join([relation.name, *reference.columns, "fkey"])
            yield Key(next(oids), name, columns, parent.primary_key.index, parent)


def _key_columns(
    entry: Table, names: tuple[str, ...], columns: tuple[Attribute, ...]
) -> tuple[Attribute, ...]:
    """The columns of a key, or none if any is hidden. A view's values are changed, so it has no keys."""
    visible = {column.name: column for column in columns if not entry.is_view}
    return tuple(visible[name] for name in names) if visible.keys() >= set(names) else ()


@cache
def keywords() -> dict[str, bool]:
    """SQL's words, and whether a name spelt so needs quotes."""
    with duckdb.connect() as empty:
        words = empty.execute("SELECT keyword_name, keyword_category <> 'unreserved' FROM duckdb_keywords()")
        return dict(words.fetchall()) | {"user": True}


def quoted(name: str) -> str:
    plain = re.fullmatch("[a-z_][a-z0-9_]*", name) and not keywords().get(name)
    return name if plain else '"' + name.replace('"', '""') + '"'


def _listed(key: Key) -> str:
    return ", ".join(quoted(column.name) for column in key.columns)


def key_definition(key: Key) -> str:
    if key.parent is None or key.parent.primary_key is None:
        return f"PRIMARY KEY ({_listed(key)})"
    return f"FOREIGN KEY ({_listed(key)}) REFERENCES {quoted(key.parent.name)}({_listed(key.parent.primary_key)})"


def index_definition(relation: Relation, key: Key) -> str:
    return f"CREATE UNIQUE INDEX {quoted(key.name)} ON public.{quoted(relation.name)} USING btree ({_listed(key)})"


def precision_and_scale(typmod: int) -> tuple[int, int]:
    return divmod(typmod - 4, 1 << 16)
