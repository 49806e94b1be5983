"""The state of one release while it is measured."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from privsql.engines.protocol import Snapshot
from privsql.plan.model import Release
from privsql.release.arrays import to_arrow
from privsql.release.bounds import Bound
from privsql.release.noise import Floats, Mechanism, Purse, double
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
    ends: dict[Quantity, str] = field(default_factory=dict)
    """For a minimum or a maximum, a query for each `person` and `cell` with its `value`."""
    norms: dict[Quantity, str] = field(default_factory=dict)
    """For the quantities of the latest measurement, a query for each `person` with their `norm`."""
    distinct: bool = False
    """Whether no two of the rows are alike."""

    def share(self, weight: float) -> float:
        return self.purse.part(min(1, weight / self.weight))

    def take(self, weight: float) -> float:
        """The epsilon for something that is measured now, and by itself."""
        epsilon = self.share(weight)
        self.weight -= weight
        return epsilon

    def with_columns(
        self, rows: str, columns: dict[str, Floats], cells: NDArray[np.intp] | None = None
    ) -> str:
        """Those of `rows` that are in `cells`, by default all, each with these public figures of its cell."""
        if self.cells == 1:
            constants = (f"{double(figure)} AS {name}" for name, (figure,) in columns.items())
            return f"SELECT *, {', '.join(constants)} FROM ({rows})"
        arrays = {name: to_arrow(figures) for name, figures in columns.items()}
        numbers = to_arrow(np.arange(self.cells) if cells is None else cells)
        self.snapshot.add("__figures", pa.table({"cell": numbers, **arrays}))
        return f"SELECT * FROM ({rows}) JOIN __figures USING (cell)"
