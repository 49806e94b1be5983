from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from privsql.views import publish_views
from privsql.views.source import read_source


class Live:
    """An engine that counts as live, serves no rows, and notes the size of each result."""

    live = True

    def __init__(self, engine):
        self.schema, self._engine, self.sent = engine.schema, engine, []

    @contextmanager
    def snapshot(self):
        with self._engine.snapshot() as snapshot:

            def fetch(query):
                self.sent.append((rows := snapshot.fetch(query)).num_rows)
                return rows

            yield SimpleNamespace(fetch=fetch)


def by_person(stage):
    people = {}
    owners = range(stage.people) if stage.persons is None else stage.persons
    for person, row in zip(owners, stage.rows.to_pylist(), strict=True):
        people.setdefault(person, []).append(repr(row))
    return stage.people, Counter(tuple(sorted(rows)) for rows in people.values())


@pytest.mark.parametrize(
    ("unit", "most"), [("row", 30), ("id", 30), ("few", 30 + 40), (["few", "s"], 30 + 40)]
)
def test_a_live_source_sends_combinations_that_give_the_same_people(steward, unit, most):
    ids = np.arange(3000)
    rows = {
        "id": ids,
        "few": np.where(ids < 40, ids % 4, ids),
        "age": [None if n % 5 == 0 else n % 5 for n in ids.tolist()],
        "c0": [f"town {n % 3}" for n in ids],
        "s": ids % 2,
    }
    steward.define(rows, ["age", "c0"], ["s"] * (unit != ["few", "s"]), k=5, unit=unit)
    with steward.engine() as engine:
        live = Live(engine)
        assert by_person(read_source(steward.policy, live, "t")) == by_person(
            read_source(steward.policy, engine, "t")
        )
        assert publish_views(steward.policy, live)[0].rows == 3000
    assert len(live.sent) == 2
    assert max(live.sent) <= most
