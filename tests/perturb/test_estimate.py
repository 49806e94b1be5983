import duckdb
import numpy as np
import pytest
import sqlglot

import privsql
from privsql.perturb.coding import decode, encode
from privsql.perturb.design import design
from privsql.perturb.draw import draw
from privsql.perturb.estimate import Perturbed, debias
from tests.perturb.conftest import COLUMNS, Survey, people
from tests.proxy.serving import Server

SOURCE = {"smoker": "VARCHAR", "sex": "VARCHAR", "weight": "DOUBLE"}


def plain(query, rows):
    with duckdb.connect() as db:
        db.register("t", rows)
        return db.execute(query.replace("estimate(", "(")).fetchall()


def assert_near(got, wanted):
    def near(cell):
        return pytest.approx(cell, rel=2e-3) if isinstance(cell, int | float) else cell

    assert got == [tuple(map(near, row)) for row in wanted]


@pytest.fixture(scope="module")
def nearly_exact(tmp_path_factory):
    survey = Survey(tmp_path_factory.mktemp("exact"))
    survey.others = {"n": {"protection": "noise", "unit": "id"}}
    survey.define(people(3000), epsilon=10_000).publish()
    with survey.connect() as connection:
        yield connection


@pytest.mark.parametrize(
    "query",
    [
        "SELECT estimate(count(*)), estimate(count(weight)), estimate(count(smoker)), estimate(count(1)) FROM t",
        "SELECT smoker, sex, estimate(count(*)) FROM t GROUP BY ALL ORDER BY ALL",
        "SELECT smoker, estimate(sum(weight)), estimate(mean(weight)) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT estimate(variance(weight)), estimate(var_pop(weight)), estimate(stddev(weight)) FROM t",
        "SELECT estimate(avg(length(smoker))), estimate(stddev_pop(length(smoker))) FROM t WHERE sex = 'm'",
        "SELECT smoker <> 'never' AS ever, estimate(avg(p.weight)) FROM t p GROUP BY ever ORDER BY 1",
        "SELECT estimate(count_if(sex = 'f')), estimate(avg(weight) FILTER (smoker IS NULL OR sex = 'm')) FROM t",
        "SELECT weight IS NULL, estimate(count(*)) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT estimate(avg(WEIGHT)) FROM T WHERE t.weight IS NOT NULL AND Sex IN (SELECT 'f')",
        "SELECT sex, estimate(avg(weight)) AS weight FROM t GROUP BY sex ORDER BY weight DESC LIMIT 1",
        "SELECT smoker, estimate(count(*)) AS n, n / 2 FROM t GROUP BY ALL HAVING n > 500 ORDER BY n",
        "SELECT sex, estimate(count(*)) / sum(estimate(count(*))) OVER () FROM t GROUP BY 1 ORDER BY 1",
        "SELECT estimate(count(*)) / (SELECT count(*) FROM t) FROM t WHERE smoker = 'former'",
        "WITH c AS (SELECT sex, estimate(count(*)) n FROM t GROUP BY 1) SELECT max(n) FROM c",
        "SELECT estimate(count(*)), estimate(avg(weight)) FROM t WHERE smoker = 'no such value'",
        "SELECT estimate(avg(weight)) AS mean FROM t HAVING mean IS NOT NULL",
        "SELECT estimate(count(*)) FROM t WHERE len(list_filter(['f'], lambda v: v = sex)) > 0",
        "SELECT 1 AS one, estimate(avg(weight)) FROM t GROUP BY ALL",
    ],
)
def test_estimates_converge_to_the_plain_answer(nearly_exact, query):
    got, wanted = nearly_exact.execute(query).fetchall(), plain(query, people(3000))
    assert_near(got, wanted)


