"""Two real `privsql serve` processes, each with a state folder of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from privsql.policy import load_policy
from privsql.proxy.passwords import remove_password
from tests.proxy.serving import Server
from tests.state.cluster import SECRET
from tests.temporal.world import in_month, on_disk

COUNT = "SELECT count(*) FROM stays"
ANALYSTS = "ann: {budget: {epsilon: 4, delta: 0}}, bob: {budget: {epsilon: 4, delta: 0}}"


def serve(folder, address, deadline=0.005):
    folder.mkdir()
    extra = f"budget: {{epsilon: 6, delta: 0}}\nproxy: {{deadline_seconds: {deadline}}}\n"
    extra += f"ledger: {address}" if address else ""
    # While one period alone is charged, its leakage is twice the sum of the epsilons.
    policy = on_disk(
        folder, policy={"analysts": ANALYSTS, "extra": extra}, leakage=1, more=", shared_leakage: 1.5"
    )
    return Server(policy)


def race(servers, sql, epsilon):
    """How many answers each analyst gets, on a connection to each server at once."""

    def spend(connection):
        for answers in range(1000):
            try:
                assert connection.execute(sql).fetchall()
            except psycopg.errors.ConfigurationLimitExceeded:
                return answers
        raise AssertionError("the budget never ran out")

    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        connections = [
            stack.enter_context(server.connect(name, options=f"-c epsilon={epsilon} -c reuse=off"))
            for name in ("ann", "bob")
            for server in servers
        ]
        list(
            pool.map(lambda connection: connection.execute(f"EXPLAIN {sql}"), connections)
        )  # starts the workers
        counts = list(pool.map(spend, connections))
    assert sum(counts[::2]) and sum(counts[1::2]), "one server took no part"
    return sum(counts[:2]), sum(counts[2:])


@pytest.mark.parametrize("shared", [True, False], ids=["one ledger", "control: a ledger each"])
def test_two_servers_racing_never_overspend(tmp_path, address, shared):
    at, times = (address, 1) if shared else (None, 2)
    with serve(tmp_path / "a", at) as a, serve(tmp_path / "b", at) as b:
        ordinary, heads = race([a, b], COUNT, 0.1), race([a, b], in_month(1), 0.024)
        assert max(ordinary) <= 40 * times and sum(ordinary) == 60 * times
        assert max(heads) <= 20 * times and sum(heads) == 31 * times
        assert len(a.ledger("charged")) == 60 + 31
        assert not a.events("fault") + b.events("fault")
        remove_password(load_policy(a.policy), "bob")
        if shared:
            with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
                b.connect("bob")


def test_stopping_postgresql_in_mid_query_releases_no_answer_without_its_charge(tmp_path, address, cluster):
    def stopped_when(wait):
        answer = pool.submit(connection.execute, COUNT)
        wait()
        with cluster.crashed():
            with pytest.raises(
                psycopg.OperationalError, match="ledger in PostgreSQL cannot be used"
            ) as caught:
                answer.result(60)
            with pytest.raises(psycopg.OperationalError):
                server.connect()
        assert SECRET not in str(caught.value) and "127.0.0.1" not in str(caught.value)
        return len(server.ledger("charged"))

    with (
        serve(tmp_path / "a", address, deadline=2) as server,
        server.connect(options="-c epsilon=1") as connection,
        ThreadPoolExecutor(1) as pool,
        closing(psycopg.connect(address)) as blocker,
    ):
        # Before the charge's commit: its entry is written, and the next statement waits for a table.
        blocker.execute("LOCK privsql.charges IN SHARE MODE")
        assert stopped_when(lambda: cluster.wait_for("SELECT 1 FROM pg_locks WHERE NOT granted")) == 0
        # After it, while the rows are read.
        assert stopped_when(lambda: cluster.wait_for("SELECT 1 FROM privsql.charges", address)) == 1
        # Left alone, the same query on the same connection is answered, and pays again.
        assert connection.execute(COUNT).fetchall()
        assert len(server.ledger("charged")) == 2
        assert not server.ledger("failed") and SECRET not in server.log.read_text()
