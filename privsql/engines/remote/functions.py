"""The functions that have a total form. Most are defined once, in DuckDB's SQL, from a few of each engine's own."""

import re
from collections.abc import Sequence

from privsql.engines.remote.values import Unsupported, Value

_FLOAT = "sqrt cbrt exp ln log10 sin cos tan asin acos atan tanh floor ceil trunc"
_PARTS = "year isoyear quarter month week day dayofyear isodow hour minute"

PRIMITIVES = {
    "rint": "DOUBLE > DOUBLE",
    **dict.fromkeys(_FLOAT.split(), "DOUBLE > DOUBLE"),
    **dict.fromkeys(("power", "atan2"), "DOUBLE DOUBLE > DOUBLE"),
    **dict.fromkeys(("and", "or", "xor"), "BIGINT BIGINT > BIGINT"),
    **dict.fromkeys((*_PARTS.split(), "micros"), "TIMESTAMP > BIGINT"),
    **dict.fromkeys(("lower", "upper", "md5", "sha256"), "VARCHAR > VARCHAR"),
    **dict.fromkeys(("length", "strlen", "ascii"), "VARCHAR > BIGINT"),
    **dict.fromkeys(("trim", "ltrim", "rtrim", "append"), "VARCHAR VARCHAR > VARCHAR"),
    **dict.fromkeys(("replace", "translate"), "VARCHAR VARCHAR VARCHAR > VARCHAR"),
    **dict.fromkeys(("lpad", "rpad"), "VARCHAR BIGINT VARCHAR > VARCHAR"),
    "strpos": "VARCHAR VARCHAR > BIGINT",
    "slice": "VARCHAR BIGINT BIGINT > VARCHAR",
    "split": "VARCHAR VARCHAR BIGINT > VARCHAR",
    "days": "DATE > BIGINT",
    "date": "BIGINT > DATE",
    "timestamp": "BIGINT > TIMESTAMP",
    "add_months": "TIMESTAMP BIGINT > TIMESTAMP",
    "interval": "BIGINT > INTERVAL",
    "span": "INTERVAL > BIGINT",
}
"""Each engine has a form of that name, and the definitions below call it with a leading underscore. Its
arguments are first cast to these types, and a date or timestamp is tamed."""

_LENGTHS = {"days": 86_400_000_000, "hours": 3_600_000_000, "minutes": 60_000_000, "seconds": 1_000_000}
_DAYS = "Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday"
_MONTHS = "January,February,March,April,May,June,July,August,September,October,November,December"
_SHORT = "1000000000"
"""Longer than any text."""

_LOGARITHM = "CASE WHEN abs({0}) < 0.5 THEN {0} ELSE _rint({0} * 1e14) / 1e14 END"
"""The rounding makes the logarithm of a power whole. It would cost a small one its last digits."""

