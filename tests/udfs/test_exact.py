"""The building blocks decide exactly, even where a threshold and the random number agree to 200 bits."""

import math
import os
import random
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from privsql_udfs import exact

RATES = [Fraction(1, 31), Fraction(0.2833333), Fraction(1), Fraction(7, 3), Fraction(30)]
HAIR = Fraction(1, 2**200)


def true_exp(x):
    """exp(-x) to a relative 2^-500, from the power series of exp(x) in integers."""
    term = total = 2**600
    k = 0
    while term:
        k += 1
        term = term * x.numerator // (x.denominator * k)
        total += term
    return Fraction(2**600, total)


@pytest.fixture
def fix_uniform(monkeypatch):
    """Make the next uniform number equal u, handed out 32 bits at a time."""

    def fix(u):
        words = iter(math.floor(u * 2 ** (32 * k)) % 2**32 for k in range(1, 20))
        monkeypatch.setattr(exact, "random_bytes", lambda count: next(words).to_bytes(count, "little"))

    return fix


def near(threshold):
    """Numbers on both sides, from a hair's breadth away to several cells, where floats take over."""
    distances = [HAIR, Fraction(1, 2**60), *(Fraction(k, 2**33) for k in range(1, 8))]
    return [u for d in distances for u in (threshold - d, threshold + d) if 0 < u < 1]


@pytest.mark.parametrize("bits", [1, 64, 128, 400])
def test_exp_bounds_enclose_the_truth_tightly(bits):
    rng = random.Random(bits)
    xs = [Fraction(rng.getrandbits(60), 2 ** rng.randrange(52, 120) + 1) for _ in range(100)]
    for x in [Fraction(0), Fraction(bits), bits - HAIR, *xs]:
        low, high = exact.exp_bounds(x, bits)
        assert 0 <= low <= true_exp(x) <= high <= 1
        assert high - low <= Fraction(1, 2**bits)


def test_this_platforms_exp_is_far_better_than_the_margin_needs():
    xs = np.random.default_rng(0).exponential(3, 500)
    for x, estimate in zip(xs.tolist(), np.exp(-xs).tolist(), strict=True):
        truth = true_exp(Fraction(x))
        assert abs(estimate / truth - 1) < 2**-48
        assert abs(math.exp(-x) / truth - 1) < 2**-48


@pytest.mark.parametrize("x", RATES)
@pytest.mark.parametrize(
    "chance", [lambda q: q, lambda q: q / (1 + q), lambda q: 2**40 * q / (1 + 2**40 * q)]
)
def test_a_coin_turns_exactly_at_its_probability(fix_uniform, x, chance):
    threshold = chance(true_exp(x))
    for u in near(threshold):
        fix_uniform(u)
        assert exact.coins(1, x, chance).tolist() == [u < threshold]


@pytest.mark.parametrize("value", [0, 1, 2**53 + 1, -(2**57) - 1])
def test_thinning_turns_exactly_at_its_probability(fix_uniform, value):
    rate = Fraction(1, 2**56 - 1)
    threshold = true_exp((value * rate) ** 2)
    for u in near(threshold):
        fix_uniform(u)
        assert exact.thin(np.array([value]), rate, lambda x: x * x).tolist() == [value] * (u < threshold)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("step", [1, 2, 4, 1000])
def test_a_geometric_draw_turns_exactly_at_each_step(fix_uniform, rate, step):
    step = min(step, 120 // rate)
    for u in near(true_exp(rate * step)):
        fix_uniform(u)
        (g,) = exact.geometric(1, rate).tolist()
        assert true_exp(rate * (g + 1)) <= u < true_exp(rate * g)


def test_floats_and_fractions_agree_on_ordinary_draws(monkeypatch):
    def draws():
        monkeypatch.setattr(exact, "random_bytes", random.Random(1).randbytes)
        return exact.geometric(500, Fraction(0.2833333) / 2**40).tolist()

    with_floats = draws()
    monkeypatch.setattr(exact, "MARGIN", math.inf)
    assert draws() == with_floats


def test_uniform_drops_exactly_the_partial_cycle(monkeypatch):
    bound = 3 * 2**55
    end = 2**64 // bound * bound
    words = iter([2**64 - 1, end, end - 1])
    monkeypatch.setattr(exact, "random_bytes", lambda count: next(words).to_bytes(count, "little"))
    assert exact.uniform(1, bound).tolist() == [bound - 1]


@pytest.mark.parametrize("width", [2, 2**50])
def test_a_geometric_draw_slopes_within_its_block(width):
    def p_value(draws):
        lower_half = 1 / (1 + math.exp(-1 / 32))
        return stats.binomtest(int((draws % width < width // 2).sum()), len(draws), lower_half).pvalue

    assert p_value(exact.geometric(1_500_000, Fraction(1, 16 * width))) > 1e-20
    assert p_value(exact.uniform(1_500_000, width)) < 1e-20


def test_multiply_never_wraps():
    assert exact.multiply(np.array([3, 2**20]), 2**50).tolist() == [3 * 2**50, 2**70]


def test_a_forked_child_draws_other_numbers():
    exact.uniform(1, 2**56)
    read, write = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.write(write, exact.uniform(4, 2**56).tobytes())
        finally:
            os._exit(0)
    os.close(write)
    with os.fdopen(read, "rb") as pipe:
        theirs = np.frombuffer(pipe.read(), np.int64)
    os.waitpid(child, 0)
    assert len({*theirs, *exact.uniform(4, 2**56)}) == 8
