"""Transforms that guarantee nothing. They only ever see a protected release, so floats may draw their noise."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.random import Generator
from numpy.typing import NDArray

from privsql.perturb.coding import floats
from privsql.perturb.noise import Floats
from privsql.policy.perturb import Transform

PERIOD = 64
"""The rows between two zeros of Perlin noise."""
_PERLIN_DEVIATION = 0.2456
_ROTATIONS = 20


def multiplicative(rows: Floats, strength: float, random: Generator) -> Floats:
    """A random projection, which keeps squared distances on average."""
    width = rows.shape[1]
    return rows @ random.normal(0, width**-0.5, (width, width))


def rotation(rows: Floats, strength: float, random: Generator) -> Floats:
    """Of several random rotations, the one that most moves the column that it moves least."""
    width, covariance = rows.shape[1], np.cov(rows.T, bias=True)
    factors = [np.linalg.qr(random.normal(size=(width, width))) for _ in range(_ROTATIONS)]

    def least_move(matrix: Floats) -> float:
        change = matrix - np.eye(width)
        return float((np.diag(change.T @ covariance @ change) / (np.diag(covariance) + 1e-100)).min())

    return np.asarray(rows @ max((q * np.sign(np.diag(r)) for q, r in factors), key=least_move))


def geometric(rows: Floats, strength: float, random: Generator) -> Floats:
    """A rotation, a translation, and independent noise."""
    turned = rotation(rows, strength, random)
    return additive(turned + random.uniform(-1, 1, rows.shape[1]) * np.ptp(turned, axis=0), strength, random)


def additive(rows: Floats, strength: float, random: Generator) -> Floats:
    return np.asarray(rows + strength * rows.std(axis=0) * random.normal(size=rows.shape))


def correlated(rows: Floats, strength: float, random: Generator) -> Floats:
    """Noise with the covariance of the data, scaled, so that correlations are kept."""
    scale = rows.std(axis=0)
    shape = np.atleast_2d(np.cov((rows / np.where(scale > 0, scale, 1)).T, bias=True))
    noise = random.multivariate_normal(np.zeros(len(shape)), shape, len(rows), check_valid="ignore")
    return np.asarray(rows + strength * scale * noise)


def perlin(rows: Floats, strength: float, random: Generator) -> Floats:
    """Smooth noise along the rows: a random slope at every PERIOD rows, blended with the next."""
    knot, offset = np.divmod(np.arange(len(rows)), PERIOD)
    slopes, part = random.normal(size=(len(rows) // PERIOD + 2, rows.shape[1])), offset[:, None] / PERIOD
    blend = part**3 * (part * (6 * part - 15) + 10)
    noise = (1 - blend) * slopes[knot] * part + blend * slopes[knot + 1] * (part - 1)
    return np.asarray(rows + strength * rows.std(axis=0) * noise / _PERLIN_DEVIATION)


def swap(rows: Floats, strength: float, random: Generator) -> Floats:
    return np.column_stack([column[swapped(len(rows), strength, random)] for column in rows.T])


def swapped(count: int, share: float, random: Generator) -> NDArray[np.intp]:
    """An order in which that share of the rows have changed places among themselves."""
    order, chosen = np.arange(count), random.permutation(count)[: round(share * count)]
    order[chosen] = np.roll(chosen, 1)
    return order


TRANSFORMS: Mapping[str, Callable[[Floats, float, Generator], Floats]] = {
    method.__name__: method for method in (multiplicative, rotation, geometric, correlated, perlin, swap)
}


def apply(transforms: Sequence[Transform], rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The columns that the transforms change, in turn. NULLs stay NULL, and NaN and infinity become it."""
    random, changed = np.random.default_rng(), dict[str, pa.ChunkedArray]()
    for transform in transforms:
        columns = {name: changed.get(name, rows[name]) for name in transform.columns}
        strength = float(transform.strength)
        if transform.method == "swap":
            changed |= {name: c.take(swapped(len(c), strength, random)) for name, c in columns.items()}
            continue
        matrix = np.column_stack([floats(cells) for cells in columns.values()])
        known = np.abs(matrix) < 1e150
        if len(matrix):
            means = np.where(known, matrix, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
            matrix = TRANSFORMS[transform.method](np.where(known, matrix, means), strength, random)
        for name, column, given in zip(columns, matrix.T, known.T, strict=True):
            changed[name] = pa.chunked_array([pa.array(column, mask=~given)])
    return changed
