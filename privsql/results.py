"""A result's Arrow table as Python rows or a DataFrame, with the types that DuckDB's own client gives."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any
from uuid import UUID

import pyarrow as pa

from privsql.engines.public import Columns
from privsql.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_BATCH = 10_000


def _timedelta(interval: Any) -> dt.timedelta:
    return dt.timedelta(days=30 * interval.months + interval.days, microseconds=interval.nanoseconds // 1000)


_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "HUGEINT": int,
    "UHUGEINT": int,
    "INTERVAL": _timedelta,
    "UUID": lambda value: UUID(str(value)),
}


def python_rows(table: pa.Table, columns: Columns) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(_BATCH):
        yield from zip(
            *(_values(array, *column) for array, column in zip(batch.columns, columns, strict=True)),
            strict=True,
        )


def _values(array: pa.Array, name: str, type_: str) -> list[Any]:
    if type_ == "TIMESTAMP_NS":
        array = array.cast(pa.timestamp("us"), safe=False)
    convert = _CONVERSIONS.get(type_)
    try:
        values: list[Any] = array.to_pylist()
        return [None if value is None else convert(value) for value in values] if convert else values
    except (OverflowError, ValueError):
        raise DataError(
            f"{name} holds a value that Python's types cannot. CAST it to VARCHAR, or use arrow()."
        ) from None


def data_frame(table: pa.Table, columns: Columns) -> pd.DataFrame:
    arrays = []
    for array, (name, type_) in zip(table.columns, columns, strict=True):
        if pa.types.is_decimal(array.type):
            # By way of text, since Arrow's own cast is off in the last digit.
            array = array.cast(pa.string()).cast(pa.float64())
        elif type_ == "INTERVAL":
            array = pa.array(_values(array, name, type_), pa.duration("us"))
        arrays.append(array)
    frame: pd.DataFrame = pa.Table.from_arrays(arrays, [str(n) for n in range(len(arrays))]).to_pandas(
        date_as_object=False
    )
    return frame.set_axis([name for name, _ in columns], axis="columns")
