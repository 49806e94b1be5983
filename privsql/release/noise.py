"""The only way out of the private engine: integer totals plus noise, paid for from the release's purse.

Statements in this package are text, since they hold only privsql's own names, numbers, and the release's
confirmed SQL.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from privsql.engines.protocol import Snapshot
from privsql.errors import InternalError
from privsql_udfs import staircase_tail

Mechanism = Literal["auto", "laplace", "staircase", "gaussian"]
MECHANISMS: tuple[Mechanism, ...] = get_args(Mechanism)
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Purse:
    """What a release has left to spend. Spending may adapt to noisy results: the total is what counts."""

    def __init__(self, epsilon: Fraction, delta: Fraction) -> None:
        self.epsilon, self.delta = epsilon, delta

    def part(self, share: float) -> float:
        """That share of the epsilon left, a hair less so that shares that add up to 1 fit."""
        return float(self.epsilon) * share * (1 - 1e-12)

    def spend(self, epsilon: float, delta: Fraction = Fraction(0)) -> None:
        self.epsilon -= Fraction(epsilon)
        self.delta -= delta
        if self.epsilon < 0 or self.delta < 0 or not epsilon > 0:
            raise InternalError("A release tried to spend more than it was charged.")


@dataclass(frozen=True)
class Noise:
    sql: str
    """One independent draw for each row."""
    margin: float
    """95% of draws are no larger."""
    scale: float
    """A draw exceeds t scales with probability at most about exp(-t) / 2."""


@dataclass(frozen=True)
class Laplace(Noise):
    sensitivity: int
    epsilon: float


def double(number: float) -> str:
    """A plain literal would be a DECIMAL."""
    return f"{number:.17e}"


def laplace(purse: Purse, sensitivity: int, epsilon: float) -> Laplace:
    """epsilon-DP for totals that one person moves by at most `sensitivity` in L1 norm."""
    purse.spend(epsilon)
    scale = sensitivity / epsilon
    sql = f"system.main.privsql_laplace(0, {sensitivity}, {double(epsilon)})"
    return Laplace(sql, scale * math.log(20), scale, sensitivity, epsilon)


def staircase(purse: Purse, sensitivity: int, epsilon: float, cells: int) -> Noise:
    """epsilon-DP where one person moves at most `cells` totals, each by at most `sensitivity`.

    Any shift can cost a cell its whole epsilon, so an L1 bound would not do.
    """
    purse.spend(epsilon)
    each = epsilon / cells * (1 - 1e-12)
    sql = f"system.main.privsql_staircase(0, {sensitivity}, {double(each)})"
    return Noise(sql, staircase_tail(sensitivity, each, 0.05), sensitivity / each)


def gaussian_rho(purse: Purse, epsilon: float, delta: Fraction) -> float:
    """Pay (epsilon, delta) for a zCDP budget: rho-zCDP is (rho + 2 sqrt(rho ln(1/delta)), delta)-DP."""
    purse.spend(epsilon, delta)
    log = log_inverse(delta)
    return (epsilon / (math.sqrt(epsilon + log) + math.sqrt(log))) ** 2 * (1 - 1e-9)


def gaussian(sensitivity: int, rho: float) -> Noise:
    """rho-zCDP for totals that one person moves by at most `sensitivity` in L2 norm."""
    sigma = sensitivity / math.sqrt(2 * rho)
    return Noise(f"system.main.privsql_gaussian(0, {double(sigma)})", 1.96 * sigma, 0.7 * sigma)


def log_inverse(delta: Fraction) -> float:
    return math.log(delta.denominator) - math.log(delta.numerator)


@dataclass(frozen=True)
class Grid:
    """Contributions are whole numbers of steps, rounded toward zero, so that their sums are exact."""

    bound: float
    step: float
    far: float = math.inf
    """A person whose norm is past this contributes nothing."""

    @classmethod
    def fit(cls, bound: float, noise_ratio: float) -> "Grid":
        """The finest grid, up to 2^40 steps, on which noise of `noise_ratio` bounds fits the samplers."""
        bits = min(40, math.floor(53 - math.log2(noise_ratio)))
        return cls(bound, 2.0 ** (math.ceil(math.log2(bound)) - bits))

    @property
    def sensitivity(self) -> int:
        # The slack covers the rounding of a norm that is a float sum over up to 2^22 terms.
        return max(1, math.floor(self.bound / self.step * (1 + 2**-30)))

    def clipped(self, value: str, norm: str) -> str:
        """SQL for a contribution in steps, scaled down if its person's norm is past the bound. NULL is within it."""
        bound = double(self.bound)
        far = f"WHEN {norm} > {double(self.far)} THEN 0 " if self.far < math.inf else ""
        clipped = f"CASE {far}WHEN {norm} > {bound} THEN {value} * {bound} / {norm} ELSE {value} END"
        return f"{clipped} * {double(1 / self.step)}"


def whole_steps(steps: str) -> str:
    return f"TRY_CAST(trunc({steps}) AS BIGINT)"


def noisy_totals(snapshot: Snapshot, totals: str, slots: int, noises: Sequence[Noise]) -> list[Floats]:
    """`totals` gives `slot` and t0, t1... for the noises. Every slot gets noise, whether or not it has a row."""
    return add_noise(snapshot, snapshot.exact(totals), slots, noises)


def add_noise(snapshot: Snapshot, totals: str, slots: int, noises: Sequence[Noise]) -> list[Floats]:
    """As `noisy_totals`, for a query that reads only what `snapshot.exact` gave."""
    if slots == 1:
        sums = (f"CAST(coalesce(sum(t{n}), 0) + {noise.sql} AS DOUBLE)" for n, noise in enumerate(noises))
        return snapshot.numbers(f"SELECT {', '.join(sums)} FROM ({totals})")
    draws = ", ".join(f"{noise.sql} AS t{n}" for n, noise in enumerate(noises))
    both = f"FROM ({totals}) UNION ALL BY NAME SELECT range AS slot, {draws} FROM range({slots})"
    sums = (f"CAST(sum(t{n}) AS DOUBLE)" for n in range(len(noises)))
    return snapshot.numbers(
        f"SELECT {', '.join(sums)} FROM ({both}) WHERE slot BETWEEN 0 AND {slots - 1} GROUP BY slot ORDER BY slot"
    )
