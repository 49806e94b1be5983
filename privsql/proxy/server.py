"""Listens, logs clients in, and answers the steward's signals."""

import asyncio
import ipaddress
import itertools
import os
import re
import resource
import secrets
import signal
import socket
import ssl
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from privsql.errors import Error, OperationalError
from privsql.policy import load_policy
from privsql.proxy import login, passwords
from privsql.proxy.backend import Backend
from privsql.proxy.connection import Connection
from privsql.proxy.log import log
from privsql.proxy.messages import Reader, Wire
from privsql.proxy.pool import Pool, tell_steward
from privsql.proxy.portals import Allowance
from privsql.proxy.states import FOR_THE_STEWARD, Fatal, PgError

MAX_STRANGERS = 500
"""Connections that have not logged in. One more ends the oldest, so idle ones cannot shut anybody out."""

_SHUTDOWN_SECONDS = 5
_OPEN_FILES = 10_240


def serve(
    policy: Path, host: str, port: int, certificate: Path | None = None, key: Path | None = None
) -> None:
    """Until SIGINT or SIGTERM."""
    addresses = addresses_to_serve(host, encrypted=certificate is not None)
    os.umask(0o077)
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < allowed < _OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(_OPEN_FILES, most) if most > 0 else _OPEN_FILES, most)
        )
    asyncio.run(_Server(policy, certificate, key).run(addresses, port))


def addresses_to_serve(host: str, encrypted: bool) -> list[str]:
    try:
        found = socket.getaddrinfo(host or None, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError):
        raise OperationalError(f"{host} is not an address of this machine. Check --host.") from None
    addresses = sorted({str(entry[4][0]) for entry in found})
    if not encrypted and not all(ipaddress.ip_address(address).is_loopback for address in addresses):
        raise OperationalError(
            f"Other machines could reach {host or 'every address'}, so it needs TLS. "
            "Give --tls-cert and --tls-key, or serve on 127.0.0.1."
        )
    return addresses


@dataclass(eq=False)
class _Client:
    task: asyncio.Task[Any]
    number: int
    key: bytes = b""
    connection: Connection | None = None
    verifier: passwords.Verifier | None = None
    farewell: PgError | None = None

    def end(self, farewell: PgError | None = None) -> None:
        self.farewell = self.farewell or farewell
        self.task.cancel()


