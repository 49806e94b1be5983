"""Randomized response, and noise that is made from finer noise."""

import math
from fractions import Fraction

import duckdb
import numpy as np
import pytest
from scipy import stats

import privsql_udfs
from privsql_udfs.samplers import SHIFTS, chance_replaced


def drawn(call, count=100_000):
    with duckdb.connect() as db:
        privsql_udfs.register(db)
        return db.execute(f"SELECT {call} AS z FROM range({count})").fetchnumpy()["z"]


@pytest.mark.parametrize("size", [2, 5, 2**40])
@pytest.mark.parametrize("spread", [0, Fraction(1, 2), 1])
@pytest.mark.parametrize("b", [Fraction(1, 19), Fraction(999, 1000), Fraction(1, 10**30)])
def test_the_truth_is_exactly_exp_epsilon_times_as_likely(size, spread, b):
    chances = [chance_replaced(size, shift * spread, b) for shift in SHIFTS]
    assert all(0 <= chance <= 1 for chance in chances)
    other = sum(chances) / len(chances) / size
    assert (1 - (size - 1) * other) / other == 1 / b


@pytest.mark.parametrize("call", ["privsql_response(3, 5, {})", "privsql_frapp(3, 5, {}, 1)"])
@pytest.mark.parametrize(("epsilon", "fits"), [(1, True), (0.85, False), (1.15, False)])
def test_response_has_its_distribution(call, epsilon, fits):
    weights = np.array([1, 1, 1, math.e, 1])
    seen = np.bincount(drawn(call.format(epsilon)))
    assert (stats.chisquare(seen, weights / weights.sum() * seen.sum()).pvalue > 1e-12) == fits


@pytest.mark.parametrize(("epsilon", "fits"), [(1, True), (0.9, False), (1.1, False)])
def test_widened_laplace_noise_is_laplace_noise(epsilon, fits):
    noise = drawn(f"privsql_widen_laplace(privsql_laplace(0, 2, 1.6), 2, 1.6, {epsilon})")
    expected = np.diff(stats.dlaplace(0.5).cdf(np.arange(-10, 10)), prepend=0, append=1)
    seen = np.bincount(noise.clip(-10, 10) + 10)
    assert (stats.chisquare(seen, expected * len(noise)).pvalue > 1e-12) == fits


def test_extreme_parameters():
    assert (drawn("privsql_frapp(7, 1099511627776, 1e300, 1)", 3) == 7).all()
    assert (drawn("privsql_response(0, 1, 1e-300)", 3) == 0).all()
    assert (drawn("privsql_widen_laplace(7, 1, 1e300, 1e200)", 3) == 7).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("privsql_response(5, 5, 1)", "every value"),
        ("privsql_response(-1, 5, 1)", "every value"),
        ("privsql_response(0, 0, 1)", "size must"),
        ("privsql_response(0, 2, 0)", "epsilon must"),
        ("privsql_frapp(0, 2, 1, 1.5)", "spread must"),
        ("privsql_widen_laplace(0, 1, 1, 2)", "cannot be taken away"),
    ],
)
def test_bad_parameters(call, message):
    with pytest.raises(duckdb.Error, match=message):
        drawn(call, 1)
