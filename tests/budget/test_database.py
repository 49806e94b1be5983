import os
import sqlite3
from contextlib import closing
from fractions import Fraction

import pytest

from privsql.budget import Answer, Cost
from privsql.errors import InterfaceError, OperationalError
from privsql.state import parts


@pytest.fixture
def address():
    """These tests are of the SQLite file alone."""


def ask(ledger, analyst="alice"):
    return ledger.admit(analyst, Cost(Fraction(1)), key="q", sql="SELECT 1", reuse=True)


def test_state_is_for_its_owner_alone_whatever_the_umask(open_ledger, state):
    umask = os.umask(0)
    try:
        ask(open_ledger())
    finally:
        os.umask(umask)
    assert {path.name: path.stat().st_mode & 0o777 for path in (state, *state.iterdir())} == {
        "state": 0o700,
        "ledger.sqlite": 0o600,
        "ledger.sqlite-wal": 0o600,
        "ledger.sqlite-shm": 0o600,
    }


def test_what_must_survive_a_power_cut_is_synced_and_the_rest_is_not(open_ledger):
    ledger = open_ledger()

    def synced():
        return ledger._db.execute("PRAGMA synchronous").fetchone() == (2,)

    assert ledger._db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    admission = ask(ledger)
    assert synced()
    ledger.store(admission, Answer({}))
    assert not synced()
    assert ask(ledger, "bob").charged and synced()
    assert not ask(ledger, "bob").charged and not synced()
    ledger.fail(admission, "cause")
    assert synced()
    ledger.note("refused", analyst="alice")
    assert not synced()
    ledger.note("replaced")
    assert synced()


def test_a_newer_format_is_an_error(open_ledger, state):
    open_ledger().close()
    with closing(sqlite3.connect(state / "ledger.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(OperationalError, match=r"format 2.*Upgrade"):
        open_ledger()


@pytest.mark.parametrize("contents", [b"", b"not a database" * 100], ids=["emptied", "overwritten"])
def test_a_damaged_ledger_is_never_replaced_by_a_fresh_budget(open_ledger, state, contents):
    state.mkdir()
    (state / "ledger.sqlite").write_bytes(contents)
    with pytest.raises(OperationalError, match="backup"):
        open_ledger()
    assert (state / "ledger.sqlite").read_bytes() == contents


def test_state_that_is_no_folder_is_an_error(open_ledger, state):
    state.touch()
    with pytest.raises(OperationalError, match="writable folder"):
        open_ledger()


def test_a_locked_ledger_admits_nothing_and_recovers(open_ledger, state, monkeypatch):
    monkeypatch.setattr(parts, "WAIT_SECONDS", 0.01)
    ledger = open_ledger()
    with closing(sqlite3.connect(state / "ledger.sqlite")) as db:
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(OperationalError, match="locked"):
            ask(ledger)
    assert ask(ledger).charged
    assert len(ledger.log()) == 1


def test_a_full_disk_admits_nothing(open_ledger):
    ledger = open_ledger()
    ledger._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(OperationalError, match="full"):
        ledger.admit("alice", Cost(Fraction(1)), key="q", sql="x" * 50_000, reuse=True)
    assert ledger.log() == []


def test_a_closed_ledger_is_an_interface_error(open_ledger):
    ledger = open_ledger()
    ledger.close()
    with pytest.raises(InterfaceError, match="closed"):
        ask(ledger)
