import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import privsql
from privsql.perturb import design
from privsql.views import store
from tests.perturb.conftest import COLUMNS, people


def test_rows_are_drawn_once_and_replaced_only_on_request(survey, monkeypatch):
    survey.define(people(500))
    with pytest.raises(privsql.OperationalError, match="privsql publish"):
        survey.rows()
    (copy,) = survey.publish()
    assert (copy.status, copy.rows, copy.epsilon) == ("published", 500, 6)
    first = survey.rows()
    assert first.column_names == ["smoker", "sex", "weight", "weight_is_null", "weight_reconstructed"]
    assert survey.define(people(600)).publish()[0].status == "kept"
    assert survey.rows() == first
    with pytest.raises(privsql.PolicyError, match="epsilons then add up"):
        survey.define(columns=COLUMNS | {"weight": {"bounds": [0, 300]}}).publish()
    with pytest.raises(privsql.OperationalError, match="--replace"):
        survey.rows()
    assert survey.publish(replace=True)[0].status == "replaced"
    assert survey.rows().num_rows == 600
    monkeypatch.setattr(design, "VERSION", design.VERSION + 1)
    with pytest.raises(privsql.OperationalError, match="--replace"):
        survey.rows()


def test_rows_are_shuffled_and_stay_whole(survey):
    columns = {name: {"bounds": [0, 4000]} for name in "ab"}
    survey.define({"a": range(4000), "b": range(4000)}, columns=columns, epsilon=1000).publish()
    rows = survey.rows()
    assert (
        abs(np.corrcoef(rows["a"], range(4000))[0, 1]) < 0.1 < 0.99 < np.corrcoef(rows["a"], rows["b"])[0, 1]
    )


def test_a_coarser_copy_comes_from_the_stored_one_alone(survey):
    columns = {"x": {"bounds": [0, 1], "nullable": False}}
    survey.define({"x": np.zeros(20_000)}, columns=columns, epsilon=4).publish()
    survey.define({"x": np.ones(5)}, epsilon={"default": 4, "press": 2})
    with pytest.raises(privsql.OperationalError, match="epsilon = 2"):
        survey.rows("press")
    assert [(c.status, c.roles) for c in survey.publish()] == [
        ("kept", ("default",)),
        ("published", ("press",)),
    ]
    fine, coarse = (survey.rows(role)["x"].to_numpy() for role in ("ann", "press"))
    assert (fine.var(), coarse.var(), coarse.mean()) == pytest.approx((2 / 16, 2 / 4, 0), rel=0.12, abs=0.03)
    for epsilon in (3, 5):
        with pytest.raises(privsql.PolicyError, match="cannot be made from it"):
            survey.define(epsilon={"default": 4, "press": 2, "research": epsilon}).publish()


def test_each_roles_estimates_allow_for_its_own_noise(survey):
    survey.define({"c": ["a"] * 20_000}, columns={"c": {"values": ["a", "b"]}})
    survey.define(epsilon={"default": 0.5, "research": 3, "press": 1}).publish()
    query = "SELECT estimate(count(*)), margin(count(*)) FROM t WHERE c = 'a'"
    found = [survey.connect(role).execute(query).fetchone() for role in ("research", "press", "ann")]
    assert all(abs(count - 20_000) < 3 * margin for count, margin in found)
    assert found[0][1] < found[1][1] < found[2][1] < 1000


def test_nulls_and_outsiders_are_randomized_like_any_value(survey):
    columns = {"c": {"values": ["a"], "other": "rest"}, "x": {"bounds": [0, 1], "clamp": True}}
    rows = {"c": [None, "secret"] * 3000, "x": [None, float("nan"), 1e9, -float("inf")] * 1500}
    survey.define(rows, columns=columns, epsilon=2).publish()
    seen = survey.rows()
    assert set(seen["c"].to_pylist()) == {"a", "rest", None}
    assert np.abs(seen["x"].to_numpy()).max() < 40
    query = "SELECT estimate(count(x)), estimate(sum(x)), estimate(count_if(c = 'a')) FROM t"
    assert survey.connect().execute(query).fetchone() == pytest.approx((3000, 1500, 0), abs=1000)


@pytest.mark.parametrize(
    ("rows", "entry", "message"),
    [
        ({"id": [1, 1, 2], "x": [0, 1, 1]}, {"unit": "id"}, "2 people have 3 rows.*one row"),
        ({"x": [0, 7]}, {}, "clamp: true"),
        ({"x": [0, 7]}, {"columns": {"x": {"values": [0]}}}, "other: LABEL"),
        ({"x": [0, None]}, {"columns": {"x": {"values": [0], "nullable": False}}}, "NULL in 1 of"),
        (
            {"x": [0], "X_is_null": [0]},
            {"columns": {n: {"bounds": [0, 1]} for n in ("x", "X_is_null")}},
            "this name",
        ),
    ],
)
def test_data_that_cannot_be_protected_is_refused(survey, rows, entry, message):
    with pytest.raises(privsql.PolicyError, match=message):
        survey.define(rows, **{"columns": {"x": {"bounds": [0, 1]}}, **entry}).publish()
    assert store.list_copies(survey.policy, "t") == []


