"""What the steward does, as opposed to the analyst."""

from collections.abc import Mapping
from contextlib import closing
from os import PathLike

from privsql.budget import Ledger
from privsql.engines.duckdb import DuckDBEngine
from privsql.policy import load_policy
from privsql.views import Published, publish_views


def publish(
    policy: str | PathLike[str],
    table: str | None = None,
    *,
    replace: bool = False,
    tables: Mapping[str, object] | None = None,
) -> list[Published]:
    """Build the policy's views, or one of them. A copy that exists is kept unless `replace` is set."""
    loaded = load_policy(policy)
    with closing(Ledger(loaded)) as ledger, closing(DuckDBEngine(loaded, tables)) as engine:
        copies = publish_views(loaded, engine, table, replace=replace)
        for copy in copies:
            if copy.status != "kept":
                ledger.note(
                    copy.status,
                    detail=f"{copy.table} at k = {copy.k}: {copy.rows:,} rows in {copy.classes:,} classes",
                )
    return copies
