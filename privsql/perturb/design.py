"""How a row's epsilon is divided among its columns. It follows from the policy alone, so it is public.

The claim: for any two rows that the policy allows, any outcome is at most exp(epsilon) times as likely from
one as from the other (plus delta, with Gaussian noise). The parts below are drawn independently, and their
epsilons add up to the row's.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction

from privsql.policy import Column, Table, Value
from privsql.policy.perturb import ADDITIVE, JOINT, mechanism_of, outcomes, shown_columns
from privsql.policy.scalars import INTEGER_TYPES
from privsql.release.noise import Purse, gaussian_rho

VERSION = 1
"""Raise it when a stored copy would be read differently: another grid, or another division of epsilon."""
STEPS = 2**20
"""A number is one of the integers 0 to STEPS across its bounds. A NULL stands in the middle."""
LEAST_SIGMA = 64
"""In steps. From here on, a sum of discrete Gaussians is one too, to within a factor of 1 + exp(-10,000)."""
_FOR_NULL = 1 / 4
_ROUNDING = 1 - 1e-9
_TYPES = {
    str: "VARCHAR",
    bool: "BOOLEAN",
    Decimal: "DOUBLE",
    int: "BIGINT",
    datetime: "TIMESTAMP",
    date: "DATE",
}


@dataclass(frozen=True)
class Choice:
    """Columns that are kept together, or else replaced together by a uniform draw from all their values."""

    values: Mapping[str, tuple[Value | None, ...]]
    epsilon: float
    randomized: bool = False

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values()))

    @property
    def kept(self) -> float:
        """The chance of not being replaced."""
        return -math.expm1(-self.epsilon) / (1 + (self.size - 1) * math.exp(-self.epsilon))


@dataclass(frozen=True)
class Number:
    """A column with additive noise."""

    low: float
    width: float
    mechanism: str
    epsilon: float
    sigma: float = 0.0
    """Of Gaussian noise, as a share of the width."""

    @property
    def middle(self) -> float:
        return self.low + self.width / 2


@dataclass(frozen=True)
class Design:
    choices: tuple[Choice, ...]
    numbers: Mapping[str, Number]

    @property
    def values(self) -> dict[str, tuple[Value | None, ...]]:
        return {name: values for choice in self.choices for name, values in choice.values.items()}


def null_flag(name: str) -> str:
    return f"{name}_is_null"


def reconstructed(name: str) -> str:
    return f"{name}_reconstructed"


def served_types(name: str, column: Column) -> dict[str, str]:
    """Of a column and its companions. They follow from the policy, since one cell can change an inferred type."""
    if mechanism_of(column) in ADDITIVE:
        is_whole = column.type in INTEGER_TYPES and all(
            abs(float(str(b))) < 2**53 for b in column.bounds or ()
        )
        flag = {null_flag(name): "BOOLEAN"} if column.nullable else {}
        return {name: "DOUBLE", **flag, reconstructed(name): "BIGINT" if is_whole else "DOUBLE"}
    values = [value for value in outcomes(column) if value is not None]
    if column.type and not (column.subset or column.generalize or isinstance(values[0], str)):
        return {name: column.type}
    kinds = {type(value) for value in values}
    if kinds == {int} and any(abs(int(str(value))) >= 2**63 for value in values):
        return {name: "HUGEINT"}
    return {name: next(type_ for kind, type_ in _TYPES.items() if kind in kinds)}


def design(entry: Table, epsilon: float) -> Design:
    columns = shown_columns(entry)
    total = sum(column.weight for column in columns.values())
    shares = {name: epsilon * float(column.weight / total) * _ROUNDING for name, column in columns.items()}
    choices, additive = [], {}
    for name, column in columns.items():
        mechanism, share = mechanism_of(column), shares[name]
        if mechanism in ADDITIVE:
            for_null = for_value = share
            if column.nullable and mechanism == "laplace":
                # A NULL is at most half the width from any value, which costs Laplace noise half its epsilon.
                # Two values have the same flag. So no pair of inputs costs more than the share.
                for_null = share / 2
            elif column.nullable:
                for_null, for_value = share * _FOR_NULL, share * (1 - _FOR_NULL)
            if column.nullable:
                choices.append(Choice({null_flag(name): (False, True)}, for_null))
            additive[name] = for_value
        elif mechanism not in JOINT:
            choices.append(Choice({name: outcomes(column)}, share))
    for joint in JOINT:
        if values := {name: outcomes(c) for name, c in columns.items() if c.mechanism == joint}:
            choices.append(Choice(values, sum(shares[name] for name in values), joint == "randomized_frapp"))

    # Gaussian columns pool their epsilons and the one delta, and divide the zCDP budget that this buys.
    pooled = sum(share for name, share in additive.items() if columns[name].mechanism == "gaussian")
    rho = gaussian_rho(Purse(Fraction(pooled), entry.delta), pooled, entry.delta) if entry.delta else 0.0
    numbers = {}
    for name, share in additive.items():
        low, high = (float(str(bound)) for bound in columns[name].bounds or ())
        mechanism, sigma = mechanism_of(columns[name]), 0.0
        if mechanism == "gaussian":
            sigma = max(math.sqrt(pooled / (2 * rho * share)), LEAST_SIGMA / STEPS)
        numbers[name] = Number(low, high - low, mechanism, share, sigma)
    return Design(tuple(choices), numbers)
