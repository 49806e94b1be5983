"""Cuts groups in two for as long as both halves may be published, all groups of one depth at once."""

from collections.abc import Callable

import numpy as np

from privsql.views.columns.base import Quasi
from privsql.views.groups import Array, Groups, join, spans
from privsql.views.methods.problem import Problem

Score = Callable[[Problem, int, Groups, Groups], Array]
"""Given a column's number, some groups and their halves in that column: how good each cut is."""


def split(problem: Problem, nodes: Groups, score: Score) -> Groups:
    """Each group takes the best of its columns' median cuts. Equal values stay on one side."""
    done, total = [], len(nodes.members)
    while True:
        large = nodes.reduce(np.add, problem.rows) >= 2 * problem.criteria.k
        done.append(nodes.where(~large))
        nodes = nodes.where(large)
        if not len(nodes.sizes):
            return join(*done)
        problem.progress(1 - len(nodes.members) / total)
        best, lefts = np.full(len(nodes.sizes), -np.inf), np.zeros(len(nodes.sizes), np.intp)
        members = nodes.members.copy()
        for number, column in enumerate(problem.columns):
            ordered, left = _median_cuts(problem, column, nodes)
            which = np.flatnonzero(left)
            parents = ordered.take(which)
            halves = _halves(parents, left[which])
            legal = problem.criteria.holds(halves).reshape(-1, 2).all(axis=1)
            scores = score(problem, number, parents, halves)
            better = legal & (scores > best[which])
            which = which[better]
            best[which], lefts[which] = scores[better], left[which]
            moved = spans(nodes.starts[which], nodes.sizes[which])
            members[moved] = ordered.members[moved]
        nodes = Groups(members, nodes.sizes)
        done.append(nodes.where(lefts == 0))
        nodes = _halves(nodes.where(lefts > 0), lefts[lefts > 0])


def cheapest(problem: Problem, _: int, parents: Groups, halves: Groups) -> Array:
    """The `Score` that is the loss saved."""
    saved: Array = problem.loss(parents) - problem.loss(halves).reshape(-1, 2).sum(axis=1)
    return saved


def branches(column: Quasi, groups: Groups) -> Array:
    """For each member, its node at the coarsest level on which its group's members differ."""
    keys: Array = column.levels[0][groups.members]
    for level in column.levels[1:-1]:
        differ = groups.reduce(np.minimum, level) < groups.reduce(np.maximum, level)
        keys = np.where(groups.spread(differ), level[groups.members], keys)
    return keys


def _median_cuts(problem: Problem, column: Quasi, nodes: Groups) -> tuple[Groups, Array]:
    """The groups sorted by the column, and the members left of the most even cut: 0 if there is none."""
    keys = branches(column, nodes) if column.shape == "tree" else column.ranks[nodes.members]
    order = np.argsort(nodes.owners << 32 | keys)
    ordered, keys = Groups(nodes.members[order], nodes.sizes), keys[order]
    totals = ordered.spread(ordered.reduce(np.add, problem.rows))
    uneven = np.abs(2 * ordered.before(problem.rows) - totals)
    # A group's first member is the most uneven place of all, and means no cut.
    uneven = np.where(keys != np.roll(keys, 1), uneven, totals)
    places = np.arange(len(keys)) - ordered.spread(ordered.starts)
    return ordered, np.minimum.reduceat(uneven << 32 | places, ordered.starts) & 0xFFFFFFFF


def _halves(groups: Groups, lefts: Array) -> Groups:
    return Groups(groups.members, np.column_stack([lefts, groups.sizes - lefts]).ravel())
