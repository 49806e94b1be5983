import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction as F

import pyarrow as pa
import pytest

from privsql.budget import Answer, Balance, Cost
from privsql.budget.ledger import LOGGED_CHARACTERS
from privsql.errors import BudgetExceeded, InternalError, OperationalError, ProgrammingError

ONE = Cost(F(1))


def answer(number):
    return Answer({"release": pa.table({"n": [number]})}, (f"draw {number}",))


def ask(ledger, analyst="alice", epsilon=1, delta=0, key="q", reuse=True):
    return ledger.admit(analyst, Cost(F(epsilon), F(delta)), key=key, sql=f"SELECT {key}", reuse=reuse)


def draw(ledger, number, analyst="alice", **options):
    ledger.store(ask(ledger, analyst, **options), answer(number))


def exhaust(ledger, analyst="alice", epsilon=1, delta=0):
    """How many fresh queries are admitted, and the refusal that follows."""
    for count in range(2000):
        try:
            ask(ledger, analyst, epsilon, delta, reuse=False)
        except BudgetExceeded as error:
            return count, str(error)
    raise AssertionError("the budget never ran out")


def spent(ledger, analyst="alice"):
    return ledger.balance(analyst, ONE).epsilon_spent


def events(ledger):
    return [entry.event for entry in ledger.log()]


class TestBudget:
    @pytest.mark.parametrize(
        ("budget", "epsilon", "count"),
        [
            (10, "1", 10),
            (10, "0.1", 301),
            (10, "0.05", 1188),
            (1, "0.1", 10),
            ((10, 0), "0.1", 100),
            (10**12, "1e10", 100),
            (F("0.003"), "0.001", 3),
        ],
    )
    def test_buys_what_the_balance_promised(self, open_ledger, budget, epsilon, count):
        ledger = open_ledger(alice=budget)
        assert ledger.balance("alice", Cost(F(epsilon))).queries_left == count
        assert exhaust(ledger, epsilon=epsilon)[0] == count
        assert ledger.balance("alice", Cost(F(epsilon))).queries_left == 0
        assert events(ledger) == ["charged"] * count

    def test_balance_outlives_the_connection_and_is_each_analysts_own(self, open_ledger):
        ledger = open_ledger()
        ask(ledger, epsilon="2.5", delta="1e-9")
        ledger.close()
        assert open_ledger().balance("alice", ONE) == Balance("alice", 10, 2.5, 7.5, 1e-6, 1e-9, 7)
        assert open_ledger().balance("bob", ONE) == Balance("bob", 10, 0, 10, 1e-6, 0, 10)

    def test_queries_left_fits_a_bigint(self, open_ledger):
        assert open_ledger(alice=10**18).balance("alice", Cost(F("0.001"))).queries_left == 2**63 - 1

    @pytest.mark.parametrize(
        "cost", [("-1", "0"), ("0", "0"), ("0.0009", "0"), ("1e400", "0"), ("1", "-1e-9"), ("1", "1")]
    )
    def test_a_senseless_cost_is_an_error(self, open_ledger, cost):
        ledger = open_ledger()
        with pytest.raises(ProgrammingError, match="must be"):
            ask(ledger, "alice", *cost)
        with pytest.raises(ProgrammingError, match="must be"):
            ledger.balance("alice", Cost(*map(F, cost)))
        assert ledger.log() == []

    def test_a_cost_of_thousands_of_digits_is_rounded_up(self, open_ledger):
        ledger = open_ledger()
        ask(ledger, delta=F(1, 10**9000))
        assert ledger.balance("alice", ONE).delta_spent == 1e-100

    def test_an_unknown_analyst_is_an_error(self, open_ledger):
        ledger = open_ledger()
        for call in (ask, spent, type(ledger).resume):
            with pytest.raises(ProgrammingError, match="no analyst 'eve'"):
                call(ledger, "eve")

    def test_an_edit_applies_to_the_whole_history(self, open_ledger):
        assert exhaust(open_ledger(alice=1), epsilon="0.1")[0] == 10
        assert exhaust(open_ledger(alice=(10, 0)), epsilon="0.1")[0] == 100 - 10
        assert exhaust(open_ledger(alice=10), epsilon="0.1")[0] == 301 - 100
        lowered = open_ledger(alice=1).balance("alice", Cost(F("0.001")))
        assert lowered.epsilon_spent > 10
        assert (lowered.epsilon_left, lowered.queries_left) == (0, 0)

    def test_connections_under_old_and_new_policies_see_each_others_charges(self, open_ledger):
        old, new = open_ledger(alice=10), open_ledger(alice=6)
        for ledger in (old, new) * 3:
            ask(ledger)
        assert (exhaust(new)[0], exhaust(old)[0]) == (0, 4)

    def test_removing_and_restoring_an_analyst_resets_nothing(self, open_ledger):
        ask(open_ledger(alice=10), epsilon=4)
        ask(open_ledger(bob=10), "bob")
        assert spent(open_ledger(alice=10)) == 4

    @pytest.mark.parametrize("address", ["sqlite"], indirect=True)
    def test_work_does_not_grow_with_the_history(self, open_ledger):
        ledger = open_ledger(shared=1000, alice=1000, bob=1000)

        def sqlite_steps(key):
            steps = []
            ledger._db.connection.set_progress_handler(lambda: steps.append(1), 1)
            draw(ledger, 0, key=key)
            ask(ledger, key=key)
            ask(ledger, "bob", key=key)
            ledger.balance("alice", ONE)
            ledger._db.connection.set_progress_handler(None, 1)
            return len(steps)

        sqlite_steps("first")
        early = sqlite_steps("early")
        for n in range(200):
            draw(ledger, n, epsilon=F(1, n + 1), key=str(n))
        assert sqlite_steps("late") < early + 100


