"""`privsql assess`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from privsql.cli.options import Format, PolicyArgument, ViewArgument
from privsql.cli.terminal import progress_bar, say, tidy_on_interrupt, write
from privsql.errors import OperationalError

if TYPE_CHECKING:
    from privsql.assess import Report


class Summary(StrEnum):
    table = "table"
    json = "json"


def _page(path: Path | None) -> Path | None:
    """Checked before the work, and so that a slip cannot overwrite the data or the policy."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("the page's name must end in .html. For JSON, use --format json.")
    if path and not path.parent.is_dir():
        raise typer.BadParameter("its folder does not exist. Make it, or choose another.")
    return path


def assess(
    policy: PolicyArgument,
    table: ViewArgument = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE.html", callback=_page, help="Also write a page with plots."
        ),
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Run every method and transform, and attack them.")
    ] = False,
    role: Annotated[
        str | None, typer.Option("--role", metavar="ROLE", help="This role's copy, in place of the finest.")
    ] = None,
    format_: Annotated[
        Summary, typer.Option("--format", "-f", help="How to write the figures.")
    ] = Summary.table,
) -> None:
    """Measure what the views risk and what they are good for. Publishes nothing."""
    from privsql import steward
    from privsql.assess import to_json
    from privsql.assess.page import to_html

    with tidy_on_interrupt(), progress_bar() as progress:
        reports = steward.assessment(policy, table, role=role, compare=compare, progress=progress)
    if format_ == Summary.json:
        write([to_json(reports)])
    else:
        for report in reports:
            _summarize(report)
    if not reports:
        say("There is nothing to assess: no table has `protection: anonymize` or `perturb`.", "dim")
    elif output:
        try:
            with open(
                output, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.write(to_html(reports))
        except OSError as error:
            raise OperationalError(
                f"{output} cannot be written: {error.strerror}. Choose another place."
            ) from None
        say(f"Wrote {output}. Its figures are exact, so keep it from analysts.", "dim")


def _summarize(report: "Report") -> None:
    from privsql.cli.formats import listing

    say(f"{report.table}: {report.settings}", "bold", stderr=False)
    for heading, sections in report.parts.items():
        say(f"\n{heading}", "bold", stderr=False)
        for section in sections:
            facts = [f"{figure.label.lower()} {figure}" for figure in section.figures.values()]
            for plot in () if facts or section.listing else section.plots:
                points = zip(plot.labels, *plot.series.values(), strict=True)
                facts.append(f"{plot.title.lower()} ({', '.join(f'{p[0]}: {p[-1]:.1%}' for p in points)})")
            line = f"{'!' if section.warning else ' '} {section.title}: {'; '.join(facts) or section.text}"
            say(line, "yellow" if section.warning else "", stderr=False)
            if section.listing and (heading == "Choices" or not section.figures):
                columns = tuple((name, "VARCHAR") for name in section.listing.columns)
                write(f"    {row}" for row in listing(Format.table, columns, section.listing.texts()))
    say(f"\n{report.verdict}", "bold", stderr=False)
    for section in report.warnings:
        say(f"! {section.title}: {section.warning}", "yellow", stderr=False)
