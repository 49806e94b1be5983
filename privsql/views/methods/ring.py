"""Non-homogeneous generalization: each row gets a label of its own, which k rows might have had.

The rows of one of `local`'s classes stand in a ring, and label i covers rows i to i + k - 1. Every row is
then under k labels, and these pairs fall into k disjoint ways to give each label one row. The ways are drawn
at random and one of them is used, so a row has each of its k labels with probability exactly 1/k.
"""

import os
from collections.abc import Iterator

import numpy as np

from privsql.views.groups import Groups, join
from privsql.views.methods import local
from privsql.views.methods.orders import draw_order, sort_keys
from privsql.views.methods.problem import Cover, Cut, Problem


def partition(problem: Problem) -> Cut:
    k, classes = problem.criteria.k, local.partition(problem).classes
    # Where a person has two rows in a class, k rows need not be k people.
    gains = (
        (classes.sizes > k)
        & (problem.criteria.people(classes) == classes.sizes)
        & (problem.loss(classes) > 0)
    )
    if not gains.any():
        return Cut(classes)
    whole, rings = classes.where(~gains), classes.where(gains)
    keys = sort_keys(problem, draw_order(problem), rings.members)
    members = rings.members[np.lexsort((problem.random.random(len(keys)), keys, rings.owners))]
    starts, sizes = rings.spread(rings.starts), rings.spread(rings.sizes)
    offsets = (np.arange(len(members)) - starts + np.arange(k)[:, None]) % sizes
    crowds = Groups(members[(starts + offsets).T.ravel()], np.full(len(members), k))
    drawn: list[int] = []
    secret = _secret_words()  # the draw is all that protects these rows
    for size in rings.sizes.tolist():
        drawn += assign(size, k, secret)
        problem.progress(len(drawn) / len(members))
    singles = Groups(members[starts + np.array(drawn)], np.ones(len(members), np.intp))
    cover = Cover(join(whole, crowds), np.arange(len(whole.sizes) + len(members)))
    return Cut(join(whole, singles), [cover] * len(problem.columns), crowds)


def assign(size: int, k: int, words: Iterator[int]) -> list[int]:
    """Each label's row, given random 64-bit words. The ways after the chosen one need not be drawn."""
    free = [[(label + step) % size for step in range(k)] for label in range(size)]
    for _ in range(next(words) % k):
        for rows, row in zip(free, _matching(free, words), strict=True):
            rows.remove(row)
    return _matching(free, words)


def _secret_words() -> Iterator[int]:
    while True:
        yield from np.frombuffer(os.urandom(1 << 15), np.uint64).tolist()


def _matching(free: list[list[int]], words: Iterator[int]) -> list[int]:
    """A random perfect matching in a regular graph, where a random walk soon finds an augmenting path."""
    holders: dict[int, int] = {}
    for start in sorted(range(len(free)), key=lambda _: next(words)):
        exits: dict[int, int] = {}  # only a label's last exit is kept, which erases the walk's loops
        label: int | None = start
        while label is not None:
            exits[label] = free[label][next(words) % len(free[label])]
            label = holders.get(exits[label])
        label = start
        while label is not None:
            row = exits[label]
            holders[row], label = label, holders.get(row)
    return sorted(holders, key=holders.__getitem__)
