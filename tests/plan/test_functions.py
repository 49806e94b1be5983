"""Each allowed function: it gives plain DuckDB's values, and no value in any row can make it fail."""

import itertools
import re
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

import privsql
from privsql.catalog import Catalog
from privsql.engines.duckdb import DuckDBEngine
from privsql.engines.public import PublicDatabase
from privsql.plan import plan
from privsql.policy import load_policy
from privsql.sql.check import FORBIDDEN_FUNCTIONS, check_query
from privsql.sql.functions import AGGREGATES, FUNCTIONS, VOLATILE, as_markdown
from privsql.sql.parse import parse
from tests.support import write_policy

ENTRIES = [entry for entries in FUNCTIONS.values() for entry in entries]

# The first two values of each type are ordinary ones.
VALUES = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["1", "2", "-128", "127", "0"],
    "INTEGER": ["3", "12", "0", "-1", "-2147483648", "2147483647"],
    "BIGINT": ["1", "2", "0", "-1", "-9223372036854775808", "9223372036854775807"],
    "UBIGINT": ["1", "2", "0", "18446744073709551615"],
    "HUGEINT": ["1", "2", str(-(2**127)), str(2**127 - 1)],
    "DECIMAL(18,3)": ["1.5", "2", "0", "-999999999999999.999"],
    "DECIMAL(38,30)": ["1.5", "2", "99999999.999999999999999999999999999999"],
    "FLOAT": ["1.5", "2", "nan", "3e38"],
    "DOUBLE": ["0.25", "7.5", "0", "-0.0", "-1", "nan", "inf", "-inf", "1.7e308", "-1.7e308", "5e-324"],
    "VARCHAR": ["2020-02-03", " aab,Éx ", "", "\\", "%_", "(", "secret0", "9" * 50, "😀́", "1e999", "\0"],
    "DATE": ["2020-02-29", "1999-12-31", "infinity", "-infinity", "5877641-01-01", "5877641-01-01 (BC)"],
    "TIMESTAMP": [
        "2020-03-29 02:30:01",
        "1969-07-20",
        "infinity",
        "-infinity",
        "294247-01-01",
        "290308-12-30 (BC)",
    ],
    "TIMESTAMPTZ": ["2020-03-29 02:30:01", "1969-07-20", "infinity", "294247-01-01", "290308-12-30 (BC)"],
    "TIMESTAMP_NS": ["2020-03-29 02:30:01", "1969-07-20", "infinity", "2262-04-11", "1677-09-23"],
    "TIMESTAMP_S": ["2020-03-29 02:30:01", "1969-07-20", "-infinity", "294247-01-01"],
    "TIME": ["01:02:03", "12:00:00", "24:00:00"],
    "INTERVAL": [
        "1 day",
        "1 month",
        "0 days",
        "2147483647 months",
        "-2147483647 days",
        "9000000000000 seconds",
    ],
    "UUID": ["0" * 32, "f" * 32],
}
COLUMNS = {type_: re.sub(r"\W", "", type_).lower() for type_ in VALUES}
USUAL = {"n": "INTEGER", "m": "INTEGER", "x": "DOUBLE", "y": "DOUBLE", "s": "VARCHAR", "t": "VARCHAR"}
USUAL |= {"d": "DATE", "ts": "TIMESTAMP", "b": "BOOLEAN", "c": "BOOLEAN"}
PLACEHOLDER = re.compile(r"'[^']*'|\b(" + "|".join(USUAL) + r")\b")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Real tables, since the optimizer treats their statistics differently from constants."""
    folder = tmp_path_factory.mktemp("functions")
    with duckdb.connect(folder / "data.duckdb") as data:
        data.execute("SET TimeZone = 'UTC'")
        for name, size in (("usual", 2), ("awkward", 12)):
            pools = {type_: [*values[:size], None] for type_, values in VALUES.items()}
            places = list(itertools.product(range(size + 1), repeat=2))
            items = [f"CAST(unnest(?) AS {type_}) AS {COLUMNS[type_]}_{n}" for type_ in pools for n in (0, 1)]
            lists = [[pool[p[n] % len(pool)] for p in places] for pool in pools.values() for n in (0, 1)]
            data.execute(
                f"CREATE TABLE {name} AS SELECT unnest(range({len(places)})) AS id, {', '.join(items)}", lists
            )
    tables = "usual: {protection: noise, unit: id}, awkward: {protection: noise, unit: id}"
    policy = load_policy(write_policy(folder, tables, extra="source: data.duckdb"))
    with (
        closing(DuckDBEngine(policy)) as engine,
        duckdb.connect(folder / "data.duckdb", read_only=True) as plain,
    ):
        plain.execute("SET TimeZone = 'UTC'")
        catalog = Catalog(policy, engine, None)
        public = PublicDatabase(catalog.schemas, catalog.contents)

        def private_rows(sql):
            """What the private engine computes for each row, as text."""
            tree = parse(sql).tree
            check_query(tree, catalog.schemas)
            (release,) = plan(tree, policy, catalog.schemas, public).releases
            with engine.snapshot() as snapshot:
                text = f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM ({release.rows}) ORDER BY person"
                return snapshot.fetch(text).to_pylist()

        yield private_rows, plain


def spelt(entry, types):
    """The entry over columns of these types. Its first placeholder reads one column and the others its twin."""
    seen = []

    def name(match):
        if not match[1]:
            return match[0]
        seen.append(match[1])
        return f"{COLUMNS[types.get(match[1], USUAL[match[1]])]}_{min(len(seen) - 1, 1)}"

    return PLACEHOLDER.sub(name, entry)


@pytest.mark.parametrize("entry", ENTRIES)
def test_gives_plain_values(world, entry):
    private_rows, plain = world
    value = spelt(entry, {})
    got = [row["v0"] for row in private_rows(f"SELECT count(DISTINCT {value}) FROM usual")]
    wanted = plain.execute(f"SELECT CAST(TRY({value}) AS VARCHAR) FROM usual ORDER BY id").fetchall()
    assert got == [
        None if text in ("nan", "-nan", "inf", "-inf") else text and text.replace("-0.0", "0.0")
        for (text,) in wanted
    ]


@pytest.mark.parametrize("entry", ENTRIES)
def test_cannot_fail(world, entry):
    """With each placeholder in turn in every type, and with all in one type."""
    private_rows, _ = world
    names = sorted({name for name in PLACEHOLDER.findall(entry) if name})
    choices = [
        dict.fromkeys(some, type_) for type_ in VALUES for some in [names, *([name] for name in names)]
    ]
    ran = 0
    for value in dict.fromkeys(spelt(entry, choice) for choice in choices):
        try:
            rows = private_rows(
                f"SELECT count(DISTINCT {value}) FROM awkward WHERE id % 2 = 0 OR ({value}) IS NOT NULL"
            )
        except privsql.DatabaseError:
            # Refused while planning, which reads no row.
            continue
        ran += len(rows) >= 85
    assert ran


@pytest.mark.parametrize("target", VALUES)
def test_casts_cannot_fail(world, target):
    private_rows, _ = world
    counts = ", ".join(f"count(DISTINCT CAST({name}_0 AS {target}))" for name in COLUMNS.values())
    assert len(private_rows(f"SELECT {counts} FROM awkward")) == 169


UNITS = "year month day hour minute second microseconds week dow isodow doy quarter epoch era julian timezone"


@pytest.mark.parametrize("unit", UNITS.split())
def test_units_fail_before_the_charge_or_never(world, unit):
    private_rows, _ = world
    answered = 0
    for name in ("date", "timestamp", "timestamptz", "timestamp_ns", "time", "interval"):
        calls = ["date_part('{u}', {c}_0)", "date_trunc('{u}', {c}_0)", "date_diff('{u}', {c}_0, {c}_1)"]
        for value in (call.format(u=unit, c=name) for call in calls):
            try:
                hidden = f"CASE WHEN id > 5 THEN {value} END"
                answered += (
                    len(private_rows(f"SELECT count(DISTINCT {value}), count({hidden}) FROM awkward")) == 169
                )
            except privsql.DatabaseError:
                pass
    assert answered


def test_the_awkward_values_do_break_unguarded_calls(world):
    _, plain = world
    broken = 0
    for entry in ENTRIES:
        try:
            plain.execute(f"SELECT count(DISTINCT {spelt(entry, {})}) FROM awkward")
        except duckdb.Error:
            broken += 1
    assert broken >= 10


def test_the_lists_cover_this_duckdb():
    rows = duckdb.sql(
        "SELECT DISTINCT function_name, function_type, stability FROM duckdb_functions()"
    ).fetchall()
    assert {name for name, kind, _ in rows if kind == "aggregate"} <= AGGREGATES
    assert {name for name, _, stability in rows if stability == "VOLATILE"} <= VOLATILE | FORBIDDEN_FUNCTIONS


def test_the_docs_list_the_same_functions():
    page = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
    assert as_markdown() in page, "paste in the output of: python -m privsql.sql.functions"
