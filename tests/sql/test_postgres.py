"""PostgreSQL's dialect, against a real PostgreSQL: the same names, types and values."""

import datetime as dt
import math
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest

import privsql
from privsql.dbapi import Connection
from privsql.engines.duckdb import DuckDBEngine
from privsql.gateway import Session
from privsql.policy import load_policy
from privsql.proxy.types import pg_type
from tests.programs import real_postgres
from tests.support import HUGE, spent, write_policy

COLUMNS = {
    "id": ("int4", pa.int32()),
    "small": ("int2", pa.int16()),
    "n": ("int4", pa.int32()),
    "big": ("int8", pa.int64()),
    "price": ("numeric(10,2)", pa.decimal128(10, 2)),
    "r": ("float4", pa.float32()),
    "x": ("float8", pa.float64()),
    "s": ("text", pa.string()),
    "b": ("bool", pa.bool_()),
    "d": ("date", pa.date32()),
    "ts": ("timestamp", pa.timestamp("us")),
}
KINDS = [
    (300, 7, 10**10 + 1, Decimal("2.50"), 0.5, 2.5, "a_c", True, "2021-01-03", "2021-03-04 15:06:07.25"),
    (-2, -7, 5, Decimal("19.99"), 1.25, 3.5, "Abc 12%", False, "2020-12-31", "2020-02-29 00:00:00"),
    (3, 4, -3, Decimal("-0.05"), 8.0, -10.0, "abc", True, "2022-09-15", "2022-09-15 09:30:59"),
]
# Several people of each kind, since a group of one is never shown.
ROWS = [
    (id_, *kind[:8], dt.date.fromisoformat(kind[8]), dt.datetime.fromisoformat(kind[9]))
    for id_, kind in enumerate(KINDS * 5 + KINDS[:1] * 2)
] + [(id_, *[None] * 10) for id_ in range(100, 104)]


def cases(text):
    return [case.strip() for case in text.split(";")]


