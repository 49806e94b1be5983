"""The types of the parameters that a client leaves to the server, judged by where each one stands."""

from collections.abc import Mapping
from contextlib import suppress

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.tokenizer_core import TokenType

from privsql.engines.protocol import Schema
from privsql.errors import ProgrammingError
from privsql.proxy.types import BY_NAME, PgType, pg_type
from privsql.sql import limits
from privsql.sql.parse import sqlglot_errors
from privsql.sql.postgres import plain_tokens
from privsql.trees import Expr

MAX_PARAMETERS = 65_535

_TEXT = BY_NAME["text"]
_WHOLE_ARGUMENTS = {"start", "length", "decimals", "offset", "times", "part_index"}
_CONDITIONS = (exp.Where, exp.Having, exp.Connector, exp.Not)
_ALIKE = (exp.Binary, exp.Between, exp.In, exp.Coalesce, exp.Greatest, exp.Least, exp.Nullif)


def infer_types(sql: str, schemas: Mapping[str, Schema]) -> tuple[int, ...]:
    """An oid for each of $1, $2 and so on. Where nothing says otherwise it is text, as in PostgreSQL."""
    if "$" not in sql:
        return ()
    limits.check_text(sql)
    with sqlglot_errors():
        tokens = sqlglot.tokenize(sql, "postgres")
        limits.check_tokens(tokens)
        if tokens and tokens[0].text.upper() == "EXPLAIN":
            return infer_types(tokens[1].text, schemas) if len(tokens) == 2 else ()
        tokens = plain_tokens([token for token in tokens if token.token_type is not TokenType.SEMICOLON])
        parser = sqlglot.Dialect.get_or_raise("postgres").parser(max_nodes=2000 + 10 * len(tokens))
        tree = limits.with_enough_stack(tokens, lambda: parser.parse(tokens, sql))[0]
    if tree is None:
        return ()
    limits.check_tree(tree)
    count = max((number for number, _ in _marks(tree)), default=0)
    if count > MAX_PARAMETERS:
        raise ProgrammingError(f"A statement can have at most {MAX_PARAMETERS:,} parameters.")
    # What cannot be resolved here, such as a catalog's column, is judged when the statement is described.
    with suppress(ProgrammingError), sqlglot_errors():
        tree = _typed(tree.copy(), schemas)
    found: dict[int, PgType] = {}
    for number, mark in _marks(tree):
        if number not in found and (type_ := _expected(mark)):
            found[number] = type_
    return tuple(found.get(number, _TEXT).oid for number in range(1, count + 1))


def _marks(tree: Expr) -> list[tuple[int, Expr]]:
    marks = tree.find_all(exp.Parameter, exp.Placeholder)
    return [(int(mark.name[:9]), mark) for mark in marks if mark.name.isdecimal()]


def _typed(tree: Expr, schemas: Mapping[str, Schema]) -> Expr:
    for node in tree.find_all(exp.Table, exp.Column):
        node.set("db", None)
    named = {table.name.lower() for table in tree.find_all(exp.Table)}
    schema: dict[str, object] = {name: dict(schemas[name]) for name in schemas if name.lower() in named}
    tree = qualify(tree, schema=schema, dialect="duckdb", validate_qualify_columns=False)
    return annotate_types(tree, schema=schema, dialect="duckdb")


def _expected(node: Expr) -> PgType | None:
    parent = node.parent
    if isinstance(parent, exp.Paren | exp.Neg):
        return _expected(parent)
    if isinstance(parent, exp.Cast):
        return _named(parent.to)
    if isinstance(parent, exp.Limit | exp.Offset | exp.Fetch):
        return BY_NAME["int8"]
    if isinstance(parent, exp.Any | exp.All):
        element = _expected(parent) or _TEXT
        return BY_NAME.get(f"_{element.name}")
    if isinstance(parent, _CONDITIONS):
        return BY_NAME["bool"]
    if isinstance(parent, exp.If) and isinstance(case := parent.parent, exp.Case):
        if node.arg_key == "this":
            return _type_of(case.this) if case.this else BY_NAME["bool"]
        return _outcome(case)
    if isinstance(parent, exp.Case) and node.arg_key == "default":
        return _outcome(parent)
    if isinstance(parent, exp.PercentileCont | exp.PercentileDisc | exp.Pow):
        return BY_NAME["float8"]
    if isinstance(parent, exp.Ntile) or node.arg_key in _WHOLE_ARGUMENTS or _counts_characters(node):
        return BY_NAME["int4"]
    if isinstance(parent, exp.GenerateSeries):
        return _type_of(parent.args["start"]) or BY_NAME["int4"]
    if isinstance(parent, _ALIKE) and not isinstance(parent, exp.DPipe):
        beside = next(filter(None, map(_type_of, parent.iter_expressions())), None)
        if beside and isinstance(parent, exp.Add) and beside.name.startswith(("date", "time")):
            return BY_NAME["int4" if beside.name == "date" else "interval"]
        if beside and isinstance(parent, exp.Mul | exp.Div) and beside.name == "interval":
            return BY_NAME["float8"]
        return beside
    return None


def _counts_characters(node: Expr) -> bool:
    return isinstance(node.parent, exp.Left | exp.Right | exp.Pad) and node.arg_key == "expression"


def _outcome(case: exp.Case) -> PgType | None:
    branches = [*(branch.args["true"] for branch in case.args["ifs"]), case.args.get("default")]
    return next(filter(None, map(_type_of, filter(None, branches))), None)


def _type_of(node: Expr) -> PgType | None:
    if isinstance(node, exp.Literal) and node.is_number and not node.is_int:
        return BY_NAME["numeric"]
    unknown = node.type is None or node.is_type(exp.DType.UNKNOWN, exp.DType.NULL)
    return None if unknown or not isinstance(node.type, exp.DataType) else _named(node.type)


def _named(type_: exp.DataType) -> PgType:
    if type_.is_type(exp.DType.ARRAY) and type_.expressions:
        return BY_NAME.get(f"_{_named(type_.expressions[0]).name}", _TEXT)
    written = type_.sql("duckdb").partition("(")[0].upper()
    names = {
        "INT": "int4",
        "UINTEGER": "oid",
        "INT128": "numeric",
        "DECIMAL": "numeric",
        "REAL": "float4",
        "TIMESTAMPNTZ": "timestamp",
    }
    return pg_type(names.get(written) or (written.lower() if written.lower() in BY_NAME else written))
