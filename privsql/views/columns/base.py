"""What a method may ask of a quasi-identifier, and the encoding that all kinds share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from privsql.views.groups import Array, Groups, dense

ANY = "*"

Shape = Literal["range", "set", "tree"]


@dataclass(frozen=True)
class Digit:
    """One place of a sort key, with a value for each cell. Rows that differ in it cost about `weight`."""

    weight: float
    values: Array


@dataclass(frozen=True)
class Labels:
    """The view's columns for one quasi-identifier, and their penalty: an element for each class."""

    columns: dict[str, pa.Array]
    penalty: Array


class Quasi(Protocol):
    """A column in which each item has a *cell*: a value of the source, or a label of a finer copy.

    A few integers or floats, the *lanes*, summarise a set of items. Two sets' lanes combine by `merge`,
    which is associative and idempotent, so a method can price any number of candidate classes at once.
    """

    cells: Array
    """For each item, a small number that like items share."""
    lanes: Sequence[Array]
    """Each with an element for each item."""
    merge: np.ufunc
    shape: Shape

    @property
    def ranks(self) -> Array:
        """For each item, its place in an order that suits cutting the column in two."""

    @property
    def places(self) -> Array:
        """For each item, a coordinate in that order; the values span 0 to 1."""

    @property
    def levels(self) -> Sequence[Array]:
        """Ever coarser numberings of the items, each nested in the next. The last gives all items 0."""

    def penalty(self, lanes: Sequence[Array]) -> Array:
        """What a row loses in a class with these lanes, from 0 to 1. An estimate, to steer the search."""

    def digits(self, random: np.random.Generator) -> list[Digit]:
        """A sort key, weightiest first, that keeps cheap classes together; another one each time."""

    def label(self, classes: Groups, rows: Array) -> Labels:
        """The tightest labels that cover these groups of items, where item i has rows[i] rows."""


def ladder(numberings: Sequence[Array]) -> list[Array]:
    """Nested numberings as `Quasi.levels`, without those that merge nothing."""
    levels = [dense(keys) for keys in (*numberings, np.zeros_like(numberings[0]))]
    return list({int(level.max()): level for level in levels}.values())


def known(column: pa.Array) -> pa.Array:
    """The column with NULL for NaN and the infinities, and one spelling of zero."""
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), pc.add(column, pa.scalar(0, column.type)), None)
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        infinity = 2 ** (column.type.bit_width - 1) - 1
        return pc.if_else(pc.less(pc.abs(ticks(column)), infinity), column, None)
    return column


def ticks(column: pa.Array) -> pa.Array:
    """Dates and times as the integers that Arrow stores; other columns as they are."""
    if pa.types.is_temporal(column.type):
        return column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column


def distinct(column: pa.Array) -> pa.Array:
    """The values in order, without NULL."""
    return pc.unique(column).drop_null().sort()


def codes(column: pa.Array, values: pa.Array, null: int | None = None) -> Array:
    """Each element's position in `values`. NULL comes after them all, unless `null` says otherwise."""
    positions = pc.index_in(column, value_set=values, skip_nulls=True)
    found: Array = positions.fill_null(len(values) if null is None else null).to_numpy()
    return found
