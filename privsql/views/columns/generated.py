"""A column's hierarchy as lines of a value and its ever wider labels: read from its file, or generated."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from privsql.engines.files import read_hierarchy
from privsql.policy.model import Column
from privsql.views.columns.base import ANY, distinct
from privsql.views.groups import Array

Lines = list[tuple[str, ...]]

_PERIODS = {
    "hour": ("h", 1),
    "day": ("D", 1),
    "month": ("M", 1),
    "quarter": ("M", 3),
    "year": ("Y", 1),
    "decade": ("Y", 10),
}


def hierarchy(column: Column, cells: list[pa.Array], *, labelled: bool) -> Lines | None:
    """None where the column has no levels, or no value to give them to."""
    if column.hierarchy:
        return read_hierarchy(column.hierarchy)
    if not (column.bands or column.periods or column.prefixes):
        return None
    values = distinct(pa.concat_arrays(cells))
    texts = values.cast(pa.string()).to_pylist()
    if column.prefixes:
        # A finer copy's `12*` stands for values that only it knows, so it is a leaf under its own prefix.
        stems = [text.removesuffix(ANY) for text in texts] if labelled else texts
        levels = [[stem[:size] + ANY for stem in stems] for size in column.prefixes]
    elif column.bands:
        numbers = [Fraction(text) for text in texts]
        levels = [_named(np.array([n // width for n in numbers], object)) for width in column.bands]
    else:
        moments = values if pa.types.is_date(values.type) else pc.cast(values, pa.timestamp("us"))
        times = moments.to_numpy(zero_copy_only=False)
        units = [_PERIODS[period] for period in column.periods or ()]
        levels = [_named(times.astype(f"M8[{unit}]").astype(np.int64) // count) for unit, count in units]
    return list(zip(texts, *levels, strict=True)) or None


def _named(bands: Array) -> list[str]:
    """Names that sort as the bands do. Nobody sees them: a view shows a band's range."""
    return [f"{rank:012}" for rank in np.unique(bands, return_inverse=True)[1].tolist()]
