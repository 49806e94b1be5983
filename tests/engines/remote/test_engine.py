"""What is particular to a live source: it changes, goes away, and has an address that may be secret."""

import datetime as dt
import json
import signal
import subprocess
import sys
import time
from contextlib import closing

import duckdb
import pyarrow as pa
import pytest

import privsql
from privsql.budget import Ledger
from privsql.engines.opening import open_engine
from privsql.engines.remote import engine as remote
from privsql.engines.remote import links
from privsql.engines.remote.snapshot import RemoteSnapshot
from privsql.policy import load_policy
from tests.engines.remote.servers import free_port, fresh
from tests.proxy.serving import Server
from tests.support import HUGE, connect, spent, write_policy

ENDLESS = {
    "postgres": "SELECT pg_sleep(600) AS c0",
    "spark": "SELECT max(xxhash64(id)) AS c0 FROM range(0, 10000000000000, 1, 2)",
}
CLIENT = """
import signal, sys
from privsql.engines.remote.links import open_link
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
with open_link(sys.argv[1], seconds=120).session() as session:
    print(flush=True)
    session.fetch(sys.argv[2], ["BIGINT"])
"""
SECRET = "hunter2hunter2"
VISITS = "visits: {{protection: noise, unit: id, from: {}, columns: {{ward: {{values: [0, 1, 2]}}}}}}"


def visits(people):
    query = f"SELECT n // 2 AS id, n % 3 AS ward, n % 7 AS cost, 'a' AS note FROM range({2 * people}) t(n)"
    return duckdb.sql(query).to_arrow_table()


def opened(folder, server, tables, extra=""):
    return connect(folder, tables, epsilon=HUGE, extra=f"source: {server.address}\n{extra}")


def events(folder):
    with closing(Ledger(load_policy(folder / "policy.yaml"))) as ledger:
        return [entry.event for entry in ledger.log()]


@pytest.fixture
def received(monkeypatch):
    """The size of each result that reaches Python."""
    sizes, bring = [], RemoteSnapshot._bring

    def counting(snapshot, query):
        local = bring(snapshot, query)
        sizes.append(snapshot._local.fetch(local).num_rows)
        return local

    monkeypatch.setattr(RemoteSnapshot, "_bring", counting)
    return sizes


@pytest.fixture
def postgres(server):
    if server.name != "postgres":
        pytest.skip("is about PostgreSQL, or does not depend on the engine")
    return server


def test_what_reaches_python_grows_with_the_groups_and_not_with_the_people(server, tmp_path, received):
    with opened(tmp_path, server, VISITS.format(server.load("visits", visits(30_000)))) as con:

        def rows_for(key, people):
            received.clear()
            sql = f"SELECT {key}, count(*) FROM visits WHERE id < {people} GROUP BY 1"
            assert sum(count for _, count in con.execute(sql).fetchall()) == 2 * people
            return sum(received)

        start = time.time()
        assert rows_for("ward", 300) == rows_for("ward", 30_000) < 10
        assert 2 * 500 < rows_for("id % 500", 30_000) < 2 * 500 + 10
    if server.name == "spark":
        assert len(server.executors_with_tasks(since=start)) == 2


def test_a_key_that_has_gone_stale_costs_accuracy_alone(server, tmp_path):
    people = server.load("people", pa.table({"id": range(2000)}))
    with opened(tmp_path, server, f"people: {{protection: noise, key: id, unit: id, from: {people}}}") as con:
        server.run(f"INSERT INTO {people} VALUES {', '.join(['(7)', '(NULL)'] * 500)}")
        assert con.execute("SELECT count(*) FROM people").fetchall() == [(2000,)]


