"""Real clients through the proxy: psql, SQLAlchemy, pgJDBC and psqlODBC, each as a BI tool would use it."""

import asyncio
import datetime as dt
import os
import shutil
import subprocess
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import asyncpg
import pandas as pd
import pytest
import sqlalchemy as sa

from tests.programs import installed, needs
from tests.support import HUGE

# The shop's 3,000 sales, by tier: their number, their total, and the buyer's average and whole average age.
SALES = [(n % 1000, n % 97) for n in range(3000)]
TIERS = {"gold": [s for s in SALES if s[0] % 4 == 0], "silver": [s for s in SALES if s[0] % 4]}
BY_TIER = [(tier, len(sales), sum(amount for _, amount in sales)) for tier, sales in TIERS.items()]


def psql(server, *commands, analyst="ann"):
    program = needs(shutil.which("psql"), "psql")
    address = f"host={server.host} port={server.port} user={analyst} dbname=shop"
    done = subprocess.run(
        [program, address, "--no-psqlrc", "-v", "ON_ERROR_STOP=1", *(f"--command={c}" for c in commands)],
        env=os.environ | {"PGPASSWORD": server.password, "LC_ALL": "C.UTF-8"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return " ".join((done.stdout + done.stderr).split())


def test_psql_lists_each_roles_tables(server):
    listed = psql(server, r"\dt")
    assert "public | people | table | privsql public | regions | table" in listed and "(3 rows)" in listed
    assert "plans" in psql(server, r"\dt", analyst="boss")


def test_psql_describes_a_table(server):
    described = psql(server, r"\d+ people")
    assert "id | integer | | not null" in described and "values: gold, silver" in described
    assert '"people_pkey" PRIMARY KEY, btree (id)' in described
    assert '"people_region_fkey" FOREIGN KEY (region) REFERENCES regions(id)' in described
    assert (
        'TABLE "sales" CONSTRAINT "sales_person_fkey" FOREIGN KEY (person) REFERENCES people(id)' in described
    )
    assert " name |" not in described
    assert "amount | numeric(8,2)" in psql(server, r"\d sales")


def test_psql_other_listings(server):
    commands = "d dt+ di dn dn+ l l+ du dv ds df dT dx dp db".split()  # noqa: SIM905
    listed = psql(server, *(f"\\{command}" for command in commands), r"\d people_pkey")
    assert "aggregates with noise" in listed and "shop | privsql | UTF8" in listed
    assert 'primary key, btree, for table "public.people"' in listed
    assert " ann " in listed and "boss" not in listed


def test_psql_gets_answers_and_notices(server):
    answer = psql(server, f"SET epsilon = {HUGE}", "SELECT count(*), 7 / 2 FROM people WHERE id >= 10")
    assert "count | ?column?" in answer and "990 | 3 (1 row)" in answer and "NOTICE: This" in answer


@pytest.fixture
def engine(server):
    address = server.address()
    engine = sa.create_engine("postgresql+psycopg://", connect_args=address | {"dbname": "shop"})
    yield engine
    engine.dispose()


def test_sqlalchemy_reflects_and_queries(server, engine):
    charged = len(server.ledger("charged"))
    metadata = sa.MetaData()
    metadata.reflect(engine)
    assert len(server.ledger("charged")) == charged
    assert sorted(metadata.tables) == ["people", "regions", "sales"]
    people, sales = metadata.tables["people"], metadata.tables["sales"]
    assert people.columns.keys() == ["id", "region", "tier", "age"]
    assert [str(column.type) for column in sales.columns] == ["INTEGER", "DATE", "NUMERIC(8, 2)"]
    assert people.primary_key.columns.keys() == ["id"] and not people.c.id.nullable
    assert "noise" in people.comment and people.c.tier.comment == "values: gold, silver"

    query = (
        sa.select(people.c.tier, sa.func.count(), sa.func.sum(sales.c.amount))
        .select_from(sales.join(people))
        .where(sales.c.day >= dt.date(2024, 1, 1), people.c.tier.contains("l"), people.c.age.not_in([1, 2]))
        .group_by(people.c.tier)
        .order_by(people.c.tier)
        .limit(5)
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(f"SET epsilon = {HUGE}")
        assert connection.execute(query).all() == BY_TIER
    assert list(pd.read_sql("regions", engine)["id"]) == [0, 1, 2, 3, 4]


def test_asyncpg_looks_up_array_types_in_the_catalog(server):
    async def ask():
        connection = await asyncpg.connect(**server.address())
        try:
            return await connection.fetchval(
                "SELECT array_agg(id ORDER BY id) FROM regions WHERE id = ANY($1)", [1, 3, 9]
            )
        finally:
            await connection.close()

    assert asyncio.run(ask()) == [1, 3]


def test_pgjdbc(server):
    driver = installed("share/java/postgresql.jar", "libpostgresql-jdbc-java")
    needs(shutil.which("javac"), "a JDK")
    url = f"jdbc:postgresql://{server.host}:{server.port}/shop"
    source = Path(__file__).with_name("Client.java")
    command = ["java", "-Duser.timezone=America/New_York", "-cp", driver, source, url, "ann", server.password]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    steps = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert "stored answer" in steps.pop("notice") and "cannot be listed" in steps.pop("refusal")
    assert {"int4", "numeric", "text"} <= set(steps.pop("types").split(", "))
    ages = [sum(20 + person % 50 for person, _ in sales) / len(sales) for sales in TIERS.values()]
    rows = [
        f"{tier} {n} {total}.00 {age:.1f} {int(age)}"
        for (tier, n, total), age in zip(BY_TIER, ages, strict=True)
    ]
    assert steps == {
        "schema": "public",
        "tables": "people, regions, sales",
        "columns": "person int4 10, day date 13, amount numeric 8",
        "people": "id, region, tier, age",
        "key": "id 1",
        "references": "person people",
        "index": "id -1",
        "privileges": "ann SELECT",
        "functions": "",
        "procedures": "",
        **{f"answer{run}": ", ".join(rows) for run in range(7)},
        "shape": "int8 numeric",
        "after": "3",
    }


@pytest.mark.parametrize("options", ["", "UseDeclareFetch=1;Fetch=1", "UseServerSidePrepare=0"])
def test_psqlodbc(server, options):
    driver = installed("lib/*/odbc/psqlodbcw.so", "odbc-postgresql")
    import pyodbc  # which needs the library that the driver brings

    login = f"Server={server.host};Port={server.port};Database=shop;Uid=ann;Pwd={server.password}"
    with closing(pyodbc.connect(f"Driver={driver};{login};{options}")) as connection:
        cursor = connection.cursor()
        assert [row.table_name for row in cursor.tables(tableType="TABLE")] == ["people", "regions", "sales"]
        assert [row.column_name for row in cursor.columns("people")] == ["id", "region", "tier", "age"]
        assert [row.column_name for row in cursor.primaryKeys("people")] == ["id"]
        assert [row.pktable_name for row in cursor.foreignKeys(foreignTable="sales")] == ["people"]
        assert [row.column_name for row in cursor.statistics("people", unique=True)] == ["id"]

        cursor.execute(f"SET epsilon = {HUGE}")
        connection.commit()
        with pytest.raises(pyodbc.Error, match="cannot be listed"):
            cursor.execute("SELECT * FROM sales")
        cursor.execute(
            "SELECT tier, count(*), sum(amount) FROM {oj sales LEFT OUTER JOIN people ON id = person}"
            " WHERE day >= ? AND amount >= ? AND {fn YEAR(day)} = ? GROUP BY 1 ORDER BY 1",
            (dt.date(2024, 1, 1), Decimal(0), 2024),
        )
        assert [column[:2] for column in cursor.description] == [
            ("tier", str),
            ("count", int),
            ("sum", Decimal),
        ]
        assert [tuple(row) for row in cursor.fetchall()] == BY_TIER
