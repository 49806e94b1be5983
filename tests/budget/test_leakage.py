"""The leakage formulas, against reference values, a linear program, and every output of a real mechanism."""

import json
import math
from itertools import permutations, product

import numpy as np
import pytest
from scipy.optimize import linprog

from privsql.budget.leakage import Chain, step

STICKY = ((0.8, 0.2), (0.1, 0.9))


def frozen(matrix):
    return tuple(map(tuple, np.asarray(matrix, float).tolist()))


def close(wanted):
    return pytest.approx(wanted, abs=1e-9, rel=0)


def random_matrix(seed, size):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.ones(size) * rng.choice([0.3, 5]), size)
    rows *= (rng.random((size, size)) > 0.25 * (seed % 2)) | np.eye(size, dtype=bool)
    return frozen(rows / rows.sum(axis=1, keepdims=True))


def test_every_reference_value(shared):
    cases = json.loads((shared / "cases/temporal_reference.json").read_text())
    steps = {name: step(frozen(matrix)) for name, matrix in cases.pop("matrices").items()}
    for name, series in cases.pop("bpl_eps0.1").items():
        assert steps[name].run([0.1] * 10) == close(series)
    for name, limits in cases.pop("sup").items():
        for each, limit in limits.items():
            assert steps[name].supremum(float(each)) == close(float(limit))
    for names, series in cases.pop("tpl_eps0.1_T10").items():
        assert Chain(*map(steps.get, names.split("/"))).total([0.1] * 10) == close(series)
    for names, allocation in cases.pop("alloc_alpha1").items():
        chain = Chain(*map(steps.get, names.split("/")))
        assert chain.for_ever(1) == close(allocation["uniform"])
        assert list(chain.with_end(1)) == close(allocation["first_mid_last"])
    assert not cases


def by_linear_program(matrix, leakage):
    """The largest q.x with d.x = 1, over the x whose entries differ by at most exp(leakage)."""
    unit = np.eye(len(matrix))
    spread = [unit[i] - math.exp(leakage) * unit[j] for i, j in permutations(range(len(matrix)), 2)]
    solved = (linprog(-np.array(q), spread, [0] * len(spread), [d], [1]) for q, d in permutations(matrix, 2))
    return math.log(max(-solution.fun for solution in solved))


@pytest.mark.parametrize("seed", range(8))
def test_a_step_is_the_linear_program(seed):
    matrix = random_matrix(seed, 2 + seed % 4)
    for leakage in (0.05, 1, 4):
        assert step(matrix).carry(leakage) == close(by_linear_program(matrix, leakage))


def by_brute_force(backward, forward, spent):
    """Each period's leakage, over every output of randomized response on "is the state the first?"."""
    size, worst = len(backward), np.zeros(len(spent))
    first = np.arange(size) == 0
    for said in product([True, False], repeat=len(spent)):
        likely = [np.where(first == one, math.exp(each), 1) for one, each in zip(said, spent, strict=True)]
        for now in range(len(spent)):
            past = future = np.ones(size)
            for factor in likely[:now]:
                past = np.array(backward) @ (factor * past)
            for factor in likely[:now:-1]:
                future = np.array(forward) @ (factor * future)
            worst[now] = max(worst[now], np.ptp(np.log(past * likely[now] * future)))
    return worst


@pytest.mark.parametrize("spent", [[0.1] * 8, [0.5, 0, 0, 0.2, 1, 0, 0.3]])
def test_two_states_attain_the_bound_gaps_included(spent):
    assert Chain(step(STICKY), step(STICKY)).total(spent) == close(
        by_brute_force(STICKY, STICKY, spent).tolist()
    )


@pytest.mark.parametrize("seed", range(4))
def test_no_output_passes_the_bound_but_some_pass_a_periods_own_epsilon(seed):
    backward, forward, spent = (
        random_matrix(seed, 3),
        random_matrix(seed + 10, 3),
        [0.3, 0.1, 0, 0.6, 0.2, 0.2],
    )
    found = by_brute_force(backward, forward, spent)
    assert (found <= np.array(Chain(step(backward), step(forward)).total(spent)) + 1e-12).all()
    assert (found > np.array(spent) + 1e-3).any()


@pytest.mark.parametrize("seed", range(6))
def test_the_allocations_reach_the_cap_and_no_more(seed):
    chain = Chain(step(random_matrix(2 * seed, 4)), step(random_matrix(2 * seed + 20, 4)))
    assert 2 - 1e-6 < max(chain.total([chain.for_ever(2)] * 20_000)) <= 2 + 1e-12
    first, middle, last = chain.with_end(2)
    assert chain.total([first, *[middle] * 7, last]) == close([2] * 9)
    assert max(chain.total([first, *[middle] * 7, last, middle])) > 2
    assert max(chain.total([chain.evenly(2, 9)] * 9)) == close(2)


def test_with_no_matrix_leakage_adds_up():
    chain = Chain(step(None), step(None))
    assert chain.total([0.5, 0, 800, 2]) == close([802.5] * 4)
    assert (chain.for_ever(1), chain.with_end(1), chain.lasts(0.3, 1, 50)) == (0, (0, 0, 0), 3)
