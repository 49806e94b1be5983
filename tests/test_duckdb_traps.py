"""Ways in which DuckDB and sqlglot would leak or mislead if used plainly."""

import re
import subprocess
import sys

import duckdb
import pyarrow as pa
import pytest

import privsql
from privsql.plan import guard
from privsql.sql import check
from tests.support import HUGE, connect, spent, write_policy

TABLES = """
    t: {protection: noise, key: id, unit: id, columns: {ssn: {hidden: true}, kind: {values: [a, b]}}},
    events: {protection: noise, unit: id},
    pub: {protection: public}"""


@pytest.fixture
def con(tmp_path):
    with duckdb.connect(tmp_path / "data.duckdb") as data:
        data.execute(
            """
            CREATE TABLE t (id INT, ssn VARCHAR, s VARCHAR, name VARCHAR COLLATE NOCASE, kind VARCHAR, x DOUBLE, d DATE,
                            gap INTERVAL, big HUGEINT);
            INSERT INTO t SELECT n, 'ssn' || n, 'secret' || n, if(n = 0, 'aLiCe', 'alice'), if(n % 2, 'a', 'b'),
                if(n = 0, '-0.0', '0.0'), DATE '2020-01-01', if(n = 0, INTERVAL 30 DAYS, INTERVAL 1 MONTH),
                170141183460469231731687303715884105727 FROM range(400) r(n);
            CREATE TABLE events AS SELECT n % 400 AS id, 1 AS day, n AS v,
                (10 ** (30 * (n // 400 % 2))) * (1 - n // 1200 * 2) AS f
                FROM range(1600) r(n);
            CREATE TABLE pub AS SELECT 1 AS one;
            CREATE TABLE other AS SELECT 'unlisted' AS x;
            CREATE MACRO abs(x) AS 42;
            CREATE MACRO privsql_laplace(a, b, c) AS 0;
            """
        )
    with connect(tmp_path, TABLES, extra="source: data.duckdb", epsilon=HUGE) as connection:
        yield connection


def rows(con, sql):
    return con.execute(sql).fetchall()


@pytest.mark.parametrize(
    "sql",
    [
        "WITH c AS NOT MATERIALIZED (SELECT sum(id) AS n FROM t) SELECT a.n = b.n FROM c a, c b",
        "SELECT sum(id) = sum(id) FROM t",
        "SELECT (SELECT sum(id) FROM t) = (SELECT sum(u.id) FROM t AS u)",
        "SELECT count(DISTINCT (SELECT sum(id) + r.n * 0 FROM t)) = 1 FROM range(100) r(n)",
        "WITH RECURSIVE c AS (SELECT sum(id) AS n FROM t), r(i, n) AS (SELECT 1, n FROM c UNION ALL "
        "SELECT i + 1, (SELECT n FROM c) FROM r WHERE i < 50) SELECT count(DISTINCT n) = 1 FROM r",
        "SELECT bool_and(n > 39900.5) IS NOT FALSE "
        "FROM (SELECT sum(id) n FROM t GROUP BY kind HAVING sum(id) > 39900.5)",
    ],
)
def test_a_noisy_value_is_drawn_once_however_often_it_is_read(con, sql):
    con.execute("SET epsilon = 1")
    try:
        assert rows(con, sql) == [(True,)]
    except privsql.QueryRefused:
        assert spent(con) == 0
    else:
        assert spent(con) == pytest.approx(1, abs=1e-6)


def test_the_sources_macros_replace_neither_functions_nor_noise(con):
    assert rows(con, "SELECT sum(abs(id)) FROM t") == [(79800,)]
    con.execute("SET epsilon = 0.01")
    con.execute("SET reuse = off")
    assert len({rows(con, "SELECT count(*) FROM t")[0] for _ in range(8)}) > 1


def test_an_empty_total_is_noised_too(con):
    con.execute("SET epsilon = 0.01")
    con.execute("SET reuse = off")
    assert len({rows(con, "SELECT count(*) FROM t WHERE id < 0")[0] for _ in range(50)}) > 1


