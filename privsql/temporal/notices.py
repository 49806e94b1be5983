"""What an analyst is told of their leakage. It all comes from the policy and their own charges."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from privsql.budget.periods import Periods, Series
from privsql.policy.time import Time
from privsql.temporal.advice import for_ever

LEAKAGE = (
    *(("table_name", "VARCHAR"), ("period", "VARCHAR")),
    *(("charged", "DOUBLE"), ("leakage", "DOUBLE"), ("cap", "DOUBLE")),
)


def _sustainable(time: Time, cap: Fraction) -> str:
    epsilon = for_ever(time, cap)
    if not epsilon:
        return f"No epsilon allows one count a {time.period} for ever"
    return f"One count a {time.period} can go on for ever at epsilon {float(epsilon):g}"


def standing(series: Series) -> str:
    return (
        f"The highest leakage of {series.table} is {series.peak()}, against a cap of {float(series.cap):g}. "
        f"{_sustainable(series.time, series.cap)}."
    )


def beside_budget(series: Series) -> str:
    return (
        f"Head counts of {series.table} by {series.time.period} are charged under the temporal guarantee, apart "
        f"from this budget. {standing(series)} SHOW LEAKAGE lists the periods."
    )


def explain_guarantee(timed: Sequence[Series], read: Periods, epsilon: Fraction) -> Iterator[tuple[str, str]]:
    """Which guarantee a query on these tables falls under. `read` is empty for the ordinary one."""
    if not read:
        time = timed[0].time
        yield (
            "guarantee",
            f"whole person, on the ordinary budget. The temporal one takes only count(DISTINCT unit) of "
            f"{timed[0].table} alone, with each group inside one {time.period}, and with filters and groups that "
            f"use nothing but whole {time.period}s{f' and {time.state}' if time.state else ''}",
        )
        return
    yield "guarantee", "temporal: a person's state in any one period. The ordinary budget is not charged"
    for series in timed:
        yield (
            "leakage",
            f"{series.table}: at most {series.peak()} now, and {series.after(read[series.table], epsilon).peak()} "
            f"after a fresh answer, against a cap of {float(series.cap):g}",
        )


def leakage_rows(timed: Sequence[Series]) -> list[list[object]]:
    return [
        [series.table, series.time.label(n), float(series.spent.get(n, 0)), leakage, float(series.cap)]
        for series in timed
        for n, leakage in series.leakage().items()
    ]
