"""The forms that mean the same, and are total, on both engines. Each engine's file adds its own."""

INFINITY, NAN = "CAST('Infinity' AS $double)", "CAST('NaN' AS $double)"


def _within(low: str, high: str) -> str:
    return f"CASE WHEN {{0}} >= {low} AND {{0}} <= {high} THEN {{0}} ELSE {{0}} * {NAN} END"


def clamped(place: int, low: int) -> str:
    """An argument as a 32-bit number that is no further out than any text is long."""
    return f"CAST(least(greatest({{{place}}}, {low}), 1000000000) AS integer)"


def between(place: int, low: int, high: int) -> str:
    return f"CASE WHEN {{{place}}} BETWEEN {low} AND {high} THEN {{{place}}} END"


DAYS = between(0, -719_162, 35_804_721)
MICROS = between(0, -62_135_596_800_000_000, 3_093_527_980_799_999_999)
"""From the year 1 to the year 99999, counted from 1970."""

# A partial function gets an argument that is already safe. It never relies on CASE to keep it from running.
_SHARED = {
    "sqrt": f"sqrt(CASE WHEN {{0}} < 0 THEN {NAN} ELSE {{0}} END)",
    **{
        name: f"CASE WHEN {{0}} = 0 THEN -{INFINITY} ELSE {name}(CASE WHEN {{0}} <= 0 THEN {NAN} ELSE {{0}} END) END"
        for name in ("ln", "log10")
    },
    **{name: f"{name}({{0}} + ({{0}} - {{0}}))" for name in ("sin", "cos", "tan")},
    **{name: f"{name}({_within('-1', '1')})" for name in ("asin", "acos")},
    **{name: f"{name}({{0}})" for name in ("cbrt", "atan", "tanh", "md5")},
    **{f"{name} decimal": f"{name}({{0}})" for name in ("floor", "ceil")},
    "atan2": "atan2({0}, {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "length": "CAST(length({0}) AS bigint)",
    "strlen": "CAST(octet_length({0}) AS bigint)",
    "ascii": "CAST(ascii({0}) AS bigint)",
    "strpos": "CAST(position({1} IN {0}) AS bigint)",
    "append": "{0} || {1}",
    "trim": "trim(BOTH {1} FROM {0})",
    "ltrim": "trim(LEADING {1} FROM {0})",
    "rtrim": "trim(TRAILING {1} FROM {0})",
    **{name: f"{name}({{0}}, {{1}}, {{2}})" for name in ("replace", "translate")},
    **{name: f"{name}({{0}}, {clamped(1, 0)}, {{2}})" for name in ("lpad", "rpad")},
    "slice": f"substr({{0}}, {clamped(1, 1)}, {clamped(2, 0)})",
    "split": f"split_part({{0}}, {{1}}, CAST(nullif({between(2, -(10**9), 10**9)}, 0) AS integer))",
    "interval": "{0}",
    "span": "{0}",
}


def with_shared(forms: dict[str, str], double: str) -> dict[str, str]:
    return {name: form.replace("$double", double) for name, form in (_SHARED | forms).items()}