ON_ROWS = cases(r"""
    n / 2; n / 2.0; big / 2; big / n; price / 3; x / 2; n % 3; price % 2; -n / 2 * 2; small * 1000; small + small;
    n + big; r * 3; r + r; price * price; price + 1; big * 1.5; n / '2'; x * '1.5'; 100 / n / 2; 2 ^ n;
    n::numeric / 2; n::float / 2; n::real; big::numeric; big::numeric * big; price::numeric; x::numeric;
    (price / 1000)::numeric; price::numeric(10,1); price::numeric(10); price::int; x::int; (n / 2.0)::int;
    CAST(n AS decimal) / 3; n::text; price::text; x::text; b::int; b::text; n::bool; s::varchar(2); s::char(1);
    n::pg_catalog.int8; abs(n) / 2; round(x); round(price); round(price, 1); round(n / 3.0, 2); round(n) / 2;
    round(n, 1) / 2; round(x::numeric, 2); floor(n) / 2; floor(price) / 2; ceil(x); ceiling(n / 2.0); trunc(x);
    trunc(price, 1); sign(n) / 2; sign(price) / 2; mod(n, 3); div(n, 2); div(price, 2); power(n, 2) / 2;
    sqrt(abs(n)); ln(abs(price)); log(abs(x)); exp(1.0 / n); n & 3; n # 3; width_bucket(x, 0, 10, 5);
    width_bucket(price, 20, 0, 4); greatest(n, 1) / 2; least(n, price); coalesce(n, 0) / 2; coalesce(n, 0.5) / 2;
    nullif(n, 7) / 2; CASE WHEN b THEN 1 ELSE 0 END; CASE WHEN b THEN n ELSE big END / 2; CASE n WHEN 7 THEN 'x' END;
    CASE WHEN b THEN 1 ELSE 2.0 END / 4; CASE WHEN b THEN 'y' ELSE s END; n > 0; NOT b; b IS NOT TRUE; n IS NULL;
    n BETWEEN 1 AND 5; n IN (4, 7); n = ANY (ARRAY[4, 7]); n = ANY ('{4,7}'); n <> ALL (ARRAY[4, 7]);
    s <> ALL ('{abc,"a b"}'); n IS DISTINCT FROM 7; (n); S; T.N;
    floor((price - 2.2) / 0.1); floor(n * 0.3 / (price / price * 0 + 0.1)::numeric(4,1)); round((n + 194) / 200.0, 2);
    ((n + 194) / 200.0)::numeric(5,2); trunc((n + 22) / 100.0, 2); round((x / 1e9)::numeric, 12); round(n * 10, -1);
    sign(price) * 100 * 100; price * price * price * 1000000; price / (n - 0.25);
    (n, b) = (7, true); (n, b) <> (7, true); octet_length(s); d - '2020-01-01'; d + make_interval(days => n, mins => 5);
    d + make_interval(0, n); d + n * INTERVAL '1 day'; floor(extract(epoch FROM ts) / 86400) * 86400;
    length(s) / 2; char_length(s); upper(s); pg_catalog.lower(s); s || n; s || x; floor(n / 3.0) * 10 || 's';
    concat(s, n, b, x); concat_ws('-', s, NULL, d); format('%s: %s%%', s, n); trim(s); trim(LEADING 'a' FROM s);
    btrim(s, 'ac'); left(s, 2); left(s, -1); right(s, 2); substring(s, 2); substring(s FROM 2 FOR 1);
    substr(s, 0, 2); substring(s, -1, 3); substring(s, -2); substring(s, n, 9); substring(s FROM '[0-9]+');
    substring(s FROM 'a(.)'); position('c' IN s); strpos(s, 'b') / 2; replace(s, 'a', 'z'); split_part(s, ' ', 2);
    lpad(s, 5, '*'); reverse(s); translate(s, 'ab', 'x'); md5(s); ascii(s); starts_with(s, 'a');
    s LIKE 'a_c'; s LIKE 'a\_c'; s NOT LIKE '%\%'; s ILIKE 'a%'; s ILIKE 'A\_%'; s LIKE 'a/_c' ESCAPE '/';
    s LIKE '%' || 'b' || '%'; s LIKE ANY (ARRAY['A%', '%\_c']); s SIMILAR TO '(a|A)b%'; s NOT SIMILAR TO 'a.c';
    s SIMILAR TO '[a-c]{3}'; s ~ '^a'; s !~ 'b'; s ~* '^a'; s OPERATOR(pg_catalog.~) 'c$' COLLATE "C"; s < 'B';
    s = E'a\x5fc'; regexp_replace(s, '[a-c]', '-'); regexp_replace(s, '[a-c]', '-', 'g');
    d + 1; d - DATE '2020-01-01'; (d - DATE '2020-01-01') / 7; d + INTERVAL '1 month'; ts - INTERVAL '90 minutes';
    ts::date; d::timestamp; d::text; date(ts); d > '2021-01-01';
    extract(year FROM d); extract(year FROM d) / 10; extract(year FROM d)::text; extract(dow FROM d);
    extract(isodow FROM d); extract(week FROM d); extract(doy FROM d); extract(quarter FROM ts);
    extract(second FROM ts); extract(milliseconds FROM ts); extract(epoch FROM ts); extract(day FROM ts - d);
    date_part('month', d) / 2; date_part('year', d)::text; date_trunc('week', ts); date_trunc('month', d)::date;
    date_bin('15 minutes', ts, '2020-01-01'); extract(year FROM age(DATE '2024-01-01', d)); make_date(2020, 1, abs(n));
    to_char(d, 'YYYY-MM'); to_char(ts, 'HH24:MI:SS.MS'); to_char(d, 'Month DD, YYYY'); to_char(d, 'FMMonth FMDD');
    to_char(d, 'Dy DY mon'); to_char(d, 'YYYY-"Q"Q'); to_char(d, 'IYYY-IW D'); to_char(ts, 'hh12 am');
    to_char(d, 'yyyy-mm-dd'); d >= to_date('01 Jan 2021', 'DD Mon YYYY'); to_timestamp(n);
    ts >= to_timestamp('2021-01-01 00:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US'); ts AT TIME ZONE 'Europe/Paris'
""")

