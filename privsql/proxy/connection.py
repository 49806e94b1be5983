"""The simple and the extended query protocol, for a client that has logged in."""

import asyncio
import struct
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

import pyarrow as pa

from privsql.proxy import commands
from privsql.proxy.backend import Backend
from privsql.proxy.log import log
from privsql.proxy.messages import Body, Fields, Wire, each_format, report, row_description, text
from privsql.proxy.portals import Portal, Statement
from privsql.proxy.rows import data_rows
from privsql.proxy.states import Fatal, PgError
from privsql.proxy.types import PgType
from privsql.proxy.variables import REPORTED

_TURN_SECONDS = 0.005
"""How long one connection may keep the others waiting."""
_LONG_TEXT = 5_000
_BATCH_BYTES = 1 << 20
_BATCHES_AHEAD = 2
_SMALL_CELLS = 4_000
"""Less text or fewer cells than these are not worth a thread. A column costs as much as 100 cells."""


class Connection:
    def __init__(self, wire: Wire, backend: Backend, number: int) -> None:
        self._wire, self.backend, self._number = wire, backend, number
        self._reported: Mapping[str, str] = {}
        self._skipping = False
        self._to_describe: Portal | None = None
        self._timeout: asyncio.Timeout | None = None
        self._turn = time.monotonic()
        self._handlers: dict[bytes, Callable[[Body], Awaitable[None]]] = {
            **{b"Q": self._query, b"P": self._parse, b"B": self._bind, b"D": self._describe},
            **{b"E": self._execute, b"C": self._close, b"F": self._function_call},
        }

    async def serve(self) -> None:
        await self._ready()
        while True:
            kind, body = await self._wire.receive()
            if kind == b"X":
                return
            if kind not in self._handlers and kind not in b"SHdcf":  # stray COPY data is to be ignored
                raise Fatal("08P01", f"{kind[0]} is not a type of message that a client can send now.")
            if self._to_describe and kind != b"E":
                await self._guarded(self._describe_pending())
            if not self._skipping and kind in self._handlers:
                await self._guarded(self._handlers[kind](body))
                if kind in b"QF":
                    await self._ready()
            elif kind == b"S":
                await self._ready()
            elif kind == b"H":
                await self._wire.flush()
            await self._take_turns()

    def cancel(self) -> None:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    async def _guarded(self, step: Awaitable[None]) -> None:
        """After an error, messages are skipped until the client has been told that the server is ready."""
        try:
            async with asyncio.timeout(self.backend.variables.timeout) as self._timeout:
                return await step
        except TimeoutError:
            by_client = self._timeout is not None and self._timeout.when() == 0
            cause = "at the client's request" if by_client else "by statement_timeout"
            state, message = "57014", f"The statement was cancelled {cause}. Any charge for it stands."
        except PgError as error:
            state, message = error.state, error.message
            error.__traceback__ = None  # its frames hold portals, which count against the analyst
        finally:
            self._timeout = None
        log("error", connection=self._number, analyst=self.backend.analyst, state=state)
        self._skipping, self._to_describe = True, None
        self.backend.fail()
        self._wire.send(b"E", report("ERROR", state, message))
        return await self._wire.flush()

    async def _ready(self) -> None:
        self._skipping = False
        self.backend.end_implicit_transaction()
        current = self.backend.variables.current
        if current is not self._reported:
            for name in REPORTED:
                if (value := current[name.lower()]) != self._reported.get(name.lower()):
                    self._wire.send(b"S", text(name) + text(value))
            self._reported = current
        self._wire.send(b"Z", self.backend.status)
        await self._wire.flush()

    async def _take_turns(self) -> None:
        """Reading what is buffered already never waits, so a long pipeline would shut the others out."""
        await self._wire.flush_if_full()
        if time.monotonic() - self._turn > _TURN_SECONDS:
            await asyncio.sleep(0)
            self._turn = time.monotonic()

    async def _query(self, body: Body) -> None:
        sql = body.text()
        body.end()
        self.backend.statements.pop("", None)
        self.backend.portals.pop("", None)
        found = await _read(sql)
        if not found:
            self._wire.send(b"I")
        for command in found:
            self.backend.admit(command)
            portal = Portal(command)
            await self._run(portal)
            portal.formats = portal.source.formats if portal.source else ()
            if portal.fields is not None:
                self._send_fields(portal.fields, portal.formats)
            await self._send_rows(portal, 0)
            await self._take_turns()

    async def _parse(self, body: Body) -> None:
        name, sql, oids = body.text(), body.text(), body.numbers("I")
        body.end()
        if not name:
            self.backend.statements.pop("", None)
        found = await _read(sql)
        if len(found) > 1:
            raise PgError("42601", "A prepared statement cannot hold several. Send them one at a time.")
        statement = Statement(found[0] if found else None, oids)
        self.backend.admit(statement.command)
        if name in self.backend.statements:
            raise PgError("42P05", f'The prepared statement "{name[:63]}" exists already.')
        self.backend.hold(statement, len(name) + len(sql) + 50 * len(oids))
        self.backend.statements[name] = statement
        self._wire.send(b"1")

    async def _bind(self, body: Body) -> None:
        name, statement, codes = body.text(), self.backend.statement(body.text()), body.numbers("h")
        values = tuple(body.value() for _ in range(body.count()))
        formats = body.numbers("h")
        body.end()
        self.backend.admit(statement.command)
        wanted = len(statement.oids)
        if len(values) < wanted or (statement.described and len(values) > wanted):
            raise PgError("08P01", f"The statement has {wanted} parameter(s), but {len(values)} were given.")
        binary = each_format(codes, len(values))
        portal = Portal(statement.command, statement.oids, values, binary, formats)
        portal.fields = statement.fields if statement.described else None
        each_format(formats, len(portal.fields or formats))
        self.backend.open(name, portal)
        self._wire.send(b"2")

    async def _describe(self, body: Body) -> None:
        kind, name = _target(body)
        if kind == b"P":
            # An Execute nearly always follows, and its result then says the same with no further work.
            self._to_describe = self.backend.portal(name)
            return
        statement = self.backend.statement(name)
        self.backend.admit(statement.command)
        await self.backend.prepare(statement)
        self._wire.send(b"t", struct.pack(f"!H{len(statement.oids)}I", len(statement.oids), *statement.oids))
        self._send_fields(statement.fields, ())

    async def _describe_pending(self) -> None:
        portal, self._to_describe = self._to_describe, None
        if portal:
            self.backend.admit(portal.command)
            self._send_fields(await self.backend.describe(portal), portal.formats)

    async def _execute(self, body: Body) -> None:
        name, most = body.text(), body.integer()
        body.end()
        if self._to_describe is not self.backend.portals.get(name):
            await self._describe_pending()
        portal = self.backend.portal(name)
        self.backend.admit(portal.command)
        await self._run(portal)
        if self._to_describe:
            self._to_describe = None
            self._send_fields(portal.fields, portal.formats)
        if portal.command is None:
            self._wire.send(b"I")
        else:
            await self._send_rows(portal, most)

    async def _close(self, body: Body) -> None:
        kind, name = _target(body)
        (self.backend.portals if kind == b"P" else self.backend.statements).pop(name, None)
        self._wire.send(b"3")

    async def _function_call(self, _: Body) -> None:
        raise PgError("0A000", "Fast-path function calls are not served. Send a SELECT.")

    async def _run(self, portal: Portal) -> None:
        start, fresh = time.monotonic(), portal.tag is None
        await self.backend.run(portal)
        if fresh and isinstance(portal.command, commands.Query | commands.Fetch):
            taken = round(1000 * (time.monotonic() - start), 1)
            log("statement", connection=self._number, analyst=self.backend.analyst, milliseconds=taken)

    def _send_fields(self, fields: Fields | None, formats: tuple[int, ...]) -> None:
        if fields is None:
            self._wire.send(b"n")
        else:
            self._wire.send(b"T", row_description(fields, each_format(formats, len(fields))))

    async def _send_rows(self, portal: Portal, most: int) -> None:
        tag = portal.tag or ""
        if portal.rows is not None and portal.fields is not None:
            rows = portal.rows.slice(min(portal.position, portal.rows.num_rows), most if most > 0 else None)
            types = [type_ for _, type_ in portal.fields]
            binary = each_format(portal.formats, len(types))
            async for count, messages in _encoded(rows, types, binary):
                self._wire.send_whole(messages)
                portal.position += count
                await self._wire.flush_if_full()
            if 0 < most == rows.num_rows:
                self._wire.send(b"s")
                return
            tag = tag if tag == "SHOW" else f"{tag} {rows.num_rows}"
        self._wire.send(b"C", text(tag))


