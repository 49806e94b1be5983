"""What all the commands share: usage, errors, and how the process ends."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from importlib.metadata import version

import pytest

import privsql
from privsql.budget import Ledger
from privsql.policy import load_policy
from tests.support import write_policy

PRIVSQL = [sys.executable, "-m", "privsql"]


def test_help_imports_no_database_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "privsql", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert all(command in done.stdout for command in ("demo", "query", "publish", "budget"))
    assert "typer" in imported
    assert not imported & {"duckdb", "sqlglot", "sqlite3", "pyarrow", "pandas", "numpy", "pydantic"}


def test_version(run):
    assert run("--version") == (0, f"privsql {version('privsql')}\n", "")


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "frobnicate",
        "query",
        "query p.yaml SELECT",
        "query p.yaml -a ann -f xml SELECT",
        "budget p.yaml -x",
    ],
)
def test_bad_usage_is_status_2(run, arguments):
    assert run(*arguments.split()).status == 2


@pytest.mark.parametrize("command", [["query", "-a", "ann"], ["publish"], ["budget"]])
def test_a_missing_policy_is_one_line(run, command):
    status, out, err = run(*command, "[red]nowhere\x1b[2J.yaml")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "[red]nowhere\\x1b[2J.yaml" in err


def test_a_bug_is_one_line_that_quotes_no_data(ask, monkeypatch):
    def broken(*_):
        raise KeyError("a private value")

    monkeypatch.setattr("privsql.dbapi.connect", broken)
    status, _, err = ask("SELECT 1")
    assert (status, err.count("\n")) == (1, 1)
    assert "KeyError at" in err
    assert "private value" not in err


def test_a_closed_pipe_still_tells_the_cost(policy):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as output:
        command = [*PRIVSQL, "query", policy, "-a", "ann", "SELECT count(*) FROM people"]
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    cost, error = done.stderr.splitlines()
    assert done.returncode == 1
    assert cost.startswith("This cost epsilon 1.")
    assert error == "Error: The output was cut short: Broken pipe."


def test_ctrl_c_ends_a_running_query(policy):
    endless = (
        "SELECT sum(a.age * b.age % (1 + c.age) * d.age) FROM extract a, extract b, extract c, extract d"
    )
    privsql.publish(policy)
    with closing(Ledger(load_policy(policy))) as ledger:
        process = subprocess.Popen(
            [*PRIVSQL, "query", policy, "-a", "ann", endless],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
        try:
            while ledger.log()[-1].event != "public" and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, err) == (130, "\nInterrupted.\n")


@pytest.mark.parametrize(
    ("step", "command"),
    [
        ("privsql.engines.duckdb.DuckDBEngine.read", ["assess"]),
        ("privsql.temporal.estimate.state_faults", ["temporal", "t", "--estimate", "days.csv"]),
    ],
)
def test_ctrl_c_leaves_no_scratch_copy_of_the_data(run, monkeypatch, tmp_path, step, command):
    (tmp_path / "days.csv").write_text("id,day\n1,2024-01-01\n2,2024-02-01\n")
    policy = write_policy(
        tmp_path,
        """t: {file: days.csv, protection: noise, unit: id, time: {column: day, period: month, leakage: 1},
               columns: {day: {bounds: [2024-01-01, 2024-12-31]}}},
           v: {file: days.csv, protection: anonymize, unit: id, k: 2, columns: {day: {kind: quasi}}}""",
    )
    monkeypatch.setattr(step, lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr("os._exit", lambda _: pytest.fail("left without unwinding"))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    assert run(command[0], policy, *command[1:]).status == 130
    assert {path.name for path in (tmp_path / "state.privsql").iterdir()} <= {"sources"}
