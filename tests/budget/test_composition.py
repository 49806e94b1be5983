import math
import random
from dataclasses import replace
from decimal import Decimal, localcontext
from fractions import Fraction as F
from functools import cache

import numpy as np
import pytest
from scipy import optimize, stats

from privsql.budget.composition import (
    Cost,
    Totals,
    add,
    divergence,
    epsilon_spent,
    largest_epsilon,
    queries_left,
    rule_for,
)
from privsql.policy.model import MIN_EPSILON, Budget

BUDGETS = [("0.001", "1e-6"), ("1", "1e-6"), ("10", "1e-6"), ("10", "1e-60"), ("3", "0.5"), ("1e12", "1e-6")]


def rule(epsilon, delta="1e-6"):
    return rule_for(Budget(epsilon=F(epsilon), delta=F(delta)))


def decimal(number):
    return Decimal(number.numerator) / number.denominator


def random_history(budget, rng):
    """Queries of mixed cost, until one does not fit."""
    totals, epsilons = Totals(), []
    while queries_left(budget, totals, cost := Cost(F(rng.randint(1, 400), 1000))):
        totals = add(budget, totals, cost)
        epsilons.append(cost.epsilon)
    return totals, epsilons


def exact_delta(epsilon, each, count):
    """The least delta at which `count` randomized responses, the worst mechanisms there are, are DP."""
    truths = np.arange(count + 1)
    loss = (2 * truths - count) * each
    chance = stats.binom.pmf(truths, count, 1 / (1 + math.exp(-each)))
    return float(chance @ -np.expm1(np.minimum(epsilon - loss, 0)))


@pytest.mark.parametrize(
    ("budget", "each", "count"),
    [
        (("10", "1e-6"), "1", 10),
        (("10", "1e-6"), "0.1", 301),
        (("10", "1e-6"), "0.05", 1188),
        (("1", "1e-6"), "0.1", 10),
        (("10", "0"), "0.05", 200),
        (("1", "0"), "1/3", 3),
        (("1e12", "1e-6"), "1e9", 1000),
        (("0.001", "1e-6"), "0.001", 1),
        (("1", "1e-6"), "1e300", 0),
        (("1e300", "1e-300"), "1e299", 10),
        (("0", "0.1"), "0.001", 0),
    ],
)
def test_what_a_budget_buys(budget, each, count):
    assert queries_left(rule(*budget), Totals(), Cost(F(each))) == count


@pytest.mark.parametrize(
    "budget", [("1", "1e-6"), ("10", "1e-6"), ("10", "1e-12"), ("3", "0.1"), ("50", "1e-6")]
)
@pytest.mark.parametrize("each", ["0.01", "0.05", "0.3", "1"])
def test_what_is_admitted_is_private_and_twice_as_much_is_not(budget, each):
    count = queries_left(rule(*budget), Totals(), Cost(F(each)))
    epsilon, delta = map(float, budget)
    assert exact_delta(epsilon, float(each), count) <= delta / 2
    assert exact_delta(epsilon, float(each), 2 * count) > delta / 2


def best_adaptive_delta(budget):
    """The exact delta that an analyst reaches who picks each cost, and when to stop, from the loss so far."""
    step, menu = F(1, 4), (1, 2, 5)

    @cache
    def affordable(counts):
        totals = Totals()
        for size, times in zip(menu, counts, strict=True):
            totals = add(budget, totals, Cost(size * step), times)
        return [i for i, size in enumerate(menu) if queries_left(budget, totals, Cost(size * step))]

    @cache
    def value(counts, loss):
        best = -math.expm1(min(budget.epsilon - loss * step, 0))
        for i in affordable(counts):
            after = tuple(n + (i == j) for j, n in enumerate(counts))
            truth = 1 / (1 + math.exp(-menu[i] / 4))
            best = max(
                best, truth * value(after, loss + menu[i]) + (1 - truth) * value(after, loss - menu[i])
            )
        return best

    return value((0, 0, 0), 0)


