"""Optimal full-domain generalization: one level for each column, with the least loss of all that are allowed.

The search fixes one column after another, from its root down, with the later ones still at theirs. Showing
more can only add to the suppressed rows, so a branch ends once they are too many, or once they and the fixed
columns lose more than the best choice so far.
"""

from itertools import count

import numpy as np

from privsql.views.groups import Array, combine, group_by
from privsql.views.methods.problem import Cut, Problem, Unsuitable
from privsql.views.methods.recoding import recode_globally

_MOST_STEPS = 100_000


def partition(problem: Problem) -> Cut:
    _, heights, kept = search(problem)
    return recode_globally(kept, [c.levels[h] for c, h in zip(problem.columns, heights, strict=True)])


def search(problem: Problem) -> tuple[float, tuple[int, ...], Array]:
    """The least loss, summed over rows and columns; each column's level there; and the items kept."""
    columns, criteria, steps = problem.columns, problem.criteria, count()
    costs = [[w * p for p in problem.level_penalties(n)] for n, w in enumerate(problem.weights)]
    # Cutting up a class that fails on its values' shares may leave a sound part, and so suppress less.
    necessary = criteria.monotone if criteria.allowance else criteria
    best: tuple[float, tuple[int, ...], Array] = (np.inf, (), np.arange(0))

    def visit(heights: tuple[int, ...], numbers: Array, spent: Array, start: float, share: float) -> None:
        nonlocal best
        at = len(heights)
        levels, last = columns[at].levels, at == len(columns) - 1
        for done, height in enumerate(reversed(range(len(levels)))):
            if next(steps) > _MOST_STEPS:
                raise Unsuitable(
                    "these columns have too many combinations of levels to find the best. Hide some "
                    "columns, or use `hybrid`, which also labels a value alike everywhere."
                )
            problem.progress(begun := start + share * done / len(levels))
            refined, cost = combine(numbers, levels[height]), spent + costs[at][height]
            classes = group_by(refined)
            kept = (criteria if last else necessary).holds(classes)[refined]
            if not (kept.any() and criteria.may_keep_only(np.flatnonzero(kept))):
                if last and necessary is not criteria:
                    continue
                return
            loss = float((problem.rows * np.where(kept, cost, len(columns))).sum())
            if loss < best[0] and last:
                best = loss, (*heights, height), np.flatnonzero(kept)
            elif loss < best[0]:
                visit((*heights, height), refined, cost, begun, share / len(levels))

    visit((), np.zeros(len(problem.rows), np.intp), np.zeros(len(problem.rows)), 0, 1)
    return best
