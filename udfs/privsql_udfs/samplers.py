"""Discrete Laplace, staircase and Gaussian noise, built from the exact decisions in `exact`.

`epsilon` and `sigma` are doubles, each taken as the exact rational it is. Bad parameters raise ValueError.
"""

import math
from fractions import Fraction
from functools import partial

import numpy as np

from privsql_udfs.exact import Integers, coins, collect, geometric, multiply, thin, uniform

# At this scale a draw leaves the 64-bit range with probability exp(-128).
MAX_SCALE = 2**56
LOWEST, HIGHEST = -(2**63), 2**63 - 1
SHIFTS = tuple(Fraction(n, 3) for n in (-3, -1, 1, 3))


def laplace(n: int, sensitivity: int, epsilon: float) -> Integers:
    """n draws with P(z) proportional to exp(-epsilon * |z| / sensitivity)."""
    return add_laplace(np.zeros(n, np.int64), sensitivity, epsilon)


def staircase(n: int, sensitivity: int, epsilon: float) -> Integers:
    """n draws of the noise that `add_staircase` describes."""
    return add_staircase(np.zeros(n, np.int64), sensitivity, epsilon)


def gaussian(n: int, sigma: float) -> Integers:
    """n draws with P(z) proportional to exp(-z^2 / (2 sigma^2))."""
    return add_gaussian(np.zeros(n, np.int64), sigma)


def add_laplace(values: Integers, sensitivity: int, epsilon: float) -> Integers:
    """Add discrete Laplace noise: epsilon-DP if one person moves `values` by at most `sensitivity` in L1.

    P(z) is proportional to exp(-epsilon * |z| / sensitivity), so shifting a value by s changes an outcome's
    probability by a factor of at most exp(epsilon * |s| / sensitivity), and the shifts add up.
    """
    sensitivity, epsilon = _checked(sensitivity, epsilon)
    rate = Fraction(epsilon) / sensitivity
    return _add(values, collect(len(values), lambda n: _two_sided_geometric(n, rate)))


def add_staircase(values: Integers, sensitivity: int, epsilon: float) -> Integers:
    """Add staircase noise: epsilon-DP if one person moves ONE value, by at most `sensitivity`.

    P(z) is flat on |z| < r, and falls by b = exp(-epsilon) at |z| = r and after every `sensitivity` further
    integers (Geng and Viswanath). A shift of at most `sensitivity` crosses at most one step. Even the
    smallest shift can cross one, so a person who moves d values costs d * epsilon.

    A draw is uniform on the top step, or else has a fair sign, a geometric number of whole steps and a
    uniform place in its step; a coin chooses between the two by their masses.
    """
    sensitivity, epsilon = _checked(sensitivity, epsilon)
    rate, r = Fraction(epsilon), top_step(sensitivity, epsilon)

    def draw(n: int) -> Integers:
        off_top = coins(n, rate, lambda b: _chance_off_top(sensitivity, r, b))
        place_and_sign = uniform(n, 2 * sensitivity)
        sizes = r + multiply(geometric(n, rate), sensitivity) + (place_and_sign >> 1)
        signs = 1 - 2 * (place_and_sign & 1)
        return np.where(off_top, signs * sizes, uniform(n, 2 * r - 1) - (r - 1))

    return _add(values, collect(len(values), draw))


def add_gaussian(values: Integers, sigma: float) -> Integers:
    """Add discrete Gaussian noise: rho-zCDP with rho = (L2 sensitivity)^2 / (2 sigma^2).

    The guarantee is Canonne, Kamath and Steinke's. With x = |z| / sigma, a discrete Laplace draw has mass
    proportional to exp(-x) and is kept with probability exp(-(x - 1)^2 / 2). The product is a constant
    times exp(-x^2 / 2). At any sigma more than half of the draws are kept.

    A sigma under 1e-100 is raised to that, toward more noise, so that estimates cannot overflow.
    """
    if not 0 < sigma <= MAX_SCALE:
        raise ValueError(f"sigma must be a number above 0 and at most 2^56, not {sigma}")
    rate = 1 / Fraction(max(float(sigma), 1e-100))

    def attempt(tries: int) -> Integers:
        return thin(_two_sided_geometric(tries, rate), rate, lambda x: (abs(x) - 1) ** 2 / 2)

    return _add(values, collect(len(values), attempt, oversample=1.4 if sigma > 2 else 1.95))


def widen_laplace(values: Integers, sensitivity: int, had: float, epsilon: float) -> Integers:
    """Turn values that carry Laplace noise at `had` into values that carry it at the smaller `epsilon`.

    Noise of variance v has the characteristic function 1 / (1 + v (1 - cos t)). So the wider noise is the
    narrower plus a term that is 0 with probability w = v_narrow / v_wide, and otherwise a draw of the wider.
    w is rounded down, which only mixes in some of both noises added, and that is epsilon-DP too.
    """
    (sensitivity, had), (_, epsilon) = _checked(sensitivity, had), _checked(sensitivity, epsilon)
    if epsilon > had:
        raise ValueError(f"noise cannot be taken away: epsilon must be at most {had}, not {epsilon}")
    narrow, wide = had / sensitivity, epsilon / sensitivity
    w = math.exp((epsilon - had) / sensitivity) * (math.expm1(-wide) / math.expm1(-narrow)) ** 2
    kept = uniform(len(values), 2**62) < int(w * (1 - 1e-9) * 2**62)
    return np.where(kept, values, add_laplace(values, sensitivity, epsilon))