_DEFINITIONS = {
    **{f"{name}(number)": f"_{name}(a)" for name in _FLOAT.split()},
    "power(number, number)": "_power(a, b)",
    "atan2(number, number)": "_atan2(a, b)",
    "log(number)": "_log10(a)",
    "log(number, number)": _LOGARITHM.format("ln(b) / ln(a)"),
    "log2(number)": _LOGARITHM.format("ln(a) * 1.4426950408889634e0"),
    "round(float)": "trunc(a + CASE WHEN a < 0 THEN -0.49999999999999994e0 ELSE 0.49999999999999994e0 END)",
    "round(float, int)": "CASE WHEN abs(a) < 1e17 THEN round(a * power(10, b)) / power(10, b) ELSE a END",
    "sign(number)": "CASE WHEN a < 0 THEN -1 WHEN a = 0 THEN 0 WHEN a > 0 THEN 1 END",
    "degrees(number)": "a * 57.29577951308232e0",
    "radians(number)": "a * 0.017453292519943295e0",
    "fdiv(number, number)": "floor(a / b)",
    "isnan(number)": "CAST(a AS DOUBLE) = CAST('nan' AS DOUBLE)",
    "isfinite(number)": "abs(CAST(a AS DOUBLE)) < CAST('inf' AS DOUBLE)",
    **{f"{sign}(int, int)": f"_{name}(a, b)" for sign, name in (("&", "and"), ("|", "or"), ("xor", "xor"))},
    "nullif(any, any)": "CASE WHEN a = b THEN NULL ELSE a END",
    # Text. Both engines turn some letters into two, where DuckDB maps one to one.
    "upper(text)": "_upper(replace(a, '\u00df', '\u1e9e'))",
    "lower(text)": "_lower(translate(a, '\u03a3\u0130', '\u03c3i'))",
    **{f"{name}(text)": f"_{name}(a)" for name in ("md5", "sha256", "length", "strlen", "ascii")},
    "unicode(text)": "CASE WHEN a = '' THEN -1 ELSE ascii(a) END",
    "||(any, any)": "_append(a, b)",
    **{f"{name}(text)": f"_{name}(a, ' \u00a0\u2003\u3000')" for name in ("trim", "ltrim", "rtrim")},
    **{f"{name}(text, text)": f"_{name}(a, b)" for name in ("trim", "ltrim", "rtrim", "strpos")},
    **{f"{name}(text, text, text)": f"_{name}(a, b, c)" for name in ("replace", "translate")},
    **{
        f"{name}(text, int, text)": f"CASE WHEN c <> '' OR length(a) >= b THEN _{name}(a, greatest(b, 0), c) END"
        for name in ("lpad", "rpad")
    },
    "contains(text, text)": "strpos(a, b) > 0",
    "starts_with(text, text)": "strpos(a, b) = 1",
    "ends_with(text, text)": "right(a, length(b)) = b",
    "left(text, int)": "CASE WHEN b >= 0 THEN _slice(a, 1, b) WHEN b < 0 THEN _slice(a, 1, length(a) + b) END",
    "right(text, int)": f"""CASE WHEN b >= 0 THEN _slice(a, length(a) - b + 1, {_SHORT})
        WHEN b < 0 THEN _slice(a, 1 - b, {_SHORT}) END""",
    "substring(text, int)": f"substring(a, b, {_SHORT})",
    "substring(text, int, int)": """CASE WHEN b > 0 AND c >= 0 THEN _slice(a, b, c)
        ELSE _between(a, CASE WHEN b < 0 THEN length(a) + b + 1 ELSE b END, c) END""",
    "_between(text, int, int)": """CASE WHEN c >= 0 AND b IS NOT NULL THEN _slice(a, b, b + c - greatest(b, 1))
        WHEN c < 0 AND b IS NOT NULL THEN _slice(a, b + c, b - greatest(b + c, 1)) END""",
    "split_part(text, text, int)": f"""CASE WHEN c = 0 OR c NOT BETWEEN -{_SHORT} AND {_SHORT} THEN left(a, 0)
        WHEN b = '' THEN substring(a, c, 1) ELSE _split(a, b, c) END""",
    # Dates and times
    **{f"{name}(instant)": f"_{name}(a)" for name in _PARTS.split()},
    "dayofweek(instant)": "isodow(a) % 7",
    "yearweek(instant)": "isoyear(a) * 100 + week(a)",
    "decade(instant)": "year(a) // 10",
    "century(instant)": "(year(a) + 99) // 100",
    "second(instant)": "_floor_mod(epoch_us(a), 60000000) // 1000000",
    "_floor_mod(int, int)": "(a % b + b) % b",
    "dayname(instant)": f"_split('{_DAYS}', ',', isodow(a))",
    "monthname(instant)": f"_split('{_MONTHS}', ',', month(a))",
    "last_day(instant)": "CAST(_add_months(date_trunc('month', a), 1) AS DATE) - 1",
    "make_date(int, int, int)": """CASE WHEN a BETWEEN 1 AND 9999 AND b BETWEEN 1 AND 12 AND c BETWEEN 1 AND 31
        THEN _on_day(_date(_days(_add_months(_in_year(a), b - 1)) + c - 1), c) END""",
    "_in_year(int)": "_add_months(_add_months(DATE '5000-01-01', (a - 5000) * 6), (a - 5000) * 6)",
    "_on_day(date, int)": "CASE WHEN day(a) = b THEN a END",
    "epoch_us(instant)": "_micros(a)",
    "epoch_us(interval)": "_span(a)",
    "epoch_ms(instant)": "epoch_us(a) // 1000",
    "epoch_ms(int)": "_timestamp(CAST(a AS HUGEINT) * 1000)",
    "epoch(date)": "_days(a) * 86400e0",
    "epoch(instant)": "epoch_us(a) / 1e6",
    "epoch(interval)": "epoch_us(a) / 1e6",
    "year(interval)": "_span(a) * 0",
    "to_timestamp(number)": "_timestamp(a * 1e6)",
    **{f"to_{unit}(number)": f"_interval(a * CAST({size} AS BIGINT))" for unit, size in _LENGTHS.items()},
    "+(date, int)": "_date(_days(a) + b)",
    "-(date, int)": "_date(_days(a) - b)",
    "+(int, date)": "b + a",
    "-(date, date)": "_days(a) - _days(b)",
    "-(instant, instant)": "_interval(epoch_us(a) - epoch_us(b))",
    "+(instant, interval)": "_timestamp(epoch_us(a) + _span(b))",
    "-(instant, interval)": "_timestamp(epoch_us(a) - _span(b))",
    "+(interval, instant)": "b + a",
    "+(interval, interval)": "_interval(_span(a) + _span(b))",
    "-(interval, interval)": "_interval(_span(a) - _span(b))",
    "-(interval)": "_interval(-_span(a))",
    "*(interval, int)": "_interval(_span(a) * b)",
    "*(int, interval)": "b * a",
    # Buckets start from Monday, 3 January 2000.
    "time_bucket(interval, instant)": """CASE WHEN _span(a) > 0
        THEN _timestamp(epoch_us(b) - _floor_mod(epoch_us(b) - 946857600000000, _span(a))) END""",
}
_SYNONYMS = {
    **{
        "pow": "power",
        "^": "power",
        "**": "power",
        "ceiling": "ceil",
        "date_add": "+",
        "substr": "substring",
    },
    **{"weekofyear": "week", "dayofmonth": "day", "weekday": "dayofweek", "dow": "dayofweek"},
    **{"doy": "dayofyear", "position": "strpos", "instr": "strpos", "datepart": "date_part"},
}
_KINDS = {"number": ("int", "decimal", "float"), "instant": ("date", "timestamp")}
_SIGNATURES = [(*key.rstrip(")").split("("), body) for key, body in _DEFINITIONS.items()]

