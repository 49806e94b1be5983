"""The recount. It trusts nothing that the method did: DuckDB groups the rows as an analyst would."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from privsql.errors import InternalError
from privsql.views.columns.base import known
from privsql.views.criteria import Criteria, is_diverse
from privsql.views.groups import Array


def verify(
    rows: pa.Table, sensitive: Sequence[str], persons: Array, source_persons: Array, criteria: Criteria
) -> int:
    """Check the rows that are about to be stored, and count their classes.

    `persons` says whose each row is, and `source_persons` the same for the rows they were made from.
    Of `criteria` only the figures are read.
    """
    # Columns go by position, so that no name of the steward's reaches the SQL.
    labels = {f"q{i}": column for i, column in enumerate(rows.drop_columns(list(sensitive)).columns)}
    values = {f"s{i}": known(rows[name].combine_chunks()) for i, name in enumerate(sensitive)}
    keys = ", ".join(labels)
    with duckdb.connect(config={"enable_external_access": False, "temp_directory": ""}) as db:
        db.register("released", pa.table({**labels, **values, "person": persons}))
        db.register("source", pa.table({"person": source_persons}))

        def ask(query: str) -> tuple[int, ...]:
            return tuple(db.execute(query).fetchall()[0])

        # list_unique counts as count(DISTINCT) does, without hashing the long labels again for each column.
        counts = "".join(f", list_unique(list({value})) AS {value}" for value in values)
        db.execute(
            f"CREATE TABLE classes AS SELECT {keys}, count(*) AS size, list_unique(list(person)) AS people"
            f"{counts} FROM released GROUP BY {keys}"
        )
        classes, fewest, repeats = ask("SELECT count(*), min(people), max(size - people) FROM classes")
        _require(classes > 0 and fewest >= criteria.k, f"a class has fewer than {criteria.k} people")
        for name, value in zip(sensitive, values, strict=True) if criteria.l > 1 else ():
            diverse = ask(f"SELECT min({value}) FROM classes")[0] >= criteria.l
            if diverse and repeats:
                # For each class, up to l holders of each value: more never help a matching of size l.
                db.execute(
                    f"SELECT list(holders) FROM (SELECT {keys}, list(DISTINCT person)[:$l] AS holders "
                    f"FROM released WHERE {value} IS NOT NULL GROUP BY {keys}, {value}) GROUP BY {keys}",
                    {"l": criteria.l},
                )
                diverse = all(
                    is_diverse(((p, v) for v, people in enumerate(holders) for p in people), criteria.l)
                    for (holders,) in db.fetchall()
                )
            _require(diverse, f"a class has fewer than {criteria.l} values of {name} from different people")
        (lost,) = ask(
            "SELECT count(DISTINCT person) FROM (FROM source EXCEPT ALL SELECT person FROM released)"
        )
        _require(lost <= criteria.allowance, "more people lost a row than `max_suppression` allows")
    return classes


def _require(condition: bool, failure: str) -> None:
    if not condition:
        raise InternalError(
            f"The view failed its recount: {failure}. Nothing was stored. This is a fault in privsql; "
            "please report it."
        )
