"""What the two SQL peers share: a view `t` of the case's rows, and a query over it."""

from functools import cache

import duckdb

_FIGURES = {"count": "COUNT(*)", "people": "COUNT(DISTINCT person)", "sum": "SUM(x)", "median": "MEDIAN(x)"}


@cache
def _database(path):
    return duckdb.connect(path, read_only=True)


def connect(request, view):
    connection = _database(request.database).cursor()
    connection.execute(f"SET enable_progress_bar = false; CREATE TEMP VIEW t AS {view}")
    return connection


def query(case):
    figures = ", ".join(f"{_FIGURES[kind]} AS the_{kind}" for kind in case.figures if kind != "avg")
    return f"SELECT k, {figures} FROM t GROUP BY k" if case.key else f"SELECT {figures} FROM t"
