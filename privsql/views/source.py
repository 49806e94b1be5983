"""Reads the rows that a view is made from."""

import numpy as np
from sqlglot import exp

from privsql.engines.protocol import PERSON, Engine
from privsql.engines.templates import fill
from privsql.policy.model import Policy
from privsql.trees import column, named, select, to_sql
from privsql.trees import table as table_named
from privsql.views.anonymize import Stage, shuffle, source_stage
from privsql.views.groups import dense

# k counts people, so the rows of a person who has several must stay recognizable. 0 is anybody with one.
_OWNER = "CASE WHEN count(*) OVER (PARTITION BY $id) > 1 THEN dense_rank() OVER (ORDER BY $id) ELSE 0 END"


def read_source(policy: Policy, engine: Engine, table: str) -> Stage:
    """A live database sends each combination of the shown values once, with its count, in one statement."""
    has_owners = policy.tables[table].unit != "row"
    if not engine.live:
        rows = engine.read(table)
        return source_stage(rows) if has_owners else Stage(rows.drop_columns(PERSON), None, rows.num_rows)
    names = list(engine.schema(table))
    items = [named(column(name), f"c{at}") for at, name in enumerate(names)]
    if has_owners:
        items.append(named(fill(_OWNER, id=column(PERSON)), "owner"))
    keys = [item.alias for item in items]
    grouped = select([*map(column, keys), exp.Count(this=exp.Star())], select(items, table_named(table)))
    with engine.snapshot() as snapshot:
        found = snapshot.fetch(to_sql(grouped.group_by(*map(column, keys))))
    # Shuffled, so that no method can cut along the order of the combinations.
    places = np.repeat(np.arange(found.num_rows), found.columns[-1].to_numpy())
    places = places[shuffle(len(places))]
    rows = found.select(range(len(names))).rename_columns(names).take(places)
    if not (has_owners and (owners := found.columns[-2].to_numpy()[places]).any()):
        return Stage(rows, None, len(places))
    persons = dense(np.where(owners, owners, owners.max() + 1 + np.arange(len(places))))
    return Stage(rows, persons, int(persons.max()) + 1)