class TestRefusal:
    @pytest.mark.parametrize("shared", [None, 7])
    @pytest.mark.parametrize("epsilon", ["0.3", "3", "1e300"])
    def test_offers_an_epsilon_that_is_admitted(self, open_ledger, shared, epsilon):
        ledger = open_ledger(shared)
        _, message = exhaust(ledger, epsilon=epsilon)
        offer = F(re.search(r"SET epsilon = (\S+)\.$", message)[1])
        assert exhaust(ledger, epsilon=offer + F("0.001"))[0] == 0
        assert ask(ledger, epsilon=offer).charged

    def test_says_what_is_left(self, open_ledger):
        assert exhaust(open_ledger(), epsilon=4)[1] == (
            "This query costs epsilon 4, and alice's budget has 2 of 10 left. "
            "The most that still fits is SET epsilon = 2."
        )
        assert "No new query fits" in exhaust(open_ledger(), epsilon=2)[1]

    def test_names_delta_and_leaves_pure_queries_open(self, open_ledger):
        ledger = open_ledger()
        count, message = exhaust(ledger, delta="2e-7")
        assert count == 2
        assert "needs delta 2e-07, and alice's budget has 1e-07 left" in message
        assert "SET delta = 1e-07" in message and "epsilon" not in message
        assert exhaust(ledger)[0] == 8

    def test_a_budget_without_delta_has_none_to_spend(self, open_ledger):
        count, message = exhaust(open_ledger(alice=(10, 0)), delta="1e-12")
        assert count == 0
        assert "has 0 left." in message and "SET delta" not in message

    def test_delta_lowered_below_its_use_stops_every_query(self, open_ledger):
        ask(open_ledger(), delta="1e-7")
        count, message = exhaust(open_ledger(alice=(10, 0)))
        assert count == 0
        assert "used delta 1e-07" in message and "No new query fits" in message


class TestSharedCap:
    def test_stops_analysts_who_have_budget_of_their_own(self, open_ledger):
        ledger = open_ledger(shared=12)
        assert exhaust(ledger)[0] == 10
        assert ledger.balance("bob", ONE) == Balance("bob", 10, 0, 10, 1e-6, 0, 2)
        count, message = exhaust(ledger, "bob")
        assert count == 2
        assert "all analysts share has 0 of 12 left" in message and "bob" not in message
        assert ledger.shared_balance() == Balance("(all analysts)", 12, 12, 0, 1e-6, 0, 0)

    def test_counts_the_time_before_it_and_analysts_who_are_gone(self, open_ledger):
        before = open_ledger(alice=10)
        ask(before, epsilon=9)
        assert before.shared_balance() is None
        assert exhaust(open_ledger(shared=10, alicia=10), "alicia")[0] == 1

    def test_its_default_delta_is_not_widened_by_the_analysts(self, open_ledger):
        ledger = open_ledger(shared=50)
        ask(ledger, delta="4e-7")
        count, message = exhaust(ledger, "bob", delta="4e-7")
        assert count == 0
        assert "all analysts share has 1e-07 left" in message and "raise `delta`" in message
        assert ask(ledger, "bob").charged

    def test_no_analyst_name_is_mistaken_for_it(self, open_ledger):
        ledger = open_ledger(10, **{"alice": 10, "": 10, "(all analysts)": 10})
        ask(ledger)
        assert spent(ledger, "") == spent(ledger, "(all analysts)") == 0


