"""Labels, on tables small enough to work out by hand."""

from datetime import UTC, date, datetime

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from privsql.errors import PolicyError
from privsql.views.columns.sets import parse, spell

PLACES = ["Paris;France;*", "Lyon;France;*", "Rome;Italy;*", "Milan;Italy;*", "Oslo;Norway;*"]
AGES = [f"{age};{age // 10}0s;*" for age in range(20, 50)]


def labels(steward, values, k=2, **options):
    """The different rows that a single quasi-identifier is published as."""
    steward.define({"x": values}, ["x"], k=k, max_suppression=0, **options).publish()
    return {tuple(row.values()) for row in steward.rows()}


@pytest.mark.parametrize(
    ("values", "k", "expected"),
    [
        (["b", "a", "c", "c"], 2, {"a|b", "c"}),
        (["b", "a"], 2, {"*"}),
        (["a", "a"], 2, {"a"}),
        ([None, None, "a", "a"], 2, {None, "a"}),
        ([None, "a", "c", "c"], 2, {"a|NULL", "c"}),
        (["*", "*", "a|b", "a|b", "NULL", "NULL"], 2, {'"*"', '"a|b"', '"NULL"'}),
        (["a|b", "", "c", "c"], 2, {'|"a|b"', "c"}),
        (pa.array([None, None], pa.string()), 2, {None}),
        ([True, True, False, False], 2, {True, False}),
        ([True, True, False], 3, {None}),
    ],
)
def test_text_and_booleans(steward, values, k, expected):
    assert labels(steward, values, k) == {(label,) for label in expected}


def test_any_list_of_values_is_read_back():
    random = np.random.default_rng(0)
    pieces = ["a", "|", '"', "*", "NULL", "\n", " "]
    for _ in range(2000):
        values = ["".join(random.choice(pieces, random.integers(0, 4))) for _ in range(random.integers(1, 4))]
        values += [None] * random.integers(0, 2)
        assert parse("|".join(map(spell, values))) == values


def test_a_hierarchy_gives_the_lowest_common_node(steward):
    found = labels(steward, ["Paris", "Lyon", "Rome", "Rome", "Oslo", None], hierarchies={"x": PLACES})
    assert found == {("France",), ("Rome",), ("*",)}


def test_numbers_with_a_hierarchy_show_the_band(steward):
    found = labels(steward, [21, 24, 35, 35, 41, 42, None, None], hierarchies={"x": AGES})
    assert {row[1:] for row in found} == {(20, 29), (35, 35), (40, 49), (None, None)}


@pytest.mark.parametrize(
    ("values", "lines", "message"),
    [
        (["Paris", "Bern"], PLACES, r"policy.yaml:\d+: .*hierarchy: the file has no line for 'Bern'"),
        ([21, 77], AGES, "no line for '77'"),
        ([21, 22], PLACES, "a value of the column's type"),
        ([1.0, 1.0], ["1;*", "nan;*"], "count as NULL"),
        ([True, False], ["true;*", "false;*"], "a boolean has no levels"),
    ],
)
def test_a_hierarchy_that_does_not_fit(steward, values, lines, message):
    with pytest.raises(PolicyError, match=message):
        labels(steward, values, hierarchies={"x": lines})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([30, 50], {(40, 30, 50)}),
        ([date(2020, 1, 1), date(2020, 1, 5)], {(date(2020, 1, 3), date(2020, 1, 1), date(2020, 1, 5))}),
        ([None, 7, 9, 9], {(None, None, None), (9, 9, 9)}),
        ([float("nan"), float("inf"), -0.0, 0.0], {(None, None, None), (0.0, 0.0, 0.0)}),
        ([-1.7e308, 1.7e308], {(0.0, -1.7e308, 1.7e308)}),
        ([2**63 - 3, 2**63 - 1], {(2**63 - 2, 2**63 - 3, 2**63 - 1)}),
        (pa.array([None, None], pa.int64()), {(None, None, None)}),
    ],
)
def test_ranges(steward, values, expected):
    assert labels(steward, values) == expected


@pytest.mark.parametrize(
    ("type_", "low", "middle", "high"),
    [
        ("TINYINT", "-128", "-1", "126"),
        ("UBIGINT", "0", str(2**62), str(2**63)),
        ("HUGEINT", str(10**30), str(10**30 + 1), str(10**30 + 2)),
        ("FLOAT", "0.5", "1", "1.5"),
        ("DECIMAL(4,2)", "-0.02", "0.01", "0.04"),
        ("DECIMAL(38,10)", f"{10**27}.1", f"{10**27}.2", f"{10**27}.3"),
        ("DATE", "0001-01-01", "0001-01-02", "0001-01-03"),
        ("TIME", "10:00:00", "11:00:00", "12:00:00"),
        ("TIMESTAMP", "2020-01-01", "2020-01-02", "2020-01-03"),
        ("TIMESTAMPTZ", "2020-01-01 00:00:00+02", "2020-01-01 01:00:00+02", "2020-01-01 00:00:00+00"),
    ],
)
def test_each_ordered_type_is_kept_exactly_through_two_copies(steward, type_, low, middle, high):
    steward.define(
        {"x": [low, high] * 2},
        [],
        k={"default": 4, "research": 3},
        columns={"x": {"kind": "quasi", "type": type_}},
    )
    steward.publish()
    assert set(steward.schema().values()) == {str(duckdb.sqltype(type_))}
    same = f"x = '{middle}'::{type_} AND x_min = '{low}'::{type_} AND x_max = '{high}'::{type_}"
    for role in (None, "research"):
        assert steward.ask(f"SELECT count(*) FROM t WHERE {same}", role) == [(4,)]


