"""The distribution of a number's noise, in widths of its bounds. The grid is too fine to show in it."""

import math

import numpy as np
from numpy.typing import NDArray

from privsql.perturb.design import STEPS, Number
from privsql_udfs.samplers import top_step

Floats = NDArray[np.float64]

_LIKE_LAPLACE = 0.01
"""Below this epsilon a staircase's moments are Laplace's, to five digits."""


def moments(number: Number) -> tuple[float, float]:
    """The second and the fourth. The odd ones are 0."""
    epsilon = number.epsilon
    if number.mechanism == "gaussian":
        return number.sigma**2, 3 * number.sigma**4
    if number.mechanism == "laplace" or epsilon < _LIKE_LAPLACE:
        return 2 / epsilon**2, 24 / epsilon**4
    # A staircase is a stack of centred boxes, each a step wider and exp(-epsilon) as high as the last.
    steps = np.arange(math.ceil(60 / epsilon) + 1)
    reach = _top(number) + steps
    mass = np.exp(-epsilon * steps) * reach
    return float(np.average(reach**2, weights=mass) / 3), float(np.average(reach**4, weights=mass) / 5)


def below(number: Number, points: Floats) -> Floats:
    """The chance that the noise is less than each point."""
    size, epsilon = np.abs(points), number.epsilon
    if number.mechanism == "gaussian":
        tail = np.vectorize(math.erfc)(size / number.sigma / math.sqrt(2)) / 2
    elif number.mechanism == "laplace":
        tail = np.exp(-epsilon * size) / 2
    else:
        top, fall = _top(number), -math.expm1(-epsilon)
        height = 1 / (2 * (top + math.exp(-epsilon) / fall))
        steps, part = np.divmod(np.maximum(size - top, 0), 1)
        tail = height * (np.exp(-epsilon * (steps + 1)) * (1 / fall - part) + np.maximum(top - size, 0))
    return np.asarray(np.where(points < 0, tail, 1 - tail))


def _top(number: Number) -> float:
    return (top_step(STEPS, number.epsilon) - 0.5) / STEPS
