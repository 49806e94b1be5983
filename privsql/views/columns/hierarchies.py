"""Columns with a hierarchy: a class shows the lowest node above all its values."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from privsql.errors import PolicyError
from privsql.views.columns.base import ANY, Digit, Labels, Shape, codes, distinct, known, ladder
from privsql.views.columns.ranges import Scale
from privsql.views.groups import Array, Groups

Complaint = Callable[[str], PolicyError]


class Tree:
    """Leaves are numbered depth first, so a node is a range of them. NULL is the last, under the root.

    Level 0 is the root, `*`. The arrays are indexed by level and leaf, and describe the leaf's ancestor.
    """

    def __init__(self, lines: Sequence[tuple[str, ...]]) -> None:
        paths = sorted((ANY, *line[::-1]) for line in lines)
        self.null = len(paths)
        self.names = np.array([*paths, (ANY, *[None] * len(lines[0]))], object).T
        begins = np.ones(self.names.shape, bool)
        begins[:, 1:] = np.logical_or.accumulate(self.names[:, 1:] != self.names[:, :-1])
        self.nodes = np.cumsum(begins, axis=1) - 1
        self.first = np.array([np.searchsorted(level, level) for level in self.nodes])
        self.last = np.array([np.searchsorted(level, level, side="right") - 1 for level in self.nodes])

    def ancestor(self, low: Array, high: Array) -> Array:
        """The lowest node above each range of leaves, as an index into the flattened arrays."""
        low = low.astype(np.intp)
        found: Array = low + sum(last.take(low) >= high for last in self.last[1:]) * (self.null + 1)
        return found


class _Nodes:
    """The search's side of a column in which each item covers the leaves from `low` to `high`."""

    merge: np.ufunc = np.maximum
    shape: Shape = "tree"

    def __init__(self, tree: Tree, low: Array, high: Array) -> None:
        self._tree, self.cells = tree, low
        lane = np.min_scalar_type(tree.null)
        self.lanes: Sequence[Array] = [~low.astype(lane), high.astype(lane)]
        size = tree.null + 2
        occurs = np.cumsum(np.bincount(low, minlength=size) - np.bincount(high + 1, minlength=size)) > 0
        before = np.append(0, np.cumsum(occurs))
        covered = before[tree.last + 1] - before[tree.first]
        self._penalties = (covered * (covered > 1) / before[-1]).astype(np.float32)
        self._weights = self._penalties[:-1] @ np.bincount(low, minlength=size - 1) / len(low)

    @property
    def ranks(self) -> Array:
        return self.cells

    @cached_property
    def places(self) -> Array:
        return np.asarray(self.cells / max(self.cells.max(), 1))

    @cached_property
    def levels(self) -> Sequence[Array]:
        tree, width = self._tree, self._tree.null + 1
        # An item that is a node already stays itself on the levels below it.
        own = tree.ancestor(self.cells, self.lanes[1]) // width
        depths = [np.minimum(own, depth) for depth in reversed(range(len(tree.first)))]
        return ladder([tree.first[depth, self.cells] * len(tree.first) + depth for depth in depths])

    def penalty(self, lanes: Sequence[Array]) -> Array:
        if lanes[0].dtype == np.uint8:
            return np.asarray(self._by_lanes.take(lanes[0].astype(np.uint16) << 8 | lanes[1]))
        return np.asarray(self._penalties.take(self._tree.ancestor(~lanes[0], lanes[1])))

    @cached_property
    def _by_lanes(self) -> Array:
        """A small tree's penalty for every pair of bytes, which is quicker than looking for the node."""
        table = np.zeros((256, 256), np.float32)
        low, high = np.triu_indices(self._tree.null + 1)
        table[255 - low, high] = self._penalties.take(self._tree.ancestor(low, high))
        return table.ravel()

    def digits(self, random: np.random.Generator) -> list[Digit]:
        return [Digit(weight, random.permutation(most)[places]) for weight, places, most in self._siblings]

    @cached_property
    def _siblings(self) -> list[tuple[float, Array, int]]:
        """For each level: its weight, each leaf's ancestor's place among its siblings, and the most siblings."""
        places = [
            nodes - nodes[first] for nodes, first in zip(self._tree.nodes[1:], self._tree.first, strict=False)
        ]
        return [(float(w), own, int(own.max()) + 1) for w, own in zip(self._weights, places, strict=True)]

    def _ancestors(self, classes: Groups) -> tuple[Array, Array]:
        """Each class's node, and its last leaf."""
        low, high = (classes.reduce(self.merge, lane) for lane in self.lanes)
        return self._tree.ancestor(~low, high), high


class Categories(_Nodes):
    """Text, which shows the node's name."""

    def __init__(
        self, name: str, column: pa.Array, tree: Tree, complain: Complaint, *, labelled: bool
    ) -> None:
        self._name = name
        # A name that several nodes share covers them all.
        leaves: dict[str | None, tuple[int, int]] = {}
        for leaf, path in enumerate(tree.names.T):
            for text in path if labelled else path[-1:]:
                leaves[text] = (leaves.get(text, (leaf,))[0], leaf)
        found = distinct(column)
        texts = found.to_pylist()
        _check_listed([text for text in texts if text not in leaves], complain)
        low, high = np.array([leaves[text] for text in (*texts, None)])[codes(column, found)].T
        super().__init__(tree, low.copy(), high)

    def label(self, classes: Groups, rows: Array) -> Labels:
        nodes, _ = self._ancestors(classes)
        names = pa.array(self._tree.names.ravel(), pa.large_string())
        return Labels({self._name: names.take(nodes)}, self._penalties.take(nodes))


class Bands(_Nodes):
    """Numbers and dates, which keep their type and show the range of the node's leaves."""

    def __init__(
        self, name: str, parts: Sequence[pa.Array], tree: Tree, complain: Complaint, *, means: bool
    ) -> None:
        try:
            leaves = known(pa.array(tree.names[-1, :-1], pa.string()).cast(parts[0].type))
        except pa.ArrowException as error:
            raise complain(f"each line must start with a value of the column's type. {error}.") from None
        if leaves.null_count:
            raise complain("NaN and infinity count as NULL, which needs no line. Remove theirs.")
        self._scale = scale = Scale(name, parts[0], parts[1], parts[2], leaves, means=means)
        leaf_of = np.append(codes(scale.values, leaves, null=-1), tree.null)
        low, high = leaf_of[scale.low], leaf_of[scale.high]
        _check_listed(distinct(parts[0].filter(low < 0)).cast(pa.string()).to_pylist(), complain)
        super().__init__(tree, np.minimum(low, high), np.maximum(low, high))
        positions = codes(leaves, scale.values)
        positions = np.append(positions, positions[-1])  # NULL widens no range
        self._least, self._greatest = (
            np.array(
                [
                    merge.reduceat(positions, np.unique(f))[n]
                    for f, n in zip(tree.first, tree.nodes, strict=True)
                ]
            )
            for merge in (np.minimum, np.maximum)
        )

    def label(self, classes: Groups, rows: Array) -> Labels:
        nodes, last = self._ancestors(classes)
        null = self._scale.null
        low = np.where(classes.reduce(np.minimum, self._scale.low) == null, null, self._least.take(nodes))
        high = np.where(last == self._tree.null, null, self._greatest.take(nodes))
        return self._scale.label(low, high, classes, rows)


def _check_listed(missing: Sequence[str], complain: Complaint) -> None:
    if missing:
        more = f" and {len(missing) - 5} more" if missing[5:] else ""
        raise complain(
            f"the file has no line for {', '.join(map(repr, missing[:5]))}{more}. Add one for each."
        )
