"""The SQLAlchemy dialect, found by its entry point as a user's would be."""

import datetime as dt
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

import privsql
from tests.support import HUGE, write_policy

TABLES = """
    shops: {protection: public, key: shop},
    sales: {protection: noise, key: id, unit: buyer, columns: {shop: {references: shops}, card: {hidden: true}}},
    staff: {protection: public, roles: [boss]}
"""
FRAMES = {
    "shops": pa.table({"shop": [1, 2], "order": ["north", "south"]}),
    "sales": pa.table(
        {
            "id": range(30),
            "buyer": range(30),
            "shop": [1, 1, 2] * 10,
            "card": ["x"] * 30,
            "price": pa.array([Decimal("2.50")] * 30, pa.decimal128(6, 2)),
            "day": [dt.date(2025, 1, 1)] * 30,
        }
    ),
    "staff": pa.table({"name": ["x"]}),
}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    analysts = "ann: {budget: {epsilon: 1.0e+18, delta: 0.9}}, bo: {budget: {epsilon: 1}, role: boss}"
    return write_policy(tmp_path_factory.mktemp("sqlalchemy"), TABLES, analysts)


@pytest.fixture(scope="module")
def engine(policy):
    engine = sa.create_engine(
        f"privsql:///{policy}?analyst=ann&epsilon={HUGE}", connect_args={"tables": FRAMES}
    )
    yield engine
    engine.dispose()


def test_pandas_reads_queries_and_public_tables(engine):
    frame = pd.read_sql(
        "SELECT shop, count(*) AS n FROM sales WHERE id >= ? GROUP BY 1 ORDER BY 1", engine, params=(3,)
    )
    assert frame.to_dict("list") == {"shop": [1, 2], "n": [18, 9]}
    assert list(pd.read_sql("shops", engine)["order"]) == ["north", "south"]


def test_reflection_shows_keys_and_comments_and_nothing_hidden(engine):
    metadata = sa.MetaData()
    metadata.reflect(engine)
    assert sorted(metadata.tables) == ["sales", "shops"]
    sales = metadata.tables["sales"]
    assert {column.name: str(column.type) for column in sales.columns} == {
        **dict.fromkeys(("id", "buyer", "shop"), "BIGINT"),
        **{"price": "NUMERIC(6, 2)", "day": "DATE"},
    }
    assert sales.primary_key.columns.keys() == ["id"]
    assert [key.target_fullname for key in sales.foreign_keys] == ["shops.shop"]
    assert "noise" in sales.comment and sales.c.buyer.comment == "says whose row it is"
    with pytest.raises(sa.exc.NoSuchTableError):
        sa.Table("staff", metadata, autoload_with=engine)


def test_a_built_query_runs_and_leaves_its_notices(engine):
    metadata = sa.MetaData()
    sales, shops = (sa.Table(name, metadata, autoload_with=engine) for name in ("sales", "shops"))
    query = (
        sa.select(shops.c.order, sa.func.sum(sales.c.price), sa.func.count() / 4, sa.cast(0.1, sa.Float))
        .select_from(sales.join(shops))
        .where(sales.c.day.in_([dt.date(2025, 1, 1)]))
        .group_by(shops.c.order)
        .order_by(shops.c.order)
        .offset(1)
    )
    with engine.connect() as connection:
        assert connection.execute(query).all() == [("south", Decimal("25.00"), 2.5, 0.1)]
        assert "This cost epsilon" in connection.info["notices"][-1]


def test_a_refusal_keeps_its_class_and_its_hint(engine):
    with (
        engine.connect() as connection,
        pytest.raises(sa.exc.ProgrammingError, match="cannot be listed") as caught,
    ):
        connection.execute(sa.text("SELECT * FROM sales"))
    assert isinstance(caught.value.orig, privsql.QueryRefused)


@pytest.mark.parametrize(
    "url", ["privsql:///p.yaml", "privsql://p.yaml?analyst=a", "privsql:///p.yaml?analyst=a&seed=1"]
)
def test_a_wrong_url_says_how_to_write_it(url):
    with pytest.raises(privsql.InterfaceError, match="analyst=NAME"):
        sa.create_engine(url)
