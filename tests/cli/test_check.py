import re
from pathlib import Path

import pytest

from tests.support import write_policy

TYPES = "id: {type: int}, age: {type: int}, team: {type: text}"
NOISED = f"people: {{file: people.csv, protection: noise, unit: id, key: id, columns: {{{TYPES}}}}}"
VIEW = "{file: %s.csv, protection: anonymize, unit: %s, k: 5, columns: {age: {type: int, kind: quasi}} %s}"
TIMED = """stays: {file: stays.csv, protection: noise, unit: id,
    columns: {id: {type: int}, day: {type: date, bounds: [2024-01-01, 2024-12-31]}, ward: {values: [a, b]}},
    time: {column: day, period: month, leakage: 1.5, state: ward, states: [a, b, absent]}}"""
PERTURBED = """{file: %s.csv, protection: perturb, unit: id, epsilon: %s,
    columns: {team: {values: [a, b, c], nullable: false}}}"""
ANN = "ann: {budget: {epsilon: 10}, epsilon: 1, role: a}"


@pytest.fixture
def check(run, policy, tmp_path):
    people = Path("people.csv").read_text()
    Path("copy.csv").write_text(people)
    Path("others.csv").write_text(re.sub(r"(?m)^(?=\d)", "99999", people) + "7777,30,a\n")
    return lambda *given, **more: run("check", write_policy(tmp_path, *given, **more))


def test_it_says_what_a_budget_buys_and_writes_no_ledger(check, run):
    status, out, _ = check(NOISED, f"{ANN}, bea: {{budget: {{epsilon: 2}}, epsilon: 0.1}}")
    assert status == 0
    for text in (
        "600 rows of 600 people",
        "buys 10 queries at epsilon 1",
        "at most 73.2% sure",
        "No warnings",
    ):
        assert text in out
    assert "they have epsilon 12 and delta 2e-06" in out
    assert [path.name for path in Path("state.privsql").iterdir()] == ["sources"]
    # The margins are those that the analysts then get.
    for name, said in zip(("ann", "bea"), re.findall(r"count\(\*\): ± ([\d.]+)", out), strict=True):
        real = run("query", "policy.yaml", "-a", name, "-f", "csv", "SELECT margin(count(*)) FROM people").out
        assert float(said) == pytest.approx(float(real.split()[1]), rel=0.03)


def test_the_shared_cap_limits_what_is_bought(check):
    out = check(NOISED, f"{ANN}, bea: {{budget: {{epsilon: 9}}}}", extra="budget: {epsilon: 4}").out
    assert "within the shared cap, buys 4 queries" in out
    assert "epsilon 4 and delta 1e-06 (the shared cap)" in out


def test_all_faults_come_at_once(check):
    Path("h.csv").write_text("a;*\nb\n")
    status, out, err = check(
        """a: {file: people.csv, protection: noise, unit: id, key: age, columns: {team: {values: [a]}}},
           b: {file: gone.csv, protection: public},
           c: {file: people.csv, protection: anonymize, unit: id, k: 5,
               columns: {team: {kind: quasi, hierarchy: h.csv}}}"""
    )
    assert (status, out) == (1, "")
    assert all(text in err for text in ("not unique", "not among the values", "no file", "h.csv:2"))


def test_a_value_that_a_hierarchy_lacks(check):
    Path("h.csv").write_text("a;*\nb;*\n")
    view = VIEW.replace("age: {type: int,", "team: {hierarchy: h.csv,") % ("people", "id", "")
    assert "no line for 'c'" in check(f"v: {view}").err


def test_head_counts_are_said_to_be_outside_the_budget(check):
    Path("stays.csv").write_text("id,day,ward\n" + "".join(f"{n},2024-03-05,a\n" for n in range(600)))
    status, out, _ = check(TIMED, ANN)
    assert status == 0
    assert "Head counts by month are outside the budget: each month's leakage is capped at 1.5." in out


