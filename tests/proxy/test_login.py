import asyncio
import socket
import sqlite3
import ssl
import subprocess
from contextlib import closing

import asyncpg
import psycopg
import pytest
from typer.testing import CliRunner

from privsql.cli.app import app
from privsql.errors import OperationalError
from privsql.policy import load_policy
from privsql.proxy import login, passwords
from privsql.proxy import server as serving
from privsql.proxy.states import Fatal
from tests.proxy.raw import Raw, message, start_up
from tests.proxy.shop import write_shop

ASK_FOR_TLS = message(b"", (80877103).to_bytes(4))


def password(policy, *arguments, typed=""):
    """The error, if there is one."""
    return CliRunner().invoke(app, ["password", str(policy), *arguments], input=typed).exception


def test_an_unknown_user_looks_like_a_wrong_password(server):
    def attempt(user):
        with Raw(server) as raw:
            raw.log_in(user, "not the password")
            _, salt, iterations = raw.challenge.split(",")
            state, text = raw.error
            return salt, (raw.greeting, len(raw.challenge), iterations, state, text.replace(user, "NAME"))

    known, unknown, again, other = map(attempt, ("poor", "nobody", "nobody", "somebody"))
    assert known[1] == unknown[1] and known[1][3] == "28P01"
    assert unknown[0] == again[0] != other[0]
    assert "nobody" not in server.log.read_text()


def test_failures_are_slowed_even_in_parallel(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(login.asyncio, "sleep", sleep)
    monkeypatch.setattr(login.time, "monotonic", lambda: 100.0)
    throttle = login.Throttle()

    async def run():
        for right in [False] * 8 + [True, False]:
            await throttle.wait("here", "ann", right)
        with pytest.raises(Fatal, match="too many"):
            await throttle.wait("here", "ann", True)
        await throttle.wait("there", "ann", True)
        await throttle.wait("here", "bob", True)

    asyncio.run(run())
    assert waits == [0, 0, 0, 0, 0.25, 0.75, 1.75, 3.75, 7.75, 7.75, 0, 0]


def test_the_password_command(tmp_path, serve):
    server = serve(write_shop(tmp_path))
    assert password(server.policy, "ann", typed="pâss word\n") is None
    server.connect("ann", password="pâss word").close()
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        server.connect("ann")
    assert "at least 8" in str(password(server.policy, "ann", typed="short\n"))
    assert "Did you mean ann?" in str(password(server.policy, "anne", typed="long enough\n"))

    with server.connect("bob") as bob:
        bob.execute("SELECT count(*) FROM people")
        assert password(server.policy, "bob", "--remove") is None
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            server.connect("bob")
        server.reload()
        with pytest.raises(psycopg.errors.AdminShutdown):
            bob.execute("SELECT 1")

    state = load_policy(server.policy).state
    for path in {state, *state.rglob("*")} - {server.log}:
        assert path.stat().st_mode & 0o077 == 0, path
        assert path.is_dir() or "pâss word".encode() not in path.read_bytes()


def test_logins_of_a_newer_format_are_an_error(tmp_path):
    policy = load_policy(write_shop(tmp_path))
    passwords.set_password(policy, "ann", "long enough")
    with closing(sqlite3.connect(policy.state / "logins.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(OperationalError, match="Upgrade privsql"):
        passwords.verifiers(policy)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1"])
def test_only_loopback_is_served_without_tls(monkeypatch, tmp_path, host):
    # So that nothing could be bound even if the check were broken.
    monkeypatch.setattr(serving, "_Server", None)
    with pytest.raises(OperationalError, match="needs TLS"):
        serving.serve(tmp_path / "policy.yaml", host, 0)
    assert serving.addresses_to_serve(host, encrypted=True)
    assert serving.addresses_to_serve("127.0.0.1", encrypted=False) == ["127.0.0.1"]


def test_tls(tmp_path, serve):
    certificate, key = tmp_path / "server.crt", tmp_path / "server.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=privsql"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    server = serve(write_shop(tmp_path), "--tls-cert", certificate, "--tls-key", key)

    for binding in ("require", "disable"):
        with server.connect(sslmode="verify-full", sslrootcert=certificate, channel_binding=binding) as con:
            assert len(con.execute("SELECT * FROM generate_series(1, 50000)").fetchall()) == 50_000
    with pytest.raises(psycopg.OperationalError, match="needs TLS"):
        server.connect(sslmode="disable")

    async def with_asyncpg():
        connection = await asyncpg.connect(
            **server.address(), ssl=ssl.create_default_context(cafile=certificate)
        )
        with pytest.raises(TimeoutError):
            await connection.fetch("SELECT sum(n) FROM generate_series(1, 1000000000000) t(n)", timeout=0.3)
        assert await connection.fetchval("SELECT count(*) FROM regions") == 5
        await connection.close()

    asyncio.run(with_asyncpg())
    with Raw(server) as raw:
        assert raw.ask(ASK_FOR_TLS + start_up(user="ann")) == "E" and "Unencrypted" in raw.error[1]
    with socket.create_connection((server.host, server.port), timeout=30) as plain:
        plain.sendall(ASK_FOR_TLS)
        assert plain.recv(1) == b"S"
        plain.sendall(b"this is no handshake")
        plain.recv(100)
    assert server.stop() == 0 and not server.events("fault")

    with pytest.raises(OperationalError, match="PEM"):
        login.load_tls(key, None)


def test_idle_strangers_shut_nobody_out(server):
    idle = [
        socket.create_connection((server.host, server.port), 30) for _ in range(serving.MAX_STRANGERS + 1)
    ]
    try:
        server.connect().close()
        assert idle[0].recv(1) == b""
    finally:
        for each in idle:
            each.close()