def test_every_type_of_category_comes_back(survey):
    rows = {
        "id": [1, 2],
        "flag": [True, None],
        "dose": [0.1, 0.7],
        "small": pa.array([0.1, 0.7], pa.float32()),
        "price": pa.array([Decimal("1.10"), None], pa.decimal128(5, 2)),
        "day": [dt.date(2020, 5, 5), dt.date(2021, 1, 2)],
        "at": pa.array([dt.datetime(2020, 1, 1), None], pa.timestamp("us", "UTC")),
        "it's": ["o'x", None],
        "in": ["a", None],
    }
    columns = {
        "flag": {"values": [True, False]},
        "dose": {"values": [0.1, 0.7], "mechanism": "frapp"},
        "small": {"type": "FLOAT", "values": [0.1, 0.7], "mechanism": "frapp"},
        "price": {"type": "DECIMAL(5,2)", "values": [1.1, 2]},
        "day": {"generalize": {"date": "year"}, "values": ["2020-01-01", "2021-01-01"]},
        "at": {"type": "TIMESTAMPTZ", "values": ["2020-01-01"]},
        "it's": {"values": ["o'x"]},
        "in": {"values": ["a", "b"], "subset": ["a"]},
    }
    survey.define(rows, unit="id", columns=columns, epsilon=1000)
    survey.path.write_text(
        survey.path.read_text().replace('"2020-01-01"', "2020-01-01").replace('"2021-01-01"', "2021-01-01")
    )
    survey.publish()
    wanted = pa.table(rows | {"day": [dt.date(2020, 1, 1), dt.date(2021, 1, 1)], "in": [True, False]})
    assert survey.rows().sort_by("dose").to_pylist() == wanted.drop_columns("id").to_pylist()
    for name in columns:
        query = f'SELECT "{name}" FROM t GROUP BY 1 HAVING estimate(count(*)) > 0.5'
        assert {value for (value,) in survey.connect().execute(query)} == set(wanted[name].to_pylist())


def test_no_cell_can_change_a_served_type(survey):
    columns = {"x": {"bounds": [0, 9]}, "c": {"values": [1, 2], "other": 0}}
    schemas = []
    for last in (2, 2.5):
        survey.define({"x": [1, last], "c": [1, last]}, columns=columns).publish(replace=True)
        schemas.append(survey.rows().schema)
    assert schemas[0] == schemas[1]


def test_an_empty_table(survey):
    survey.define(
        people(0).cast(people(5).schema), transforms=[{"method": "swap", "columns": ["sex"]}]
    ).publish()
    query = "SELECT estimate(count(*)), margin(count(*)), estimate(avg(weight)) FROM t"
    assert survey.connect().execute(query).fetchall() == [(0, 0, None)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"epsilon": None}, "epsilon: this is required"),
        ({"epsilon": 0}, "from 0.001"),
        ({"epsilon": {"press": 1}}, "add `default`"),
        ({"epsilon": {"default": 1, "nobody": 2}}, "no analyst has the role"),
        ({"delta": 1e-9}, "only `mechanism: gaussian`"),
        ({"k": 5}, "needs `protection: anonymize`"),
        ({"unit": "sex"}, "means nothing once randomized"),
        ({"columns": {"x": {}}}, "public domain"),
        ({"columns": {"x": {"bounds": [1, 1]}}}, "must differ"),
        ({"columns": {"x": {"bounds": ["2020-01-01", "2021-01-01"]}}}, "that are numbers"),
        ({"columns": {"x": {"bounds": [0, 1], "mechanism": "gaussian"}}}, "needs a delta"),
        ({"columns": {"x": {"bounds": [0, 1], "mechanism": "frapp"}}}, "needs the column's `values`"),
        ({"columns": {"x": {"values": [0, 1], "mechanism": "binary"}}}, "reported as true"),
        ({"columns": {"x": {"values": [0, 1], "subset": [2]}}}, "not among"),
        ({"columns": {f"x{n}": {"values": [0, 1], "mechanism": "frapp"} for n in range(30)}}, "2.40"),
        (
            {
                "epsilon": {"default": 1, "press": 2},
                "columns": {"x": {"bounds": [0, 1], "mechanism": "staircase"}},
            },
            "noisier staircase",
        ),
        ({"protection": "noise"}, "set it for each analyst"),
        ({"transforms": [{"method": "swap", "columns": ["id"]}]}, "no column `id`"),
        ({"transforms": [{"method": "rotation", "columns": ["weight"]}]}, "too few columns"),
        ({"transforms": [{"method": "swap", "columns": ["sex"], "strength": 2}]}, "at most 1"),
        ({"transforms": [{"method": "swap", "colums": ["sex"]}]}, "Did you mean `columns`"),
        ({"protection": "public", "transforms": [{"method": "swap", "columns": ["sex"]}]}, "protects nobody"),
        ({"protection": "noise", "transforms": [{"method": "swap", "columns": ["sex"]}]}, "protects nobody"),
    ],
)
def test_faults_of_the_policy(survey, entry, message):
    with pytest.raises(privsql.PolicyError, match=message):
        survey.define(**entry)
