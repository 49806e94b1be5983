import json
from contextlib import closing
from fractions import Fraction

from privsql.budget import Cost, Ledger
from privsql.policy import load_policy


def balances(outcome):
    return [(r["analyst"], r["epsilon_spent"], r["status"]) for r in json.loads(outcome.out)]


def test_balances_need_no_data(run, policy, ask, tmp_path):
    ask("SELECT count(*) FROM people")
    (tmp_path / "people.csv").unlink()
    assert balances(run("budget", policy, "-f", "json")) == [
        ("ann", 1, "active"),
        ("bea", 0, "active"),
        ("(all analysts)", 1, "shared cap"),
    ]
    assert run("budget", policy).out.splitlines()[2].split()[:4] == ["ann", "3.0", "1.0", "2.0"]


def test_sql_in_the_log_cannot_pass_for_an_entry(run, policy, ask):
    assert run("budget", policy, "--log").out == "(no entries)\n"
    sql = "SELECT count(*) FROM people /* [red] \x1b[1A\r\u2028\n2025-01-01 00:00:00 UTC  bea  charged */"
    ask(sql)
    ask("FROM people")
    lines = run("budget", policy, "--log").out.splitlines()
    assert lines[0].endswith("UTC  ann  charged  epsilon 1")
    assert lines[1:3] == [
        "  | SELECT count(*) FROM people /* [red] \\x1b[1A\\r\\u2028",
        "  | 2025-01-01 00:00:00 UTC  bea  charged */",
    ]
    assert lines[3].endswith("UTC  ann  refused")
    assert lines[5].startswith("  > people is protected")
    first, _ = json.loads(run("budget", policy, "--log", "-f", "json").out)
    assert (first["sql"], first["epsilon"]) == (sql, 1)


def test_resume(run, policy):
    with closing(Ledger(load_policy(policy))) as ledger:
        for key in "abc":
            ledger.fail(ledger.admit("bea", Cost(Fraction(1)), key=key, sql="SELECT", reuse=True), "a cause")
    assert ("bea", 3, "suspended") in balances(run("budget", policy, "-f", "json"))
    assert run("budget", policy, "--resume", "beatrice").status == 1
    assert "not suspended" in run("budget", policy, "--resume", "ann").err

    resumed = run("budget", policy, "--resume", "bea", "-f", "json")
    assert resumed.err == "bea may query again.\n"
    assert ("bea", 3, "active") in balances(resumed)
