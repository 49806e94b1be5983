"""`privsql init`."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from privsql.cli.terminal import printable, say, tidy_on_interrupt
from privsql.errors import OperationalError


def init(
    data: Annotated[
        list[str],
        typer.Argument(
            metavar="DATA...",
            help="Files, folders, patterns, a DuckDB database, postgresql://... or sc://...",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="POLICY", help="The file to write.")
    ] = Path("policy.yaml"),
    unit: Annotated[
        list[str] | None,
        typer.Option("--unit", "-u", metavar="[TABLE.]COLUMN", help="What says whose row it is, or `row`."),
    ] = None,
    public: Annotated[
        list[str] | None, typer.Option(metavar="TABLES", help="Tables that anybody may read: a,b,c.")
    ] = None,
    analyst: Annotated[
        list[str] | None, typer.Option("--analyst", "-a", metavar="NAME", help="Who may ask.")
    ] = None,
    values: Annotated[
        bool, typer.Option("--values", help="List common labels from the data. Analysts will see them.")
    ] = False,
    bounds: Annotated[
        bool, typer.Option("--bounds", help="Take round bounds from the data. Analysts will see them.")
    ] = False,
    csv: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A `csv` setting, such as encoding=cp1252.")
    ] = None,
    type_: Annotated[
        list[str] | None, typer.Option("--type", metavar="[TABLE.]COLUMN=TYPE", help="A column's type.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet.")] = None,
) -> None:
    """Draft a commented policy for your data, with each guess marked for review."""
    from privsql.drafting.draft import SOURCE_VARIABLE, Wishes, draft_policy, has_secret
    from privsql.drafting.write import MARK

    if os.path.lexists(output):
        raise OperationalError(f"{output} exists, and init overwrites nothing. Name another file with -o.")
    if not output.parent.is_dir():
        raise OperationalError(f"There is no folder {output.parent}. Make it, or name another file with -o.")
    wishes = Wishes(
        units=unit or (),
        public=[name.strip() for names in public or () for name in names.split(",")],
        analysts=analyst or Wishes.analysts,
        csv={key: _setting(key, text) for key, text in _pairs(csv, "--csv").items()},
        types=_pairs(type_, "--type"),
        sheet=sheet,
        values=values,
        bounds=bounds,
    )
    with tidy_on_interrupt():
        draft = draft_policy(data, output, wishes, _ask if sys.stdin and sys.stdin.isatty() else None)
    with output.open("x", encoding="utf-8") as file:
        file.write(draft.text)

    say("\n".join(draft.summary), stderr=False, wrap=False)
    guesses = draft.text.count(f"# {MARK}:")
    say(f"\nWrote {output}. Read each line marked {MARK} ({guesses} in all), and then:", stderr=False)
    policy, name = shlex.quote(str(output)), shlex.quote(wishes.analysts[0])
    sql = shlex.quote(draft.example) if '"' in draft.example else f'"{draft.example}"'
    if has_secret(data[0]):
        say(f"  export {SOURCE_VARIABLE}=THE_ADDRESS_THAT_YOU_GAVE", "cyan", stderr=False, wrap=False)
    for command in (f"check {policy}", f"query {policy} --analyst {name} {sql}"):
        say(f"  privsql {command}", "cyan", stderr=False, wrap=False)


def _ask(question: str) -> str:
    return str(typer.prompt(printable(question, keep="\n"), err=True))


def _pairs(given: list[str] | None, option: str) -> dict[str, str]:
    if odd := [pair for pair in given or () if "=" not in pair]:
        raise typer.BadParameter(f"expected a name, = and a value, not {odd[0]!r}.", param_hint=option)
    return dict(pair.split("=", 1) for pair in given or ())


def _setting(key: str, text: str) -> Any:
    if key in ("names", "nulls"):
        return [item.strip() for item in text.split(",") if item.strip()]
    if key == "skip" and re.fullmatch("[0-9]+", text):
        return int(text)
    words: dict[str, Any] = {"true": True, "false": False, "tab": "\t", "\\t": "\t"}
    return words.get(text, text)
