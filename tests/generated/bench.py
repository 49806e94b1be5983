"""One set of tables, served both by privsql and by plain DuckDB, and the checks that a query must pass there."""

import datetime as dt
import io
import math
import operator
import re
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from unittest import mock

import duckdb
import pyarrow as pa
from ruamel.yaml import YAML

import privsql
from privsql.budget import Ledger
from privsql.engines.opening import open_engine
from privsql.policy import load_policy
from privsql.release import run_release
from privsql.views import open_view
from tests.generated.neighbours import HEAD_COUNT, NOISE, Audit, Neighbours

HUGE = 10**12
DELTA = 1e-9
ANALYSTS = {"ann": {"budget": {"epsilon": 10**18, "delta": 0.9}, "delta": DELTA}}
_INTERPOLATES = re.compile(r"avg|mean|median|_cont", re.I)


class Wrong(AssertionError):
    """An answer differs from plain DuckDB's, or a query failed that should not have."""


class Breach(AssertionError):
    """One person has more effect than the noise is made for."""


class Bench:
    def __init__(self, folder, tables, script, server=None):
        """`script` creates the stored tables in the schema `raw`, and what the analyst should see in `main`.

        With a `server`, the stored tables are put there.
        """
        self.server = server
        self.plain = duckdb.connect(config={"threads": 1})
        self.plain.execute(f"SET TimeZone = 'UTC'; {script}")
        self.frames = {name: self.plain.sql(f"FROM raw.{name}").to_arrow_table() for name in tables}
        for name, entry in tables.items():
            # Arrow has no HUGEINT.
            for column, type_, *_ in self.plain.execute(f"DESCRIBE raw.{name}").fetchall():
                if type_ == "HUGEINT":
                    entry.setdefault("columns", {}).setdefault(column, {})["type"] = type_
        source = {"source": server.address} if server else {}
        if server:
            tables = {
                name: {**tables[name], "from": server.load(name, rows)} for name, rows in self.frames.items()
            }
            self.frames = None
        yaml, text = YAML(), io.StringIO()
        yaml.representer.ignore_aliases = lambda _: True
        yaml.dump({"version": 1, **source, "state": "state", "analysts": ANALYSTS, "tables": tables}, text)
        self.path = folder / "policy.yaml"
        self.path.write_text(text.getvalue())
        self.policy = load_policy(self.path)
        for view in privsql.publish(self.path, tables=self.frames) if "anonymize" in text.getvalue() else ():
            self.plain.from_arrow(open_view(self.policy, view.table, None).rows).create(view.table)
        self.connection = privsql.connect(self.path, "ann", tables=self.frames)
        self.connection.execute("SET reuse = off")
        self.ledger = Ledger(self.policy)
        self.releases = []
        """Those that the last query ran."""

    def close(self):
        for part in (self.connection, self.ledger, self.plain, vars(self).get("neighbours")):
            if part is not None:
                part.close()

    @cached_property
    def neighbours(self):
        engine = open_engine(self.policy, self.frames)
        noised = [name for name, table in self.policy.tables.items() if table.protection == "noise"]
        # Each statement takes Spark a good part of a second.
        return Neighbours(engine, noised, 2 if self.server and self.server.name == "spark" else None)

    def spent(self):
        return sum(entry.epsilon for entry in self.ledger.log())

    def answer(self, sql, *, lucky=False, mechanism="auto"):
        """The cursor at a huge epsilon. Each `lucky` head count draws a 1, so a group of one person is shown."""
        self.releases = []

        def run(snapshot, release, *rest):
            self.releases.append(release)
            return run_release(_Lucky(snapshot) if lucky else snapshot, release, *rest)

        return self._execute(sql, HUGE, mechanism, run)

    def _execute(self, sql, epsilon, mechanism, run):
        self.connection.execute(f"SET epsilon = {epsilon}")
        self.connection.execute(f"SET mechanism = '{mechanism}'")
        with mock.patch("privsql.gateway.run_release", run), self._failures_explained():
            return self.connection.execute(sql)

    @contextmanager
    def _failures_explained(self):
        try:
            yield
        except privsql.OperationalError as error:
            causes = [entry.detail for entry in self.ledger.log() if entry.event == "failed"]
            self.ledger.resume("ann")
            # A failed statement ends its transaction.
            if neighbours := vars(self).pop("neighbours", None):
                neighbours.close()
            raise Wrong(causes[-1] if "on the protected rows" in str(error) else error) from None

    def compare(self, cursor, oracle, *, ordered=False, values=True):
        plain = self.plain.sql(oracle)
        types, wanted_types = [column[1] for column in cursor.description], [str(t) for t in plain.types]
        if types != wanted_types:
            raise Wrong(f"the types are {types}, not {wanted_types}")
        if values:
            got, wanted = _rows(cursor.arrow()), _rows(plain.to_arrow_table())
            if difference := _difference(got, wanted, ordered, bool(_INTERPOLATES.search(oracle))):
                raise Wrong(difference)

    def audit(self, sql, epsilon, mechanism):
        """Gives a count of what was checked."""
        seen = self._audit(Audit(self.neighbours, far_crowd=False), sql, epsilon, mechanism)
        if seen["far person"]:
            # They were left out, so their clipping is still to be checked.
            seen += self._audit(Audit(self.neighbours, far_crowd=True), sql, epsilon, mechanism)
        return seen

    def _audit(self, audit, sql, epsilon, mechanism):
        notices = self._execute(sql, epsilon, mechanism, audit.run_release).notices
        charged_delta = DELTA * any("and delta" in notice for notice in notices)
        if audit.epsilon > epsilon or audit.delta > charged_delta * (1 + 1e-9):
            audit.breaches.append(
                f"it spends ({audit.epsilon}, {audit.delta}) of ({epsilon}, {charged_delta})"
            )
        if audit.breaches:
            raise Breach(f"{audit.breaches[0]} (epsilon {epsilon}, {mechanism})")
        if audit.seen and not audit.thrifty:
            audit.seen["all spent"] += 1
            if audit.epsilon < 0.99 * epsilon:
                raise Wrong(f"it spends only {audit.epsilon} of epsilon {epsilon} ({mechanism})")
        return audit.seen


