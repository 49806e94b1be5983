"""A Bind message's bytes as Python values."""

import datetime as dt
import re
import struct
from decimal import Decimal
from uuid import UUID

from privsql.proxy.messages import Body
from privsql.proxy.states import PgError
from privsql.proxy.types import BY_OID, PgType
from privsql.sql.parameters import Interval

_EPOCH = dt.datetime(2000, 1, 1)
_BOOLEANS = {
    **dict.fromkeys(("t", "true", "y", "yes", "on", "1"), True),
    **dict.fromkeys(("f", "false", "n", "no", "off", "0"), False),
}
_LAYOUTS = {
    "bool": "!?",
    "int2": "!h",
    "int4": "!i",
    "int8": "!q",
    "oid": "!I",
    "float4": "!f",
    "float8": "!d",
}
_SPECIAL_NUMBERS = {0xC000: "NaN", 0xD000: "Infinity", 0xF000: "-Infinity"}
_ITEM = re.compile(r'\s*+(?:"((?:[^"\\]|\\.)*+)"\s*+|([^,"{}]++))(?:,|\Z)', re.S)
_UNREADABLE = (ValueError, ArithmeticError, LookupError, struct.error)

_STAND_INS: dict[str, object] = {
    **{"bool": True, "int2": 1, "int4": 1, "oid": 1, "int8": 2**31, "float4": 1.0, "float8": 1.0},
    **{"numeric": Decimal("1.0"), "bytea": b"a", "uuid": UUID(int=0), "interval": dt.timedelta(1)},
    **{"date": _EPOCH.date(), "time": dt.time(), "timestamp": _EPOCH},
    "timestamptz": _EPOCH.replace(tzinfo=dt.UTC),
}


def stand_in(oid: int) -> object:
    """A value of this type, for describing a statement. The text is one that date_trunc accepts."""
    type_ = BY_OID.get(oid)
    if type_ and type_.element:
        return [stand_in(type_.element.oid)]
    return _STAND_INS.get(type_.name if type_ else "", "day")


def decode(number: int, data: bytes | None, oid: int, binary: bool, guessed: bool) -> object:
    """Text that does not fit a `guessed` type stays text, which the query then reads as a quoted constant."""
    type_ = BY_OID.get(oid)
    if data is None:
        return None
    if binary and type_ is None:
        raise PgError("0A000", f"${number} is of a type (oid {oid}) that can only be sent as text.")
    try:
        if type_ and binary:
            return _from_binary(data, type_)
        text = data.decode()
        try:
            return _from_text(text, type_) if type_ else text
        except _UNREADABLE:
            # DuckDB reads more spellings of a time than Python does, such as infinity.
            if guessed or (type_ and type_.name.startswith(("date", "time"))):
                return text
            raise
    except UnicodeDecodeError:
        raise PgError("22021", f"${number} is not valid UTF-8, the only encoding served.") from None
    except _UNREADABLE:
        name = type_.sql_name if type_ else "text"
        raise PgError("22P03" if binary else "22P02", f"${number} is not a valid {name}.") from None


def _from_text(text: str, type_: PgType) -> object:
    if type_.element:
        return [None if item is None else _from_text(item, type_.element) for item in _items(text)]
    match type_.name:
        case "bool":
            return _BOOLEANS[text.strip().lower()]
        case "int2" | "int4" | "int8" | "oid":
            return int(text)
        case "float4" | "float8":
            return float(text)
        case "numeric":
            return _not_an_integer(Decimal(text))
        case "date":  # pgJDBC adds an offset
            return dt.date.fromisoformat(re.sub(r"(?<=.{10}) ?[+-]\d\d(:\d\d)?$", "", text))
        case "time":
            return dt.time.fromisoformat(text).replace(tzinfo=None)
        case "timestamp" | "timestamptz":
            instant = dt.datetime.fromisoformat(re.sub(r"^(.{10}) (?=[+-])", r"\1 00:00", text))
            return instant.replace(tzinfo=(instant.tzinfo or dt.UTC) if type_.name == "timestamptz" else None)
        case "interval":
            return Interval(text.replace("+", ""))  # DuckDB reads no plus sign
        case "uuid":
            return UUID(text)
        case "bytea":
            return bytes.fromhex(text[2:]) if text.startswith("\\x") else _unescaped(text)
    return text


def _from_binary(data: bytes, type_: PgType) -> object:
    if type_.element:
        return _array(Body(data), type_.element)
    if type_.name in _LAYOUTS:
        return struct.unpack(_LAYOUTS[type_.name], data)[0]
    match type_.name:
        case "numeric":
            count, weight, sign, scale = struct.unpack("!HhHH", data[:8])
            if sign in _SPECIAL_NUMBERS:
                return Decimal(_SPECIAL_NUMBERS[sign])
            digits = "".join(f"{group:04}" for group in struct.unpack(f"!{count}H", data[8:]))
            number = Decimal(f"{'-' * bool(sign)}0.{digits}0e{4 * weight + 4}")
            return _not_an_integer(Decimal(f"{number:.{scale}f}"))
        case "date":
            (days,) = struct.unpack("!i", data)
            return _infinity(days, 31) or _EPOCH.date() + dt.timedelta(days)
        case "time" | "timestamp" | "timestamptz":
            (micros,) = struct.unpack("!q", data)
            if infinity := _infinity(micros, 63):
                return infinity
            instant = _EPOCH + dt.timedelta(microseconds=micros)
            zone = dt.UTC if type_.name == "timestamptz" else None
            return instant.time() if type_.name == "time" else instant.replace(tzinfo=zone)
        case "interval":
            micros, days, months = struct.unpack("!qii", data)
            return Interval(f"{months} months {days} days {micros} microseconds")
        case "uuid":
            return UUID(bytes=data)
        case "bytea":
            return data
    return data.decode()


def _not_an_integer(number: Decimal) -> Decimal:
    """A whole numeric gets a point, so that dividing it keeps the fraction."""
    exponent = number.as_tuple().exponent
    is_whole = isinstance(exponent, int) and exponent >= 0 and number.adjusted() < 37
    return Decimal(f"{number:.1f}") if is_whole else number


def _infinity(number: int, bits: int) -> str | None:
    return {2**bits - 1: "infinity", -(2**bits): "-infinity"}.get(number)


def _unescaped(text: str) -> bytes:
    def byte(escape: re.Match[bytes]) -> bytes:
        return b"\\" if escape[1] == b"\\" else bytes([int(escape[1], 8)])

    return re.sub(rb"\\(\\|[0-7]{3})", byte, text.encode())


def _items(text: str) -> list[str | None]:
    """Those of an array of one dimension, such as {1,"a b",NULL}."""
    if not (braced := re.fullmatch(r"\{(.*)\}", text.strip(), re.S)):
        raise ValueError
    inner, at = braced[1].strip(), 0
    items: list[str | None] = []
    while at < len(inner):
        if not (item := _ITEM.match(inner, at)):
            raise ValueError
        written = item[2].rstrip() if item[2] else item[1]
        is_null = item[2] and written.upper() == "NULL"
        items.append(None if is_null else re.sub(r"(?s)\\(.)", r"\1", written))
        at = item.end()
    return items


def _array(body: Body, element: PgType) -> list[object]:
    try:
        dimensions, _, _ = body.integer(), body.integer(), body.integer()
        if dimensions not in (0, 1):
            raise ValueError
        count, _ = (body.integer(), body.integer()) if dimensions else (0, 0)
        items = [body.value() for _ in range(count)]
        body.end()
    except PgError:
        raise ValueError from None
    return [None if item is None else _from_binary(item, element) for item in items]
