"""Runs statements in worker processes, and keeps the clocks that bound and pad them.

Each analyst has workers of their own, so nobody waits for another's query or shares a database with them.
"""

import asyncio
import math
import multiprocessing
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field

import pyarrow as pa

from privsql.budget import Ledger
from privsql.errors import Error, OperationalError
from privsql.gateway import FAILED
from privsql.policy import Policy
from privsql.proxy import channel, worker
from privsql.proxy.channel import Opened, Reading, Reply, Request
from privsql.proxy.log import log
from privsql.proxy.states import FOR_THE_STEWARD, PgError
from privsql.proxy.timing import Overruns, first_deadline

IDLE_SECONDS = 600
_GRACE_SECONDS = 0.5
"""How long the public part of a cancelled statement may go on, which spares most workers a restart."""
_BURST_BYTES, _BYTES_A_SECOND, _ENTRY_BYTES = 64 << 20, 32 << 10, 200
_GONE = (EOFError, ConnectionError)

# A worker is forked from a process that has the libraries loaded, and no data, secret or client's socket.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["privsql.proxy.worker", "pandas", "pyarrow.dataset"])

Answer = tuple[Reply, pa.Table | None]


class _Process:
    def __init__(self, target: Callable[..., None], *arguments: object) -> None:
        self.link, theirs = socket.socketpair()
        with theirs:
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)  # fewer turns for a large result
            self.handle = _PROCESSES.Process(target=target, args=(theirs, *arguments), daemon=True)
            self.handle.start()
        self.link.setblocking(False)
        self.idle_since = time.monotonic()

    def end(self) -> None:
        if self.handle.is_alive():
            self.handle.kill()
        self.link.close()


@dataclass
class _Generation:
    """One policy over one version of the data."""

    policy: Policy
    opened: Opened
    idle: defaultdict[str, list[_Process]] = field(default_factory=lambda: defaultdict(list))


class _Clock:
    """The time left for a statement's public parts. It stands still while private rows are read."""

    def __init__(self, seconds: float) -> None:
        self.left, self.abandoned = seconds, False
        self._timeout: asyncio.Timeout | None = None

    async def hear(self, link: socket.socket) -> tuple[object, pa.Table | None]:
        start = time.monotonic()
        try:
            async with asyncio.timeout(self.left) as self._timeout:
                return await channel.hear(link)
        finally:
            self._timeout = None
            self.left -= 0 if self.abandoned else time.monotonic() - start

    def abandon(self) -> None:
        self.left, self.abandoned = _GRACE_SECONDS, True
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(asyncio.get_running_loop().time() + _GRACE_SECONDS)


