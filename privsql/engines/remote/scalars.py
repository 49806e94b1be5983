"""Constants, casts and arithmetic: DuckDB's types and results, with NULL where it would have failed."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from privsql.engines.remote import binder
from privsql.engines.remote.values import (
    INTEGER_BITS,
    LARGEST,
    Dialect,
    Unsupported,
    Value,
    digits,
    escaped,
    family,
    limit,
    of_type,
)
from privsql.trees import NULL

EXACT = ("int", "decimal")
NUMBERS = (*EXACT, "float")
MONTHS = "MONTHS"
"""Stands for the SQL of an interval with months in it. Those have no fixed length, and can only be added."""

_SLACK = 1 + 1e-9
"""Covers the rounding of the bounds themselves."""
_NUMBER = r"^ *[+-]?([0-9]{1,40}[.]?[0-9]{0,40}|[.][0-9]{1,40})([eE][+-]?[0-9]{1,2})? *$"


def constant(dialect: Dialect, written: str) -> Value:
    """From DuckDB's SQL for it."""
    type_, text = binder.evaluate(written)
    if text is not None and family(type_) in ("date", "timestamp"):
        if not re.match(r"\d{4}-\d\d-\d\d(?! \(BC)", text):
            raise Unsupported(f"the date {text}")
    elif text is not None and type_ == "INTERVAL":
        if re.search("year|month", text):
            return Value(MONTHS, type_, constant=text, written=written)
        text = binder.evaluate(f"epoch_us({written})")[1]
    elif text is not None and type_ == "FLOAT":
        text = binder.evaluate(f"CAST({written} AS DOUBLE)")[1]
    return literal(dialect, text, type_, written)


def literal(dialect: Dialect, text: str | None, type_: str, written: str | None = None) -> Value:
    if text is None:
        return replace(of_type(f"CAST(NULL AS {dialect.type(type_)})", type_), most=0, written=written)
    if type_ == "VARCHAR":
        value = of_type(dialect.text(text), type_)
    else:
        spelt = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN", "-nan": "NaN"}.get(text, text)
        if family(type_) in EXACT and abs(Decimal(text)) >= 10**38:
            raise Unsupported(f"the number {text}")
        value = of_type(f"CAST('{escaped(spelt)}' AS {dialect.type(type_)})", type_)
    if family(type_) in NUMBERS:
        size = abs(float(text)) if math.isfinite(float(text)) else 0
        value = replace(value, most=size, least=size or 1)
    return replace(value, constant=text, written=written)


def cast(dialect: Dialect, value: Value, type_: str, lenient: bool = False) -> Value:
    """With `lenient`, a text need not be spelt as DuckDB would spell it."""
    if value.type == type_:
        return value
    if value.written is not None or value.type == NULL:
        return constant(dialect, f"TRY_CAST({value.written or 'NULL'} AS {type_})")
    kind, target = value.family, dialect.type(type_)
    sizes = {"most": value.most, "least": value.least}
    match kind, family(type_):
        case "boolean", "int" | "decimal" | "float":
            return cast(dialect, dialect.fill("CAST({0} AS integer)", "INTEGER", value, most=1), type_)
        case "int" | "decimal" | "float", "boolean":
            return dialect.fill("{0} <> 0", type_, value)
        case "int" | "decimal", "int" | "decimal":
            scale = digits(type_)[1]
            if digits(value.type)[1] > scale:
                value = dialect.fill("round({0}, {1})", value.type, value, str(scale), most=value.most + 1)
            return fit(dialect, value, type_)
        case "int" | "decimal" | "float", "float":
            wide = dialect.convert(value, "DOUBLE", **sizes)
            return wide if type_ == "DOUBLE" else dialect.form("to float", type_, wide)
        case "float", "int" if type_ in INTEGER_BITS:
            return fit(dialect, dialect.form("rint", "DOUBLE", value, most=value.most + 1), type_)
        case "float", "decimal" if scale := digits(type_)[1]:
            # DuckDB scales the float and then rounds, so 1.005 becomes 1.00.
            factors = [cast(dialect, value, "DOUBLE"), literal(dialect, f"1e{scale}", "DOUBLE")]
            steps = cast(dialect, _of_floats(dialect, "*", factors), "DECIMAL(38,0)")
            step = literal(dialect, f"{Decimal(1).scaleb(-scale):f}", f"DECIMAL({scale},{scale})")
            return fit(dialect, dialect.fill("{0} * {1}", type_, steps, step, most=LARGEST), type_)
        case "float", "int" | "decimal":
            return _round_into(dialect, dialect.form("float to number", "DOUBLE", value, target), type_)
        case "text", "int" | "decimal" | "float":
            wide_type = (
                "DOUBLE" if family(type_) == "float" else "HUGEINT" if type_ in INTEGER_BITS else type_
            )
            number = dialect.form(
                "text to number", "DOUBLE", value, dialect.text(_NUMBER), dialect.type(wide_type)
            )
            if wide_type == "DOUBLE":
                return cast(dialect, number, type_)
            return _round_into(dialect, number, type_)
        case "date", "timestamp":
            return dialect.form("date to timestamp", type_, value, target)
        case "timestamp", "date" | "timestamp":
            return dialect.convert(value, type_, **sizes)
        case "decimal", "text":
            return dialect.form("decimal to text", type_, value, str(digits(value.type)[1]))
        case "int" | "boolean", "text":
            return dialect.convert(value, type_)
        case "date", "text" if not lenient:
            return dialect.convert(tame(dialect, value), type_)
        case "float" | "date" | "timestamp" | "interval", "text" if lenient:
            return dialect.convert(value, type_)
    raise Unsupported(f"a cast from {value.type} to {type_}")


