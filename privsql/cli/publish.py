"""`privsql publish`."""

from typing import Annotated

import typer

from privsql.cli.options import Format, FormatOption, PolicyArgument
from privsql.cli.terminal import say, write

_COLUMNS = (
    *(("table", "VARCHAR"), ("status", "VARCHAR"), ("roles", "VARCHAR"), ("k", "BIGINT")),
    *(("rows", "BIGINT"), ("classes", "BIGINT"), ("suppressed_rows", "BIGINT"), ("loss", "DOUBLE")),
)
_NOTICES = {
    "kept": "A copy that is published already is kept, even if the data has changed. --replace builds anew.",
    "replaced": "Whoever saved the old copy can intersect it with the new one, and learn more than from either.",
}


def publish(
    policy: PolicyArgument,
    table: Annotated[str | None, typer.Argument(metavar="TABLE", help="Only this table.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Rebuild published copies. Old and new can be intersected.")
    ] = False,
    format_: FormatOption = Format.table,
) -> None:
    """Build the anonymized views, which analysts then query for free."""
    from privsql import steward
    from privsql.cli.formats import listing

    copies = steward.publish(policy, table, replace=replace)
    rows = [
        (c.table, c.status, ", ".join(c.roles), c.k, c.rows, c.classes, c.suppressed_rows, round(c.loss, 4))
        for c in copies
    ]
    write(listing(format_, _COLUMNS, rows))
    if not copies:
        say("There is nothing to publish: no table has `protection: anonymize`.", "dim")
    for status, notice in _NOTICES.items():
        if any(copy.status == status for copy in copies):
            say(notice, "dim")
