"""Two tables that differ in one person, and a query that is slow only on that person's rows."""

import duckdb

from tests.support import write_policy

AIMED = """SELECT count(*) FROM notes
    WHERE CASE WHEN person = 7 THEN md5(upper(reverse(lower(body)))) LIKE '%abc%' ELSE false END"""


def write_neighbour(folder, present, proxy="", rows=2000):
    folder.mkdir()
    sql = f"""SELECT range + 100 AS person, 'note ' || range AS body FROM range(20000)
        UNION ALL SELECT 7, repeat('é', 200) || range FROM range({rows if present else 0})"""
    with duckdb.connect() as connection:
        connection.sql(sql).to_parquet(str(folder / "notes.parquet"))
    tables = "notes: {file: notes.parquet, protection: noise, unit: person}"
    return write_policy(folder, tables, extra=f"proxy: {{{proxy}}}")