def respond(values: Integers, size: int, epsilon: float, spread: float = 0.0) -> Integers:
    """Randomized response over 0 .. size - 1: the truth is exp(epsilon) times as likely as each other value.

    With b = exp(-epsilon), a value gives way to a uniform one with probability s = size b / (1 + (size - 1) b).
    A `spread` gives FRAPP's randomized matrix: each value has its own s + r s (1 - s), for a secret r between
    -spread and spread. The mean of r is 0, so the outcome has exactly the same distribution.
    """
    if not 1 <= size <= MAX_SCALE or size != int(size):
        raise ValueError(f"size must be a whole number from 1 to 2^56, not {size}")
    _check_epsilon(epsilon)
    size = int(size)
    if not 0 <= spread <= 1:
        raise ValueError(f"spread must be from 0 to 1, not {spread}")
    if len(values) and not 0 <= values.min() <= values.max() < size:
        raise ValueError(f"every value must be from 0 to size - 1 = {size - 1}")
    # Past this exp(-epsilon) is no longer a double. Lowering epsilon errs toward more noise.
    rate = Fraction(min(float(epsilon), 700))
    if spread:
        replaced, levels = np.empty(len(values), bool), uniform(len(values), len(SHIFTS))
        for level, shift in enumerate(SHIFTS):
            rows = (levels == level).nonzero()[0]
            replaced[rows] = coins(len(rows), rate, partial(chance_replaced, size, shift * Fraction(spread)))
    else:
        replaced = coins(len(values), rate, partial(chance_replaced, size, 0))
    reported, rows = values.copy(), replaced.nonzero()[0]
    reported[rows] = uniform(len(rows), size)
    return reported


def chance_replaced(size: int, r: Fraction | int, b: float) -> float:
    """Exact for a rational b, and increasing in it."""
    s = size * b / (1 + (size - 1) * b)
    return s + r * s * (1 - s)


def staircase_tail(sensitivity: int, epsilon: float, probability: float) -> float:
    """The smallest m with P(|Z| > m) <= probability for staircase noise Z, to floating-point accuracy."""
    sensitivity, epsilon = _checked(sensitivity, epsilon)
    if not 0 < probability <= 1:
        raise ValueError(f"probability must be above 0 and at most 1, not {probability}")
    r, b, fall = top_step(sensitivity, epsilon), math.exp(-epsilon), -math.expm1(-epsilon)
    off_top = _chance_off_top(sensitivity, r, b)
    if probability >= off_top:
        # On the top step P(|Z| <= m) = (2m + 1) P(0).
        at_zero = fall / ((2 * r - 1) * fall + 2 * sensitivity * b)
        return float(min(r - 1, math.ceil(((1 - probability) / at_zero - 1) / 2)))
    # Each whole step multiplies the tail by b; within a step it falls linearly.
    steps, rest = divmod(math.log(off_top) - math.log(probability), epsilon)
    return r - 1 + steps * sensitivity + math.ceil(sensitivity * -math.expm1(-rest) / fall)


def top_step(sensitivity: int, epsilon: float) -> int:
    """The staircase's r, tuned for the least variance. Any r in 1 .. sensitivity is equally private."""
    b = math.exp(-max(epsilon, 1e-3))
    return max(1, math.ceil(sensitivity * ((b * (1 + b) / 2) ** (1 / 3) - b) / (1 - b)))


def _chance_off_top(sensitivity: int, r: int, b: float) -> float:
    """The top step weighs 2r - 1, and the others 2 * sensitivity * b / (1 - b) together."""
    return 2 * sensitivity * b / (2 * r - 1 + (2 * (sensitivity - r) + 1) * b)


def _two_sided_geometric(n: int, rate: Fraction) -> Integers:
    """P(z) proportional to q^|z|, q = exp(-rate).

    The negative integers mirror 0, 1, 2, ... as -1, -2, -3, ... at q times the mass, so the draw is a
    geometric g, turned into -1 - g at odds of q to 1.
    """
    sizes = geometric(n, rate)
    return np.where(coins(n, rate, lambda q: q / (1 + q)), ~sizes, sizes)


def _add(values: Integers, noise: Integers) -> Integers:
    """The true sum, clamped to 64 bits. Clamping it is post-processing, so it costs no privacy."""
    if noise.dtype == object:  # see `multiply`
        total = np.clip(values.astype(object) + noise, LOWEST, HIGHEST)
    else:
        total = np.minimum(np.maximum(values, LOWEST - np.minimum(noise, 0)), HIGHEST - np.maximum(noise, 0))
        total += noise
    return np.asarray(total, np.int64)


def _check_epsilon(epsilon: float) -> None:
    if not 0 < epsilon < math.inf:
        raise ValueError(f"epsilon must be a finite number above 0, not {epsilon}")


def _checked(sensitivity: int, epsilon: float) -> tuple[int, float]:
    """The parameters as Python numbers, whose arithmetic cannot wrap as numpy's can."""
    if not 1 <= sensitivity <= MAX_SCALE or sensitivity != int(sensitivity):
        raise ValueError(f"sensitivity must be a whole number from 1 to 2^56, not {sensitivity}")
    _check_epsilon(epsilon)
    sensitivity, epsilon = int(sensitivity), float(epsilon)
    if sensitivity > epsilon * MAX_SCALE:
        raise ValueError(
            f"the noise scale, sensitivity / epsilon = {sensitivity} / {epsilon}, is above 2^56 and would "
            "overflow BIGINT. Raise epsilon, or measure the value in coarser units"
        )
    return sensitivity, epsilon
