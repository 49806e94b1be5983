"""A worker process. It serves one analyst for its whole life, one statement at a time."""

import os
import resource
import select
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial

import pyarrow as pa

from privsql.budget import Admission, Ledger
from privsql.engines.opening import open_engine
from privsql.engines.public import check_size
from privsql.errors import Error, OperationalError
from privsql.gateway import Result, Session
from privsql.plan import Release
from privsql.policy import Policy
from privsql.proxy import channel
from privsql.proxy.catalog import PgCatalog
from privsql.proxy.channel import Opened, Reading, Reply, Request
from privsql.proxy.conform import conform, fields_of, without_modifiers
from privsql.proxy.infer import infer_types
from privsql.proxy.parameters import decode, stand_in
from privsql.proxy.states import FOR_THE_STEWARD, PgError, for_analyst
from privsql.proxy.timing import Work, calibrate
from privsql.release import Inputs
from privsql.settings import Settings
from privsql.temporal.states import verify_states

OUT_OF_MEMORY = 75
"""The exit status of a worker that passed its limit."""

_UNSPECIFIED = (0, 705)
_DATABASE_SHARE = 0.35
"""Of a worker's memory, for each of its two databases. They refuse or spill before the worker must die."""


def survey(link: socket.socket, policy: Policy) -> None:
    """Verify the data and time its tables, for the steward: an error is sent as it is."""
    _detach(link, None)
    try:
        with closing(Ledger(policy)) as ledger, closing(open_engine(policy)) as engine:
            verify_states(policy, engine, ledger)
            noised = [name for name, table in policy.tables.items() if table.protection == "noise"]
            timed = [] if policy.proxy.deadline_seconds else noised
            outcome: object = Opened(engine.version(policy.tables), {n: calibrate(engine, n) for n in timed})
    except Exception as error:
        outcome = error if isinstance(error, Error) else OperationalError(f"{type(error).__name__}: {error}")
    with suppress(OSError):
        channel.send(link, outcome)


def serve(link: socket.socket, policy: Policy, analyst: str) -> None:
    opened = threading.Event()
    _detach(link, (opened, policy.proxy.memory_mb))
    with suppress(EOFError, ConnectionError):
        try:
            worker = _Worker(link, policy, analyst)
            channel.send(link, Opened(worker.engine.version(policy.tables), {}))
        except Exception as error:
            channel.send(link, _withheld(policy, analyst, error))
            return
        opened.set()
        while isinstance(request := channel.receive(link), Request):
            if worker.engine.changed():
                channel.send(link, "stale")
                return
            try:
                channel.send(link, *worker.answer(request))
            except Exception as error:
                channel.send(link, for_analyst(error) or _withheld(policy, analyst, error))


class _Worker:
    def __init__(self, link: socket.socket, policy: Policy, analyst: str) -> None:
        limits = policy.proxy
        share = int(limits.memory_mb * _DATABASE_SHARE)
        self.engine = open_engine(policy, memory_mb=share, seconds=float(limits.timeout_seconds))
        self._session = Session(
            *(policy, self.engine, analyst, "postgres"),
            previews=limits.previews == "empty",
            memory_mb=share,
            result_mb=limits.result_mb,
            hold=partial(_held, link),
        )
        self._defaults = self._session.settings
        self._variables: dict[str, str] = {}
        catalog = self._session.catalog
        self._catalog = lru_cache(maxsize=4)(lambda name: PgCatalog(catalog, analyst, name, self._variables))
        self._inferred = lru_cache(maxsize=256)(partial(infer_types, schemas=catalog.schemas))
        self._settings = lru_cache(maxsize=64)(self._read_settings)

    def answer(self, request: Request) -> tuple[Reply, pa.Table | None]:
        self._variables.update(request.variables)
        self._session.settings = self._settings(request.privacy)
        oids, values = self._parameters(request)
        result = self._catalog(request.database).answer(request.sql, values)
        if request.action == "execute":
            return self._rows(result or self._session.execute(request.sql, values), request)
        guessing = request.action == "prepare" and bool(values)
        columns = (
            result.columns if result else self._session.describe(request.sql, values, stand_ins=guessing)
        )
        if columns is None:
            return Reply(None, oids), None
        fields = fields_of(columns)
        return Reply(without_modifiers(fields) if guessing else fields, oids), None

    def _rows(self, result: Result, request: Request) -> tuple[Reply, pa.Table | None]:
        if result.columns is None:
            return Reply(None, notices=result.notices), None
        rows, fields = conform(result.rows, fields_of(result.columns), request.promised)
        # Again, since a catalog's result has not been measured, and a value can grow when it becomes text.
        check_size(rows.get_total_buffer_size(), self._session.policy.proxy.result_mb)
        return Reply(fields, notices=result.notices), rows

    def _parameters(self, request: Request) -> tuple[tuple[int, ...], Sequence[object]]:
        preparing = request.action == "prepare"
        given = [*request.oids, *[0] * (len(request.values) - len(request.oids))]
        inferred = self._inferred(request.sql) if preparing or set(given) & set(_UNSPECIFIED) else ()
        given += [0] * (len(inferred) - len(given))
        oids = tuple(
            inferred[n] if oid in _UNSPECIFIED and n < len(inferred) else oid for n, oid in enumerate(given)
        )
        if preparing:
            return oids, [stand_in(oid) for oid in oids]
        return oids, [
            decode(n + 1, data, oids[n], request.binary[n], guessed=given[n] in _UNSPECIFIED)
            for n, data in enumerate(request.values)
        ]

    def _read_settings(self, changes: tuple[tuple[str, str], ...]) -> Settings:
        settings = self._defaults
        for name, value in changes:
            settings = settings.changed(name, value, self._defaults)
        return settings


@contextmanager
def _held(link: socket.socket, admission: Admission, release: Release, inputs: Inputs) -> Iterator[None]:
    """The server keeps the clock, since it outlives a worker that dies in here."""

    def wait_after(message: object) -> None:
        try:
            channel.send(link, message)
            channel.receive(link)
        except (EOFError, OSError):  # the server has gone, which is no failure of the analyst's
            os._exit(1)

    wait_after(Reading(admission, Work.of(release, inputs)))
    try:
        yield
    finally:
        wait_after("read")


def _withheld(policy: Policy, analyst: str, error: Exception) -> PgError:
    with suppress(Error), closing(Ledger(policy)) as ledger:
        detail = str(error) if isinstance(error, Error) else "".join(traceback.format_exception(error))
        ledger.note("error", analyst=analyst, detail=detail)
    return PgError("XX000", FOR_THE_STEWARD)


def _detach(link: socket.socket, memory: tuple[threading.Event, int] | None) -> None:
    """From here on the process ends with its link to the server, or on passing its limit in megabytes."""
    link.setblocking(True)
    for number in (signal.SIGINT, signal.SIGHUP):  # a terminal sends these to all, and the server decides
        signal.signal(number, signal.SIG_IGN)
    # A core dump or a library's last words could hold private rows.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    def watch() -> None:
        poll = select.poll()
        poll.register(link, select.POLLHUP)
        while not poll.poll(50):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (
                20 if sys.platform == "darwin" else 10
            )
            if memory and memory[0].is_set() and peak > memory[1]:
                os._exit(OUT_OF_MEMORY)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
