"""pca(), covariance_matrix(), correlation_matrix() and cosine_similarity(), through the whole SQL path."""

import numpy as np
import pyarrow as pa
import pytest

import privsql
from benchmarks import matrices as on_adult
from privsql.release import measure
from tests import test_audit
from tests.proxy.serving import Server
from tests.proxy.shop import write_shop
from tests.support import HUGE, connect, no_clipping, spent

TABLES = "t: {protection: noise, unit: id, columns: {g: {values: [p, q]}}}, open: {protection: public}"
ABC = "(SELECT a, b, c FROM t)"


def sample(size):
    """On very different scales, and one far from zero."""
    mixed = np.random.default_rng(1).normal(size=(size, 3)) @ [[1, 0.7, -0.4], [0, 0.7, 0.2], [0, 0, 1]]
    return mixed * [1, 1e4, 1e-2] + [2000, 0, 0]


def open_sample(folder, numbers, epsilon):
    places = np.arange(len(numbers))
    columns = dict(zip("abc", numbers.T, strict=True)) | {
        "id": places // 2,
        "g": np.array(["p", "q"])[places % 2],
    }
    return connect(folder, TABLES, dict.fromkeys(("t", "open"), pa.table(columns)), epsilon)


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    numbers = sample(400)
    numbers[0, 1] = np.nan
    with open_sample(tmp_path_factory.mktemp("matrices"), numbers, HUGE) as connection:
        yield connection, numbers[1:]


def square(connection, sql):
    values = np.array(connection.execute(sql).fetchall(), float).T
    return values.reshape(len(values), *[round(values.shape[1] ** 0.5)] * 2).squeeze()


def components(matrix):
    values, vectors = np.linalg.eigh(matrix)
    loadings = vectors.T[::-1]
    return values[::-1], loadings * np.sign([row[abs(row).argmax()] for row in loadings])[:, None]


@pytest.mark.parametrize("table", ["t", "open"])
def test_matrices_converge_over_complete_rows(exact, table):
    connection, numbers = exact
    source = f"(SELECT a, b, c FROM {table})"
    covariance, margin = square(connection, f"SELECT covariance, margin FROM covariance_matrix({source})")
    assert np.allclose(covariance, np.cov(numbers.T), rtol=1e-4, atol=0)
    assert margin.any() == (table == "t")
    correlation = square(connection, f"SELECT correlation FROM correlation_matrix({source})")
    assert np.allclose(correlation, np.corrcoef(numbers.T), atol=1e-4)


def test_pca_on_adult_converges_to_numpys(shared, tmp_path):
    numbers = on_adult.adult(shared)
    with on_adult.connect(tmp_path, numbers) as connection:

        def error(epsilon, basis, matrix):
            connection.execute("SET epsilon = ?", [epsilon])
            variance, loading = square(
                connection, f"SELECT variance, loading FROM pca((FROM adult), '{basis}')"
            )
            values, vectors = components(matrix)
            return max(abs(variance[:, 0] / values - 1).max(), abs(loading - vectors).max())

        assert error(HUGE, "covariance", np.cov(numbers.T)) < 1e-5
        errors = [error(epsilon, "correlation", np.corrcoef(numbers.T)) for epsilon in (10, 10**4, HUGE)]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 1e-6


def test_they_cost_one_epsilon_and_share_their_releases(tmp_path):
    with open_sample(tmp_path, sample(4000), 2) as connection:
        shares = [
            float(d.split()[-1]) for i, d in connection.execute(f"EXPLAIN FROM pca({ABC})") if i == "release"
        ]
        assert shares == pytest.approx([2 / 9] * 3 + [4 / 3], abs=1e-5)
        first = connection.execute(f"FROM pca({ABC})").fetchall()
        assert connection.execute(f"FROM pca({ABC})").fetchall() == first
        covariance = square(connection, f"SELECT covariance FROM covariance_matrix({ABC})")
        assert spent(connection) == pytest.approx(2)
    assert np.trace(covariance) == pytest.approx(sum(row[3] for row in first[::3]))


