"""Where a proof that the planner relies on is false, people must still be kept apart."""

import re
from dataclasses import replace

import duckdb
import pyarrow as pa
import pytest

from privsql import gateway
from privsql.engines.protocol import PERSON
from tests.plan.test_needless_joins import DATA, TABLES
from tests.support import HUGE, connect


def private_sql(folder, source):
    with connect(folder, TABLES, DATA) as con:
        return dict(con.execute(f"EXPLAIN SELECT count(*) FROM {source}").fetchall())["private SQL"]


def run(sql, shift=0):
    """With a `shift`, each line is somebody else's than its order is."""
    persons = {"people": "id", "orders": "buyer", "lines": f"order_id % 50 + {shift}"}
    with duckdb.connect() as plain:
        for name, rows in DATA.items():
            plain.from_arrow(rows).select(f"*, {persons[name]} AS {PERSON}").create(name)
        return plain.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("source", "as_range", "own", "strangers"),
    [
        ("lines JOIN orders ON order_id = orders.id WHERE size >= 0", True, 600, 0),
        ("orders LEFT JOIN lines ON order_id = orders.id", True, 650, 200),
        ("orders WHERE EXISTS (FROM lines WHERE order_id = orders.id)", True, 150, 0),
        ("orders WHERE NOT EXISTS (FROM lines WHERE order_id = orders.id)", True, 50, 200),
        ("orders WHERE id IN (SELECT order_id FROM lines)", True, 150, 0),
        ("people, orders, lines WHERE buyer = people.id AND order_id = orders.id", True, 600, 0),
        ("lines, people, orders WHERE buyer = people.id AND order_id = orders.id", True, 600, 0),
        ("people JOIN orders ON buyer = people.id WHERE people.id >= 0", False, 200, 200),
    ],
)
def test_rows_of_two_people_never_match_whatever_their_keys(tmp_path, source, as_range, own, strangers):
    private = private_sql(tmp_path, source)
    assert ("BETWEEN" in private) == as_range
    assert [len(run(private, shift)) for shift in (0, 1, -1)] == [own, strangers, strangers]


@pytest.mark.parametrize(
    "test",
    [
        "EXISTS (FROM lines AS a WHERE order_id = o.id AND EXISTS (FROM lines WHERE order_id = a.order_id))",
        "EXISTS (FROM lines AS a WHERE order_id = o.id AND order_id IN (SELECT id FROM orders))",
        "(SELECT count(b.id) FROM lines LEFT JOIN orders AS b ON b.id = order_id AND b.size > o.size"
        " WHERE order_id = o.id) > 1",
    ],
)
def test_no_join_pairs_everybody_with_everybody(tmp_path, test):
    def unhashed_joins(sql):
        ((_, plan),) = run(f"EXPLAIN (FORMAT json) {sql}")
        return re.findall(r'"name": "(?!HASH|\w*DELIM)(\w*JOIN)"', plan)

    assert not unhashed_joins(private_sql(tmp_path, f"orders AS o WHERE {test}"))
    assert unhashed_joins("FROM orders JOIN lines ON size > price")


def test_a_person_said_to_have_one_group_counts_in_one(tmp_path, monkeypatch):
    tables = "t: {protection: noise, unit: id, columns: {g: {values: [0, 1]}}}"
    rows = pa.table({"id": [n // 2 for n in range(100)], "g": [n % 2 for n in range(100)]})
    sql, honest = "SELECT g, count(DISTINCT id) FROM t GROUP BY g ORDER BY g", gateway.run_release
    with connect(tmp_path, tables, {"t": rows}, HUGE) as con:
        con.execute("SET reuse = off")
        assert con.execute(sql).fetchall() == [(0, 50), (1, 50)]
        monkeypatch.setattr(
            gateway, "run_release", lambda s, r, *rest: honest(s, replace(r, one_group_each=True), *rest)
        )
        assert con.execute(sql).fetchall() == [(0, 50)]
