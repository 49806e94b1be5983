"""Subtree generalization, searched from whichever end is nearer: from the roots down, or from the values up.

A large k is met near the roots, and a small one near the values. The border is the k that is met halfway:
the mean size of the classes there, lowered by their skew, since it is the small ones that must reach k.
"""

import numpy as np

from privsql.views.groups import Array, combine, dense, group_by
from privsql.views.methods import top_down_refinement
from privsql.views.methods.problem import Cut, Problem
from privsql.views.methods.recoding import recode_globally

_BATCH = 25
"""One merger is made at a time for this many candidates."""


def partition(problem: Problem) -> Cut:
    if problem.criteria.k >= balancing_point(problem):
        return top_down_refinement.partition(problem)
    return generalize(problem)


def balancing_point(problem: Problem) -> float:
    halfway = combine(*(column.levels[(len(column.levels) - 1) // 2] for column in problem.columns))
    sizes = np.bincount(halfway, problem.rows)
    return float(sizes.mean() / (1 + sizes.std() / sizes.mean()))


def generalize(problem: Problem) -> Cut:
    """From the values up: merge the siblings with the least loss over (rows brought to safety + 1)."""
    rows, criteria = problem.rows, problem.criteria
    levels = [np.array(column.levels) for column in problem.columns]
    costs = [w * np.array(problem.level_penalties(n)) for n, w in enumerate(problem.weights)]
    heights, items = np.zeros((len(levels), len(rows)), np.intp), np.arange(len(rows))
    while True:
        nodes = [dense(own[h, items] * len(own) + h) for own, h in zip(levels, heights, strict=True)]
        numbers = combine(*nodes)
        classes = group_by(numbers)
        safe = criteria.holds(classes)[numbers]
        if safe.any() and criteria.may_keep_only(np.flatnonzero(safe)):
            return recode_globally(np.flatnonzero(safe), nodes)
        problem.progress(rows[safe].sum() / rows.sum())
        # One item stands for each class, and a sum of random words for its labels.
        firsts, sizes = classes.members[classes.starts], classes.reduce(np.add, rows)
        words = [problem.random.integers(2**56, size=keys.max() + 1)[keys[firsts]] for keys in nodes]
        labels = np.sum(words, axis=0)
        offers: list[tuple[float, int, int, int]] = []
        for column, (own, cost, height) in enumerate(zip(levels, costs, heights, strict=True)):
            for above in range(1, len(own)):
                ready = np.flatnonzero(height[firsts] == above - 1)
                # A node is ready once none of its children has children of its own left to merge.
                ready = ready[
                    ~np.isin(own[above, firsts[ready]], own[above, firsts[height[firsts] < above - 1]])
                ]
                which, weight = firsts[ready], sizes[ready]
                parents = own[above, which]
                merged = np.unique(labels[ready] - words[column][ready] + parents, return_inverse=True)[1]
                saved = weight * (weight < criteria.k) * (np.bincount(merged, weight)[merged] >= criteria.k)
                lost = weight * (cost[above, which] - cost[above - 1, which])
                scores = np.bincount(parents, lost) / (np.bincount(parents, saved) + 1)
                offers += [(scores[node], column, above, node) for node in _each(parents)]
        for _, column, above, node in sorted(offers)[: 1 + len(offers) // _BATCH]:
            heights[column, levels[column][above] == node] = above


def _each(numbers: Array) -> list[int]:
    return [int(number) for number in np.flatnonzero(np.bincount(numbers))]