def test_names_notices_and_cost(nearly_exact):
    cursor = nearly_exact.execute("SELECT estimate(count(*)), estimate(sum(weight)) s, margin(s) FROM t")
    assert [column[0] for column in cursor.description] == ["estimate(count(*))", "s", "margin(s)"]
    assert ["estimates of the true" in notice for notice in cursor.notices] == [True]
    nested = (
        "SELECT estimate(count(*)) / (SELECT count(*) FROM t), (SELECT estimate(count(sex)) FROM t) FROM t"
    )
    assert nearly_exact.execute(nested).notices == cursor.notices
    for query in (
        "SELECT count(*) FROM t WHERE sex = 'f'",
        "SELECT (SELECT avg(weight) FROM t), count(*) FROM n",
    ):
        assert nearly_exact.execute("SHOW BUDGET").fetchone()[2] == 0
        assert "are biased" in nearly_exact.execute(query).notices[0]
    mixed = "SELECT (SELECT estimate(count(*)) FROM t), count(*), margin(count(*)) FROM n"
    assert nearly_exact.execute(mixed).fetchone()[:2] == pytest.approx((3000, 3000), abs=60)


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("SELECT count(*), margin(count(*)) FROM t", r"Write estimate\(COUNT"),
        ("SELECT estimate(count(*)) FROM t GROUP BY sex HAVING count(*) > 5", "would be biased"),
        ("SELECT estimate(count(*)) FROM t WHERE weight > 80", "weight_reconstructed"),
        ("SELECT estimate(count(*)) FROM t GROUP BY round(weight)", "has noise added"),
        ("SELECT estimate(avg(weight * weight)) FROM t", "has noise added"),
        ("SELECT estimate(avg(weight_reconstructed)) FROM t", "an estimate already"),
        ("SELECT estimate(median(weight)) FROM t", "For quantiles"),
        ("SELECT estimate(count(DISTINCT sex)) FROM t", "without DISTINCT"),
        ("SELECT estimate(weight), estimate() FROM t", "take one count"),
        ("SELECT estimate(sum(estimate(count(sex)))) FROM t", "take one count"),
        ("SELECT estimate(count(*)) FROM t WHERE t::VARCHAR LIKE '%m%'", "name each column"),
        ("SELECT estimate(count(COLUMNS(*))) FROM t", "name each column"),
        ("SELECT estimate(count(*)) FROM t GROUP BY ROLLUP (sex)", "plain GROUP BY"),
        ("SELECT estimate(count(*)) FROM t, t AS u", "alone in its FROM"),
        ("SELECT estimate(count(*)) FROM (FROM t WHERE sex = 'f')", "alone in its FROM"),
        ("SELECT estimate(count(*)) FROM t TABLESAMPLE (10 PERCENT)", "alone in its FROM"),
        ("SELECT estimate(avg(wieght)) FROM t", "Did you mean `weight`"),
        ("SELECT estimate(count(*)) FROM t WHERE random() < 0.5", "not for each row"),
        ("SELECT sinh(DISTINCT, #1, sex), estimate(count(*)) FROM t", "Syntax error"),
        (
            "SELECT (SELECT estimate(count(*)) FROM t WHERE EXISTS (SELECT 1 WHERE sex = 'm')) FROM (SELECT 'm' sex)",
            "names sex",
        ),
        ("SELECT estimate(count(*)) FROM n", "needs a perturbed table"),
    ],
)
def test_what_cannot_be_estimated_is_refused(nearly_exact, query, hint):
    with pytest.raises(privsql.ProgrammingError, match=hint):
        nearly_exact.execute(query)


def test_a_text_has_no_sum(nearly_exact):
    with pytest.raises(privsql.DataError, match="convert"):
        nearly_exact.execute("SELECT estimate(sum(sex)) FROM t")


def test_an_enclosing_querys_column_is_not_taken_for_the_tables(nearly_exact):
    row = nearly_exact.execute(
        """SELECT (SELECT estimate(count(*)) FROM t WHERE o.weight IS NULL),
            (SELECT estimate(avg(o.weight)) FROM t),
            (SELECT estimate(avg(t.weight)) / (SELECT estimate(avg(weight)) FROM t) FROM t)
        FROM (SELECT 5 AS weight) AS o"""
    ).fetchone()
    assert row == pytest.approx((0, 5, 1))


