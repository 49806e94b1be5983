"""Which types are served, what a conversion would bend, and which of a policy's values a type can hold."""

import re
from datetime import date
from decimal import Decimal

from privsql.engines.templates import fill
from privsql.policy import Value
from privsql.policy.scalars import INTEGER_TYPES, TIMESTAMPTZ, family
from privsql.trees import Expr, cast

FLOAT_TYPES = ("FLOAT", "DOUBLE")
_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_FAMILIES = {
    **dict.fromkeys((*INTEGER_TYPES, *FLOAT_TYPES, "DECIMAL"), "number"),
    **dict.fromkeys(("DATE", "TIMESTAMP", TIMESTAMPTZ), "date"),
    **dict.fromkeys(("VARCHAR", "UUID", "TIME"), "text"),
    **dict.fromkeys(("INTERVAL", "BLOB", "TIME WITH TIME ZONE"), "other"),
    "BOOLEAN": "boolean",
}
_SPELLINGS = {
    "UUID": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "TIME": r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d",
}


def type_family(type_: str) -> str | None:
    """As `family` names them for values; None for a nested or exotic type."""
    return _FAMILIES.get(re.sub(r"\(\d+,\d+\)$", "", type_))


def plain_type(type_: str, public: bool) -> str:
    """The type served for one found in the data. An ENUM's labels or a STRUCT's fields may be private."""
    if type_ in ("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"):
        return "TIMESTAMP"
    nested = type_.startswith(("STRUCT(", "MAP(")) or type_.endswith("]")
    return type_ if type_family(type_) or (public and nested and "ENUM(" not in type_) else "VARCHAR"


def common_type(types: set[str]) -> str | None:
    """One type for ids, which holds each of them exactly."""
    if len(types) == 1:
        return next(iter(types))
    if not types <= set(INTEGER_TYPES):
        return None
    return "HUGEINT" if types & {"HUGEINT", "UBIGINT"} else "BIGINT"


def bent(value: Expr, source: str, target: str) -> Expr:
    """True where converting would lose the value or round it, as DuckDB silently does with 2.6 to INTEGER."""
    changed = "false"
    if target in (*INTEGER_TYPES, "BOOLEAN") or target.startswith("DECIMAL"):
        changed = "abs(TRY_CAST($old AS DOUBLE) - TRY_CAST($new AS DOUBLE)) > 1e-9 + $slack * abs($size)"
    elif type_family(target) == "date":  # a time of day, or an offset, would be dropped
        changed = "TRY_CAST($old AS TIMESTAMPTZ) <> TRY_CAST($new AS TIMESTAMPTZ)"
        if source == "VARCHAR":  # DuckDB takes 01-02-03 for a day in the year 1
            changed += " OR NOT regexp_matches($old, '^ *[0-9]{4}')"
    return fill(
        f"$old IS NOT NULL AND ($new IS NULL OR {changed})",
        old=value,
        new=cast(value, target),
        size=cast(value, "DOUBLE"),
        slack=1e-7 if source == "FLOAT" else 1e-15,  # 0.1 in binary is not quite 0.10, and that is no loss
    )


def fits(value: Value, type_: str) -> bool:
    """Whether a column of this type can hold the value as the policy spells it."""
    if family(value) != type_family(type_):
        return False
    if isinstance(value, str):
        return bool(re.fullmatch(_SPELLINGS.get(type_, r"[^\0]*"), value))
    if isinstance(value, date | bool):
        return type_ != "DATE" or type(value) is date
    if type_ in FLOAT_TYPES:
        return type_ == "DOUBLE" or -3e38 < value < 3e38
    if type_ in INTEGER_TYPES:
        bits = _BITS[type_.removeprefix("U")]
        low = 0 if type_.startswith("U") else -(2 ** (bits - 1))
        return isinstance(value, int) and low <= value < low + 2**bits
    digits, scale = map(int, re.findall(r"\d+", type_))
    return places(value) <= scale and bool(Decimal(value).copy_abs() < 10 ** (digits - scale))


def places(number: int | Decimal) -> int:
    return len(f"{Decimal(number):f}".partition(".")[2].rstrip("0"))
