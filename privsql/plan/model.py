"""A planned query: its releases, and the public query that reads them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal

from privsql.engines.public import Columns
from privsql.errors import QueryRefused

MAX_CELLS = 1_000_000
"""The most groups that one release enumerates."""

MAX_TEXT = 10_000
"""The longest constant, or text of a public query, that may meet private rows."""

MAX_MATCHES = 1_000
"""The most public rows that one private row may be joined to."""

PREPARES = "prepares"
"""Marks a SELECT that privsql wrote itself, and whose release only sets the scale for a later one."""

IN_RATIO = "in ratio"
"""Marks one whose totals are only divided by each other."""

Kind = Literal[
    "count",
    "people",
    "owned_values",
    "shared_values",
    "sum",
    "avg",
    "var_samp",
    "var_pop",
    "stddev_samp",
    "stddev_pop",
    "covar_samp",
    "covar_pop",
    "corr",
    "regr_slope",
    "regr_intercept",
    "regr_r2",
    "quantile_cont",
    "quantile_disc",
    "min",
    "max",
]
"""`people`, `owned_values` and `shared_values` are COUNT(DISTINCT) of the person, of values that only
one person can have, and of anything else."""

COUNTS: frozenset[Kind] = frozenset({"count", "people", "owned_values", "shared_values"})
ORDER_STATISTICS: frozenset[Kind] = frozenset({"quantile_cont", "quantile_disc", "min", "max"})


@dataclass(frozen=True)
class Operand:
    """A column of a release's rows. Where it is measured it is a number, dates as seconds, under 1e100."""

    name: str
    exact: bool = True
    """Whether its sums are the same in any order."""
    quantum: float = 0
    """What all its values are multiples of, or 0."""
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class Statistic:
    kind: Kind
    operands: tuple[Operand, ...]
    """Empty for a count of all rows, or of all people."""
    fraction: float = 0
    label: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class Release:
    """One noised aggregation. Its result has `__key0`..., and `__value0`, `__margin0`... for each statistic."""

    name: str
    """A digest of all the rest, so equal releases have equal names."""
    rows: str
    """Private SQL that gives `person`, the keys `k0`... and the operands."""
    inputs: Mapping[str, str]
    """Public SQL for each table that `rows` reads besides the policy's."""
    key_types: tuple[str, ...]
    domain: str | None
    """Public SQL for every group there could be. None where there are no keys, or they are chosen privately."""
    keeps_empty_groups: bool
    statistics: tuple[Statistic, ...]
    min_group_size: int
    one_row_each: bool
    """Each person has at most one row. With `one_scan` that is a verified key, and grouping by person is skipped.
    Otherwise, like `one_group_each`, it tightens a bound that is enforced anyway."""
    one_group_each: bool
    one_scan: bool
    """`rows` only filters and projects one table, so running it again is cheaper than keeping its result."""
    every_row: bool
    """It does not even filter: there is one row for each of the table's."""
    matches: tuple[str, ...]
    """Public SQL for the multiplicity of each joined relation, where any of them waits on an earlier release."""
    tables: tuple[str, ...]
    """Those of the policy that `rows` reads."""
    reads: tuple[str, ...]
    """The public tables, views and earlier releases that its public SQL reads."""
    prepares: bool = False
    """Such a release takes a sixth of a share of epsilon, and what it lacks is no news to the analyst."""
    in_ratio: bool = False
    """Clipping hardly moves such ratios, so a small crowd far out is not worth the noise of a higher bound."""
    key_labels: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def chooses_groups(self) -> bool:
        return self.min_group_size > 1 or (bool(self.key_types) and self.domain is None)


@dataclass(frozen=True)
class ByPeriod:
    """A release that counts heads within periods, planned so that each period's counts stand alone."""

    release: Release
    """Under the name of the ordinary one, whose place it takes."""
    periods: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    releases: tuple[Release, ...]
    """Each comes after those that it reads."""
    outer: str
    columns: Columns
    tables: tuple[str, ...]
    """The public tables and views that the public database needs."""
    notices: tuple[str, ...] = ()
    varies: bool = False
    """Whether it holds the present time, or draws at random, beside its releases. Such a plan is not kept."""
    by_period: tuple[ByPeriod, ...] = ()
    """One for each release, where all of them qualify for the temporal guarantee."""
    periods: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """In a plan from `temporal`, the periods that it reads of each table."""

    def share(self, release: Release) -> Fraction:
        """Its part of the query's epsilon."""
        weights = {each.name: 1 if each.prepares else 6 for each in self.releases}
        return Fraction(weights[release.name], sum(weights.values()))

    def temporal(self) -> "Plan":
        """The same query under the temporal guarantee, if it qualifies."""
        read: dict[str, set[int]] = {}
        for each in self.by_period:
            (table,) = each.release.tables
            read.setdefault(table, set()).update(each.periods)
        periods = {table: tuple(sorted(numbers)) for table, numbers in sorted(read.items())}
        releases = tuple(each.release for each in self.by_period)
        return replace(self, releases=releases, periods=periods) if releases else self


def check_matches(multiplicities: Iterable[int]) -> None:
    if (most := math.prod(multiplicities)) > MAX_MATCHES:
        raise QueryRefused(
            f"One protected row could be joined to {most:,} public rows, and the limit is {MAX_MATCHES:,}, since "
            "that is much work for one person. Join on the public side's key, or filter or aggregate it first."
        )
