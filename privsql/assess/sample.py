"""Some of a view's source rows, for the comparisons that do not depend on how the view is protected."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from privsql.engines.protocol import Schema
from privsql.perturb.noise import Floats
from privsql.policy.model import Policy
from privsql.views.anonymize import plain
from privsql.views.columns.base import known, ticks
from privsql.views.encode import numbered
from privsql.views.entry import family

_ROWS = 10_000
_COLUMNS = 8


@dataclass(frozen=True)
class Sample:
    policy: Policy
    table: str
    columns: Mapping[str, pa.Array]
    """In a random order of rows."""
    ordered: frozenset[str]

    @cached_property
    def numbers(self) -> dict[str, Floats]:
        """Columns that vary, from 0 to 1, with NULL as the mean. Categories make up for a lack of numbers."""
        found: dict[str, Floats] = {}
        for name in sorted(self.columns, key=lambda name: name not in self.ordered):
            if name in self.ordered:
                cells = ticks(self.columns[name]).cast(pa.float64(), safe=False)
                values = cells.to_numpy(zero_copy_only=False) / 2  # halved, so that the range cannot overflow
            elif len(found) < 2:
                values = numbered(self.columns[name]).astype(float)
            else:
                break
            given = values[np.isfinite(values)]
            if len(given) and np.ptp(given) and len(found) < _COLUMNS:
                scaled = (values - given.min()) / np.ptp(given)
                found[name] = np.where(np.isfinite(values), scaled, scaled[np.isfinite(values)].mean())
        return found


def sample_of(policy: Policy, table: str, schema: Schema, rows: pa.Table) -> Sample:
    chosen = rows.take(np.random.default_rng().permutation(rows.num_rows)[:_ROWS])
    columns = {name: known(plain(chosen[name], type_)) for name, type_ in schema.items()}
    return Sample(policy, table, columns, frozenset(n for n in schema if family(schema[n]) == "ordered"))
