"""Which queries fall under the temporal guarantee, what they are charged, and that their answers converge."""

import duckdb
import pytest

import privsql
from tests.support import HUGE, same_rows, spent
from tests.temporal.world import BY_MONTH, charged, in_month, open_stays, stays

HEADS = "SELECT count(DISTINCT id) FROM stays WHERE "
MARCH = "day >= '2024-03-01' AND day < '2024-04-01'"
MONTHS = [f"{2024 + n // 12}-{n % 12 + 1:02}" for n in range(15)]

TEMPORAL = [
    (HEADS + MARCH, ["2024-03"]),
    (HEADS + "date_trunc('month', day) = DATE '2024-03-01' AND ward <> 'a'", ["2024-03"]),
    (HEADS + "strftime(day, '%Y-%m') = '2025-02'", ["2025-02"]),
    (HEADS + "day::DATE BETWEEN '2024-03-01' AND '2024-03-31'", ["2024-03"]),
    (in_month(3, 2025), ["2025-03"]),  # no row is there, but the text reads it
    (BY_MONTH, MONTHS),
    ("SELECT month(day), count(DISTINCT id) FROM stays WHERE year(day) = 2025 GROUP BY 1", MONTHS[12:]),
    (
        "SELECT year(day), count(DISTINCT id) FROM stays WHERE month(day) = 2 GROUP BY 1",
        ["2024-02", "2025-02"],
    ),
    (f"SELECT upper(ward), count(DISTINCT id) FROM stays WHERE {MARCH} GROUP BY ROLLUP (1)", ["2024-03"]),
    (
        f"SELECT count(DISTINCT id), count(DISTINCT id) FILTER (WHERE ward = 'a') FROM stays WHERE {MARCH}",
        ["2024-03"],
    ),
    (
        """WITH s AS (SELECT *, cost * 2 AS unread, date_trunc('month', day) AS m FROM stays)
        SELECT m, count(DISTINCT id) - lag(count(DISTINCT id)) OVER (ORDER BY m) FROM s
        WHERE m >= '2025-01-01' GROUP BY m""",
        MONTHS[12:],
    ),
    (f"SELECT ({in_month(1)}) - ({in_month(5)})", ["2024-01", "2024-05"]),
]
ORDINARY = [
    "SELECT count(DISTINCT id) FROM stays",
    "SELECT month(day), count(DISTINCT id) FROM stays GROUP BY 1",  # two Januaries in one cell
    "SELECT date_trunc('quarter', day), count(DISTINCT id) FROM stays GROUP BY 1",
    f"SELECT day::DATE, count(DISTINCT id) FROM stays WHERE {MARCH} GROUP BY 1",
    HEADS + "day >= '2024-03-02' AND day < '2024-04-01'",
    HEADS + "day >= '2024-03-01' AND day <= '2024-04-01'",
    HEADS + MARCH + " AND dayofweek(day) = 1",
    HEADS + MARCH + " AND cost > 2",
    HEADS + MARCH + " AND id % 2 = 0",
    HEADS + MARCH + " AND id IN (SELECT id FROM stays WHERE month(day) = 2)",
    HEADS + MARCH + " AND ward IN (SELECT 'a')",
    f"SELECT count(*) FROM stays WHERE {MARCH}",
    f"SELECT count(DISTINCT (id, cost)) FROM stays WHERE {MARCH}",
    f"SELECT count(DISTINCT ward) FROM stays WHERE {MARCH}",
    f"SELECT count(DISTINCT id), sum(cost) FROM stays WHERE {MARCH}",
    f"SELECT count(DISTINCT id) FILTER (WHERE cost > 2) FROM stays WHERE {MARCH}",
    f"SELECT count(DISTINCT id) FILTER (WHERE day(day) > 15) FROM stays WHERE {MARCH}",
    f"SELECT count(DISTINCT id) FILTER (WHERE {MARCH}) FROM stays",
    f"SELECT count(DISTINCT id) FROM (SELECT id, min(day) AS day FROM stays GROUP BY id) WHERE {MARCH}",
    f"SELECT count(DISTINCT id) FROM (SELECT id, day + INTERVAL 3 DAY AS day FROM stays) WHERE {MARCH}",
    f"SELECT ({in_month(1)}), (SELECT sum(cost) FROM stays)",
]
WITHIN_A_DAY = [
    HEADS + MARCH + " AND hour(day) < 12",
    HEADS + "day >= '2024-03-01' AND day <= '2024-03-31'",
    HEADS + "day >= '2024-03-01' AND day < '2024-03-31 12:00:00'",
    HEADS + MARCH + " AND day::TIME < '12:00:00'",
    HEADS + "date_trunc('month', day - INTERVAL 5 HOUR + INTERVAL 12 HOUR) = '2024-03-01'",
]


