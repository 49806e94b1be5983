"""Top-down refinement: start with every column masked, and reveal what best predicts the target.

A step expands a hierarchy's node, splits an interval or reveals values, everywhere in the table. The next is
the one with the most information gain over (the fall of the smallest class + 1) that keeps the criteria.
Steps that need suppression come last, and only where they save more than they drop. With no target, the gain
is the loss saved.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from heapq import heapify, heappop, heappush
from itertools import count

import numpy as np

from privsql.views.groups import Array, Groups, combine, dense, gather
from privsql.views.methods.problem import Cut, Problem, disorder
from privsql.views.methods.recoding import recode_globally
from privsql.views.methods.splitting import branches

_VALUES = 6
"""How many of the commonest masked values are candidates to be revealed alone."""


@dataclass(frozen=True, order=True)
class _Step:
    suppresses: bool
    priority: float
    """Minus the score, or minus the gain where the score is not worked out yet."""
    gain: float = field(compare=False)
    saving: float = field(compare=False)
    column: int = field(compare=False)
    node: int = field(compare=False)
    children: Groups = field(compare=False)


def partition(problem: Problem) -> Cut:
    size, criteria, fresh = len(problem.rows), problem.criteria, count()
    numbers, classes_made = np.zeros(size, np.int64), 1  # each item's class, or -1
    nodes = [np.zeros(size, np.int64) for _ in problem.columns]
    steps: list[_Step] = []
    refined, smallest, tried = set(), problem.rows.sum(), 0

    def offer(column: int, items: Array) -> None:
        nodes[column][items] = node = next(fresh)
        for step in _steps(problem, column, node, items):
            heappush(steps, step)

    for column in range(len(nodes)):
        offer(column, np.arange(size))
    while steps:
        step, tried = heappop(steps), tried + 1
        alive = numbers[step.children.members] >= 0
        if step.node in refined or not alive.any():
            continue
        problem.progress(tried / (tried + len(steps)))
        items = step.children.members[alive]
        classes = gather(items, combine(numbers[items], step.children.owners[alive]))
        sound = criteria.holds(classes)
        lost, classes = classes.where(~sound).members, classes.where(sound)
        if len(lost) and not step.suppresses:
            heappush(steps, replace(step, suppresses=True))
            continue
        if len(lost) and not (sound.any() and _worth_dropping(problem, step, numbers, lost)):
            continue
        after = min(smallest, classes.reduce(np.add, problem.rows).min())
        scored = replace(step, priority=-step.gain / (smallest - after + 1))
        if steps and steps[0] < scored:
            heappush(steps, scored)
            continue
        numbers[lost], numbers[classes.members] = -1, classes_made + classes.owners
        classes_made += len(classes.sizes)
        refined.add(step.node)
        if after < smallest:  # the others now have less anonymity to lose
            smallest, steps[:] = after, [replace(other, priority=-other.gain) for other in steps]
            heapify(steps)
        for child in np.split(step.children.members, step.children.starts[1:]):
            offer(step.column, child[numbers[child] >= 0])
    return recode_globally(np.flatnonzero(numbers >= 0), nodes)


def _worth_dropping(problem: Problem, step: _Step, numbers: Array, lost: Array) -> bool:
    kept = numbers >= 0
    kept[lost] = False
    cheap = problem.rows[lost].sum() * len(problem.columns) < step.saving
    return bool(cheap) and problem.criteria.may_keep_only(np.flatnonzero(kept))


def _steps(problem: Problem, column: int, node: int, items: Array) -> Iterator[_Step]:
    if problem.rows[items].sum() < 2 * problem.criteria.k:
        return
    parent = Groups(items, np.array([len(items)]))

    def loss(groups: Groups) -> float:
        return float((problem.column_penalty(column, groups) * groups.reduce(np.add, problem.rows)).sum())

    for keys in _ways(problem, column, parent):
        if len((children := gather(items, keys)).sizes) > 1:
            gain = saving = max(loss(parent) - loss(children), 0)
            if problem.target is not None:  # the saving breaks ties
                gain = max(problem.disorder(parent)[0] - problem.disorder(children).sum(), 0) + 1e-9 * saving
            yield _Step(False, -gain, gain, saving, column, node, children)


def _ways(problem: Problem, number: int, parent: Groups) -> Iterator[Array]:
    """Each way to refine a node, as a key for each of its items."""
    column, k = problem.columns[number], problem.criteria.k
    if column.shape == "tree":
        yield branches(column, parent)
        return
    ranks = dense(column.ranks[parent.members])
    values = gather(parent.members, ranks)
    rows = values.reduce(np.add, problem.rows)
    if column.shape == "set":
        yield np.where(rows[ranks] >= k, ranks + 1, 0)
        for value in np.argsort(-rows)[: min(_VALUES, np.count_nonzero(rows >= k))]:
            yield (ranks == value).astype(np.intp)
        return
    left = np.cumsum(rows)
    cuts = np.flatnonzero((left >= k) & (left[-1] - left >= k))
    if not len(cuts):
        return
    chosen = {cuts[np.abs(2 * left[cuts] - left[-1]).argmin()]}
    if problem.target is not None:
        counts = np.cumsum(values.reduce(np.add, problem.target), axis=0)
        chosen.add(cuts[(disorder(counts[cuts]) + disorder(counts[-1] - counts[cuts])).argmin()])
    for cut in chosen:
        yield (ranks > cut).astype(np.intp)
