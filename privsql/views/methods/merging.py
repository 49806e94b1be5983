"""Merges each group that may not be published with the neighbour that costs least, until all may be."""

import numpy as np

from privsql.views.groups import Array, Groups, gather
from privsql.views.methods.orders import draw_order, sort_keys
from privsql.views.methods.problem import SUPPRESSION, Problem, pick

_ROUNDS = 120
_PATIENCE = 25
"""The rounds in which a group takes one partner at most. Later, a sound one takes all that choose it."""
_ORDERS = 10
"""A group's neighbours are the two on either side of it in this many orders."""


def settle(problem: Problem, groups: Groups) -> Groups:
    """Classes that all satisfy the criteria. A group whose every merger is dear is suppressed, if it may be."""
    criteria, total = problem.criteria, len(groups.members)
    for number in range(_ROUNDS):
        failing = ~criteria.holds(groups)
        if len(failing) and not failing.any():
            return groups
        if len(failing) < 2:
            break
        problem.progress(1 - groups.sizes[failing].sum() / total)
        partners, costs = _partners(problem, groups, failing)
        waiting = np.flatnonzero(failing)
        waiting = waiting[np.argsort(costs[waiting])]
        # The dearer half waits, since the mergers of the cheaper half may bring it a better partner.
        waiting = waiting[: max(len(waiting) // 2, 100)]
        dear = costs > SUPPRESSION * len(problem.columns) * groups.reduce(np.add, problem.rows)
        dropped = np.zeros(len(failing), bool)
        dropped[waiting] = dear[waiting]
        if dropped.any() and not criteria.may_keep_only(groups.where(~dropped).members):
            dropped[:] = False
        into, busy = np.arange(len(failing)), dropped.tolist()
        for group, partner in zip(waiting.tolist(), partners[waiting].tolist(), strict=True):
            if not (busy[group] or busy[partner]):
                into[group], busy[group] = partner, True
                busy[partner] = number < _PATIENCE or failing[partner]
        groups = groups.where(~dropped)
        groups = gather(groups.members, groups.spread(into[~dropped]))
    # Only the shares of sensitive values can resist so long, and the whole table is known to have them right.
    return problem.everything()


def _partners(problem: Problem, groups: Groups, failing: Array) -> tuple[Array, Array]:
    """For each failing group, the neighbour whose merger adds the least loss, and that loss."""
    lanes, rows = problem.lanes(groups), groups.reduce(np.add, problem.rows)
    losses = problem.penalty(lanes) * rows
    partners, costs = np.zeros(len(rows), np.intp), np.full(len(rows), np.inf)
    for _ in range(_ORDERS):
        delegates = groups.members[groups.starts + problem.random.integers(groups.sizes)]
        order = np.argsort(sort_keys(problem, draw_order(problem), delegates))
        for step in (1, 2):
            wanted = failing[order[:-step]] | failing[order[step:]]
            first, second = order[:-step][wanted], order[step:][wanted]
            merged = problem.merged(pick(lanes, first), pick(lanes, second))
            added = problem.penalty(merged) * (rows[first] + rows[second]) - losses[first] - losses[second]
            for one, other in ((first, second), (second, first)):
                better = added < costs[one]
                partners[one[better]], costs[one[better]] = other[better], added[better]
    return partners, costs