@pytest.mark.parametrize(
    ("number", "category", "epsilon"),
    [("laplace", "response", 8), ("staircase", "frapp", 6), ("gaussian", "randomized_frapp", 7)],
)
def test_estimates_are_unbiased_and_their_margins_cover(survey, number, category, epsilon):
    columns = {n: c | {"mechanism": number if n == "weight" else category} for n, c in COLUMNS.items()}
    columns["weight"] |= {"weight": 2}
    rows, runs = people(2000), 100
    survey.define(rows, columns=columns, epsilon=epsilon, delta=1e-4 if number == "gaussian" else None)
    plan, schema = design(survey.policy.tables["t"], epsilon), SOURCE | {"weight_is_null": "BOOLEAN"}
    aggregates = ["count(*)", "count_if(smoker = 'current')", "count(weight)", "avg(length(smoker))"]
    aggregates += [f"{name}(weight)" for name in ("sum", "avg", "variance")]

    def query(*forms):
        items = ", ".join(form.format(one) for form in forms for one in aggregates)
        return f"SELECT {items} FROM t WHERE smoker <> 'former' GROUP BY sex ORDER BY sex"

    tree = sqlglot.parse_one(query("estimate({})", "margin({})"), "duckdb")
    debias(tree, {"t": Perturbed(plan, schema, ())})
    codes, text = encode(survey.policy, "t", plan, SOURCE, rows), tree.sql("duckdb")
    many = decode(plan, schema, draw({name: np.tile(c, runs) for name, c in codes.items()}, plan))
    found = []
    with duckdb.connect(config={"threads": 1}) as db:
        for run in range(runs):
            db.register("t", many.slice(run * 2000, 2000))
            found.append(db.execute(text).fetchall())
    truth, (estimates, margins) = (
        np.array(plain(query("{}"), rows), float),
        np.split(np.array(found), 2, axis=2),
    )
    errors = estimates - truth
    assert (np.abs(errors.mean(axis=0)) < 6 * errors.std(axis=0) / runs**0.5).all()
    covered = np.abs(errors) <= margins
    assert covered.mean() >= 0.9
    assert covered.mean(axis=(0, 1)).min() >= 0.84
    assert (np.abs(errors) <= margins / 2).mean(axis=(0, 1)).max() < 0.87
    # The control: the plain aggregates of the same rows are far off.
    raw = np.array(plain(query("{}"), many.slice(0, 2000)), float)
    assert (np.abs(raw - truth) > 1.5 * margins[0]).any()


def test_a_margin_is_the_same_by_group_as_by_filter(survey):
    survey.define(people(2000)).publish()
    connection = survey.connect()
    items = "margin(count(*)), margin(sum(length(sex)))"
    grouped = f"SELECT {items} FROM t GROUP BY smoker, sex HAVING smoker = 'never' AND sex = 'f'"
    filtered = f"SELECT {items} FROM t WHERE smoker = 'never' AND sex = 'f'"
    assert_near(connection.execute(grouped).fetchall(), connection.execute(filtered).fetchall())


def test_the_distribution_is_reconstructed(survey):
    random = np.random.default_rng(0)
    peaks = np.concatenate([random.normal(25, 5, 20_000), random.normal(75, 5, 10_000)]).clip(0, 100)
    rows = {"x": [*peaks, *[None] * 6000], "stars": random.choice([1, 2, 5], 36_000, p=[0.2, 0.3, 0.5])}
    columns = {
        "x": {"bounds": [0, 100]},
        "stars": {"type": "INT", "bounds": [1, 5], "mechanism": "staircase", "nullable": False},
    }
    survey.define(rows, columns=columns, epsilon=10).publish()
    shares = "SELECT avg((x < 10)::INT), avg((x BETWEEN 40 AND 60)::INT), avg((x > 60)::INT), count(x) / 36000 FROM t"
    connection, wanted = survey.connect(), pytest.approx((0, 0, 1 / 3, 5 / 6), abs=0.04)
    assert connection.execute(shares.replace("(x", "(x_reconstructed")).fetchone() == wanted
    assert connection.execute(shares).fetchone()[1] > 0.15
    stars = connection.execute("SELECT histogram(stars_reconstructed) FROM t").fetchone()[0]
    assert [stars.get(n, 0) / 36_000 for n in range(1, 6)] == pytest.approx([0.2, 0.3, 0, 0, 0.5], abs=0.03)


def test_through_the_proxy(survey):
    rows = (
        people(2000).append_column("kids", [np.arange(2000) % 4]).append_column("age", [np.arange(2000) % 90])
    )
    duckdb.from_arrow(rows).write_parquet(str(survey.path.with_name("t.parquet")))
    columns = COLUMNS | {"kids": {"values": [0, 1, 2, 3]}, "age": {"bounds": [0, 100]}}
    privsql.publish(survey.define(file="t.parquet", columns=columns, epsilon=10_000).path)
    items = "estimate(count(*)) / 7, estimate(avg(weight)), estimate(sum(kids)), estimate(var_samp(age))"
    query = f"SELECT sex, {items}, estimate(avg(kids)) FROM t WHERE smoker = 'never' GROUP BY 1 ORDER BY 1"
    with Server(survey.path) as server, server.connect("ann") as connection:
        notices = []
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        got = connection.execute(query.replace("'never'", "%s"), ["never"]).fetchall()
        assert_near(got, plain(query, rows))
        assert (
            0
            < connection.execute("SELECT margin(avg(age)) FROM t WHERE weight IS NOT NULL").fetchone()[0]
            < 0.1
        )
        connection.execute("SELECT count(sex) FROM t")
        assert "are biased" in notices[-1]
