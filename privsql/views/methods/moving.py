"""A refinement: an item that widens its class moves to one that suits it better, or trades places there."""

import numpy as np

from privsql.views.groups import Array, Groups, gather, spans
from privsql.views.methods.orders import draw_order, sort_keys
from privsql.views.methods.problem import Lanes, Problem, pick

_ORDERS = 8
"""An item looks at the class on either side of it in this many orders."""
_TRADES = 16
"""The most items of that class that it offers to trade with."""


def improve(problem: Problem, classes: Groups) -> Groups:
    """One pass, in which a class changes once at most. The loss never rises."""
    # Which of several equal rows is traded must not depend on its place in the source.
    order = np.argsort(classes.owners + problem.random.random(len(classes.members)) / 2)
    classes = Groups(classes.members[order], classes.sizes)
    items, owners = classes.members, classes.owners
    own, weights = problem.lanes(Groups(items, np.ones(len(items), np.intp))), problem.rows[items]
    lanes, rows = problem.lanes(classes), classes.reduce(np.add, problem.rows)
    penalties, rest = problem.penalty(lanes), _without_each(problem, classes, own)
    losses, narrower = penalties * rows, problem.penalty(rest)
    movers = np.flatnonzero(narrower < penalties[owners])
    targets, costs = _best_classes(problem, classes, movers, pick(own, movers), lanes)
    sources, left = owners[movers], rows[owners[movers]] - weights[movers]
    savings = np.where(left >= problem.criteria.k, losses[sources] - narrower[movers] * left - costs, 0)

    def traded(out: Array, into: Array) -> Array:
        """What the class of `out` saves by having `into` in its place."""
        size = rows[owners[out]] - weights[out] + weights[into]
        saved = losses[owners[out]] - problem.penalty(problem.merged(pick(rest, out), pick(own, into))) * size
        return np.where(size >= problem.criteria.k, saved, -np.inf)

    counts = np.minimum(classes.sizes[targets], _TRADES)
    first, second = np.repeat(movers, counts), spans(classes.starts[targets], counts)
    # A plain move is a trade for nothing, which -1 stands for.
    savings = np.append(savings, traded(first, second) + traded(second, first))
    first, second = np.append(movers, first), np.append(np.full(len(movers), -1), second)
    sources, targets = owners[first], np.append(targets, np.repeat(targets, counts))
    offers = np.flatnonzero((savings > 1e-4) & (sources != targets))
    offers = offers[np.argsort(-savings[offers])]
    offers = offers[_disjoint(sources[offers].tolist(), targets[offers].tolist())]

    def applied(offers: Array) -> Groups:
        numbers = np.append(owners, 0)
        numbers[first[offers]], numbers[second[offers]] = targets[offers], sources[offers]
        return gather(items, numbers[:-1])

    sound = problem.criteria.holds(applied(offers))
    return applied(offers[sound[sources[offers]] & sound[targets[offers]]])


def _best_classes(
    problem: Problem, classes: Groups, movers: Array, own: Lanes, lanes: Lanes
) -> tuple[Array, Array]:
    """For these members: the other class that would take each for the least added loss, and that loss."""
    items, sources = classes.members[movers], classes.owners[movers]
    rows = classes.reduce(np.add, problem.rows)
    losses = problem.penalty(lanes) * rows
    targets, costs = sources.copy(), np.full(len(movers), np.inf)
    for _ in range(_ORDERS):
        tables = draw_order(problem)
        keys = sort_keys(
            problem, tables, classes.members[classes.starts + problem.random.integers(classes.sizes)]
        )
        order = np.argsort(keys)
        places = np.searchsorted(keys[order], sort_keys(problem, tables, items))
        for near in order.take([places - 1, places], mode="clip"):
            wider = problem.penalty(problem.merged(own, pick(lanes, near)))
            cost = wider * (rows[near] + problem.rows[items]) - losses[near]
            better = (cost < costs) & (near != sources)
            targets[better], costs[better] = near[better], cost[better]
    return targets, costs


def _disjoint(sources: list[int], targets: list[int]) -> Array:
    """The positions of the pairs that share no class with an earlier one that is chosen."""
    busy: set[int] = set()
    chosen = []
    for position, pair in enumerate(zip(sources, targets, strict=True)):
        if busy.isdisjoint(pair):
            busy.update(pair)
            chosen.append(position)
    return np.array(chosen, np.intp)


def _without_each(problem: Problem, groups: Groups, own: Lanes) -> Lanes:
    """From each member's lanes, those of the rest of its group. One that is alone keeps its own."""
    starts, sizes = groups.spread(groups.starts), groups.spread(groups.sizes)
    places = np.arange(len(starts)) - starts
    # Each pass doubles the run of following members, round the group, that a member has merged.
    lanes, covered = pick(own, starts + (places + 1) % sizes), 1
    while covered < sizes.max() - 1:
        further = starts + (places + np.clip(sizes - 1 - covered, 0, covered)) % sizes
        lanes, covered = problem.merged(lanes, pick(lanes, further)), 2 * covered
    return lanes
