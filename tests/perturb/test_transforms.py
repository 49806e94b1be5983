import numpy as np
import pytest
from scipy.spatial.distance import pdist

import privsql
from privsql.perturb import transforms
from privsql.perturb.transforms import PERIOD, TRANSFORMS
from tests.perturb.conftest import people

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.multivariate_normal([5, 0, 9], [[4, 1.6, 0], [1.6, 1, 0], [0, 0, 9]], 50_000)


def test_what_each_keeps():
    few = ROWS[:50]
    assert pdist(transforms.rotation(few, 0, RANDOM)) == pytest.approx(pdist(few))
    assert pdist(transforms.geometric(few, 1e-4, RANDOM)) == pytest.approx(pdist(few), abs=0.01)
    squares = [pdist(transforms.multiplicative(few, 0, RANDOM)) ** 2 for _ in range(2000)]
    assert np.mean(squares, axis=0) == pytest.approx(pdist(few) ** 2, rel=0.1)
    assert np.cov(transforms.correlated(ROWS, 1, RANDOM).T) == pytest.approx(2 * np.cov(ROWS.T), abs=0.3)
    swapped = transforms.swap(ROWS, 0.3, RANDOM)
    assert (np.sort(swapped, axis=0) == np.sort(ROWS, axis=0)).all()
    assert (swapped != ROWS).mean() == pytest.approx(0.3)


def test_perlin_noise_is_smooth_and_zero_at_its_knots():
    noise = (transforms.perlin(ROWS, 1, RANDOM) - ROWS) / ROWS.std(axis=0)
    assert not noise[::PERIOD].any()
    assert noise.std() == pytest.approx(1, rel=0.06)
    assert np.diff(noise, axis=0).std() < 0.1


@pytest.mark.parametrize("method", TRANSFORMS)
def test_on_a_perturbed_table(survey, method):
    columns = {name: {"bounds": [-20, 30]} for name in "abc"}
    survey.define(dict(zip("abc", ROWS[:300].T.copy(), strict=True)), columns=columns)
    survey.define(
        epsilon={"default": 900, "press": 800}, transforms=[{"method": method, "columns": ["a", "b"]}]
    )
    survey.publish()
    rows, connection = survey.rows("press"), survey.connect()
    assert rows == survey.rows("press")
    assert [name for name in rows.column_names if "reconstructed" in name] == ["c_reconstructed"]
    assert "transformed and do not give true figures: a, b" in connection.execute("FROM t").notices[0]
    assert connection.execute("SELECT estimate(avg(c)) FROM t").fetchone()[0] == pytest.approx(9, abs=0.6)
    assert f"transformed ({method})" in connection.execute("DESCRIBE t").fetchone()[3]
    with pytest.raises(privsql.QueryRefused, match="was transformed"):
        connection.execute("SELECT estimate(avg(a)) FROM t")


def test_a_swapped_category_is_not_estimated(survey):
    survey.define(people(50), transforms=[{"method": "swap", "columns": ["sex"]}]).publish()
    with pytest.raises(privsql.QueryRefused, match="was transformed"):
        survey.connect().execute("SELECT sex, estimate(count(*)) FROM t GROUP BY 1")
    with pytest.raises(privsql.PolicyError, match="is for numbers"):
        survey.define(transforms=[{"method": "perlin", "columns": ["sex"]}]).publish(replace=True)


def test_on_an_anonymized_table_only_the_release_is_transformed(survey):
    rows = {"a": [*range(199), None], "b": np.arange(200) % 50}
    survey.define(
        rows, protection="anonymize", epsilon=None, k=10, columns={n: {"kind": "quasi"} for n in "ab"}
    )
    survey.define(transforms=[{"method": "rotation", "columns": ["a", "b"]}]).publish()
    survey.define(k={"default": 10, "press": 30}).publish()
    assert survey.rows().column_names == ["a", "b"]
    classes = "SELECT round(a, 6) a, round(b, 6), count(*) n FROM t GROUP BY ALL"
    query = f"SELECT min(n), min(a - round(a) <> 0) FROM ({classes})"
    for role, k in {"ann": 10, "press": 30}.items():
        smallest, moved = survey.connect(role).execute(query).fetchone()
        assert smallest >= k
        assert moved
    assert privsql.assessment(survey.path, tables=survey.frames)[0].sections["intersection"].figures
