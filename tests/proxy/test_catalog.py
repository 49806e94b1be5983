"""The catalog that the proxy shows: what clients ask of it, and what it must not tell."""

import json
import re
from contextlib import closing

import pyarrow as pa
import pytest

import privsql
from privsql.catalog import Catalog
from privsql.engines.duckdb import DuckDBEngine
from privsql.policy import load_policy
from privsql.proxy.catalog import PgCatalog
from privsql.proxy.catalog.schemas import SCHEMAS
from tests.support import write_policy

ANALYSTS = "ann: {budget: {epsilon: 1}}, secret_analyst: {budget: {epsilon: 1}, role: secret_role}"
TABLES = """
    people: {protection: noise, key: id, unit: id, columns: {SECRET}},
    "Line Items": {protection: noise, key: [person, user], unit: person, columns: {person: {references: people}}},
    keyless: {protection: noise, key: id, unit: id, columns: {id: {hidden: true}}}
"""
SECRETS = """,
    a_secret_table: {protection: public, key: secret_key, roles: [secret_role]}
"""


def opened(folder, size=5, secrets=True, settings=None):
    """With `secrets`, the policy also has a column, a table, a reference and an analyst that ann may not see."""
    numbers = list(range(size))
    frames = {
        "people": pa.table({"secret_column": numbers} if secrets else {"id": numbers}),
        "Line Items": pa.table({"person": numbers, "user": numbers}),
        "keyless": pa.table({"id": numbers, "n": numbers}),
    }
    if secrets:
        frames["people"] = frames["people"].append_column("id", [numbers])
        frames["a_secret_table"] = pa.table({"secret_key": numbers})
    hidden = "secret_column: {hidden: true, references: a_secret_table}" * secrets
    folder.mkdir(exist_ok=True)
    analysts = ANALYSTS if secrets else "ann: {budget: {epsilon: 1}}"
    policy = load_policy(write_policy(folder, TABLES.replace("SECRET", hidden) + SECRETS * secrets, analysts))
    with closing(DuckDBEngine(policy, frames)) as engine:
        # The engine is closed before any question is asked: the catalog has no use for the data.
        return closing(
            PgCatalog(Catalog(policy, engine, None), "ann", "shop", {} if settings is None else settings)
        )


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("catalog")) as catalog:
        yield catalog


def rows(catalog, sql, parameters=()):
    return list(
        zip(*(column.to_pylist() for column in catalog.answer(sql, parameters).rows.columns), strict=True)
    )


def test_the_whole_catalog_is_the_same_without_what_is_hidden_and_with_other_data(catalog, tmp_path):
    with opened(tmp_path, size=77, secrets=False) as other:
        everything = {name: rows(catalog, f"SELECT * FROM {name}") for name in SCHEMAS}
        assert everything == {name: rows(other, f"SELECT * FROM {name}") for name in SCHEMAS}
    assert "people" in str(everything) and "secret_" not in str(everything)


def test_keys_are_shown_unless_a_column_is_hidden(catalog):
    sql = "SELECT conrelid::regclass, pg_get_constraintdef(oid) FROM pg_constraint ORDER BY conname"
    assert rows(catalog, sql) == [
        ('"Line Items"', "FOREIGN KEY (person) REFERENCES people(id)"),
        ('"Line Items"', 'PRIMARY KEY (person, "user")'),
        ("people", "PRIMARY KEY (id)"),
    ]


@pytest.mark.parametrize(
    ("sql", "row"),
    [
        ("SELECT current_user, user, current_database(), current_schema", ("ann", "ann", "shop", "public")),
        ("SELECT version() LIKE 'PostgreSQL 15%privsql%'", (True,)),
        ("SELECT to_regclass('a_secret_table'), to_regclass('public.PEOPLE')", (None, "people")),
        (
            "SELECT 'int4'::regtype, 'bigint'::regtype::oid, format_type(1700, 655366)",
            ("integer", 20, "numeric(10,2)"),
        ),
        (
            "SELECT has_table_privilege('people', 'SELECT'), has_table_privilege(user, 'people', 'insert')",
            (True, False),
        ),
        ("SELECT col_description('people'::regclass, 1)", ("key; says whose row it is",)),
        (
            "SELECT indkey, indkey[0], indkey[1], array_upper(indkey, 1) FROM pg_index WHERE indnatts = 2",
            ("1 2", 1, 2, 1),
        ),
        ("SELECT max(reltuples), max(pg_total_relation_size(oid)) FROM pg_class", (-1, None)),
        ("SELECT count(information_schema.tables.table_name) / 2 FROM shop.information_schema.tables", (1,)),
    ],
)
def test_functions(catalog, sql, row):
    assert rows(catalog, sql) == [row]


