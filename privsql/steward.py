"""What the steward does, as opposed to the analyst."""

from collections.abc import Mapping
from contextlib import closing
from os import PathLike

from privsql.assess import Report
from privsql.budget import Ledger
from privsql.engines.opening import open_engine
from privsql.policy import load_policy
from privsql.views import Progress, Published, publish_views, silent
from privsql.views.publish import view_names


def publish(
    policy: str | PathLike[str],
    table: str | None = None,
    *,
    replace: bool = False,
    tables: Mapping[str, object] | None = None,
    progress: Progress = silent,
) -> list[Published]:
    """Build the policy's views, or one of them. A copy that exists is kept unless `replace` is set."""
    loaded = load_policy(policy)
    with closing(Ledger(loaded)) as ledger, closing(open_engine(loaded, tables)) as engine:
        copies = publish_views(loaded, engine, table, replace=replace, progress=progress)
        for copy in copies:
            if copy.status != "kept":
                detail = f"k = {copy.k}: {copy.rows:,} rows in {copy.classes:,} classes"
                if copy.epsilon:
                    detail = f"epsilon = {copy.epsilon:g}: {copy.rows:,} perturbed rows"
                ledger.note(copy.status, detail=f"{copy.table} at {detail}")
    return copies


def assessment(
    policy: str | PathLike[str],
    table: str | None = None,
    *,
    role: str | None = None,
    compare: bool = False,
    tables: Mapping[str, object] | None = None,
    progress: Progress = silent,
) -> list[Report]:
    """The risk and utility of each view, measured on a trial copy. Nothing is published."""
    # Imported here, so that keeping a published copy does not wait for the methods to load.
    from privsql.assess.perturbed import make_draw
    from privsql.assess.sections import assess, assess_perturbed
    from privsql.assess.trial import make_trial

    loaded = load_policy(policy)
    return [
        assess_perturbed(make_draw(loaded, name, role, tables or {}, progress), compare=compare)
        if loaded.tables[name].protection == "perturb"
        else assess(make_trial(loaded, name, role, tables or {}, progress), compare=compare)
        for name in view_names(loaded, table)
    ]
