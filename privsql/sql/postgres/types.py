"""The type that PostgreSQL gives an expression, as far as its meaning or a client depends on it.

None is a type that is not known here, and DuckDB's own rules then apply.
"""

from collections.abc import Iterable

from sqlglot import exp

from privsql.sql.postgres.tokens import KEPT
from privsql.trees import Expr, bare, function_name

INTEGERS = ("SMALLINT", "INTEGER", "BIGINT")
EXACT = "DECIMAL"
"""A `numeric` that DuckDB holds as a decimal or an integer."""
INEXACT = "numeric"
"""A `numeric` that DuckDB holds as a DOUBLE, such as a quotient or an average."""
FLOATS = ("FLOAT", "DOUBLE")
NUMBERS = (*INTEGERS, EXACT, INEXACT, *FLOATS)
"""From narrow to wide."""

_STORED = {
    **{"TINYINT": "SMALLINT", "UTINYINT": "SMALLINT", "USMALLINT": "INTEGER", "UINTEGER": "BIGINT"},
    **{"UBIGINT": EXACT, "HUGEINT": EXACT, "INT": "INTEGER", "TEXT": "VARCHAR", "CHAR": "VARCHAR"},
    **{"TIMESTAMPTZ": "TIMESTAMP WITH TIME ZONE"},
}
_FIXED = {
    name: type_
    for type_, names in {
        "INTEGER": "length str_position ascii ntile width_bucket array_size grouping bit_length octet_length",
        "BIGINT": "count row_number rank dense_rank regr_count",
        "DOUBLE": """percent_rank cume_dist corr covar_pop covar_samp regr_slope regr_intercept regr_r2 pi rand
            regr_avgx regr_avgy regr_sxx regr_sxy regr_syy sin cos tan asin acos atan atan2 degrees radians cbrt
            margin estimate""",
        "VARCHAR": f"lower upper trim substring left right concat concat_ws replace split_part {KEPT}to_char",
        "DATE": f"current_date date date_from_parts {KEPT}to_date",
        "TIMESTAMP WITH TIME ZONE": f"current_timestamp {KEPT}to_timestamp",
        "INTERVAL": "age",
        EXACT: f"{KEPT}div",
    }.items()
    for name in names.split()
}
_AS_ARGUMENT = (
    *(
        exp.Paren,
        exp.Neg,
        exp.Alias,
        exp.Abs,
        exp.Min,
        exp.Max,
        exp.Window,
        exp.Filter,
        exp.Order,
        exp.Ordered,
    ),
    *(exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue, exp.Nullif, exp.Subquery),
)
_MOMENTS = (exp.Avg, exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop)
ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
WHOLE_FIELDS = {
    *("millennium", "century", "decade", "year", "isoyear", "quarter", "month", "week", "day"),
    *("doy", "dow", "isodow", "hour", "minute"),
}


def type_of(node: Expr | None) -> str | None:
    """What was recorded for a node that has been translated."""
    type_: str | None = None if node is None else node.meta.get("type")
    return type_


def stored(type_: str) -> str:
    """For a type as DuckDB or sqlglot spells it."""
    return EXACT if type_.startswith("DECIMAL") else _STORED.get(type_, type_)


def widest(types: Iterable[str | None]) -> str | None:
    found = set(types)
    if found and found <= set(NUMBERS):
        return max(map(str, found), key=NUMBERS.index)
    return found.pop() if len(found) == 1 else None


def common(nodes: Iterable[Expr | None]) -> str | None:
    """A NULL or a quoted literal takes the type of the others."""
    return widest(type_of(node) for node in nodes if node and not adapts(node))


def adapts(node: Expr) -> bool:
    node = bare(node.unalias())
    return isinstance(node, exp.Null) or node.is_string


def infer(node: Expr) -> str | None:
    """For a node other than a column or a query, whose children have their types."""
    inner = type_of(node.this) if isinstance(node.this, Expr) else None
    match node:
        case exp.Literal():
            return "VARCHAR" if node.is_string else _number(node.name)
        case exp.Cast():
            return _cast(node, inner)
        case exp.Distinct():
            return common(node.expressions)
        case exp.Case():
            return common([*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")])
        case exp.Coalesce() | exp.Greatest() | exp.Least() | exp.BitwiseAnd() | exp.BitwiseOr():
            return common(node.iter_expressions())
        case exp.Sum():
            return {"SMALLINT": "BIGINT", "INTEGER": "BIGINT", "BIGINT": EXACT}.get(inner or "", inner)
        case exp.Round() | exp.Trunc() if node.args.get("decimals"):
            return EXACT if inner == EXACT or node.args["decimals"].is_int else INEXACT
        case exp.Round() | exp.Trunc() | exp.Floor() | exp.Ceil() | exp.Sign():
            return inner if inner in (EXACT, INEXACT, None) else "DOUBLE"
        case exp.Pow() | exp.Sqrt() | exp.Exp() | exp.Ln() | exp.Log():
            return INEXACT if common(node.iter_expressions()) in (EXACT, INEXACT) else "DOUBLE"
        case exp.Extract():
            whole = node.name.lower().removesuffix("s") in WHOLE_FIELDS
            return "DOUBLE" if node.args.get("date_part") else EXACT if whole else INEXACT
        case exp.WithinGroup():
            ordered = common(node.expression.expressions)
            return "DOUBLE" if ordered in NUMBERS and isinstance(node.this, exp.PercentileCont) else ordered
        case exp.GenerateSeries():
            return common([node.args.get("start"), node.args.get("end")])
        case exp.Interval() | exp.MakeInterval():
            return "INTERVAL"
        case exp.Boolean() | exp.Predicate() | exp.Connector() | exp.Not():
            return "BOOLEAN"
    if isinstance(node, ARITHMETIC):
        return _arithmetic(node)
    if isinstance(node, _MOMENTS):
        return "DOUBLE" if inner in FLOATS else INEXACT if inner in NUMBERS else inner
    return inner if isinstance(node, _AS_ARGUMENT) else _FIXED.get(function_name(node))


def _number(text: str) -> str:
    if "e" in text.lower() or len(text) > 38:
        return INEXACT
    if not text.isdigit():
        return EXACT
    return "INTEGER" if int(text) < 2**31 else "BIGINT" if int(text) < 2**63 else EXACT


def _cast(node: exp.Cast, inner: str | None) -> str | None:
    if not isinstance(node.to.this, exp.DType) or node.to.this is exp.DType.ARRAY:
        return None
    if node.to.this is exp.DType.DECIMAL and not node.to.expressions:
        return EXACT if inner in (*INTEGERS, EXACT) or is_decimal_text(node.this) else INEXACT
    return stored(node.to.this.name)


def is_decimal_text(node: Expr) -> bool:
    return (
        node.is_string
        and len(node.name) <= 38
        and node.name.removeprefix("-").replace(".", "", 1).isdecimal()
    )


def _arithmetic(node: Expr) -> str | None:
    sides = type_of(node.this), type_of(node.expression)
    if sides == ("DATE", "DATE") or (
        sides[0] == "DATE" and isinstance(node, exp.Sub) and node.expression.is_string
    ):
        return "INTEGER"
    if "DATE" in sides and set(sides) & set(INTEGERS):
        return "DATE"
    if "INTERVAL" in sides and isinstance(node, exp.Mul | exp.Div):
        return "INTERVAL"
    type_ = common([node.this, node.expression])
    if type_ == "FLOAT" and set(sides) != {"FLOAT"}:
        return "DOUBLE"
    if type_ == EXACT and isinstance(node, exp.Div):
        return INEXACT
    return type_ if type_ in NUMBERS else None
