"""Settings, stored answers, the statements that describe, and what bad input and failures cost."""

import time
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

import privsql
from privsql.budget import Ledger
from privsql.policy import load_policy
from privsql.release.quantities import Quantity
from tests.support import HUGE, RICH_ANALYST, connect, spent, write_policy

TABLES = """
    t: {file: t.csv, protection: noise, key: id, unit: id,
        columns: {kind: {values: [a, b]}, x: {bounds: [0, 9]}, secret: {hidden: true}}},
    small: {file: t.csv, protection: noise, unit: id, min_group_size: 30},
    staff: {file: t.csv, protection: noise, unit: id, roles: [inside]},
    kinds: {file: kinds.csv, protection: public},
    view: {file: t.csv, protection: anonymize, unit: id, k: 10, columns: {x: {kind: quasi}}}"""
ANALYSTS = (
    f"ann: {RICH_ANALYST}, bob: {{budget: {{epsilon: 2}}, epsilon: 1, delta: 1.0e-9}}, "
    "ida: {budget: {epsilon: 2}, epsilon: 1, role: inside}"
)
SUMS = "SELECT kind, sum(x), count(*) FROM t GROUP BY 1 ORDER BY 1"


def write_files(tmp_path):
    rows = (f"{n},{'ab'[n % 2]},{n % 10},{'rare' if n < 20 else 'usual'},s{n}\n" for n in range(2000))
    (tmp_path / "t.csv").write_text("id,kind,x,town,secret\n" + "".join(rows))
    (tmp_path / "kinds.csv").write_text("kind,title\na,Apples\nb,Bread\n")
    return write_policy(tmp_path, TABLES, ANALYSTS)


@pytest.fixture
def policy(tmp_path):
    return write_files(tmp_path)


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """One connection for the tests that must change nothing."""
    with privsql.connect(write_files(tmp_path_factory.mktemp("untouched")), "ann") as connection:
        yield connection


@pytest.fixture
def con(policy):
    with privsql.connect(policy, "ann") as connection:
        yield connection


def rows(con, sql):
    return con.execute(sql).fetchall()


def log(policy):
    ledger = Ledger(load_policy(policy))
    try:
        return ledger.log()
    finally:
        ledger.close()


def test_a_query_costs_its_epsilon_however_many_releases_it_has(con):
    con.execute("SET epsilon = 0.25")
    cursor = con.execute(
        "SELECT count(*), avg(x), (SELECT median(x) FROM t) FROM t WHERE x > (SELECT avg(x) FROM t)"
    )
    assert cursor.notices[-1].startswith("This cost epsilon 0.25. Left:")
    assert con.execute("SHOW BUDGET").fetchone()[2::3] == (0.25, 0)


def test_delta_is_charged_only_where_it_is_needed(con):
    assert "epsilon 1 and delta 1e-09" in con.execute("SELECT town, count(*) FROM t GROUP BY 1").notices[-1]
    con.execute("SET delta = 0")
    with pytest.raises(privsql.QueryRefused, match="needs a delta"):
        con.execute("SELECT town, sum(x) FROM t GROUP BY 1")
    assert rows(
        con, "SELECT town FROM t WHERE town IN ('usual', 'none') GROUP BY 1 HAVING count(*) > 99"
    ) == [("usual",)]
    assert con.execute("SHOW BUDGET").fetchone()[5] == 1e-9


@pytest.mark.parametrize(
    "again",
    [
        SUMS,
        'select "KIND", SUM(u.x), count(1) /* again */ from main.T as u group by kind order by kind;',
        "SELECT k, s, n FROM (SELECT count(*) n, sum((x)) s, kind k FROM t GROUP BY ALL) ORDER BY k LIMIT 5",
        "WITH c AS (SELECT * FROM t) SELECT kind, sum(x), count(*) FROM c GROUP BY 1 HAVING count(*) > 0 ORDER BY 1",
    ],
)
def test_the_same_aggregates_in_another_spelling_are_free(con, again):
    first = rows(con, SUMS)
    cursor = con.execute(again)
    assert cursor.fetchall() == first
    assert "free" in cursor.notices[-1]
    assert spent(con) == 1


