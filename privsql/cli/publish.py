"""`privsql publish`."""

from typing import Annotated

import typer

from privsql.cli.options import Format, FormatOption, PolicyArgument, ViewArgument
from privsql.cli.terminal import progress_bar, say, write

_COLUMNS = (
    *(("table", "VARCHAR"), ("status", "VARCHAR"), ("roles", "VARCHAR"), ("k", "BIGINT")),
    *(("rows", "BIGINT"), ("classes", "BIGINT"), ("suppressed_rows", "BIGINT"), ("loss", "DOUBLE")),
    ("epsilon", "DOUBLE"),
)
_NOTICES = {
    "kept": "A copy that is published already is kept, even if the data has changed. --replace builds anew.",
    "replaced": "Whoever saved the old copy can intersect it with the new one, and learn more than from either. "
    "For perturbed rows, the two epsilons add up.",
}


def publish(
    policy: PolicyArgument,
    table: ViewArgument = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Rebuild published copies. Old and new can be intersected.")
    ] = False,
    format_: FormatOption = Format.table,
) -> None:
    """Build the anonymized and perturbed views, which analysts then query for free."""
    from privsql import steward
    from privsql.cli.formats import listing

    with progress_bar() as progress:
        copies = steward.publish(policy, table, replace=replace, progress=progress)
    rows = [
        (c.table, c.status, ", ".join(c.roles), None, c.rows, None, 0, None, c.epsilon)
        if c.epsilon
        else (
            c.table,
            c.status,
            ", ".join(c.roles),
            c.k,
            c.rows,
            c.classes,
            c.suppressed_rows,
            round(c.loss, 4),
            None,
        )
        for c in copies
    ]
    # A column that suits none of the copies is left out.
    shown = [at for at in range(len(_COLUMNS)) if not rows or any(row[at] is not None for row in rows)]
    write(listing(format_, tuple(_COLUMNS[at] for at in shown), [[row[at] for at in shown] for row in rows]))
    if not copies:
        say("There is nothing to publish: no table has `protection: anonymize` or `perturb`.", "dim")
    for status, notice in _NOTICES.items():
        if any(copy.status == status for copy in copies):
            say(notice, "dim")
