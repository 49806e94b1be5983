import signal
import subprocess
import sys
from contextlib import closing
from datetime import date
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from privsql.drafting.draft import Wishes, draft_policy
from privsql.engines.duckdb import DuckDBEngine
from privsql.policy import load_policy

N = 100
USERS = {"id": range(N), "fullName": "x", "contact": [f"u{n}@example.org" for n in range(N)], "age": 37}


def write(**tables):
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    return [f"{name}.csv" for name in tables]


@pytest.fixture
def init(run):
    def init(*arguments):
        """The drafted tables, which must work as written."""
        done = run("init", *arguments)
        assert done.status == 0, done.err
        policy = load_policy("policy.yaml")
        DuckDBEngine(policy).close()
        assert not list(Path().glob(".init-*"))
        return policy.tables

    return init


@pytest.fixture
def refused(run):
    def refused(*arguments):
        done = run("init", *arguments)
        assert (done.status, Path("policy.yaml").exists()) == (1, False)
        return done.err

    return refused


def test_it_follows_references_to_the_person_and_hides_identifiers(init):
    files = write(
        users=USERS,
        orders={"id": range(2 * N), "userId": [*range(N)] * 2, "shop_id": 1, "paid": 1},
        items={"order_id": [*range(2 * N)] * 2, "product_name": "tea"},
        shops={"id": [1, 2], "name": ["a", "b"]},
    )
    tables = init(*files)
    assert {name: (t.protection, t.unit, t.key) for name, t in tables.items()} == {
        "users": ("noise", ("id",), ("id",)),
        "orders": ("noise", ("userId",), ("id",)),
        "items": ("noise", ("order_id",), ()),
    }
    assert [name for t in tables.values() for name, c in t.columns.items() if c.hidden] == [
        "fullName",
        "contact",
    ]
    assert all(c.hidden or c.type for t in tables.values() for c in t.columns.values())
    for line in Path("policy.yaml").read_text().splitlines():
        assert "REVIEW" in line or not any(
            key in line for key in (" key:", " unit:", "references:", "hidden:")
        )


def test_a_table_is_public_only_if_asked_and_about_nobody(init, refused):
    files = write(visits={"patient_id": [1, 1], "ward_id": 1}, wards={"ward_id": [1, 2], "name": ["a", "b"]})
    assert "says who is in the data" in refused(*files, "--public", "visits", "-u", "patient_id")
    assert "Did you mean `wards`?" in refused(*files, "--public", "ward")
    tables = init(*files, "--public", "wards")
    assert (tables["wards"].protection, tables["visits"].columns["ward_id"].references) == ("public", "wards")


@pytest.mark.parametrize("columns", [{"id": [1, 2]}, {"x": [1, 2]}, {"patient_id": [1, 2], "doctor_id": 1}])
def test_an_unclear_person_is_never_guessed(refused, columns):
    assert "--unit" in refused(*write(t=columns))


def test_it_asks_until_it_gets_a_column(run):
    questions, answers = [], iter(["patient", "PATIENT_ID"])
    files = map(Path, write(t={"patient_id": [1, 2], "doctor_id": 1}))
    draft = draft_policy([*files], Path("p.yaml"), Wishes(), lambda q: questions.append(q) or next(answers))
    assert "It may be patient_id, doctor_id" in questions[0]
    assert "Did you mean `patient_id`?" in questions[1]
    assert "unit: patient_id" in draft.text


def test_a_table_with_two_people_in_a_row_is_left_out_until_the_steward_says(init):
    files = write(users=USERS, messages={"from_user_id": [1, 1], "to_user_id": [2, 2]})
    assert list(init(*files)) == ["users"]
    Path("policy.yaml").unlink()
    assert init(*files, "-u", "messages.from_user_id")["users"].unit == ("id",)


def test_rows_are_dropped_only_where_they_have_no_person(init):
    tables = init(
        *write(
            users=USERS,
            orders={"order_id": range(4), "user_id": [1, 1, 2, 999]},
            items={"order_id": [0, 0, 1, 77]},
            logins={"user_id": ["1", "1", "NA"], "x": 1},
        )
    )
    assert {name: t.unowned for name, t in tables.items()} == {
        "users": None,
        "orders": None,
        "items": "drop",
        "logins": "drop",
    }


