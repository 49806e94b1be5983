"""The policy's simple values. Each reader returns the model's form, or raises ValueError with the fix."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

from privsql.policy.faults import suggest

Value = bool | int | Decimal | datetime | date | str
Bound = int | Decimal | datetime | date

INTEGER_TYPES = (
    *("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"),
    *("UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT"),
)
TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"
TYPES = (*INTEGER_TYPES, "FLOAT", "DOUBLE", "BOOLEAN", "VARCHAR", "UUID", "DATE", "TIME", "TIMESTAMP")
_TYPE_SPELLINGS = {name: name for name in (*TYPES, TIMESTAMPTZ, "INTERVAL", "BLOB")} | {
    "INT": "INTEGER",
    "REAL": "FLOAT",
    "DOUBLE PRECISION": "DOUBLE",
    "BOOL": "BOOLEAN",
    "TEXT": "VARCHAR",
    "STRING": "VARCHAR",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMPTZ": TIMESTAMPTZ,
}


def show(given: object) -> str:
    """A value as a message quotes it."""
    if isinstance(given, dict | list):
        return "a mapping" if isinstance(given, dict) else "a list"
    if isinstance(given, bool):
        return str(given).lower()
    return repr(given) if isinstance(given, str) else "nothing" if given is None else str(given)


def number(given: object) -> int | Decimal:
    if isinstance(given, bool) or not isinstance(given, int | float | Decimal):
        raise ValueError(f"expected a number such as 10, 0.5 or 1e-6, without quotes, not {show(given)}.")
    exact = Decimal(str(given))
    # The limit keeps 1e999999999 from being written out in full.
    if not exact.is_finite() or abs(exact.adjusted()) > 300:
        raise ValueError(f"expected a finite number of ordinary size, not {given}.")
    return int(exact) if exact == int(exact) else exact


def whole(given: object) -> int:
    if not isinstance(result := number(given), int):
        raise ValueError(f"expected a whole number, not {given}.")
    return result


def fraction(given: object) -> Fraction:
    return given if isinstance(given, Fraction) else Fraction(number(given))


def flag(given: object) -> bool:
    if not isinstance(given, bool):
        raise ValueError(f"expected true or false, not {show(given)}.")
    return given


def text(given: object) -> str:
    if isinstance(given, str) and given:
        return given
    hint = " Put it in quotes." if isinstance(given, int | Decimal | date) else ""
    raise ValueError(f"expected text, not {show(given)}.{hint}")


def texts(given: object) -> tuple[str, ...]:
    """One text, or a list of them."""
    found = tuple(map(text, given if isinstance(given, list | tuple) else [given]))
    _each_once(found)
    return found


def unit(given: object) -> tuple[str, ...] | str:
    return "row" if given == "row" else texts(given)


def by_role(given: object) -> int | dict[str, int]:
    return {role: whole(n) for role, n in given.items()} if isinstance(given, dict) else whole(given)


def exact_by_role(given: object) -> Fraction | dict[str, Fraction]:
    return {role: fraction(n) for role, n in given.items()} if isinstance(given, dict) else fraction(given)


def value(given: object) -> Value:
    if isinstance(given, datetime) and given.tzinfo:
        return given.astimezone(UTC).replace(tzinfo=None)
    if isinstance(given, bool | str | date):
        return given
    if given is None:
        raise ValueError("NULL is always allowed, so leave it out. For the text, write 'null' in quotes.")
    if isinstance(given, dict | list):
        raise ValueError(f"expected text, a number or a date, not {show(given)}. Put text in quotes.")
    return number(given)


def values(given: object) -> tuple[Value, ...]:
    if not isinstance(given, list | tuple) or not given:
        raise ValueError("expected a list of at least one value, such as [red, green].")
    found = tuple(map(value, given))
    if odd := [item for item in found if family(item) != family(found[0])]:
        raise ValueError(
            f"{show(found[0])} and {show(odd[0])} are of different types. If they are text, quote them all."
        )
    _each_once(tuple(map(sort_key, found)))
    return found


def bounds(given: object) -> tuple[Bound, Bound]:
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise ValueError("expected [lowest, highest], such as [0, 120] or [2020-01-01, 2029-12-31].")
    low, high = map(_bound, given)
    if family(low) != family(high):
        raise ValueError(f"{low} and {high} must be two numbers or two dates.")
    if not in_order(low, high):
        raise ValueError(f"the lowest comes first: write [{high}, {low}].")
    return low, high


def _bound(given: object) -> Bound:
    if isinstance(given, str):
        with suppress(ValueError):
            given = moment(given)
    if given is None or isinstance(found := value(given), bool | str):
        raise ValueError(f"a bound is a number or a date such as 2020-01-31, not {show(given)}.")
    return found


def moment(spelling: str) -> date:
    if not re.match(r"\d{4}-\d\d-\d\d", spelling):
        raise ValueError(spelling)
    return date.fromisoformat(spelling) if len(spelling) == 10 else datetime.fromisoformat(spelling)


def type_name(given: object) -> str:
    """A column type as DuckDB spells it. Nothing but a listed spelling gets through to the SQL."""
    name = " ".join(text(given).upper().split())
    if name.startswith(("DECIMAL", "NUMERIC")):
        sizes = re.fullmatch(r"\w+ ?\( ?(\d+) ?, ?(\d+) ?\)", name)
        if not sizes or not max(1, int(sizes[2])) <= int(sizes[1]) <= 38:
            raise ValueError('a decimal needs its digits (38 at most) and its places: "DECIMAL(12,2)".')
        return f"DECIMAL({int(sizes[1])},{int(sizes[2])})"
    if name not in _TYPE_SPELLINGS:
        raise ValueError(f"{show(given)} is not a type. {suggest(name, (*TYPES, 'DECIMAL(12,2)'), 'types')}")
    return _TYPE_SPELLINGS[name]


def family(item: Value) -> str:
    """Values of one family can be compared with each other."""
    if isinstance(item, bool):
        return "boolean"
    return "text" if isinstance(item, str) else "date" if isinstance(item, date) else "number"


def sort_key(item: Value) -> Value:
    """Python will not compare a date with a datetime."""
    return datetime(item.year, item.month, item.day) if type(item) is date else item


def in_order(*items: Value) -> bool:
    keys = [sort_key(item) for item in items]
    return keys == sorted(keys)


def _each_once(items: tuple[object, ...]) -> None:
    seen = set()
    for item in items:
        if item in seen:
            raise ValueError(f"{show(item)} is listed twice. Remove one.")
        seen.add(item)
