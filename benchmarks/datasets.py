"""Data sets and their policies. Each is a folder with NAME.duckdb and, for OpenDP, parquet/."""

import json
import shutil

import duckdb
from ruamel.yaml import YAML

from benchmarks.tpch_data import SHARED, write_tpch
from benchmarks.workspace import FOLDER
from privsql import connect

ANALYST = "bench"
KEPT = "kept"
"""In place of a part's name: a state that lasts between runs, so that the data is verified only once."""
_BUDGET = {"budget": {"epsilon": 10**12, "delta": 0.1}, "epsilon": 1, "delta": 0.000001}
_ONE_TABLE = {
    "cdnow": (
        f"FROM read_csv('{SHARED / 'data' / 'cdnow.csv'}')",
        {"date": {"bounds": ["1997-01-01", "1998-06-30"]}},
    ),
    "small": ("SELECT range // 4 AS customer_id FROM range(1000)", {}),
}


def generate(name, tables):
    """Gives the database's path. `tables` maps names to queries; the data is made again when they change."""
    database, recipe = FOLDER / name / f"{name}.duckdb", FOLDER / name / "recipe.json"
    if not recipe.exists() or json.loads(recipe.read_text()) != tables:
        shutil.rmtree(database.parent, ignore_errors=True)
        (database.parent / "parquet").mkdir(parents=True)
        with duckdb.connect(database, config={"threads": 1}) as connection:
            connection.execute("SET enable_progress_bar = false; SELECT setseed(0.5)").fetchall()
            for table, sql in tables.items():
                connection.sql(sql).create(table)
                connection.table(table).write_parquet(str(database.parent / "parquet" / f"{table}.parquet"))
        recipe.write_text(json.dumps(tables))
    return database


def write_policy(database, part, tables):
    """The state folder starts empty, but for KEPT. Each part has its own, so parts can run together."""
    if part != KEPT:
        shutil.rmtree(database.with_name(f"{part}.privsql"), ignore_errors=True)
    policy = {"version": 1, "source": database.name, "state": f"{part}.privsql"}
    path = database.with_name(f"{part}.yaml")
    path.write_text(json.dumps(policy | {"analysts": {ANALYST: _BUDGET}, "tables": tables}, default=str))
    return path


def dataset(name, part, scale=None):
    """Gives the paths of the database and of its policy, for `tpch`, `cdnow` or `small`."""
    if name == "tpch":
        database = FOLDER / f"sf{scale}" / "tpch.duckdb"
        if not database.exists():
            write_tpch(database.parent, scale=scale)
        tables = YAML(typ="safe").load(SHARED / "cases" / "tpch.yaml")["tables"]
        clerks = range(1, int(1000 * max(scale, 1)) + 1)
        tables["orders"]["columns"]["o_clerk"] = {"values": [f"Clerk#{n:09}" for n in clerks]}
    else:
        sql, columns = _ONE_TABLE[name]
        database = generate(name, {name: sql})
        tables = {name: {"protection": "noise", "unit": "customer_id", "columns": columns}}
    return database, write_policy(database, part, tables)


def private(policy):
    connection = connect(policy, ANALYST)
    connection.execute("SET reuse = off")
    return connection


def plain(database):
    connection = duckdb.connect(database, read_only=True)
    connection.execute("SET enable_progress_bar = false")
    return connection