def test_an_infinite_date_counts_as_null(steward):
    days = duckdb.sql("SELECT unnest(['infinity', '-infinity', '2020-01-01', '2020-01-01'])::DATE AS x")
    assert labels(steward, days.to_arrow_table()["x"]) == {(None,) * 3, (date(2020, 1, 1),) * 3}


def test_the_representative_hides_where_a_class_lies_in_its_range(steward):
    shown = []
    for values in ([30] * 9 + [50], [30] + [50] * 9):
        steward.define({"x": values}, ["x"], k=10).publish(replace=True)
        shown.append(steward.rows())
    assert shown[0] == shown[1]


def test_the_average_survives_skew_where_midpoints_do_not(steward):
    random = np.random.default_rng(0)
    rows = {"x": random.lognormal(8, 1, 3000).astype(int), **{c: random.integers(0, 40, 3000) for c in "ab"}}
    steward.define(rows, list(rows), k=20, max_suppression=0).publish()
    [(average, midpoints)] = steward.ask("SELECT avg(x), avg((x_min + x_max) / 2) FROM t")
    assert abs(average / rows["x"].mean() - 1) < 0.01
    assert midpoints / rows["x"].mean() > 1.05
    assert steward.ask("SELECT max(n) FROM (SELECT count(DISTINCT x) n FROM t GROUP BY x_min, x_max)") == [
        (1,)
    ]


def test_the_schema_is_known_before_publishing_and_matches(steward):
    rows = {
        "name": ["Ann", "Bob"],
        "age": [30, 40],
        "town": pa.array(["b", "a"]).dictionary_encode(),
        "smoker": [True, False],
        "illness": pa.array(["y", "x"]).dictionary_encode(),
    }
    schema = steward.define(rows, ["age", "town", "smoker"], ["illness"], k=2).schema()
    ages = dict.fromkeys(["age", "age_min", "age_max"], "BIGINT")
    assert schema == ages | {"town": "VARCHAR", "smoker": "BOOLEAN", "illness": "VARCHAR"}
    steward.publish()
    assert [row[:2] for row in steward.ask("DESCRIBE t")] == list(schema.items())
    assert not any(pa.types.is_dictionary(field.type) for field in steward.view().rows.schema)


def test_a_name_clash_is_an_error_unless_the_column_is_hidden(steward):
    rows = {"age": [1, 2], "AGE_max": [5, 6]}
    with pytest.raises(PolicyError, match="AGE_max: the view needs this name for the range of `age`"):
        steward.define(rows, ["age"], ["AGE_max"], k=2).publish()
    steward.define(rows, ["age"], k=2).publish()
    assert steward.ask("SELECT DISTINCT age_max FROM t") == [(2,)]


def test_a_type_without_labels_is_refused(steward):
    with pytest.raises(PolicyError, match="not BLOB"):
        steward.define({"x": [b"a", b"b"]}, ["x"], k=2).publish()


def generated(steward, values, k=2, **levels):
    columns = {"x": {"kind": "quasi", **levels}}
    steward.define({"x": values}, [], k=k, max_suppression=0, columns=columns).publish(replace=True)
    return {tuple(row.values())[-2:] for row in steward.rows()}


def test_generated_levels(steward):
    assert generated(steward, [-3, -1, 4, 0, 11, 19], bands=[5, 10]) == {(-3, -1), (0, 4), (11, 19)}
    assert generated(steward, [0.2, 0.25, 0.3, 0.39], bands=[0.1]) == {(0.2, 0.25), (0.3, 0.39)}
    codes = ["1234", "1239", "1300", "1399", "7", None]
    assert generated(steward, codes, prefixes=[3, 2]) == {("123*",), ("13*",), ("*",)}
    days = [date(1969, 10, 1), date(1969, 12, 31), date(1970, 1, 1), date(1970, 3, 31)]
    moments = [datetime(day.year, day.month, day.day, 23, tzinfo=UTC) for day in days]
    for values in (days, moments):
        assert generated(steward, values, periods=["quarter"]) == {tuple(values[:2]), tuple(values[2:])}
    assert generated(steward, pa.array([None, None], pa.int64()), bands=[5]) == {(None, None)}


def test_a_coarser_copy_shortens_the_prefixes(steward):
    codes = ["1231", "1232", "1241", "1241", "1311", "1322", "1333", "1333"]
    assert generated(steward, codes, {"research": 2, "default": 4}, prefixes=[3, 2]) == {("12*",), ("13*",)}
    assert {row["x"] for row in steward.rows("research")} == {"123*", "1241", "13*", "1333"}


def test_a_coarser_copy_never_reports_less_loss(steward):
    generated(steward, ["11", "12", "21", "22"] * 2, {"research": 3, "default": 4}, prefixes=[1])
    assert [report.loss for report in steward.publish()] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("values", "levels", "message"),
    [
        (["a", "b"], {"bands": [5]}, "for numbers, not VARCHAR"),
        ([1, 2], {"prefixes": [1]}, "for text, not BIGINT"),
        ([1, 2], {"periods": ["year"]}, "for dates, not BIGINT"),
    ],
)
def test_generated_levels_that_do_not_fit_the_type(steward, values, levels, message):
    with pytest.raises(PolicyError, match=message):
        generated(steward, values, **levels)
