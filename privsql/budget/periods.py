"""The second ledger: what each period of a table with `time` has been charged, and the cap on its leakage."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from fractions import Fraction

from privsql.budget.accounts import account_name
from privsql.budget.leakage import Chain
from privsql.errors import BudgetExceeded
from privsql.policy.model import MIN_EPSILON, Policy
from privsql.policy.time import Time
from privsql.state import Database

CELLS_MOVED = 2
"""A change of state takes a person out of one count and puts them in another."""

Periods = Mapping[str, Sequence[int]]
"""For each table, the numbers of some of its periods, rising."""

_ORDINARY = "SET guarantee = person asks the same on the ordinary budget."


@dataclass(frozen=True)
class Series:
    """Where one account stands on one table."""

    table: str
    time: Time
    analyst: str | None  # None for all analysts together
    cap: Fraction
    spent: Mapping[int, Fraction]

    def after(self, periods: Sequence[int], epsilon: Fraction) -> "Series":
        more = {n: self.spent.get(n, 0) + CELLS_MOVED * epsilon for n in periods}
        return replace(self, spent={**self.spent, **more})

    def leakage(self) -> dict[int, float]:
        """In each period from the first that was charged to the last, gaps included."""
        span = range(min(self.spent, default=0), max(self.spent, default=-1) + 1)
        total = Chain.of(self.time).total([float(self.spent.get(n, 0)) for n in span])
        return dict(zip(span, total, strict=True))

    def fits(self) -> bool:
        return max(self.leakage().values(), default=0) <= float(self.cap)

    def peak(self) -> str:
        leakage = self.leakage()
        worst = max(leakage, key=leakage.__getitem__, default=None)
        return "0" if worst is None else f"{leakage[worst]:.6g} in {self.time.label(worst)}"


def cap_of(policy: Policy, time: Time, analyst: str | None) -> Fraction | None:
    """An analyst's cap, or with None that of all together, if there is one."""
    if analyst is None:
        return time.shared_leakage or (policy.budget.epsilon if policy.budget else None)
    # A steward who writes epsilon: 0 means no noised query of any kind.
    budgets = [policy.analysts[analyst].budget, *filter(None, [policy.budget])]
    return time.leakage if all(budget.epsilon for budget in budgets) else Fraction(0)


def read(db: Database, policy: Policy, table: str, analyst: str | None) -> Series | None:
    """The whole history, under today's policy. None where there is no cap.

    Charges are kept by their days, so after an edit of `period` each counts in full in every period that it
    touches. Those of a table that has since lost its name or its `time` count against every table that has one.
    """
    time = policy.tables[table].time
    if time is None or (cap := cap_of(policy, time, analyst)) is None:
        return None
    others = {name for name, entry in policy.tables.items() if entry.time and name != table}
    rows = db.execute(
        "SELECT series, first_day, last_day, epsilon, count(*) FROM period_charges WHERE account = ? "
        "GROUP BY series, first_day, last_day, epsilon",
        (account_name(analyst),),
    )
    spent: dict[int, Fraction] = defaultdict(Fraction)
    for series, first, last, epsilon, times in rows.fetchall():
        if series not in others:
            start, stop = (time.number(date.fromisoformat(day)) for day in (first, last))
            for number in range(start, stop + 1):
                spent[number] += times * Fraction(epsilon)
    return Series(table, time, analyst, cap, dict(spent))


def charge(
    db: Database,
    policy: Policy,
    analyst: str | None,
    entry: int,
    periods: Periods,
    epsilon: Fraction,
) -> None:
    rows = [
        (account_name(analyst), entry, table, *map(str, days), str(CELLS_MOVED * epsilon))
        for table, time, numbers in _timed(policy, periods)
        for days in ((time.first_day(n), time.last_day(n)) for n in numbers)
    ]
    db.executemany("INSERT INTO period_charges VALUES (?, ?, ?, ?, ?, ?)", rows)


def check(standing: Sequence[Series], periods: Periods, epsilon: Fraction) -> None:
    """Raise unless every series has room for this much in each of its periods."""
    for series in standing:
        time = series.time
        if time.end and (last := time.number(time.end)) < periods[series.table][-1]:
            raise BudgetExceeded(
                f"The series of {series.table} closes with {time.label(last)}, and this query reads "
                f"{time.label(periods[series.table][-1])}. Filter on {time.column}. {_ORDINARY}"
            )

    def over(epsilon: Fraction) -> Series | None:
        charged = (series.after(periods[series.table], epsilon) for series in standing)
        return next((series for series in charged if not series.fits()), None)

    if (full := over(epsilon)) is None:
        return
    most = min(epsilon, full.cap / CELLS_MOVED) // MIN_EPSILON
    steps = bisect_left(range(1, most + 1), True, key=lambda n: over(n * MIN_EPSILON) is not None)
    owner = "the cap that all analysts share" if full.analyst is None else f"{full.analyst}'s cap"
    advice = (
        f"The most that still fits is SET epsilon = {float(steps * MIN_EPSILON):.15g}."
        if steps
        else "No epsilon fits these periods; answers already paid for stay free."
    )
    raise BudgetExceeded(
        f"At epsilon {float(epsilon):g}, this head count would take the leakage of {full.table} to "
        f"{full.peak()}, and {owner} is {float(full.cap):g}. {advice} {_ORDINARY}"
    )


def spell(policy: Policy, periods: Periods, epsilon: Fraction) -> str:
    """A charge in words."""
    parts = []
    for table, time, numbers in _timed(policy, periods):
        first, last = time.label(numbers[0]), time.label(numbers[-1])
        where = f"each of {len(numbers):,} {time.period}s from {first} to {last}" if numbers[1:] else first
        parts.append(f"{where} of {table}")
    return f"{CELLS_MOVED} x epsilon {float(epsilon):g} in {', and '.join(parts)}"


def _timed(policy: Policy, periods: Periods) -> Iterator[tuple[str, Time, Sequence[int]]]:
    for table, numbers in periods.items():
        time = policy.tables[table].time
        assert time
        yield table, time, numbers
