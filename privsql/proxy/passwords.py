"""Logins: a SCRAM verifier for each analyst, in the state folder. No password is stored."""

import hmac
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from scramp import ScramException, ScramMechanism

from privsql.errors import OperationalError, ProgrammingError
from privsql.policy import Policy

FORMAT = 1
MECHANISM = "SCRAM-SHA-256"
MIN_LENGTH = 8
_ITERATIONS = 4096
_SALT_BYTES = 16

Verifier = tuple[bytes, bytes, bytes, int]
"""The salt, stored key, server key and number of iterations."""


def set_password(policy: Policy, analyst: str, password: str) -> None:
    if len(password) < MIN_LENGTH:
        raise ProgrammingError(f"A password needs at least {MIN_LENGTH} characters.")
    try:
        verifier = ScramMechanism(MECHANISM).make_auth_info(
            password, _ITERATIONS, secrets.token_bytes(_SALT_BYTES)
        )
    except (ScramException, UnicodeError):
        raise ProgrammingError("A password cannot hold control or unassigned characters.") from None
    with _logins(policy) as db:
        db.execute("INSERT OR REPLACE INTO logins VALUES (?, ?, ?, ?, ?)", (analyst, *verifier))


def remove_password(policy: Policy, analyst: str) -> bool:
    """Whether there was one."""
    with _logins(policy) as db:
        return bool(db.execute("DELETE FROM logins WHERE analyst = ?", (analyst,)).rowcount)


def verifiers(policy: Policy) -> dict[str, Verifier]:
    """Of the analysts who can log in."""
    with _logins(policy) as db:
        rows = db.execute("SELECT * FROM logins").fetchall()
    return {
        name: (salt, key, other, count) for name, salt, key, other, count in rows if name in policy.analysts
    }


def verifier_for(policy: Policy, name: str) -> Verifier:
    """A name that cannot log in gets one that no password matches, with a salt as steady as a real one."""
    with _logins(policy) as db:
        (secret,) = db.execute("SELECT secret FROM decoy").fetchone()
    salt = hmac.digest(secret, name.encode(), "sha256")[:_SALT_BYTES]
    return verifiers(policy).get(name, (salt, secrets.token_bytes(32), secrets.token_bytes(32), _ITERATIONS))


@contextmanager
def _logins(policy: Policy) -> Iterator[sqlite3.Connection]:
    path = policy.state / "logins.sqlite"
    try:
        policy.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        with closing(sqlite3.connect(path, isolation_level=None)) as db, db:
            ((found,),) = db.execute("PRAGMA user_version")
            if found > FORMAT:
                raise OperationalError(
                    f"{path} has format {found}, and this privsql reads format {FORMAT}. Upgrade privsql."
                )
            if not found:
                db.execute("BEGIN IMMEDIATE")
                db.execute(
                    "CREATE TABLE IF NOT EXISTS logins (analyst PRIMARY KEY, salt, stored, server, iterations)"
                )
                db.execute(
                    "CREATE TABLE IF NOT EXISTS decoy AS SELECT ? AS secret", [secrets.token_bytes(32)]
                )
                db.execute(f"PRAGMA user_version = {FORMAT}")
            yield db
    except (OSError, sqlite3.Error) as error:
        raise OperationalError(
            f"{path} cannot be used: {error}. If it is damaged, remove it and set the passwords again."
        ) from None
