"""What is particular to a ledger in PostgreSQL. tests/budget runs the ledger's own tests there too."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from fractions import Fraction
from threading import Barrier, BrokenBarrierError

import psycopg
import pytest

from privsql.budget import Answer, Cost, Ledger, accounts
from privsql.errors import BudgetExceeded, InterfaceError, OperationalError, PolicyError
from privsql.policy import Policy, load_policy
from privsql.state import parts, postgres
from tests.engines.remote.servers import Postgres, free_port
from tests.state.cluster import SECRET
from tests.support import write_policy

ONE = Cost(Fraction(1))
WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = '{}'"


@pytest.fixture
def open_ledger(tmp_path, address):
    opened = []

    def open_(epsilon=10, at=address):
        analysts = {"ann": {"budget": {"epsilon": epsilon}}}
        opened.append(Ledger(Policy(version=1, state=tmp_path, ledger=at, analysts=analysts, tables={})))
        return opened[-1]

    yield open_
    for ledger in opened:
        ledger.close()


def ask(ledger, key="q"):
    return ledger.admit("ann", ONE, key=key, sql=key, reuse=True)


def spent(ledger):
    return ledger.balance("ann", ONE).epsilon_spent


@pytest.mark.parametrize(
    ("sabotage", "admitted"),
    [(None, 1), ("no lock", 2), ("the server's isolation", 2)],
)
def test_the_last_of_a_budget_goes_to_one_of_two(open_ledger, cluster, monkeypatch, sabotage, admitted):
    ledgers = [open_ledger(1), open_ledger(1)]
    if sabotage == "no lock":
        execute = postgres.Postgres.execute
        monkeypatch.setattr(
            postgres.Postgres,
            "execute",
            lambda db, sql, *rest: execute(db, sql.replace("_xact_lock", "_xact_lock_shared"), *rest),
        )
    elif sabotage:
        for ledger in ledgers:
            ledger._db.execute("RESET default_transaction_isolation")
    # Each waits a while for the other between reading the totals and charging.
    both, charge = Barrier(2), accounts.charge

    def charge_together(*arguments):
        with suppress(BrokenBarrierError):
            both.wait(1)
        charge(*arguments)

    def is_admitted(ledger):
        with suppress(BudgetExceeded):
            return ask(ledger).charged
        return False

    monkeypatch.setattr(accounts, "charge", charge_together)
    if sabotage:  # the cached totals are one row, whose own lock would hide the fault
        read = accounts.read
        monkeypatch.setattr(accounts, "read", lambda db, *rest: read(_Uncached(db), *rest))
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(is_admitted, ledgers)) == admitted


class _Uncached:
    def __init__(self, db):
        self.execute = lambda sql, row: None if sql.startswith("INSERT") else db.execute(sql, row)


@pytest.mark.parametrize("durable", [True, False])
def test_a_charge_survives_a_crash_though_the_server_commits_lazily(open_ledger, cluster, durable):
    ledger = open_ledger()
    if not durable:
        ledger._db.execute("RESET synchronous_commit")
    for n in range(5):
        ask(ledger, str(n))
    with cluster.crashed(), pytest.raises(OperationalError, match="ledger in PostgreSQL cannot be used"):
        ask(ledger)
    assert (spent(ledger) == 5) == durable


def test_a_restart_between_two_queries_is_not_noticed(open_ledger, cluster):
    ledger = open_ledger()
    ask(ledger)
    with cluster.crashed():
        pass
    ledger.store(ask(ledger), Answer({}))
    assert spent(ledger) == 2


def test_a_transaction_never_goes_on_over_a_new_connection(open_ledger, cluster, monkeypatch):
    ledger, charge = open_ledger(), accounts.charge

    def cut_off(db, *rest):
        cluster.server.run(f"SELECT pg_terminate_backend({db._connection.info.backend_pid}, 5000)")
        charge(db, *rest)

    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr(accounts, "charge", cut_off)
        ask(ledger)
    assert ledger.log() == []


@pytest.mark.parametrize("how", ["cancel", "terminate"])
def test_a_commit_of_unknown_outcome_admits_nothing(open_ledger, cluster, how):
    """It is on the primary's disk, and waits for a standby that never comes."""
    ledger = open_ledger()
    cluster.configure("synchronous_standby_names", "absent")
    with cluster.crashed():  # unlike a reload, this has taken effect when it returns
        pass
    with ThreadPoolExecutor(1) as pool:
        try:
            admission = pool.submit(ask, ledger)
            [(pid,)] = cluster.wait_for(WAITING.format("SyncRep"))
            cluster.server.run(f"SELECT pg_{how}_backend({pid})")
            with pytest.raises(OperationalError, match="cannot be used"):
                admission.result(30)
        finally:
            cluster.configure("synchronous_standby_names", "")
    assert spent(ledger) == 1


