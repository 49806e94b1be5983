"""The cap on leakage: gaps, stored answers, the shared cap, races, edits, and the end of a series."""

import re
import subprocess
import sys
from contextlib import closing
from fractions import Fraction

import duckdb
import pytest

import privsql
from privsql.budget import Ledger
from privsql.budget.leakage import Chain
from privsql.policy import load_policy
from privsql.temporal import states
from privsql.temporal.advice import first_refused, query_epsilon, recommended
from tests.proxy.serving import Server
from tests.temporal.world import BY_MONTH, charged, in_month, on_disk, stays

TWO = "ann: {budget: {epsilon: 10}}, bob: {budget: {epsilon: 10}}"


def ask(policy, sql, epsilon, analyst="ann", reuse="on"):
    with privsql.connect(policy, analyst) as connection:
        connection.execute("SET epsilon = ?", [float(epsilon)])
        connection.execute("SET reuse = ?", [reuse])
        return connection.execute(sql).fetchall()


def history(policy, analyst="ann"):
    with privsql.connect(policy, analyst) as connection:
        return charged(connection)


def months_admitted(policy, epsilons):
    with privsql.connect(policy, "ann") as connection:
        for n, epsilon in enumerate(epsilons):
            connection.execute("SET epsilon = ?", [float(epsilon)])
            try:
                connection.execute(in_month(1 + n % 12, 2024 + n // 12))
            except privsql.BudgetExceeded:
                return n
    return len(epsilons)


def test_the_recommended_epsilon_lasts(tmp_path):
    policy = on_disk(tmp_path)
    assert months_admitted(policy, [recommended(load_policy(policy), "stays")] * 15) == 15


def test_a_higher_one_is_refused_when_predicted(tmp_path):
    loaded = load_policy(policy := on_disk(tmp_path))
    higher = recommended(loaded, "stays") * Fraction(11, 10)
    assert months_admitted(policy, [higher] * 15) == first_refused(loaded, "stays", higher) - 12 * 2024 < 15


def test_leakage_crosses_a_gap_and_fades(tmp_path):
    policy = on_disk(tmp_path)
    ask(policy, in_month(1), 0.45)
    with pytest.raises(privsql.BudgetExceeded, match=r"in 2024-0[13], and ann's cap is 1") as refusal:
        ask(policy, in_month(3), 0.45)
    assert history(policy) == {"2024-01": 0.9}
    ask(policy, in_month(12), 0.45)
    with pytest.raises(privsql.BudgetExceeded) as refusal:
        ask(policy, in_month(3), 0.45)
    most = Fraction(re.search(r"SET epsilon = ([\d.]+)\.", str(refusal.value))[1])
    with pytest.raises(privsql.BudgetExceeded):
        ask(policy, in_month(3), most + Fraction(1, 1000))
    ask(policy, in_month(3), most)
    gap = ask(policy, "SHOW LEAKAGE", 1)[1]
    assert gap[1:3] == ("2024-02", 0)
    assert gap[3] > 0.5


def test_stored_answers_and_the_shared_cap(tmp_path):
    policy = on_disk(tmp_path, policy={"analysts": TWO}, more=", shared_leakage: 1.1")
    first = ask(policy, in_month(3), 0.25)
    assert ask(policy, in_month(3), 0.25) == ask(policy, in_month(3), 0.25, "bob") == first
    assert history(policy) == history(policy, "bob") == {"2024-03": 0.5}
    ask(policy, in_month(3), 0.25, reuse="off")  # the shared cap had paid only once
    with pytest.raises(privsql.BudgetExceeded, match="all analysts share"):
        ask(policy, in_month(3), 0.25, "bob", reuse="off")
    with pytest.raises(privsql.BudgetExceeded, match="No epsilon fits"):
        ask(policy, in_month(4), 0.001)
    ask(policy, in_month(3), 0.25)


def test_a_shared_budget_added_later_caps_the_periods_too(tmp_path):
    ask(on_disk(tmp_path, policy={"analysts": TWO}), in_month(3), 0.4)
    policy = on_disk(tmp_path, policy={"analysts": TWO, "extra": "budget: {epsilon: 1}"})
    with pytest.raises(privsql.BudgetExceeded, match="all analysts share"):
        ask(policy, in_month(3), 0.2, "bob")


def test_a_budget_of_nothing_allows_no_head_count(tmp_path):
    with pytest.raises(privsql.BudgetExceeded):
        ask(on_disk(tmp_path, policy={"analysts": "ann: {budget: {epsilon: 0}}"}), in_month(3), 0.1)


@pytest.mark.parametrize(
    ("edit", "sql"),
    [
        ({"leakage": 0.9}, in_month(3)),
        ({"chain": None}, in_month(12)),
        ({"name": "renamed"}, in_month(3).replace("stays", "renamed")),
        ({"period": "year"}, "SELECT count(DISTINCT id) FROM stays WHERE year(day) = 2024"),
        (
            {"period": "week"},
            "SELECT count(DISTINCT id) FROM stays WHERE date_trunc('week', day) = '2024-02-26'",
        ),
        ({"rows": duckdb.from_arrow(stays()).limit(50).to_arrow_table()}, in_month(3)),
    ],
)
def test_no_edit_resets_the_history(tmp_path, edit, sql):
    rows = duckdb.from_arrow(stays()).select("* REPLACE ('a' AS ward)").to_arrow_table()
    ask(on_disk(tmp_path, rows), in_month(3), 0.4)
    with pytest.raises(privsql.BudgetExceeded):
        ask(on_disk(tmp_path, **edit), sql, 0.15)


def test_a_series_with_an_end_can_use_the_whole_cap_and_is_then_closed(tmp_path):
    policy = on_disk(tmp_path, more=", end: 2024-06-30")
    with pytest.raises(privsql.BudgetExceeded, match="closes with 2024-06, and this query reads 2025-03"):
        ask(policy, BY_MONTH, 0.001)
    first, middle, last = map(query_epsilon, Chain.of(load_policy(policy).tables["stays"].time).with_end(1))
    assert months_admitted(policy, [first, *[middle] * 4, last, Fraction(1, 1000)]) == 6
    assert all(0.998 < row[3] <= 1 for row in ask(policy, "SHOW LEAKAGE", 1))
    with pytest.raises(privsql.BudgetExceeded, match="cap is 1"):
        ask(on_disk(tmp_path), in_month(7), middle)


def test_each_data_version_is_verified_once(tmp_path, monkeypatch):
    policy, looks, honest = on_disk(tmp_path), [], states.state_faults
    monkeypatch.setattr(states, "state_faults", lambda *given: looks.append(1) or honest(*given))
    history(policy), history(policy)
    assert len(looks) == 1
    torn = (
        duckdb.from_arrow(stays()).select("* REPLACE (if(day(day) > 20, 'a', 'b') AS ward)").to_arrow_table()
    )
    on_disk(tmp_path, torn)
    for _ in range(2):
        with pytest.raises(privsql.PolicyError, match="two states"):
            history(policy)


RACER = """
import sys
from fractions import Fraction
from privsql.budget import Cost, Ledger
from privsql.errors import BudgetExceeded
from privsql.policy import load_policy
ledger = Ledger(load_policy(sys.argv[1]))
print(flush=True), sys.stdin.read()
for n in range(101):
    try:
        ledger.admit("ann", Cost(Fraction(1, 200)), key="k", sql="", reuse=False, read={"stays": [12 * 2024]})
    except BudgetExceeded:
        break
print(n)
"""


def test_racing_processes_share_one_cap(tmp_path):
    policy = on_disk(tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", RACER, policy], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    admitted = 0
    for racer in racers:
        with racer:
            admitted += int(racer.stdout.read())
    assert admitted == 100
    with closing(Ledger(load_policy(policy))) as ledger:
        assert [series.spent for series in ledger.series(["stays"], "ann")] == [{12 * 2024: 1}]
        assert ledger.log()[0].detail == "by period: 2 x epsilon 0.005 in 2024-01 of stays"


def test_through_the_proxy(tmp_path):
    policy = on_disk(tmp_path, policy={"extra": "proxy: {deadline_seconds: 0.01}"})
    sql = (
        "SELECT count(DISTINCT id) FROM stays WHERE extract(year FROM day) = %s AND to_char(day, 'MM') = '03'"
    )
    with Server(policy) as server, server.connect() as connection:
        connection.execute("SET epsilon = 0.25")
        connection.execute(sql, [2024])
        connection.execute("SET guarantee = person")
        connection.execute(sql, [2025])
        assert connection.execute("SHOW LEAKAGE").fetchall() == [("stays", "2024-03", 0.5, 0.5, 1)]
        assert connection.execute("SHOW BUDGET").fetchone()[2] == pytest.approx(0.25)


def test_a_default_epsilon_falls_to_the_recommended_one(tmp_path):
    policy = on_disk(tmp_path, policy={"analysts": TWO})
    advised = float(recommended(load_policy(policy), "stays"))
    with privsql.connect(policy, "ann") as connection:
        connection.execute("SET epsilon = 0.3"), connection.execute("RESET epsilon")
        assert (
            f"epsilon {advised:g} in" in dict(connection.execute(f"EXPLAIN {in_month(1)}").fetchall())["cost"]
        )
        for month in range(1, 13):
            connection.execute(in_month(month))
        assert list(charged(connection).values()) == [pytest.approx(2 * advised)] * 12
        assert (
            connection.execute("SELECT count(*) FROM stays").notices[-1].startswith("This cost epsilon 0.5.")
        )


@pytest.mark.parametrize(
    ("analyst", "setting", "charge"),
    [
        ("{budget: {epsilon: 10}}", "SET epsilon = 0.5", 1),
        ("{budget: {epsilon: 10}, epsilon: 0.5}", "RESET ALL", 1),
        ("{budget: {epsilon: 0.1}}", "RESET ALL", 0.01),
    ],
)
def test_an_epsilon_that_was_chosen_or_is_lower_stays(tmp_path, analyst, setting, charge):
    with privsql.connect(on_disk(tmp_path, policy={"analysts": f"ann: {analyst}"}), "ann") as connection:
        connection.execute(setting), connection.execute(in_month(3))
        assert charged(connection) == {"2024-03": charge}
