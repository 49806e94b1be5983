"""The SQL that finds each person's contributions, their norms, and the clipped totals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from privsql.engines.protocol import FEW, row_counts
from privsql.release.bounds import secret_factor
from privsql.release.groups import rank_at_random
from privsql.release.noise import Grid, double, whole_steps
from privsql.release.quantities import NORM_FLOOR, ROWS, Quantity
from privsql.release.workspace import Workspace
from privsql.trees import table, to_sql

Norm = Literal["L1", "L2", "max"]
_MANY_CELLS = 32
_FEW_PEOPLE = 200_000


@dataclass(frozen=True)
class Total:
    """A column of totals: the parts `value`, scaled so that the `norm` of `quantity` is within the grid's bound."""

    value: str
    quantity: Quantity
    grid: Grid
    cap: int | None = None
    """The most cells in which a person may count."""


class Parts:
    """What each person contributes to each cell, in whichever layout is quickest for the release's shape."""

    def __init__(
        self, space: Workspace, rows: str, quantities: Sequence[Quantity], counts_only: bool
    ) -> None:
        """With `counts_only`, all under the L1 norm, each row can stand as a part of its own."""
        release = space.release
        self._space, self._snapshot, self._cells = space, space.snapshot, space.cells
        self._place = {quantity: n for n, quantity in enumerate(quantities)}
        single_rows = release.one_scan and release.one_row_each
        self._one_each = single_rows or space.cells == 1 or release.one_group_each
        # Two passes over a table beat one that groups it by person and cell.
        # A live source is read once, into a copy, which grouping hardly shrinks where cells are many.
        live = space.snapshot.live
        ungrouped = space.cells > _MANY_CELLS if live else release.one_scan and space.cells > 1
        by_row = single_rows or (ungrouped and counts_only and not release.one_group_each)
        columns = [
            f"CAST({q.of_one_row() if by_row else q.aggregate(space.distinct)} AS DOUBLE) AS m{n}"
            for q, n in self._place.items()
        ]
        gross = "abs({})" if by_row else "sum(abs({}))"
        columns += [f"{gross.format(q.of.name)} AS gross{n}" for q, n in self._place.items() if q.inexact]
        if space.cells > 1:
            # Grouping by the person alone makes `one_group_each` true, whatever was proved.
            columns.insert(0, "min(cell) AS cell" if self._one_each and not by_row else "cell")
        query = f"SELECT person, {', '.join(columns)} FROM ({rows})"
        self._parts = f"({query})" if by_row and counts_only and not live else "__parts"
        self._counted = None
        # The engine knows how many rows each person has. Cells that were chosen may hold only some of them.
        if (
            counts_only
            and quantities == [ROWS]
            and release.every_row
            and not (single_rows or release.chooses_groups)
        ):
            self._counted = to_sql(table(row_counts(release.tables[0])))
            if space.cells == 1 and not release.key_types:
                self._parts = f"(SELECT person, rows AS m0 FROM {self._counted})"
        if self._parts == "__parts":
            self._snapshot.keep("__parts", query + ("" if by_row else " GROUP BY ALL"))
        self._norms = ""
        cell = "cell" if space.cells > 1 else "0 AS cell"
        space.ends = {
            q: f"SELECT person, {cell}, m{n} AS value FROM {self._parts}"
            for q, n in self._place.items()
            if q.kind in ("min", "max")
        }

    def part(self, quantity: Quantity) -> str:
        return f"m{self._place[quantity]}"

    def norm(self, quantity: Quantity) -> str:
        return f"n{self._place[quantity]}"

    def own_values(self, quantities: Sequence[Quantity]) -> str:
        """A relation with each person's least, greatest or (for a sum) mean value of each quantity: v0, v1..."""
        columns = []
        for n, quantity in enumerate(quantities):
            value = self._over_person(quantity.kind, self.part(quantity))
            if quantity.kind == "sum":
                # What is left where large values cancel depends on the order of rows, so it counts as 0.
                gross = self._over_person("sum", self._gross(quantity))
                rows = self._over_person("sum", self.part(quantity.count))
                clear = f"abs({value}) > {gross} * {double(secret_factor() * NORM_FLOOR)}"
                value = f"CASE WHEN {clear} THEN {value} / {rows} WHEN {rows} > 0 THEN 0 END"
            columns.append(f"{value} AS v{n}")
        query = (
            f"SELECT {', '.join(columns)} FROM {self._parts}{'' if self._one_each else ' GROUP BY person'}"
        )
        if self._one_each or len(columns) < 2:
            return f"({query})"
        self._snapshot.keep("__own", query)
        return "__own"

    def _over_person(self, aggregate: str, part: str) -> str:
        return part if self._one_each else f"{aggregate}({part})"

    def _gross(self, quantity: Quantity) -> str:
        return f"gross{self._place[quantity]}" if quantity.inexact else f"abs({self.part(quantity)})"

    def find_norms(self, values: Mapping[Quantity, str], norms: Mapping[Quantity, Norm]) -> str:
        """A relation with a row for each person, and each quantity's `norm` of the parts that `values` spells."""
        columns = []
        for quantity, kind in norms.items():
            value = values[quantity]
            across = {
                "L1": f"sum(abs({value}))",
                "L2": f"sqrt(sum({value} * {value}))",
                "max": f"max(abs({value}))",
            }
            norm = f"abs({value})" if self._one_each else across[kind]
            if quantity.inexact:
                norm = f"greatest({norm}, {self._over_person('sum', self._gross(quantity))} * {double(NORM_FLOOR)})"
            columns.append(f"{norm} AS {self.norm(quantity)}")
        if self._one_each:
            self._norms = f"(SELECT *, {', '.join(columns)} FROM {self._parts})"
        elif self._counted:
            self._norms = f"(SELECT person, rows AS n0 FROM {self._counted})"
        else:
            self._norms = "__norms"
            self._snapshot.keep(
                "__norms", f"SELECT person, {', '.join(columns)} FROM {self._parts} GROUP BY person"
            )
        self._space.norms = {
            q: f"SELECT person, {self.norm(q)} AS norm FROM {self._norms}" for q in norms if norms[q] == "L1"
        }
        return self._norms

    def totals(self, totals: Sequence[Total]) -> str:
        """A query for `slot`, the cell, and the exact integer totals t0, t1..."""
        clipped = []
        for n, total in enumerate(totals):
            steps = total.grid.clipped(total.value, self.norm(total.quantity))
            capped = total.cap and not self._one_each
            clipped.append(
                f"{f'CASE WHEN place <= {total.cap} THEN {steps} END' if capped else steps} AS t{n}"
            )
        rows = self._norms
        if not self._one_each:
            ranked = f"(SELECT *, {rank_at_random(['cell'])} AS place FROM {self._parts})"
            over = " OR ".join(
                f"{self.norm(total.quantity)} > {double(total.grid.bound)}" for total in totals
            )
            parts = ranked if any(total.cap for total in totals) else self._parts
            bounds = (self._space.bounds[total.quantity] for total in totals)
            few = sum(bound.over if bound else math.inf for bound in bounds) < _FEW_PEOPLE
            alias = FEW if few else "clipped"
            rows = f"{parts} LEFT JOIN (SELECT * FROM {self._norms} WHERE {over}) AS {alias} USING (person)"
        # One step to a query, since a remote engine's safe forms repeat their arguments.
        names = [f"t{n}" for n in range(len(totals))]
        slot, grouping = ("0 AS slot", "") if self._cells == 1 else ("slot", " GROUP BY slot")
        rows = f"SELECT {'cell AS slot, ' * (self._cells > 1)}{', '.join(clipped)} FROM {rows}"
        rows = f"SELECT {slot}, {', '.join(f'{whole_steps(t)} AS {t}' for t in names)} FROM ({rows})"
        return f"SELECT {slot}, {', '.join(f'sum({t}) AS {t}' for t in names)} FROM ({rows}){grouping}"


def weigh_values(space: Workspace, values: str, grid: Grid, counts: str | None = None) -> None:
    """From `values`, which gives person, cell and x, keep `__weights`. A person's add up to at most the bound.

    `counts` gives each `person` with their number of rows there as `norm`. Without it, `values` is run twice.
    """
    counts = counts or f"SELECT person, CAST(count(*) AS DOUBLE) AS norm FROM ({values}) GROUP BY person"
    norms = f"SELECT * FROM ({counts}) WHERE norm > {double(grid.bound)}"
    rows = f"({values}) LEFT JOIN ({norms}) USING (person)"
    space.snapshot.keep(
        "__weights", f"SELECT cell, x, {whole_steps(grid.clipped('1e0', 'norm'))} AS weight FROM {rows}"
    )
