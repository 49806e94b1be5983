"""From noisy sums of products to a covariance matrix, correlations or principal components.

All of it is post-processing, which the public database calls as a function.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Cells = list[list[float | None]]
Numbers = Sequence[float | None]

_TRIALS = 400
_FLAT = 1e-9
"""A variance under this share of the squared scale is what rounding leaves of a constant column."""
_TOO_FEW = (
    "A matrix is NULL throughout: too few people have all its columns to estimate it at this epsilon. "
    "Widen the filter, select fewer columns, or SET a higher epsilon."
)
_NO_VARIANCE = (
    "Figures of a matrix are NULL: a column is constant, or its variance does not stand clear of its noise. "
    "Leave that column out, take a round number off it if its mean is large, or SET a higher epsilon."
)
_NO_MARGIN = (
    "Margins of a matrix are NULL: through the noise, those figures could be anything. SET a higher epsilon."
)


def _why_null(cells: Cells) -> str | None:
    figures = len(cells[0]) // 2 - 1
    if not figures:
        return _TOO_FEW
    if any(None in cell[: 2 + figures] for cell in cells):
        return _NO_VARIANCE
    return _NO_MARGIN if any(None in cell for cell in cells) else None


def analyser(notices: list[str]) -> Callable[..., Cells]:
    """`analyse`, made to add to `notices` why any figure is NULL."""

    # DuckDB counts the parameters, so they are spelt out.
    def aloud(kind: str, slots: Sequence[int], sums: Numbers, margins: Numbers, scales: Numbers) -> Cells:
        cells = analyse(kind, slots, sums, margins, scales)
        notices.extend(filter(None, [_why_null(cells)]))
        return cells

    return aloud


def analyse(
    kind: str,
    slots: Sequence[int] | None,
    sums: Numbers | None,
    margins: Numbers | None,
    scales: Numbers,
) -> Cells:
    """A row for each pair (i, j): i, j, the figures of `kind`, then their margins. NULLs if a sum is missing.

    `sums` are those of z_i z_j for i <= j, at `slots` in the order of a matrix's rows, where z_0 is 1 and the
    other z are the columns, roughly centred and divided by `scales`.
    """
    size, compute = len(scales), _KINDS[kind]
    upper = np.triu_indices(size + 1)
    totals, spreads = np.full((2, len(upper[0])), np.nan)
    totals[list(slots or ())], spreads[list(slots or ())] = (
        np.array(v or (), float) for v in (sums, margins)
    )
    pairs = np.indices((size, size)).reshape(2, -1).T.tolist()
    if not np.isfinite([*totals, *spreads, *np.array(scales, float)]).all() or totals[0] <= max(
        spreads.min(), 1.5
    ):
        return [[*pair] for pair in pairs]

    # Margins come from redoing the analysis under made-up noise of the same size. It protects nothing, so a
    # fixed seed is right: a stored answer then has the same margins each time.
    errors = np.random.default_rng(0).laplace(size=(_TRIALS, len(totals))) * spreads / np.log(20)
    moments = np.zeros((1 + _TRIALS, size + 1, size + 1))
    moments[:, upper[0], upper[1]] = moments[:, upper[1], upper[0]] = [totals, *(totals + errors)]
    with np.errstate(all="ignore"):
        figures = np.array(compute(_covariances(moments), np.array(scales, float)))
        figures = figures.reshape(len(figures), 1 + _TRIALS, -1)
        # A trial that gives no figure is as far off as can be.
        gaps = np.nan_to_num(abs(figures[:, 1:] - figures[:, :1]), nan=np.inf, posinf=np.inf)
        found = [*figures[:, 0], *np.quantile(gaps, 0.95, axis=1, method="higher")]
    return [
        [*pair, *(float(f[n]) if np.isfinite(f[n]) else None for f in found)] for n, pair in enumerate(pairs)
    ]


def _covariances(moments: Floats) -> Floats:
    """Sample covariances of the z. Noise can give a direction a negative variance, which becomes 0."""
    rows, totals = np.maximum(moments[:, :1, :1], 2), moments[:, 1:, :1]
    raw = (moments[:, 1:, 1:] - totals * totals.swapaxes(1, 2) / rows) / (rows - 1)
    values, vectors = np.linalg.eigh(raw)
    repaired = (vectors * np.maximum(values, 0)[:, None]) @ vectors.swapaxes(1, 2)
    symmetric: Floats = (repaired + repaired.swapaxes(1, 2)) / 2
    return symmetric


def _in_units(covariances: Floats, scales: Floats) -> Floats:
    return covariances * np.outer(scales, scales)


def _correlations(covariances: Floats) -> Floats:
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    # A variance that does not stand clear of its noise is nothing to divide by.
    clear = variances[0] > 2 * np.median(abs(variances[1:] - variances[0]), axis=0)
    variances = np.where(clear & (variances > _FLAT), variances, np.nan)
    return np.clip(covariances / np.sqrt(variances[:, :, None] * variances[:, None]), -1, 1)


def _components(matrices: Floats) -> list[Floats]:
    """Each component's loading on each column, its variance and its share. The largest loading is positive."""
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    values, loadings = np.maximum(values[:, ::-1, None], 0), vectors.swapaxes(1, 2)[:, ::-1]
    first = loadings[0]
    first = first * np.sign(np.take_along_axis(first, abs(first).argmax(axis=1)[:, None], axis=1))
    loadings = loadings * np.where((loadings * first).sum(axis=2, keepdims=True) < 0, -1, 1)
    unknown = np.isnan(matrices).any(axis=(1, 2), keepdims=True)
    figures = np.broadcast_arrays(loadings, values, values / values.sum(axis=1, keepdims=True))
    return [np.where(unknown, np.nan, figure) for figure in figures]


_KINDS: dict[str, Callable[[Floats, Floats], list[Floats]]] = {
    "covariance_matrix": lambda covariances, scales: [_in_units(covariances, scales)],
    "correlation_matrix": lambda covariances, _: [_correlations(covariances)],
    "pca of covariance": lambda covariances, scales: _components(_in_units(covariances, scales)),
    "pca of correlation": lambda covariances, _: _components(_correlations(covariances)),
}
