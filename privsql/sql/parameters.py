"""Python values as SQL constants."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

import numpy as np
from sqlglot import exp

from privsql.errors import ProgrammingError
from privsql.sql.types import constant
from privsql.trees import Expr, call


@dataclass(frozen=True)
class Interval:
    """As SQL spells it. Unlike a timedelta, it can hold months."""

    text: str


def literal(value: object) -> Expr:
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]")
    if isinstance(value, np.generic):
        value = value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value.item()
    match value:
        case None:
            return exp.Null()
        case bool():
            return exp.Boolean(this=value)
        case float():
            return constant(repr(value), "DOUBLE")
        case int() | Decimal() if not Decimal(value).is_finite() or abs(Decimal(value).adjusted()) > 38:
            return constant(f"{Decimal(value):.20e}", "DOUBLE")
        case int() | Decimal():
            number = exp.Literal(this=f"{Decimal(value).copy_abs():f}", is_string=False)
            return exp.Paren(this=exp.Neg(this=number)) if value < 0 else number
        case str() if "\0" not in value:
            return exp.Literal.string(value)
        case dt.datetime() if value != value:  # pandas' NaT
            return constant(None, "TIMESTAMP")
        case dt.datetime():
            return constant(value.isoformat(" "), "TIMESTAMP WITH TIME ZONE" if value.tzinfo else "TIMESTAMP")
        case dt.date():
            return constant(value.isoformat(), "DATE")
        case dt.time() if not value.tzinfo:
            return constant(value.isoformat(), "TIME")
        case dt.timedelta():
            micros = value.seconds * 10**6 + value.microseconds
            return constant(f"{value.days} days {micros} microseconds", "INTERVAL")
        case Interval(text):
            return exp.Cast(this=literal(text), to=exp.DataType.build("INTERVAL"))
        case UUID():
            return constant(str(value), "UUID")
        case bytes():
            return call("unhex", exp.Literal.string(value.hex()))
        case list() | tuple():
            return exp.Array(expressions=[literal(item) for item in value])
    what = "text with a NUL character" if isinstance(value, str) else f"a {type(value).__name__}"
    raise ProgrammingError(
        f"A parameter cannot be {what}. Pass numbers, text, dates, times without a zone, or None."
    )


def bind_parameters(tree: Expr, values: Sequence[object]) -> None:
    """Put the values in place of $1, $2 and so on."""
    marks = list(tree.find_all(exp.Placeholder, exp.Parameter))
    if not all(mark.name.isdecimal() and int(mark.name[:9]) > 0 for mark in marks):
        raise ProgrammingError("Parameters are written ? and passed as a list, not by name.")
    wanted = max((int(mark.name[:9]) for mark in marks), default=0)
    if wanted != len(values):
        raise ProgrammingError(f"The query has {wanted} parameter(s), but {len(values)} were given.")
    for mark in marks:
        value = literal(values[int(mark.name) - 1])
        if isinstance(mark.parent, exp.In) and mark.arg_key == "field" and isinstance(value, exp.Array):
            test = mark.parent
            test.set("field", None)
            test.set("expressions", value.expressions)
            if not value.expressions:
                test.replace(exp.false())
        else:
            mark.replace(value)
