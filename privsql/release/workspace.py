"""The state of one release while it is measured."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from privsql.engines.protocol import Snapshot
from privsql.plan.model import Release
from privsql.release.bounds import Bound
from privsql.release.noise import Floats, Mechanism, Purse
from privsql.release.quantities import Quantity


@dataclass
class Workspace:
    snapshot: Snapshot
    release: Release
    purse: Purse
    mechanism: Mechanism
    cells: int
    weight: float = 0
    """Of all that is still to be measured, which will share the purse in proportion."""
    bounds: dict[Quantity, Bound | None] = field(default_factory=dict)
    """None where there were too few people to choose one."""
    spreads: dict[Quantity, tuple[Floats, Floats]] = field(default_factory=dict)
    """Values in rising order, and roughly how many people have each."""

    def share(self, weight: float) -> float:
        return self.purse.part(min(1, weight / self.weight))

    def take(self, weight: float) -> float:
        """The epsilon for something that is measured now, and by itself."""
        epsilon = self.share(weight)
        self.weight -= weight
        return epsilon

    def with_columns(self, rows: str, columns: dict[str, Floats]) -> str:
        """`rows`, each with these public figures of its cell."""
        self.snapshot.add("__figures", pa.table({"cell": np.arange(self.cells), **columns}))
        return f"SELECT * FROM ({rows}) JOIN __figures USING (cell)"
