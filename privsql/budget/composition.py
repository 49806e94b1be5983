"""The admission rule: which sequences of queries a budget (ε, δ) pays for.

A query is admitted if, with it counted, Σδᵢ ≤ δ/2 and either Σεᵢ ≤ ε or Σr(εᵢ) + c ≤ ε. Here r is the Rényi
divergence of order α of randomized response, and c converts a Rényi bound into one at δ/2.

Claim: what is admitted is (ε, δ)-DP, even if each query and its cost are chosen from earlier answers.
Reason: but for an event of probability δᵢ, a query reveals no more than randomized response at εᵢ, and
those events take δ/2 together. A run that ends with Σεᵢ ≤ ε cannot lose more than ε. Every other run ends
with Σr(εᵢ) ≤ ε - c, and exp((α - 1)(loss - Σr(εᵢ))) is a martingale, which bounds those runs by the other
δ/2. That needs α fixed in advance, so it comes from the budget alone.
"""  # noqa: RUF002

import math
import sys
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from privsql.errors import ProgrammingError
from privsql.policy.model import MIN_EPSILON, Budget

_GRID = 10**100
# Hundreds of times the relative error of the floating-point formulas below, and always applied to overcharge.
_SLACK = 1e-11


@dataclass(frozen=True)
class Cost:
    epsilon: Fraction
    delta: Fraction = Fraction(0)


@dataclass(frozen=True)
class Totals:
    """The three sums over a history of charges. `renyi` is at the order of one rule."""

    epsilon: Fraction = Fraction(0)
    delta: Fraction = Fraction(0)
    renyi: Fraction = Fraction(0)


@dataclass(frozen=True)
class Rule:
    """A budget and the constants it fixes. With delta = 0 the order is infinite, which is the plain sum."""

    epsilon: Fraction
    delta: Fraction
    excess: float  # the order less one: a large budget's order is too near 1 for a float
    conversion: Fraction  # c


@lru_cache(maxsize=1024)
def rule_for(budget: Budget) -> Rule:
    # A large delta alone would pay for a few queries, but a steward who writes epsilon: 0 means none.
    if budget.delta == 0 or budget.epsilon == 0:
        return Rule(budget.epsilon, budget.delta, math.inf, Fraction(0))
    log_odds = math.log(2 * budget.delta.denominator) - math.log(budget.delta.numerator)
    excess = _best_excess(float(budget.epsilon), log_odds)
    added, removed = log_odds / excess, math.log1p(1 / excess) + math.log1p(excess) / excess
    conversion = Fraction(added * (1 + _SLACK)) - Fraction(removed * (1 - _SLACK))
    return Rule(budget.epsilon, budget.delta, excess, conversion)


def _best_excess(epsilon: float, log_odds: float) -> float:
    """Maximise (epsilon - c) / order by bisecting on its slope. Any order is sound, so accuracy is free."""
    low, high = 1e-12, 1e12
    for _ in range(50):
        excess = math.sqrt(low * high)
        tail = (log_odds - math.log1p(excess)) / excess
        if tail * (2 + 1 / excess) - math.log1p(1 / excess) > epsilon:
            low = excess
        else:
            high = excess
    return high


def divergence(rule: Rule, epsilon: Fraction) -> Fraction:
    """r(epsilon), rounded up. It is computed as a saving on epsilon, a form in which nothing overflows."""
    if epsilon > 100:  # the saving is under e^-90
        return epsilon
    lie = 1 / (1 + math.exp(epsilon))
    saving = -math.log1p(lie * math.expm1(-2 * rule.excess * float(epsilon))) / rule.excess
    return epsilon - Fraction(saving * (1 - _SLACK))


def checked(cost: Cost) -> Cost:
    """The cost as it is recorded. A negative one would be a refund, and a tiny one a free probe."""
    if not MIN_EPSILON <= cost.epsilon <= sys.float_info.max:
        raise ProgrammingError("A query's epsilon must be a finite number, at least 0.001: SET epsilon = 0.1")
    if not 0 <= cost.delta < 1:
        raise ProgrammingError("A query's delta must be at least 0 and less than 1: SET delta = 1e-9")
    return Cost(_short(cost.epsilon), _short(cost.delta))


def add(rule: Rule, totals: Totals, cost: Cost, times: int = 1) -> Totals:
    return Totals(
        _short(totals.epsilon + times * cost.epsilon),
        _short(totals.delta + times * cost.delta),
        _short(totals.renyi + times * divergence(rule, cost.epsilon)),
    )


def _short(number: Fraction) -> Fraction:
    """Exact up to 100 digits, then rounded up, or a sum over many denominators would grow without end."""
    return number if number.denominator <= _GRID else Fraction(math.ceil(number * _GRID), _GRID)


def epsilon_spent(rule: Rule, totals: Totals) -> Fraction:
    return max(min(totals.epsilon, totals.renyi + rule.conversion), Fraction(0))


def delta_left(rule: Rule, totals: Totals) -> Fraction:
    """Negative once the budget has been edited to less than was spent."""
    return rule.delta / 2 - totals.delta


def queries_left(rule: Rule, totals: Totals, cost: Cost) -> int:
    """How many more queries at this cost the rule admits."""
    spare = delta_left(rule, totals)
    if spare < 0:
        return 0
    count = _epsilons_left(rule, totals, cost.epsilon)
    return min(count, spare // cost.delta) if cost.delta else count


def _epsilons_left(rule: Rule, totals: Totals, epsilon: Fraction) -> int:
    plain = (rule.epsilon - totals.epsilon) // epsilon
    renyi = (rule.epsilon - rule.conversion - totals.renyi) // divergence(rule, epsilon)
    return max(plain, renyi, 0)


def largest_epsilon(rule: Rule, totals: Totals) -> Fraction:
    """The dearest query that still fits, delta aside, in steps of MIN_EPSILON; 0 if none does."""
    fits, too_dear = 0, 1
    while _epsilons_left(rule, totals, too_dear * MIN_EPSILON):
        fits, too_dear = too_dear, 2 * too_dear
    while too_dear - fits > 1:
        middle = (fits + too_dear) // 2
        if _epsilons_left(rule, totals, middle * MIN_EPSILON):
            fits = middle
        else:
            too_dear = middle
    return fits * MIN_EPSILON