def test_costs_chosen_from_earlier_answers_stay_private():
    budget = rule("5", "0.002")
    assert 0 < best_adaptive_delta(budget) <= 0.001
    assert best_adaptive_delta(replace(budget, conversion=budget.conversion / 2)) > 0.001


@pytest.mark.parametrize("budget", BUDGETS)
def test_rounding_errs_upward_and_barely(budget):
    found = rule(*budget)
    with localcontext(prec=120, Emax=10**17, Emin=-(10**17)):
        order = 1 + Decimal(found.excess)
        conversion = (1 - 1 / order).ln() - (decimal(found.delta / 2).ln() + order.ln()) / (order - 1)
        assert 0 <= decimal(found.conversion) - conversion < abs(conversion) * Decimal("1e-8")
        for epsilon in map(Decimal, ("0.001", "0.0137", "0.1", "1", "7", "40", "100", "101", "1e9")):
            moment = ((order * epsilon).exp() + ((1 - order) * epsilon).exp()) / (1 + epsilon.exp())
            exact = moment.ln() / (order - 1)
            error = decimal(divergence(found, F(epsilon))) / exact - 1
            assert Decimal("-1e-100") < error < Decimal("1e-7")


@pytest.mark.parametrize("budget", BUDGETS)
def test_the_order_is_the_best_one(budget):
    epsilon, delta = map(float, budget)

    def room(order):
        return (epsilon - math.log(1 - 1 / order) + math.log(delta / 2 * order) / (order - 1)) / order

    best = optimize.minimize_scalar(lambda x: -room(1 + math.exp(x)), bounds=(-20, 20), method="bounded")
    assert room(1 + rule(*budget).excess) == pytest.approx(-best.fun, rel=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_epsilon_spent_is_a_true_bound_on_a_mixed_history(seed):
    budget = rule("10")
    totals, epsilons = random_history(budget, random.Random(seed))
    chance = np.ones(1)  # of each loss, in thousandths
    for epsilon in epsilons:
        gap, truth = np.zeros(int(2000 * epsilon)), 1 / (1 + math.exp(-epsilon))
        chance = truth * np.r_[gap, chance] + (1 - truth) * np.r_[chance, gap]
    loss = (np.arange(len(chance)) - len(chance) // 2) / 1000
    spent = float(epsilon_spent(budget, totals))

    assert totals.epsilon == sum(epsilons) > 10 >= spent
    assert chance @ -np.expm1(np.minimum(spent - loss, 0)) <= 5e-7
    assert chance @ -np.expm1(np.minimum(0.8 * spent - loss, 0)) > 5e-7


@pytest.mark.parametrize("seed", range(20))
def test_the_largest_epsilon_fits_and_a_step_more_does_not(seed):
    budget = rule("4", "1e-6" if seed % 4 else "0")
    totals, _ = random_history(budget, random.Random(seed))
    largest = largest_epsilon(budget, totals)
    assert largest == 0 or queries_left(budget, totals, Cost(largest))
    assert not queries_left(budget, totals, Cost(largest + MIN_EPSILON))


def test_queries_may_use_half_of_delta():
    assert queries_left(rule("10"), Totals(), Cost(F("0.01"), F("1e-7"))) == 5
    assert queries_left(rule("10", "0"), Totals(), Cost(F("0.01"), F("1e-99"))) == 0


@pytest.mark.parametrize("budget", BUDGETS)
def test_an_empty_history_has_spent_nothing(budget):
    assert epsilon_spent(rule(*budget), Totals()) == 0


def test_a_sum_over_many_denominators_stays_short_and_errs_upward():
    epsilons = [F(1, n) for n in range(1, 1000)]
    totals = Totals()
    for epsilon in epsilons:
        totals = add(rule("10"), totals, Cost(epsilon))
    assert totals.epsilon.denominator <= 10**100 < sum(epsilons).denominator
    assert 0 <= totals.epsilon - sum(epsilons) < F("1e-90")
