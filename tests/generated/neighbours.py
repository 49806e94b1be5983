"""Runs a release's real statements on the data and on the data without each person, and compares the totals.

Privacy must hold whatever the noisy results were, so they are made up: each is what a crowd would give that
consists of copies of half the people. That fixes bounds which the other half exceed, and so clipping bites.
"""

import math
import random
import re
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from privsql.engines import duckdb
from privsql.engines.protocol import PERSON, row_counts
from privsql.plan.model import ORDER_STATISTICS
from privsql.release import looks, noise, run_release

CROWD = 2000
NOISE = re.compile(r"system\.main\.privsql_(\w+)\(0, ([^)]*)\)")
HEAD_COUNT = re.compile(
    rf"SELECT .*? FROM \((?P<counts>.*)\) WHERE heads >= (?P<least>\d+) "
    rf"AND heads \+ {NOISE.pattern} >= (?P<threshold>\d+) ORDER BY ALL",
    re.S,
)


class Neighbours:
    """Snapshots of the served tables without some people. `most` limits how many are left out in turn."""

    def __init__(self, engine, tables, most=None):
        self._engine, self._tables, self._rng, self._open = engine, tables, random.Random(0), ExitStack()
        self.live, self.ids = engine.live, {}
        with engine.snapshot() as snapshot:
            for name in tables:
                rows = snapshot.fetch(f'SELECT DISTINCT who, {PERSON} FROM "{name}"').to_pylist()
                self.ids[name] = {row["who"]: repr(row[PERSON]) for row in rows}
        people = sorted({who for ids in self.ids.values() for who in ids})
        self.whole = self._without([])
        self.half = self._without(people[::2])
        # Those outside `half` come first, since they are the ones who exceed its bounds.
        self.without = {who: self._without([who]) for who in (people[::2] + people[1::2])[:most]}

    def _without(self, people):
        snapshot = self._open.enter_context(self._engine.snapshot())
        for name in self._tables:
            kept = f'SELECT * FROM "{name}" WHERE who NOT IN ({", ".join(map(str, [-1, *people]))})'
            if self.live:
                snapshot._tables[name] = snapshot.translate(kept)
                continue
            # Each copy has an order of its own, since that too can depend on a person.
            snapshot.keep(name, f"{kept} ORDER BY hash(row_number() OVER () + {self._rng.getrandbits(40)})")
            counts = f'SELECT {PERSON} AS person, count(*)::DOUBLE AS rows FROM "{name}" GROUP BY ALL'
            snapshot.keep(row_counts(name), counts)
        return snapshot

    def close(self):
        self._open.close()
        self._engine.close()


