"""Random sort keys that keep similar items together, so that neighbours are found without a search."""

import numpy as np

from privsql.views.groups import Array
from privsql.views.methods.problem import Problem


def draw_order(problem: Problem) -> list[Array]:
    """A sort key in which costly differences tend to come first: for each column, its bits for each cell."""
    digits, tables, random = [], [], problem.random
    for number, column in enumerate(problem.columns):
        own = column.digits(random)
        scale, luck = problem.weights[number] * random.gamma(8), random.gamma(12, size=len(own)).tolist()
        weights = sorted(
            (digit.weight * scale * factor for digit, factor in zip(own, luck, strict=True)), reverse=True
        )
        digits += [(weight, number, digit.values) for weight, digit in zip(weights, own, strict=True)]
        tables.append(np.zeros(len(own[0].values), np.int64))
    free = 63
    for _, number, values in sorted(digits, key=lambda digit: -digit[0]):
        if 0 < (width := int(values.max()).bit_length()) <= free:
            free -= width
            tables[number] |= values.astype(np.int64) << free
    return tables


def sort_keys(problem: Problem, tables: list[Array], items: Array) -> Array:
    keys = np.zeros(len(items), np.int64)
    for table, column in zip(tables, problem.columns, strict=True):
        keys |= table.take(column.cells.take(items))
    return keys