class _Lucky:
    def __init__(self, snapshot):
        self._snapshot = snapshot

    def __getattr__(self, name):
        return getattr(self._snapshot, name)

    def noised(self, query):
        return self._snapshot.noised(NOISE.sub("1", query) if HEAD_COUNT.fullmatch(query) else query)


def _rows(table):
    def plain(value):
        if isinstance(value, pa.MonthDayNano):
            return dt.timedelta(30 * value.months + value.days, microseconds=value.nanoseconds // 1000)
        if isinstance(value, dt.time):
            return dt.datetime.combine(dt.date.min, value)
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return list(
        zip(*([plain(value) for value in column.to_pylist()] for column in table.columns), strict=True)
    )


def _difference(got, wanted, ordered, interpolates):
    """What is wrong with the rows, if anything."""
    # The grid's step follows the largest contribution, in whichever group it lies.
    steps = [
        1e-6 * max([1, *(abs(float(v)) for v in column if isinstance(v, float | Decimal))])
        for column in zip(*wanted, strict=True)
    ]

    def same(one, other, step):
        if one is None or other is None or one == other:
            return one == other
        if isinstance(other, Decimal):
            # DuckDB truncates an interpolated decimal, and a noisy one is rounded.
            last_digit = Decimal(1).scaleb(other.as_tuple().exponent)
            return abs(one - other) <= max(step, last_digit * interpolates)
        if isinstance(other, dt.datetime | dt.timedelta):
            # These are summed as seconds since 1970, so their grid is coarse.
            return interpolates and abs(one - other) <= dt.timedelta(seconds=20)
        return isinstance(other, float) and abs(one - other) <= step

    missing, extra = list(wanted), []
    for row in got:
        candidates = missing[:1] if ordered else missing
        near = [n for n, other in enumerate(candidates) if all(map(same, row, other, steps))]
        # The closest, lest a row take the partner of one that differs from it by a last digit.
        match = max(near, key=lambda n, row=row: sum(map(operator.eq, row, missing[n])), default=None)
        if match is None:
            extra.append(row)
        else:
            del missing[match]
    return (extra or missing) and f"{len(got)} rows for {len(wanted)}: got {extra[:4]}, wanted {missing[:4]}"
