"""The rows of the catalog's tables. None of them depends on the data."""

# ruff: noqa: C408  (as keywords, the many column names are easier to read)

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from privsql.proxy.catalog import model
from privsql.proxy.catalog.model import (
    ANALYST,
    OWNER,
    OWNER_NAME,
    PG_CATALOG,
    PUBLIC,
    Attribute,
    Key,
    Relation,
)
from privsql.proxy.catalog.schemas import INFORMATION, SCHEMAS
from privsql.proxy.types import TYPES, PgType

Row = Mapping[str, object]
Entries = Iterator[tuple[str, Row]]
"""Rows, each with its table's name."""

_HEAP, _BTREE, _DEFAULT_COLLATION, _DEFAULT_TABLESPACE = 2, 403, 100, 1663
_CATEGORIES = {
    name: category
    for category, names in {
        "B": "bool",
        "N": "int2 int4 int8 oid float4 float8 numeric",
        "S": "name text bpchar varchar",
        "D": "date time timestamp timestamptz",
        "T": "interval",
    }.items()
    for name in names.split()
}
_BITS = {"int2": 16, "int4": 32, "int8": 64, "float4": 24, "float8": 53}


def all_rows(relations: Sequence[Relation], analyst: str, database: str) -> dict[str, list[Row]]:
    entries = [*_server(analyst, database)]
    for relation in relations:
        entries += _pg_catalog(relation, analyst)
        entries += [(INFORMATION + name, row) for name, row in _information(relation, analyst, database)]
    rows = defaultdict(list)
    for table, row in entries:
        rows[table].append(row)
    return rows


def as_arrow(table: str, rows: Sequence[Row]) -> pa.Table:
    """In pg_catalog, a flag or a number that a row leaves out is false or 0."""
    zeros = {"BOOLEAN": False, "SMALLINT": 0, "INTEGER": 0, "UINTEGER": 0}
    defaults = {} if table.startswith(INFORMATION) else zeros
    return pa.table(
        {name: [row.get(name, defaults.get(type_)) for row in rows] for name, type_ in SCHEMAS[table].items()}
    )


def _server(analyst: str, database: str) -> Entries:
    for oid, name in model.NAMESPACES.items():
        yield "pg_namespace", dict(oid=oid, nspname=name, nspowner=OWNER)
        yield INFORMATION + "schemata", dict(catalog_name=database, schema_name=name, schema_owner=OWNER_NAME)
    yield INFORMATION + "character_sets", dict(character_set_name="UTF8", character_repertoire="UCS")
    locale = dict(encoding=6, datlocprovider="c", datcollate="C", datctype="C.UTF-8")
    access = dict(datdba=OWNER, datallowconn=True, datconnlimit=-1, dattablespace=_DEFAULT_TABLESPACE)
    yield "pg_database", dict(oid=5, datname=database, **locale, **access)
    for oid, name in ((OWNER, OWNER_NAME), (ANALYST, analyst)):
        yield (
            "pg_roles",
            dict(oid=oid, rolname=name, rolinherit=True, rolcanlogin=oid == ANALYST, rolconnlimit=-1),
        )
    yield "pg_user", dict(usename=analyst, usesysid=ANALYST)
    yield "pg_am", dict(oid=_HEAP, amname="heap", amtype="t")
    yield "pg_am", dict(oid=_BTREE, amname="btree", amtype="i")
    yield "pg_collation", dict(oid=_DEFAULT_COLLATION, collname="default", collnamespace=PG_CATALOG)
    yield "pg_tablespace", dict(oid=_DEFAULT_TABLESPACE, spcname="pg_default", spcowner=OWNER)
    for name, oid in model.PROCEDURES.items():
        yield "pg_proc", dict(oid=oid, proname=name, pronamespace=PG_CATALOG, proowner=OWNER, prokind="f")
    for word, reserved in model.keywords().items():
        yield "pg_get_keywords", dict(word=word, catcode="R" if reserved else "U")
    for type_ in TYPES:
        yield "pg_type", _type(type_)


def _type(type_: PgType) -> Row:
    return dict(
        oid=type_.oid,
        typname=type_.name,
        typnamespace=PG_CATALOG,
        typowner=OWNER,
        typlen=type_.length,
        typtype="b",
        typcategory="A" if type_.element else _CATEGORIES.get(type_.name, "U"),
        typisdefined=True,
        typdelim=",",
        typelem=type_.element.oid if type_.element else 0,
        typarray=type_.array_oid,
        typinput=model.PROCEDURES["array_in" if type_.element else "textin"],
        typreceive=model.PROCEDURES["array_recv" if type_.element else "textrecv"],
        typstorage=_storage(type_),
        typtypmod=-1,
        typcollation=_collation(type_),
    )


def _storage(type_: PgType) -> str:
    return "p" if type_.length > 0 else "x"


def _collation(type_: PgType) -> int:
    return _DEFAULT_COLLATION if _CATEGORIES.get((type_.element or type_).name) == "S" else 0