async def _read(sql: str) -> list[commands.Command]:
    def read() -> list[commands.Command]:
        return [commands.read_command(statement) for statement in commands.split(sql)]

    return await asyncio.to_thread(read) if len(sql) > _LONG_TEXT else read()


def _target(body: Body) -> tuple[bytes, str]:
    kind, name = body.take(1), body.text()
    body.end()
    if kind not in b"SP":
        raise PgError("08P01", "Describe and Close take S for a statement, or P for a portal.")
    return kind, name


async def _encoded(
    rows: pa.Table, types: Sequence[PgType], binary: Sequence[bool]
) -> AsyncIterator[tuple[int, memoryview]]:
    """Batches of DataRows, each with its number of rows. Threads encode the next ones while one is sent."""
    count = rows.num_rows
    if not count:
        return
    if (count + 100) * len(types) <= _SMALL_CELLS and rows.get_total_buffer_size() <= _BATCH_BYTES:
        yield count, data_rows(rows, types, binary)
        return

    def encode(batch: pa.Table) -> tuple[int, memoryview]:
        return batch.num_rows, data_rows(batch, types, binary)

    step = max(1, _BATCH_BYTES * count // (rows.nbytes + 8 * count * len(types)))
    ahead: deque[asyncio.Future[tuple[int, memoryview]]] = deque()
    for start in range(0, count, step):
        ahead.append(asyncio.get_running_loop().run_in_executor(None, encode, rows.slice(start, step)))
        if len(ahead) > _BATCHES_AHEAD:
            yield await ahead.popleft()
    while ahead:
        yield await ahead.popleft()
