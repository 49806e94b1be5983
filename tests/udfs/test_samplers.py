"""Each sampler against its probability mass function, written here from the definition."""

import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats

from privsql_udfs import exact, gaussian, laplace, staircase, staircase_tail
from privsql_udfs.samplers import HIGHEST, LOWEST, add_gaussian, add_laplace, add_staircase, top_step

N = 200_000
P = 1e-20


def laplace_above(sensitivity, epsilon):
    """m -> P(Z > m), for m >= 0."""
    rate = epsilon / sensitivity
    return lambda m: math.exp(-rate * (m + 1)) / (1 + math.exp(-rate))


def staircase_above(sensitivity, epsilon, r=None):
    """With |z| = k * sensitivity + j, the mass is proportional to b^k if j < r, and else to b^(k + 1)."""
    r = r or top_step(sensitivity, epsilon)
    b = math.exp(-epsilon)

    def from_on(z):
        k, j = divmod(z, sensitivity)
        this_period = max(r - j, 0) + b * (sensitivity - max(j, r))
        later_periods = (r + b * (sensitivity - r)) * b / -math.expm1(-epsilon)
        return math.exp(-epsilon * k) * (this_period + later_periods)

    return lambda m: from_on(m + 1) / (1 + 2 * from_on(1))


def gaussian_above(sigma):
    if sigma > 1e4:  # the sum and the integral differ by under 1e-9
        return lambda m: stats.norm.sf((m + 0.5) / sigma)
    mass = np.exp(-((np.arange(int(40 * sigma) + 40) / sigma) ** 2) / 2)
    return lambda m: mass[m + 1 :].sum() / (2 * mass.sum() - 1)


def fit(draws, above, scale):
    """The chi-squared p-value over bins that widen away from zero: single integers at small scales."""
    cuts = sorted({int(scale * 1.1**k) for k in range(-45, 25)})
    cuts = [m for m in cuts if m == cuts[0] or above(m) * len(draws) > 2000]
    tails = np.array([above(m) for m in cuts])
    expected = np.diff([0, *tails[::-1], *(1 - tails), 1]) * len(draws)
    edges = [-m - 1 for m in reversed(cuts)] + cuts
    return stats.chisquare(
        np.bincount(np.searchsorted(edges, draws), minlength=len(expected)), expected
    ).pvalue


SCALES = [
    (1, 3.0),
    (1, 1.0),
    (1, 0.2833333),
    (2, 1.0),
    (7, 2.0),
    (31, 1.0),
    (32, 1.0),
    (1, 0.001),
    (1, 1e-9),
    (2**26, 1e-9),
    (2**32, 0.2833333),
    (2**40 + 1, 5.0),
    (2**41, 2.0**-15),
    (2**56, 1.0),
]


@pytest.mark.parametrize(("sensitivity", "epsilon"), [*SCALES, (2**41, 1e9), (2**41, 1e12)])
def test_laplace_has_its_claimed_scale(sensitivity, epsilon):
    draws, scale = laplace(N, sensitivity, epsilon), sensitivity / epsilon
    assert fit(draws, laplace_above(sensitivity, epsilon), scale) > P
    for factor in (0.7, 1.3):
        assert fit(draws, laplace_above(sensitivity, epsilon / factor), scale) < P


@pytest.mark.parametrize(("sensitivity", "epsilon"), [*SCALES, (2**40, 9.0)])
def test_staircase_has_its_claimed_scale(sensitivity, epsilon):
    draws, scale = staircase(N, sensitivity, epsilon), sensitivity / epsilon
    assert fit(draws, staircase_above(sensitivity, epsilon), scale) > P
    for factor in (0.7, 1.3):
        assert fit(draws, staircase_above(sensitivity, epsilon / factor), scale) < P


@pytest.mark.parametrize("sigma", [0.4, 0.9, 1.0, 2.0, 3.7, 32.0, 1000.1, 2**32 / 0.2833333, 2.0**56])
def test_gaussian_has_its_claimed_scale(sigma):
    draws = gaussian(N, sigma)
    assert fit(draws, gaussian_above(sigma), sigma) > P
    for factor in (0.7, 1.3):
        assert fit(draws, gaussian_above(sigma * factor), sigma) < P


def test_single_draws_have_the_same_distribution():
    draws = np.concatenate([gaussian(1, 100.0) for _ in range(8000)])
    assert stats.kstest(draws, "norm", (0, 100)).pvalue > P
    assert stats.kstest(draws, "norm", (0, 70)).pvalue < P


@pytest.mark.parametrize(("sensitivity", "epsilon"), [(10, 1.0), (2**40, 1.0), (2**40, 4.0)])
def test_staircase_is_told_apart_from_laplace(sensitivity, epsilon):
    arguments, scale = (sensitivity, epsilon), sensitivity / epsilon
    assert fit(staircase(N, *arguments), laplace_above(*arguments), scale) < P
    assert fit(laplace(N, *arguments), staircase_above(*arguments), scale) < P


