"""Runs the whole product on tables that differ by one person, and looks for any outcome that tells them apart."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import beta
from sqlglot import exp

import privsql
from privsql.plan import guard
from privsql.release import noise
from privsql.trees import cast
from tests.support import connect, no_clipping, spent

EPSILON = 1
DELTA = 1e-9
FALSE_ALARM = 1e-8
"""For each probability bound. An audit uses a few hundred."""

TABLES = """
    people: {protection: noise, key: id, unit: id, columns: {city: {values: [a, b, empty]}}},
    visits: {protection: noise, unit: person, columns: {person: {references: people}, dept: {values: [x, y, z]}}},
    guarded: {protection: noise, unit: id, min_group_size: 20}"""


def tables(with_target):
    """300 ordinary people and, perhaps, one who is extreme in every way."""
    people = [
        {"id": n, "city": "ab"[n % 2], "town": f"t{n % 3}", "income": 10.0 + n % 7, "code": str(n)}
        for n in range(1, 301)
    ]
    visits = [{"person": 1 + n % 300, "dept": "xy"[n % 2], "cost": 5 + n % 4} for n in range(900)]
    guarded = [{"id": n, "team": "large" if n > 19 else "edge"} for n in range(1, 301)]
    if with_target:
        people.append({"id": 0, "city": "empty", "town": "own", "income": 1e12, "code": "secret"})
        visits += [{"person": 0, "dept": "xyz"[n % 3], "cost": 10**9} for n in range(500)]
        guarded.append({"id": 0, "team": "edge"})
    return {
        name: pa.Table.from_pylist(rows)
        for name, rows in zip(("people", "visits", "guarded"), (people, visits, guarded), strict=True)
    }


def observe(connection, sql):
    """All that the analyst sees of one run: facts that either hold or not, and numbers."""
    before = spent(connection)
    facts, numbers = set(), {}
    try:
        cursor = connection.execute(sql)
    except privsql.Error as error:
        facts.add(("error", type(error), str(error)))
    else:
        rows = cursor.fetchall()
        keys = [tuple(value for value in row if isinstance(value, str)) for row in rows]
        facts |= {("types", tuple(cursor.description)), ("order", tuple(keys))}
        facts |= {("notice", notice) for notice in cursor.notices[:-1]}
        for key, row in zip(keys, rows, strict=True):
            facts |= {("cell", key, n, value is None) for n, value in enumerate(row)}
            numbers |= {(key, n): float(v) for n, v in enumerate(row) if isinstance(v, int | float | Decimal)}
    return facts | {("cost", round(spent(connection) - before, 6))}, numbers


def audit(folder, sql, runs, mechanism="auto"):
    """The events whose frequencies on the two tables are further apart than (EPSILON, DELTA) allows."""
    sides = []
    for with_target in (False, True):
        (side := folder / str(with_target)).mkdir()
        analysts = "ann: {budget: {epsilon: 1.0e+6, delta: 0.001}, delta: 1.0e-9}"
        with connect(side, TABLES, tables(with_target), EPSILON, analysts=analysts) as connection:
            connection.execute("SET reuse = off")
            connection.execute(f"SET mechanism = {mechanism}")
            sides.append([observe(connection, sql) for _ in range(runs)])

    counts = [Counter(fact for facts, _ in side for fact in facts) for side in sides]
    for cell in {cell for side in sides for _, numbers in side for cell in numbers}:
        seen = [np.array([numbers[cell] for _, numbers in side if cell in numbers]) for side in sides]
        for cut in set(np.quantile(np.concatenate(seen), np.linspace(0.05, 0.95, 19), method="lower")):
            for count, values in zip(counts, seen, strict=True):
                count["above", cell, cut] = int((values > cut).sum())

    def too_far(often, seldom):
        at_least = beta.ppf(FALSE_ALARM, often, runs - often + 1) if often else 0
        at_most = beta.isf(FALSE_ALARM, seldom + 1, runs - seldom) if seldom < runs else 1
        return at_least > np.exp(EPSILON) * at_most + DELTA

    return [
        event
        for event in counts[0].keys() | counts[1].keys()
        for a, b in [(counts[0][event], counts[1][event]), (counts[1][event], counts[0][event])]
        if too_far(a, b) or too_far(runs - a, runs - b)
    ]


COUNT = "SELECT count(*) FROM people"
SUM = "SELECT sum(cost) FROM visits"
CAST = "SELECT count(*) FROM people WHERE CAST(code AS INTEGER) > 0"


def test_a_count_is_as_noisy_as_it_must_be(tmp_path):
    assert audit(tmp_path, COUNT, 1200) == []


@pytest.mark.parametrize(
    ("sql", "mechanism"),
    [
        (SUM, "auto"),
        (CAST, "auto"),
        ("SELECT city, avg(income), margin(avg(income)) FROM people GROUP BY 1", "auto"),
        ("SELECT town, count(*) FROM people GROUP BY 1", "auto"),
        ("SELECT team, count(*) FROM guarded GROUP BY 1", "auto"),
        ("SELECT dept, count(*), sum(cost) FROM visits GROUP BY 1", "staircase"),
        ("SELECT dept, sum(cost) FROM visits JOIN people ON person = id GROUP BY 1", "gaussian"),
        ("SELECT max(income) FROM people", "auto"),
        ("SELECT median(cost) FROM visits", "auto"),
        ("SELECT stddev(income) FROM people", "auto"),
        ("SELECT count(DISTINCT person * 1000 + cost) FROM visits", "auto"),
        ("SELECT count(*) FROM people WHERE income > (SELECT avg(income) FROM people)", "auto"),
        # Statistics let the optimizer drop the cast for everybody, unless one person's income is extreme.
        ("SELECT count(income > 1e6 AND CAST(town AS INTEGER) = 1) FROM people", "auto"),
    ],
)
def test_no_outcome_tells_neighbours_apart(tmp_path, sql, mechanism):
    assert audit(tmp_path, sql, 120, mechanism) == []


def test_catches_half_the_noise(tmp_path, monkeypatch):
    honest = noise.laplace

    def halved(purse, sensitivity, epsilon):
        honest(purse, sensitivity, epsilon)
        return honest(noise.Purse(10, 0), sensitivity, 2 * epsilon)

    monkeypatch.setattr(noise, "laplace", halved)
    assert audit(tmp_path, COUNT, 1200)


def test_catches_no_clipping(tmp_path, monkeypatch):
    no_clipping(monkeypatch)
    assert audit(tmp_path, SUM, 120)


def test_catches_an_unguarded_cast(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "cast", lambda node, type_: exp.Cast(**cast(node, type_).args))
    assert any(event[0] == "error" for event in audit(tmp_path, CAST, 120))
