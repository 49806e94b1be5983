"""Between numpy and Arrow. pyarrow's own conversions import pandas, which takes longer than most queries."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from privsql.release.noise import Flags


def to_arrow(values: NDArray[np.number], valid: Flags | None = None) -> pa.Array:
    flags = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [flags, data])


def has_null(rows: pa.Table) -> Flags:
    """For each row."""
    nulls = (column.is_null().cast(pa.uint8()).combine_chunks() for column in rows.columns)
    found: Flags = np.any([np.from_dlpack(column) for column in nulls], axis=0)
    return found
