"""A column's values in a few named bins. A bin is named only if k people are in it, so none shows a row."""

import math
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa

from privsql.assess.trial import Trial
from privsql.views.columns.base import codes, distinct, ticks
from privsql.views.groups import Array, group_by

_MOST = 8
_MICROSECONDS_A_DAY = 86_400_000_000


@dataclass(frozen=True)
class Bins:
    names: list[str]
    before: Array
    """For each row of the source, its bin; len(names) for anything else."""
    after: Array
    """Likewise in the copy, by a number's representative value or a text's exact label."""


def bin_column(trial: Trial, name: str) -> Bins:
    before, after = trial.before(name), trial.after(name)
    if trial.is_ordered(name):
        names, *numbers = _intervals(before, after)
    else:
        values = distinct(before)
        names, numbers = (
            values.cast(pa.string()).to_pylist(),
            [codes(c, values, null=-1) for c in (before, after)],
        )
    groups = group_by(numbers[0])
    large = trial.people(groups) >= trial.k
    commonest = np.argsort(-groups.sizes * large)[: np.count_nonzero(large)]
    shown = numbers[0][groups.members[groups.starts]][commonest]
    shown = np.sort(shown) if trial.is_ordered(name) else shown[:_MOST]
    renumbered = np.full(len(names) + 1, len(shown))
    renumbered[shown] = np.arange(len(shown))
    return Bins([names[number] for number in shown], renumbered[numbers[0]], renumbered[numbers[1]])


def _intervals(before: pa.Array, after: pa.Array) -> tuple[list[str], Array, Array]:
    """Bins of one round width over the bulk of the values, so that no edge is somebody's own value."""
    type_ = before.type
    unit = (
        _MICROSECONDS_A_DAY
        if pa.types.is_timestamp(type_)
        else _MICROSECONDS_A_DAY / 24
        if pa.types.is_time(type_)
        else 1
    )
    old, new = (
        ticks(c).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / unit for c in (before, after)
    )
    if np.isnan(old).all():
        return [], np.full(len(old), -1), np.full(len(new), -1)
    low, high = np.nanquantile(old, [0.02, 0.98], method="nearest").tolist()
    least = 1 if pa.types.is_integer(type_) or pa.types.is_date(type_) else 1e-9
    rough = max(high / _MOST - low / _MOST, least, abs(low) / 1e9) if high > low else max(abs(low) / 10, 1)
    power = Decimal(1).scaleb(math.floor(math.log10(rough)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first, last = (math.floor(Decimal(end) / step) for end in (low, high))
    edges = [step * number for number in range(first + 1, max(last, first + 1) + 1)]
    texts = [_spell(edge, type_) for edge in edges]
    names = [f"under {texts[0]}", *(f"{a} to under {b}" for a, b in pairwise(texts)), f"{texts[-1]} and over"]
    old, new = (
        np.where(np.isnan(n), -1, np.searchsorted(np.array(edges, float), n, "right")) for n in (old, new)
    )
    return names, old, new


def _spell(edge: Decimal, type_: pa.DataType) -> str:
    if not pa.types.is_temporal(type_):
        return f"{edge:,f}" if abs(edge) < 10**15 else f"{edge:e}"
    if pa.types.is_time(type_):
        return str(np.datetime64(round(edge * 3600), "s"))[11:]
    return str(np.datetime64(round(edge * 86_400), "s")).removesuffix("T00:00:00")
