"""Strict Mondrian: cut at the median of the widest column, while both halves may be published."""

from privsql.views.groups import Array, Groups
from privsql.views.methods.problem import Cut, Problem
from privsql.views.methods.splitting import split


def partition(problem: Problem) -> Cut:
    return Cut(split(problem, problem.everything(), _width))


def _width(problem: Problem, number: int, parents: Groups, _: Groups) -> Array:
    return problem.column_penalty(number, parents)