class TestStoredAnswers:
    def test_a_repeat_is_free_even_with_nothing_left(self, open_ledger):
        ledger = open_ledger(alice=1)
        assert not ledger.peek("alice", "q")
        draw(ledger, 1)
        again = ask(open_ledger(alice=1))
        assert (again.stored, again.charged) == (answer(1), False)
        assert ledger.peek("alice", "q") and not ledger.peek("alice", "other")
        assert spent(ledger) == 1

    def test_reuse_off_pays_for_a_draw_that_later_repeats_return(self, open_ledger):
        ledger = open_ledger(shared=50)
        draw(ledger, 1)
        draw(ledger, 2, reuse=False)
        assert ask(ledger).stored == answer(2)
        assert spent(ledger) == ledger.shared_balance().epsilon_spent == 2

    def test_another_analyst_pays_once_for_the_first_draw_and_the_cap_nothing(self, open_ledger):
        ledger = open_ledger(shared=2)
        draw(ledger, 1)
        draw(ledger, 2, reuse=False)
        assert not ledger.peek("bob", "q")
        copy, again = ask(ledger, "bob"), ask(ledger, "bob")
        assert (copy.stored, copy.charged) == (answer(1), True)
        assert (again.stored, again.charged) == (answer(1), False)
        assert (spent(ledger, "bob"), ledger.shared_balance().epsilon_spent) == (1, 2)

    def test_a_copy_that_cannot_be_paid_for_is_withheld(self, open_ledger):
        ledger = open_ledger(alice=10, bob=F("0.5"))
        draw(ledger, 1)
        with pytest.raises(BudgetExceeded, match="bob's budget"):
            ask(ledger, "bob")
        assert not ledger.peek("bob", "q")

    def test_racing_queries_each_pay_and_the_first_draw_never_changes(self, open_ledger):
        one, other = (open_ledger(50, alice=10, bob=10, carol=10) for _ in range(2))
        slow, fast = ask(one), ask(other)
        other.store(fast, answer(1))
        assert ask(one, "bob").stored == answer(1)
        one.store(slow, answer(2))
        assert ask(one, "carol").stored == answer(1)
        assert spent(one) == one.shared_balance().epsilon_spent == 2

    def test_an_answer_stored_while_waiting_for_the_lock_is_free(self, open_ledger, monkeypatch):
        ledger = open_ledger()
        draw(ledger, 1)
        monkeypatch.setattr(ledger, "peek", lambda analyst, key: False)
        assert not ask(ledger).charged

    def test_a_charge_without_an_answer_buys_no_second_try(self, open_ledger):
        ask(open_ledger())
        again = ask(open_ledger())
        assert (again.stored, again.charged, spent(open_ledger())) == (None, True, 2)

    def test_a_repeat_cannot_store_a_new_draw(self, open_ledger):
        ledger = open_ledger()
        draw(ledger, 1)
        with pytest.raises(InternalError):
            draw(ledger, 2)
        assert ask(ledger).stored == answer(1)

    def test_tables_keep_their_order_types_and_metadata(self, open_ledger):
        table = pa.table(
            {
                "day": [date(2024, 2, 29), None],
                "sum": [Decimal("1.10"), Decimal("-3.00")],
                "label": pa.array(["é", "\0"]).dictionary_encode(),
                "list": [[1.5], []],
            },
            metadata={"a": "b"},
        )
        tables = {"z": table, "a": table.slice(0, 0), "m": pa.concat_tables([table, table])}
        ledger = open_ledger()
        ledger.store(ask(ledger), Answer(tables, ("one", "twø")))
        stored = ask(ledger).stored
        assert (list(stored.tables), stored.notices) == (["z", "a", "m"], ("one", "twø"))
        assert all(stored.tables[name].equals(tables[name], check_metadata=True) for name in tables)

    def test_a_damaged_answer_costs_nothing_and_can_be_drawn_again(self, open_ledger):
        ledger = open_ledger()
        draw(ledger, 1)
        ledger._db.execute("UPDATE releases SET arrow = substr(arrow, 1, 50)")
        with pytest.raises(OperationalError, match="reuse = off"):
            ask(ledger, "bob")
        assert spent(ledger, "bob") == 0
        draw(ledger, 2, "bob", reuse=False)
        assert ask(ledger, "bob").stored == answer(2)


