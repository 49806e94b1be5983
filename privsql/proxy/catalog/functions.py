"""PostgreSQL's functions about its catalog and the session."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from importlib.metadata import version
from typing import Any

from privsql.errors import ProgrammingError
from privsql.proxy.catalog import model
from privsql.proxy.catalog.model import Relation, quoted
from privsql.proxy.types import BY_OID, TYPES

OBJECT_TYPES = ("regclass", "regtype", "regnamespace", "regproc", "regrole")

_TEXT, _OID, _INTEGER = "VARCHAR", "UINTEGER", "BIGINT"
_BUILT_IN_SETTINGS = {
    "max_index_keys": "32",
    "max_identifier_length": "63",
    "default_table_access_method": "heap",
    "jit": "off",
}


@dataclass(frozen=True)
class Function:
    compute: Callable[..., object]
    parameters: Sequence[str]
    """A call may leave out the last ones, which are then NULL. Further arguments are ignored."""
    result: str = _TEXT


def all_settings(settings: Mapping[str, str]) -> dict[str, str]:
    return _BUILT_IN_SETTINGS | dict(settings)


def constants(analyst: str, database: str, settings: Mapping[str, str]) -> dict[str, object]:
    """The functions whose result is the same for any arguments."""
    server = settings.get("server_version", "15.0").split()[0]
    unknown = """pg_advisory_unlock_all
        pg_get_expr pg_get_viewdef pg_get_serial_sequence pg_get_statisticsobjdef_columns pg_get_partkeydef
        pg_get_triggerdef pg_get_ruledef pg_get_function_result pg_get_function_arguments shobj_description
        pg_tablespace_location inet_server_addr inet_client_addr"""
    sizes = "pg_table_size pg_relation_size pg_total_relation_size pg_indexes_size pg_database_size pg_size_pretty"
    kinds = ("table", "type", "function", "collation", "opclass")
    return {
        "version": f"PostgreSQL {server} (privsql {version('privsql')})",
        **dict.fromkeys(("current_user", "session_user", "current_role", "user"), analyst),
        **dict.fromkeys(("current_database", "current_catalog"), database),
        **dict.fromkeys((*unknown.split(), *sizes.split())),
        **dict.fromkeys((f"pg_{kind}_is_visible" for kind in kinds), True),
        **dict.fromkeys(
            ("pg_relation_is_publishable", "pg_is_in_recovery", "pg_is_other_temp_schema"), False
        ),
        **dict.fromkeys(("pg_terminate_backend", "pg_cancel_backend", "pg_has_role"), False),
        **dict.fromkeys(("pg_encoding_to_char", "pg_client_encoding", "getdatabaseencoding"), "UTF8"),
        **dict.fromkeys(("pg_backend_pid", "pg_my_temp_schema"), 0),
        "current_schema": "public",
    }


def functions(
    relations: Sequence[Relation], analyst: str, settings: Mapping[str, str]
) -> dict[str, Function]:
    keys = {key.oid: key for relation in relations for key in relation.keys}
    indexes = {r.primary_key.index: (r, r.primary_key) for r in relations if r.primary_key}
    comments = {(r.oid, column.number): column.comment for r in relations for column in r.columns}
    comments |= {(relation.oid, 0): relation.comment for relation in relations}
    roles = {model.OWNER: model.OWNER_NAME, model.ANALYST: analyst}

    def index_definition(oid: int, column: int | None) -> str | None:
        if oid not in indexes:
            return None
        relation, key = indexes[oid]
        names = {number: quoted(attribute.name) for number, attribute in enumerate(key.columns, 1)}
        return names.get(column, "") if column else model.index_definition(relation, key)

    def current_setting(name: str, missing_ok: bool | None) -> str | None:
        value = all_settings(settings).get(name.lower())
        if value is None and not missing_ok:
            raise ProgrammingError(f"There is no setting named {name[:60]}. SHOW ALL lists them.")
        return value

    def set_config(name: str, value: str) -> str:
        if current_setting(name, True) != value:
            raise ProgrammingError("set_config() changes nothing here. Use SET name = value.")
        return value

    classes = {r.oid: r.name for r in relations} | {oid: key.name for oid, (_, key) in indexes.items()}
    objects = {
        "regclass": classes | {oid: name for name, oid in model.SYSTEM_CLASSES.items()},
        "regtype": {type_.oid: type_.name for type_ in TYPES},
        "regnamespace": model.NAMESPACES,
        "regproc": {oid: name for name, oid in model.PROCEDURES.items()},
        "regrole": roles,
    }
    found = {
        "format_type": Function(_format_type, [_OID, _INTEGER]),
        "pg_get_userbyid": Function(lambda oid: roles.get(oid), [_OID]),
        "pg_get_constraintdef": Function(
            lambda oid: model.key_definition(keys[oid]) if oid in keys else None, [_OID]
        ),
        "pg_get_indexdef": Function(index_definition, [_OID, _INTEGER]),
        "obj_description": Function(lambda oid: comments.get((oid, 0)), [_OID]),
        "col_description": Function(
            lambda oid, number: comments.get((oid, number)) or None, [_OID, _INTEGER]
        ),
        "current_setting": Function(current_setting, [_TEXT, "BOOLEAN"]),
        "set_config": Function(set_config, [_TEXT, _TEXT]),
        "current_schemas": Function(
            lambda implicit: ["pg_catalog"] * implicit + ["public"], ["BOOLEAN"], "VARCHAR[]"
        ),
        "quote_ident": Function(quoted, [_TEXT]),
        "quote_literal": Function(lambda text: "'" + text.replace("'", "''") + "'", [_TEXT]),
        "parse_ident": Function(_parts, [_TEXT], "VARCHAR[]"),
        "may": Function(_may, [_TEXT], "BOOLEAN"),
    }
    for kind, names in objects.items():
        found |= _object_functions(kind, names)
    return found


def strict(function: Function) -> Callable[..., object]:
    """NULL if the first argument is."""

    @wraps(function.compute)
    def call(*arguments: Any) -> object:
        return None if arguments[0] is None else function.compute(*arguments)

    return call


def _object_functions(kind: str, names: Mapping[int, str]) -> dict[str, Function]:
    """A value of a type such as regclass is held as its oid."""
    oids = {name: oid for oid, name in names.items()}

    def find(text: str) -> int | None:
        if kind == "regtype" and (spelt := [type_.oid for type_ in TYPES if type_.sql_name == text.lower()]):
            return spelt[0]
        *schemas, name = _parts(text) or [""]
        return oids.get(name) if set(schemas[-1:]) <= {"public", "pg_catalog"} else None

    def read(text: str) -> int:
        if (oid := int(text) if re.fullmatch("[0-9]{1,9}", text) else find(text)) is None:
            raise ProgrammingError(f"{text[:60]} does not exist as a {kind}. to_{kind}() gives NULL instead.")
        return oid

    def spell(oid: int) -> str:
        if oid not in names:
            return str(oid) if oid else "-"
        return BY_OID[oid].sql_name if kind == "regtype" else quoted(names[oid])

    return {
        f"to_{kind}": Function(find, [_TEXT], _OID),
        kind: Function(read, [_TEXT], _OID),
        f"{kind}_name": Function(spell, [_OID]),
    }


def _format_type(oid: int, typmod: int | None) -> str:
    if oid not in BY_OID:
        return "???" if oid else "-"
    name = BY_OID[oid].sql_name
    if typmod is None or typmod < 4:
        return name
    return name.replace("numeric", "numeric({},{})".format(*model.precision_and_scale(typmod)))


def _parts(text: str) -> list[str]:
    """Of a dotted name."""
    found = re.findall(r'"((?:[^"]|"")*+)"|([^\s."]+)', text)
    return [in_quotes.replace('""', '"') or plain.lower() for in_quotes, plain in found]


def _may(privileges: str) -> bool:
    return any(
        word.strip() in ("select", "usage", "connect", "execute") for word in privileges.lower().split(",")
    )