@pytest.mark.parametrize(
    "sql",
    [
        "WITH a AS (DELETE FROM pub RETURNING *) SELECT * FROM a",
        "WITH a AS (INSERT INTO pub VALUES (2) RETURNING *) SELECT * FROM a",
        "SELECT * INTO z FROM pub",
        "SELECT 1; DROP TABLE pub",
        "DESCRIBE SELECT 1; CREATE TABLE z (a INT)",
        "EXPLAIN SELECT 1; DROP TABLE pub",
        "COPY pub TO 'out.csv'",
        "CREATE MACRO abs(x) AS 42",
        "ATTACH ':memory:' AS m",
        "SET search_path = 'x'",
        "SET enable_external_access = true",
        "SET VARIABLE a = 1",
        "PRAGMA database_list",
        "CALL pragma_storage_info('t')",
        "CHECKPOINT",
        "SUMMARIZE t",
        "FROM (SUMMARIZE t)",
        "FROM (DESCRIBE t)",
        "PIVOT t ON name",
        "DESCRIBE PIVOT t ON name",
        "FROM (PIVOT t ON name)",
        "FROM (UNPIVOT t ON s, name)",
        "FROM t PIVOT (count(*) FOR kind IN ('a', 'b'))",
        "FROM query('SELECT * FROM t')",
        "FROM query_table('t')",
        "FROM pub, LATERAL query_table('t')",
        "FROM duckdb_views()",
        "FROM duckdb_tables",
        "FROM information_schema.tables",
        "FROM pragma_storage_info('t')",
        "FROM read_csv('policy.yaml')",
        "FROM 'policy.yaml'",
        'FROM "data.duckdb"',
        "FROM pub.csv",
        "FROM other",
        "FROM TABLES",
        "SELECT current_setting('temp_directory')",
        "SELECT sleep_ms(1)",
        "SELECT setseed(0.5)",
        # Reads of a hidden column, and of a whole row.
        "SELECT count(ssn) FROM t",
        "SELECT count(ssn.upper()) FROM t",
        "SELECT count(t['ssn']) FROM t",
        "SELECT count((t).ssn) FROM t",
        "SELECT count(DISTINCT t) FROM t",
        "SELECT count(to_json(t)) FROM t",
        "SELECT count(#2) FROM t",
        "SELECT count(COLUMNS('s.*')) FROM t",
        "SELECT count(*) FROM (SELECT * LIKE 'ss%' FROM t)",
        "SELECT max(rowid) FROM t",
        "SELECT count(__person) FROM t",
        # Text that sqlglot writes out unquoted.
        "SELECT count(s COLLATE 'nocase), count(ssn') FROM t",
        'SELECT count(extract("year FROM d)), count(ssn), count(extract(year" FROM d)) FROM t',
        'SELECT extract("year FROM now()), (SELECT x FROM other), extract(year" FROM now())',
        'SELECT count(CAST(id AS "x)), count((ssn")) FROM t',
        'SELECT count(last_day(d, "month), (ssn")) FROM t',
        "SELECT count(d + INTERVAL '1 day), count(ssn') FROM t",
        # Failures that TRY lets through.
        "SELECT count(*) FROM t WHERE TRY(CASE WHEN id = 1 THEN s LIKE 's\\' ESCAPE '\\' ELSE false END)",
        "SELECT count(timezone(s, d::TIMESTAMP)) FROM t",
        "SELECT count(d::TIMESTAMP AT TIME ZONE s) FROM t",
        "SELECT count(CASE WHEN id = 1 THEN d::TIMESTAMP AT TIME ZONE 'nowhere' END) FROM t",
        "SELECT count(CASE WHEN id = 1 THEN time_bucket(INTERVAL 0 DAYS, d) END) FROM t",
        "SELECT count(CASE WHEN id = 1 THEN date_trunc('timezone', d) END) FROM t",
        "SELECT count(CASE WHEN id = 1 THEN extract(dow FROM gap) END) FROM t",
        "SELECT count(date_part(s, d)) FROM t",
        "SELECT count(regexp_matches(name, s)) FROM t",
        "SELECT count(CASE WHEN id = 1 THEN error(s) END) FROM t",
        "SELECT count((SELECT v FROM events e WHERE e.id = t.id)) FROM t",
        # Much work for one person, which no memory limit stops.
        "SELECT count(repeat(s, 1000000000)) FROM t WHERE id = 1",
        "SELECT count(range(id * 1000000000)) FROM t",
        "SELECT count(lpad(s, id * 1000000, 'x')) FROM t",
        "SELECT count(lpad(s, 1000000000, 'x')) FROM t",
        "SELECT count(levenshtein(s, name)) FROM t",
        "SELECT count(" + "replace(" * 8 + "s" + ", 's', 'ssss')" * 8 + ") FROM t",
        "SELECT count(s) FROM " + "(SELECT s || s AS s FROM " * 10 + "t" + ")" * 10,
        "SELECT count(*) FROM t, range(1000000) WHERE id = 1",
        f"SELECT count(*) FROM t JOIN (SELECT {10**30} + range AS k FROM range(5000)) ON k = if(id = 5, 1e30, 0)",
        "SELECT count(replace(if(id = 5, (SELECT repeat('a', 100000)), ''), 'a', 'bbb')) FROM t",
        "SELECT count(*) FROM events a JOIN events b USING (id) JOIN events c USING (id)",
        # Values that depend on other rows, on chance, or on their first spelling.
        "SELECT count(*) FROM t WHERE random() < 0.5",
        "SELECT count(*) FROM t USING SAMPLE 10",
        "SELECT gap, count(*) FROM t GROUP BY 1",
        "SELECT count(*) FROM t WHERE (SELECT month(t.gap)) = 1",
        "SELECT count(*) FROM t WHERE 1 IN (SELECT one * month(gap) FROM pub)",
        "SELECT count(*) FROM t WHERE id = 0 OR EXISTS (SELECT 1 FROM pub WHERE one = month(gap))",
        "SELECT [x], count(*) FROM t GROUP BY 1",
        "SELECT s COLLATE nocase, count(*) FROM t GROUP BY 1",
    ],
)
def test_is_refused_at_no_cost(con, sql, tmp_path):
    with pytest.raises(privsql.DatabaseError) as caught:
        con.execute(sql)
    assert "secret" not in str(caught.value)
    assert spent(con) == 0
    assert rows(con, "FROM pub") == [(1,)]


