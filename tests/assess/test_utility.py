from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from privsql.assess import choices, to_json, utility
from privsql.assess.bins import bin_column
from privsql.assess.page import to_html
from privsql.assess.sections import assess
from privsql.views import store
from privsql.views.methods import METHODS
from tests.assess.test_risks import ROWS, trial_of, values


def test_figures_on_a_table_worked_by_hand(steward):
    # The classes are a (4 rows) and b|c (3 rows); b has 2 rows, too few to be named.
    trial = steward.define({"x": list("aaaabbc")}, ["x"], k=3, method="mondrian").trial()
    assert values(utility.loss(trial)) == {
        "loss": pytest.approx(2 / 7),
        "suppressed": 0,
        "discernibility": 25,
    }
    assert values(utility.class_sizes(trial)) == {
        "classes": 2,
        "smallest": 3,
        "largest": 4,
        "normalized": 3.5 / 3,
    }
    [plot] = utility.distributions(trial).plots
    assert (plot.labels, plot.series["view"]) == (["a", "(other, or wider)"], [4 / 7, 3 / 7])


def test_a_filter_misses_rows_under_a_wider_label(steward):
    trial = steward.define({"x": list("a" * 10 + "b")}, ["x"], k=3, max_suppression=0).trial()
    [(text, precision, recall)] = utility.filters(trial).listing.rows
    assert (text, precision, recall) == ("x is a", 1, trial.copy.rows["x"].to_pylist().count("a") / 10)
    assert recall < 1


def test_the_classifier_loses_what_the_view_loses(steward):
    planted = {"s": ROWS["town"] < "c"}
    kept, lost = (values(utility.classifier(trial_of(steward, planted, l=1, k=k))) for k in (5, 900))
    assert min(kept["view"], kept["source"], lost["source"]) > 0.9
    assert lost["view"] == lost["majority"] < 0.65


def test_loss_rises_with_k_and_with_columns(steward):
    by_k, by_count = choices.curves(trial_of(steward, method="mondrian", k=7)).plots
    assert (by_k.labels, by_count.labels) == (["2", "5", "7", "10", "25", "50", "100"], ["1", "2", "3"])
    assert by_k.series["loss"][0] < by_k.series["loss"][3] < by_k.series["loss"][-1]
    assert by_count.series["loss"][0] < by_count.series["loss"][-1] == by_k.series["loss"][2]


def test_every_method_is_compared_on_a_sample_of_whole_people(steward, monkeypatch):
    monkeypatch.setattr(choices, "_ROWS", 300)
    section = choices.comparison(
        trial_of(steward, {"person": np.arange(900) // 3}, unit="person", k=4, method="kactus")
    )
    losses = {row[0]: row[1] for row in section.listing.rows}
    assert (losses.keys(), losses.pop("ring")) == ({*METHODS} - {"ring"}, None)
    assert losses[values(section)["recommended"]] < losses["kactus"]
    assert "a sample of 300 rows" in section.text


def test_a_change_or_a_caveat_must_pay():
    assert choices.recommend({"local": 0.1, "mondrian": 0.095}, "local") == "local"
    assert choices.recommend({"local": 0.1, "ring": 0.095, "lattice": 0.4}, "lattice") == "local"
    assert choices.recommend({"local": 0.1, "ring": 0.05}, "local") == "ring"


@pytest.mark.parametrize(
    ("column", "first"),
    [
        ([1003 + 7 * n for n in range(100)], "under 1,100"),
        ([Decimal(n) / 100 for n in range(100)], "under 0.2"),
        ([(n - 50) * 3e306 for n in range(100)], "under -1.0e+308"),
        ([date(2020, 1, 1) + timedelta(n) for n in range(100)], "under 2020-01-19"),
        ([datetime(2020, 1, 1) + timedelta(hours=n) for n in range(100)], "under 2020-01-01T12:00:00"),
        ([time(n // 5) for n in range(100)], "under 05:00:00"),
        ([True] * 100, "true"),
        ([7] * 100, "under 8"),
    ],
)
def test_bins_have_round_edges(steward, column, first):
    assert (
        bin_column(steward.define({"x": column}, ["x"], k=3, method="mondrian").trial(), "x").names[0]
        == first
    )


@pytest.mark.parametrize(
    "rows",
    [
        {"x": [1, 2], "s": ["a", "b"]},
        {"x": pa.nulls(5, pa.float64()), "s": pa.nulls(5, pa.string()), "blob": [b"a"] * 5},
        {"x": [float("nan"), float("inf"), 1e308, -1e308], "s": [0.0, None, 1, 2], "list": [[1]] * 4},
    ],
)
def test_an_odd_table_gets_a_whole_report_and_nothing_is_stored(steward, rows):
    report = assess(steward.define(rows, ["x"], ["s"], k=2, l=1).trial(), compare=True)
    assert len(report.sections) == 18
    assert "NaN" not in to_json([report])
    assert "nan" not in to_html([report])
    assert store.list_copies(steward.policy, "t") == []
    assert not list(steward.policy.state.glob("assess-*"))