def test_the_order_of_conditions_does_not_matter_but_their_constants_do(con):
    con.execute("SELECT sum(x) FROM t WHERE x > 1 AND town = 'usual'")
    con.execute("SELECT sum(x) FROM t WHERE (town = 'usual') AND x > ?", [1])
    assert spent(con) == 1
    con.execute("SELECT sum(x) FROM t WHERE x > 1 AND town = 'USUAL'")
    con.execute("SELECT sum(x) FROM t WHERE (town = 'usual') AND x > ?", [2])
    assert spent(con) == 3


@pytest.mark.parametrize("setting", ["reuse = off", "epsilon = 1.5", "mechanism = 'staircase'"])
def test_another_setting_buys_fresh_noise(con, setting):
    con.execute(SUMS)
    con.execute(f"SET {setting}")
    assert "This cost" in con.execute(SUMS).notices[-1]
    assert spent(con) >= 2


def test_answers_outlive_the_connection_but_not_the_data(con, policy):
    first = rows(con, SUMS)
    with privsql.connect(policy, "ann") as later:
        assert (rows(later, SUMS), spent(later)) == (first, 1)
    with policy.with_name("t.csv").open("a") as file:
        file.write("2000,a,1,usual,s\n")
    with privsql.connect(policy, "ann") as later:
        later.execute(SUMS)
        assert spent(later) == 2


def test_a_colleague_pays_for_the_first_draw_and_another_role_gets_its_own(con, policy):
    sql = "SELECT avg(x) FROM t"
    first = rows(con, sql)
    con.execute("SET reuse = off")
    assert rows(con, sql) != first
    with privsql.connect(policy, "bob") as bob, privsql.connect(policy, "ida") as ida:
        assert (rows(bob, sql), spent(bob)) == (first, 1)
        con.execute("SET reuse = on")
        assert rows(ida, sql) != first


def test_a_spent_budget_still_gives_stored_and_public_answers(policy):
    with privsql.connect(policy, "bob") as bob:
        first = rows(bob, SUMS)
        bob.execute("SELECT count(*) FROM t")
        with pytest.raises(privsql.BudgetExceeded):
            bob.execute("SELECT sum(x) FROM t")
        assert rows(bob, SUMS) == first
        assert rows(bob, "SELECT count(*) FROM kinds") == [(2,)]
        assert bob.execute("SHOW BUDGET").fetchone() == ("bob", 2, 2, 0, 1e-6, 0, 0)
    assert [entry.event for entry in log(policy)] == ["charged", "charged", "refused", "repeated", "public"]


def test_a_query_on_the_clock_is_planned_afresh(con):
    sql = "SELECT count(*) FROM t WHERE x < epoch_us(now())"
    con.execute(sql)
    con.execute(sql)
    assert spent(con) == 2


def test_explain_and_describe_are_free_and_read_no_private_row(con, monkeypatch):
    monkeypatch.setattr(con._session.engine, "snapshot", None)
    lines = rows(con, "EXPLAIN SELECT town, avg(x) FROM t GROUP BY 1")
    assert lines[0] == ("cost", "epsilon 1 and delta 1e-09")
    assert {"release", "groups", "measure", "private SQL", "public SQL"} <= {item for item, _ in lines}
    assert rows(con, f"DESCRIBE {SUMS}") == [
        ("kind", "VARCHAR"),
        ("sum(x)", "HUGEINT"),
        ("count_star()", "BIGINT"),
    ]
    assert rows(con, "SELECT * FROM t LIMIT 0") == rows(con, "SELECT id FROM t WHERE 1 = 0") == []
    assert rows(con, "SELECT DISTINCT kind FROM t ORDER BY 1") == [("a",), ("b",)]
    assert spent(con) == 0


def test_explain_knows_a_stored_answer(con):
    con.execute(SUMS)
    assert rows(con, f"EXPLAIN {SUMS}")[0][1].startswith("free: a stored answer")