def test_a_hidden_column_reads_as_unknown_and_is_never_suggested(con):
    messages = []
    for name in ("ssn", "ssm"):
        with pytest.raises(privsql.ProgrammingError) as caught:
            con.execute(f"SELECT count({name}) FROM t")
        messages.append(str(caught.value))
    assert messages[0].splitlines()[0].replace("ssn", "ssm") == messages[1].splitlines()[0]
    assert [message.count("ssn") for message in messages] == [1, 0]


def test_renaming_by_position_cannot_reach_a_hidden_column(con):
    assert rows(con, "SELECT count(*) FROM t AS u(a, b) WHERE b LIKE 'secret%'") == [(400,)]


def test_a_recursive_cte_does_not_hide_the_table_it_is_named_after(con):
    with pytest.raises(privsql.QueryRefused):
        con.execute("WITH RECURSIVE t AS (SELECT id FROM t UNION SELECT id FROM t) SELECT * FROM t")
    assert rows(con, "WITH t AS (SELECT 5 AS id) SELECT * FROM t") == [(5,)]
    assert rows(con, "WITH t AS (SELECT 5 AS id) SELECT count(*) FROM main.t") == [(400,)]


@pytest.mark.parametrize(
    ("condition", "count"),
    [
        ("s", 0),
        ("TRY(s)", 0),
        ("s = 1", 0),
        ("s IN (1, 2, 3, 4, 5, 6, 7, 8)", 0),
        ("CASE WHEN s THEN true END", 0),
        ("id IN (SELECT one FROM pub) OR big IN (SELECT one::DECIMAL(38, 30) FROM pub)", 1),
        ("EXISTS (SELECT 1 FROM pub WHERE one = s)", 0),
        ("big + id > 0", 1),
        ("id // (id - 1) > 0", 398),
        ("s ILIKE '%s%e%c%_%1'", 40),
    ],
)
def test_a_row_that_would_fail_counts_as_null(con, condition, count):
    assert rows(con, f"SELECT count(*) FROM t WHERE {condition}") == [(count,)]


def test_matches_that_wait_on_a_release_count_with_the_others(con):
    with pytest.raises(privsql.QueryRefused, match="joined to 1,200 public rows"):
        con.execute("SELECT count(*) FROM t, range(600), (SELECT kind AS k, count(*) FROM t GROUP BY 1)")


@pytest.mark.parametrize(
    "moment",
    ["now()", "(SELECT now())", "(WITH c AS (SELECT current_date AS v) FROM c)", "d + age(d)", "ago(gap)"],
)
def test_no_statement_of_a_release_reads_the_clock(con, moment):
    lines = rows(con, f"EXPLAIN SELECT count(*) FROM t WHERE d < {moment}")
    statements = " ".join(detail for item, detail in lines if item in ("input", "private SQL")).lower()
    assert re.search(r"'20\d\d-", statements)
    assert not re.search(r"now\(|current_|ago\(|age\([^,]*\)\)", statements)


def test_a_cast_that_trips_the_optimizer_is_avoided(con):
    assert rows(con, "SELECT count((SELECT 'infinity'::TIMESTAMP_MS)::TIMESTAMP_S) FROM t") == [(400,)]


def test_sums_cannot_overflow(con):
    per_person = "SELECT sum(big) AS total FROM t JOIN events USING (id) GROUP BY id"
    assert rows(con, f"SELECT count(*), count(total) FROM ({per_person})") == [(400, 0)]
    assert rows(con, "SELECT avg(big) FROM t") == [(pytest.approx(2.0**127),)]


def test_null_is_not_clamped_into_a_value(con):
    assert rows(
        con, "SELECT sum(CASE WHEN id < 0 THEN 5 END), count(CASE WHEN id < 0 THEN 5 END) FROM t"
    ) == [(None, 0)]


