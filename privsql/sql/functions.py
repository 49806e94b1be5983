"""The functions that may run on private rows. This table is the allow-list, the docs' list and the tests' cases.

Each entry is a call as an analyst writes it. An argument shown as a column may be any allowed expression; one
shown as a constant must be a constant.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache

from sqlglot import exp

from privsql.sql.parse import Query, parse
from privsql.trees import Expr


def _entries(text: str) -> tuple[str, ...]:
    return tuple(entry.strip() for entry in text.split(";"))


FUNCTIONS: Mapping[str, tuple[str, ...]] = {
    "Logic": _entries(
        """b AND c; b OR c; NOT b; x = y; x <> y; x < y; x <= y; x > y; x >= y; x IS NULL; b IS TRUE;
        x IS DISTINCT FROM y; x IS NOT DISTINCT FROM y; n BETWEEN m AND x; n IN (m, x);
        CASE WHEN b THEN x ELSE y END; if(b, x, y); coalesce(x, y); ifnull(x, y); nullif(x, y);
        greatest(x, y); least(x, y); CAST(s AS INTEGER); TRY_CAST(s AS DATE); TRY(n + m)"""
    ),
    "Numbers": _entries(
        """x + y; x - y; x * y; x / y; n // m; n % m; -x; n & m; n | m; xor(n, m); abs(x); sign(x); floor(x);
        ceil(x); round(x); round(x, 2); round_even(x, 2); trunc(x); even(x); power(x, y); sqrt(x); cbrt(x);
        exp(x); ln(x); log(x); log(x, y); log2(x); log10(x); gcd(n, m); lcm(n, m); fmod(x, y); fdiv(x, y);
        sin(x); cos(x); tan(x); asin(x); acos(x); atan(x); atan2(x, y); tanh(x); degrees(x); radians(x)"""
    ),
    "Text": _entries(
        """s || t; concat(s, t); concat_ws('-', s, t); length(s); strlen(s); lower(s); upper(s); trim(s);
        trim(s, 'x'); ltrim(s); rtrim(s); left(s, n); right(s, n); substring(s, n); substring(s, n, m);
        reverse(s); replace(s, 'a', 'b'); translate(s, 'ab', 'cd'); lpad(s, 5, '0'); rpad(s, 5, '0');
        strip_accents(s); split_part(s, ',', n); strpos(s, t); contains(s, t); starts_with(s, t);
        ends_with(s, t); ascii(s); unicode(s); md5(s); sha256(s); hash(s)"""
    ),
    "Patterns": _entries(
        r"""s LIKE 'a%'; s ILIKE 'a%'; s SIMILAR TO 'a.*'; regexp_matches(s, 'a+');
        regexp_matches(s, 'a+', 'i'); regexp_full_match(s, 'a+'); regexp_extract(s, '(a+)b', 1);
        regexp_replace(s, 'a+', 'b'); regexp_replace(s, 'a+', 'b', 'g')"""
    ),
    "Dates and times": _entries(
        """date_trunc('month', ts); date_part('year', ts); extract(year FROM ts); year(d); isoyear(d);
        quarter(d); month(d); week(d); weekofyear(d); yearweek(d); day(d); dayofmonth(d); dayofweek(d);
        weekday(d); isodow(d); dayofyear(d); decade(d); century(d); hour(ts); minute(ts); second(ts);
        dayname(d); monthname(d); last_day(d); date(ts); epoch(ts); epoch_ms(ts); epoch_us(ts);
        to_timestamp(x); make_date(n, m, n); d + INTERVAL (n) DAY; to_days(n); to_hours(n); to_minutes(n);
        to_seconds(x); to_months(n); to_years(n); date_add(d, to_days(n)); date_diff('day', d, ts);
        date_sub('day', d, ts); age(ts, d); time_bucket(INTERVAL 7 DAY, ts); strftime(ts, '%Y-%m');
        strptime(s, '%Y-%m-%d'); try_strptime(s, '%Y-%m-%d'); ts AT TIME ZONE 'Europe/Paris'"""
    ),
}

AGGREGATES = frozenset(
    """any_value approx_count_distinct approx_quantile approx_top_k arbitrary arg_max arg_max_null
    arg_max_nulls_last arg_min arg_min_null arg_min_nulls_last argmax argmin array_agg avg bit_and bit_or bit_xor
    bitstring_agg bool_and bool_or combine_aggr corr count count_if count_star countif covar_pop covar_samp
    decimal_average entropy favg first fsum geomean geometric_mean group_concat histogram histogram_exact
    json_group_array json_group_object json_group_structure kahan_sum kurtosis kurtosis_pop last list listagg lttb
    mad max max_by mean median min min_by mode product quantile quantile_cont quantile_disc regr_avgx regr_avgy
    regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy reservoir_quantile sem skewness stddev
    stddev_pop stddev_samp string_agg sum sum_no_overflow sumkahan var_pop var_samp variance variant_group_array
    variant_group_object wavg weighted_avg""".split()  # noqa: SIM905
)
"""Every aggregate of DuckDB, allowed or not: sqlglot takes many of them for scalar functions."""

VOLATILE = frozenset(
    {"rand", "random", "uuid", "gen_random_uuid", "uuidv4", "uuidv7", "error", "txid_current"}
)

CLOCKS = frozenset(
    """current_date current_time current_timestamp localtime localtimestamp now today get_current_time
    get_current_timestamp current_localtime current_localtimestamp transaction_timestamp pg_conf_load_time
    pg_postmaster_start_time""".split()  # noqa: SIM905
)

_VARIADIC = (exp.Concat, exp.ConcatWs, exp.Coalesce, exp.Greatest, exp.Least, exp.In, exp.Case)


def examples() -> list[Expr]:
    query = parse("SELECT " + ", ".join(entry for entries in FUNCTIONS.values() for entry in entries))
    assert isinstance(query, Query)
    return list(query.tree.selects)


def as_markdown() -> str:
    """The table in docs/sql.md."""
    rows = ((kind, ", ".join(f"`{entry}`" for entry in entries)) for kind, entries in FUNCTIONS.items())
    return "| Kind | Calls |\n|---|---|\n" + "".join(
        "| {} | {} |\n".format(kind, calls.replace("|", "\\|")) for kind, calls in rows
    )


def arguments(node: Expr) -> Iterator[tuple[str, Expr]]:
    """Each child, with a name for its place in the call."""
    for child in node.iter_expressions():
        numbered = child.index is not None and not isinstance(node, _VARIADIC)
        yield f"{child.arg_key}{child.index if numbered else ''}", child


def _identity(node: Expr) -> tuple[type, str]:
    return type(node), node.name.lower() if isinstance(node, exp.Anonymous) else ""


def varying_arguments(node: Expr) -> set[str] | None:
    """The places in this call that may read private rows; None if the function is not allowed."""
    return _allowed().get(_identity(node))


@cache
def _allowed() -> dict[tuple[type, str], set[str]]:
    allowed: dict[tuple[type, str], set[str]] = defaultdict(set)
    for example in examples():
        for node in example.walk():
            if not isinstance(node, exp.Column) and node.find(exp.Column):
                allowed[_identity(node)] |= {
                    place for place, child in arguments(node) if child.find(exp.Column)
                }
    return dict(allowed)


if __name__ == "__main__":
    print(as_markdown())