def test_results_have_postgres_names_and_types(catalog):
    result = catalog.answer(
        "SELECT oid, pg_catalog.current_schema(), 1 FROM pg_type WHERE oid = ANY($1)", [[16, 20]]
    )
    assert result.columns == (("oid", "oid"), ("current_schema", "VARCHAR"), ("?column?", "INTEGER"))
    assert result.rows.num_rows == 2


def test_settings_are_live(tmp_path):
    settings = {}
    sql = "SELECT current_setting('TimeZone'), setting FROM pg_settings WHERE name = 'timezone'"
    with opened(tmp_path, settings=settings) as catalog:
        for zone in ("UTC", "Europe/Paris"):
            settings["timezone"] = zone
            assert rows(catalog, sql) == [(zone, zone)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1",
        "SELECT count(*) AS pg_count FROM people WHERE 'pg_class' <> 'version()'",
        'SELECT pg_catalog.sum(user) FROM "Line Items"',
        "SHOW server_version",
        "SELECT FROM pg_class WHERE (",
        "DELETE FROM pg_class",
        "SELECT " + "(" * 100 + "version()" + ")" * 100,
    ],
)
def test_other_statements_are_left_to_the_gateway(catalog, sql):
    assert catalog.answer(sql) is None


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT relname FROM pg_class, people", "query of its own"),
        ("SELECT current_user, count(*) FROM people", "query of its own"),
        ("SELECT * FROM pg_class, a_secret_table", "no table named a_secret_table"),
        ("SELECT 'a_secret_table'::regclass", "does not exist"),
        ("SELECT * FROM pg_class, duckdb_settings()", "table function"),
        ("SELECT getenv('X') FROM pg_class", "reaches into the server"),
        ("SELECT current_setting('temp_directory')", "no setting named"),
        ("SELECT set_config('epsilon', '9', false)", "Use SET"),
        ("SELECT format_type()", "needs an argument"),
        ("SELECT relname FROM pg_class WHERE nothing", "nothing"),
        ("WITH gone AS (DELETE FROM pg_class RETURNING *) SELECT * FROM gone", "only reads"),
    ],
)
def test_bad_queries_get_a_clear_error(catalog, sql, message):
    with pytest.raises(privsql.ProgrammingError, match=message) as caught:
        catalog.answer(sql)
    assert ".py" not in str(caught.value)


def numbers(text):
    return [int(word) for word in text.split()]


# How many rows each of the clients' queries finds in TPC-H. Those not listed ask for what the policy has none of.
FOUND = {
    1: numbers("1 2 9 10 11 12 21 37 39 40 41 45 49 50 51 52 55 57 58 66 70 71 72 74 77 78 79 93 94"),
    2: numbers("18 19 20 25 26 27 29 30 32 33 62"),
    3: numbers("46"),
    5: numbers("87 88"),
    8: numbers("0 16 36 47 63 81 85 91"),
    9: numbers("3 38 48 67 82 92"),
    17: [17],
    44: [53, 54],
    61: [86],
}


def test_every_query_of_real_clients_finds_its_rows(shared, tpch):
    policy = load_policy(tpch)
    settings = {"search_path": '"$user", public', "server_version_num": "150000"}
    lines = (shared / "cases" / "catalog_queries.jsonl").read_text().splitlines()
    with closing(DuckDBEngine(policy)) as engine:
        catalog = PgCatalog(Catalog(policy, engine, None), "bench", "tpch", settings)
    ((orders, customer),) = rows(catalog, "SELECT 'orders'::regclass::oid, 'customer'::regclass::oid")
    found = {}
    for number, line in enumerate(lines):
        sql = json.loads(line)["sql"].replace("16392", str(orders)).replace("16397", str(customer))
        if not re.match("show |select 1$", sql, re.I) and (count := len(rows(catalog, sql))):
            found[number] = count
    catalog.close()
    assert found == {number: count for count, listed in FOUND.items() for number in listed}
