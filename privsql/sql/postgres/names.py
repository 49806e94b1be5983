"""The names that PostgreSQL gives to a query's columns."""

import string

from sqlglot import exp

from privsql.trees import Expr, function_name, named

NAMELESS = "?column?"

_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_WRAPPERS = (exp.Paren, exp.Window, exp.Filter, exp.WithinGroup, exp.Collate, exp.Bracket, exp.Subquery)
_OPERATORS = (exp.Binary, exp.Unary, exp.Predicate, exp.Sqrt, exp.Cbrt, exp.StartsWith, exp.TryCast)
_SYNTAX: dict[type, str] = {
    exp.StrPosition: "position",
    exp.GroupConcat: "string_agg",
    exp.AtTimeZone: "timezone",
    exp.Exists: "exists",
    exp.Tuple: "row",
    exp.Explode: "unnest",
}
_TYPES = {
    **{"SMALLINT": "int2", "INT": "int4", "BIGINT": "int8", "FLOAT": "float4", "DOUBLE": "float8"},
    **{"DECIMAL": "numeric", "BOOLEAN": "bool", "CHAR": "bpchar", "VARBINARY": "bytea"},
}


def name_items(tree: exp.Query, text: str) -> None:
    """Folds the case of names, and gives each computed item its name as an alias, marked `implied`.

    This comes first, while the tree still shows how the query was written.
    """
    for identifier in tree.find_all(exp.Identifier):
        if not identifier.quoted:
            identifier.set("this", identifier.name.translate(_FOLD))
    for bracket in list(tree.find_all(exp.Bracket)):
        # sqlglot counts from 0 wherever it sees an integer, and it would see others once they are translated.
        bracket.set(
            "expressions", exp.apply_index_offset(bracket.this, bracket.expressions, 1, dialect="postgres")
        )
        bracket.set("offset", 1)
    for query in list(tree.find_all(exp.Select)):
        query.set("expressions", [_named(item, text) for item in query.expressions])


def _named(item: Expr, text: str) -> Expr:
    if isinstance(item, exp.Alias | exp.Star) or (isinstance(item, exp.Column) and item.is_star):
        return item
    alias = named(item, _name(item, text) or _weak_name(item))
    alias.meta["implied"] = True
    return alias


def _name(node: Expr | None, text: str) -> str | None:
    """The name of a column or function, which shows through a cast or an ELSE."""
    if node is None or isinstance(node, exp.Star):
        return None
    if type(node) is exp.Cast or isinstance(node, _WRAPPERS):
        return _name(node.this, text)
    if isinstance(node, exp.Query):
        return _named(node.selects[0].copy(), text).alias if node.selects else None
    if isinstance(node, exp.Case):
        return _name(node.args.get("default"), text)
    if isinstance(node, exp.Dot):
        return _name(node.expression, text)
    if isinstance(node, exp.Column | exp.Identifier):
        return node.name
    if isinstance(node, exp.Func | exp.Mod) and "start" in node.meta:
        return text[node.meta["start"] : node.meta["end"] + 1].strip('"').lower()
    if isinstance(node, exp.Trim):
        return {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position").upper(), "btrim")
    if node.args.get("date_part"):
        return "date_part"
    return _SYNTAX.get(type(node)) or (None if isinstance(node, _OPERATORS) else function_name(node))


def _weak_name(node: Expr) -> str:
    while isinstance(node, exp.Paren):
        node = node.this
    if type(node) is exp.Cast:
        type_ = node.to.expressions[0] if node.to.this is exp.DType.ARRAY else node.to
        name = type_.text("kind") or str(getattr(type_.this, "name", type_.this))
        return _TYPES.get(name, name.lower())
    return node.key if isinstance(node, exp.Case | exp.Interval) else NAMELESS
