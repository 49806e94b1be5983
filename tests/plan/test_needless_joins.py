"""A join to a table's parent is dropped only where it can change nothing."""

import duckdb
import pyarrow as pa
import pytest

from tests.support import HUGE, connect, same_rows

TABLES = """
people: {protection: noise, key: id, unit: id},
orders: {protection: noise, key: id, unit: buyer, columns: {buyer: {references: people}}},
lines: {protection: noise, unit: order_id, columns: {order_id: {references: orders}}}
"""
DATA = {
    "people": pa.table({"id": range(50)}),
    "orders": pa.table(
        {"id": range(200), "buyer": [n % 50 for n in range(200)], "size": [n % 7 for n in range(200)]}
    ),
    "lines": pa.table({"order_id": [n % 150 for n in range(600)], "price": range(600)}),
}


@pytest.mark.parametrize(
    ("source", "dropped"),
    [
        ("lines JOIN orders ON order_id = orders.id", True),
        ("orders, lines WHERE orders.id = order_id AND price > 300", True),
        ("lines JOIN orders ON order_id = orders.id WHERE size > 3", False),
        ("lines JOIN orders ON order_id = orders.id AND orders.id > 20", False),
        ("lines JOIN orders ON order_id = orders.id AND size = price", False),
        ("orders LEFT JOIN lines ON order_id = orders.id", False),
        ("lines JOIN (FROM orders WHERE size > 3) AS o ON order_id = o.id", False),
        ("lines JOIN (SELECT order_id FROM lines) AS other USING (order_id)", False),
    ],
)
def test_the_answer_is_the_same(tmp_path, source, dropped):
    sql = f"SELECT count(*), sum(price) FROM {source}"
    with connect(tmp_path, TABLES, DATA) as con, duckdb.connect() as plain:
        for name, rows in DATA.items():
            plain.register(name, rows)
        con.execute(f"SET epsilon = {HUGE}")
        assert same_rows(con.execute(sql).fetchall(), plain.execute(sql).fetchall())
        assert ("JOIN" not in dict(con.execute(f"EXPLAIN {sql}").fetchall())["private SQL"]) == dropped


def test_the_parents_least_group_size_still_holds(tmp_path):
    with connect(tmp_path, TABLES.replace("unit: buyer", "unit: buyer, min_group_size: 60"), DATA) as con:
        con.execute(f"SET epsilon = {HUGE}")
        assert con.execute("SELECT count(*) FROM lines JOIN orders ON order_id = id").fetchall() == [(None,)]