def test_an_analyst_sees_only_their_own_tables_and_columns(con, policy):
    assert [row[:2] for row in rows(con, "SHOW TABLES")] == [
        ("kinds", "public"),
        ("small", "noise"),
        ("t", "noise"),
        ("view", "anonymize"),
    ]
    described = {row[0]: row[3] for row in rows(con, "DESCRIBE T")}
    assert described == {
        "id": "key; says whose row it is",
        "kind": "values: a, b",
        "x": "from 0 to 9",
        "town": "",
    }
    for sql in ("DESCRIBE staff", "SELECT count(*) FROM staff"):
        with pytest.raises(privsql.ProgrammingError, match="no table named staff"):
            con.execute(sql)
    with privsql.connect(policy, "ida") as ida:
        assert rows(ida, "SELECT count(*) FROM staff")


def test_a_view_is_served_once_published_and_follows_a_replacement(con, policy):
    with pytest.raises(privsql.OperationalError, match="privsql publish"):
        con.execute("SELECT * FROM view")
    privsql.publish(policy)
    first = rows(con, "SELECT x FROM view")
    assert len(first) == 2000
    assert rows(con, "SELECT x FROM view") == first
    privsql.publish(policy, replace=True)
    assert rows(con, "SELECT x FROM view") != first
    assert spent(con) == 0


def test_no_group_under_the_least_size_is_shown(con):
    con.execute(f"SET epsilon = {HUGE}")
    assert rows(con, "SELECT town, count(*) FROM small GROUP BY 1") == [("usual", 1980)]
    assert rows(con, "SELECT id < 20, count(*) FROM small GROUP BY 1") == [(False, 1980)]
    cursor = con.execute("SELECT count(*) FROM small WHERE id < 29")
    assert cursor.fetchall() == [(None,)]
    assert "no group of under 30 people" in cursor.notices[0]
    assert rows(con, "SELECT count(*) FROM small WHERE id < 31") == [(31,)]


def test_too_few_people_give_null_and_a_notice(con):
    cursor = con.execute("SELECT sum(id) FROM t WHERE id IN (1000, 1001)")
    assert cursor.fetchall() == [(None,)]
    assert "sum(id) is NULL: too few people" in cursor.notices[0]


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("", "empty"),
        ("-- nothing", "empty"),
        ("SELEC 1", "SELEC is not a statement"),
        ("SELECT count(* FROM t", "Syntax error at line 1"),
        ("SELECT 'open", "unclosed quote"),
        ("SELECT '\0'", "NUL"),
        ("SELECT '\ud800'", "Unicode"),
        ("SELECT 1; SELECT 2", "one at a time"),
        ("DELETE FROM t", "only reads"),
        ("WITH a AS (SELECT 1) UPDATE t SET x = 1", "only reads"),
        ("SELECT count(*) FROM tt", "Did you mean t?"),
        ("SELECT sum(xx) FROM t", '"xx" not found'),
        ("SELECT count(*) FROM t WHERE x > 'many'", "many"),
        ("SELECT count(*) FROM t WHERE x > (SELECT length(title) FROM kinds)", "More than one row"),
        ("SELECT count(*) FROM t WHERE x > ?", "1 parameter"),
        ("SELECT count(ORDER BY 1) FROM t", "follows an argument"),
        ("SELECT first((SELECT 1), ORDER BY 1) OVER (PARTITION BY id) FROM t", "follows an argument"),
        ("SELECT datetime([1])", "check each function"),
        ("SELECT sinh(DISTINCT, #1, x) FROM t", "Syntax error"),
        ("SELECT sum(x + unnest([1, 2])) FROM t", "UNNEST"),
        ("SELECT count(u) FROM (SELECT unnest([1, 2]) AS u FROM t)", "unnest() cannot"),
        ("SELECT unnest(NULL) FROM t", "unnest() cannot"),
        ("SELECT count(f) FROM (SELECT first(x ORDER BY ALL) AS f FROM t GROUP BY id)", "not allowed"),
        ("SELECT regexp_replace(town, 'a') FROM t", "cannot be listed"),
        (f"SELECT id FROM t GROUP BY id, {10**40}", "BIGNUM"),
        ("SELECT margin(x) FROM view", "margin"),
        ("SELECT margin(sum(x) / count(*)) FROM t", "takes one aggregate"),
        ("SELECT " + "(" * 65 + "1" + ")" * 65, "nested past the limit"),
        ("SELECT 1" + " " * 200_000, "longer than the limit"),
        ("SET epsilon = -1", "from 0.001"),
        ("SET epsilon = 0", "from 0.001"),
        ("SET epsilon = 'NaN'", "from 0.001"),
        ("SET epsilon = inf", "from 0.001"),
        ("SET epsilon = 1e999999999", "from 0.001"),
        ("SET epsilon = 1 2", "from 0.001"),
        ("SET delta = 1", "under 1"),
        ("SET mechanism = 'none'", "laplace"),
        ("SET noise = off", "no setting named noise"),
        ("SET epsilon", "written like this"),
        ("SHOW secrets", "SHOW takes"),
        ("EXPLAIN", "needs something"),
    ],
)
def test_bad_input_is_a_clear_error_and_costs_nothing(untouched, sql, says):
    con = untouched
    with pytest.raises(privsql.DatabaseError) as caught:
        con.execute(sql)
    assert says in str(caught.value)
    assert spent(con) == 0
    assert rows(con, "SHOW epsilon") == [("1",)]


