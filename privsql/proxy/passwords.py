"""Logins: a SCRAM verifier for each analyst. No password is stored."""

import hmac
import secrets

from scramp import ScramException, ScramMechanism

from privsql.errors import ProgrammingError
from privsql.policy import Policy
from privsql.state import LOGINS, borrow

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
    with borrow(policy, LOGINS) as db, db.transaction(durable=True):
        db.execute("DELETE FROM logins WHERE analyst = ?", (analyst,))
        db.execute("INSERT INTO logins VALUES (?, ?, ?, ?, ?)", (analyst, *verifier))


def remove_password(policy: Policy, analyst: str) -> bool:
    """Whether there was one."""
    with borrow(policy, LOGINS) as db, db.transaction(durable=True):
        return bool(db.execute("DELETE FROM logins WHERE analyst = ?", (analyst,)).rowcount)


def verifiers(policy: Policy) -> dict[str, Verifier]:
    """Of the analysts who can log in."""
    with borrow(policy, LOGINS) as db:
        rows = db.execute("SELECT * FROM logins").fetchall()
    return {
        name: (salt, key, other, count) for name, salt, key, other, count in rows if name in policy.analysts
    }


def verifier_for(policy: Policy, name: str) -> Verifier:
    """A name that cannot log in gets one that no password matches, with a salt as steady as a real one."""
    with borrow(policy, LOGINS) as db:
        while not (secret := db.execute("SELECT secret FROM decoy ORDER BY secret").fetchone()):
            with db.transaction(durable=True):
                db.execute(
                    "INSERT INTO decoy SELECT ? WHERE NOT EXISTS (SELECT 1 FROM decoy)",
                    [secrets.token_bytes(32)],
                )
    salt = hmac.digest(secret[0], name.encode(), "sha256")[:_SALT_BYTES]
    return verifiers(policy).get(name, (salt, secrets.token_bytes(32), secrets.token_bytes(32), _ITERATIONS))
