"""One release, from its public inputs to its table of noisy groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from privsql.engines.protocol import Engine, Snapshot
from privsql.engines.public import PublicDatabase
from privsql.errors import QueryRefused
from privsql.plan.model import COUNTS, MAX_CELLS, MAX_TEXT, ORDER_STATISTICS, Release, check_matches
from privsql.release.arrays import has_null, to_arrow
from privsql.release.estimates import Figure, allow_for_selection, centre, estimate, is_sharp, look_occupied
from privsql.release.groups import choose_groups, offer_cells, rows_in_cells
from privsql.release.looks import known_bound
from privsql.release.measure import STAIRCASE_PAYS, Request, measure
from privsql.release.noise import Flags, Mechanism, Purse
from privsql.release.order import SEARCH_WEIGHT, order_statistic
from privsql.release.quantities import (
    EVERY_ROW,
    HEADS,
    PRESENCE,
    ROWS,
    Quantity,
    first_round,
    ranking,
    second_round,
)
from privsql.release.workspace import Workspace

_GROUPS_SHARE = 1 / 3


@dataclass(frozen=True)
class Inputs:
    tables: Mapping[str, pa.Table]
    cells: pa.Table | None


def needs_delta(release: Release, mechanism: Mechanism) -> bool:
    return release.chooses_groups or (mechanism == "gaussian" and any(map(first_round, release.statistics)))


def check_releases(engine: Engine, releases: Sequence[Release], public: PublicDatabase) -> None:
    """Whatever stops the engine from running these, and is known without reading a row, is raised here."""
    if not engine.live:
        return
    with public.holding({release.name: _no_groups(release) for release in releases}):
        for release in releases:
            inputs = {name: dict(public.describe(query)) for name, query in release.inputs.items()}
            engine.admit(release.rows, inputs)


def _no_groups(release: Release) -> pa.Table:
    """Whatever reads a release casts its keys, so here they need no type."""
    keys = {f"__key{n}": pa.nulls(0) for n in range(len(release.key_types))}
    names = (f"__{part}{n}" for n in range(len(release.statistics) or 1) for part in ("value", "margin"))
    return pa.table(keys | dict.fromkeys(names, pa.nulls(0, pa.float64())))


def public_inputs(release: Release, public: PublicDatabase) -> Inputs:
    """The earlier releases that this one reads must be in the public database."""

    def run(query: str) -> pa.Table:
        if any(name.startswith("__release") and name in query for name in release.reads):
            return public.run(query)
        return public.remember(query, lambda: public.run(query))

    check_matches(int(str(public.row(query)[0])) for query in release.matches)
    cells = (
        run(f"SELECT * FROM (SELECT * FROM ({release.domain}) LIMIT {MAX_CELLS + 1}) ORDER BY ALL")
        if release.domain
        else None
    )
    if cells is not None and cells.num_rows > MAX_CELLS:
        raise QueryRefused(
            f"The query asks for more than {MAX_CELLS:,} groups. Filter them, or group more coarsely."
        )
    tables = {name: run(query) for name, query in release.inputs.items()}
    texts = [
        c for rows in tables.values() for c in rows.columns if c.type in (pa.string(), pa.large_string())
    ]
    if any((pc.max(pc.utf8_length(text)).as_py() or 0) > MAX_TEXT for text in texts):
        raise QueryRefused(
            f"A subquery gives text of over {MAX_TEXT:,} characters, which could be much work for one person. "
            "Shorten it there: left(x, 100)"
        )
    return Inputs(tables, cells)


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
    if snapshot.live:
        # A key may no longer be unique, so every bound is enforced by grouping. And the source is read once.
        release = replace(release, one_scan=False, every_row=False)
    for name, rows in inputs.tables.items():
        snapshot.add(name, rows)
    if not release.one_scan and _reads_rows_again(release):
        snapshot.keep("__private", release.rows)
        release = replace(release, rows="FROM __private")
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
        null_keys = has_null(cells) if hides else None
        figures, shown = _measure_all(Workspace(snapshot, release, purse, mechanism, count), null_keys)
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


def _first_request(release: Release, hides: bool, epsilon: float, cells: int, later: float) -> Request:
    """What to measure first. `later` is the weight of all that comes afterwards."""
    statistics = release.statistics
    weights = {quantity: 1.0 for statistic in statistics for quantity in first_round(statistic)}
    total = len(weights) + later
    if hides and not weights.keys() & {ROWS, HEADS}:
        weights[PRESENCE] = (total or 1) * (0.08 if weights else 0.25)
    for statistic in statistics:
        # A sum of no values is NULL, not 0. That is worth a sliver of epsilon where the sliver can tell.
        uncounted = statistic.kind == "sum" and Quantity("count", statistic.operands[0]) not in weights
        if uncounted and is_sharp(200 * total / epsilon, 1 / cells):
            weights[Quantity("presence", statistic.operands[0], "which sums are of nothing")] = 0.01

    # About a centre, an average's error depends far less on the size of the values.
    kinds = {(statistic.kind, *statistic.operands) for statistic in statistics}
    centred = {
        Quantity("sum", operand): bool(kinds & {("count",), ("count", operand), ("sum", operand)})
        for statistic in statistics
        if first_round(statistic)[1:] and len(statistic.operands) == 1
        for operand in statistic.operands
    }
    return Request(weights, centred, [ranking(s) for s in statistics if s.kind in ORDER_STATISTICS])


def _second_request(release: Release) -> Request:
    return Request(
        {q: 2.0 if q.product else 1.0 for statistic in release.statistics for q in second_round(statistic)}
    )


def _measure_all(space: Workspace, null_keys: Flags | None) -> tuple[list[Figure], Flags]:
    """Each statistic, and the cells to show. `null_keys` is given where cells may be empty."""
    release, rows = space.release, rows_in_cells(space.release)
    ordered = [statistic for statistic in release.statistics if statistic.kind in ORDER_STATISTICS]
    # Extremes come first, since they read what the first round has kept.
    ordered.sort(key=lambda statistic: statistic.kind not in ("min", "max"))
    second = _second_request(release)
    later = sum(second.weights.values()) + SEARCH_WEIGHT * len(ordered)
    first = _first_request(release, null_keys is not None, float(space.purse.epsilon), space.cells, later)
    space.weight = sum(first.weights.values()) + later
    with np.errstate(all="ignore"):
        estimates = measure(space, _distinct(space, rows, first), first)
        shown = np.ones(space.cells, bool) if null_keys is None else look_occupied(estimates, null_keys)
        estimates = allow_for_selection(estimates, shown)
        figures = {
            statistic: Figure(*order_statistic(space, rows, statistic, shown)) for statistic in ordered
        }
        centres = {
            o: centre(estimates, s, o) for s in release.statistics if second_round(s) for o in s.operands
        }
        if centres:
            about = space.with_columns(
                rows, {f"centre_{operand.name}": at for operand, at in centres.items()}
            )
            estimates |= measure(space, about, second)
        return [figures.get(s) or estimate(s, estimates, centres) for s in release.statistics], shown


def _distinct(space: Workspace, rows: str, request: Request) -> str:
    """Counting the distinct values of a column takes two passes, and neither needs repeated rows."""
    kinds, operands = ({getattr(q, part) for q in request.weights} for part in ("kind", "of"))
    operands -= {EVERY_ROW}
    if request.ranked or "shared" not in kinds or kinds & {"count", "sum"} or len(operands) > 1:
        return rows
    space.snapshot.keep("__distinct", f"SELECT DISTINCT person, cell, {operands.pop().name} FROM ({rows})")
    space.distinct = True
    return "FROM __distinct"


def _reads_rows_again(release: Release) -> bool:
    several = any(
        second_round(s) or s.kind in (*ORDER_STATISTICS, "shared_values") for s in release.statistics
    )
    return several or (release.chooses_groups and bool(release.statistics))


def _table(release: Release, cells: pa.Table | None, figures: list[Figure], shown: Flags) -> pa.Table:
    columns = {f"__key{n}": column for n, column in enumerate(cells.columns if cells is not None else [])}
    for n, (statistic, figure) in enumerate(zip(release.statistics, figures, strict=True)):
        nothing = np.where(np.isnan(figure.value), np.nan, 0) if statistic.kind in COUNTS else np.nan
        value = np.where(shown, figure.value, nothing)
        known = np.isfinite(value)
        columns[f"__value{n}"] = to_arrow(value, known)
        columns[f"__margin{n}"] = to_arrow(figure.margin, known & np.isfinite(figure.margin))
    table = pa.table(columns or {"__value0": to_arrow(np.zeros(len(shown)))})
    return table if release.keeps_empty_groups or shown.all() else table.take(to_arrow(np.flatnonzero(shown)))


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
        hidden = int((~shown & ~has_null(cells)).sum())
        if hidden:
            fate = "count as empty" if release.keeps_empty_groups else "are left out"
            yield f"{hidden:,} possible group(s) look empty through the noise and {fate}. Small ones may be among them."
    for statistic, figure in zip(release.statistics, figures, strict=True):
        if statistic.kind in ("min", "max"):
            yield (
                f"{statistic.label[:100]} is a private extreme quantile: a value that only a few people go past. "
                "Unless the column has declared bounds, they may lie beyond its margin too."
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
    first = _first_request(release, bool(keys) and not release.chooses_groups, float(epsilon), 1, 0)
    one_cell = not keys or release.one_group_each
    usual = f"laplace, or staircase from epsilon {STAIRCASE_PAYS}" if one_cell else "laplace"
    for quantity in (*first.weights, *_second_request(release).weights):
        known = known_bound(release, quantity, 0, not keys or mechanism == "staircase")
        used = (
            "laplace"
            if quantity.kind in ("shared", "presence")
            else usual
            if mechanism == "auto"
            else mechanism
        )
        bound = f"at most {known.value:g} a person" if known else "bound chosen privately"
        yield "measure", f"{quantity.kind} for {quantity.label}: {used}; {bound}"
    for statistic in release.statistics:
        if statistic.kind in ORDER_STATISTICS:
            yield "measure", f"{statistic.label}: a search by histograms with laplace noise"
    for name, query in release.inputs.items():
        yield "input", f"{name} AS ({query})"
    yield "private SQL", release.rows
