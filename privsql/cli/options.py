"""The arguments that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


PolicyArgument = Annotated[str, typer.Argument(metavar="POLICY", help="The policy file.")]
FormatOption = Annotated[Format, typer.Option("--format", "-f", help="How to write the rows.")]
ViewArgument = Annotated[str | None, typer.Argument(metavar="TABLE", help="Only this table.")]
AnalystOption = Annotated[str, typer.Option("--analyst", "-a", metavar="NAME", help="Whose budget pays.")]
