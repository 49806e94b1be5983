"""Text without a hierarchy: a class shows its values, sorted and joined by `|`."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from privsql.views.columns.base import ANY, Digit, Labels, Shape, codes, distinct, ladder
from privsql.views.groups import Array, Groups

_NULL = "NULL"
_PART = re.compile(r'("(?:[^"]|"")*"|[^|]*)\|')


def spell(value: str | None) -> str:
    """A value as part of a label: quoted as in CSV where it could be mistaken for something else."""
    if value is None:
        return _NULL
    if "|" in value or value.startswith('"') or value in (ANY, _NULL):
        return '"' + value.replace('"', '""') + '"'
    return value


def parse(label: str | None) -> list[str | None] | None:
    """The values that a label lists; None for `*`."""
    if label == ANY:
        return None
    parts = _PART.findall(f"{_NULL if label is None else label}|")
    return [None if p == _NULL else p[1:-1].replace('""', '"') if p.startswith('"') else p for p in parts]


class Sets:
    merge: np.ufunc = np.bitwise_or
    shape: Shape = "set"

    def __init__(self, name: str, column: pa.Array, *, labelled: bool) -> None:
        self._name = name
        found = distinct(column)
        self.cells = codes(column, found)
        texts = found.to_pylist() + [None] * bool(column.null_count)
        lists = [parse(text) if labelled else [text] for text in texts]
        values = sorted({v for listed in lists for v in listed or ()}, key=lambda v: (v is None, v))
        if None in lists:
            values += [""] * (2 - len(values))  # `*` stood for at least two values, named elsewhere or not
        number = {value: i for i, value in reversed(list(enumerate(values)))}
        members = [range(len(values)) if listed is None else [number[v] for v in listed] for listed in lists]
        self._values = values
        self._members = Groups(
            np.array([i for listed in members for i in listed]), np.array([len(m) for m in members])
        )
        # Past 64 values some share a bit. That only blurs the search: labels are worked out from the cells.
        bits = np.uint64(1) << (np.arange(len(values), dtype=np.uint64) % 64)
        bits = bits.astype(np.min_scalar_type(bits.max()))
        self.lanes: Sequence[Array] = [self._members.reduce(np.bitwise_or, bits)[self.cells]]

    @cached_property
    def ranks(self) -> Array:
        # The commonest first, so that a cut leaves the rare values together.
        return np.argsort(np.argsort(-np.bincount(self.cells), kind="stable")).take(self.cells)

    @cached_property
    def places(self) -> Array:
        return np.asarray(self.ranks / max(self.ranks.max(), 1))

    @cached_property
    def levels(self) -> Sequence[Array]:
        return ladder([self.cells])

    def penalty(self, lanes: Sequence[Array]) -> Array:
        return self._share(np.bitwise_count(lanes[0]))

    def digits(self, random: np.random.Generator) -> list[Digit]:
        count = len(self._values)
        return [Digit(2 / count, self._members.reduce(np.minimum, random.permutation(count)))]

    def label(self, classes: Groups, rows: Array) -> Labels:
        count = len(self._values)
        members = self._members.take(self.cells[classes.members])
        owners = members.spread(classes.owners)
        pairs = np.sort(owners * count + members.members)
        owners, values = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)
        sizes = np.bincount(owners)
        parts = pa.array([spell(value) for value in self._values], pa.large_string()).take(values)
        lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(sizes)), parts)
        labels = pc.binary_join(lists, pa.scalar("|", pa.large_string()))
        labels = pc.if_else(pc.equal(labels, _NULL), None, labels)
        labels = pc.if_else((sizes == count) & (sizes > 1), ANY, labels)
        return Labels({self._name: labels}, self._share(sizes))

    def _share(self, counts: Array) -> Array:
        share: Array = counts * (counts > 1) * np.float32(1 / len(self._values))
        return share