def _pg_catalog(relation: Relation, analyst: str) -> Entries:
    oid, primary = relation.oid, relation.primary_key
    may_read = f"{model.quoted(analyst)}=r/{OWNER_NAME}"
    # psql looks for foreign keys, in either direction, only where there are triggers.
    flags = dict(relhasindex=bool(primary), relhastriggers=bool(relation.keys), relacl=[may_read])
    yield from _class(oid, relation.name, relation.columns, dict(relkind="r", relam=_HEAP, **flags))
    names = dict(schemaname="public", tablename=relation.name)
    yield "pg_tables", dict(**names, tableowner=OWNER_NAME, hasindexes=bool(primary))
    for number, comment in enumerate([relation.comment, *(column.comment for column in relation.columns)]):
        if comment:
            about = dict(objoid=oid, classoid=model.SYSTEM_CLASSES["pg_class"], objsubid=number)
            yield "pg_description", dict(**about, description=comment)
    for key in relation.keys:
        yield "pg_constraint", _constraint(relation, key)
    if primary:
        size = len(primary.columns)
        yield from _class(primary.index, primary.name, primary.columns, dict(relkind="i", relam=_BTREE))
        index: dict[str, object] = dict(indexrelid=primary.index, indrelid=oid, indkey=_numbers(primary))
        index |= dict.fromkeys(("indnatts", "indnkeyatts"), size)
        index |= dict.fromkeys(("indcollation", "indclass", "indoption"), (0,) * size)
        index |= dict.fromkeys(
            ("indisunique", "indisprimary", "indimmediate", "indisvalid", "indisready"), True
        )
        yield "pg_index", index
        yield (
            "pg_indexes",
            dict(**names, indexname=primary.name, indexdef=model.index_definition(relation, primary)),
        )


def _class(oid: int, name: str, columns: Sequence[Attribute], particular: Row) -> Entries:
    # A reltuples of -1 says that the rows were never counted.
    fixed = dict(relnamespace=PUBLIC, relowner=OWNER, reltuples=-1, relpersistence="p", relreplident="d")
    yield (
        "pg_class",
        dict(oid=oid, relname=name, relnatts=len(columns), relispopulated=True, **fixed, **particular),
    )
    for number, column in enumerate(columns, 1):
        type_ = column.type
        row: dict[str, object] = dict(
            attrelid=oid, attname=column.name, attnum=number, attnotnull=column.not_null
        )
        row |= dict(
            atttypid=type_.oid, attlen=type_.length, atttypmod=type_.typmod, attndims=int(bool(type_.element))
        )
        row |= dict(
            attstorage=_storage(type_), attcollation=_collation(type_), attstattarget=-1, attislocal=True
        )
        yield "pg_attribute", row | dict.fromkeys(("attidentity", "attgenerated", "attcompression"), "")


def _numbers(key: Key) -> list[int]:
    return [column.number for column in key.columns]


def _constraint(relation: Relation, key: Key) -> Row:
    row: dict[str, object] = dict(oid=key.oid, conname=key.name, connamespace=PUBLIC, conrelid=relation.oid)
    row |= dict(conindid=key.index, conkey=_numbers(key), convalidated=True, conislocal=True)
    if not (key.parent and key.parent.primary_key):
        return row | dict(contype="p", confupdtype=" ", confdeltype=" ", confmatchtype=" ")
    row |= dict(contype="f", confrelid=key.parent.oid, confkey=_numbers(key.parent.primary_key))
    return row | dict(confupdtype="a", confdeltype="a", confmatchtype="s")


def _information(relation: Relation, analyst: str, database: str) -> Entries:
    def naming(what: str, name: str) -> dict[str, object]:
        return {f"{what}_catalog": database, f"{what}_schema": "public", f"{what}_name": name}

    table = naming("table", relation.name)
    yield "tables", dict(table, table_type="BASE TABLE", is_insertable_into="NO", is_typed="NO")
    for view in ("table_privileges", "role_table_grants"):
        yield (
            view,
            dict(table, grantor=OWNER_NAME, grantee=analyst, privilege_type="SELECT", is_grantable="NO"),
        )
    for column in relation.columns:
        yield "columns", dict(table, udt_catalog=database) | _column(column)
    for key in relation.keys:
        named = naming("constraint", key.name)
        kind = "FOREIGN KEY" if key.parent else "PRIMARY KEY"
        timing = dict(is_deferrable="NO", initially_deferred="NO", enforced="YES")
        yield "table_constraints", dict(named | table, constraint_type=kind, **timing)
        for number, column in enumerate(key.columns, 1):
            place = dict(
                ordinal_position=number, position_in_unique_constraint=number if key.parent else None
            )
            yield "key_column_usage", dict(named | table, column_name=column.name, **place)
        target = key.parent or relation
        assert target.primary_key
        for column in target.primary_key.columns:
            yield (
                "constraint_column_usage",
                dict(named | naming("table", target.name), column_name=column.name),
            )
        if key.parent:
            rules = dict(match_option="NONE", update_rule="NO ACTION", delete_rule="NO ACTION")
            yield (
                "referential_constraints",
                dict(named | naming("unique_constraint", target.primary_key.name), **rules),
            )


def _column(column: Attribute) -> dict[str, object]:
    type_ = column.type
    row: dict[str, object] = dict(column_name=column.name, ordinal_position=column.number)
    row |= dict(
        data_type="ARRAY" if type_.element else type_.sql_name, udt_schema="pg_catalog", udt_name=type_.name
    )
    row |= dict(is_nullable="NO" if column.not_null else "YES", dtd_identifier=str(column.number))
    row |= dict(is_identity="NO", is_generated="NEVER", is_updatable="NO")
    if type_.name in _BITS:
        scale = 0 if type_.name.startswith("int") else None
        row |= dict(numeric_precision=_BITS[type_.name], numeric_precision_radix=2, numeric_scale=scale)
    elif type_.name == "numeric" and type_.typmod > 0:
        precision, scale = model.precision_and_scale(type_.typmod)
        row |= dict(numeric_precision=precision, numeric_precision_radix=10, numeric_scale=scale)
    elif _CATEGORIES.get(type_.name) in ("D", "T"):
        row["datetime_precision"] = 0 if type_.name == "date" else 6
    return row