class TestSuspension:
    def test_the_third_failure_suspends_until_the_steward_resumes(self, open_ledger):
        ledger = open_ledger()
        draw(ledger, 1, key="paid")
        for _ in range(3):
            assert not ledger.suspended("alice")
            ledger.fail(ask(ledger), "private cause")
        assert open_ledger().suspended("alice") and not ledger.suspended("bob")
        for key in ("q", "paid"):
            with pytest.raises(OperationalError, match="--resume alice") as caught:
                ask(ledger, key=key)
            assert "private cause" not in str(caught.value)
        assert spent(ledger) == 4

        ledger.resume("alice")
        ledger.fail(ask(ledger), "private cause")
        assert not ledger.suspended("alice")
        assert events(ledger)[-5:] == ["failed", "suspended", "resumed", "charged", "failed"]

    def test_queries_already_running_suspend_only_once(self, open_ledger):
        ledger = open_ledger()
        for admission in [ask(ledger) for _ in range(5)]:
            ledger.fail(admission, "out of memory")
        assert (events(ledger).count("failed"), events(ledger).count("suspended")) == (5, 1)


class TestLog:
    def test_records_who_did_what_at_what_cost(self, open_ledger):
        ledger, start = open_ledger(), datetime.now(UTC)
        draw(ledger, 1, epsilon="0.5", delta="1e-9")
        ask(ledger, epsilon="0.5", delta="1e-9")
        ask(ledger, "bob", epsilon="0.5", delta="1e-9")
        ledger.fail(ask(ledger, key="r"), "out of memory")
        ledger.note("refused", analyst="bob", sql="SELECT *", detail="rows")
        ledger.note("published", detail="census")
        assert [(e.analyst, e.event, e.epsilon, e.delta, e.sql, e.detail) for e in ledger.log()] == [
            ("alice", "charged", 0.5, 1e-9, "SELECT q", ""),
            ("alice", "repeated", 0, 0, "SELECT q", ""),
            ("bob", "copied", 0.5, 1e-9, "SELECT q", ""),
            ("alice", "charged", 1, 0, "SELECT r", ""),
            ("alice", "failed", 0, 0, "SELECT r", "out of memory"),
            ("bob", "refused", 0, 0, "SELECT *", "rows"),
            (None, "published", 0, 0, None, "census"),
        ]
        assert all(start <= entry.time <= datetime.now(UTC) for entry in ledger.log())

    def test_takes_any_text(self, open_ledger):
        ledger = open_ledger()
        ledger.note("refused", analyst="alice", sql="'; --\0\ud800")
        ledger.note("refused", analyst="alice", sql="x" * (LOGGED_CHARACTERS + 1))
        assert [entry.sql for entry in ledger.log()] == [r"'; --\x00\ud800", "x" * LOGGED_CHARACTERS]


class TestThreads:
    def test_a_ledger_can_move_between_threads(self, open_ledger):
        ledger = open_ledger()
        with ThreadPoolExecutor(1) as pool:
            ledger.store(pool.submit(ask, ledger).result(), answer(1))
            assert pool.submit(ask, ledger).result().stored == answer(1)

    def test_threads_with_a_ledger_each_never_overspend(self, open_ledger):
        with ThreadPoolExecutor(6) as pool:
            counts = pool.map(lambda _: exhaust(open_ledger(), epsilon="0.1")[0], range(6))
            assert sum(counts) == 301


def test_a_stored_answer_that_is_lost_does_not_become_an_unsynced_charge(open_ledger, monkeypatch):
    ledger = open_ledger(alice=10)
    monkeypatch.setattr(ledger, "peek", lambda *_: True)
    with pytest.raises(OperationalError, match="lost this query's stored answer"):
        ask(ledger)
    assert spent(ledger) == 0