def test_a_row_that_has_come_to_lead_to_two_people_is_nobodys(server, tmp_path):
    orders = server.load("orders", pa.table({"id": range(20), "person": range(20)}))
    lines = server.load("lines", pa.table({"order_id": [n // 2 for n in range(40)]}))
    tables = f"""orders: {{protection: noise, key: id, unit: person, from: {orders}}},
        lines: {{protection: noise, unit: order_id, from: {lines}, columns: {{order_id: {{references: orders}}}}}}"""
    with opened(tmp_path, server, tables) as con:
        server.run(f"INSERT INTO {orders} VALUES (3, 4)")
        assert con.execute("SELECT count(*) FROM lines").fetchall() == [(38,)]


def test_a_step_that_is_kept_does_not_see_later_rows(server, tmp_path):
    stored = server.load("visits", visits(10))
    policy = load_policy(write_policy(tmp_path, VISITS.format(stored), extra=f"source: {server.address}"))
    with closing(open_engine(policy)) as engine, engine.snapshot() as snapshot:
        snapshot.keep("kept", "SELECT id FROM visits")
        server.run(f"INSERT INTO {stored} VALUES (99, 0, 0, 'b')")
        for name in ("kept", "visits") if server.name == "postgres" else ("kept",):
            assert snapshot.fetch(f"SELECT count(*) AS n FROM {name}")["n"].to_pylist() == [20]


def test_what_has_no_total_form_is_refused_for_nothing(server, tmp_path):
    with opened(tmp_path, server, VISITS.format(server.load("visits", visits(10)))) as con:
        for condition in ("regexp_matches(note, '(a+)+b')", "hash(id) % 2 = 0", "CAST(note AS DATE) IS NULL"):
            with pytest.raises(privsql.QueryRefused, match=r"cannot do without.*docs/deployment.md"):
                con.execute(f"SELECT count(*) FROM visits WHERE {condition}")
        assert spent(con) == 0


def test_a_view_is_no_source(server, tmp_path):
    view = fresh("computed")
    server.run(f"CREATE VIEW {view} AS SELECT id, 1 / cost AS x FROM {server.load('visits', visits(2))}")
    with pytest.raises(privsql.PolicyError, match="computed on each reading"):
        opened(tmp_path, server, f"t: {{protection: noise, unit: id, from: {view}}}")


@pytest.mark.parametrize(("unit", "pulled"), [("row", 30), ("id", 30), ("[half, site]", 30), ("half", 6000)])
def test_publishing_pulls_combinations_unless_people_have_several_rows(
    server, tmp_path, received, unit, pulled
):
    columns = "n AS id, n // 2 AS half, n % 2 AS site, 20 + n % 30 AS age, 'abc'[1 + n % 3] AS team"
    stored = server.load("census", duckdb.sql(f"SELECT {columns} FROM range(6000) t(n)").to_arrow_table())
    tables = f"""census: {{protection: anonymize, unit: {unit}, k: 300, from: {stored},
        columns: {{age: {{kind: quasi}}, team: {{kind: sensitive}}}}}}"""
    privsql.publish(write_policy(tmp_path, tables, extra=f"source: {server.address}"))
    assert max(received) == pulled
    with opened(tmp_path, server, tables) as con:
        sizes = con.execute("SELECT count(*) FROM census GROUP BY age_min, age_max").fetchall()
    assert sum(n for (n,) in sizes) == 6000 and min(sizes) >= (300,) and len(sizes) > 3


def test_a_perturbed_table_and_a_budget_by_period(server, tmp_path):
    rows = "SELECT n AS id, n % 2 = 0 AS smokes, DATE '2024-01-15' + 31 * (n % 2)::INT AS day FROM range(400) t(n)"
    stored = server.load("people", duckdb.sql(rows).to_arrow_table())
    chain = "[[0.8, 0.2], [0.1, 0.9]]"
    tables = f"""survey: {{protection: perturb, unit: id, epsilon: 8, from: {stored},
            columns: {{smokes: {{values: [true, false]}}}}}},
        visits: {{protection: noise, unit: id, from: {stored}, columns: {{day: {{bounds: [2024-01-01, 2024-02-29]}}}},
            time: {{column: day, period: month, leakage: 100, states: [present, absent],
                    backward: {chain}, forward: {chain}}}}}"""
    privsql.publish(write_policy(tmp_path, tables, extra=f"source: {server.address}"))
    with connect(tmp_path, tables, epsilon=20, extra=f"source: {server.address}") as con:
        assert 185 < con.execute("SELECT count(*) FROM survey WHERE smokes").fetchone()[0] < 215
        monthly = "SELECT count(DISTINCT id) FROM visits GROUP BY date_trunc('month', day)"
        assert con.execute(monthly).fetchall() == [(200,), (200,)]
        assert spent(con) == 0


def test_init_check_and_query(server, tmp_path):
    name = fresh("shop")
    server.run(f"CREATE DATABASE {name}")
    there = server.in_database(name)
    rows = "SELECT n % 900 AS customer_id, n % 50 AS amount, n || '@example.org' AS contact FROM range(3000) t(n)"
    table = there.load("orders", duckdb.sql(rows).to_arrow_table())

    def run(*words):
        command = [sys.executable, "-m", "privsql", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "the person is" in run("init", there.address)
    assert "it holds e-mail addresses" in (tmp_path / "policy.yaml").read_text()
    assert "3,000 rows of 900 people" in run("check", "policy.yaml")
    (row,) = json.loads(
        run("query", "policy.yaml", "-a", "analyst", "--format=json", f"SELECT count(*) n FROM {table}")
    )
    assert abs(row["n"] - 3000) < 600


@pytest.mark.parametrize(
    "address",
    [
        f"postgresql://u:{SECRET}@127.0.0.1:{{}}/d",
        f"postgresql://u:%zz{SECRET}@127.0.0.1:{{}}/d",
        f"postgresql://127.0.0.1:{{}}/d?{SECRET}=1",
        f"sc://127.0.0.1:{{}}/;x-key={SECRET}",
        f"sc://127.0.0.1:{{}}/;{SECRET}",
    ],
)
def test_an_unreachable_source_is_a_clear_error_without_its_secret(tmp_path, monkeypatch, address):
    monkeypatch.setenv("SOURCE", address.format(free_port()))
    path = write_policy(tmp_path, VISITS.format("visits"), extra="source: ${SOURCE}")
    with pytest.raises(
        privsql.OperationalError, match=r"cannot be reached: (nothing listens|the address)"
    ) as caught:
        privsql.connect(path, "ann")
    assert SECRET not in f"{caught.value} {load_policy(path)!r}" and caught.value.__suppress_context__


def test_a_source_that_goes_away_is_never_a_failure_of_the_analyst(postgres, tmp_path, monkeypatch):
    user, stored = fresh("reader"), postgres.load("visits", visits(50))
    postgres.run(f"CREATE ROLE {user} LOGIN; GRANT SELECT (id, ward, cost) ON {stored} TO {user}")
    address = postgres.address.replace("test@", f"{user}:{SECRET}@")
    monkeypatch.setenv("SOURCE", address)
    with connect(tmp_path, VISITS.format(stored), epsilon=HUGE, extra="source: ${SOURCE}") as con:
        assert SECRET not in str(con.execute("EXPLAIN SELECT count(*) FROM visits").fetchall())
        postgres.run(f"ALTER ROLE {user} NOLOGIN")
        for _ in range(4):
            with pytest.raises(privsql.OperationalError, match="cannot be reached"):
                con.execute("SELECT count(*) FROM visits")
        assert spent(con) == 0
        postgres.run(f"ALTER ROLE {user} LOGIN")

        keep = RemoteSnapshot.keep

        def cut_off(snapshot, *step):
            postgres.run(
                f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{user}'"
            )
            keep(snapshot, *step)

        with monkeypatch.context() as patch:
            patch.setattr(RemoteSnapshot, "keep", cut_off)
            for _ in range(4):
                with pytest.raises(privsql.OperationalError, match="cannot be reached"):
                    con.execute("SELECT count(*) FROM visits")
        assert con.execute("SELECT count(*) FROM visits").fetchall() == [(100,)]
    assert events(tmp_path) == ["charged"] * 5
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_the_data_version_follows_the_clock_and_never_the_rows(postgres, tmp_path, monkeypatch):
    stored, today = postgres.load("visits", visits(50)), dt.datetime(2030, 1, 1, 12)
    monkeypatch.setattr(remote, "now", lambda: today)
    with opened(tmp_path, postgres, VISITS.format(stored)) as con:
        count = "SELECT count(*) FROM visits"
        assert con.execute(count).fetchall() == [(100,)]
        postgres.run(f"INSERT INTO {stored} VALUES (99, 0, 0, 'b')")
        assert con.execute(count).fetchall() == [(100,)]
        today += dt.timedelta(1)
        assert con.execute(count).fetchall() == [(101,)]
        postgres.run(f"INSERT INTO {stored} VALUES (99, 5, 0, 'b')")
        today += dt.timedelta(1)
        with pytest.raises(privsql.PolicyError, match="not among the values"):
            con.execute(count)
    assert events(tmp_path).count("charged") == 2


def test_an_altered_table_stops_the_connection_before_a_charge(postgres, tmp_path):
    stored = postgres.load("visits", visits(5))
    with opened(tmp_path, postgres, VISITS.format(stored)) as con:
        postgres.run(f"ALTER TABLE {stored} ALTER cost TYPE numeric")
        with pytest.raises(privsql.OperationalError, match="Connect again"):
            con.execute("SELECT sum(cost) FROM visits")
        assert spent(con) == 0


def test_whatever_reads_the_source_is_read_only(postgres):
    counter = fresh("counter")
    postgres.run(f"CREATE SEQUENCE {counter}")
    with closing(links.open_link(postgres.address)) as link:
        for step in (lambda s, q: s.keep(q), lambda s, q: s.fetch(q, ["BIGINT"])):
            with link.session() as session, pytest.raises(privsql.DatabaseError, match="read-only"):
                session.keep("SELECT 1 AS c0")
                step(session, f"SELECT nextval('public.{counter}') AS c0")


@pytest.mark.parametrize("right", ["TEMPORARY ON DATABASE postgres", "USAGE ON LANGUAGE sql"])
def test_a_missing_right_is_named_before_any_charge(postgres, tmp_path, right):
    user, stored = fresh("reader"), postgres.load("visits", visits(5))
    postgres.run(f"CREATE USER {user}; GRANT SELECT ON {stored} TO {user}; REVOKE {right} FROM PUBLIC")
    source = f"source: {postgres.address.replace('test@', f'{user}@')}"
    try:
        with pytest.raises(privsql.PolicyError, match=f"GRANT {right.removesuffix(' postgres')}"):
            connect(tmp_path, VISITS.format(stored), extra=source)
    finally:
        postgres.run(f"GRANT {right} TO PUBLIC")
    with connect(tmp_path, VISITS.format(stored), epsilon=HUGE, extra=source) as con:
        assert con.execute("SELECT count(*) FROM visits").fetchall() == [(10,)]


@pytest.mark.parametrize("copies", [1, 10_000])
def test_public_rows_arrive_as_they_are_whether_inline_or_copied(postgres, copies):
    texts = ["NULL", None, "", "it's", '"{a,b}"', "\\", "%s $1"] * copies
    address = f"{postgres.address}?options=-carray_nulls%3Doff"
    with closing(links.open_link(address)) as link, link.session() as session:
        kept = session.keep(f"SELECT c0 FROM {session.add(pa.table({'c0': texts}), ['VARCHAR'])} AS t")
        assert session.fetch(f"SELECT c0 FROM {kept}", ["VARCHAR"])["c0"].to_pylist() == texts


def test_a_statement_is_stopped_at_its_time_limit(server):
    with closing(links.open_link(server.address, seconds=1)) as link, link.session() as session:
        with pytest.raises(privsql.DatabaseError, match=r"(?i)cancel") as caught:
            session.fetch(ENDLESS[server.name], ["BIGINT"])
        assert not isinstance(caught.value, privsql.OperationalError)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_statement_stops_with_its_client(server, how):
    """The proxy cancels a query by killing its worker."""
    command = [sys.executable, "-c", CLIENT, server.address, ENDLESS[server.name]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as client:
        try:
            client.stdout.readline()
            assert _soon(server.is_busy)
            client.send_signal(how)
            assert _soon(lambda: not server.is_busy())
        finally:
            client.kill()


def _soon(condition):
    end = time.monotonic() + 60
    while not (met := condition()) and time.monotonic() < end:
        time.sleep(0.2)
    return met


def test_every_kind_of_column_is_served(postgres, tmp_path):
    name, labels = fresh("Odd "), tmp_path / "labels.csv"
    labels.write_text("ok;it's fine\nsad;low\n")
    postgres.run(
        f"""CREATE TYPE "{name}_mood" AS ENUM ('ok', 'sad');
        CREATE TABLE "{name}" ("Id%" numeric, free numeric, price numeric(9,2), code char(4) COLLATE "und-x-icu",
            mood "{name}_mood", tags int[], uid uuid, span interval, raw bytea, until date);
        INSERT INTO "{name}" SELECT 1e20 + n, ('{{1.5, NaN, 1e400}}'::numeric[])[1 + n % 3],
            ('{{2.25, NaN}}'::numeric[])[1 + n % 2], 'ab', 'ok', '{{1,2}}', md5('a')::uuid, '1 day', 'x', 'infinity'
        FROM generate_series(1, 12) AS n"""
    )
    mood = "mood: {generalize: {hierarchy: labels.csv, level: 1}}"
    with opened(
        tmp_path, postgres, f"t: {{protection: noise, unit: 'Id%', from: '{name}', columns: {{{mood}}}}}"
    ) as con:
        sql = """SELECT code, mood, tags, span, raw, length(uid), count(DISTINCT "Id%"), sum(free), sum(price)::DOUBLE
                 FROM t WHERE until > DATE '2030-01-01' GROUP BY ALL"""
        assert con.execute(sql).fetchall() == [
            ("ab", "it's fine", "{1,2}", "1 day", "\\x78", 36, 12, pytest.approx(6), 13.5)
        ]


def test_the_proxy_serves_a_live_source(postgres, tmp_path):
    tables = VISITS.format(postgres.load("visits", visits(500)))
    with (
        Server(write_policy(tmp_path, tables, extra=f"source: {postgres.address}")) as proxy,
        proxy.connect() as con,
    ):
        con.execute(f"SET epsilon = {HUGE}")
        assert con.execute("SELECT count(*) FROM visits WHERE cost / 2 < 9").fetchall() == [(1000,)]


@pytest.fixture
def thirty(postgres, tmp_path):
    rows = pa.table({"id": range(30), "zero": [0] * 30, "s": ["twenty letters of it"] * 30})
    with opened(
        tmp_path, postgres, f"t: {{protection: noise, unit: id, from: {postgres.load('t', rows)}}}"
    ) as con:
        yield con


@pytest.mark.parametrize("aimed_at", [5, 99])
def test_a_row_too_long_to_keep_is_refused_whoever_has_it(thirty, aimed_at):
    counts = ", ".join(f"count(DISTINCT z || '{n:03}')" for n in range(260))
    with pytest.raises(privsql.QueryRefused, match="so many different values"):
        thirty.execute(f"SELECT {counts} FROM (SELECT CASE WHEN id = {aimed_at} THEN s END AS z FROM t)")
    assert spent(thirty) == 0


def test_public_values_that_the_engine_would_merge_cannot_multiply_a_row(thirty):
    hexes = "(SELECT '0x' || hex(range) AS k FROM range(2000))"
    with pytest.raises(privsql.QueryRefused, match="2,000 public rows"):
        thirty.execute(f"SELECT count(*) FROM t JOIN {hexes} AS a ON coalesce(TRY_CAST(k AS INT), 0) = zero")
    texts = "(SELECT 'a' || chr(CAST(65533 * range AS INT)) AS k FROM range(2))"
    sql = f"SELECT count(*) FROM t JOIN {texts} AS a ON k = CASE WHEN zero = 0 THEN 'a' || chr(65533) END"
    assert thirty.execute(sql).fetchall() == [(30,)]
    days = "(SELECT DATE '5880000-01-01' + CAST(range AS INT) AS k FROM range(5))"
    with pytest.raises(privsql.OperationalError, match="out of PostgreSQL's range"):
        thirty.execute(
            f"SELECT count(*) FROM t JOIN {days} AS a ON k = DATE '2020-01-01' + CAST(zero AS INT)"
        )


def test_a_unit_with_a_missing_part_is_nobodys(server, tmp_path):
    pairs = server.load("pairs", pa.table({"a": range(30), "b": range(30)}))
    with opened(tmp_path, server, f"t: {{protection: noise, unit: [a, b], from: {pairs}}}") as con:
        server.run(f"INSERT INTO {pairs} VALUES {', '.join(f'({n}, NULL)' for n in range(30))}")
        assert con.execute("SELECT count(*) FROM t").fetchall() == [(30,)]


def test_the_data_version_follows_the_database_and_not_the_password():
    same = [f"postgresql://u:{word}@h/d?password={word}&port=1" for word in ("a;b", "c?d")]
    assert links.without_secrets(same[1]) == "postgresql://h/d?&port=1"
    assert "a;b" not in links.without_secrets(same[0])
    assert links.without_secrets("postgresql:///?dbname=a") != links.without_secrets(
        "postgresql:///?dbname=b"
    )