def test_a_lock_holder_that_hangs_is_cut_off_and_commits_nothing(open_ledger, monkeypatch):
    other = open_ledger()
    monkeypatch.setattr(postgres, "SILENT_SECONDS", 1)
    hung = open_ledger()
    with pytest.raises(OperationalError), hung._db.transaction(durable=True):
        hung._record("charged", "ann")
        assert ask(other).charged
    assert [entry.sql for entry in hung.log()] == ["q"]


def test_the_wait_for_the_lock_has_an_end(open_ledger, monkeypatch):
    holder = open_ledger()
    monkeypatch.setattr(parts, "WAIT_SECONDS", 0.05)
    ledger = open_ledger()
    with holder._db.transaction(durable=True), pytest.raises(OperationalError, match="lock timeout"):
        ask(ledger)
    assert ask(ledger).charged and spent(ledger) == 1


def test_no_column_is_narrower_than_sqlites(open_ledger, address):
    ledger = open_ledger()
    ledger._db.execute("SELECT setval('log_id_seq', 10000000000)")
    assert ask(ledger).entry > 2**32
    assert ledger._db.execute("SELECT excess FROM totals WHERE account = ?", ["analyst ann"]).fetchall() == [
        (ledger._accounts("ann")[0].rule.excess,)
    ]


def test_a_newer_format_is_an_error(open_ledger, address):
    open_ledger()
    Postgres(address).run("UPDATE privsql.contents SET format = 2")
    with pytest.raises(OperationalError, match=r"format 2.*Upgrade"):
        open_ledger()


def test_a_database_emptied_under_a_running_process_is_no_fresh_budget(open_ledger, address, cluster):
    ledger = open_ledger()
    ask(ledger)
    Postgres(address).run("DROP SCHEMA privsql CASCADE")
    with pytest.raises(OperationalError, match="does not exist"):
        ask(ledger)
    with cluster.crashed():
        pass
    for call in (lambda: ask(ledger), lambda: ask(ledger), open_ledger):
        with pytest.raises(OperationalError, match="has been emptied"):
            call()


def test_another_encoding_is_refused(open_ledger, cluster):
    with pytest.raises(OperationalError, match="UTF8"):
        open_ledger(at=cluster.database("ENCODING LATIN1 TEMPLATE template0"))


def test_other_users_of_the_database_cannot_read_it(open_ledger, address, cluster):
    open_ledger()
    cluster.server.run("CREATE ROLE outsider LOGIN")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        Postgres(address.replace("test:", "outsider:")).run("SELECT * FROM privsql.log")


def test_a_closed_ledger_does_not_connect_again(open_ledger):
    ledger = open_ledger()
    ledger.close()
    with pytest.raises(InterfaceError, match="closed"):
        ask(ledger)


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        ("postgresql://ann:${WORD}@127.0.0.1:PORT/db", "nothing listens"),
        ("postgresql://ann:%zz${WORD}@127.0.0.1:PORT/db", "malformed"),
        ("postgresql://127.0.0.1:PORT/db?${WORD}=1", "malformed"),
        ("mysql://ann:${WORD}@127.0.0.1/db", "expected postgresql://"),
        ("host=127.0.0.1 password=${WORD}", "expected postgresql://"),
        ("postgresql://ann:${WORD}${UNSET_WORD}@127.0.0.1/db", "UNSET_WORD is not set"),
    ],
)
def test_no_error_or_repr_holds_the_secret(tmp_path, monkeypatch, spelling, cause):
    monkeypatch.setenv("WORD", SECRET)
    extra = f'ledger: "{spelling.replace("PORT", str(free_port()))}"'
    path = write_policy(tmp_path, "t: {file: t.csv, protection: public}", extra=extra)
    with pytest.raises((OperationalError, PolicyError), match=cause) as caught:
        policy = load_policy(path)
        assert SECRET in policy.ledger and SECRET not in f"{policy} {policy!r}"
        with closing(Ledger(policy)):
            pass
    assert SECRET not in "".join(traceback.format_exception(caught.value))