class Pool:
    _current: _Generation

    def __init__(self) -> None:
        self._overruns = Overruns()
        self._slots: dict[tuple[str, int], asyncio.Semaphore] = {}
        self._jobs: set[asyncio.Task[Answer]] = set()
        self._loading = asyncio.Lock()
        self._paced: dict[str, float] = {}

    @property
    def policy(self) -> Policy:
        return self._current.policy

    async def load(self, policy: Policy) -> None:
        """Verify the policy's data and serve it from now on. After an error, nothing has changed."""
        async with self._loading:
            await self._load(policy)

    async def ask(self, analyst: str, request: Request) -> Answer:
        """A caller that is cancelled leaves at once, whatever the stage, so it learns nothing of the stage."""
        limits = self.policy.proxy
        key = analyst, limits.workers
        slots = self._slots.get(key) or self._slots.setdefault(key, asyncio.Semaphore(limits.workers))
        await self._pace(analyst, request)
        await slots.acquire()
        clock = _Clock(float(limits.timeout_seconds))

        def finished(job: asyncio.Task[Answer]) -> None:
            slots.release()
            self._jobs.discard(job)
            if not job.cancelled():
                job.exception()  # nobody may be waiting for it

        job = asyncio.create_task(self._run(analyst, request, clock))
        self._jobs.add(job)
        job.add_done_callback(finished)
        try:
            return await asyncio.shield(job)
        except asyncio.CancelledError:
            clock.abandon()
            raise

    def retire_idle(self, seconds: float = IDLE_SECONDS) -> None:
        for idle in self._current.idle.values():
            while idle and time.monotonic() - idle[0].idle_since >= seconds:
                idle.pop(0).end()

    async def close(self, seconds: float) -> None:
        """Answers that are paid for get a while to be stored."""
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=seconds)
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        self.retire_idle(0)

    async def _pace(self, analyst: str, request: Request) -> None:
        """Even a free statement goes into the audit log, so a flood of them could fill the disk."""
        size = _ENTRY_BYTES + len(request.sql) + sum(20 + len(value or b"") for value in request.values)
        while (
            ahead := self._paced.get(analyst, -math.inf) - time.monotonic()
        ) > _BURST_BYTES / _BYTES_A_SECOND:
            await asyncio.sleep(ahead - _BURST_BYTES / _BYTES_A_SECOND)
        self._paced[analyst] = time.monotonic() + max(ahead, 0) + size / _BYTES_A_SECOND

    async def _load(self, policy: Policy) -> None:
        process = _Process(worker.survey, policy)
        try:
            outcome, _ = await channel.hear(process.link)
        except _GONE:
            raise OperationalError(
                "The process that opens the data died. It may have lacked memory."
            ) from None
        finally:
            process.end()
        if isinstance(outcome, Error):
            raise outcome
        assert isinstance(outcome, Opened)
        if hasattr(self, "_current"):
            self.retire_idle(0)
        self._current = _Generation(policy, outcome)

    async def _reopen(self, stale: _Generation) -> None:
        async with self._loading:
            if self._current is stale:
                try:
                    await self._load(stale.policy)
                except Error as error:
                    await tell_steward(stale.policy, "data_refused", error)
                    raise PgError("XX000", FOR_THE_STEWARD) from None
                log("data_reopened")

    async def _run(self, analyst: str, request: Request, clock: _Clock) -> Answer:
        for _ in range(3):
            generation = self._current
            if process := await self._worker(generation, analyst):
                try:
                    message, rows = await self._converse(generation, analyst, process, request, clock)
                except BaseException:
                    process.end()
                    raise
                if message == "stale" or generation is not self._current:
                    process.end()
                else:
                    process.idle_since = time.monotonic()
                    generation.idle[analyst].append(process)
                if isinstance(message, PgError):
                    raise message
                if isinstance(message, Reply):
                    return message, rows
            await self._reopen(generation)
        raise PgError("55000", "The data is being replaced. Try again in a moment.")

    async def _worker(self, generation: _Generation, analyst: str) -> _Process | None:
        """None if the data is no longer the generation's."""
        idle = generation.idle[analyst]
        while idle:
            if (process := idle.pop()).handle.is_alive():
                return process
            log("worker_died", analyst=analyst, pid=process.handle.pid, status=process.handle.exitcode)
            process.end()
        process = _Process(worker.serve, generation.policy, analyst)
        opened: object = None
        try:
            with suppress(*_GONE):
                opened, _ = await channel.hear(process.link)
        finally:
            if not (fits := isinstance(opened, Opened) and opened.version == generation.opened.version):
                process.end()
        if not isinstance(opened, Opened):
            log("worker_failed", analyst=analyst)
            raise PgError("XX000", FOR_THE_STEWARD)
        log("worker_started", analyst=analyst, pid=process.handle.pid)
        return process if fits else None

    async def _converse(
        self, generation: _Generation, analyst: str, process: _Process, request: Request, clock: _Clock
    ) -> tuple[object, pa.Table | None]:
        limits = generation.policy.proxy
        charged: Reading | None = None
        if clock.abandoned:
            return PgError("57014", "The statement was cancelled."), None
        try:
            await channel.tell(process.link, request)
            while isinstance((heard := await clock.hear(process.link))[0], Reading):
                charged = heard[0]
                await self._read_privately(generation, analyst, process, charged)
            return heard
        except TimeoutError:
            log("worker_stopped", analyst=analyst, pid=process.handle.pid)
            raise PgError(
                "57014", f"The statement ran past this server's limit of {float(limits.timeout_seconds):g} s."
            ) from None
        except _GONE:
            await asyncio.to_thread(process.handle.join, 1)
            status = process.handle.exitcode
            log("worker_died", analyst=analyst, pid=process.handle.pid, status=status)
            # Even after the reading, what killed it may be the memory that the private rows took.
            if charged:
                raise await _failure(
                    generation.policy, charged, f"The worker died (status {status})."
                ) from None
            if status == worker.OUT_OF_MEMORY:
                message = f"The statement needs more than this server's limit of {limits.memory_mb:,} MB."
                raise PgError("53200", message) from None
            raise PgError("58000", "The process that ran the statement died. Try again.") from None

    async def _read_privately(
        self, generation: _Generation, analyst: str, process: _Process, reading: Reading
    ) -> None:
        """The one place where time is padded: an answer, an error and a death all wait for the deadline."""
        limits, work = generation.policy.proxy, reading.work
        limit, start = float(limits.timeout_seconds), time.monotonic()
        timed_out = False
        try:
            async with asyncio.timeout(limit):
                await channel.tell(process.link, "go on")
                await channel.hear(process.link)
        except TimeoutError:
            timed_out = True
            process.end()
        except _GONE:
            pass  # it shows again below
        first = first_deadline(work, generation.opened.scans, limits)
        if deadline := await self._overruns.hold(analyst, work, first, limit, start):
            log("deadline_raised", analyst=analyst, tables=", ".join(work.tables), seconds=round(deadline, 3))
        if timed_out:
            log("worker_stopped", analyst=analyst, pid=process.handle.pid)
            raise await _failure(generation.policy, reading, f"It ran past `timeout_seconds` ({limit:g}).")
        await channel.tell(process.link, "go on")


async def _failure(policy: Policy, reading: Reading, cause: str) -> PgError:
    def record() -> None:
        with closing(Ledger(policy)) as ledger:
            ledger.fail(reading.admission, cause)

    await asyncio.to_thread(record)
    return PgError("55000", FAILED)


async def tell_steward(policy: Policy, event: str, error: Error) -> None:
    """An error about the data may quote it, so it goes to the audit log and not to the server's."""

    def record() -> None:
        with suppress(Error), closing(Ledger(policy)) as ledger:
            ledger.note("error", detail=str(error))

    await asyncio.to_thread(record)
    log(event, cause="see: privsql budget POLICY --log")
