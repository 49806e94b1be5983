"""Local recoding at a rising price: the cheapest classes form first, anywhere in the table.

The price is the loss that a row may incur. Each round sorts the unplaced items by a new random key that
keeps similar ones together, and prices two things for all of them at once:

- to *found* a class with the items that follow, as few as the criteria allow;
- to *join* a class that sorts nearby, paying also for the wider labels that its rows would get.

Whatever is within the price happens, and the price rises. What is left at the end is suppressed, as far as
the allowance permits, or else joins the class where it does least harm.

A few passes of refinement then move and trade items between classes.

Cutting the table from the top down loses more on census data, because an early cut parts neighbours for
good. But where the criteria depend on shares, the first classes can use up the rows that the last ones need.
There the classes that fail merge and are cut again, and the result is kept only if it beats a cut from the top.
"""

from dataclasses import replace

import numpy as np

from privsql.views.groups import Array, Groups, gather, group_by, spans
from privsql.views.methods.merging import settle
from privsql.views.methods.moving import improve
from privsql.views.methods.orders import draw_order, sort_keys
from privsql.views.methods.problem import SUPPRESSION, Cut, Lanes, Problem
from privsql.views.methods.splitting import cheapest, split

_ROUNDS = (40, 130)
"""The fewest and the most. More rounds lose less, with diminishing returns."""
_EFFORT = 10_000_000
"""The most rounds times items, within those limits."""
_PASSES, _REFINING = 5, 400_000
"""The most passes of refinement, and the most passes times items."""
_NEIGHBOURS = np.array([[-1], [0]])
"""The classes that an item may join, by their offset from its own place in the order."""
_JOINING = 0.9
"""The share of the price that an item may pay to join. It waits a little, since others may need it to found."""
_STRETCHES = (1, 1, 1, 2, 2, 3, 5)
"""Where shares matter, k rows may be too few to have them right. A round tries one of these multiples."""