def test_an_unknown_analyst_is_refused(policy):
    with pytest.raises(privsql.ProgrammingError, match="Did you mean ann"):
        privsql.connect(policy, "anne")


def test_settings_can_be_shown_and_reset(con):
    for statement in ("SET SESSION epsilon TO .5", "set mechanism = Laplace;", "SET reuse = false"):
        assert con.execute(statement).description is None
    con.execute("SET delta = ?", [1e-7])
    assert rows(con, "SHOW ALL") == [
        ("epsilon", "0.5"),
        ("delta", "1e-07"),
        ("mechanism", "laplace"),
        ("reuse", "off"),
        ("guarantee", "auto"),
    ]
    con.execute("RESET epsilon")
    assert rows(con, "SHOW epsilon") == [("1",)]


def test_a_private_failure_is_charged_told_to_the_steward_alone_and_ends_in_suspension(
    con, policy, monkeypatch
):
    monkeypatch.setattr(Quantity, "of_one_row", lambda self: "error('secret cell')")
    for _ in range(3):
        with pytest.raises(privsql.OperationalError, match="only the steward") as caught:
            con.execute(SUMS)
        assert "secret" not in str(caught.value)
        assert caught.value.__context__ is None
    assert spent(con) == 3
    assert sum("secret cell" in entry.detail for entry in log(policy)) == 3
    with pytest.raises(privsql.OperationalError, match="suspended"):
        con.execute(SUMS)


def test_ctrl_c_is_no_failure(con, policy, monkeypatch):
    def interrupted(*_):
        raise RuntimeError("Query interrupted")

    monkeypatch.setattr("privsql.gateway.run_release", interrupted)
    with pytest.raises(KeyboardInterrupt):
        con.execute(SUMS)
    assert [entry.event for entry in log(policy)] == ["charged"]


def test_the_margin_of_an_extreme_reaches_the_declared_bound(con):
    value, margin = rows(con, "SELECT max(x), margin(max(x)) FROM t WHERE x < 5 OR id = 9")[0]
    assert value + margin >= 9


def test_the_charge_is_durable_before_a_private_row_is_read(con, policy, monkeypatch):
    engine, seen = con._session.engine, []
    snapshot = engine.snapshot
    monkeypatch.setattr(
        engine, "snapshot", lambda: seen.append([entry.event for entry in log(policy)]) or snapshot()
    )
    con.execute(SUMS)
    assert seen == [["charged"]]


@pytest.mark.parametrize("epsilon", ["0.001", "1e12"])
@pytest.mark.parametrize("mechanism", ["auto", "staircase", "gaussian"])
def test_the_extremes_of_epsilon_work_with_many_aggregates(con, epsilon, mechanism):
    con.execute(f"SET epsilon = {epsilon}")
    con.execute(f"SET mechanism = {mechanism}")
    sums = ", ".join(f"sum(x * 1e{n}), sum(CASE WHEN x > {n} THEN 1 END)" for n in range(-20, 20))
    cursor = con.execute(
        f"SELECT kind, {sums}, stddev(x), median(x), max(x), count(DISTINCT town) FROM t GROUP BY ROLLUP (kind)"
    )
    assert len(cursor.description) == 85
    assert epsilon == "0.001" or cursor.fetchall()[0][-1] == 2


