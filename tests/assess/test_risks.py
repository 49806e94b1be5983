"""Each measure finds a planted weakness, and is quiet on the same table without it."""

from dataclasses import replace

import numpy as np
import pytest

from privsql.assess import disclosure, identity

RANDOM = np.random.default_rng(0)
COUNT = 900
ROWS = {
    "x": RANDOM.integers(0, 1000, COUNT),
    "y": RANDOM.integers(0, 1000, COUNT),
    "town": RANDOM.choice(list("abcd"), COUNT),
    "s": RANDOM.choice(list("pqrstuvw"), COUNT),
}


def trial_of(steward, rows=None, **entry):
    return steward.define(ROWS | (rows or {}), ["x", "y", "town"], ["s"], **{"k": 10} | entry).trial()


def values(section):
    return {name: figure.value for name, figure in section.figures.items()}


def check(measure, weak, sound):
    found, quiet = measure(weak), measure(sound)
    assert found.warning
    assert quiet.warning is None
    return values(found), values(quiet)


def test_reidentification_and_linkage(steward):
    weak, sound = trial_of(steward, k=2), trial_of(steward)
    found, quiet = check(identity.reidentification, weak, sound)
    assert (found["highest"], quiet["highest"], quiet["uniques"], quiet["uniques_before"]) == (0.5, 0.1, 0, 1)
    found, quiet = check(identity.linkage, weak, sound)
    assert found["mean"] > 0.25 > 0.1 >= quiet["mean"]
    assert quiet["before"] == 1


def test_risk_counts_people_and_not_rows(steward):
    rows = {"person": np.arange(60) // 10, "x": np.arange(60) // 20}
    section = identity.reidentification(steward.define(rows, ["x"], unit="person", k=2).trial())
    assert values(section) == {"highest": 0.5, "mean": 0.5, "uniques": 0, "uniques_before": 0}


def test_a_ring_is_judged_by_the_labels_that_fit(steward):
    trial = trial_of(steward, method="ring", l=1)
    assert trial.classes.sizes.min() < 5
    for measure in (identity.reidentification, identity.linkage, disclosure.homogeneity):
        assert measure(trial).warning is None


def test_homogeneity(steward):
    planted = {"s": np.where(ROWS["x"] < 400, "p", ROWS["s"])}
    found, quiet = check(
        disclosure.homogeneity, trial_of(steward, planted, l=1), trial_of(steward, planted, t=0.4)
    )
    assert (found["single"] > 0.08, quiet["single"]) == (True, 0)


def test_a_class_that_is_nearly_homogeneous(steward):
    rows = {"x": np.arange(400) // 20, "s": (np.arange(400) < 80) ^ (np.arange(400) % 20 == 0)}
    weak, sound = (steward.define(rows, ["x"], ["s"], k=20, **more).trial() for more in ({}, {"t": 0.3}))
    assert check(disclosure.homogeneity, weak, sound)[0] == {"single": 0, "skewed": pytest.approx(0.2)}


def test_background_knowledge(steward):
    planted = {"s": np.where(ROWS["x"] < 500, RANDOM.choice(list("pq"), COUNT), ROWS["s"])}
    found, quiet = check(disclosure.background, trial_of(steward, planted), trial_of(steward, planted, l=3))
    assert (found["one"] > 0.1, quiet["one"]) == (True, 0)


def test_minimality(steward):
    x, mixed = np.arange(400) // 20, np.arange(400) % 2
    planted = {"x": x, "s": np.where(x % 5 == 0, 1, mixed)}
    weak = steward.define(planted, ["x"], ["s"], k=5).trial()
    found, _ = check(
        disclosure.minimality, weak, steward.define({"x": x, "s": mixed}, ["x"], ["s"], k=5).trial()
    )
    assert (found["exposed"], found["anyway"]) == pytest.approx((0.2, 0.2))
    assert disclosure.minimality(weak.redone("", method="lattice", max_suppression=0)).warning is None


@pytest.mark.parametrize("by", ["source", "class"])
def test_row_order(steward, by):
    sound = trial_of(steward)
    order = np.argsort(sound.origin) if by == "source" else sound.classes.members
    weak = replace(
        sound, copy=replace(sound.copy, rows=sound.copy.rows.take(order), origin=sound.origin[order])
    )
    check(identity.row_order, weak, sound)


def test_intersection(steward):
    unpublished = trial_of(steward, method="mondrian", l=1)
    assert identity.intersection(unpublished).warning is None
    steward.publish()
    same = steward.trial()
    found, _ = check(identity.intersection, steward.edit(method="local").trial(), same)
    assert found["below_k"] > 0.3
    nested = steward.edit(method="mondrian", k={"research": 10, "default": 40}).trial("default")
    assert (nested.k, values(identity.intersection(nested))["below_k"]) == (40, 0)


@pytest.mark.parametrize("column", ["born", "s"])
def test_a_column_that_the_view_predicts(steward, column):
    unrelated = {"born": RANDOM.integers(0, 4, COUNT), "name": [f"n{n}" for n in range(COUNT)]}
    weak = trial_of(steward, unrelated | {column: 2000 - ROWS["x"] // 250}, l=1)
    check(disclosure.prediction, weak, trial_of(steward, unrelated))
    assert f"gives away {column} (from" in disclosure.prediction(weak).warning
