"""A quick slice of the generated queries, and proof that the checks can fail."""

from contextlib import closing
from dataclasses import replace

import pytest

from privsql.plan import render
from privsql.release import bounds, groups, looks, noise, parts, run
from tests.generated import trials
from tests.generated.bench import Bench, Breach, Wrong
from tests.support import no_clipping

SCRIPT = """
CREATE SCHEMA raw;
CREATE TABLE raw.visits AS
SELECT who::INTEGER AS who, (n % 4)::INTEGER AS ward, (n % 3)::INTEGER AS room, (n * (1 + who))::INTEGER AS cost
FROM range(8) people(who), range(24) visits(n) WHERE n < CASE WHEN who % 2 = 0 THEN 24 ELSE 4 END;
CREATE TABLE visits AS FROM raw.visits
"""
BY_WARD = "SELECT ward, sum(cost) FROM visits GROUP BY 1"


def test_generated_queries_are_refused_or_right():
    tally = trials.run(range(0, 140, 2))
    assert not tally.faults, "\n\n".join(tally.faults)
    assert not tally.seldom_answered()
    assert tally.by_feature["forbidden"]["refused"]
    checks = (
        "laplace",
        "staircase",
        "gaussian",
        "bound",
        "search round",
        "head count",
        "at the bound",
        "all spent",
    )
    assert all(tally.checked[check] for check in checks), tally.checked


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    tables = {"visits": {"protection": "noise", "unit": "who", "columns": {"ward": {"values": [0, 1, 2, 3]}}}}
    with closing(Bench(tmp_path_factory.mktemp("visits"), tables, SCRIPT)) as bench:
        yield bench


def no_cap_on_cells(patch):
    patch.setattr(parts, "rank_at_random", lambda keys: "1")


def no_cap_on_groups(patch):
    patch.setattr(groups, "rank_at_random", lambda keys: "row_number() OVER () * 0")


def histograms_of_one_person_twice(patch):
    histograms = looks._Histograms
    patch.setattr(
        looks, "_Histograms", lambda space, people, *rest: histograms(space, f"{people}, range(2)", *rest)
    )


def overspending(patch):
    patch.setattr(run, "Purse", lambda epsilon, delta: noise.Purse(2 * epsilon, delta))


def ties_left_to_chance(patch):
    patch.setattr(render, "tie_breakers", lambda context, id_: [])


@pytest.mark.parametrize(
    ("plant", "sql", "mechanism"),
    [
        (no_clipping, BY_WARD, "laplace"),
        (no_clipping, BY_WARD, "gaussian"),
        (no_clipping, BY_WARD, "staircase"),
        (no_clipping, "SELECT median(cost) FROM visits", "auto"),
        (
            no_cap_on_cells,
            "SELECT ward, count(*) FROM visits WHERE who % 2 = 0 OR ward = 0 GROUP BY 1",
            "staircase",
        ),
        (no_cap_on_groups, "SELECT DISTINCT room FROM visits", "auto"),
        (histograms_of_one_person_twice, "SELECT count(*) FROM visits", "auto"),
        (overspending, BY_WARD, "auto"),
        (overspending, BY_WARD, "gaussian"),
        (
            ties_left_to_chance,
            "SELECT sum(cost) FROM (FROM visits QUALIFY row_number() OVER (PARTITION BY who) = 1)",
            "auto",
        ),
    ],
)
def test_a_planted_fault_is_a_breach(bench, monkeypatch, plant, sql, mechanism):
    assert bench.audit(sql, 2, mechanism)
    plant(monkeypatch)
    with pytest.raises(Breach):
        # Another spelling, since plans are kept by their text.
        bench.audit(f"{sql} ", 2, mechanism)


def test_a_planted_fault_is_a_wrong_answer(bench, monkeypatch):
    bench.compare(bench.answer(BY_WARD), BY_WARD)
    choose = bounds.Sighting.bound
    monkeypatch.setattr(
        bounds.Sighting, "bound", lambda *given: replace(b := choose(*given), value=b.value / 2)
    )
    with pytest.raises(Wrong):
        bench.compare(bench.answer(BY_WARD), BY_WARD)
