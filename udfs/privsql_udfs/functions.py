"""The samplers as DuckDB functions."""

from collections.abc import Callable
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb.func import PythonUDFType

from privsql_udfs.exact import Integers
from privsql_udfs.samplers import add_gaussian, add_laplace, add_staircase, respond, widen_laplace


def _laplace(value: pa.ChunkedArray, sensitivity: pa.ChunkedArray, epsilon: pa.ChunkedArray) -> pa.Array:
    return _apply(add_laplace, value, sensitivity, epsilon)


def _staircase(value: pa.ChunkedArray, sensitivity: pa.ChunkedArray, epsilon: pa.ChunkedArray) -> pa.Array:
    return _apply(add_staircase, value, sensitivity, epsilon)


def _gaussian(value: pa.ChunkedArray, sigma: pa.ChunkedArray) -> pa.Array:
    return _apply(add_gaussian, value, sigma)


def _widen(
    value: pa.ChunkedArray, sensitivity: pa.ChunkedArray, had: pa.ChunkedArray, epsilon: pa.ChunkedArray
) -> pa.Array:
    return _apply(widen_laplace, value, sensitivity, had, epsilon)


def _response(value: pa.ChunkedArray, size: pa.ChunkedArray, epsilon: pa.ChunkedArray) -> pa.Array:
    return _apply(respond, value, size, epsilon)


def _frapp(
    value: pa.ChunkedArray, size: pa.ChunkedArray, epsilon: pa.ChunkedArray, spread: pa.ChunkedArray
) -> pa.Array:
    return _apply(respond, value, size, epsilon, spread)


# The database outlives the connection that holds DuckDB's only reference to a Python function, and calling
# a freed one crashes the process. These are module-level functions so that they are never freed.
FUNCTIONS: dict[str, tuple[Callable[..., pa.Array], list[Any]]] = {
    "privsql_laplace": (_laplace, ["BIGINT", "BIGINT", "DOUBLE"]),
    "privsql_staircase": (_staircase, ["BIGINT", "BIGINT", "DOUBLE"]),
    "privsql_gaussian": (_gaussian, ["BIGINT", "DOUBLE"]),
    "privsql_widen_laplace": (_widen, ["BIGINT", "BIGINT", "DOUBLE", "DOUBLE"]),
    "privsql_response": (_response, ["BIGINT", "BIGINT", "DOUBLE"]),
    "privsql_frapp": (_frapp, ["BIGINT", "BIGINT", "DOUBLE", "DOUBLE"]),
}


def register(connection: duckdb.DuckDBPyConnection) -> None:
    """Add the noise functions to the connection's database, for all its cursors. Harmless to repeat."""
    # A cursor of our own, because a failed CREATE would abort the caller's open transaction.
    with connection.cursor() as cursor:
        for name, (function, parameters) in FUNCTIONS.items():
            try:
                # Without side_effects DuckDB would reuse one draw for all rows with equal arguments.
                cursor.create_function(
                    name, function, parameters, "BIGINT", type=PythonUDFType.ARROW, side_effects=True
                )
            except duckdb.CatalogException as error:
                # Any other clash is with a macro, which would be called in place of the noise.
                if "already exists" not in str(error):
                    raise ValueError(f"the database has its own macro named {name}; drop it") from error


def _apply(add_noise: Callable[..., Integers], *columns: pa.ChunkedArray) -> pa.Array:
    """Call `add_noise` once for each distinct set of parameters. DuckDB has removed the rows with a NULL."""
    # pyarrow's usual conversions to and from numpy import pandas, which takes longer than most queries.
    values, *parameters = (np.concatenate([np.from_dlpack(chunk) for chunk in c.chunks]) for c in columns)
    if len(values) and all((parameter == parameter[0]).all() for parameter in parameters):
        noisy = add_noise(values, *(parameter[0].item() for parameter in parameters))
    else:
        noisy = np.empty_like(values)
        for rows in _runs(parameters):
            noisy[rows] = add_noise(values[rows], *(parameter[rows[0]].item() for parameter in parameters))
    return pa.Array.from_buffers(pa.int64(), len(noisy), [None, pa.py_buffer(noisy)])


def _runs(columns: list[Any]) -> list[Any]:
    """The row numbers, split into sets that agree in every column."""
    order = np.lexsort(columns)
    keys = [column[order] for column in columns]
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.split(order, changes.nonzero()[0] + 1) if len(order) else []
