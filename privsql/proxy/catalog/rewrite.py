"""Rewrites what only catalog queries use: system tables, object types, vectors and catalog functions."""

import re
from collections.abc import Mapping

from sqlglot import exp

from privsql.errors import ProgrammingError
from privsql.proxy.catalog.functions import OBJECT_TYPES, Function
from privsql.proxy.catalog.schemas import INFORMATION, SCHEMAS
from privsql.sql.parameters import literal
from privsql.sql.postgres.expressions import again
from privsql.sql.postgres.tokens import KEPT
from privsql.trees import Expr, bare, call, cast, function_name, named, select

PREFIX = "catalog_"
"""Before the name of each function that the catalog defines, since DuckDB has its own of many."""

_VECTORS = re.compile("ind(key|option|class|collation)$")
"""Arrays that count from 0. pgJDBC renames one, keeping the end of its name."""
_PRIVILEGE = re.compile(r"has_\w+_privilege")
_BARE_WORDS = ("user", "current_role")


def catalog_table(table: exp.Table) -> str | None:
    name = INFORMATION + table.name if f"{table.db}." == INFORMATION else table.name
    name = function_name(table.this) or name
    return name if name in SCHEMAS and table.db != "public" else None


def called(node: Expr) -> str:
    """The name of the function that a node calls, if it does."""
    if isinstance(node, exp.Column) and node.name in _BARE_WORDS and not (node.table or node.this.quoted):
        return node.name
    name = function_name(node)
    return "may" if _PRIVILEGE.fullmatch(name) else "version" if name == "current_version" else name


def object_type(node: Expr | None) -> str | None:
    """For a cast to regclass or the like, or a call that gives one."""
    name = (
        _target(node) if isinstance(node, exp.Cast) else function_name(node or exp.Null()).removeprefix("to_")
    )
    return name if name in OBJECT_TYPES else None


def _target(node: exp.Cast) -> str:
    to = node.to
    return (to.text("kind") or str(getattr(to.this, "name", to.this))).lower()


def rewrite(tree: exp.Query, constants: Mapping[str, object], functions: Mapping[str, Function]) -> None:
    for node in list(tree.walk()):
        # Noted now, since by the time of its parent's turn a node has been replaced.
        if (object_type(node) or is_vector(node)) and _is_shown(node, tree):
            node.meta["shown"] = True
    for node in reversed(list(tree.walk())):
        parent, key, index = node.parent, node.arg_key, node.index
        kind, shown = object_type(node), node.meta.get("shown")
        new = _rewritten(node, constants, functions)
        if shown:
            new = call(f"{PREFIX}{kind}_name", new) if kind else call("array_to_string", new, literal(" "))
        if new is not node and parent is not None and key is not None:
            parent.set(key, new, index)


def is_vector(node: Expr) -> bool:
    return isinstance(node, exp.Column) and bool(_VECTORS.search(node.name))


def _is_shown(node: Expr, tree: exp.Query) -> bool:
    """Whether its text is wanted: it is cast to text, or is a column of the result."""
    parent = node.parent
    while isinstance(parent, exp.Paren):
        parent = parent.parent
    if isinstance(parent, exp.Cast):
        return _target(parent) in ("text", "varchar", "name")
    return isinstance(parent, exp.Alias) and not parent.find_ancestor(exp.Subquery, exp.CTE, exp.Func)


def _rewritten(node: Expr, constants: Mapping[str, object], functions: Mapping[str, Function]) -> Expr:
    name = called(node)
    if isinstance(node, exp.Table):
        return _table(node)
    if name and isinstance(node.parent, exp.Table) and not node.parent.alias and name not in SCHEMAS:
        node.parent.set("alias", exp.TableAlias(this=exp.to_identifier(name)))
    if isinstance(node, exp.Cast):
        return _cast(node)
    if isinstance(node, exp.Bracket) and is_vector(bare(node.this)) and len(node.expressions) == 1:
        place = exp.Add(this=exp.Paren(this=node.expressions[0]), expression=literal(1))
        node.set("expressions", [place])
    elif isinstance(node, exp.Dot) and node.this.name == "information_schema":
        inner: Expr = node.expression
        return inner
    elif isinstance(node, exp.Column) and node.db == "information_schema":
        node.set("db", None)
    elif name in constants:
        value = constants[name]
        return cast(exp.Null(), "VARCHAR") if value is None else exp.Paren(this=literal(value))
    elif name in functions:
        return _call(name, list(node.iter_expressions())[-1 if name == "may" else 0 :], functions[name])
    elif isinstance(node, exp.Anonymous):
        return _built_in(node)
    return node


def _table(table: exp.Table) -> Expr:
    alias = table.args.get("alias")
    if name := catalog_table(table):
        table.set("alias", alias or exp.TableAlias(this=exp.to_identifier(name.removeprefix(INFORMATION))))
        table.set("this", exp.to_identifier(name, quoted=True))
        table.set("db", None)
        table.set("catalog", None)
    elif isinstance(table.this, exp.StringToArray | exp.Paren) and alias:
        # A function of one value is a table of one row.
        return exp.Subquery(this=select([named(table.this, alias.name)]), alias=alias)
    return table


def _cast(node: exp.Cast) -> Expr:
    if kind := object_type(node):
        return call(PREFIX + kind, cast(node.this, "VARCHAR"))
    for to in list(node.to.find_all(exp.DataType)):
        if isinstance(to, exp.ObjectIdentifier) and to.name.lower() == "oid":
            to.replace(exp.DataType(this=exp.DType.UINT))
    return node


def _call(name: str, arguments: list[Expr], function: Function) -> Expr:
    if not arguments:
        raise ProgrammingError(f"{name}() needs an argument.")
    padded = [*arguments, *(exp.Null() for _ in function.parameters)]
    return call(PREFIX + name, *map(cast, padded, function.parameters))


def _built_in(node: exp.Anonymous) -> Expr:
    match function_name(node).removeprefix(KEPT), node.expressions:
        case "array_lower", [array, _]:
            return call("sign", _last_place(array, vector_offset=0)) if not is_vector(array) else literal(0)
        case "array_upper", [array, _]:
            return _last_place(array, vector_offset=-1)
        case "_pg_expandarray", [array]:
            places = call("generate_subscripts", again(array), literal(1))
            fields = {"x": call("unnest", array), "n": cast(places, "INTEGER")}
            return exp.Struct(
                expressions=[exp.PropertyEQ(this=literal(k), expression=v) for k, v in fields.items()]
            )
        case "json_build_object", arguments:
            return call("json_object", *(exp.Paren(this=argument) for argument in arguments))
        case "pg_partition_ancestors", [_]:
            return call("unnest", cast(exp.Array(), "UINTEGER[]"))
        case "format", [form, *values] if form.is_string:
            quoting = {"%I": "quote_ident", "%L": "quote_literal"}
            marks = [mark for mark in re.findall("%.", form.name) if mark != "%%"]
            values = [
                call(PREFIX + quoting[mark], cast(value, "VARCHAR")) if mark in quoting else value
                for mark, value in zip(marks, values, strict=False)
            ]
            plain = re.sub("%.", lambda mark: "%s" if mark[0] in quoting else mark[0], form.name)
            node.set("expressions", [literal(plain), *values])
    return node


def _last_place(array: Expr, vector_offset: int) -> Expr:
    size = cast(call("nullif", call("len", array), literal(0)), "INTEGER")
    return exp.Paren(this=exp.Add(this=size, expression=literal(vector_offset))) if is_vector(array) else size
