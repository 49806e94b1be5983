"""What privsql needs to know about DuckDB's types, which it holds as DuckDB spells them."""

import re

from sqlglot import exp

from privsql.trees import NULL, Expr, cast, data_type

FLOATS = {"FLOAT", "DOUBLE"}
TIMESTAMPS = {"TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"}
INSTANTS = {"DATE", *TIMESTAMPS}
TEMPORAL = {*INSTANTS, "TIME", "INTERVAL"}
_INTEGER_DIGITS = {
    **{"TINYINT": 3, "SMALLINT": 5, "INTEGER": 10, "BIGINT": 19, "HUGEINT": 39},
    **{"UTINYINT": 3, "USMALLINT": 5, "UINTEGER": 10, "UBIGINT": 20},
}
INTEGERS = set(_INTEGER_DIGITS)


def digits(type_: str) -> tuple[int, int] | None:
    """The digits before and after the point of an integer or decimal type."""
    if match := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", type_):
        return int(match[1]) - int(match[2]), int(match[2])
    return (_INTEGER_DIGITS[type_], 0) if type_ in INTEGERS else None


def is_number(type_: str) -> bool:
    return type_ in FLOATS or digits(type_) is not None


def is_plain(type_: str) -> bool:
    """Whether private rows may be computed on in this type."""
    return is_number(type_) or type_ in TEMPORAL or type_ in {"VARCHAR", "BOOLEAN", "UUID", NULL}


def sums_exactly(type_: str) -> bool:
    """Whether a sum of these is the same in any order, and too far from overflow to reach it."""
    size = digits(type_)
    return size is not None and sum(size) <= 24


def comparable(one: str, other: str) -> bool:
    """Whether DuckDB compares the two types without a cast that could fail."""
    if one == other or NULL in (one, other) or {one, other} <= INTEGERS:
        return True
    a, b = digits(one), digits(other)
    if a and b:
        return max(a[0], b[0]) + max(a[1], b[1]) <= 38
    return is_number(one) and is_number(other)


def constant(text: str | None, type_: str) -> Expr:
    """The value that DuckDB spells `text` in this type."""
    if text is not None and type_ == "VARCHAR":
        return exp.Cast(this=exp.Literal.string(text), to=data_type(type_))
    return (
        exp.Null() if type_ == NULL else cast(exp.Null() if text is None else exp.Literal.string(text), type_)
    )
