"""A small made-up clinic with a state for each person and month."""

import duckdb

from tests.support import connect, write_policy

CHAIN = "[[0.7, 0.1, 0.2], [0.2, 0.6, 0.2], [0.1, 0.1, 0.8]]"
BY_MONTH = "SELECT date_trunc('month', day), ward, count(DISTINCT id) FROM stays GROUP BY ALL"


def in_month(month, year=2024):
    return f"SELECT count(DISTINCT id) FROM stays WHERE year(day) = {year} AND month(day) = {month}"


def stays(type_="DATE"):
    """200 people, with several rows a month, for 14 months."""
    return duckdb.sql(
        f"""SELECT id, CAST(TIMESTAMP '2024-01-01' + to_months(m::INT) + to_hours(311 * n + id % 24) AS {type_}) AS day,
            if(hash(id, m) % 3 = 0, 'a', 'b') AS ward, id % 7 AS cost
        FROM range(200) p(id), range(14) q(m), range(3) r(n) WHERE hash(m, id, n) % 3 = 0"""
    ).to_arrow_table()


def entry(name="stays", leakage=1, period="month", more="", keys="", day="", chain=CHAIN):
    matrices = f", backward: {chain}, forward: {chain}" if chain else ""
    return f"""{name}: {{protection: noise, unit: id{keys},
        columns: {{day: {{bounds: [2024-01-01, 2025-03-31]{day}}}, ward: {{values: [a, b]}}}},
        time: {{column: day, period: {period}, leakage: {leakage}, state: ward, states: [a, b, absent]{matrices}{more}}}
    }}"""


def open_stays(folder, rows=None, epsilon=0.1, policy=None, **keys):
    frames = {keys.get("name", "stays"): stays() if rows is None else rows}
    return connect(folder, entry(**keys), frames, epsilon, **policy or {})


def on_disk(folder, rows=None, policy=None, **keys):
    """A policy over a file, whose data version lasts from one connection to the next."""
    if rows is not None or not (folder / "stays.parquet").exists():
        duckdb.from_arrow(stays() if rows is None else rows).to_parquet(str(folder / "stays.parquet"))
    return write_policy(folder, entry(keys=", file: stays.parquet", **keys), **policy or {})


def charged(connection):
    return {period: spent for _, period, spent, *_ in connection.execute("SHOW LEAKAGE").fetchall() if spent}
