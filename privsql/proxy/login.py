"""A connection's start: TLS, the start-up message and the SCRAM exchange."""

import asyncio
import re
import ssl
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from scramp import ScramException, ScramMechanism

from privsql.errors import OperationalError
from privsql.proxy.messages import MAX_LOGIN_MESSAGE, Body, Wire, text
from privsql.proxy.passwords import MECHANISM, Verifier
from privsql.proxy.states import Fatal

LOGIN_SECONDS = 20
_CANCEL, _TLS, _GSS = 80877102, 80877103, 80877104
_FREE_FAILURES = 3
_LONGEST_GAP = 5
_FORGET_SECONDS = 900
_REMEMBERED = 50_000


@dataclass(frozen=True)
class Tls:
    context: ssl.SSLContext
    certificate: str
    """In PEM. The SCRAM exchange is bound to it, so that it cannot be relayed."""


def load_tls(certificate: Path, key: Path | None) -> Tls:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
        blocks = re.findall(
            "-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", certificate.read_text("latin-1")
        )
        return Tls(context, blocks[0])
    except (OSError, IndexError) as error:
        raise OperationalError(
            f"The certificate {certificate} and its key cannot be used: {error}. "
            "Give PEM files, and a key with no passphrase."
        ) from None


async def start_up(wire: Wire, tls: Tls | None) -> dict[str, str] | bytes:
    """The client's parameters, or the key of a connection whose statement it wants cancelled."""
    asked: set[int] = set()
    body = await wire.receive_untyped()
    while (code := body.integer()) in {_TLS, _GSS} - asked:
        asked.add(code)
        if code == _TLS and tls:
            # Bytes that came before the handshake would otherwise pass for encrypted ones.
            wire.writer.transport.pause_reading()  # type: ignore[attr-defined]
            if wire.reader.has_unread_data():
                raise Fatal("08P01", "Unencrypted data came after the request for TLS.")
            wire.writer.write(b"S")
            await wire.writer.start_tls(tls.context)
        else:
            wire.writer.write(b"N")
        body = await wire.receive_untyped()
    if code == _CANCEL:
        return body.take(8)
    if code >> 16 != 3:
        raise Fatal("0A000", "This server speaks version 3.0 of PostgreSQL's protocol.")
    if tls and _TLS not in asked:
        raise Fatal("28000", "This server needs TLS. Connect with sslmode=verify-full.")
    parameters = {}
    while name := body.text():
        parameters[name] = body.text()
    extensions = [name for name in parameters if name.startswith("_pq_.")]
    if code & 0xFFFF or extensions:
        wire.send(b"v", (3 << 16).to_bytes(4) + len(extensions).to_bytes(4) + b"".join(map(text, extensions)))
    if not parameters.get("user"):
        raise Fatal("28000", "Give the analyst's name as the user.")
    return {name: value for name, value in parameters.items() if name not in extensions}


async def check_password(wire: Wire, verifier: Verifier, tls: Tls | None) -> bytes | None:
    """The server's last word, still to be sent, if the client knows the password."""
    offered = [f"{MECHANISM}-PLUS", MECHANISM] if tls else [MECHANISM]
    body = await _exchange(wire, 10, b"".join(map(text, offered)) + b"\0")
    if (chosen := body.text()) not in offered:
        raise Fatal("08P01", f"This server logs in with {MECHANISM} alone.")
    binding = ("tls-server-end-point", tls.certificate) if tls else None
    with suppress(ScramException, ValueError):
        server = ScramMechanism(chosen).make_server(lambda _: verifier, binding)
        flag, authorization, bare = (body.value() or b"").decode().split(",", 2)
        # The name that counts is the start-up message's. libpq leaves this one empty, which scramp rejects.
        server.set_client_first(f"{flag},{authorization},{re.sub('^n=[^,]*', 'n=user', bare)}")
        server.client_first_bare = bare
        body = await _exchange(wire, 11, server.get_server_first().encode())
        server.set_client_final(body.rest().decode())
        return str(server.get_server_final()).encode()
    return None


async def _exchange(wire: Wire, code: int, data: bytes) -> Body:
    wire.send(b"R", code.to_bytes(4) + data)
    await wire.flush()
    kind, body = await wire.receive(MAX_LOGIN_MESSAGE)
    if kind != b"p":
        raise Fatal("08P01", "The login was expected to go on.")
    return body


class Throttle:
    """Spaces out the verdicts for a name from an address, once it has failed a few times.

    A right password waits like a wrong one, or silence would be the verdict.
    """

    def __init__(self) -> None:
        self._records: OrderedDict[int, tuple[int, float]] = OrderedDict()

    async def wait(self, address: str, user: str, right: bool) -> None:
        key, now = hash((address, user)), time.monotonic()
        failures, turn = self._records.get(key, (0, now))
        failures, turn = 0 if turn < now - _FORGET_SECONDS else failures, max(turn, now)
        if turn - now > LOGIN_SECONDS / 2:
            raise Fatal("28000", "There have been too many failed logins. Try again in a minute.")
        # A right password forgives nothing, so that a busy dashboard cannot give cover to a guesser.
        if not right:
            gap = min(0.25 * 2 ** min(failures - _FREE_FAILURES, 10), _LONGEST_GAP)
            self._records[key] = failures + 1, turn + (gap if failures >= _FREE_FAILURES else 0)
            self._records.move_to_end(key)
            if len(self._records) > _REMEMBERED:
                self._records.popitem(last=False)
        await asyncio.sleep(turn - now)