def test_a_row_with_no_period_and_a_person_with_two_states(check):
    Path("stays.csv").write_text("id,day,ward\n1,2024-03-05,a\n1,2024-03-20,b\n2,,a\n")
    status, out, err = check(TIMED, ANN)
    assert (status, out) == (1, "")
    assert "stays.time.column: 1 row(s) have no `day`" in err
    assert "stays.time.state: 1 time(s) a person has two states in one month" in err


def test_it_says_what_a_perturbed_table_does_not_hide(check, run):
    out = check(f"v: {PERTURBED % ('people', 2)}").out
    assert "The number of rows, and who is in the table, are not hidden." in out
    assert "v is not published yet" in out
    run("publish", "policy.yaml")
    assert "not published" not in run("check", "policy.yaml").out


def test_rows_that_cannot_be_perturbed(check):
    Path("twice.csv").write_text("id,team\n1,a\n1,b\n2,\n")
    status, out, err = check(f"v: {PERTURBED % ('twice', 2)}")
    assert (status, out) == (1, "")
    assert "v.unit: a person has several rows" in err
    assert "v.columns.team.nullable: 1 row(s) are NULL" in err


@pytest.mark.parametrize(
    ("tables", "warning"),
    [
        (f"v: {VIEW % ('people', 'row', '')}, w: {VIEW % ('people', 'id', '')}", "publish the same people"),
        (f"v: {VIEW % ('people', 'id', '')}, w: {VIEW % ('copy', 'id', '')}", "they share 600 ids"),
        (f"v: {VIEW % ('people', 'row', '')}, w: {VIEW % ('copy', 'row', '')}", "same number of rows"),
        (f"v: {VIEW % ('people', 'id', '')}, w: {VIEW % ('others', 'id', '')}", None),
        (f"{NOISED}, v: {VIEW % ('copy', 'id', ', roles: a')}", "ann can use both"),
        (f"{NOISED[:-1]}, roles: b}}, v: {VIEW % ('copy', 'id', ', roles: a')}", None),
        (f"{NOISED}, p: {{file: people.csv, protection: public}}", "one is public"),
        (f"{NOISED}, again{NOISED.replace('unit: id', 'unit: age')}", "two units"),
        (f"v: {PERTURBED % ('people', 8)}", None),
        (f"v: {PERTURBED % ('people', '{default: 1, a: 9}')}", "at 9, most rows come through"),
        (f"v: {PERTURBED % ('people', 2)}, w: {PERTURBED % ('copy', 2)}", "their epsilons add up"),
        (f"v: {PERTURBED % ('people', 2)}, w: {VIEW % ('copy', 'id', '')}", "publish the same people"),
        ("t: {file: people.csv, protection: noise, unit: id}", "id: BIGINT, age: BIGINT, team: VARCHAR"),
        ("t: {file: mails.csv, protection: public}", "holds e-mail addresses"),
        ("t: {file: mails.csv, protection: noise, unit: row}", "Write unit: user_id"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_warnings_about_tables(check, run, tables, warning):
    Path("mails.csv").write_text("user_id,to\n1,a@example.org\n1,b@example.org\n")
    status, out, err = check(tables, f"{ANN}, bea: {{budget: {{epsilon: 0}}, role: b}}")
    assert status == 0, err
    assert (warning or "No warnings") in out


@pytest.mark.parametrize(
    ("budget", "cap", "warning"),
    [
        ("delta: 1.0e-5", "epsilon: 20", "exceeds the shared cap's 1e-06"),
        ("delta: 1.0e-6", "epsilon: 20, delta: 0", "every query that needs one is refused"),
        ("delta: 1.0e-6", "epsilon: 0.1", "one query costs more"),
        ("delta: 0.01", "epsilon: 20, delta: 0.1", "exposed outright"),
    ],
)
def test_warnings_about_budgets(check, run, budget, cap, warning):
    assert (
        warning
        in check(NOISED, f"ann: {{budget: {{epsilon: 10, {budget}}}}}", extra=f"budget: {{{cap}}}").out
    )
    assert run("check", "--strict", "policy.yaml").status == 1