def _round_into(dialect: Dialect, number: Value, type_: str) -> Value:
    return fit(dialect, dialect.fill("round({0}, {1})", "DOUBLE", number, str(digits(type_)[1])), type_)


def fit(dialect: Dialect, number: Value, type_: str) -> Value:
    """A number that needs no rounding, in an integer or decimal type."""
    top, target = limit(type_), dialect.type(type_)
    if number.most * _SLACK < top and number.family != "float":
        return dialect.convert(number, type_, most=number.most)
    bottom = -top - (type_ in INTEGER_BITS)
    return dialect.form("fit", type_, number, target, str(bottom), str(top), most=min(number.most, top))


def tame(dialect: Dialect, instant: Value) -> Value:
    """NULL outside the years 1 to 99999, so that no function of it overflows. `most` is 0 once that is known."""
    return (
        instant if not instant.most else dialect.form(f"tame {instant.family}", instant.type, instant, most=0)
    )


def arithmetic(dialect: Dialect, operator: str, arguments: Sequence[Value], type_: str) -> Value:
    """A number from numbers. One argument makes it `-` or `abs`."""
    if family(type_) == "float":
        floats = [cast(dialect, cast(dialect, value, type_), "DOUBLE") for value in arguments]
        return cast(dialect, _of_floats(dialect, "/" if operator == "//" else operator, floats), type_)
    sizes = [value.most for value in arguments]
    most = math.prod(sizes) if operator == "*" else sum(sizes) if operator in "+-" else sizes[0]
    narrow = max(most, *sizes) * _SLACK < 2**63 and family(type_) == "int"
    operands = [_widened(dialect, value, narrow) for value in arguments]
    if len(operands) == 1:
        template = f"{operator}({{0}})" if narrow else dialect.forms[f"{operator} decimal"]
    elif operator == "//":
        template = dialect.forms["divide integers" if narrow else "divide decimals"]
    else:
        template = "mod({0}, nullif({1}, 0))" if operator == "%" else f"{{0}} {operator} {{1}}"
    return fit(dialect, dialect.fill(template, type_, *operands, most=most), type_)


def _widened(dialect: Dialect, number: Value, narrow: bool) -> Value:
    """In a type where the engine's arithmetic on it neither fails nor wraps round."""
    if number.family == "decimal":
        return number
    if narrow and number.type == "BIGINT":
        return number
    type_ = "BIGINT" if narrow else f"DECIMAL({min(38, len(str(int(number.most * _SLACK))))},0)"
    return dialect.convert(number, type_)


def _of_floats(dialect: Dialect, operator: str, arguments: Sequence[Value]) -> Value:
    """As in IEEE 754: what is too large is infinite, and what is too small is 0. A norm must never be NULL."""
    a, b = arguments[0], arguments[-1]
    if len(arguments) == 1:
        return dialect.fill(f"{operator}({{0}})", "DOUBLE", a, most=a.most, least=a.least)
    if operator == "%":
        return dialect.form("% of floats", "DOUBLE", a, b)
    if operator in "+-":
        most, least = a.most + b.most, min(a.least, b.least) * 2**-54
        if most > LARGEST:
            a, b = (saturated(dialect, value, LARGEST / 2) for value in (a, b))
        return dialect.fill(f"{{0}} {operator} {{1}}", "DOUBLE", a, b, most=most, least=least)
    most, least = (a.most * b.most, a.least * b.least)
    if operator == "/":
        most, least = a.most / b.least, a.least / (b.most or 1)
    if "saturate" in dialect.forms and not (most < 1e300 and least > 1e-300):
        return dialect.form(f"{operator} of floats", "DOUBLE", a, b)
    template = f"{{0}} {operator} {{1}}" if operator == "*" or (b.constant and b.most) else _DIVIDE
    infinity = literal(dialect, "inf", "DOUBLE")
    return dialect.fill(template, "DOUBLE", a, b, infinity, most=most * _SLACK, least=least / _SLACK)


_DIVIDE = "CASE WHEN {1} = 0 THEN {0} * {2} ELSE {0} / nullif({1}, 0) END"


def saturated(dialect: Dialect, number: Value, most: float) -> Value:
    """Infinite from `most` on, for an engine that takes an overflow for an error."""
    if number.most <= most or "saturate" not in dialect.forms:
        return number
    size = literal(dialect, repr(most), "DOUBLE")
    return dialect.form("saturate", "DOUBLE", number, size, most=most, least=number.least)