AGGREGATES = cases("""
    count(*); COUNT(n); count(DISTINCT id); count(*) / 4; sum(n); sum(small); sum(big); sum(price); sum(x); sum(1);
    sum(n) / count(*); sum(n) / 4; sum(id::int8) / 8; sum(id::int8) / count(*); sum(price) / count(*);
    100.0 * sum(n) / count(*); sum(n)::numeric / count(*); sum(n)::float / count(*); avg(n); avg(price); avg(x);
    round(avg(n), 2); avg(n)::int; avg(n)::numeric(6,1); min(n); max(price); max(d); stddev(n); variance(x);
    count(*) FILTER (WHERE b); sum(n) FILTER (WHERE b) / 4; sum(CASE WHEN b THEN 1 ELSE 0 END) / count(*);
    sum(CASE WHEN b THEN 1 ELSE 0.0 END) / count(*); coalesce(sum(id::int8), 0) / 8; sum(length(s)) / 4;
    sum(extract(month FROM d)) / 4; sum(n / 2);
    corr(n, x); bool_or(b); count(*)::text; sum(big) * 1.5; count(*) / sum(price);
    count(*) + 1
""")

QUERIES = cases("""
    SELECT s, count(*) FROM t GROUP BY s ORDER BY count DESC, s;
    SELECT s, sum(n), sum(big) FROM t GROUP BY 1 ORDER BY 2 DESC, 1;
    SELECT S AS Kind, Count(*) AS "How Many" FROM Public.T GROUP BY kind ORDER BY KIND DESC;
    SELECT lower(s), count(*) FROM t GROUP BY lower ORDER BY lower;
    SELECT -n AS "N", count(*) FROM t GROUP BY n ORDER BY n;
    SELECT count(*) AS "A", -min(n) AS a, b FROM t GROUP BY b ORDER BY a;
    SELECT -n AS n, count(*) FROM t GROUP BY t.n HAVING t.n > 0 ORDER BY n;
    SELECT g.count / 2, sum / 8 FROM (SELECT count(*), sum(id::int8) FROM t) g;
    SELECT * FROM (SELECT sum(n), sum(big), 1 + 1 FROM t) g;
    WITH g(total, wide) AS (SELECT sum(n), sum(id::int8) FROM t) SELECT total / 4, wide / 8, g.* FROM g;
    SELECT sum(total) / 8 FROM (SELECT id, sum(id) AS total FROM t GROUP BY id) p;
    SELECT sum(visits) / 4 FROM (SELECT id, count(*) AS visits FROM t GROUP BY id) p;
    SELECT b, count(*) / sum(count(*)) OVER (), rank() OVER (ORDER BY count(*)) FROM t GROUP BY b ORDER BY b;
    SELECT (SELECT sum(id::int8) FROM t) / 8, (SELECT count(*) FROM t), EXISTS (SELECT 1);
    SELECT v / 8 FROM (SELECT sum(id::int8) AS v FROM t UNION ALL SELECT 1) u ORDER BY 1;
    SELECT 'all', count(*) FROM t UNION ALL SELECT s, sum(n) FROM t GROUP BY s ORDER BY 2, 1;
    SELECT b, s, sum(n) FROM t WHERE n > -100 GROUP BY ROLLUP (b, s) ORDER BY 1, 2;
    SELECT DISTINCT b FROM t ORDER BY b DESC FETCH FIRST 2 ROWS ONLY;
    SELECT k.column2, sum(n) / 2 FROM t JOIN (VALUES (7, 'seven'), (4, 'four')) k ON n = column1 GROUP BY 1 ORDER BY 1;
    SELECT n::text, avg(price) FROM t WHERE s NOT LIKE '%x' GROUP BY n ORDER BY n LIMIT ALL OFFSET 1
""")