def test_noisy_matrices_are_valid_and_their_margins_cover(tmp_path):
    numbers = sample(6000)
    with open_sample(tmp_path, numbers, 6) as connection:
        connection.execute("SET reuse = off")
        sql = f"SELECT correlation, margin FROM correlation_matrix({ABC})"
        values, margins = np.array([square(connection, sql) for _ in range(20)]).swapaxes(0, 1)
    # Now and then the centre of the column far from zero is missed, and its correlations are NULL.
    known = ~np.isnan(values + margins).any(axis=(1, 2))
    assert known.mean() > 0.5
    values, margins = values[known], margins[known]
    assert np.linalg.eigvalsh(values).min() > -1e-9
    errors, margins = (
        part[:, *np.triu_indices(3, 1)] for part in (abs(values - np.corrcoef(numbers.T)), margins)
    )
    assert np.median(errors) < 0.05
    assert (errors <= margins).mean() > 0.7 > (errors <= margins / 20).mean()


def test_ctes_aliases_joins_and_odd_columns(exact):
    connection, numbers = exact
    rows = connection.execute(
        """WITH mine AS (SELECT a AS "it's", 5 AS flat, b > 0 AS up FROM t WHERE b IS NOT NULL)
        SELECT one, two, r FROM correlation_matrix((FROM mine)) AS m(one, two, r) JOIN (SELECT 'up' AS two) USING (two)
        ORDER BY 1"""
    ).fetchall()
    wanted = np.corrcoef(numbers[:, 0], numbers[:, 1] > 0)[0, 1]
    assert rows == [("flat", "up", None), ("it's", "up", pytest.approx(wanted, abs=1e-4)), ("up", "up", 1)]
    flat = connection.execute("SELECT DISTINCT loading FROM pca((SELECT a, 0 FROM t), 'correlation')")
    assert flat.fetchall() == [(None,)]
    again = f"SELECT covariance FROM covariance_matrix((SELECT share FROM pca({ABC}) WHERE pca.x = 'a'))"
    assert connection.execute(again).fetchone()[0] == pytest.approx(1 / 3, abs=1e-4)
    nobody = connection.execute("SELECT covariance FROM covariance_matrix((SELECT a FROM t WHERE a < 0))")
    assert nobody.fetchall() == [(None,)]


def test_the_most_columns(exact):
    connection, numbers = exact
    items = ", ".join(f"c * {n}" for n in range(1, 21))
    found = square(
        connection, f"SELECT covariance FROM covariance_matrix((SELECT {items} FROM t WHERE b = b))"
    )
    assert found[19, 2] == pytest.approx(60 * numbers[:, 2].var(ddof=1), rel=1e-3)


def test_cosine_similarity(exact):
    connection, numbers = exact

    def cosine(rows):
        return pytest.approx(rows[:, 1] @ rows[:, 2] / np.linalg.norm(rows[:, 1:], axis=0).prod(), abs=1e-4)

    cursor = connection.execute(
        """SELECT g, cosine_similarity(b, c), cosine_similarity(b, c) FILTER (WHERE a > 2000) AS high, margin(high),
        cosine_similarity(a, 0) FROM t GROUP BY ALL ORDER BY g"""
    )
    assert [name for name, *_ in cursor.description][1:4] == [
        "cosine_similarity(b, c)",
        "high",
        "margin(high)",
    ]
    for row, own in zip(cursor.fetchall(), (numbers[1::2], numbers[::2]), strict=True):
        assert row[1:] == (cosine(own), cosine(own[own[:, 0] > 2000]), pytest.approx(0, abs=1e-4), None)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("FROM pca(t)", "takes a query in brackets"),
        ("FROM pca()", "takes a query in brackets"),
        (f"FROM pca({ABC}, 'scaled')", "perhaps 'correlation'"),
        ("FROM pca((SELECT a, g FROM t))", "g is VARCHAR"),
        (f"FROM pca((SELECT {'a, ' * 21} FROM t))", "at most 20 columns"),
        ("FROM pca((SELECT a FROM t LIMIT 1))", "cannot be listed"),
        ("FROM pca((SELECT a FROM read_csv('x.csv')))", "could read files"),
        ("SELECT privsql_analyse('pca', [], [], [], [])", "not available"),
        ("SELECT cosine_similarity(a) FROM t", "two columns"),
        ("SELECT cosine_similarity(a, cosine_similarity(a, b)) FROM t", "two columns"),
        ("SELECT cosine_similarity([a], [b]) FROM t", "not allowed"),
        ("SELECT cosine_similarity(a, b) OVER () FROM t", "not a window"),
        ("SELECT id, cosine_similarity(a, b) FROM t GROUP BY id", "cannot be listed"),
    ],
)
def test_refusals(exact, sql, message):
    with pytest.raises(privsql.ProgrammingError, match=message):
        exact[0].execute(sql)