class _Server:
    def __init__(self, path: Path, certificate: Path | None, key: Path | None) -> None:
        self._path, self._certificate, self._key = path, certificate, key
        self._tls = self._load_tls()
        self._pool, self._throttle = Pool(), login.Throttle()
        self._numbers = itertools.count(1)
        self._strangers: dict[int, _Client] = {}
        self._clients: defaultdict[str, set[_Client]] = defaultdict(set)
        self._by_key: dict[bytes, Connection] = {}
        self._allowances: defaultdict[str, Allowance] = defaultdict(Allowance)

    async def run(self, addresses: list[str], port: int) -> None:
        loop, task, reload = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()
        assert task
        loop.set_exception_handler(lambda _, context: _log_fault(context.get("exception")))
        loop.add_signal_handler(signal.SIGHUP, reload.set)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            policy = load_policy(self._path)
            logins = passwords.verifiers(policy)
            await self._pool.load(policy)
            listener = await self._listen(addresses, port)
            if not logins:
                log("no_logins", hint="nobody can log in yet; run: privsql password POLICY NAME")
            try:
                await self._keep_house(reload)
            finally:
                listener.close()
                await self._shut_down()
        log("stopped")

    async def _listen(self, addresses: list[str], port: int) -> asyncio.Server:
        def protocol() -> asyncio.Protocol:
            reader = Reader()
            return asyncio.StreamReaderProtocol(reader, lambda _, writer: self._accept(Wire(reader, writer)))

        try:
            listener = await asyncio.get_running_loop().create_server(protocol, addresses, port, backlog=512)
        except OSError as error:
            raise OperationalError(
                f"Cannot listen on {', '.join(addresses)}, port {port}: {os.strerror(error.errno or 0)}. "
                "Choose another --port or --host."
            ) from None
        for each in listener.sockets:
            host, port = each.getsockname()[:2]
            log("listening", host=host, port=port, tls=bool(self._tls), pid=os.getpid())
        return listener

    async def _keep_house(self, reload: asyncio.Event) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(60):
                    await reload.wait()
                reload.clear()
                try:
                    await self._reload()
                except Exception as error:
                    _log_fault(error)
                    log("reload_refused")
            self._pool.retire_idle()

    def _load_tls(self) -> login.Tls | None:
        return login.load_tls(self._certificate, self._key) if self._certificate else None

    async def _reload(self) -> None:
        try:
            policy, tls = load_policy(self._path), self._load_tls()
            logins = await asyncio.to_thread(passwords.verifiers, policy)
        except Error as error:  # these quote the steward's own files, and no data
            log("reload_refused", cause=str(error))
            return
        try:
            await self._pool.load(policy)
        except Error as error:
            await tell_steward(self._pool.policy, "reload_refused", error)
            return
        self._tls = tls
        for name, clients in self._clients.items():
            for client in clients:
                if client.verifier != logins.get(name):
                    client.end(PgError("57P01", "The steward has changed or removed this login."))
                elif client.connection:
                    client.connection.backend.variables.use(policy.analysts[name])
        log("reloaded")

    async def _shut_down(self) -> None:
        clients = [*self._strangers.values(), *itertools.chain(*self._clients.values())]
        for client in clients:
            client.end(PgError("57P01", "The server is shutting down."))
        await asyncio.gather(*(client.task for client in clients), return_exceptions=True)
        await self._pool.close(_SHUTDOWN_SECONDS)

    async def _accept(self, wire: Wire) -> None:
        task = asyncio.current_task()
        assert task
        client = _Client(task, next(self._numbers))
        if len(self._strangers) >= MAX_STRANGERS:
            self._strangers.pop(next(iter(self._strangers))).end()
        self._strangers[client.number] = client
        try:
            wire.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            await self._serve(wire, client)
        except PgError as error:
            client.farewell = error
            log("refused", connection=client.number, state=error.state)
        except (asyncio.CancelledError, EOFError, ConnectionError, TimeoutError, ssl.SSLError):
            pass
        except Exception as error:
            client.farewell = PgError("XX000", FOR_THE_STEWARD)
            _log_fault(error)
        finally:
            self._strangers.pop(client.number, None)
            wire.reader.on_end = None
            wire.close(client.farewell)

    async def _serve(self, wire: Wire, client: _Client) -> None:
        address = str((wire.writer.get_extra_info("peername") or ["unknown"])[0])
        async with asyncio.timeout(login.LOGIN_SECONDS):
            tls = self._tls
            parameters = await login.start_up(wire, tls)
            if isinstance(parameters, bytes):
                if target := self._by_key.get(parameters):
                    target.cancel()
                return
            user = parameters["user"]
            client.verifier = await self._authenticate(wire, tls, address, user)
        if len(self._clients[user]) >= (most := self._pool.policy.proxy.connections):
            raise Fatal("53300", f"{user} has {most:,} connections open, which is the limit. Close some.")
        backend = Backend(wire, self._pool, self._allowances[user], user, parameters.get("database") or user)
        for name, value in _settings_asked(parameters):
            # A client learns from ParameterStatus that the encoding is UTF-8 after all.
            if name != "client_encoding" and (warning := backend.variables.set(name, value)):
                wire.notice(warning, "WARNING", "01000")
        backend.variables.keep_as_defaults()
        client.connection = Connection(wire, backend, client.number)
        client.key = (secrets.randbelow(2**31 - 1) + 1).to_bytes(4) + secrets.token_bytes(4)
        wire.send(b"K", client.key)

        self._strangers.pop(client.number, None)
        self._clients[user].add(client)
        self._by_key[client.key] = client.connection
        wire.reader.on_end = client.end
        log("connected", connection=client.number, analyst=user, address=address)
        try:
            await client.connection.serve()
        finally:
            self._clients[user].discard(client)
            del self._by_key[client.key]
            backend.statements.clear()
            backend.portals.clear()
            log("disconnected", connection=client.number, analyst=user)

    async def _authenticate(
        self, wire: Wire, tls: login.Tls | None, address: str, user: str
    ) -> passwords.Verifier:
        # In threads, since a ledger in PostgreSQL may be slow to answer.
        verifier = await asyncio.to_thread(passwords.verifier_for, self._pool.policy, user)
        last_word = await login.check_password(wire, verifier, tls)
        await self._throttle.wait(address, user, right=last_word is not None)
        # The login may have been removed in the meantime.
        logins = await asyncio.to_thread(passwords.verifiers, self._pool.policy)
        if logins.get(user) != verifier or last_word is None:
            # A name that is nobody's may be a password typed in the wrong box.
            log("login_failed", analyst=user if user in self._pool.policy.analysts else None, address=address)
            raise Fatal("28P01", f'password authentication failed for user "{user}"')
        wire.send(b"R", (12).to_bytes(4) + last_word)
        wire.send(b"R", bytes(4))
        return verifier


def _settings_asked(parameters: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Those given by name, and those in `options`, such as `-c epsilon=0.1`."""
    options = parameters.get("options", "").strip()
    option = re.compile(r"(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*)\s*")
    if option.sub("", options):
        raise Fatal("42601", "The connection's options are written like this: -c epsilon=0.1")
    for name, value in option.findall(options):
        yield name.lower().replace("-", "_"), re.sub(r"\\(.)", r"\1", value)
    for name, value in parameters.items():
        if name not in ("user", "database", "options"):
            yield name.lower(), value


def _log_fault(error: BaseException | None) -> None:
    """Only privsql's own errors are known not to quote a value."""
    frames = traceback.extract_tb(error.__traceback__) if error else []
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else None
    cause = str(error) if isinstance(error, OperationalError) else None
    log("fault", kind=type(error).__name__, at=place, cause=cause)
