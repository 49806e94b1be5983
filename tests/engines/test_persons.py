import pyarrow as pa
import pyarrow.parquet as pq
import pytest

SHOP = """
CREATE TABLE people AS FROM (VALUES (1, 'a'), (2, 'b')) t(id, name);
CREATE TABLE orders AS FROM (VALUES (10, 1), (11, 1), (12, 2)) t(id, buyer);
CREATE TABLE items AS FROM (VALUES (10, 'x'), (11, 'y'), (12, 'z')) t(order_id, what);
"""
CHAIN = """
 people: {protection: noise, key: id, unit: id}
 orders: {protection: noise, key: id, unit: buyer, columns: {buyer: {references: people, hidden: true}}%s}
 items: {protection: noise, unit: order_id, columns: {order_id: {references: orders}}%s}
"""
DROP = ", unowned: drop"


def test_the_person_is_found_once_and_not_by_a_join_in_each_query(steward):
    steward.database(SHOP)
    engine = steward.open(CHAIN % ("", ""))
    assert steward.rows(engine, "SELECT what, __person FROM items ORDER BY 1") == [
        ("x", 1),
        ("y", 1),
        ("z", 2),
    ]
    assert steward.rows(engine, "FROM orders ORDER BY 1") == [(10, 1), (11, 1), (12, 2)]
    assert engine.schema("orders") == {"id": "INTEGER"}
    views = dict(steward.rows(engine, "SELECT view_name, sql FROM duckdb_views() WHERE NOT internal"))
    assert [views[name].count(" JOIN ") for name in ("people", "orders", "items")] == [0, 0, 0]
    assert (
        len(steward.rows(engine, "FROM duckdb_tables() WHERE table_name = 'rows' AND sql LIKE '%what%'")) == 1
    )
    assert steward.rows(engine, "FROM __rows_of_items ORDER BY 1") == [(1, 2), (2, 1)]


def test_rows_without_a_person_are_reported_or_dropped(steward):
    steward.database(
        SHOP + "INSERT INTO orders VALUES (13, NULL), (14, 7); INSERT INTO items VALUES (14, 'w')"
    )
    assert "tables.orders.unit: 2 rows (NULL, '7'): no person" in steward.fault(CHAIN % ("", ""))
    assert "tables.items.unit: 1 row ('14'): no person" in steward.fault(CHAIN % (DROP, ""))
    engine = steward.open(CHAIN % (DROP, DROP))
    assert steward.rows(engine, "SELECT id FROM orders ORDER BY 1") == [(10,), (11,), (12,)]
    assert steward.rows(engine, "SELECT what, __person FROM items ORDER BY 1") == [
        ("x", 1),
        ("y", 1),
        ("z", 2),
    ]


def test_a_parent_whose_key_is_not_its_unit_is_joined(steward):
    steward.database(SHOP)
    engine = steward.open((CHAIN % ("", "")).replace("unit: id", "unit: name"))
    assert steward.rows(engine, "SELECT __person FROM items ORDER BY what") == [("a",), ("a",), ("b",)]


def test_composite_units_and_references(steward):
    engine = steward.open(
        """
 stays: {protection: noise, key: [n, site, patient], unit: [site, patient]}
 calls: {protection: noise, unit: [s, p]}
 doses: {protection: noise, unit: [a, b, c], references: [{columns: [a, b, c], table: stays}]}""",
        stays=pa.table({"site": ["x", "y"], "patient": [1, 1], "n": [5, 5]}),
        calls=pa.table({"s": ["y"], "p": pa.array([1], pa.int8())}),
        doses=pa.table({"a": [5, 5], "b": ["y", "y"], "c": [1, 1]}),
    )
    joined = (
        "SELECT site, count(*) FROM stays JOIN calls USING (__person) JOIN doses USING (__person) GROUP BY 1"
    )
    assert steward.rows(engine, joined) == [("y", 2)]
    assert (
        len(
            {
                steward.rows(engine, f"SELECT typeof(__person) FROM {t}")[0]
                for t in ("stays", "calls", "doses")
            }
        )
        == 1
    )


def test_roots_share_one_type_of_id(steward):
    tables = "{a: {protection: noise, unit: id}, b: {protection: noise, unit: id}}"
    signed = pa.table({"id": pa.array([-1], pa.int8())})
    engine = steward.open(tables, a=signed, b=pa.table({"id": pa.array([2**64 - 1], pa.uint64())}))
    both = "SELECT typeof(__person), __person FROM a UNION ALL SELECT typeof(__person), __person FROM b ORDER BY 2"
    assert steward.rows(engine, both) == [("HUGEINT", -1), ("HUGEINT", 2**64 - 1)]
    assert "id is VARCHAR, but id in `a` is TINYINT" in steward.fault(
        tables, a=signed, b=pa.table({"id": ["x"]})
    )


def test_an_anonymized_table_has_its_own_ids_and_only_listed_columns(steward):
    engine = steward.open(
        """
 a: {protection: noise, unit: id}
 b: {protection: anonymize, unit: id, k: 2, columns: {age: {kind: quasi}}}""",
        a=pa.table({"id": [1]}),
        b=pa.table({"id": ["x"], "age": [30], "ssn": ["s"]}),
    )
    assert engine.read("b").to_pylist() == [{"age": 30, "__person": "x"}]


def test_the_person_comes_from_raw_values(steward):
    engine = steward.open(
        "t: {protection: noise, unit: id, columns: {id: {generalize: {prefix: 1}}}}",
        t=pa.table({"id": ["ab", "ac"], "__person": [0, 0]}),
    )
    assert steward.rows(engine, "FROM t ORDER BY 2") == [("a", "ab"), ("a", "ac")]


@pytest.mark.parametrize(
    "origin", ["from: t", "from: v", "file: '*.parquet'", "file: '*.csv'", "from: frame"]
)
def test_row_ids_are_distinct_and_stable(steward, origin):
    columns = {"rowid": [0, 0], "file_row_number": [0, 0], "file_index": [0, 0]}
    for i in (0, 2):
        pq.write_table(pa.table(columns | {"n": [i, i + 1]}), steward.folder / f"{i}.parquet")
        steward.write(f"{i}.csv", f"rowid,n\n0,{i}\n0,{i + 1}\n")
    steward.database(
        "CREATE TABLE t AS SELECT 0 AS rowid, range AS n FROM range(4); CREATE VIEW v AS FROM t ORDER BY random()"
    )
    frames = {"frame": pa.table({"rowid": [0] * 4, "n": range(4)})} if "frame" in origin else {}
    engine = steward.open(f"x: {{protection: noise, unit: row, {origin}}}", **frames)
    ids = steward.rows(engine, "SELECT __person FROM x ORDER BY n")
    assert len(set(ids)) == 4
    assert [steward.rows(engine, f"SELECT __person FROM x WHERE n = {n}")[0] for n in range(4)] == ids


def test_descendants_of_a_row_unit_share_its_ids(steward):
    steward.database(SHOP)
    engine = steward.open((CHAIN % ("", "")).replace("unit: id", "unit: row"))
    joined = "SELECT name, what FROM people JOIN items USING (__person) ORDER BY 2"
    assert steward.rows(engine, joined) == [("a", "x"), ("a", "y"), ("b", "z")]


def test_removing_a_collation_may_not_split_a_person(steward):
    steward.database("CREATE TABLE t (id VARCHAR COLLATE nocase); INSERT INTO t VALUES ('Al'), ('al')")
    assert "only its collation makes equal" in steward.fault("t: {protection: noise, unit: id}")
