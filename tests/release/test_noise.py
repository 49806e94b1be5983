"""The two ways out of the private engine put noise of the stated scale on every slot, full or empty."""

import duckdb
import numpy as np
import pytest

import privsql_udfs
from privsql.engines.duckdb import DuckDBSnapshot
from privsql.release import noise

SLOTS, SCALE = 20_000, 40
EXACT = np.where(np.arange(SLOTS) % 2, 0, 3)
# Three rows in each even slot, and some in none.
ROWS = f"SELECT range // 3 * 2 AS slot FROM range({SLOTS // 2 * 3}) UNION ALL SELECT NULL FROM range(5)"


@pytest.fixture
def snapshot():
    with duckdb.connect() as connection:
        privsql_udfs.register(connection)
        yield DuckDBSnapshot(connection)


def two_totals(snapshot, sensitivity, epsilon):
    rows = f"{ROWS} UNION ALL SELECT unnest([-1, {SLOTS}])"
    totals = f"SELECT slot, count(*) AS t0, count(*) AS t1 FROM ({rows}) GROUP BY slot"
    draws = [noise.laplace(noise.Purse(epsilon, 0), sensitivity, epsilon) for _ in range(2)]
    return noise.noisy_totals(snapshot, totals, SLOTS, draws)


def two_looks(snapshot, sensitivity, epsilon):
    look = snapshot.histogram(f"SELECT slot, count(*) FROM ({ROWS}) GROUP BY slot", SLOTS)
    return [look(np.arange(SLOTS), sensitivity, epsilon) for _ in range(2)]


def has_the_scale(errors):
    """Over 10,000 slots the mean size has a standard error of 1%."""
    return all(abs(np.abs(half).mean() / SCALE - 1) < 0.1 for half in (errors[::2], errors[1::2]))


@pytest.mark.parametrize("way", [two_totals, two_looks])
def test_each_slot_has_its_own_total(snapshot, way):
    for found in way(snapshot, 1, 1e6):
        assert np.array_equal(found, EXACT)


@pytest.mark.parametrize("way", [two_totals, two_looks])
def test_each_slot_has_fresh_noise_of_the_stated_scale(snapshot, way):
    first, second = (found - EXACT for found in way(snapshot, 10, 10 / SCALE))
    assert has_the_scale(first) and has_the_scale(second)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.1
    for wrong in (0.7, 1.3):
        assert not has_the_scale(way(snapshot, 10, 10 / SCALE / wrong)[0] - EXACT)


def test_a_total_past_64_bits_takes_its_noise_before_it_is_rounded(snapshot):
    """It lies halfway between two doubles, so the sign of the noise decides which one comes out."""
    totals = f"SELECT range AS slot, {2**70 + 2**17}::HUGEINT AS t0 FROM range(200)"
    (found,) = noise.noisy_totals(snapshot, totals, 200, [noise.laplace(noise.Purse(1, 0), 2**14, 1)])
    assert {2.0**70, 2.0**70 + 2**18} <= set(found)
