"""Turns a table held in memory into Arrow, with types that say nothing about single values."""

from typing import Any

import pyarrow as pa

from privsql.engines.readers import refuse_repeats
from privsql.errors import PolicyError
from privsql.policy import Table


def to_arrow(frame: Any, entry: Table) -> pa.Table:
    if any(
        base.__name__ == "DataFrame" and base.__module__.startswith("pandas") for base in type(frame).__mro__
    ):
        return _from_pandas(frame, entry)
    if not hasattr(frame, "__arrow_c_stream__"):
        raise PolicyError(f"expected a pandas DataFrame or an Arrow table, not a {type(frame).__name__}.")
    rows = pa.table(frame)
    refuse_repeats(rows.column_names)
    return rows


def _from_pandas(frame: Any, entry: Table) -> pa.Table:
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    refuse_repeats([str(name) for name in frame.columns])
    return pa.table(
        {
            str(name): _array(series) if entry.uses(str(name)) else pa.nulls(len(frame))
            for name, series in frame.items()
        }
    )


def _array(series: Any) -> pa.Array:
    """Arrow infers the fields of a dict, or the digits of a Decimal, from everybody's values."""
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return _as_text(series)
    type_ = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    inferred = series.dtype.name in ("object", "category")
    if inferred and pa.types.is_decimal(type_):
        return _as_text(series).cast(pa.float64())
    if str(type_).startswith("extension<pandas") or (inferred and pa.types.is_nested(type_)):
        return _as_text(series)
    return array.cast(pa.float32()) if pa.types.is_float16(type_) else array


def _as_text(series: Any) -> pa.Array:
    return pa.array(
        [None if absent else str(v) for v, absent in zip(series, series.isna(), strict=True)], pa.string()
    )