def test_through_the_proxy(tmp_path):
    with Server(write_shop(tmp_path)) as server, server.connect() as connection:
        connection.execute(f"SET epsilon = {HUGE}")
        source = "(SELECT age, age / 7 AS weeks FROM people WHERE age > %s)"
        cursor = connection.execute(
            f"SELECT * FROM pca({source}) p WHERE p.component / 2 = 0 ORDER BY x", [0]
        )
        ages = 20 + np.arange(1000) % 50
        values, vectors = components(np.cov(ages, ages // 7))
        assert [column.name for column in cursor.description][:4] == ["component", "x", "loading", "variance"]
        assert [row[2:4] for row in cursor] == [pytest.approx((v, values[0]), rel=1e-4) for v in vectors[0]]
        assert connection.execute("SELECT cosine_similarity(age, -age) FROM people").fetchone()[
            0
        ] == pytest.approx(-1)


def neighbours(with_target):
    """Enough people for a matrix at the audit's epsilon and, perhaps, one who is far out."""
    numbers = sample(4000)[:, :2] if not with_target else np.vstack([sample(4000)[:, :2], [[1e9, -1e14]] * 2])
    people = pa.table({"id": np.arange(len(numbers)) // 2, "a": numbers[:, 0], "b": numbers[:, 1]})
    return {"people": people}


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.setattr(test_audit, "TABLES", "people: {protection: noise, unit: id}")
    monkeypatch.setattr(test_audit, "tables", neighbours)
    sql = (
        "SELECT x, variance, loading, variance_margin FROM pca((SELECT a, b FROM people)) WHERE component = 1"
    )
    return lambda: test_audit.audit(tmp_path, sql, 64)


def test_no_outcome_tells_neighbours_apart(audit):
    assert audit() == []


def test_catches_no_clipping(audit, monkeypatch):
    no_clipping(monkeypatch, "DOUBLE")
    assert audit()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("covariance_matrix((SELECT a FROM t WHERE a < 0))", "too few people"),
        ("correlation_matrix((SELECT a, 0 FROM t))", "a column is constant"),
        ("pca((SELECT a, 0 FROM open), 'correlation')", "a column is constant"),
    ],
)
def test_a_null_entry_has_a_notice_each_time(exact, call, words):
    connection, _ = exact
    for _ in range(3):
        assert words in " ".join(connection.execute(f"FROM {call}").notices)
    assert "NULL" not in " ".join(connection.execute(f"FROM correlation_matrix({ABC})").notices)


def test_the_shares_of_a_matrix_and_other_releases_make_one_epsilon(exact):
    connection, _ = exact
    sql = f"EXPLAIN SELECT *, (SELECT count(*) FROM t) FROM pca({ABC})"
    shares = [
        float(detail.split()[-1]) / HUGE
        for item, detail in connection.execute(sql).fetchall()
        if item == "release"
    ]
    assert sorted(shares) == pytest.approx([1 / 15] * 3 + [6 / 15] * 2, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "searches"),
    [
        ("covariance_matrix({})", True),
        ("pca({})", True),
        ("correlation_matrix({})", False),
        ("pca({}, 'correlation')", False),
    ],
)
def test_only_covariances_follow_a_crowd_far_out(tmp_path, monkeypatch, call, searches):
    search, searched = measure._search_outskirts, []
    monkeypatch.setattr(
        measure, "_search_outskirts", lambda *given: searched.append(given[1]) or search(*given)
    )
    with open_sample(tmp_path, sample(400), HUGE) as connection:
        connection.execute(f"FROM {call.format(ABC)}")
    assert any(quantity.kind == "sum" for quantity in searched[-1]) == searches
