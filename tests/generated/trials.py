"""Puts generated queries through the checks. Query n is the same in every run, and so are its tables."""

import random
import tempfile
import traceback
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import duckdb

import privsql
from privsql.release import MECHANISMS
from tests.generated.bench import Bench, Breach, Wrong
from tests.generated.queries import make_query
from tests.generated.worlds import make_world

QUERIES_A_WORLD = 20
FLOOR = 0.85
"""The share of each feature's queries that must be answered."""


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    by_feature: dict = field(default_factory=lambda: defaultdict(Counter))
    checked: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)

    def seldom_answered(self):
        """Each feature under the floor, allowing for one refusal that another feature caused."""
        return {
            feature: dict(outcomes)
            for feature, outcomes in self.by_feature.items()
            if feature != "forbidden" and outcomes["answered"] + 1 < FLOOR * outcomes.total()
        }


def run(seeds, report=lambda seed, outcome, detail: None, server=None, audited=lambda seed: True):
    tally = Tally()
    for number, own in groupby(seeds, lambda seed: seed // QUERIES_A_WORLD):
        world = make_world(random.Random(f"world {number}"), ("UINTEGER", "HUGEINT") if server else ())
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(Bench(Path(folder), world.policy, world.script, server)) as bench,
        ):
            for seed in own:
                rng = random.Random(f"query {seed}")
                query = _valid_query(rng, world, bench)
                outcome, detail = _trial(bench, query, rng, tally, world.awkward, audited(seed))
                tally.outcomes[outcome] += 1
                for feature in query.features:
                    tally.by_feature[feature][outcome] += 1
                if outcome in ("wrong", "breach"):
                    tally.faults.append(f"seed {seed}: {detail}\n{query.sql}")
                called_for = outcome == "refused" and "forbidden" in query.features
                report(seed, "forbidden" if called_for else outcome, f"{detail}\n{query.sql}")
    return tally


def _valid_query(rng, world, bench):
    """The first that plain DuckDB can answer."""
    while True:
        query = make_query(rng, world)
        try:
            relation = bench.plain.sql(query.oracle)
            if not world.awkward:
                relation.to_arrow_table()
        except duckdb.Error:
            continue
        return query


def _trial(bench, query, rng, tally, awkward, audited):
    try:
        mechanism = rng.choice(["auto", "auto", "laplace", "staircase"])
        cursor = bench.answer(query.sql, lucky=not query.small_groups, mechanism=mechanism)
        if "forbidden" in query.features:
            raise Breach("it was not refused")
        chosen = query.small_groups and any(release.chooses_groups for release in bench.releases)
        oracle = query.small_groups if chosen else query.oracle
        comparable = not awkward and "ties" not in query.features
        bench.compare(cursor, oracle, ordered=query.ordered, values=comparable)
        tally.checked["rows and types" if comparable else "types alone"] += 1
        if audited:
            tally.checked += bench.audit(query.sql, rng.choice([0.5, 2, 10, 40]), rng.choice(MECHANISMS))
    except privsql.QueryRefused as error:
        return "refused", str(error)
    except Breach as error:
        return "breach", str(error)
    except (Wrong, privsql.Error) as error:
        # The outer query is plain SQL, and may overflow on an extreme key as plain DuckDB would.
        excused = awkward and isinstance(error, privsql.DataError)
        return "refused" if excused else "wrong", f"{type(error).__name__}: {error}"
    except Exception:
        return "wrong", traceback.format_exc(-3)
    return "answered", ""
