"""Spark's total forms, with ANSI mode off.

A decimal that overflows is then NULL, but an integer wraps round, so arithmetic is done in a type that is wide
enough. Functions of dates fail on extreme ones in either mode. Both kinds of timestamp are held as Spark's
TIMESTAMP_LTZ, in a session whose zone is UTC.
"""

from privsql.engines.remote.forms import DAYS, INFINITY, MICROS, between, with_shared
from privsql.engines.remote.values import Dialect
from privsql.policy.scalars import TIMESTAMPTZ
from privsql.trees import NULL

_TAME_DATE = "CASE WHEN unix_date({0}) BETWEEN -719162 AND 35804721 THEN {0} END"
_PARTS = {name: name for name in ("year", "quarter", "month", "week", "day", "hour", "minute")} | {
    "isoyear": "yearofweek",
    "isodow": "dow_iso",
    "dayofyear": "doy",
}


def _of_list(body: str) -> str:
    """`xs` are the values in rising order, of which there is at least one, and `n` is their number."""
    body = body.replace("$n", "size(xs)").replace("$sum", "aggregate(xs, 0D, (s, x) -> s + x)")
    return (
        f"transform(array(sort_array(transform({{0}}, e -> {{1}}))), xs -> if(size(xs) > 0, {body}, NULL))[0]"
    )


def _spread(less: int) -> str:
    squares = "aggregate(xs, 0D, (s, x) -> s + (x - mean) * (x - mean))"
    return f"transform(array($sum / $n), mean -> {squares})[0] / ($n - {less})"


def _order(way: str, end: str) -> str:
    """One key's part of a comparison of the rows `l` and `r`; NULL where it does not tell them apart."""
    before, null = (-1 if way == "ASC" else 1), (-1 if end == "FIRST" else 1)
    return (
        f"CASE WHEN l.k{{1}} <=> r.k{{1}} THEN NULL WHEN l.k{{1}} IS NULL THEN {null} "
        f"WHEN r.k{{1}} IS NULL THEN {-null} WHEN l.k{{1}} < r.k{{1}} THEN {before} ELSE {-before} END"
    )


