"""The table functions that give a matrix over a query's columns. `plan/matrices.py` writes them out."""

from collections.abc import Mapping

from sqlglot import exp

from privsql.trees import Expr, function_name

ANALYSE = "privsql_analyse"
"""The public database's function that gives each `cell`: its row, its column, its figures and their margins."""

ZERO_IF_EXACT = "zero_if_exact"
"""Marks a margin() that privsql wrote itself, and that is 0 where its aggregate turns out to have no noise."""

_ROW, _COLUMN = (("VARCHAR", f"labels[CAST(cell[{n}] AS INTEGER) + 1]") for n in (1, 2))


def _figures(*names: str) -> dict[str, tuple[str, str]]:
    return {name: ("DOUBLE", f"cell[{n}]") for n, name in enumerate(names, 3)}


MATRICES: Mapping[str, Mapping[str, tuple[str, str]]] = {
    "covariance_matrix": {"x": _ROW, "y": _COLUMN, **_figures("covariance", "margin")},
    "correlation_matrix": {"x": _ROW, "y": _COLUMN, **_figures("correlation", "margin")},
    "pca": {
        "component": ("INTEGER", "CAST(cell[1] AS INTEGER) + 1"),
        "x": _COLUMN,
        **_figures("loading", "variance", "share", "loading_margin", "variance_margin", "share_margin"),
    },
}
"""Each function's columns, with their types and values."""


def matrix_name(item: Expr) -> str:
    """The function that a FROM item calls, if it is one of these."""
    name = function_name(item.this) if isinstance(item, exp.Table) else ""
    return name if name in MATRICES else ""