_UNITS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_COUNTS = {
    "year": "year({})",
    "quarter": "(year({0}) * 4 + quarter({0}))",
    "month": "(year({0}) * 12 + month({0}))",
    "day": "_days({})",
    **{unit: f"epoch_us(date_trunc('{unit}', {{}})) // {_LENGTHS[f'{unit}s']}" for unit in _UNITS[5:]},
}
_FIELDS = {
    **{"Y": "lpad(CAST(year(a) AS VARCHAR), 4, '0')", "j": "lpad(CAST(dayofyear(a) AS VARCHAR), 3, '0')"},
    **{"A": "dayname(a)", "a": "left(dayname(a), 3)", "B": "monthname(a)", "b": "left(monthname(a), 3)"},
    **{
        letter: f"lpad(CAST({number} AS VARCHAR), 2, '0')"
        for letter, number in {
            **{"m": "month(a)", "d": "day(a)", "H": "hour(a)", "M": "minute(a)", "S": "second(a)"},
            **{"y": "year(a) % 100", "V": "week(a)"},
        }.items()
    },
}


def main_name(name: str) -> str:
    return _SYNONYMS.get(name, name)


def unit_of(value: Value) -> str:
    unit = main_name((value.constant or "").lower().removesuffix("s"))
    if unit not in _UNITS:
        raise Unsupported(f"the unit {value.constant}")
    return unit


def definition(name: str, arguments: Sequence[Value]) -> str:
    """The call in simpler terms, with a, b and c for its arguments."""
    families = [value.family for value in arguments]
    if name == "date_part":
        part = main_name((arguments[0].constant or "").lower().removesuffix("s"))
        return re.sub(r"\ba\b", "b", definition(part, arguments[1:]))
    if name == "date_diff" and set(families[1:]) <= set(_KINDS["instant"]):
        if (unit := unit_of(arguments[0])) == "week":
            return "date_diff('day', b, c) // 7"
        return f"{_COUNTS[unit].format('c')} - {_COUNTS[unit].format('b')}"
    if name == "strftime" and families[0] in _KINDS["instant"] and arguments[1].constant:
        return _formatted(arguments[1].constant)
    for function, listed, body in _SIGNATURES:
        kinds = listed.split(", ")
        if function == name and len(kinds) == len(families):
            pairs = zip(kinds, families, strict=True)
            if all(kind == "any" or family in _KINDS.get(kind, (kind,)) for kind, family in pairs):
                return body
    raise Unsupported(f"{name}({', '.join(value.type for value in arguments)})")


def _formatted(pattern: str) -> str:
    # The first part makes the result NULL with the date, where no field does.
    parts, start = ["left(dayname(a), 0)"], 1
    for piece in re.findall(r"%.?|[^%]+", pattern, re.S):
        if piece[0] == "%" and piece[1:] not in _FIELDS:
            raise Unsupported(f"strftime with {piece}")
        parts.append(_FIELDS[piece[1:]] if piece[0] == "%" else f"_slice(b, {start}, {len(piece)})")
        start += len(piece)
    return " || ".join(parts["%" in pattern :])
