import json
import re

import pytest

from tests.support import write_policy

COUNT = "SELECT count(*) AS n FROM people"


def spent(ask):
    return json.loads(ask("-f", "json", "SHOW BUDGET").out)[0]["epsilon_spent"]


def test_rows_go_to_stdout_and_notices_to_stderr(ask):
    status, out, err = ask("--format", "csv", COUNT)
    header, count = out.splitlines()
    assert (status, header) == (0, "n")
    assert abs(int(count) - 600) < 40
    assert err == "This cost epsilon 1. Left: epsilon 2 of 3, enough for 2 more like it.\n"


def test_a_repeat_is_free_unless_fresh_noise_is_asked_for(ask):
    assert ask(COUNT).out == ask(COUNT).out
    assert spent(ask) == 1
    ask("--no-reuse", COUNT)
    assert spent(ask) == 2


def test_options_set_the_cost(ask):
    err = ask("--epsilon", "0.25", "--delta", "1e-8", "--mechanism", "gaussian", COUNT).err
    assert "This cost epsilon 0.25 and delta 1e-08." in err


@pytest.mark.parametrize(
    "option",
    ["--epsilon=-1", "--epsilon=nan", "--epsilon=", "--epsilon=1;x", "--delta=1", "--mechanism=none"],
)
def test_a_bad_setting_is_bad_usage_and_free(ask, option):
    status, out, err = ask(option, COUNT)
    assert (status, out, spent(ask)) == (2, "", 0)
    assert "must be" in err


@pytest.mark.parametrize("argument", [(), ("-",)])
def test_sql_from_standard_input(ask, argument):
    sql = "\ufeff-- a comment\r\nSELECT 'é' AS x;\r\n".encode()
    assert ask("-f", "csv", *argument, stdin=sql) == (0, "x\né\n", "")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (b"", "empty"),
        (b"SELECT '\xff'", "not valid Unicode"),
        pytest.param(b"SELECT 1 -- " + "\U0001f600".encode() * 300_000, "longer than the limit", id="long"),
        (b"SELECT (", "Syntax error"),
        (b"SELECT 1; SELECT 2", "several statements"),
        (b"DROP TABLE people", "only reads"),
        (b"SELECT * FROM people", "is protected"),
        (b"SELECT * FROM extract", "privsql publish"),
        (b'SELECT * FROM "[/red]\x1b[2J"', "[/red]\\x1b[2J"),
    ],
)
def test_a_failure_is_status_1_and_free(ask, sql, message):
    status, out, err = ask(stdin=sql)
    assert (status, out, spent(ask)) == (1, "", 0)
    assert err.startswith("Error: ")
    assert message in err


def test_an_unknown_analyst_and_a_spent_budget(run, policy, ask):
    assert run("query", policy, "-a", "anne", COUNT) == (
        1,
        "",
        "Error: The policy has no analyst named 'anne'. Did you mean ann?\n",
    )
    assert ask("--epsilon", "4", COUNT).status == 1


def test_set_says_that_it_does_not_last(ask):
    status, out, err = ask("SET epsilon = 0.1")
    assert (status, out) == (0, "")
    assert "--epsilon" in err


def test_margins_are_found_in_the_query_and_not_by_name(ask):
    sql = """SELECT avg(age) AS mean, margin(avg(age)), count(*) AS n, margin(n) AS give_or_take,
             0.125::DOUBLE AS margin, 0.125::DOUBLE AS "margin(x)" FROM people"""
    header, _, row = ask(sql).out.splitlines()
    assert header.split() == ["mean", "margin", "n", "give_or_take", "margin", "margin(x)"]
    assert re.fullmatch(r" *\d+(\.\d\d?)? +± \d+(\.\d\d?)? +\d+ +± [\d.]+ +0\.125 +0\.125", row)
    assert "±" not in ask("-f", "csv", sql).out


def test_the_margin_of_an_aggregate_goes_with_its_estimate(run, policy, tmp_path):
    table = (
        "{file: people.csv, protection: perturb, unit: id, epsilon: 8, columns: {age: {bounds: [0, 100]}}}"
    )
    run("publish", write_policy(tmp_path, f"t: {table}"))
    out = run("query", policy, "-a", "ann", "SELECT estimate(avg(age)), margin(avg(age)) FROM t").out
    header, _, row = out.splitlines()
    assert header.split() == ["estimate(avg(age))", "margin"]
    assert re.fullmatch(r" *\d+\.\d +± \d\.\d", row)
