"""The row's guarantee, from the exact probabilities of what the design asks the samplers for."""

import math
from decimal import Decimal, localcontext
from itertools import pairwise

import numpy as np
import pytest
from scipy import optimize, stats

import privsql_udfs
from privsql.perturb import noise
from privsql.perturb.design import STEPS, Choice, Number, design
from privsql.perturb.draw import draw, further_epsilon
from privsql.policy import Table
from privsql_udfs.samplers import top_step


def entry(columns, **keys):
    return Table.model_validate({"protection": "perturb", "unit": "row", "columns": columns, **keys})


def worst_loss(plan, name):
    """The largest log ratio of an outcome's chances, between any two of: lowest, highest, inside, NULL."""
    number, seen = plan.numbers[name], np.arange(-STEPS, 2 * STEPS + 1)
    flag = next((c.epsilon for c in plan.choices if f"{name}_is_null" in c.values), None)

    def log_mass(value):
        size = np.abs(seen - value)
        if number.mechanism == "laplace":
            return -number.epsilon * size / STEPS
        return -number.epsilon * ((size - top_step(STEPS, number.epsilon)) // STEPS + 1)

    values, null = [log_mass(value) for value in (0, STEPS, STEPS // 3)], log_mass(STEPS // 2)
    losses = [np.ptp(values, axis=0).max()]
    return max(losses + [np.abs(value - null).max() + flag for value in values if flag])


@pytest.mark.parametrize("epsilon", [0.3, 8])
def test_a_whole_row_costs_its_epsilon_and_no_more(epsilon):
    columns = {
        "a": {"bounds": [0, 9], "weight": 3},
        "b": {"bounds": [-5, 5], "mechanism": "staircase"},
        "c": {"bounds": [0, 1], "nullable": False},
        "d": {"values": ["x", "y"], "other": "z"},
        "e": {"values": [1, 2, 3], "subset": [1]},
        "f": {"values": [1, 2], "mechanism": "frapp"},
        "g": {"values": [1, 2, 3], "mechanism": "frapp", "weight": 0.5},
        "h": {"values": [1, 2], "mechanism": "randomized_frapp"},
    }
    plan = design(entry(columns), epsilon)
    categories = [choice for choice in plan.choices if choice.values.keys() <= columns.keys()]
    assert [choice.size for choice in categories] == [4, 2, 12, 3]
    ratios = [1 + choice.size * choice.kept / (1 - choice.kept) for choice in categories]
    total = sum(map(math.log, ratios)) + sum(worst_loss(plan, name) for name in plan.numbers)
    assert epsilon * (1 - 1e-8) < total <= epsilon


@pytest.mark.parametrize("epsilon", [0.5, 8])
def test_gaussian_columns_meet_one_delta_together(epsilon):
    columns = {
        name: {"bounds": [0, 1], "mechanism": "gaussian", "weight": w} for name, w in {"a": 1, "b": 4}.items()
    }
    plan = design(entry(columns, delta=1e-6), epsilon)
    left = epsilon - sum(choice.epsilon for choice in plan.choices)
    shift = math.hypot(*(1 / number.sigma for number in plan.numbers.values()))

    def excess(mu):  # the exact delta of a Gaussian shift (Balle and Wang), less ours
        return (
            stats.norm.cdf(mu / 2 - left / mu) - math.exp(left) * stats.norm.cdf(-mu / 2 - left / mu) - 1e-6
        )

    assert 0.7 < shift / optimize.brentq(excess, 1e-3, 50) <= 1


@pytest.mark.parametrize("size", [2, 17, 2**20])
@pytest.mark.parametrize("pair", [(4, 1), (2, 1.999999999999), (0.002, 0.001), (900, 800), (900, 1e-6)])
def test_a_coarser_response_meets_its_own_epsilon_exactly(size, pair):
    finer, coarser = (Choice({"a": (None,) * size}, epsilon) for epsilon in pair)
    with localcontext(prec=500):
        gammas = [Decimal(e).exp() for e in (finer.epsilon, further_epsilon(finer, coarser), coarser.epsilon)]
        first, second, wanted = ((gamma - 1) / (gamma + size - 1) for gamma in gammas)
        assert 1 - Decimal("1e-8") < first * second / wanted <= 1


@pytest.mark.parametrize("mechanism", ["laplace", "staircase", "gaussian"])
def test_the_model_of_the_noise_is_the_samplers(mechanism):
    number = Number(0, 1, mechanism, 2.5, 0.4)
    arguments = (0.4 * STEPS,) if mechanism == "gaussian" else (STEPS, 2.5)
    seen = getattr(privsql_udfs, mechanism)(400_000, *arguments) / STEPS
    assert noise.moments(number) == pytest.approx([(seen**2).mean(), (seen**4).mean()], rel=0.1)
    assert stats.kstest(seen[:50_000], lambda z: noise.below(number, z)).pvalue > 1e-12
    assert stats.kstest(seen[:50_000] * 1.25, lambda z: noise.below(number, z)).pvalue < 1e-12


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
def test_pooled_copies_are_no_better_than_the_best(mechanism):
    """Even with their rows matched, and a regression trained on the truth. Independent copies are the control."""
    columns = {"x": {"bounds": [0, 1], "mechanism": mechanism, "nullable": False}, "c": {"values": [0, 1]}}
    table = entry(columns, **({"delta": 1e-3} if mechanism == "gaussian" else {}))
    random = np.random.default_rng(0)
    truth = {"x": random.integers(0, STEPS, 60_000), "c": random.integers(0, 2, 60_000)}
    plans = [design(table, epsilon) for epsilon in (6, 5, 4)]
    nested = [draw(truth, plans[0])]
    for finer, coarser in pairwise(plans):
        nested.append(draw(nested[-1], coarser, finer))
    fresh = [draw(truth, plan) for plan in plans]

    def explained(copies, name):
        inputs = [c[name] == n for c in copies for n in (0, 1)] if name == "c" else [c[name] for c in copies]
        matrix = np.column_stack([*inputs, np.ones(60_000)])
        return (matrix @ np.linalg.lstsq(matrix, truth[name])[0]).var() / truth[name].var()

    for name in truth:
        assert explained(nested, name) < explained(nested[:1], name) + 0.001
        assert explained(fresh, name) > explained(fresh[:1], name) + 0.02
    for copy, plan in zip(nested, plans, strict=True):
        number, choice = plan.numbers["x"], plan.choices[0]
        assert (
            stats.kstest((copy["x"] - truth["x"]) / STEPS, lambda z, n=number: noise.below(n, z)).pvalue
            > 1e-12
        )
        assert (copy["c"] == truth["c"]).mean() == pytest.approx(
            choice.kept + (1 - choice.kept) / 3, abs=0.012
        )
