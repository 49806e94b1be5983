"""PostgreSQL's total forms.

It takes any overflow for an error, and an underflow of floats too. It folds constants even in a branch that no
row takes, so a guard here reads the same arguments as the call that it guards. Text is always compared by bytes.
"""

from privsql.engines.remote.forms import DAYS, INFINITY, MICROS, NAN, between, with_shared
from privsql.engines.remote.values import Dialect
from privsql.policy.scalars import TIMESTAMPTZ
from privsql.trees import NULL


def _inside(value: str, low: str, high: str) -> str:
    """NULL unless strictly between the two, with the value computed once. NaN sorts above every number."""
    return f"nullif(nullif(least(greatest({value}, {low}), {high}), {low}), {high})"


def _by_size(logarithm: str, huge: str, exact: str) -> str:
    """The logarithm of a result says whether to compute it. It is NULL where an argument is 0."""
    bucket = f"width_bucket({logarithm}, CAST(ARRAY[-708, 709.7] AS float8[]))"
    return f"CASE {bucket} WHEN 0 THEN 0 WHEN 2 THEN {huge} * {INFINITY} ELSE {exact} END"


def _of_list(aggregate: str) -> str:
    return f"SELECT {aggregate} FROM (SELECT {{1}} AS x FROM unnest({{0}}) AS e) AS listed"


_LN = ["ln(abs(nullif({0}, 0)))", "ln(abs(nullif({1}, 0)))"]
_SIGN = "sign({0}) * sign({1})"
_EXPONENT = f"{_LN[0]} * sign({{1}}) * least(greatest(abs({{1}}), 1e-100), 1e100)"
_PARTS = {
    name: name for name in ("year", "isoyear", "quarter", "month", "week", "day", "isodow", "hour", "minute")
}

_FORMS = {
    "literal": "E'{0}'",
    "text": '({0} COLLATE "C")',
    "cast": "CAST({0} AS {1})",
    # OFFSET keeps the planner from putting the definition back in each place.
    "let": "SELECT ({2}) FROM (SELECT {1} AS {0} OFFSET 0) AS let",
    # IS NOT DISTINCT FROM cannot be the key of a hash join. The last test seldom runs.
    "same": "coalesce({0}, {2}) = coalesce({1}, {2}) AND (({1} <> {2}) IS TRUE OR ({0} IS NULL) = ({1} IS NULL))",
    "in query": "{0} IN {1}",
    "row": "CAST(ARRAY[{0}] AS text)",
    "hash": "hash_record_extended(ROW({0}), 0)",
    # Casts
    "fit": f"CAST({_inside('{0}', '{2}', '{3}')} AS {{1}})",
    "rint": "round({0})",
    "to float": f"""CAST(CAST(CASE WHEN abs({{0}}) < 1e-45 THEN 0
        WHEN abs({{0}}) > 3.4028235e38 AND abs({{0}}) < {INFINITY} THEN NULL ELSE {{0}} END AS real) AS float8)""",
    "float to number": "CAST(CAST({0} AS text) AS numeric)",
    "text to number": "CAST(CASE WHEN {0} ~ {1} THEN {0} END AS {2})",
    "decimal to text": "CAST(round({0}, {1}) AS text)",
    "date to timestamp": "CAST(CASE WHEN {0} < '294247-01-01' OR {0} = 'infinity' THEN {0} END AS {1})",
    # Numbers
    "divide integers": "{0} / nullif({1}, 0)",
    "divide decimals": "div({0}, nullif({1}, 0))",
    "- decimal": "-({0})",
    "abs decimal": "abs({0})",
    "trunc decimal": "trunc({0})",
    "saturate": f"CASE WHEN abs({{0}}) > {{1}} THEN {{0}} * {INFINITY} ELSE {{0}} END",
    "* of floats": _by_size(" + ".join(_LN), _SIGN, "{0} * {1}"),
    "/ of floats": _by_size(
        " - ".join(_LN),
        _SIGN,
        f"CASE WHEN {{1}} = 0 THEN {{0}} * {INFINITY} ELSE {{0}} / nullif({{1}}, 0) END",
    ),
    "exp": _by_size("{0}", "{0}", "exp({0})"),
    "power": f"""CASE WHEN {{0}} = 0 AND {{1}} < 0 THEN {INFINITY} WHEN {{0}} < 0 AND {{1}} <> floor({{1}}) THEN {NAN}
        ELSE {_by_size(_EXPONENT, "1", "power({0}, {1})")} END""",
    **{name: f"{name}({{0}})" for name in ("floor", "ceil", "trunc")},
    "xor": "{0} # {1}",
    # Text. The "C" collation knows the case of ASCII alone.
    **{name: f'{name}(CAST({{0}} AS text) COLLATE "und-x-icu")' for name in ("lower", "upper")},
    "sha256": "encode(sha256(convert_to({0}, 'UTF8')), 'hex')",
    # Dates and times
    "tame date": _inside("{0}", "'0001-12-31 BC'", "'100000-01-01'"),
    "tame timestamp": _inside("{0}", "'0001-12-31 23:59:59.999999 BC'", "'100000-01-01'"),
    **{
        name: f"CAST(date_part('{part}', {{0}}) AS bigint)"
        for name, part in (_PARTS | {"dayofyear": "doy"}).items()
    },
    "days": "CAST({0} - DATE '1970-01-01' AS bigint)",
    "date": f"DATE '1970-01-01' + CAST({DAYS} AS integer)",
    "micros": "CAST(extract(epoch FROM {0}) * 1000000 AS bigint)",
    "timestamp": f"""TIMESTAMP '1970-01-01' + make_interval(days => CAST({MICROS} / 86400000000 AS integer))
        + mod({{0}}, 86400000000) * INTERVAL '1 microsecond'""",
    "add_months": f"{{0}} + make_interval(months => CAST({between(1, -48_000, 48_000)} AS integer))",
    # Aggregates
    "sum of bigints": "sum({0}){1}",
    "collect": "array_agg",
    "pick": "(array_agg({0} ORDER BY $order) FILTER (WHERE {1}))[1]",
    "pick key": "{0}",
    **{
        f"pick {way} NULLS {end}": f"{{0}} {way} NULLS {end}"
        for way in ("ASC", "DESC")
        for end in ("FIRST", "LAST")
    },
    **{
        f"list {name}": _of_list(f"{name}(x ORDER BY x)")
        for name in ("sum", "avg", "var_samp", "var_pop", "stddev_samp", "stddev_pop")
    },
    "list quantile_cont": _of_list("percentile_cont({2}) WITHIN GROUP (ORDER BY x)"),
    "list quantile_disc": _of_list("percentile_disc({2}) WITHIN GROUP (ORDER BY x)"),
    "list mode": _of_list("mode() WITHIN GROUP (ORDER BY x)"),
}
_TYPES = {
    **{"TINYINT": "smallint", "SMALLINT": "smallint", "INTEGER": "integer", "BIGINT": "bigint"},
    **{"DECIMAL": "numeric", "FLOAT": "float8", "DOUBLE": "float8", "BOOLEAN": "boolean", "VARCHAR": "text"},
    **{
        "DATE": "date",
        "TIMESTAMP": "timestamp",
        TIMESTAMPTZ: "timestamptz",
        "INTERVAL": "bigint",
        NULL: "integer",
    },
}

POSTGRES = Dialect("PostgreSQL", _TYPES, with_shared(_FORMS, "float8"), widest_row=7_900)
