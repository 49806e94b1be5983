"""People far past a bound pay for the far look or for the total, never both. Random tables seldom have any."""

import math
from contextlib import closing
from dataclasses import replace

import duckdb
import numpy as np
import pytest

from privsql.release import looks, measure, noise, parts
from privsql.release.bounds import Bins
from tests.generated.bench import Bench, Breach

# The odd people set the bounds. The even ones pass them a little, a lot, and beyond the last bin.
SCRIPT = """
CREATE SCHEMA raw;
CREATE TABLE raw.visits AS
SELECT who::INTEGER AS who, (n % 4)::INTEGER AS ward, if(n % 5 > 0, n * (1 + who), NULL)::INTEGER AS cost,
    CASE WHEN who = 0 THEN 1e99 WHEN who = 2 AND n = 1 THEN 'nan' ELSE (n + 1) * (1.1e0 + who) END AS dose
FROM range(12) people(who), range(60) visits(n) WHERE n < if(who % 2 = 0, [60, 5, 7, 9, 14, 30][who // 2 + 1], 3);
CREATE TABLE visits AS FROM raw.visits
"""
PAIRED = "SELECT ward, count(*), count(cost) FROM visits GROUP BY 1"


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    tables = {"visits": {"protection": "noise", "unit": "who", "columns": {"ward": {"values": [0, 1, 2, 3]}}}}
    with closing(Bench(tmp_path_factory.mktemp("far"), tables, SCRIPT)) as bench:
        yield bench


@pytest.mark.parametrize("mechanism", ["auto", "staircase"])
@pytest.mark.parametrize("grouping", ["", "GROUP BY ward"])
@pytest.mark.parametrize(
    "aggregates",
    [
        "count(*)",
        "count(*), count(cost)",
        "avg(dose), sum(cost)",
        "var_pop(cost)",
        "count(cost), median(cost)",
    ],
)
def test_no_person_pays_twice(bench, aggregates, grouping, mechanism):
    seen = bench.audit(f"SELECT {aggregates} FROM visits {grouping}", 4, mechanism)
    assert seen["far person"] and seen["far crowd"]


def left_in_one_column(patch):
    totals = parts.Parts.totals

    def faulty(self, columns):
        *others, last = columns
        return totals(self, [*others, replace(last, grid=replace(last.grid, far=math.inf))])

    patch.setattr(parts.Parts, "totals", faulty)


def counted_from_too_near(patch):
    onward = looks._Histograms.onward
    patch.setattr(
        looks._Histograms, "onward", lambda self, quantity, first: onward(self, quantity, first - 1)
    )


def crowd_unpaid(patch):
    search = measure._search_outskirts

    def faulty(space, outskirts, epsilons):
        return search(replace(space, purse=noise.Purse(100, 0)), outskirts, dict(epsilons))

    patch.setattr(measure, "_search_outskirts", faulty)


@pytest.mark.parametrize("mechanism", ["auto", "staircase"])
@pytest.mark.parametrize("plant", [left_in_one_column, counted_from_too_near, crowd_unpaid])
def test_a_planted_fault_is_a_breach(bench, monkeypatch, plant, mechanism):
    plant(monkeypatch)
    with pytest.raises(Breach):
        bench.audit(PAIRED, 4, mechanism)


@pytest.mark.parametrize(
    "bins", [Bins.of_whole_numbers(32), Bins(1, 220, 1.001, whole=True), Bins(-400, 800, 1.3)], ids=str
)
def test_those_who_are_left_out_are_exactly_those_who_are_counted(bins):
    places = np.arange(1, bins.count)
    edges = bins.edges(places - 1.0)
    near = (
        (edges, edges + 1, edges - 1) if bins.whole else (np.nextafter(edges, 0), edges, edges * (1 + 1e-15))
    )
    sizes = np.concatenate([*near, edges * 2, edges * (1 if bins.whole else 1 - 1e-6)])
    sizes = sizes[sizes > 0]
    with duckdb.connect() as connection:
        rows = connection.execute(
            f"SELECT {bins.sql('x')} FROM unnest(?) AS t(x)", [sizes.tolist()]
        ).fetchall()
    counted = np.array(rows) >= places
    under = np.array([bins.under(place) for place in places])
    assert not (counted & (sizes[:, None] <= under)).any()
    assert not (~counted & (sizes[:, None] > under * (1 + 2e-9))).any()
