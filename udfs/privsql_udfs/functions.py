"""The samplers as DuckDB functions."""

from collections.abc import Callable
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from privsql_udfs.exact import Integers
from privsql_udfs.samplers import add_gaussian, add_laplace, add_staircase


def _laplace(value: Any, sensitivity: Any, epsilon: Any) -> Any:
    return _apply(add_laplace, value, sensitivity, epsilon)


def _staircase(value: Any, sensitivity: Any, epsilon: Any) -> Any:
    return _apply(add_staircase, value, sensitivity, epsilon)


def _gaussian(value: Any, sigma: Any) -> Any:
    return _apply(add_gaussian, value, sigma)


FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "privsql_laplace": (_laplace, ["BIGINT", "BIGINT", "DOUBLE"]),
    "privsql_staircase": (_staircase, ["BIGINT", "BIGINT", "DOUBLE"]),
    "privsql_gaussian": (_gaussian, ["BIGINT", "DOUBLE"]),
}


def register(connection: duckdb.DuckDBPyConnection) -> None:
    """Add the noise functions to the connection's database."""
    present = {
        row[0] for row in connection.execute("SELECT function_name FROM duckdb_functions()").fetchall()
    }
    for name, (function, parameters) in FUNCTIONS.items():
        if name not in present:
            connection.create_function(name, function, parameters, "BIGINT", type="arrow", side_effects=True)


def _apply(add_noise: Callable[..., Integers], *columns: Any) -> Any:
    values, *parameters = (column.to_numpy() for column in columns)
    order = np.lexsort(parameters)
    changes = np.any([p[order][1:] != p[order][:-1] for p in parameters], axis=0)
    noisy = np.empty_like(values)
    for rows in np.split(order, changes.nonzero()[0] + 1):
        noisy[rows] = add_noise(values[rows], *(p[rows[0]].item() for p in parameters))
    return pa.array(noisy)
