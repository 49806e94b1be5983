"""What sqlglot's round trip must not change."""

import datetime as dt

import duckdb
import numpy as np
import pytest

import privsql
from privsql.sql.parse import parse
from privsql.trees import to_sql


def through(sql, parameters=()):
    return duckdb.sql(to_sql(parse(sql, parameters).tree)).fetchall()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT INTERVAL '3 mons', INTERVAL '1 day 02:00', INTERVAL '1 day ago', INTERVAL '2' HOUR, INTERVAL 1 DAY",
        "SELECT date_add(DATE '2020-01-01', to_days(n)), date_add(DATE '2020-01-01', 2) FROM (VALUES (1)) t(n)",
        "SELECT 1 = ANY([1, NULL]), 2 = ANY([1, NULL]), 2 <> ALL (SELECT 1), 1 IS NOT NULL = false",
        "SELECT '?', $$it's$$ AS \"?\" -- ?",
        "FROM (range(2) a(n) JOIN range(3) b(m) ON n = m) JOIN range(2) c(n) USING (n) ORDER BY ALL",
        "VALUES (1, 'a')",
        "SELECT " + " OR ".join(f"n = {n}" for n in range(900)) + " FROM range(899, 901) t(n)",
    ],
)
def test_meaning_is_kept(sql):
    assert through(sql) == duckdb.sql(sql).fetchall()


def test_parameters_are_never_bent():
    assert through("SELECT ?, ?", [np.timedelta64(5000, "ns"), 10**50]) == [
        (dt.timedelta(microseconds=5), 1e50)
    ]
    with pytest.raises(privsql.ProgrammingError, match="without a zone"):
        through("SELECT ?", [dt.time(1, tzinfo=dt.UTC)])


def test_parameters_are_taken_in_the_order_of_the_text():
    sql = "WITH c AS (SELECT ? AS a) SELECT a, ?::INT, 5 - ?, 1 IN ? FROM c WHERE ? LIMIT ?"
    assert through(sql, ["'); DROP --", "2", -3, [1, 2], True, 1]) == [("'); DROP --", 2, 8, True)]