@pytest.mark.parametrize(("sensitivity", "epsilon"), [(1, 1.0), (5, 0.5), (20, 2.0), (50, 5.0), (50, 12.0)])
def test_the_top_step_minimises_variance(sensitivity, epsilon):
    def error(r):
        above = staircase_above(sensitivity, epsilon, r)
        return 2 * sum((2 * m + 1) * above(m) for m in range(int(40 * sensitivity / epsilon)))

    assert error(top_step(sensitivity, epsilon)) <= min(map(error, range(1, sensitivity + 1))) * 1.0001


@pytest.mark.parametrize(
    ("sampler", "arguments"),
    [
        (laplace, (2**41, 2.0**-15)),
        (staircase, (2**41, 2.0**-15)),
        (staircase, (2**56, 1.0)),
        (gaussian, (2.0**56,)),
    ],
)
def test_low_order_bits_are_uniform_at_huge_scales(sampler, arguments):
    def worst_byte(draws):
        bytes_ = ((draws >> shift) & 255 for shift in range(0, 40, 8))
        return min(stats.chisquare(np.bincount(byte, minlength=256)).pvalue for byte in bytes_)

    draws = sampler(N, *arguments)
    assert worst_byte(draws) > P
    assert worst_byte(draws.astype(np.float64).astype(np.int64)) < P


@pytest.mark.parametrize(
    ("sampler", "arguments"),
    [
        (laplace, (1, 1e15)),
        (laplace, (2**41, 1e15)),
        (laplace, (1, 1.7e308)),
        (staircase, (2**41, 1e3)),
        (staircase, (2**41, 1e15)),
        (gaussian, (1e-9,)),
        (gaussian, (5e-324,)),
    ],
)
def test_vanishing_noise_is_zero(sampler, arguments):
    assert sampler(1000, *arguments).tolist() == [0] * 1000


@pytest.mark.parametrize("n", [0, 1, exact.BATCH, exact.BATCH + 1])
def test_n_draws_come_as_int64(n):
    for draws in (laplace(n, np.int64(2**40), 0.3), staircase(n, np.int64(2**40), 0.3), gaussian(n, 1e9)):
        assert (draws.shape, draws.dtype) == ((n,), np.int64)


@pytest.mark.parametrize(
    ("add", "arguments"),
    [(add_laplace, (2**50, 1.0)), (add_staircase, (2**50, 1.0)), (add_gaussian, (1e15,))],
)
def test_the_sum_is_the_true_sum_clamped(monkeypatch, add, arguments):
    def seeded(values):
        monkeypatch.setattr(exact, "random_bytes", random.Random(0).randbytes)
        return add(np.array(values), *arguments).tolist()

    values = [LOWEST, LOWEST + 2**49, -1, 2**53 + 1, HIGHEST - 2**49, HIGHEST] * 50
    noise = seeded([0] * len(values))
    assert seeded(values) == [min(max(v + z, LOWEST), HIGHEST) for v, z in zip(values, noise, strict=True)]


@pytest.mark.parametrize(("zero_words", "expected"), [(6, range(2**60, 2**62)), (12, [HIGHEST])])
def test_noise_beyond_64_bits_is_added_in_full(monkeypatch, zero_words, expected):
    # Each leading zero word of the geometric's uniform adds 22 scales: six make 133 * 2^56, past 2^63.
    zeros, rng = iter([bytes(4)] * zero_words), random.Random(0)

    def random_bytes(count):
        return next(zeros, b"\xf0" * 4) if count == 4 else rng.randbytes(count)

    monkeypatch.setattr(exact, "random_bytes", random_bytes)
    assert add_laplace(np.array([LOWEST + 2**60]), 2**56, 1.0).item() in expected


@pytest.mark.parametrize(("sensitivity", "epsilon"), [*SCALES, (2**40, 20.0), (2**40, 1e15)])
def test_staircase_tail_is_the_smallest_bound(sensitivity, epsilon):
    above = staircase_above(sensitivity, epsilon)
    for probability in (1.0, 0.9, 0.5, 0.05, 1e-3, 1e-12):
        m = int(staircase_tail(sensitivity, epsilon, probability))
        assert m >= 0
        assert 2 * above(m) <= probability * (1 + 1e-12)
        assert m == 0 or 2 * above(m - 1) > probability * (1 - 1e-12)


BAD = [0, -1, math.nan, math.inf, -math.inf]


def test_bad_parameters_are_named():
    for sampler, bad in itertools.product([laplace, staircase], BAD):
        with pytest.raises(ValueError, match="epsilon must"):
            sampler(1, 1, bad)
    for sampler, bad in itertools.product([laplace, staircase], [*BAD, 1.5, 2**56 + 1]):
        with pytest.raises(ValueError, match="sensitivity must"):
            sampler(1, bad, 10.0)
    for sampler in (laplace, staircase):
        with pytest.raises(ValueError, match="noise scale"):
            sampler(1, 2**41, 1e-9)
    for bad in [*BAD, 2.0**57]:
        with pytest.raises(ValueError, match="sigma must"):
            gaussian(1, bad)
    for bad in [*BAD, 1.1]:
        with pytest.raises(ValueError, match="probability must"):
            staircase_tail(1, 1.0, bad)