def test_values_and_extremes_are_copied_only_on_request_and_never_rare_or_exact(init):
    pay, job = [412_350, *[30_001] * (N - 1)], ["astronaut", *["clerk"] * (N - 1)]
    files = write(t={"person_id": range(N), "pay": pay, "job": job, "day": "2021-03-04"})
    init(*files)
    assert not any(
        text in Path("policy.yaml").read_text() for text in ("412", "30001", "astro", "clerk", "2021")
    )
    Path("policy.yaml").unlink()
    columns = init(*files, "--values", "--bounds")["t"].columns
    assert (columns["job"].values, columns["job"].other) == (("clerk",), "other")
    assert (columns["pay"].bounds, columns["day"].bounds) == (
        (0, 500_000),
        (date(2021, 1, 1), date(2022, 1, 1)),
    )


def test_a_person_s_row_never_becomes_the_column_names(init, refused):
    Path("t.csv").write_text("Alice,flu\nBob,gout\n")
    assert "--csv header=false" in refused("t.csv", "-u", "row")
    assert list(init("t.csv", "-u", "row", "--csv", "header=false")["t"].columns) == ["column1", "column2"]


def test_what_a_file_does_not_settle_is_settled_by_options(init, refused):
    Path("t.csv").write_bytes("user_id;Größe;day;price\n1;1.234;01/02/2020;$5\n".encode("cp1252"))
    assert "--csv KEY=VALUE" in refused("t.csv")
    assert "Did you mean `encoding`?" in refused("t.csv", "--csv", "encodng=cp1252")
    options = ["t.csv", "--csv", "encoding=cp1252"]
    faults = refused(*options)
    assert all(cause in faults for cause in ("`decimal`", "`date_format`", "type: VARCHAR"))
    init(*options, "--csv", "decimal=,", "--csv", "date_format=%d/%m/%Y", "--type", "price=text")
    with closing(DuckDBEngine(load_policy("policy.yaml"))) as engine:
        assert [*engine.read("t").to_pylist()[0].values()][:4] == [1, 1234, date(2020, 2, 1), "$5"]


def test_any_name_survives_the_yaml(init, refused):
    pd.DataFrame({"user_id": [1], "a\nb": 1}).to_parquet("t.parquet")
    assert "Rename it" in refused("t.parquet")
    odd = ["a: b", "# c", "null", "2020", 'it\'s "x"', "é x", "{d}", "no", "*e", "😀"]
    pd.DataFrame({"user_id": [1, 2]} | dict.fromkeys(odd, 1)).to_parquet("2024 Sales.parquet")
    assert list(init("2024 Sales.parquet")["t_2024_sales"].columns) == ["user_id", *odd]


def test_a_database_and_a_folder_of_parts(init):
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute(
            "CREATE SCHEMA crm; CREATE TABLE crm.t AS SELECT range AS user_id, [1] AS l FROM range(9)"
        )
    Path("clicks").mkdir()
    for n in range(2):
        pd.DataFrame({"user_id": [n, n]}).to_parquet(f"clicks/part-{n}.snappy.parquet")
    tables = init("shop.duckdb", "clicks")
    assert (tables["crm_t"].from_, tables["clicks"].file.name) == ("crm.t", "*.parquet")


def test_it_overwrites_nothing(run, refused):
    assert "no file or folder" in refused("nowhere.csv")
    Path("policy.yaml").write_text("mine")
    assert run("init", *write(users=USERS)).status == 1
    assert Path("policy.yaml").read_text() == "mine"


def test_ctrl_c_leaves_no_copy_of_the_data(run, monkeypatch):
    monkeypatch.setattr("privsql.drafting.draft.find_graph", lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    assert run("init", *write(users=USERS)).status == 130
    assert [path.name for path in Path().iterdir()] == ["users.csv"]


def test_real_files(init, run, shared):
    assert init(shared / "data/cdnow.csv")["cdnow"].unit == ("customer_id",)
    Path("policy.yaml").unlink()
    adult = init(shared / "data/adult/adult.data", "--unit", "row")["adult"]
    assert (adult.csv.header, adult.csv.nulls, len(adult.columns)) == (False, ("?",), 15)
    out = run("query", "policy.yaml", "-a", "analyst", "-f", "csv", "SELECT count(*) FROM adult").out
    assert int(out.split()[1]) == pytest.approx(32_561, abs=100)


def test_tpch(init):
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run(
        [generator, "parquet", "-s", "0.01", "--output-dir", "tpch"], check=True, capture_output=True
    )
    tables = init("tpch", "--unit", "customer.c_custkey")
    policy = load_policy("policy.yaml")
    assert {name: policy.parent(name) for name in tables} == {
        "customer": None,
        "orders": "customer",
        "lineitem": "orders",
    }