class Audit:
    """Stands in for `run_release`, and for its snapshot, during one query."""

    def __init__(self, neighbours, far_crowd):
        """With `far_crowd`, each far look shows one in its first bin, so that nobody is left out."""
        self.neighbours, self.live, self._far_crowd = neighbours, neighbours.live, far_crowd
        self.breaches = []
        self.epsilon = self.delta = 0
        self.thrifty = False
        """Whether there was a reason to leave some epsilon unspent."""
        self.seen = Counter()
        self._declared = {}
        self._rho = 0
        self._searching = False
        self._owed = Counter()
        """By each person, for far looks that must be made up for in the next totals."""

    def run_release(self, _, release, inputs, *cost):
        tables = [self.neighbours.ids.get(name, {}) for name in release.tables]
        self._people = {who: id_ for ids in tables for who, id_ in ids.items()}
        self._without = {
            who: self.neighbours.without[who] for who in self._people if who in self.neighbours.without
        }
        self._all = [self.neighbours.whole, self.neighbours.half, *self._without.values()]
        with self._watching():
            table, notices = run_release(self, release, inputs, *cost)
        self._settle()
        self._compare_rows(release.rows)
        searches = any(statistic.kind in ORDER_STATISTICS for statistic in release.statistics)
        self.thrifty |= (
            searches
            or not table.num_rows
            or any(column.null_count for column in table.columns[len(release.key_types) :])
        )
        return table, notices

    def add(self, name, rows):
        for snapshot in self._all:
            snapshot.add(name, rows)

    def keep(self, name, query):
        for snapshot in self._all:
            snapshot.keep(name, query)

    def exact(self, query):
        self._exact = query
        (stand_in,) = {snapshot.exact(query) for snapshot in self._all}
        return stand_in

    def noised(self, query):
        self._compare_heads(HEAD_COUNT.fullmatch(query))
        return self.neighbours.half.noised(NOISE.sub(str(10**12), query))

    def numbers(self, query):
        calls, exact = list(NOISE.finditer(query)), NOISE.sub("0", query)
        totals = _numbers(self.neighbours.whole, exact)
        moves = {who: np.abs(totals - _numbers(snapshot, exact)) for who, snapshot in self._without.items()}
        if len(calls) != len(totals):
            self.breaches.append(f"{len(totals)} columns left the engine with {len(calls)} noises")
        searching = "FROM __weights" in self._exact and "width" in self._exact
        self.seen["search round" if searching else "total"] += 1
        for n, call in enumerate(calls):
            before = self.epsilon
            self._check(call, {who: move[n] for who, move in moves.items()})
            self._owed -= {who: self.epsilon - before for who, move in moves.items() if not move[n].any()}
        if not searching and "FROM __weights" not in self._exact:
            self._settle()
        return list(CROWD * _numbers(self.neighbours.half, exact))

    def histogram(self, query, slots):
        with mock.patch.object(duckdb, "add_laplace", lambda counts, *_: counts):
            whole, half, *others = (s.histogram(query, slots)(np.arange(slots), 1, 1) for s in self._all)

        def look(wanted, sensitivity, epsilon):
            self.seen["bound"] += 1
            call = NOISE.search(f"system.main.privsql_laplace(0, {sensitivity}, {epsilon!r})")
            moves = {who: np.abs(whole - o)[wanted] for who, o in zip(self._without, others, strict=True)}
            self._check(call, moves)
            self._counted = [who for who, move in moves.items() if move.any()]
            planted = self._far_crowd and self._searching
            return CROWD * (half[wanted] + planted * (wanted == wanted[0]))

        return look

    def _settle(self):
        if self._owed:
            self.breaches.append(f"people {[*self._owed]} pay for both a far look and the total")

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
        def heads(snapshot):
            return Counter(
                dict(_rows(snapshot, "struct_update(t, heads := 0)::VARCHAR, heads", statement["counts"]))
            )

        self.seen["head count"] += 1
        call, whole = NOISE.search(statement[0]), heads(self.neighbours.whole)
        others = {who: heads(snapshot) for who, snapshot in self._without.items()}
        self._check(
            call, {who: np.array([*(whole - o).values(), *(o - whole).values()]) for who, o in others.items()}
        )
        # One person can bring `cap` groups to the least size, and each then passes with this probability.
        cap, epsilon = map(float, call[2].split(","))
        ratio = math.exp(-epsilon / cap)
        self.delta += cap * ratio ** (int(statement["threshold"]) - int(statement["least"])) / (1 + ratio)

    def _compare_rows(self, query):
        def rows(snapshot):
            found = _rows(snapshot, "person, t::VARCHAR", snapshot.exact(query))
            return Counter((repr(person), row) for person, row in found)

        whole = rows(self.neighbours.whole)
        for who, snapshot in self._without.items():
            if rows(snapshot) != {row: n for row, n in whole.items() if row[0] != self._people[who]}:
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

        def search(outskirts, epsilon, real=looks.Outskirts.search):
            self._searching = True
            found, self._searching = real(outskirts, epsilon), False
            self.seen["far crowd" if found else "far person"] += bool(self._counted)
            if not found:
                self.epsilon -= epsilon
                self._owed += dict.fromkeys(self._counted, epsilon)
            return found

        def watched(real, note):
            def call(*arguments):
                note(result := real(*arguments), *arguments)
                return result

            return call

        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(looks.Outskirts, "search", search))
            for note in (staircase, gaussian, gaussian_rho):
                stack.enter_context(
                    mock.patch.object(noise, note.__name__, watched(getattr(noise, note.__name__), note))
                )
            yield


def _numbers(snapshot, query):
    return np.array([column.to_numpy() for column in snapshot.noised(query).columns])


def _rows(snapshot, items, query):
    columns = snapshot.noised(f"SELECT {items} FROM ({query}) AS t").columns
    return zip(*(column.to_pylist() for column in columns), strict=True)
