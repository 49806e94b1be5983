"""`privsql temporal`. Unless it is asked to estimate, it never opens the data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from privsql.cli.options import Format, FormatOption, PolicyArgument
from privsql.cli.terminal import say, tidy_on_interrupt, write
from privsql.errors import ProgrammingError

if TYPE_CHECKING:
    from privsql.budget.periods import Series
    from privsql.policy import Policy

_BARS = 24
_WIDTH = 40
_COLUMNS = (("period", "VARCHAR"), ("charged", "DOUBLE"), ("leakage", "DOUBLE"))


def temporal(
    policy: PolicyArgument,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A table with `time`.")],
    epsilon: Annotated[
        float | None,
        typer.Option(
            "--epsilon", "-e", metavar="E", min=0.001, max=1e12, help="Plot one count a period at this."
        ),
    ] = None,
    analyst: Annotated[
        str | None, typer.Option("--analyst", "-a", metavar="NAME", help="Plot what this analyst has spent.")
    ] = None,
    estimate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Estimate the matrices from a file with the table's columns."),
    ] = None,
    format_: FormatOption = Format.table,
) -> None:
    """Plot a table's leakage over time, and recommend the epsilon of a count each period."""
    from privsql.budget import Ledger
    from privsql.cli.formats import listing
    from privsql.gateway import check_analyst
    from privsql.policy import load_policy
    from privsql.temporal.advice import advice, planned

    if sum(option is not None for option in (epsilon, analyst, estimate)) > 1:
        raise typer.BadParameter("give only one of --epsilon, --analyst and --estimate.")
    if epsilon is not None and math.isnan(epsilon):
        raise typer.BadParameter("expected a number.", param_hint="--epsilon")
    loaded = load_policy(policy)
    _check_table(loaded, table)
    if estimate:
        _estimate(loaded, table, estimate)
        return
    tried = None if epsilon is None else Fraction(str(epsilon))
    if analyst is None:
        series, title = planned(loaded, table, tried)
    else:
        check_analyst(loaded, analyst)
        with closing(Ledger(loaded)) as ledger:
            (series,) = ledger.series([table], analyst)
        title = f"Leakage from {analyst}'s counts so far" + ": none" * (not series.spent)
    if format_ == Format.table:
        say(title, "bold", stderr=False)
        write(_plot(series))
    else:
        leakage = series.leakage().items()
        rows = [[series.time.label(n), float(series.spent.get(n, 0)), value] for n, value in leakage]
        write(listing(format_, _COLUMNS, rows))
    for line in advice(loaded, table, tried):
        say(line, stderr=format_ != Format.table)


def _check_table(policy: Policy, table: str) -> None:
    from privsql.policy.faults import suggest

    timed = [name for name, entry in policy.tables.items() if entry.time]
    if table in policy.tables and table not in timed:
        raise ProgrammingError(
            f"{table} has no `time` in the policy. Add one: time: {{column: day, period: month, leakage: 1}}"
        )
    if table not in timed:
        raise ProgrammingError(
            f"There is no table {table[:100]}. {suggest(table, timed, 'tables with `time`')}"
        )


def _plot(series: Series) -> Iterator[str]:
    """A bar for each period or, where they are many, for the worst of each run of them."""
    points = list(series.leakage().items())
    run = math.ceil(len(points) / _BARS) or 1
    top = max([float(series.cap), *(value for _, value in points)]) or 1
    cap = round(_WIDTH * float(series.cap) / top)
    for start in range(0, len(points), run):
        number, value = max(points[start : start + run], key=lambda point: point[1])
        bar = ("█" * round(_WIDTH * value / top)).ljust(_WIDTH)
        yield f"{series.time.label(number)}  {bar[:cap]}|{bar[cap:]}  {value:.4f}"
    if points:
        yield f"{' ' * (len(series.time.label(points[0][0])) + 2 + cap)}^ the cap, {float(series.cap):g}"


def _estimate(policy: Policy, table: str, file: Path) -> None:
    from privsql.temporal.estimate import estimate_chain

    with tidy_on_interrupt():
        found = estimate_chain(policy, table, file)
    write(f"{key}: {[list(row) for row in matrix]}" for key, matrix in found.matrices.items())
    say(f"From {found.people:,} people over {found.periods:,} periods. Put these lines under `time`.")
    say(
        "The policy is public, and these figures are exact. If the file holds the protected people, they are "
        "themselves a disclosure that no budget covers. Prefer other people's data, or round them coarsely.",
        "yellow",
    )
