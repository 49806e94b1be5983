"""The queries that BI tools send, through the proxy."""

import datetime as dt
import json
import re

import psycopg
import pytest

import privsql
from benchmarks.tpch_data import write_tpch
from privsql.proxy.types import pg_type
from tests.proxy.serving import Server
from tests.support import HUGE, same_rows
from tests.test_workloads import as_floats, bi_query, open_tpch


@pytest.fixture(scope="module")
def server(shared, tmp_path_factory):
    policy = write_tpch(tmp_path_factory.mktemp("tpch"), shared, scale=0.01)
    policy.write_text(policy.read_text() + "\nproxy: {deadline_seconds: 0.01}\n")
    with Server(policy) as running:
        yield running
        assert not running.events("fault")


@pytest.fixture(scope="module")
def remote(server):
    with server.connect("bench", cursor_factory=psycopg.RawCursor) as connection:
        connection.execute(f"SET epsilon = {HUGE}")
        yield connection


@pytest.fixture(scope="module")
def local(server):
    with open_tpch(server.policy, "postgres") as connection:
        # Or it would be handed the proxy's stored answers.
        connection.execute("SET reuse = off")
        yield connection


@pytest.mark.parametrize("number", [n for n in range(1, 26) if n not in (1, 8, 11, 22)])
def test_bi_queries_answer_as_in_process(shared, remote, local, number):
    sql, parameters = bi_query(shared, number), ["F", dt.date(1995, 1, 1)] if number == 25 else None
    got, wanted = remote.execute(sql, parameters), local.execute(sql, parameters)
    assert [(c.name, c.type_code) for c in got.description] == [
        (c[0], pg_type(c[1]).oid) for c in wanted.description
    ]
    assert same_rows(as_floats(got.fetchall()), as_floats(wanted.fetchall()))
    assert bool(got.rowcount) == (number not in (10, 17))


@pytest.mark.parametrize("number", [1, 8, 11, 22])
def test_bi_queries_for_raw_rows_are_refused_as_in_process(shared, remote, local, number):
    with pytest.raises(privsql.QueryRefused) as wanted:
        local.execute(bi_query(shared, number))
    with pytest.raises(psycopg.Error) as got:
        remote.execute(bi_query(shared, number))
    assert got.value.diag.message_primary in str(wanted.value)


def test_a_held_cursor_pages_within_one_message(shared, remote, local):
    script = re.search("^BEGIN; DECLARE .*", (shared / "cases" / "bi_queries.sql").read_text(), re.M)[0]
    cursor = remote.execute(script)
    tags, rows = [], []
    for result in cursor.results():
        tags.append(result.statusmessage)
        rows += result.fetchall() if result.description else []
    assert tags == ["BEGIN", "DECLARE CURSOR", "FETCH 2", "CLOSE CURSOR", "COMMIT"]
    assert len(set(rows)) == 2 and set(rows) < set(local.execute(bi_query(shared, 9)).fetchall())


def test_every_catalog_query_runs_and_is_free(shared, server, remote):
    charged = len(server.ledger("charged"))
    for line in (shared / "cases" / "catalog_queries.jsonl").read_text().splitlines():
        sql = json.loads(line)["sql"]
        rows = remote.execute(sql).fetchall()
        assert rows or not sql.lower().startswith("show")
    assert len(server.ledger("charged")) == charged
