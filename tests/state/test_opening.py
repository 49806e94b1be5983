"""Machines that share a ledger share its views and logins, and a change of place forgets nothing."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest
from typer.testing import CliRunner

import privsql
from privsql.budget import Ledger
from privsql.checking.report import check_policy
from privsql.cli.app import app
from privsql.errors import OperationalError, PolicyError
from privsql.policy import load_policy
from privsql.proxy import passwords
from privsql.state import move, postgres
from privsql.views import open_view, store
from tests.state.cluster import SECRET
from tests.support import write_policy
from tests.temporal.world import entry, in_month, on_disk

TABLES = (
    entry(keys=", file: ../stays.parquet")
    + """, cut: {file: ../people.csv, protection: anonymize, unit: row, k: 5, columns: {age: {kind: quasi}}},
    mixed: {file: ../people.csv, protection: perturb, unit: row, epsilon: 1.1, columns: {age: {bounds: [0, 99]}}}"""
)
COUNT = "SELECT count(*) FROM stays"


@pytest.fixture
def machine(tmp_path):
    """Writes the policy of a machine, which has a state folder of its own."""
    on_disk(tmp_path)
    (tmp_path / "people.csv").write_text("age\n" + "\n".join(str(n * 7 % 90) for n in range(100)))

    def write(name, address=None):
        (tmp_path / name).mkdir(exist_ok=True)
        analysts = "ann: {budget: {epsilon: 10}, epsilon: 0.1}"
        return write_policy(tmp_path / name, TABLES, analysts, f"ledger: {address}" if address else "")

    return write


def ask(policy, *queries):
    with privsql.connect(policy, "ann") as connection:
        return [connection.execute(sql).fetchall() for sql in queries]


def log(policy):
    with closing(Ledger(load_policy(policy))) as ledger:
        return ledger.log()


def test_a_move_keeps_everything(machine, address):
    policy = machine("a")
    privsql.publish(policy)
    passwords.set_password(load_policy(policy), "ann", "long enough")
    free = ("SHOW BUDGET", "SHOW LEAKAGE", "FROM cut", "FROM mixed")
    everything = (COUNT, in_month(1), *free)

    def standing(policy, queries=everything):
        logins = [passwords.verifier_for(load_policy(policy), name)[0] for name in ("ann", "nobody")]
        return ask(policy, *queries), logins, store.list_copies(load_policy(policy), "mixed")

    before, entries = standing(policy), log(policy)
    loaded = load_policy(machine("a", address))
    for call in (
        lambda: log(policy),
        lambda: passwords.verifiers(loaded),
        lambda: open_view(loaded, "cut", None),
    ):
        with pytest.raises(OperationalError, match="privsql budget POLICY --move"):
            call()
    said = CliRunner().invoke(app, ["budget", str(policy), "--move"]).output
    assert "Moved to PostgreSQL: ledger, logins, views" in said
    assert log(policy)[:-1] == entries
    assert standing(policy) == before
    # Another machine's file has a data version of its own, so it shares all but the stored answers.
    assert standing(machine("b", address), free) == standing(policy, free)
    assert move(loaded) == []
    assert ask(policy, "SELECT sum(cost) FROM stays", "SHOW BUDGET")[1][0][2] == 0.2
    assert not any(SECRET.encode() in path.read_bytes() for path in loaded.state.glob("*.sqlite*"))


@pytest.mark.parametrize("has_charges", [True, False])
def test_a_process_under_the_old_policy_can_spend_no_more(machine, address, has_charges):
    with privsql.connect(machine("a"), "ann") as old:
        if has_charges:
            old.execute(in_month(1))
            move(load_policy(machine("a", address)))
        ask(machine("a", address), in_month(2))
        with pytest.raises(OperationalError, match="moved to PostgreSQL"):
            old.execute(COUNT)


def test_neither_the_file_nor_another_database_can_take_its_place(machine, address, cluster):
    ask(machine("a", address), COUNT)
    for call in (log, privsql.publish):
        with pytest.raises(OperationalError, match="put the key back"):
            call(machine("a"))
    with pytest.raises(PolicyError, match="nowhere to move to"):
        move(load_policy(machine("a")))
    other = cluster.database()
    for _ in ("empty", "in use"):
        for call in (log, lambda policy: move(load_policy(policy))):
            with pytest.raises(OperationalError, match="it is another"):
                call(machine("a", other))
        ask(machine("b", other), COUNT)
    assert len(log(machine("a", address))) == 1


def test_two_histories_are_not_merged_and_both_stay_usable(machine, address):
    ask(machine("a"), COUNT)
    ask(machine("b", address), COUNT)
    with pytest.raises(OperationalError, match="cannot be merged"):
        move(load_policy(machine("a", address)))
    ask(machine("a"), in_month(1))
    assert (len(log(machine("a"))), len(log(machine("b", address)))) == (2, 1)


def test_a_move_that_is_cut_short_leaves_no_place_to_spend_until_it_is_run_again(
    machine, address, monkeypatch
):
    ask(machine("a"), COUNT)
    take = postgres.Postgres.take

    def interrupted(*arguments):
        take(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(postgres.Postgres, "take", interrupted)
        move(load_policy(machine("a", address)))
    for at, hint in ((None, "put the key back"), (address, "--move")):
        with pytest.raises(OperationalError, match=hint):
            log(machine("a", at))
    assert move(load_policy(machine("a", address))) == ["ledger"]
    assert len(log(machine("a", address))) == 1


@pytest.mark.parametrize("shared", [True, False])
def test_machines_that_publish_at_once_serve_one_copy(machine, address, monkeypatch, shared):
    policies = [machine(name, address if shared else None) for name in "ab"]
    both, commit = Barrier(2), store.commit

    def commit_together(*arguments):
        both.wait(60)
        commit(*arguments)

    monkeypatch.setattr(store, "commit", commit_together)
    with ThreadPoolExecutor(2) as pool:
        statuses = sorted(copies[0].status for copies in pool.map(privsql.publish, policies))
    assert statuses == ["kept" if shared else "published", "published"]
    one, other = (ask(policy, "FROM cut", "FROM mixed") for policy in policies)
    assert (one == other) == shared


def test_a_replacement_reaches_another_machines_open_connection(machine, address):
    privsql.publish(machine("a", address))
    with privsql.connect(machine("b", address), "ann") as connection:
        old = connection.execute("FROM mixed").fetchall()
        privsql.publish(machine("a", address), replace=True)
        assert (
            old != connection.execute("FROM mixed").fetchall() == ask(machine("a", address), "FROM mixed")[0]
        )


def test_check_charges_nothing_to_a_shared_ledger(machine, address):
    policy = machine("a", address)
    privsql.publish(policy)
    before = log(policy)
    assert "count(*)" in repr(check_policy(policy))
    assert log(policy) == before