def answer(folder, type_, sql):
    """What the query is charged, once its answer has been compared with DuckDB's."""
    rows = stays(type_)
    with open_stays(folder, rows, HUGE, leakage=1e15) as connection, duckdb.connect() as plain:
        plain.execute("SET TimeZone = 'UTC'").register("stays", rows)
        explained = dict(connection.execute(f"EXPLAIN {sql}").fetchall())["guarantee"]
        got, wanted = connection.execute(sql).fetchall(), plain.execute(sql).fetchall()
        assert same_rows(got, wanted)
        return explained.split(",")[0].split(":")[0], charged(connection), spent(connection)


@pytest.mark.parametrize("type_", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
@pytest.mark.parametrize(("sql", "months"), TEMPORAL)
def test_a_head_count_is_charged_to_its_periods_alone(tmp_path, type_, sql, months):
    assert answer(tmp_path, type_, sql) == ("temporal", dict.fromkeys(months, 2 * HUGE), 0)


@pytest.mark.parametrize(
    ("type_", "sql"), [*(("DATE", sql) for sql in ORDINARY), *(("TIMESTAMP", sql) for sql in WITHIN_A_DAY)]
)
def test_anything_else_is_an_ordinary_query(tmp_path, type_, sql):
    guarantee, periods, ordinary = answer(tmp_path, type_, sql)
    assert (guarantee, periods) == ("whole person", {})
    assert ordinary == pytest.approx(HUGE)


@pytest.mark.parametrize("setting", ["guarantee = person", "mechanism = gaussian"])
def test_a_setting_can_make_it_ordinary(tmp_path, setting):
    with open_stays(tmp_path) as connection:
        connection.execute(in_month(3))
        connection.execute(f"SET {setting}")
        assert connection.execute(in_month(3)).notices[-1].startswith("This cost epsilon 0.1")
        assert (charged(connection), spent(connection)) == ({"2024-03": 0.2}, pytest.approx(0.1))


@pytest.mark.parametrize(
    ("period", "day", "label"),
    [
        ("day", "2024-03-06", "2024-03-06"),
        ("week", "2024-03-04", "2024-03-04"),
        ("quarter", "2024-04-01", "2024-Q2"),
        ("year", "2025-01-01", "2025"),
    ],
)
def test_other_periods(tmp_path, period, day, label):
    rows = duckdb.from_arrow(stays()).select("* REPLACE ('a' AS ward)").to_arrow_table()
    sql = HEADS + f"date_trunc('{period}', day) = '{day}'"
    with open_stays(tmp_path, rows, 1000, period=period, leakage=1e6) as connection:
        assert connection.execute(sql).fetchall() == duckdb.from_arrow(rows).query("stays", sql).fetchall()
        assert charged(connection) == {label: 2000}


def test_a_generalized_date_is_its_whole_period(tmp_path):
    with open_stays(tmp_path, day=", generalize: {date: month}") as connection:
        connection.execute(HEADS + "day = '2024-03-01'")
        assert charged(connection) == {"2024-03": 0.2}


def test_explain_and_show_budget_name_the_guarantee_and_cost_nothing(tmp_path):
    with open_stays(tmp_path) as connection:
        lines = dict(connection.execute(f"EXPLAIN {in_month(3)}").fetchall())
        assert lines["cost"] == "2 x epsilon 0.1 in 2024-03 of stays, under the temporal guarantee"
        assert "0.2 in 2024-03 after" in lines["leakage"]
        (notice,) = connection.execute("SHOW BUDGET").notices
        assert "temporal guarantee" in notice
        assert charged(connection) == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("if(day(day) > 20, 'a', ward) AS ward", "two states in one month"),
        ("if(id = 5, NULL, ward) AS ward", "NULL, `absent` or not listed"),
        ("if(id = 5, NULL, day) AS day", "no period"),
    ],
)
def test_data_that_breaks_the_model_is_never_served(tmp_path, change, message):
    rows = duckdb.from_arrow(stays()).select(f"* REPLACE ({change})").to_arrow_table()
    with pytest.raises(privsql.PolicyError, match=message):
        open_stays(tmp_path, rows)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"leakage": 0}, "above 0"),
        ({"period": "fortnight"}, "not a choice"),
        ({"chain": "[[0.5, 0.5], [0.5, 0.5]]"}, "3 rows of 3"),
        ({"chain": "[[0.5, 0.4, 0], [0, 1, 0], [0, 0, 1]]"}, "add up to 1"),
        ({"chain": "[[1.5, -0.5, 0], [0, 1, 0], [0, 0, 1]]"}, "negative"),
        ({"more": ", end: 2030-01-01"}, "within the bounds"),
        ({"more": ", end: soon"}, "expected a date"),
        ({"keys": ", min_group_size: 5"}, "min_group_size"),
        ({"day": ", generalize: {date: year}"}, "move rows into another month"),
        ({"day": ", generalize: {date: week}"}, "move rows into another month"),
        ({"day": ", generalize: {date: month}", "period": "week"}, "move rows into another week"),
        ({"day": ", clamp: true"}, "widen the bounds"),
    ],
)
def test_a_faulty_block_is_named(tmp_path, keys, message):
    with pytest.raises(privsql.PolicyError, match=rf"tables\.stays\.time.*{message}"):
        open_stays(tmp_path, **keys)
