"""Runs a release's real statements on the data and on the data without each person, and compares the totals.

Privacy must hold whatever the noisy results were, so they are made up: each is what a crowd would give that
consists of copies of half the people. That fixes bounds which the other half exceed, and so clipping bites.
"""

import math
import re
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa

from privsql.engines.protocol import PERSON, row_counts
from privsql.plan.model import ORDER_STATISTICS
from privsql.release import noise, run_release

CROWD = 2000
NOISE = re.compile(r"system\.main\.privsql_(\w+)\(0, ([^)]*)\)")
HEAD_COUNT = re.compile(
    rf"SELECT .*? FROM \((?P<counts>.*)\) WHERE heads >= (?P<least>\d+) "
    rf"AND heads \+ {NOISE.pattern} >= (?P<threshold>\d+) ORDER BY ALL",
    re.S,
)


class Neighbours:
    """Copies of the served tables, each in an order of its own, since that too can depend on a person."""

    def __init__(self, tables, rng):
        self._database = duckdb.connect(config={"threads": 1})
        self._database.execute("SET GLOBAL TimeZone = 'UTC'")
        self._tables, self._rng = tables, rng
        self.ids = {
            name: dict(zip(rows["who"].to_pylist(), map(repr, rows[PERSON].to_pylist()), strict=True))
            for name, rows in tables.items()
            if PERSON in rows.column_names
        }
        people = sorted({who for ids in self.ids.values() for who in ids})
        self.whole = self._without([])
        self.half = self._without(people[::2])
        self.without = {who: self._without([who]) for who in people}

    def _without(self, people):
        cursor = self._database.cursor()
        for name, rows in self._tables.items():
            kept = [
                n for n in range(len(rows)) if name not in self.ids or rows["who"][n].as_py() not in people
            ]
            _add(cursor, name, rows.take(pa.array(self._rng.sample(kept, len(kept)), pa.int64())))
            if name in self.ids:
                counts = f'SELECT {PERSON} AS person, count(*)::DOUBLE AS rows FROM "{name}" GROUP BY ALL'
                cursor.execute(f'CREATE TEMP VIEW "{row_counts(name)}" AS {counts}')
        return cursor

    def close(self):
        self._database.close()


