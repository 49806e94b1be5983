"""The messages of PostgreSQL's protocol, version 3.0, and the socket that they cross."""

import asyncio
import struct
from collections.abc import Callable, Sequence

from privsql.proxy.states import Fatal, PgError
from privsql.proxy.types import PgType

MAX_MESSAGE = 1 << 20
MAX_LOGIN_MESSAGE = 10_000
_FLUSH_AT = 1 << 16

Fields = tuple[tuple[str, PgType], ...]
"""A result's columns, as a client is told of them."""


def text(value: str) -> bytes:
    return value.replace("\0", "").encode(errors="replace") + b"\0"


def report(severity: str, state: str, message: str) -> bytes:
    """The body of an ErrorResponse or a NoticeResponse."""
    return b"S%sV%sC%sM%s\0" % (text(severity), text(severity), text(state), text(message[:10_000]))


def row_description(fields: Fields, binary: Sequence[bool]) -> bytes:
    return struct.pack("!H", len(fields)) + b"".join(
        text(name) + struct.pack("!IhIhih", 0, 0, type_.oid, type_.length, type_.typmod, is_binary)
        for (name, type_), is_binary in zip(fields, binary, strict=True)
    )


def each_format(codes: Sequence[int], count: int) -> tuple[bool, ...]:
    """Whether each value is binary. No code means text, and a single code covers them all."""
    if not set(codes) <= {0, 1} or len(codes) not in (0, 1, count):
        raise PgError("08P01", f"Bind needs 0, 1 or {count} format codes here, each 0 or 1.")
    return tuple(map(bool, codes)) if len(codes) > 1 else (any(codes),) * count


class Body:
    """Reads one message's fields in order."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._at:
            raise _malformed()
        self._at += size
        return self._data[self._at - size : self._at]

    def integer(self) -> int:
        return int.from_bytes(self.take(4), signed=True)

    def count(self) -> int:
        return int.from_bytes(self.take(2))

    def numbers(self, code: str) -> tuple[int, ...]:
        """A count, then that many of one of `struct`'s kinds."""
        layout = f"!{self.count()}{code}"
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def value(self) -> bytes | None:
        size = self.integer()
        return None if size == -1 else self.take(size)

    def text(self) -> str:
        data = self.take(self._data.find(0, self._at) - self._at)
        self._at += 1
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise PgError("22021", "The text is not valid UTF-8, the only encoding served.") from None

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)

    def end(self) -> None:
        if self._at != len(self._data):
            raise _malformed()


def _malformed() -> PgError:
    return PgError("08P01", "The message does not have the layout that the protocol gives its type.")


class Reader(asyncio.StreamReader):
    """Says when the client has gone, even while nothing is reading."""

    on_end: Callable[[], object] | None = None
    _buffer: bytearray

    def feed_eof(self) -> None:
        super().feed_eof()
        if self.on_end:
            self.on_end()

    def set_exception(self, exc: Exception) -> None:
        super().set_exception(exc)
        if self.on_end:
            self.on_end()

    def has_unread_data(self) -> bool:
        return bool(self._buffer)


class Wire:
    def __init__(self, reader: Reader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self._pending = bytearray()

    async def receive(self, limit: int = MAX_MESSAGE) -> tuple[bytes, Body]:
        header = await self.reader.readexactly(5)
        return header[:1], await self._body(header[1:], limit)

    async def receive_untyped(self) -> Body:
        """A connection's first messages have no type."""
        return await self._body(await self.reader.readexactly(4), MAX_LOGIN_MESSAGE)

    async def _body(self, length: bytes, limit: int) -> Body:
        size = int.from_bytes(length) - 4
        if not 0 <= size <= limit:
            raise Fatal("08P01", f"A message's length is not valid, or is over the limit of {limit:,} bytes.")
        return Body(await self.reader.readexactly(size))

    def send(self, kind: bytes, body: bytes = b"") -> None:
        self._pending += kind + (len(body) + 4).to_bytes(4) + body

    def send_whole(self, messages: memoryview) -> None:
        self._pending += messages

    def notice(self, message: str, severity: str = "NOTICE", state: str = "00000") -> None:
        self.send(b"N", report(severity, state, message))

    async def flush(self) -> None:
        pending, self._pending = self._pending, bytearray()
        self.writer.write(pending)
        await self.writer.drain()

    async def flush_if_full(self) -> None:
        if len(self._pending) >= _FLUSH_AT:
            await self.flush()

    def close(self, farewell: PgError | None) -> None:
        if self.writer.is_closing():
            return
        if farewell:
            self.send(b"E", report("FATAL", farewell.state, farewell.message))
            self.writer.write(self._pending)
        # A client that never reads would otherwise keep its socket for ever.
        if self.writer.transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(1, self.writer.transport.abort)
        self.writer.close()