def test_a_quantile_needs_no_delta_under_any_mechanism(tmp_path):
    frame = pa.table({"id": [n % 400 for n in range(2000)], "x": [n / 7 for n in range(2000)]})
    with connect(tmp_path, "t: {protection: noise, unit: id}", {"t": frame}, 20) as con:
        con.execute("SET mechanism = gaussian")
        assert rows(con, "SELECT median(x) FROM t") == [(pytest.approx(143, abs=20),)]
        assert con.execute("SHOW BUDGET").fetchone()[5] == 0


def test_an_average_within_narrow_bounds_far_from_zero_is_not_clipped(tmp_path):
    tables = "t: {protection: noise, unit: row, columns: {x: {bounds: [1000000, 1000010]}}}"
    with connect(tmp_path, tables, {"t": pa.table({"x": [1000009.5] * 50})}, HUGE) as con:
        assert rows(con, "SELECT avg(x) FROM t") == [(pytest.approx(1000009.5, abs=1e-3),)]


def test_a_groups_least_value_may_be_above_every_persons_least(tmp_path):
    frame = pa.table({"id": [1, 1, 2, 2], "high": [False, True] * 2, "x": [1, 500, 2, 600]})
    with connect(tmp_path, "t: {protection: noise, unit: id}", {"t": frame}, HUGE) as con:
        assert rows(con, "SELECT high, min(x), max(x) FROM t GROUP BY 1 ORDER BY 1") == [
            (False, 1, 2),
            (True, 500, 600),
        ]


def test_frames_are_protected_like_files(tmp_path):
    frame = pa.table({"x": list(range(500))})
    with connect(tmp_path, "t: {protection: noise, unit: row}", {"t": frame}, HUGE) as con:
        assert rows(con, "SELECT count(*), sum(x) FROM t") == [(500, 124750)]


def test_a_stored_answer_is_read_afresh_where_the_query_draws_at_random(tmp_path):
    with connect(tmp_path, "t: {protection: noise, unit: row}", {"t": pa.table({"x": range(1000)})}) as con:
        counts, draws = zip(
            *(con.execute("SELECT count(*), random() FROM t").fetchone() for _ in range(5)), strict=True
        )
        assert (len(set(counts)), len(set(draws))) == (1, 5)


def test_a_repeated_query_follows_the_latest_answer_that_was_paid_for(tmp_path):
    with connect(tmp_path, "t: {protection: noise, unit: row}", {"t": pa.table({"x": range(5000)})}) as con:
        sql, seen = "SELECT sum(x / 7) FROM t", set()
        for _ in range(3):
            con.execute("SET reuse = off")
            fresh = con.execute(sql).fetchone()
            con.execute("SET reuse = on")
            assert [con.execute(sql).fetchone() for _ in range(2)] == [fresh, fresh]
            seen.add(fresh)
        assert len(seen) == 3


def test_a_query_that_has_no_rows_yet_is_planned_again(untouched):
    soon = datetime.now(UTC) + timedelta(seconds=0.5)
    sql = f"SELECT 1 WHERE now() > TIMESTAMPTZ '{soon.isoformat()}'"
    untouched.execute(sql)
    time.sleep(0.6)
    assert untouched.execute(sql).fetchall() == [(1,)]


def test_a_comment_cannot_mark_the_tree(untouched):
    with pytest.raises(privsql.QueryRefused, match="margin"):
        untouched.execute("SELECT margin(1) /* sqlglot.meta zero_if_exact */")


def test_the_cost_notice_explains_a_count_beyond_the_plain_quotient(policy):
    with privsql.connect(policy, "bob") as connection:
        assert connection.execute("SELECT count(*) FROM t").notices[-1].endswith("enough for 1 more like it.")
        connection.execute("SET epsilon = 0.01")
        assert "cost less than their sum" in connection.execute("SELECT count(*) FROM t").notices[-1]