def partition(problem: Problem) -> Cut:
    search = _Search(problem)
    search.run_round(0)
    highest = SUPPRESSION * len(problem.columns)
    items = max(len(search.pool), 1)
    rounds = int(np.clip(min(items // 4, _EFFORT // items), *_ROUNDS))
    # Steps are even up to a typical class's penalty, where most rows settle, and widen beyond it.
    typical = search.typical_penalty()
    for done, price in enumerate(np.geomspace(typical, typical + highest, rounds)[1:] - typical):
        problem.progress(done / rounds)
        search.run_round(price)
    classes = group_by(search.finish(highest))
    if problem.criteria.monotone is not problem.criteria:
        classes = _mended(problem, classes)
    for _ in range(min(_PASSES, _REFINING // len(problem.rows))):
        classes = improve(problem, classes)
    return Cut(classes)


def _mended(problem: Problem, classes: Groups) -> Groups:
    options = [split(problem, start, cheapest) for start in (settle(problem, classes), problem.everything())]
    # Either way, a row that is left out counts as one that shows nothing.
    shown = [problem.rows[o.members].sum() * len(problem.columns) - problem.loss(o).sum() for o in options]
    return options[int(np.argmax(shown))]


class _Search:
    def __init__(self, problem: Problem) -> None:
        columns, criteria, random = problem.columns, problem.criteria, problem.random
        self.problem, self.columns, self.criteria = problem, columns, criteria
        self.rows = criteria.items.sizes
        self.pool = random.permutation(len(self.rows))
        self.placed = np.full(len(self.rows), -1)
        # The classes so far. A class sorts where its `delegate`, one of its items, does.
        self.count = 0
        most = self.rows.sum() // criteria.k
        self.sizes, self.delegate = np.zeros(most, np.intp), np.zeros(most, np.intp)
        self.penalties = np.zeros(most, np.float32)
        self.lanes = [[np.zeros(most, lane.dtype) for lane in column.lanes] for column in columns]

    def run_round(self, price: float) -> None:
        if not len(self.pool):
            return
        tables, keys = self._sort()
        self._found(price)
        keys = self._prune(keys)
        if self.count and len(self.pool):
            # The higher the price, the fewer other ways out, and the more of a crowd will really join.
            followers = 0.35 + price / len(self.columns)
            self._join(_JOINING * price, *self._offers(tables, keys, followers))
            self._prune(keys)

    def typical_penalty(self) -> float:
        self._sort()
        penalties = self._windows()[2]
        return float(np.median(penalties[penalties > 0])) if penalties.any() else 1.0

    def finish(self, suppression: float) -> Array:
        if not self.count:
            return np.zeros_like(self.placed)
        if len(self.pool):
            targets, costs, _ = self._offers(*self._sort(), followers=1)
            dearest = np.argsort(-costs)[: np.count_nonzero(costs > suppression)]
            targets[dearest[: self.criteria.suppressible(self.pool[dearest])]] = -1
            self.placed[self.pool] = targets
        return self.placed

    def _sort(self) -> tuple[list[Array], Array]:
        """Put the pool in a new order. Gives each column's part of the key by cell, and the pool's keys."""
        tables = draw_order(self.problem)
        keys = sort_keys(self.problem, tables, self.pool)
        order = np.argsort(keys)
        self.pool = self.pool[order]
        return tables, keys[order]

    def _prune(self, keys: Array) -> Array:
        left = self.placed[self.pool] < 0
        self.pool = self.pool[left]
        return keys[left]

    def _windows(self) -> tuple[Array, Lanes, Array]:
        """For each place in the pool where a class could start: where it would end, its lanes, its penalty."""
        criteria = self.criteria
        if criteria.monotone is not criteria:
            criteria = replace(criteria, k=criteria.k * int(self.problem.random.choice(_STRETCHES)))
        ends = criteria.reach(self.pool)
        ends = ends[: np.searchsorted(ends, len(self.pool))]
        windows = _Windows(ends)
        lanes = [[windows.merge(c.merge, lane.take(self.pool)) for lane in c.lanes] for c in self.columns]
        return ends, lanes, self.problem.penalty(lanes)

    def _found(self, price: float) -> None:
        ends, lanes, penalties = self._windows()
        cheap = np.flatnonzero(penalties <= price)
        if not len(cheap):
            return
        starts = _disjoint(cheap[np.argsort(penalties[cheap], kind="stable")], ends, len(self.pool))
        lengths = ends[starts] - starts + 1
        classes = Groups(self.pool[spans(starts, lengths)], lengths)
        sound = np.flatnonzero(self.criteria.holds(classes))
        classes, starts = classes.take(sound), starts[sound]
        new = self.count + np.arange(len(starts))
        self.count += len(new)
        self.placed[classes.members] = classes.spread(new)
        self.sizes[new], self.penalties[new] = classes.reduce(np.add, self.rows), penalties[starts]
        self.delegate[new] = classes.members[classes.starts + classes.sizes // 2]
        for kept, found in zip(self.lanes, lanes, strict=True):
            for lane, values in zip(kept, found, strict=True):
                lane[new] = values[starts]

    def _offers(self, tables: list[Array], keys: Array, followers: float) -> tuple[Array, Array, Array]:
        """For each item of the pool: the best class nearby, the cost a row of joining, and the new penalty."""
        class_keys = sort_keys(self.problem, tables, self.delegate[: self.count])
        order = np.argsort(class_keys)
        near = order.take(np.searchsorted(class_keys[order], keys) + _NEIGHBOURS, mode="clip")
        penalties = self.problem.penalty(
            [
                [
                    c.merge(own.take(self.pool), kept.take(near))
                    for own, kept in zip(c.lanes, lanes, strict=True)
                ]
                for c, lanes in zip(self.columns, self.lanes, strict=True)
            ]
        )
        rows = self.rows[self.pool]
        crowd = _crowd(near, penalties, rows) * followers
        costs = penalties + (penalties - self.penalties[near]) * self.sizes[near] / np.maximum(rows, crowd)
        best = costs.argmin(axis=0), np.arange(len(keys))
        return near[best], costs[best], penalties[best]

    def _join(self, price: float, targets: Array, costs: Array, penalties: Array) -> None:
        cheap, widens = costs <= price, penalties > self.penalties[targets]
        # Each offer assumed that the class stays as it is, so only the best of those that widen it stands.
        rivals = np.flatnonzero(cheap & widens)
        rivals = rivals[np.argsort(costs[rivals])]
        winners = rivals[np.unique(targets[rivals], return_index=True)[1]]
        joining = np.append(np.flatnonzero(cheap & ~widens), winners)
        if self.criteria.monotone is not self.criteria:
            joining = self._harmless(joining, targets)
        np.maximum.at(self.penalties, targets[joining], penalties[joining])
        items, targets = self.pool[joining], targets[joining]
        self.placed[items], self.delegate[targets] = targets, items
        np.add.at(self.sizes, targets, self.rows[items])
        for column, lanes in zip(self.columns, self.lanes, strict=True):
            for own, kept in zip(column.lanes, lanes, strict=True):
                column.merge.at(kept, targets, own[items])

    def _harmless(self, joining: Array, targets: Array) -> Array:
        """Of those who would join, a few for each class, provided that it stays sound with them."""
        queues = gather(joining, targets[joining])
        places = np.arange(len(joining)) - queues.spread(queues.starts)
        joining = queues.members[places < self.problem.random.choice(_STRETCHES)]
        old = np.flatnonzero(np.isin(self.placed, targets[joining], kind="table"))
        grown = gather(np.append(old, self.pool[joining]), np.append(self.placed[old], targets[joining]))
        sound = np.unique(targets[joining])[self.criteria.holds(grown)]
        return np.asarray(joining[np.isin(targets[joining], sound)])


def _crowd(classes: Array, penalties: Array, rows: Array) -> Array:
    """For each offer, the rows that would widen the same class no more. They might split the cost."""
    offers = (classes << 32 | penalties.view(np.int32)).ravel()  # positive floats sort as their bits do
    order = np.argsort(offers)
    offers = offers[order]
    before = np.append(0, np.cumsum(np.tile(rows, len(classes))[order]))
    crowd = np.empty_like(order)
    crowd[order] = (
        before[np.searchsorted(offers, offers, "right")] - before[np.searchsorted(offers, offers >> 32 << 32)]
    )
    return crowd.reshape(classes.shape)


def _disjoint(starts: Array, ends: Array, length: int) -> Array:
    """Those windows that overlap none chosen before them. Ends never fall, so none lies inside another."""
    taken, chosen = bytearray(length), []
    for start, end in zip(starts.tolist(), ends[starts].tolist(), strict=True):
        if not (taken[start] or taken[end]):
            taken[start : end + 1] = b"\1" * (end + 1 - start)
            chosen.append(start)
    return np.array(chosen, np.intp)


class _Windows:
    """Merges the values from each position i to ends[i], as two overlapping blocks of 2 ** level values."""

    def __init__(self, ends: Array) -> None:
        self._count = len(ends)
        levels = np.frexp(ends + 1 - np.arange(len(ends)))[1] - 1
        self._blocks = []
        for level in range(levels.max(initial=-1) + 1):
            starts = np.flatnonzero(levels == level)
            self._blocks.append((starts, ends[starts] + 1 - (1 << level)))

    def merge(self, merge: np.ufunc, values: Array) -> Array:
        merged = np.empty(self._count, values.dtype)
        for level, (left, right) in enumerate(self._blocks):
            if level:
                values = merge(values[: -(1 << level - 1)], values[1 << level - 1 :])
            if len(left) == self._count:
                return np.asarray(merge(values[: self._count], values.take(right)))
            merged[left] = merge(values.take(left), values.take(right))
        return merged