class Audit:
    """Stands in for `run_release`, and for its snapshot, during one query."""

    live = False

    def __init__(self, neighbours):
        self.neighbours = neighbours
        self.breaches = []
        self.epsilon = self.delta = 0
        self.thrifty = False
        """Whether there was a reason to leave some epsilon unspent."""
        self.seen = Counter()
        self._declared = {}
        self._rho = 0

    def run_release(self, _, release, inputs, *cost):
        tables = [self.neighbours.ids.get(name, {}) for name in release.tables]
        self._people = {who: id_ for ids in tables for who, id_ in ids.items()}
        self._without = {who: self.neighbours.without[who] for who in self._people}
        with self._watching():
            table, notices = run_release(self, release, inputs, *cost)
        self._compare_rows(release.rows)
        searches = any(statistic.kind in ORDER_STATISTICS for statistic in release.statistics)
        self.thrifty |= (
            searches
            or not table.num_rows
            or any(column.null_count for column in table.columns[len(release.key_types) :])
        )
        return table, notices

    def add(self, name, rows):
        for cursor in (self.neighbours.whole, self.neighbours.half, *self._without.values()):
            _add(cursor, name, rows)

    def keep(self, name, query):
        for cursor in (self.neighbours.whole, self.neighbours.half, *self._without.values()):
            cursor.execute(f'CREATE OR REPLACE TEMP TABLE "{name}" AS {query}')

    def exact(self, query):
        return query

    def noised(self, query):
        self._compare_heads(HEAD_COUNT.fullmatch(query))
        return self.neighbours.half.sql(NOISE.sub(str(10**12), query)).to_arrow_table()

    def numbers(self, query):
        calls, exact = list(NOISE.finditer(query)), NOISE.sub("0", query)
        totals = _numbers(self.neighbours.whole, exact)
        moves = {who: np.abs(totals - _numbers(cursor, exact)) for who, cursor in self._without.items()}
        if len(calls) != len(totals):
            self.breaches.append(f"{len(totals)} columns left the engine with {len(calls)} noises")
        self.seen[
            "search round"
            if "FROM __weights" in query and "width" in query
            else "bound"
            if "AS histogram" in query
            else "total"
        ] += 1
        for n, call in enumerate(calls):
            self._check(call, {who: move[n] for who, move in moves.items()})
        return list(CROWD * _numbers(self.neighbours.half, exact))

    def _check(self, call, moves):
        """That no person moves the totals by more than the noise is calibrated to. Adds up its cost."""
        mechanism, figures = call[1], [float(text) for text in call[2].split(",")]
        self.seen[mechanism] += 1
        if mechanism == "gaussian":
            bound, cells = self._declared[call[0]], math.inf
            self._rho -= bound**2 / (2 * figures[0] ** 2)
            if self._rho < 0:
                self.breaches.append("the Gaussian noise costs more than was paid for it")
        else:
            bound, cells = figures[0], self._declared[call[0]] if mechanism == "staircase" else math.inf
            self.epsilon += figures[1] * (cells if mechanism == "staircase" else 1)
        order = {"laplace": 1, "gaussian": 2, "staircase": math.inf}[mechanism]
        for who, move in moves.items():
            size = np.linalg.norm(move, order) if len(move) else 0
            self.seen["at the bound"] += bool(bound > 1 and size > 0.999 * bound)
            if not size <= bound or np.count_nonzero(move) > cells:
                self.breaches.append(
                    f"person {who} moves {np.count_nonzero(move)} totals by {size} under {call[0]}"
                )

    def _compare_heads(self, statement):
        def heads(cursor):
            return Counter(
                dict(_rows(cursor, "struct_update(t, heads := 0)::VARCHAR, heads", statement["counts"]))
            )

        self.seen["head count"] += 1
        call, whole = NOISE.search(statement[0]), heads(self.neighbours.whole)
        others = {who: heads(cursor) for who, cursor in self._without.items()}
        self._check(
            call, {who: np.array([*(whole - o).values(), *(o - whole).values()]) for who, o in others.items()}
        )
        # One person can bring `cap` groups to the least size, and each then passes with this probability.
        cap, epsilon = map(float, call[2].split(","))
        ratio = math.exp(-epsilon / cap)
        self.delta += cap * ratio ** (int(statement["threshold"]) - int(statement["least"])) / (1 + ratio)

    def _compare_rows(self, query):
        def rows(cursor):
            return Counter((repr(person), row) for person, row in _rows(cursor, "person, t::VARCHAR", query))

        whole = rows(self.neighbours.whole)
        for who, cursor in self._without.items():
            if rows(cursor) != {row: n for row, n in whole.items() if row[0] != self._people[who]}:
                self.breaches.append(f"person {who} changes the rows of others")

    @contextmanager
    def _watching(self):
        """Notes the figures that a call's SQL does not show."""

        def staircase(drawn, purse, sensitivity, epsilon, cells):
            self._declared[drawn.sql] = cells

        def gaussian(drawn, sensitivity, rho):
            self._declared[drawn.sql] = sensitivity

        def gaussian_rho(_, purse, epsilon, delta):
            log = -math.log(delta)
            self.epsilon, self.delta = self.epsilon + epsilon, self.delta + delta
            self._rho = (math.sqrt(epsilon + log) - math.sqrt(log)) ** 2

        def watched(real, note):
            def call(*arguments):
                note(result := real(*arguments), *arguments)
                return result

            return call

        with ExitStack() as stack:
            for note in (staircase, gaussian, gaussian_rho):
                stack.enter_context(
                    mock.patch.object(noise, note.__name__, watched(getattr(noise, note.__name__), note))
                )
            yield


def _add(cursor, name, rows):
    cursor.register("__rows", rows)
    cursor.execute(f'CREATE OR REPLACE TEMP TABLE "{name}" AS FROM __rows')


def _numbers(cursor, query):
    return np.array([column.to_numpy() for column in cursor.sql(query).to_arrow_table().columns])


def _rows(cursor, items, query):
    return cursor.execute(f"SELECT {items} FROM ({query}) AS t").fetchall()
