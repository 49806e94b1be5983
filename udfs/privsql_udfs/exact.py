"""Exact random decisions: every draw has precisely its stated distribution.

A decision compares a uniform real number U in [0, 1) with a threshold such as exp(-x), x rational. The
first 32 bits of U place it in one of 2^32 cells. A floating-point estimate of the threshold settles the
comparison only where it lies more than a whole cell away from U's cell. Anywhere closer, rational
arithmetic settles it, drawing further bits of U until the answer is certain.

Floats therefore only save time. The one thing asked of them is an estimate within 2^-32 of the truth; the
estimates here take a few well-conditioned operations and are within about 2^-50.
"""

import math
import os
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
Floats = NDArray[np.float64]
# A formula written once and evaluated two ways: on floats for the estimate, on fractions for the truth.
Formula = Callable[..., Any]

CELLS = 2.0**32
# In cells, from the middle of U's cell: half a cell to its edge, and one for the estimate's error.
MARGIN = 1.5
# Arrays of this length stay in the processor's cache.
BATCH = 2**14


def random_bytes(count: int) -> bytes:
    """The only source of randomness. Nothing is buffered, so threads and forks never share a draw."""
    return os.urandom(count)


def collect(n: int, attempt: Callable[[int], Integers], oversample: float = 1.0) -> Integers:
    """The first n draws that survive repeated calls of `attempt(tries)`.

    Survivors are independent, and which are kept depends on position alone, so the spare tries that
    usually end the loop in one round change nothing about the distribution.
    """
    parts = []
    while n > 0:
        tries = min(n, BATCH)
        if oversample > 1:
            tries = int(tries * oversample) + 16
        parts.append(attempt(tries)[:n])
        n -= len(parts[-1])
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int64), *parts])


def uniform(n: int, bound: int) -> Integers:
    """Uniform on 0 .. bound - 1: a word's remainder, dropping the words of the last, partial cycle."""
    last = 2**64 // bound * bound - 1

    def attempt(tries: int) -> Integers:
        words = np.frombuffer(random_bytes(8 * tries), "<u8")
        remainders: NDArray[np.uint64] = words[words <= last] % np.uint64(bound)
        return remainders.view(np.int64)

    return collect(n, attempt)


def coins(n: int, x: Fraction, chance: Formula) -> Booleans:
    """n coins, each true with probability chance(exp(-x)). `chance` must be increasing on [0, 1]."""
    return _compare(n, chance(math.exp(-x)), lambda _, u: u.below(x, chance))


def thin(values: Integers, rate: Fraction, exponent: Formula) -> Integers:
    """Keep each value v with probability exp(-exponent(v * rate)). `exponent` must not be negative."""
    estimates = np.exp(-exponent(values.astype(np.float64) * float(rate)))
    return values[_compare(len(values), estimates, lambda i, u: u.below(exponent(int(values[i]) * rate)))]


def geometric(n: int, rate: Fraction) -> Integers:
    """P(g) proportional to exp(-rate * g), for g = 0, 1, ...

    Write g = block * width + offset. The mass factorises, so the two are independent: the block is
    geometric at rate * width, and the offset is uniform, thinned by exp(-rate * offset). Blocks of about a
    sixteenth of the scale are coarse enough for 32 bits to tell apart, and 97% of offsets survive.
    """
    width = rate.denominator // (16 * rate.numerator)
    if width <= 1:
        return _invert_geometric(n, rate)
    offsets = collect(n, lambda tries: thin(uniform(tries, width), rate, lambda x: x), oversample=1.05)
    return multiply(_invert_geometric(n, rate * width), width) + offsets


def multiply(counts: Integers, width: int) -> Integers:
    """counts * width, in Python's unbounded integers if a product would pass 2^61.

    No tail is ever cut off or wrapped, and there is room to add two such products.
    """
    return (counts.astype(object) if counts.max() > 2**61 // width else counts) * width


def exp_bounds(x: Fraction, bits: int) -> tuple[Fraction, Fraction]:
    """Rationals on either side of exp(-x), for x >= 0, at most 2^-bits apart."""
    if x >= bits:
        return Fraction(0), Fraction(1, 2**bits)
    down, up = (Context(prec=bits // 3 + 5, rounding=way) for way in (ROUND_FLOOR, ROUND_CEILING))
    # Decimal's exp is correctly rounded to the nearest, so its neighbours enclose the true value.
    low = down.next_minus(down.exp(down.divide(-x.numerator, x.denominator)))
    high = up.next_plus(up.exp(up.divide(-x.numerator, x.denominator)))
    return Fraction(low), min(Fraction(high), Fraction(1))


class LazyUniform:
    """A uniform real in [0, 1) whose bits are drawn as comparisons need them."""

    def __init__(self, cell: int) -> None:
        self.prefix = cell
        self.bits = 32

    def below(self, x: Fraction, chance: Formula = lambda p: p) -> bool:
        """Whether this number is less than chance(exp(-x)). Ends with probability 1."""
        while True:
            low, high = exp_bounds(x, 2 * self.bits)
            if self.prefix + 1 <= chance(low) * 2**self.bits:
                return True
            if self.prefix >= chance(high) * 2**self.bits:
                return False
            self.prefix = self.prefix << 32 | int.from_bytes(random_bytes(4), "little")
            self.bits += 32


def _cell_middles(n: int) -> Floats:
    return np.frombuffer(random_bytes(4 * n), "<u4").astype(np.float64) + 0.5


def _compare(n: int, estimates: float | Floats, exactly: Callable[[int, LazyUniform], bool]) -> Booleans:
    """Whether each of n fresh uniforms is below its threshold."""
    middles = _cell_middles(n)
    gaps = estimates * CELLS - middles
    below = gaps > 0
    for i in (np.abs(gaps) <= MARGIN).nonzero()[0]:
        below[i] = exactly(int(i), LazyUniform(int(middles[i])))
    return below


def _invert_geometric(n: int, rate: Fraction) -> Integers:
    """The g with exp(-rate * (g + 1)) <= U < exp(-rate * g).

    The logarithm only guesses g. The guess stands if U's cell is clear of both thresholds.
    """
    middles = _cell_middles(n)
    slope = -float(rate)
    guesses = np.floor(np.log(middles / CELLS) / slope)
    ceilings = np.exp(guesses * slope) * CELLS
    gaps = np.minimum(ceilings - middles, middles - ceilings * math.exp(slope))
    draws = guesses.astype(np.int64)
    for i in (gaps <= MARGIN).nonzero()[0]:
        u, g = LazyUniform(int(middles[i])), int(draws[i])
        while g > 0 and not u.below(rate * g):
            g -= 1
        while u.below(rate * (g + 1)):
            g += 1
        draws[i] = g
    return draws
