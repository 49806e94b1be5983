"""How long each reading of private rows appears to take.

A release is held until a deadline that depends on its tables, its shape and the analyst's earlier overruns.
After an overrun it is held until the next doubling, and the deadline stays doubled. So what an analyst can
learn from the clock is a short list of overruns, however many queries they send.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp

from privsql.engines.protocol import PERSON, Engine
from privsql.engines.templates import fill
from privsql.plan.model import Release
from privsql.policy import Proxy
from privsql.release import Inputs
from privsql.release.quantities import second_round
from privsql.trees import to_sql

RELAX_SECONDS = 3600
"""A doubled deadline halves after this long without an overrun."""

_OVERHEAD = 0.125
_PER_INPUT_ROW = 2e-6
_FURTHER_PASSES = {"quantile_cont": 2, "quantile_disc": 2, "shared_values": 1, "min": 0.5, "max": 0.5}
_LEAST_SCAN = 1 / 64


@dataclass(frozen=True)
class Work:
    """What is public about a release's size. Nothing here depends on how many rows its filter keeps."""

    tables: tuple[str, ...]
    passes: float
    input_rows: int

    @classmethod
    def of(cls, release: Release, inputs: Inputs) -> "Work":
        statistics = release.statistics
        later = {quantity for statistic in statistics for quantity in second_round(statistic)}
        passes = 1 + release.chooses_groups + bool(later) + (len(statistics) + len(later)) / 4
        passes += sum(_FURTHER_PASSES.get(statistic.kind, 0) for statistic in statistics)
        public = [*inputs.tables.values(), *([] if inputs.cells is None else [inputs.cells])]
        return cls(tuple(sorted(release.tables)), passes, sum(table.num_rows for table in public))


def calibrate(engine: Engine, table: str) -> float:
    """The seconds that grouping the whole table by person takes, rounded up to a power of two."""
    columns = [exp.column(name, quoted=True) for name in engine.schema(table)]
    query = fill(
        "SELECT count(*) AS n, max(h) AS h FROM (SELECT max($hash) AS h FROM $rows GROUP BY $person)",
        hash=exp.Anonymous(this="hash", expressions=columns),
        rows=exp.table_(table, quoted=True),
        person=exp.column(PERSON),
    )

    def seconds() -> float:
        with engine.snapshot() as snapshot:
            clock, processor = time.monotonic(), time.process_time()
            snapshot.fetch(to_sql(query))
            elapsed = time.monotonic() - clock
            # On a busy machine the processor time is the truer figure, if the work is done here.
            return elapsed if engine.live else min(elapsed, time.process_time() - processor)

    return float(2.0 ** math.ceil(math.log2(max(min(seconds(), seconds()), _LEAST_SCAN))))


def first_deadline(work: Work, scans: Mapping[str, float], limits: Proxy) -> float:
    if limits.deadline_seconds:
        return float(limits.deadline_seconds)
    scan = sum(scans.get(table, 0) for table in work.tables)
    return (_OVERHEAD + 2 * scan + _PER_INPUT_ROW * work.input_rows) * work.passes


class Overruns:
    """How often each analyst's deadline for each set of tables has been doubled."""

    def __init__(self) -> None:
        self._doublings: dict[tuple[str, tuple[str, ...]], tuple[int, float]] = {}

    def doublings(self, analyst: str, work: Work) -> int:
        count, when = self._doublings.get((analyst, work.tables), (0, 0))
        return max(0, count - int((time.monotonic() - when) / RELAX_SECONDS))

    async def hold(self, analyst: str, work: Work, first: float, limit: float, start: float) -> float | None:
        """Sleep until the deadline of a release that began at `start`. After an overrun, give the new one."""
        before = count = self.doublings(analyst, work)
        while first * 2**count < min(time.monotonic() - start, limit):
            count += 1
        deadline: float = min(first * 2**count, limit)
        await asyncio.sleep(start + deadline - time.monotonic())
        if count <= max(before, self.doublings(analyst, work)):
            return None
        self._doublings[analyst, work.tables] = count, time.monotonic()
        return deadline
