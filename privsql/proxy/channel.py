"""What the server and a worker process say to each other, and how it is framed."""

import asyncio
import pickle
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from privsql.budget import Admission
from privsql.proxy.messages import Fields
from privsql.proxy.timing import Work
from privsql.state.arrow import pack, unpack

_HEADER = struct.Struct("QQ")


@dataclass(frozen=True)
class Request:
    action: Literal["prepare", "describe", "execute"]
    """To prepare is to describe a statement whose parameters have no values yet."""
    sql: str
    database: str
    variables: Mapping[str, str]
    privacy: tuple[tuple[str, str], ...]
    """Those of privsql's settings that the analyst has changed."""
    oids: tuple[int, ...] = ()
    values: tuple[bytes | None, ...] = ()
    binary: tuple[bool, ...] = ()
    promised: Fields | None = None


@dataclass(frozen=True)
class Reply:
    fields: Fields | None
    oids: tuple[int, ...] = ()
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Opened:
    """The first message of a worker, or the only one of a survey."""

    version: str
    scans: Mapping[str, float]


@dataclass(frozen=True)
class Reading:
    """A query is charged, and the worker waits for leave to read private rows.

    The server says "go on", the worker says "read" when it has, and the server says "go on" at the deadline.
    """

    admission: Admission
    work: Work


def _framed(message: object, rows_size: int = 0) -> bytes:
    data = pickle.dumps(message)
    return _HEADER.pack(len(data), rows_size) + data


def send(link: socket.socket, message: object, rows: pa.Table | None = None) -> None:
    if rows is None:
        link.sendall(_framed(message))
        return
    data = pack(rows)
    link.sendall(_framed(message, data.size) + data[: 1 << 16].to_pybytes())
    if data.size > 1 << 16:
        link.sendall(data[1 << 16 :])


def receive(link: socket.socket) -> object:
    def exactly(size: int) -> bytes:
        if len(data := link.recv(size, socket.MSG_WAITALL)) < size:
            raise EOFError
        return data

    size, _ = _HEADER.unpack(exactly(_HEADER.size))
    return pickle.loads(exactly(size))


async def tell(link: socket.socket, message: object) -> None:
    await asyncio.get_running_loop().sock_sendall(link, _framed(message))


async def hear(link: socket.socket) -> tuple[object, pa.Table | None]:
    async def exactly(size: int) -> pa.Buffer:
        data = pa.allocate_buffer(size)
        rest = memoryview(data)
        while rest:
            if not (count := await asyncio.get_running_loop().sock_recv_into(link, rest)):
                raise EOFError
            rest = rest[count:]
        return data

    size, rows_size = _HEADER.unpack(await exactly(_HEADER.size))
    message = pickle.loads(await exactly(size))
    return message, unpack(await exactly(rows_size)) if rows_size else None
