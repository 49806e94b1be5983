"""Each item takes the least risky levels that keep its utility above a floor; then classes are brought to k.

Utility is 1 less the row's loss. Risk is the detail that the row shows, over the number of rows in the table
that match it.
"""

from math import prod

import numpy as np

from privsql.views.groups import Array, combine, group_by
from privsql.views.methods.problem import Cut, Problem, Unsuitable
from privsql.views.methods.recoding import recode_locally

_MOST_CHOICES = 200_000


def partition(problem: Problem) -> Cut:
    heights, items = least_risky(problem), np.arange(len(problem.rows))
    nodes = [np.array(column.levels)[h, items] for column, h in zip(problem.columns, heights, strict=True)]
    return recode_locally(problem, group_by(combine(*heights, *nodes)), heights)


def least_risky(problem: Problem) -> list[Array]:
    """For each column, each item's level."""
    columns, size = problem.columns, len(problem.rows)
    shape = [len(column.levels) for column in columns]
    if (choices := prod(shape)) > _MOST_CHOICES:
        raise Unsuitable(
            f"each row has {choices:,} combinations of levels, and at most {_MOST_CHOICES:,} can be tried. "
            "Hide some columns, or use `local`."
        )
    penalties = [problem.level_penalties(number) for number in range(len(columns))]
    allowed = (1 - problem.utility_floor) * len(columns) + 1e-6
    rows, least, chosen = problem.rows.astype(float), np.full(size, np.inf), np.zeros(size, np.intp)

    def visit(at: int, choice: int, items: Array, numbers: Array, lost: Array, shown: Array) -> None:
        """`items` are still above the floor, having lost `lost`. All items count as matches."""
        if at == len(columns):
            risks = shown / np.bincount(numbers, rows)[numbers[items]]
            better = np.flatnonzero(risks < least[items])
            least[items[better]], chosen[items[better]] = risks[better], choice
            problem.progress(choice / choices)
            return
        for height, level in enumerate(columns[at].levels):
            penalty = penalties[at][height][items]
            now = lost + problem.weights[at] * penalty
            if not len(fit := np.flatnonzero(now <= allowed)):
                return
            refined, detail = combine(numbers, level), (shown + 1 - penalty)[fit]
            visit(at + 1, choice * shape[at] + height, items[fit], refined, now[fit], detail)

    visit(0, 0, np.arange(size), np.zeros(size, np.intp), np.zeros(size), np.zeros(size))
    return list(np.unravel_index(chosen, shape))
