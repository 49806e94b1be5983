"""A kd-tree: cut at the median of the column with the largest variance. Each leaf shows its own means."""

import numpy as np

from privsql.views.groups import Array, Groups
from privsql.views.methods.problem import Cut, Problem
from privsql.views.methods.splitting import split


def partition(problem: Problem) -> Cut:
    return Cut(split(problem, problem.everything(), _variance))


def _variance(problem: Problem, number: int, parents: Groups, _: Groups) -> Array:
    places, rows = problem.columns[number].places, problem.rows
    count, total, squares = (parents.reduce(np.add, rows * places**power) for power in range(3))
    variance: Array = problem.weights[number] * (squares / count - (total / count) ** 2)
    return variance
