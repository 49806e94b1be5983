"""The one way in which `init` and `check` look at data: plain aggregate SQL over an engine's served tables.

The figures are exact, and for the steward alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc
from sqlglot import exp

from privsql.engines.protocol import Engine
from privsql.engines.templates import fill, select_as
from privsql.trees import Expr, column, table, to_sql

SAMPLE_ROWS = 5_000


@dataclass(frozen=True)
class Counts:
    rows: int
    filled: int
    distinct: int

    @property
    def unique(self) -> bool:
        return self.rows == self.distinct > 0


@dataclass(frozen=True)
class Probe:
    engine: Engine

    def _rows(self, query: Expr) -> list[tuple[Any, ...]]:
        with self.engine.snapshot() as snapshot:
            found = snapshot.fetch(to_sql(query))
        return list(zip(*(values.to_pylist() for values in found.columns), strict=True))

    def _totals(self, name: str, totals: Sequence[Expr], sample: bool = False) -> tuple[Any, ...]:
        source = (
            exp.select("*").from_(table(name)).limit(SAMPLE_ROWS).subquery("t") if sample else table(name)
        )
        return self._rows(select_as({f"a{n}": total for n, total in enumerate(totals)}).from_(source))[0]

    def size(self, name: str) -> int:
        return int(self._totals(name, [fill("count(*)")])[0])

    def counts(self, name: str, of: str, sample: bool = False) -> Counts:
        totals = [fill(total, x=column(of)) for total in ("count(*)", "count($x)", "count(DISTINCT $x)")]
        return Counts(*self._totals(name, totals, sample))

    def nulls(self, name: str, of: str) -> int:
        return int(self._totals(name, [fill("count(*) - count($x)", x=column(of))])[0])

    def matches(self, name: str, of: str, patterns: Sequence[str]) -> tuple[int, ...]:
        """For each regular expression, how many of the first rows hold a match."""
        # Matched here, since each engine has its own kind of regular expression.
        query = fill("SELECT $x FROM $t LIMIT $most", x=column(of), t=table(name), most=SAMPLE_ROWS)
        with self.engine.snapshot() as snapshot:
            texts = snapshot.fetch(to_sql(query)).column(0)
        return tuple(pc.sum(pc.match_substring_regex(texts, pattern)).as_py() or 0 for pattern in patterns)

    def occurrences(self, name: str, of: str, texts: Sequence[str]) -> tuple[int, ...]:
        template = "count(CASE WHEN $x = $text THEN 1 END)"
        return self._totals(name, [fill(template, x=column(of), text=text) for text in texts])

    def extremes(self, name: str, of: str) -> tuple[Any, ...]:
        return self._totals(name, [fill("min($x)", x=column(of)), fill("max($x)", x=column(of))])

    def holders(self, name: str, of: str, unit: str | None, limit: int) -> list[tuple[Any, ...]]:
        """The column's commonest values, each with its number of units or, without one, of rows."""
        holders = fill("count(DISTINCT $unit)", unit=column(unit)) if unit else fill("count(*)")
        template = (
            "SELECT $x AS x, $n AS n FROM $t WHERE $x IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT $most"
        )
        return self._rows(fill(template, x=column(of), n=holders, t=table(name), most=limit))

    def orphans(self, name: str, of: str, parent: str, key: str) -> int:
        """The rows whose value is not NULL, and is not in the parent."""
        template = """SELECT count(*) AS n FROM (SELECT $x AS x FROM $t) AS a WHERE a.x IS NOT NULL
                      AND NOT EXISTS (SELECT 1 FROM (SELECT $key AS x FROM $parent) AS b WHERE b.x = a.x)"""
        query = fill(template, x=column(of), t=table(name), key=column(key), parent=table(parent))
        return int(self._rows(query)[0][0])

    def shared(self, name: str, other: str, of: str) -> int:
        """How many values, as text, both tables have in this column."""
        template = """SELECT count(*) AS n FROM (SELECT CAST($x AS VARCHAR) AS x FROM $a
                      INTERSECT SELECT CAST($x AS VARCHAR) AS x FROM $b) AS common"""
        return int(self._rows(fill(template, x=column(of), a=table(name), b=table(other)))[0][0])
