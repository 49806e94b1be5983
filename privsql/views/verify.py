"""The recount. It trusts nothing that the method did: DuckDB groups the rows as an analyst would."""

from collections.abc import Sequence

import duckdb
import numpy as np
import pyarrow as pa

from privsql.errors import InternalError
from privsql.views.columns.base import known
from privsql.views.coverage import Covers
from privsql.views.criteria import Criteria, Sensitive, is_diverse
from privsql.views.diversity import Tally
from privsql.views.groups import Array


def verify(
    rows: pa.Table,
    sensitive: Sequence[str],
    persons: Array,
    source_persons: Array,
    criteria: Criteria,
    matched: Array,
) -> int:
    """Check the rows that are about to be stored, and count their classes.

    `persons` says whose each row is, and `source_persons` the same for the rows they were made from.
    The rows that `matched` marks have passed `verify_matchings`, and need no class. Of `criteria` only the
    figures are read.
    """
    # Columns go by position, so that no name of the steward's reaches the SQL.
    labels = {f"q{i}": column for i, column in enumerate(rows.drop_columns(list(sensitive)).columns)}
    values = {f"s{i}": known(rows[name].combine_chunks()) for i, name in enumerate(sensitive)}
    keys = ", ".join(labels)
    with duckdb.connect(config={"enable_external_access": False, "temp_directory": ""}) as db:
        db.register("released", pa.table({**labels, **values, "person": persons, "matched": matched}))

        def ask(query: str) -> tuple[int, ...]:
            return tuple(db.execute(query).fetchall()[0])

        # list_unique counts as count(DISTINCT) does, without hashing the long labels again for each column.
        counts = "".join(f", list_unique(list({value})) AS {value}" for value in values)
        db.execute(
            f"CREATE TABLE classes AS SELECT {keys}, count(*) AS size, list_unique(list(person)) AS people"
            f"{counts}, bool_and(matched) AS matched FROM released GROUP BY {keys}"
        )
        classes, fewest, repeats = ask(
            "SELECT count(*), min(people) FILTER (NOT matched), max(size - people) FROM classes"
        )
        _require(
            classes > 0 and (fewest is None or fewest >= criteria.k),
            f"a class has fewer than {criteria.k} people",
        )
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
        for column in criteria.sensitive if criteria.monotone is not criteria else ():
            value = f"s{sensitive.index(column.name)}"
            found = db.execute(
                f"SELECT dense_rank() OVER (ORDER BY {keys}) - 1 AS owner, CASE WHEN {value} IS NULL THEN -1 "
                f"ELSE dense_rank() OVER (ORDER BY {value} NULLS LAST) - 1 END AS value, count(*) AS n "
                f"FROM released GROUP BY {keys}, {value} ORDER BY owner, value"
            ).fetchnumpy()
            counted = Tally(classes, *(np.asarray(found[name]) for name in ("owner", "value", "n")))
            whole = Sensitive(column.name, np.repeat(counted.values, counted.counts), column.ordered)
            varied = criteria.is_varied(counted, whole, rounding=1e-9).all()
            _require(bool(varied), f"a class's values of {column.name} are too uneven")
    before = np.bincount(source_persons)
    lost = int(np.count_nonzero(np.bincount(persons, minlength=len(before)) < before))
    _require(lost <= criteria.allowance, "more people lost a row than `max_suppression` allows")
    return classes


def verify_matchings(covers: Covers, origin: Array, crowds: Array, persons: Array) -> None:
    """Check labels that form no classes. Label i was given to row origin[i], one of the k in crowds[i].

    That each label covers k people is not enough, since elimination may still leave a row one label. So each
    row must also be in k crowds. The pairs then fall into k disjoint perfect matchings (König's theorem), and
    none of them can be ruled out.
    """
    count, k = crowds.shape
    _require(bool(np.diff(np.sort(persons[crowds])).all()), f"a label stands for fewer than {k} people")
    _require(
        bool((crowds == origin[:, None]).any(axis=1).all()), "a row has a label that is not one of its own"
    )
    regular = np.array_equal(np.sort(crowds, axis=None), np.repeat(np.unique(origin), k))
    _require(regular, f"a row could have fewer than {k} labels")
    _require(
        all(covers(np.arange(count), rows).all() for rows in crowds.T), "a label does not cover its rows"
    )


def _require(condition: bool, failure: str) -> None:
    if not condition:
        raise InternalError(
            f"The view failed its recount: {failure}. Nothing was stored. This is a fault in privsql; "
            "please report it."
        )
