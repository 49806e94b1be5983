"""A table's `time` block, its rules, and the calendar of its periods."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from privsql.policy import scalars
from privsql.policy.base import Exact, Model, Text
from privsql.policy.faults import Fault, under

if TYPE_CHECKING:
    from privsql.policy.model import Table

Period = Literal["day", "week", "month", "quarter", "year"]
Matrix = tuple[tuple[float, ...], ...]

ABSENT = "absent"
"""The state of a person who has no row in a period."""
MAX_STATES = 200
MAX_DAYS = 40_000

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MADE_OF = {"quarter": ("month",), "year": ("month", "quarter")}
_ROW_SUM_TOLERANCE = 0.011


def _states(given: object) -> tuple[str, ...]:
    """As text, since `absent` stands beside values of any type."""
    if not isinstance(given, list | tuple):
        raise ValueError("expected a list, such as [present, absent].")
    found = map(scalars.value, given)
    return scalars.texts([str(item).lower() if isinstance(item, bool) else str(item) for item in found])


def _matrix(given: object) -> Matrix:
    if not isinstance(given, list | tuple) or not all(isinstance(row, list | tuple) for row in given):
        raise ValueError("expected a list of rows, such as [[0.8, 0.2], [0.1, 0.9]].")
    rows = [[float(scalars.number(cell)) for cell in row] for row in given]
    for n, row in enumerate(rows, 1):
        if min(row, default=0) < 0 or abs(sum(row) - 1) > _ROW_SUM_TOLERANCE:
            raise ValueError(f"row {n} holds probabilities, so none is negative and they add up to 1.")
    return tuple(tuple(cell / sum(row) for cell in row) for row in rows)


def _day(given: object) -> date:
    found = scalars.moment(given) if isinstance(given, str) and given[:4].isdigit() else given
    if not isinstance(found, date):
        raise ValueError(f"expected a date such as 2030-12-31, not {scalars.show(given)}.")
    return day_of(found)


class Time(Model):
    column: Text
    period: Period
    leakage: Exact
    shared_leakage: Exact | None = None
    state: Text | None = None
    states: Annotated[tuple[str | int | bool, ...], BeforeValidator(_states)] = ("present", ABSENT)
    backward: Annotated[Matrix, BeforeValidator(_matrix)] | None = None
    forward: Annotated[Matrix, BeforeValidator(_matrix)] | None = None
    end: Annotated[date, BeforeValidator(_day)] | None = None

    @property
    def present(self) -> list[str]:
        """The states of a person who has a row."""
        return [str(state) for state in self.states if state != ABSENT]

    def number(self, day: date) -> int:
        """That of the period which holds the day. Weeks start on Monday."""
        if self.period in _MONTHS:
            return (12 * day.year + day.month - 1) // _MONTHS[self.period]
        return (day.toordinal() - 1) // (7 if self.period == "week" else 1)

    def first_day(self, number: int) -> date:
        if self.period in _MONTHS:
            year, month = divmod(number * _MONTHS[self.period], 12)
            return date(year, month + 1, 1)
        return date.fromordinal(1 + number * (7 if self.period == "week" else 1))

    def last_day(self, number: int) -> date:
        return self.first_day(number + 1) - timedelta(days=1)

    def label(self, number: int) -> str:
        day = self.first_day(number)
        if self.period == "quarter":
            return f"{day.year}-Q{number % 4 + 1}"
        return day.isoformat()[: {"year": 4, "month": 7}.get(self.period)]


def day_of(moment: date) -> date:
    return moment.date() if isinstance(moment, datetime) else moment


def days(table: Table) -> tuple[date, date]:
    """The first and the last day that a row of a table with `time` can have."""
    assert table.time
    low, high = table.column(table.time.column).bounds or (None, None)
    assert isinstance(low, date) and isinstance(high, date)
    return day_of(low), day_of(high)


def time_faults(table: Table) -> Iterator[Fault]:
    """Each at its place within the table's entry."""
    if time := table.time:
        yield from under(("time",), _table(table, time))
        yield from under(("time",), _columns(table, time))
        yield from under(("time",), _chain(time))


def _table(table: Table, time: Time) -> Iterator[Fault]:
    if table.protection != "noise":
        yield (), "this needs `protection: noise`. Remove it, or change the protection."
    if table.unit == "row":
        yield (
            (),
            "with `unit: row` nobody can be followed through time. Name the person's column as the unit.",
        )
    if table.min_group_size > 1:
        yield (), "counts by period show every group, however small. Remove this, or `min_group_size`."
    for key, cap in (("leakage", time.leakage), ("shared_leakage", time.shared_leakage)):
        if cap is not None and not 0 < cap <= 10**18:
            yield (key,), "this is a cap on epsilon, so above 0 and at most 1e18. 1 is usual."


def _columns(table: Table, time: Time) -> Iterator[Fault]:
    for key, name in (("column", time.column), ("state", time.state)):
        if name and table.column(name).hidden:
            yield (key,), f"`{name}` is hidden, so nothing could be counted by it. Show it, or remove `time`."
        elif name and table.unit != "row" and name in table.unit:
            yield (key,), f"`{name}` is part of the unit, so a person would never change it. Name another."
    if time.state == time.column:
        yield ("state",), "this is the column of dates. Name the one that holds the state, or remove this."
    yield from _moved_rows(table, time)
    bounds = table.column(time.column).bounds
    if not (bounds and isinstance(bounds[0], date)):
        yield (
            ("column",),
            "the periods must be public, so this column needs bounds. They may reach into the future: "
            f"columns: {{{time.column}: {{bounds: [2024-01-01, 2040-12-31]}}}}",
        )
        return
    first, last = days(table)
    if (last - first).days > MAX_DAYS or not 1000 <= first.year <= 8000:
        yield ("column",), "its bounds may span about 100 years, after the year 1000. Narrow them."
    elif time.end and not first <= time.end <= last:
        yield ("end",), f"this must lie within the bounds of `{time.column}`, {first} to {last}."


def _moved_rows(table: Table, time: Time) -> Iterator[Fault]:
    """A row that is served in another period than its own would be read there, with its own not charged."""
    column = table.column(time.column)
    unit = column.generalize and column.generalize.date
    if unit and unit not in ("hour", "day", time.period, *_MADE_OF.get(time.period, ())):
        yield (
            ("period",),
            f"`{time.column}` is generalized to the {unit}, which would move rows into another {time.period}. "
            f"Use `period: {unit}`, or generalize to the {time.period}.",
        )
    if column.clamp or column.other is not None:
        key = "clamp" if column.clamp else "other"
        yield (
            ("column",),
            f"`{key}` would move rows of `{time.column}` into another {time.period}. Remove it, and widen the bounds.",
        )


def _chain(time: Time) -> Iterator[Fault]:
    size = len(time.states)
    if ABSENT not in time.states or not 2 <= size <= MAX_STATES:
        yield ("states",), f"list 2 to {MAX_STATES} states, with `absent` for a period without a row."
    elif time.state and "states" not in time.model_fields_set:
        yield ("state",), "add `states`, with each of this column's values and `absent`."
    elif not time.state and size != 2:
        yield ("states",), "with no `state` column there are two: [present, absent]. Add `state: COLUMN`."
    for key, matrix in (("backward", time.backward), ("forward", time.forward)):
        if matrix is not None and {len(matrix), *map(len, matrix)} != {size}:
            yield (key,), f"expected {size} rows of {size} probabilities, in the order of `states`."
