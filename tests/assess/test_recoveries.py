import math

import numpy as np
import pytest

import privsql
from privsql.assess import recoveries, to_json
from privsql.assess.page import to_html
from privsql.assess.ranking import gain_ratio
from privsql.perturb.transforms import rotation
from tests.perturb.conftest import Survey, people


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of six skewed columns, which two common causes drive."""
    random = np.random.default_rng(0)
    causes = random.gamma(2, 1, (6000, 2)) * [1, 0.4]
    numbers = causes @ [[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, -1, -1]] + random.gamma(1, 0.2, (6000, 6))
    survey = Survey(tmp_path_factory.mktemp("compare"))
    columns = {name: {"bounds": [-10, 30]} for name in "abcdef"}
    survey.define(dict(zip(columns, numbers.T.copy(), strict=True)), columns=columns, epsilon=1).publish()
    with survey.connect() as connection:
        for query in ("SELECT E FROM t", "SELECT median(e_reconstructed) FROM t", "SELECT 1 AS b"):
            connection.execute(query)
    return privsql.assessment(survey.path, tables=survey.frames, compare=True)[0]


def by_first(section):
    listing = section.listing
    return {row[0]: dict(zip(listing.columns, row, strict=True)) for row in listing.rows}


@pytest.mark.parametrize(
    ("recovery", "method", "least"),
    [
        ("Known rows", "rotation", 0.999),
        ("Known rows", "multiplicative", 0.999),
        ("Known rows", "geometric", 0.85),
        ("Known sample", "rotation", 0.9),
        ("Known sample", "geometric", 0.85),
        ("Filtering", "additive", 0.72),
        ("Filtering", "perlin", 0.8),
        ("Averaging", "correlated", 0.85),
        ("Averaging", "additive", 0.85),
        ("Averaging", "swap", 0.5),
    ],
)
def test_each_recovery_succeeds_on_its_weak_method(report, recovery, method, least):
    row = by_first(report.sections["transforms"])[method]
    assert row[recovery] > least
    assert row["Limit"] is None
    assert row["As is"] < least - 0.1


def test_no_recovery_passes_a_guarantee(report):
    rows = by_first(report.sections["transforms"])
    assert rows["correlated"]["Filtering"] < 0.6
    assert rows["perturb, epsilon = 1"]["Limit"] == pytest.approx(((math.e - 1) / (math.e + 1)) ** 2)
    for name in ("perturb, epsilon = 1", "anonymize, k = 10"):
        for recovery in ("As is", "Known rows", "Known sample", "Filtering", "Averaging"):
            assert rows[name][recovery] <= rows[name]["Limit"] + 0.005
        assert rows[name]["Averaging"] <= rows[name]["As is"] + 0.005
    assert (rows["rotation"]["Distances"], rows["swap"]["Means"]) == pytest.approx((1, 1))
    assert rows["correlated"]["Correlations"] > 0.9 > 0.6 > rows["additive"]["Correlations"]


def test_seven_known_rows_undo_a_rotation_of_six_columns():
    random = np.random.default_rng(0)
    truth = random.random((500, 6))
    moved = rotation(truth, 0, random) + 3
    assert recoveries.known_rows(truth, moved, 7) == pytest.approx(truth)
    assert recoveries.known_rows(truth, moved, 6) != pytest.approx(truth, abs=0.01)


def test_the_level_falls_with_columns_under_fixed_noise_only(report):
    truth = np.array([[0.0], [1], [2], [9]])
    assert recoveries.randomization_levels(truth, truth, 2).tolist() == [1, 1, 1, 1]
    assert recoveries.randomization_levels(truth, truth + 1.1, 2).tolist() == [3, 2, 1, 1]
    levels = by_first(report.sections["levels"])
    assert levels[6]["Fixed noise: mean"] < 0.6 * levels[1]["Fixed noise: mean"]
    assert levels[6]["perturb: mean"] > 0.75 * levels[1]["perturb: mean"]


def test_columns_are_ranked_by_gain_ratio_and_use(report):
    assert gain_ratio(np.array([0, 1, 2, 3]), np.array([0, 0, 1, 1])) == pytest.approx(0.5)
    assert gain_ratio(np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1])) == 0
    ranked = by_first(report.sections["ranking"])
    assert next(iter(ranked)) == "e"
    assert {name: row["Queries"] for name, row in ranked.items() if row["Queries"]} == {"e": 2}
    assert [section.key for section in report.warnings] == ["accuracy"]


@pytest.mark.parametrize("count", [1, 20_000])
def test_a_perturbed_tables_report(tmp_path, count):
    survey = Survey(tmp_path).define(people(count), epsilon={"default": 2, "research": 6})
    finest, coarse = (
        privsql.assessment(survey.path, tables=survey.frames, role=role, compare=count == 1)[0]
        for role in (None, "press")
    )
    assert finest.sections["guarantee"].warning
    assert coarse.sections["guarantee"].figures["belief"].value == pytest.approx(0.28, abs=0.001)
    assert "Guessing" in to_html([finest]) and "guessing" in to_json([coarse])
    if count > 1:
        shifts = finest.sections["distributions"].figures
        assert shifts["mean"].value < shifts["raw"].value / 2
