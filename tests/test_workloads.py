"""Queries that others wrote: TPC-H, BI tools' queries, and CDNOW's purchases."""

import datetime as dt
import re
from contextlib import closing
from decimal import Decimal

import duckdb
import pytest

import privsql
from privsql.dbapi import Connection
from privsql.engines.duckdb import DuckDBEngine
from privsql.gateway import Session
from privsql.policy import load_policy
from tests.support import HUGE, connect, same_rows, spent


@pytest.fixture(scope="module")
def plain(tpch):
    with duckdb.connect(tpch.with_name("tpch.duckdb"), read_only=True) as database:
        yield database


def open_tpch(tpch, dialect):
    policy = load_policy(tpch)
    connection = Connection(Session(policy, DuckDBEngine(policy), "bench", dialect))
    connection.execute(f"SET epsilon = {HUGE}")
    return connection


@pytest.mark.parametrize("number", [n for n in range(1, 23) if n not in (3, 10, 18)])
def test_tpch_converges(shared, tpch, plain, number):
    sql = (shared / "cases" / "tpch" / f"q{number:02}.sql").read_text()
    wanted = plain.execute(sql).fetchall()
    if number == 13:
        # Its keys are private, so a group of one customer is never shown.
        wanted = [row for row in wanted if row[1] > 1]
    with open_tpch(tpch, "duckdb") as con:
        cursor = con.execute(sql)
        assert [column[:2] for column in cursor.description] == [(c[0], str(c[1])) for c in plain.description]
        assert wanted and wanted != [(None,)]
        assert same_rows(cursor.fetchall(), wanted, ordered=True)


@pytest.mark.parametrize("number", [3, 10, 18])
def test_tpch_queries_that_list_people_are_refused_with_a_hint_that_runs(shared, tpch, number):
    with open_tpch(tpch, "duckdb") as con:
        before = spent(con)
        with pytest.raises(privsql.QueryRefused, match="cannot be listed") as caught:
            con.execute((shared / "cases" / "tpch" / f"q{number:02}.sql").read_text())
        assert spent(con) == before
        assert con.execute(re.search("SELECT .*", str(caught.value))[0]).fetchall()


def bi_query(shared, number):
    text = (shared / "cases" / "bi_queries.sql").read_text()
    sql = re.search(rf"^-- {number:02} [^\n]*\n(.*?)(?=^-- \d\d |\Z)", text, re.S | re.M)[1]
    # 09's cursor is the proxy's business; its query is not.
    return re.search(r"FOR (.*?);", sql)[1] if number == 9 else sql


def as_floats(rows):
    """Which results are `numeric` differs between the two dialects."""
    return [tuple(float(value) if isinstance(value, Decimal) else value for value in row) for row in rows]


@pytest.mark.parametrize("number", [n for n in range(1, 26) if n not in (1, 8, 11, 22)])
def test_bi_queries_converge(shared, tpch, plain, number):
    sql = bi_query(shared, number)
    parameters = ["F", dt.date(1995, 1, 1)] if number == 25 else []
    as_duckdb = (
        re.sub(r'"?public"?\.', "", sql).replace("TO_DATE", "strptime").replace("YYYY-MM-DD", "%Y-%m-%d")
    )
    wanted = plain.execute(as_duckdb, parameters).fetchall()
    with open_tpch(tpch, "postgres") as con:
        got = con.execute(sql, parameters).fetchall()
    assert same_rows(as_floats(got), as_floats(wanted), ordered=False)
    assert bool(got) == (number not in (10, 17))


@pytest.mark.parametrize("number", [1, 8, 11, 22])
def test_bi_queries_for_raw_rows_are_refused(shared, tpch, number):
    with open_tpch(tpch, "postgres") as con, pytest.raises(privsql.QueryRefused):
        con.execute(bi_query(shared, number))


def test_cdnow_by_month_needs_only_the_file_and_the_unit(shared, tmp_path):
    file = shared / "data" / "cdnow.csv"
    figures = ["count(*)", "count(DISTINCT customer_id)", "sum(dollar_value)"]
    sql = "SELECT date_trunc('month', date), {} FROM cdnow GROUP BY 1 ORDER BY 1"
    with closing(duckdb.connect()) as plain:
        plain.read_csv(str(file)).create("cdnow")
        wanted = plain.execute(sql.format(", ".join(figures))).fetchall()
    with connect(tmp_path, f"cdnow: {{protection: noise, file: '{file}', unit: customer_id}}") as con:
        noisy = con.execute(sql.format(", ".join([*figures, *(f"margin({f})" for f in figures)]))).fetchall()
        con.execute(f"SET epsilon = {HUGE}")
        exact = con.execute(sql.format(", ".join(figures))).fetchall()
    assert [(*row[:3], round(row[3], 2)) for row in exact] == [(*row[:3], round(row[3], 2)) for row in wanted]
    assert [row[0] for row in noisy] == [row[0] for row in wanted]
    errors = [
        abs(row[n] - true[n]) / row[n + 3] for row, true in zip(noisy, wanted, strict=True) for n in (1, 2, 3)
    ]
    assert sum(error <= 1 for error in errors) >= 0.7 * len(errors)
    assert max(errors) > 0.1