_AT = "get(xs, CAST({}({{2}} * ($n - 1)) AS int))"
_FORMS = {
    "literal": "'{0}'",
    "text": "{0}",
    "cast": "{1}({0})",
    "let": "transform(array({1}), {0} -> ({2}))[0]",
    "same": "{0} <=> {1}",
    # In a select list, Spark's own IN gives false where it should give NULL.
    "in query": """CASE WHEN {0} IN {1} THEN true WHEN EXISTS (SELECT 1 FROM {1} AS listed WHERE listed.c0 IS NULL)
        OR ({0} IS NULL AND EXISTS {1}) THEN NULL ELSE false END""",
    "row": "to_json(array({0}))",
    "hash": "xxhash64({0})",
    # Spark knows nothing of a checkpoint's size, and would shuffle the large side of the join too.
    "few rows": "(SELECT /*+ BROADCAST(few) */ * FROM {0} AS few)",
    "SEMI join": " LEFT SEMI JOIN {0} ON {1}",
    "ANTI join": " LEFT ANTI JOIN {0} ON {1}",
    # Spark makes a regular expression of a LIKE, which backtracks once for each wildcard.
    "like by regex": "{0} RLIKE {1}",
    # Casts
    "fit": "try_cast({0} AS {1})",
    "rint": "rint({0})",
    "to float": f"""CASE WHEN abs({{0}}) > 3.4028235e38 AND abs({{0}}) < {INFINITY} THEN NULL
        ELSE CAST(CAST({{0}} AS float) AS double) END""",
    "float to number": "try_cast({0} AS {1})",
    "text to number": "try_cast(CASE WHEN {0} RLIKE {1} THEN {0} END AS {2})",
    "decimal to text": "replace(format_number({0}, {1}), ',', '')",
    "date to timestamp": f"timestamp({_TAME_DATE})",
    # Numbers
    "divide integers": "{0} div {1}",
    "divide decimals": "({0} - mod({0}, {1})) / {1}",
    # Spark's own minus and abs round to 34 digits, and then fail if that carries over.
    "- decimal": "0BD - {0}",
    "abs decimal": "greatest({0}, 0BD - {0})",
    "trunc decimal": "CASE WHEN {0} < 0 THEN ceil({0}) ELSE floor({0}) END",
    "% of floats": "mod({0}, {1})",
    "exp": "exp({0})",
    "power": "power({0}, {1})",
    # Spark's own floor and ceil give a BIGINT.
    **{
        name: f"CASE WHEN abs({{0}}) < 9e15 THEN double({whole}) ELSE {{0}} END"
        for name, whole in (("floor", "floor({0})"), ("ceil", "ceil({0})"), ("trunc", "bigint({0})"))
    },
    "xor": "{0} ^ {1}",
    # Text
    **{name: f"{name}({{0}})" for name in ("lower", "upper")},
    "sha256": "sha2({0}, 256)",
    # Dates and times
    "tame date": _TAME_DATE,
    "tame timestamp": "CASE WHEN unix_micros({0}) BETWEEN -62135596800000000 AND 3093527980799999999 THEN {0} END",
    **{name: f"bigint(extract({part} FROM {{0}}))" for name, part in _PARTS.items()},
    "days": "bigint(unix_date({0}))",
    "date": f"date_from_unix_date(int({DAYS}))",
    "micros": "unix_micros({0})",
    "timestamp": f"timestamp_micros({MICROS})",
    "add_months": f"{{0}} + make_ym_interval(0, CAST({between(1, -48_000, 48_000)} AS int))",
    # Aggregates
    # In three parts of 21 bits, each good for 2^42 rows. A sum of wide decimals is several times slower.
    "sum of bigints": """CAST(sum(shiftright({0}, 42)){1} AS decimal(20, 0)) * 4398046511104BD
        + CAST(sum(shiftright({0}, 21) & 2097151){1} AS decimal(20, 0)) * 2097152BD + sum({0} & 2097151){1}""",
    "collect": "collect_list",
    "pick": """get(array_sort(collect_list(named_struct('x', {0}, $keys)) FILTER (WHERE {1}),
        (l, r) -> coalesce($order, 0)), 0).x""",
    "pick key": "'k{1}', {0}",
    **{f"pick {way} NULLS {end}": _order(way, end) for way in ("ASC", "DESC") for end in ("FIRST", "LAST")},
    "list sum": _of_list("aggregate(xs, CAST(0 AS {2}), (s, x) -> CAST(s + x AS {2}))"),
    "list avg": _of_list("$sum / $n"),
    **{f"list var_{kind}": _of_list(_spread(less)) for kind, less in (("samp", 1), ("pop", 0))},
    **{f"list stddev_{kind}": _of_list(f"sqrt({_spread(less)})") for kind, less in (("samp", 1), ("pop", 0))},
    "list quantile_disc": _of_list("get(xs, CAST(greatest(ceil({2} * $n), 1) - 1 AS int))"),
    "list quantile_cont": _of_list(
        f"{_AT.format('floor')} + ({_AT.format('ceil')} - {_AT.format('floor')}) * mod({{2}} * ($n - 1), 1)"
    ),
}
_TYPES = {
    **{name: name.lower() for name in ("TINYINT", "SMALLINT", "BIGINT", "DOUBLE", "BOOLEAN", "DATE")},
    **{"DECIMAL": "decimal({0}, {1})", "FLOAT": "double", "VARCHAR": "string", "INTERVAL": "bigint"},
    **{"TIMESTAMP": "timestamp", TIMESTAMPTZ: "timestamp", "INTEGER": "int", NULL: "int"},
}

SPARK = Dialect("Spark", _TYPES, with_shared(_FORMS, "double"))
