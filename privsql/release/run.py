"""One release, from its public inputs to its table of noisy groups."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa

from privsql.engines.protocol import Snapshot
from privsql.engines.public import PublicDatabase
from privsql.errors import QueryRefused
from privsql.plan.model import COUNTS, MAX_CELLS, ORDER_STATISTICS, Operand, Release, check_matches
from privsql.release.estimates import Figure, centre, estimate, is_sharp, look_occupied
from privsql.release.groups import choose_groups, offer_cells, rows_in_cells
from privsql.release.measure import Estimate, Workspace, measure
from privsql.release.noise import Flags, Floats, Mechanism, Purse
from privsql.release.order import order_statistic
from privsql.release.quantities import Quantity, first_round, ranking, second_round

_GROUPS_SHARE = 1 / 3
_SEARCH_WEIGHT = 2
"""An order statistic takes several rounds, so it gets more than a sum does."""


@dataclass(frozen=True)
class Inputs:
    tables: Mapping[str, pa.Table]
    cells: pa.Table | None


def needs_delta(release: Release, mechanism: Mechanism) -> bool:
    return release.chooses_groups or (mechanism == "gaussian" and any(map(first_round, release.statistics)))


def public_inputs(release: Release, public: PublicDatabase) -> Inputs:
    """The earlier releases that this one reads must be in the public database."""
    check_matches(int(str(public.row(query)[0])) for query in release.matches)
    cells = (
        public.run(f"SELECT * FROM (SELECT * FROM ({release.domain}) LIMIT {MAX_CELLS + 1}) ORDER BY ALL")
        if release.domain
        else None
    )
    if cells is not None and cells.num_rows > MAX_CELLS:
        raise QueryRefused(
            f"The query asks for more than {MAX_CELLS:,} groups. Filter them, or group more coarsely."
        )
    return Inputs({name: public.run(query) for name, query in release.inputs.items()}, cells)


def run_release(
    snapshot: Snapshot,
    release: Release,
    inputs: Inputs,
    epsilon: Fraction,
    delta: Fraction,
    mechanism: Mechanism,
) -> tuple[pa.Table, list[str]]:
    """The noisy groups, and notices about what is missing from them. (epsilon, delta)-DP."""
    purse, notices = Purse(epsilon, delta), []
    for name, rows in inputs.tables.items():
        snapshot.add(name, rows)
    cells = inputs.cells
    count = 1 if cells is None else cells.num_rows
    if release.chooses_groups:
        if cells is not None:
            offer_cells(snapshot, cells)
        share = purse.part(_GROUPS_SHARE if release.statistics else 1)
        chosen, threshold = choose_groups(
            snapshot, release, purse, share, delta / 2 if mechanism == "gaussian" else delta
        )
        cells, count = chosen if release.key_types else None, chosen.num_rows
        notices.append(_threshold_notice(release, threshold, count))
    if cells is not None:
        offer_cells(snapshot, cells)

    hides = cells is not None and not release.chooses_groups
    if count and (release.statistics or hides):
        null_keys = (
            np.any([column.is_null() for column in cells.columns], axis=0) if hides and cells else None
        )
        figures, shown = _measure_all(Workspace(snapshot, release, purse, mechanism, count, 0), null_keys)
    else:
        # An ungrouped aggregate has one row even where nothing may be said.
        size = count if cells is not None else 1
        figures, shown = (
            [Figure(np.full(size, np.nan), np.full(size, np.nan)) for _ in release.statistics],
            np.ones(size, bool),
        )
    if count:
        notices += _notices(release, figures, shown, cells, epsilon)
    return _table(release, cells, figures, shown), notices


def _weights(
    release: Release, hides: bool, epsilon: float, cells: int
) -> tuple[dict[Quantity, float], dict[Quantity, float], int]:
    """The quantities of both rounds with their weights, and the weight of the order statistics."""
    first = {quantity: 1.0 for statistic in release.statistics for quantity in first_round(statistic)}
    second = {quantity: 1.0 for statistic in release.statistics for quantity in second_round(statistic)}
    searches = _SEARCH_WEIGHT * sum(statistic.kind in ORDER_STATISTICS for statistic in release.statistics)
    total = len(first) + len(second) + searches
    if hides and not first.keys() & {Quantity("count"), Quantity("heads")}:
        first[Quantity("presence", label="which groups are empty")] = (total or 1) * (0.08 if first else 0.25)
    for statistic in release.statistics:
        # A sum of no values is NULL, not 0. That is worth a sliver of epsilon where the sliver can tell.
        uncounted = statistic.kind == "sum" and Quantity("count", statistic.operands[0]) not in first
        if uncounted and is_sharp(200 * total / epsilon, 1 / cells):
            first[Quantity("presence", statistic.operands[0], "which sums are of nothing")] = 0.01
    return first, second, searches


def _measure_all(space: Workspace, null_keys: Flags | None) -> tuple[list[Figure], Flags]:
    """Each statistic, and the cells to show. `null_keys` is given where cells may be empty."""
    release = space.release
    first, second, searches = _weights(
        release, null_keys is not None, float(space.purse.epsilon), space.cells
    )
    space.weight = sum(first.values()) + sum(second.values()) + searches
    rows = rows_in_cells(release)
    ordered = [statistic for statistic in release.statistics if statistic.kind in ORDER_STATISTICS]
    estimates: dict[Quantity, Estimate] = measure(
        space, rows, first, [q for s in ordered for q in ranking(s)]
    )
    shown = np.ones(space.cells, bool) if null_keys is None else look_occupied(estimates, null_keys)

    figures = {}
    for statistic in ordered:
        epsilon = space.share(_SEARCH_WEIGHT)
        space.weight -= _SEARCH_WEIGHT
        figures[statistic] = Figure(*order_statistic(space, rows, statistic, epsilon, shown))
    centres: dict[Operand, Floats] = {}
    with np.errstate(all="ignore"):
        if second:
            centres = {
                o: centre(estimates, s, o) for s in release.statistics if second_round(s) for o in s.operands
            }
            columns = {f"centre_{operand.name}": values for operand, values in centres.items()}
            space.snapshot.add("__centres", pa.table({"cell": np.arange(space.cells), **columns}))
            estimates |= measure(space, f"SELECT * FROM ({rows}) JOIN __centres USING (cell)", second)
        return [figures.get(s) or estimate(s, estimates, centres) for s in release.statistics], shown


def _table(release: Release, cells: pa.Table | None, figures: list[Figure], shown: Flags) -> pa.Table:
    columns = {f"__key{n}": column for n, column in enumerate(cells.columns if cells is not None else [])}
    for n, (statistic, figure) in enumerate(zip(release.statistics, figures, strict=True)):
        nothing = np.where(np.isnan(figure.value), np.nan, 0) if statistic.kind in COUNTS else np.nan
        value = np.where(shown, figure.value, nothing)
        missing = ~np.isfinite(value)
        columns[f"__value{n}"] = pa.array(value, mask=missing)
        columns[f"__margin{n}"] = pa.array(figure.margin, mask=missing | ~np.isfinite(figure.margin))
    table = pa.table(columns or {"__value0": np.zeros(len(shown))})
    return table if release.keeps_empty_groups else table.filter(shown)


def _threshold_notice(release: Release, threshold: int, count: int) -> str:
    if not release.key_types:
        outcome = "" if count else " It fell short, so the result is NULL."
        return (
            f"The policy shows no group of under {release.min_group_size} people, "
            f"so a total needs a noisy count of {threshold}.{outcome}"
        )
    why = (
        f"The policy shows no group of under {release.min_group_size} people"
        if release.min_group_size > 1
        else f"The values of {', '.join(release.key_labels)[:100]} are not public"
    )
    return (
        f"{why}, so groups with a noisy count of under {threshold} people are left out. "
        "Coarser groups or a higher epsilon bring more in."
    )


def _notices(
    release: Release, figures: list[Figure], shown: Flags, cells: pa.Table | None, epsilon: Fraction
) -> Iterator[str]:
    if cells is not None and not shown.all():
        # The NULL key is always on the list and seldom in the data, so its absence alone is no news.
        hidden = int((~shown & ~np.any([column.is_null() for column in cells.columns], axis=0)).sum())
        if hidden:
            fate = "count as empty" if release.keeps_empty_groups else "are left out"
            yield f"{hidden:,} possible group(s) look empty through the noise and {fate}. Small ones may be among them."
    for statistic, figure in zip(release.statistics, figures, strict=True):
        if statistic.kind in ("min", "max"):
            yield (
                f"{statistic.label[:100]} is a private extreme quantile: a value that only a few people go past. "
                "Its margin is about that quantile, not about the one most extreme row."
            )
        if missing := int(np.isnan(figure.value[shown]).sum()):
            where = f" in {missing:,} group(s)" if cells is not None else ""
            yield (
                f"{statistic.label[:100]} is NULL{where}: too few people contribute to estimate it at this epsilon. "
                "Widen the filter, ask for fewer aggregates at once, or SET a higher epsilon."
            )


def explain_release(release: Release, mechanism: Mechanism, epsilon: Fraction) -> Iterator[tuple[str, str]]:
    """What `run_release` would do, as labelled lines."""
    keys = ", ".join(release.key_labels)
    if release.chooses_groups:
        share = _GROUPS_SHARE if release.statistics else 1
        yield (
            "groups",
            f"{keys or 'the total'}: chosen by a noisy head count, with {share:.0%} of this release's epsilon",
        )
    else:
        yield "groups", f"{keys}: listed from public facts" if keys else "one total"
    first, second, _ = _weights(release, bool(keys) and not release.chooses_groups, float(epsilon), 1)
    for quantity in (*first, *second):
        known = quantity.known_bound(release, 2 if keys else 1, mechanism == "staircase")
        bound = f"bound {known:g}" if known else "bound chosen privately"
        one_cell = not keys or release.one_group_each
        default = "laplace, or staircase from epsilon 2" if one_cell else "laplace"
        used = (
            "laplace"
            if quantity.kind in ("shared", "presence")
            else default
            if mechanism == "auto"
            else mechanism
        )
        yield "measure", f"{quantity.kind} for {quantity.label}: {used}; {bound}"
    for statistic in release.statistics:
        if statistic.kind in ORDER_STATISTICS:
            yield "measure", f"{statistic.label}: a search by histograms with laplace noise"
    for name, query in release.inputs.items():
        yield "input", f"{name} AS ({query})"
    yield "private SQL", release.rows
