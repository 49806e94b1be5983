import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest

from privsql.budget import Cost


def admitted(scenario, state, address):
    """The (analyst, key) of each query that the scenario's children were allowed to answer."""
    command = [
        sys.executable,
        Path(__file__).with_name("children.py"),
        scenario,
        state,
        *filter(None, [address]),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return [tuple(line.split()) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("scenario", ["one_budget", "shared_cap"])
def test_eight_processes_racing_to_create_and_spend_get_exactly_the_budget(
    open_ledger, state, address, scenario
):
    queries = admitted(scenario, state, address)
    assert len(queries) == 301
    assert sorted(queries) == sorted((entry.analyst, entry.sql) for entry in open_ledger().log())
    assert not list(state.glob(".ledger-*"))


@pytest.mark.parametrize(
    ("address", "scenario"),
    [("sqlite", "each_statement"), ("sqlite", "random_moments"), ("postgres", "random_moments")],
    indirect=["address"],
)
def test_kill_9_leaves_no_answer_without_its_charge(open_ledger, state, address, scenario):
    queries = admitted(scenario, state, address)
    ledger = open_ledger(shared=1000, alice=1000, bob=1000)
    db = ledger._db
    if not address:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with db.transaction(durable=False):  # waits for a commit that the last child had already sent
        held = set(db.execute("SELECT analyst, key FROM paid"))
        drawn = set(db.execute("SELECT 'alice', key FROM answers"))
    charged = {(entry.analyst, entry.sql) for entry in ledger.log()}

    assert len(queries) > 10
    assert {*queries, *held, *drawn} <= charged
    tenth = Cost(Fraction(1, 10))
    counts = {name: sum(analyst == name for analyst, _ in charged) for name in ("alice", "bob")}
    for name, count in counts.items():
        assert ledger.balance(name, tenth).epsilon_spent == count / 10
    assert ledger.shared_balance().epsilon_spent == counts["alice"] / 10
    for analyst, key in held:
        assert (
            len(ledger.admit(analyst, tenth, key=key, sql=key, reuse=True).stored.tables["release"]) == 1000
        )
    if scenario == "each_statement":
        assert charged - held, "no child died between its charge and its answer"