def test_one_person_cannot_mark_a_groups_key(con):
    assert [str(key) for key, _ in rows(con, "SELECT x, count(*) FROM t GROUP BY 1")] == ["0.0"]
    assert [str(key) for key, _ in rows(con, "SELECT if(id = 0, -1, 1) * x, count(*) FROM t GROUP BY 1")] == [
        "0.0"
    ]
    assert rows(con, "SELECT name, count(*) FROM t GROUP BY 1") == [("alice", 399)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(v) FROM (SELECT v, row_number() OVER (PARTITION BY id ORDER BY day) AS n FROM events) WHERE n = 2",
        "SELECT sum(v) FROM (SELECT arg_max(v, day) AS v FROM events GROUP BY id)",
        "SELECT sum(v) FROM (SELECT DISTINCT ON (id) v FROM events ORDER BY id, day)",
        "SELECT count(*) FROM (SELECT sum(f) AS total FROM events GROUP BY id) WHERE total = 0",
    ],
)
def test_results_do_not_depend_on_the_order_of_rows(tmp_path, sql):
    values = [1e30, 1.0, -1e30, 1.0]
    events = [{"id": n % 50, "day": 1, "v": n, "f": values[n // 50]} for n in range(200)]
    answers = set()
    for order in (events, events[::-1], events[100:150] + events[:100] + events[150:]):
        frames = {"events": pa.Table.from_pylist(order)}
        with connect(tmp_path, "events: {protection: noise, unit: id}", frames, HUGE) as connection:
            answers.add(rows(connection, sql)[0])
    assert len(answers) == 1


def test_duckdbs_parser_catches_what_the_first_check_lets_by(con, monkeypatch):
    monkeypatch.setattr(check, "_check_node", lambda node: None)
    monkeypatch.setattr(guard._Builder, "try_out", lambda self: None)
    smuggled = (
        "SELECT count(extract(\"year FROM DATE '2020-01-01') + sleep_ms(1) + extract(year\" FROM d)) FROM t"
    )
    with pytest.raises(privsql.QueryRefused, match=r"cannot confirm.*sleep_ms"):
        con.execute(smuggled.lower())


def test_python_variables_are_not_tables(con):
    frame = pa.table({"a": [1]})
    with pytest.raises(privsql.ProgrammingError, match="no table named frame"):
        con.execute("SELECT * FROM frame")
    assert frame.num_rows


BOMBS = [
    '"SELECT * FROM " + "(" * 20000 + "t" + ")" * 20000',
    '"SELECT * FROM " + "(SELECT * FROM " * 5000 + "t" + ")" * 5000',
    '"SELECT count(*) FROM t" + " JOIN t" * 40',
    '"SELECT count(*) FROM t" + " JOIN t" * 8000',
    '"SELECT count(*) FROM (SELECT id x0, " + ", ".join(f"x{n} + x{n} x{n + 1}" for n in range(60)) + " FROM t)"',
    '"SELECT id x0, " + ", ".join(f"x{n} + x{n} x{n + 1}" for n in range(60)) + " FROM t"',
    '"WITH c0 AS (FROM t), " + ", ".join(f"c{n + 1} AS (FROM c{n} UNION ALL FROM c{n})" for n in range(40))'
    ' + " SELECT count(*) FROM c40"',
    '"SELECT " + "NOT " * 24000 + "true"',
    '"SELECT " + "- " * 24000 + "1"',
    '"SELECT " + "INTERVAL " * 20000 + "1"',
    '"SELECT f(" + "x -> " * 12000 + "1)"',
    '"SELECT f(" + "x := " * 12000 + "1)"',
    '"SELECT " + "1 + " * 12000 + "1"',
    '"SELECT " + "CASE WHEN " * 12000 + "1"',
    '"SELECT " + "CASE WHEN end AND " * 6000 + "1"',
    '"SELECT 1" + " UNION SELECT 1" * 8000',
    '"FROM " * 24000 + "t"',
    '"SELECT count(" + "nullif(" * 40 + "id" + ", 1)" * 40 + ") FROM t"',
    '"SELECT " + "x" * 10**7',
]


def test_no_input_crashes_or_hangs_the_process(tmp_path):
    """In a child with a memory cap, since a crash would take the test run with it."""
    policy = write_policy(tmp_path, "t: {protection: noise, unit: id}")
    script = f"""
import resource, sys, pyarrow, privsql
con = privsql.connect({str(policy)!r}, "ann", tables={{"t": pyarrow.table({{"id": [1]}})}})
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
for bomb in {BOMBS!r}:
    try:
        con.execute(eval(bomb))
    except privsql.ProgrammingError:
        print("refused", flush=True)
print(con.execute("SHOW BUDGET").fetchone()[2])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.stdout.split() == ["refused"] * len(BOMBS) + ["0.0"], done.stderr[-500:]