PUBLIC_QUERIES = cases(r"""
    SELECT 1, 1.5, 'a', NULL, true, 3000000000, 1e3;
    SELECT 7 / 2, -7 / 2, 7.0 / 2, -2 ^ 2, 2 ^ 3 ^ 2, '5'::int, 0.00025::numeric;
    SELECT '1.005'::numeric, round(1.005::numeric, 2), DATE '2020-01-01', INTERVAL '1 day' / 2, INTERVAL '2' HOUR;
    SELECT ARRAY[1, 2], (ARRAY['a', 'b'])[1], '{1,2}'::int[], array_length(ARRAY[1], 1), 'a'::text, $$it's$$;
    SELECT current_date - current_date, now() > '2020-01-01', current_date;
    SELECT ts - d, (ts - TIMESTAMP '2020-01-01') / 2 FROM t ORDER BY id;
    SELECT (ARRAY[1, 2, 3])[id / 2 + 1], (ARRAY[1, 2, 3])[length(s)], (ARRAY[1, 2, 3])[2:3] FROM t ORDER BY id;
    SELECT * FROM t ORDER BY id; SELECT * FROM t a JOIN t b USING (id) ORDER BY id;
    SELECT * FROM (SELECT n, id, b FROM t) a JOIN (SELECT s, id FROM t) c USING (id) NATURAL LEFT JOIN (SELECT true b) e
        ORDER BY 2;
    SELECT a.n / b.n FROM (t a JOIN t b ON a.id = b.id + 1) ORDER BY a.id;
    SELECT id, (SELECT sum(o.big) / 4 FROM t o WHERE o.n = t.n) FROM t ORDER BY id;
    SELECT half FROM t, LATERAL (SELECT sum(t.big + g) / 2 AS half FROM generate_series(1, 2) g) l ORDER BY id;
    SELECT g, g / 2 FROM generate_series(1, 3) g; SELECT * FROM generate_series(1, 5, 2);
    SELECT generate_series(1, 2); SELECT u FROM unnest(ARRAY['a', 'b']) u;
    SELECT * FROM unnest(ARRAY['a', 'b']) WITH ORDINALITY AS u(letter, place); VALUES (1, 'a'), (2, 'b');
    WITH RECURSIVE c(k) AS (SELECT 9 UNION ALL SELECT k / 2 FROM c WHERE k > 0) SELECT * FROM c;
    SELECT string_agg(s, ',' ORDER BY id), array_agg(n ORDER BY id), every(b), sum(DISTINCT big) / 4 FROM t;
    SELECT percentile_cont(0.3) WITHIN GROUP (ORDER BY price), percentile_disc(0.5) WITHIN GROUP (ORDER BY n) FROM t;
    SELECT ntile(2) OVER w, sum(big) OVER w / 2, lag(n) OVER w / 2 FROM t WINDOW w AS (ORDER BY id) ORDER BY id;
    SELECT DISTINCT ON (b) b, id FROM t ORDER BY b, id DESC; SELECT initcap(s), s LIKE s FROM t ORDER BY id;
    SELECT x::int FROM t GROUP BY x HAVING x > 2.2 ORDER BY x; SELECT -n AS n FROM t ORDER BY n + 0, id;
    SELECT 'a_c' LIKE 'a\_c', 'a\c' LIKE 'a\c' ESCAPE '', 'a_c' LIKE concat('a\_', 'c')
""")


@pytest.fixture(scope="module")
def real():
    with real_postgres() as address, psycopg.connect(address, autocommit=True) as connection:
        connection.execute(f"CREATE TABLE t ({', '.join(f'{name} {t}' for name, (t, _) in COLUMNS.items())})")
        with connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in ROWS:
                copy.write_row(row)
        yield connection


def opened(folder, entry):
    policy = load_policy(write_policy(folder, f"t: {{{entry}}}"))
    schema = pa.schema({name: type_ for name, (_, type_) in COLUMNS.items()})
    rows = pa.Table.from_pylist([dict(zip(COLUMNS, row, strict=True)) for row in ROWS], schema)
    connection = Connection(Session(policy, DuckDBEngine(policy, {"t": rows}), "ann", "postgres"))
    connection.execute(f"SET epsilon = {HUGE}")
    return connection


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("public"), "protection: public") as connection:
        yield connection


