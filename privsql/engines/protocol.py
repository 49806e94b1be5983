"""What privsql needs of a private engine."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

PERSON = "__person"
"""The column that holds each protected row's person. It is never NULL, and no analyst's SQL can name it."""

FEW = "__few"
"""The alias of a subquery that is expected to be small, for an engine that cannot tell by itself."""

Schema = Mapping[str, str]
"""A table's columns in order, each with its type as DuckDB spells it."""

Look = Callable[[NDArray[np.intp], int, float], NDArray[np.float64]]
"""Gives these slots of a histogram, with fresh Laplace noise for this sensitivity and epsilon."""


def row_counts(table: str) -> str:
    """The name of a noised table's index, with each `person` and their number of `rows`."""
    return f"__rows_of_{table}"


class Snapshot(Protocol):
    """One release's private workspace. Every statement sees the same rows, and nothing outlives it."""

    live: bool
    """As its engine. Then a policy's table should be read by one statement only, and what it gives be kept."""

    def add(self, name: str, rows: pa.Table) -> None:
        """Offer public rows as the table `name`, in place of any earlier one."""

    def keep(self, name: str, query: str) -> None:
        """Run `query` and hold its rows inside the engine as the table `name`."""

    def fetch(self, query: str) -> pa.Table:
        """Run `query` in the engine. Its exact rows are for the steward alone."""

    def exact(self, query: str) -> str:
        """A query for the same rows that can stand beside the noise UDFs, until `exact` is called again.

        A remote engine runs `query` now and brings its rows back, so they must be totals by group.
        """

    def noised(self, query: str) -> pa.Table:
        """Run `query` exactly once. It may call the noise UDFs, and reads only what `exact` gave."""

    def numbers(self, query: str) -> list[NDArray[np.float64]]:
        """As `noised`, but quicker, for a query whose columns are DOUBLE and never NULL."""

    def histogram(self, query: str, slots: int) -> Look:
        """Run `query`, which gives each slot and its count, once. The counts stay inside what is returned."""


class Engine(Protocol):
    """Serves each of the policy's tables, verified, under its name in the policy.

    A served table has no hidden column, and `generalize`, `clamp`, `other` and `unowned` are already
    applied. A table that is not public also has the column PERSON. Statements are in DuckDB's dialect.
    """

    live: bool
    """Whether the rows can change after they are verified. If not, a noised table also has `row_counts`."""

    def schema(self, table: str) -> Schema:
        """The served columns, without PERSON."""

    def version(self, tables: Iterable[str]) -> str:
        """Changes when these tables, or those they reference, get new data or a new policy entry."""

    def read(self, table: str) -> pa.Table:
        """All served rows: for copying a public table, or publishing a view."""

    def admit(self, query: str, inputs: Mapping[str, Schema]) -> None:
        """Raises QueryRefused if the engine cannot run `query` safely, and OperationalError if it is out of
        reach. It reads no row, so it comes before the charge."""

    def snapshot(self) -> AbstractContextManager[Snapshot]: ...

    def changed(self) -> bool:
        """Whether there is a newer version of the data than the one that was verified."""

    def close(self) -> None: ...
