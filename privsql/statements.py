"""What an analyst is told about queries and costs: EXPLAIN, SHOW and the price. Nothing here reads a private row."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

from privsql.budget import BALANCE_COLUMNS, Cost, Ledger, periods
from privsql.budget.periods import Series
from privsql.catalog import Catalog
from privsql.engines.public import Columns
from privsql.errors import ProgrammingError
from privsql.plan import Plan
from privsql.policy import Policy
from privsql.release import Mechanism, explain_release
from privsql.settings import Settings
from privsql.temporal.notices import LEAKAGE, beside_budget, explain_guarantee, leakage_rows, standing

EXPLAINED = (("item", "VARCHAR"), ("detail", "VARCHAR"))

Shown = tuple[Columns, Sequence[Sequence[object]], tuple[str, ...]]
"""Columns, rows and notices."""


def price(policy: Policy, planned: Plan, cost: Cost) -> str:
    if planned.periods:
        return f"{periods.spell(policy, planned.periods, cost.epsilon)}, under the temporal guarantee"
    return f"epsilon {float(cost.epsilon):g}" + (f" and delta {float(cost.delta):g}" if cost.delta else "")


def what_is_left(ledger: Ledger, analyst: str, planned: Plan, cost: Cost) -> str:
    if planned.periods:
        return " ".join(map(standing, ledger.series(planned.periods, analyst)))
    left = ledger.balance(analyst, cost)
    beyond_sum = left.queries_left * float(cost.epsilon) > left.epsilon_left * (1 + 1e-9)
    return (
        f"Left: epsilon {left.epsilon_left:.6g} of {left.epsilon_total:g}, enough for {left.queries_left:,} more "
        f"like it{' (many small queries cost less than their sum)' * beyond_sum}."
    )


def explain_releases(
    planned: Plan, cost: Cost, mechanism: Mechanism, timed: Sequence[Series]
) -> Iterator[tuple[str, str]]:
    """`timed` has the analyst's standing on each table with `time` that the releases read."""
    if timed:
        yield from explain_guarantee(timed, planned.periods, cost.epsilon)
    for release in planned.releases:
        share = cost.epsilon * planned.share(release)
        yield "release", f"{release.name}, from {', '.join(release.tables)}, at epsilon {float(share):g}"
        yield from explain_release(release, mechanism, share)


def show(name: str, settings: Settings, catalog: Catalog, ledger: Ledger, analyst: str) -> Shown:
    if name == "budget":
        balance = ledger.balance(analyst, Cost(settings.epsilon))
        notices = tuple(map(beside_budget, ledger.series(catalog.tables, analyst)))
        return BALANCE_COLUMNS, [astuple(balance)], notices
    if name == "leakage":
        return LEAKAGE, leakage_rows(ledger.series(catalog.tables, analyst)), ()
    if name in ("tables", "all tables"):
        return *catalog.list_tables(), ()
    values = settings.shown()
    if name == "all":
        return (("name", "VARCHAR"), ("setting", "VARCHAR")), list(values.items()), ()
    if name in values:
        return ((name, "VARCHAR"),), [[values[name]]], ()
    raise ProgrammingError(
        f"SHOW takes BUDGET, LEAKAGE, TABLES, ALL or a setting ({', '.join(values)}), not {name[:40]}."
    )
