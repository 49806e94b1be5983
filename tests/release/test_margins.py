"""Margins hold the true value about as often as they claim, on data of many shapes."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from privsql.release import measure
from privsql.release.bounds import LOOKS, Bins, Sighting, margin
from tests.support import connect

PEOPLE, GROUPS = 6000, 6
TABLES = f"t: {{protection: noise, unit: person, columns: {{g: {{values: {list(range(GROUPS + 40))}}}}}}}"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(PEOPLE), rng.geometric(0.25, PEOPLE))
    n = len(person)
    even = rng.uniform(0, 100, n)
    rows = {
        "person": person,
        "g": rng.integers(GROUPS, size=n),
        "even": even,
        "related": even + rng.normal(0, 30, n),
        "skewed": rng.lognormal(0, 1, n),
        "signed": rng.normal(1, 10, n),
        "tiny": even * 1e-30,
        "huge": even * 1e30,
        "year": rng.integers(1970, 1990, n),
        "gappy": pa.array(even, mask=rng.random(n) < 0.3),
    }
    plain = duckdb.connect()
    plain.from_arrow(pa.table(rows)).create("t")
    with plain, connect(tmp_path_factory.mktemp("margins"), TABLES, {"t": pa.table(rows)}) as con:
        con.execute("SET reuse = off")
        yield con, plain


def errors_over_margins(world, aggregates, runs, mechanism="auto"):
    """Those of the first aggregate, in the groups that exist."""
    con, plain = world
    con.execute(f"SET mechanism = {mechanism}")
    true = dict(plain.execute(f"SELECT g, {aggregates[0]} FROM t GROUP BY g").fetchall())
    sql = f"SELECT g, margin({aggregates[0]}), {', '.join(aggregates)} FROM t WHERE g < {GROUPS} GROUP BY g"
    rows = [row for _ in range(runs) for row in con.execute(sql).fetchall()]
    shown = [abs(float(value) - float(true[g])) / width for g, width, value, *_ in rows if value is not None]
    assert len(shown) > 0.8 * runs * GROUPS
    return np.array(shown)


@pytest.mark.parametrize(
    ("aggregates", "mechanism"),
    [
        *((["count(*)"], mechanism) for mechanism in ("auto", "staircase", "gaussian")),
        *(([f"sum({column})"], "auto") for column in ("skewed", "signed", "tiny", "huge")),
        (["count(DISTINCT person)"], "auto"),
        (["count(*)", "avg(gappy)"], "auto"),
        (["sum(gappy)", "avg(gappy)", "count(*)"], "auto"),
        (["avg(year)"], "auto"),
        (["stddev(year)"], "auto"),
        (["regr_slope(related, even)"], "auto"),
        (["median(skewed)"], "auto"),
    ],
    ids=str,
)
def test_margins_cover_the_truth_without_being_idle(world, aggregates, mechanism):
    ratios = errors_over_margins(world, aggregates, 25, mechanism)
    assert np.mean(ratios <= 1) >= 0.8
    # The negative control: margins a twentieth of the size would not do.
    assert np.mean(ratios <= 1 / 20) < 0.6


def test_centring_beats_dividing_a_noisy_sum_by_a_noisy_count(world):
    con, _ = world
    con.execute("SET mechanism = auto")
    centred = np.median([con.execute("SELECT margin(avg(year)) FROM t").fetchone()[0] for _ in range(15)])
    plain = np.median([con.execute("SELECT margin(sum(year)) FROM t").fetchone()[0] for _ in range(15)]) / (
        4 * PEOPLE
    )
    # With half the epsilon each, the sum and the count would each add twice this lone sum's error.
    assert centred < 2 * 2**0.5 * plain / 2


@pytest.mark.parametrize("aggregate", ["count(*)", "sum(signed)", "median(even)"])
def test_empty_groups_are_hidden_and_full_ones_are_not(world, aggregate):
    con, _ = world
    con.execute("SET mechanism = auto")
    groups = [
        g for _ in range(15) for g, _ in con.execute(f"SELECT g, {aggregate} FROM t GROUP BY g").fetchall()
    ]
    assert sum(g is not None and g < GROUPS for g in groups) == 15 * GROUPS
    assert len(groups) - 15 * GROUPS <= 0.05 * 15 * 41


@pytest.mark.parametrize(
    ("sql", "crowd"),
    [
        ("SELECT avg(x) FROM t", [10_000] * 80),
        ("SELECT g, sum(x) FROM t GROUP BY g ORDER BY g", [10_000] * 60),
        ("SELECT sum(x) FROM t", np.geomspace(5_000, 40_000, 80)),
    ],
    ids=["at a ceiling", "in groups", "over several bins"],
)
def test_a_crowd_that_is_too_small_for_a_look_is_found_far_out(tmp_path, monkeypatch, sql, crowd):
    """Under 1% of the people hold a third of the sum or more."""
    n = 12_000
    x = np.append(crowd, np.random.default_rng(0).lognormal(4.5, 0.3, n - len(crowd)))
    t = pa.table({"person": np.arange(n), "g": np.arange(n) % 2, "x": x})
    true = float(duckdb.from_arrow(t).query("t", sql).fetchall()[0][-1])

    def right(con):
        return np.mean([abs(con.execute(sql).fetchone()[-1] / true - 1) < 0.2 for _ in range(40)])

    tables = "t: {protection: noise, unit: row, columns: {g: {values: [0, 1]}}}"
    with connect(tmp_path, tables, {"t": t}, epsilon=1) as con:
        con.execute("SET reuse = off")
        assert right(con) > 0.6
        monkeypatch.setattr(Sighting, "with_far_look", lambda *_: None)
        assert right(con) < 0.3


def clipping_held(sizes, epsilon, runs=150):
    """How often the margin holds, and would hold with no allowance for clipping, over simulated histograms."""
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(runs):
        bins = Bins(-40, 200, 2 ** (rng.random() / 2))
        counts = np.diff(np.searchsorted(sizes, bins.edges(np.arange(-1.0, bins.count)), "right"))
        seen, left = Sighting(bins), epsilon
        for share in LOOKS:
            left -= share * epsilon
            seen = seen.with_look(counts + rng.laplace(size=bins.count) / (share * epsilon), share * epsilon)
            if not seen.worth_another_look(bound := seen.bound(1 / left)):
                break
        error = abs(rng.laplace() * bound.value / left - np.maximum(sizes - bound.value, 0).sum())
        noise = 3 * bound.value / left
        outcomes.append((error <= margin(noise, bound, np.ones(1))[0], error <= noise))
    return np.mean(outcomes, axis=0)


@pytest.mark.parametrize("epsilon", [0.3, 1, 5])
@pytest.mark.parametrize("shape", ["lognormal", "power law", "a far crowd"])
def test_margins_allow_for_a_heavy_tail(shape, epsilon):
    rng = np.random.default_rng(1)
    sizes = {
        "lognormal": rng.lognormal(0, 1.5, 50_000),
        "power law": 1 + rng.pareto(2.5, 50_000),
        "a far crowd": np.append(rng.lognormal(0, 0.5, 50_000), rng.lognormal(4, 0.3, int(400 / epsilon))),
    }
    assert clipping_held(np.sort(sizes[shape]), epsilon)[0] >= 0.88


def test_noise_alone_would_not_cover_a_heavy_tail():
    sizes = np.sort(np.random.default_rng(1).lognormal(0, 2, 50_000))
    held, without = clipping_held(sizes, 0.1)
    assert held > 0.85 > 0.75 > without


@pytest.mark.parametrize("cells", [1, 6])
def test_a_count_of_rows_allows_for_nulls_that_the_noise_hides(cells):
    rng = np.random.default_rng(0)

    def held(nulls, part):
        hits = []
        for noises in rng.laplace(size=(2000, 2 * cells)):
            seen = np.repeat([100.0, nulls], cells) + noises
            both = measure._unpair(measure.Estimate(seen, np.full(2 * cells, np.log(20)), 1))
            hits.append(np.abs(both[0].value - 100 - nulls) <= both[part].margin)
        return np.mean(hits)

    assert min(held(nulls, 0) for nulls in (0, 1, 2, 3, 4)) > 0.91
    assert held(2, 1) < 0.88  # with the margin of the count of values