@pytest.fixture(scope="module")
def noised(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("noised"), "protection: noise, key: id, unit: id") as connection:
        yield connection


def same(got, wanted, tolerance):
    if isinstance(got, float | Decimal) and isinstance(wanted, float | Decimal):
        return math.isclose(got, wanted, rel_tol=tolerance, abs_tol=tolerance)
    return got == wanted


def compare(real, ours, sql, tolerance=1e-12):
    wanted, got = real.execute(sql), ours.execute(sql)
    # privsql has one type of text.
    texts = {1042: 25, 1043: 25}
    assert [(c[0], pg_type(c[1]).oid) for c in got.description] == [
        (c.name, texts.get(c.type_code, c.type_code)) for c in wanted.description
    ]
    for got_row, wanted_row in zip(got.fetchall(), wanted.fetchall(), strict=True):
        assert all(same(*pair, tolerance) for pair in zip(got_row, wanted_row, strict=True)), (
            got_row,
            wanted_row,
        )


@pytest.mark.parametrize("expression", ON_ROWS)
def test_an_expression_means_the_same_on_public_and_on_protected_rows(real, public, noised, expression):
    compare(real, public, f"SELECT {expression} FROM t ORDER BY id")
    compare(real, noised, f"SELECT {expression}, count(*) FROM t GROUP BY 1 ORDER BY 1")


@pytest.mark.parametrize("sql", [*(f"SELECT {aggregate} FROM t" for aggregate in AGGREGATES), *QUERIES])
def test_an_aggregate_query_means_the_same(real, public, noised, sql):
    compare(real, public, sql)
    compare(real, noised, sql, tolerance=1e-4)


@pytest.mark.parametrize("sql", PUBLIC_QUERIES)
def test_a_query_on_public_rows_means_the_same(real, public, sql):
    compare(real, public, sql)


@pytest.mark.parametrize(
    "sql",
    cases(r"SELECT 1 / 0; SELECT 1.0 / 0; SELECT 1::float / 0; SELECT 2147483647 + 1; SELECT 'ab' LIKE 'a\'"),
)
def test_what_fails_there_fails_here(real, public, sql):
    with pytest.raises(psycopg.DataError):
        real.execute(sql)
    with pytest.raises(privsql.DataError):
        public.execute(sql)


@pytest.mark.parametrize(
    ("sql", "hint"),
    [
        ("SELECT to_char(avg(n), '990.0') FROM t", "round"),
        ("SELECT to_char(d, 'YYYY-WW'), count(*) FROM t GROUP BY 1", "WW is not supported"),
        ("SELECT to_char(d, s), count(*) FROM t GROUP BY 1", "string literal"),
        ("SELECT regexp_matches('a', 'a')", "substring"),
        ("SELECT format('%5s', 'a')", "takes %s"),
        ('SELECT a FROM (SELECT 1 AS "A", 2 AS a) x', "Rename one"),
        ("SELECT " + "substring('a', length(" * 20 + "'a'" + "), 1)" * 20, "too large to translate"),
        ("SELECT 'a' COLLATE '" + "(" * 20_000 + "'", "nested past the limit"),
        ("SELECT count(*) INTO copy FROM t", "only reads"),
        ("WITH gone AS (DELETE FROM t RETURNING *) SELECT count(*) FROM gone", "only reads"),
    ],
    ids=lambda text: text[:40],
)
def test_what_cannot_be_translated_is_refused_with_a_hint(noised, sql, hint):
    before = spent(noised)
    with pytest.raises(privsql.QueryRefused, match=hint):
        noised.execute(sql)
    assert spent(noised) == before


def test_parameters_and_margins(noised):
    cursor = noised.execute("SELECT sum(n) / $1, margin(sum(n)) FROM t WHERE s LIKE $2", [2, r"a\_c"])
    assert [column[:2] for column in cursor.description] == [("?column?", "BIGINT"), ("margin", "DOUBLE")]
    assert cursor.fetchone() == (24, pytest.approx(0, abs=1))
