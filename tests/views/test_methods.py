"""What is particular to each method. test_anonymize.py has what they all must satisfy."""

from collections import Counter
from itertools import product, repeat
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from privsql.errors import PolicyError
from privsql.views.groups import gather
from privsql.views.methods import METHODS, Method, hybrid, lattice, moving, ring, risk_utility
from tests.views.test_anonymize import ADULT

LEAVES = 8
LINES = [f"v{n};pair {n // 2};half {n // 4};*" for n in range(LEAVES)]


@pytest.fixture
def problem_of(steward, monkeypatch):
    """Publishes, and gives the problem that the method was set."""

    def problem_of(name):
        seen, method = [], METHODS[name]
        monkeypatch.setitem(METHODS, name, Method(lambda p: seen.append(p) or method.partition(p)))
        steward.edit(method=name).publish()
        return seen[0]

    return problem_of


def small_table(steward, seed, **entry):
    """Three columns under binary hierarchies. Gives their leaves, and the sensitive values."""
    random = np.random.default_rng(seed)
    leaves, secrets = np.minimum(random.geometric(0.35, (120, 3)) - 1, LEAVES - 1), random.integers(0, 3, 120)
    rows = {name: [f"v{n}" for n in leaves[:, i]] for i, name in enumerate("abc")} | {"s": secrets}
    steward.define(rows, "abc", ["s"], hierarchies=dict.fromkeys("abc", LINES), **entry)
    return leaves, secrets


def generalizations(leaves):
    """For every choice of levels: each row's class, and each cell's penalty."""
    for heights in product(range(4), repeat=3):
        nodes = leaves >> np.array(heights)
        penalties = np.zeros(leaves.shape)
        for row, column in np.ndindex(leaves.shape):
            covered = len(set(leaves[nodes[:, column] == nodes[row, column], column]))
            penalties[row, column] = (covered > 1) * covered / len(set(leaves[:, column]))
        yield np.unique(nodes, axis=0, return_inverse=True)[1], penalties


@pytest.mark.parametrize("seed", range(9))
def test_lattice_equals_brute_force(steward, problem_of, seed):
    k, share = 2 + seed, [0, 0.1, 0.3][seed // 3]
    criteria = [{"l": 1}, {"l": 3}, {"l": 2, "diversity": "entropy"}][seed % 3]
    leaves, secrets = small_table(steward, seed, k=k, max_suppression=share, **criteria)

    def sound(values):
        even = "diversity" not in criteria or stats.entropy(np.bincount(values)) > np.log(2) - 1e-9
        return len(values) >= k and len(set(values)) >= criteria["l"] and even

    losses = []
    for classes, penalties in generalizations(leaves):
        kept = np.array([sound(secrets[classes == number]) for number in range(classes.max() + 1)])[classes]
        if np.count_nonzero(~kept) <= share * 120:
            losses.append(np.where(kept, penalties.mean(axis=1), 1).mean())
    assert lattice.search(problem_of("lattice"))[0] / 360 == pytest.approx(min(losses))
    # Once the suppressed rows are gone, a label may be narrower than its level.
    [report] = steward.publish()
    assert report.loss == pytest.approx(min(losses)) or (share and report.loss < min(losses))


def test_lattice_on_adult(steward, shared):
    folder = shared / "data" / "adult"
    columns = {
        n: {"kind": "quasi", "hierarchy": str(folder / "hierarchies" / f"adult_hierarchy_{n}.csv")}
        for n in ADULT
    }
    columns["age"] = {"kind": "quasi", "bands": [5, 10, 20]}
    entry = {"file": str(folder / "adult.csv"), "k": 10, "method": "lattice", "columns": columns}
    [report] = steward.define(None, [], **entry).publish()
    assert report.loss <= 0.373
    assert report.suppressed_rows <= 0.05 * 30162


@pytest.mark.parametrize("seed", range(3))
def test_risk_utility_equals_exhaustive_search(steward, problem_of, seed):
    floor = [0.5, 0.7, 0.9][seed]
    leaves, _ = small_table(steward, seed, k=3, l=1, method="risk_utility", utility_floor=floor)
    least = np.full(len(leaves), np.inf)
    for classes, penalties in generalizations(leaves):
        risks = (1 - penalties).sum(axis=1) / np.bincount(classes)[classes]
        least = np.where(1 - penalties.mean(axis=1) >= floor - 1e-9, np.minimum(least, risks), least)
    problem = problem_of("risk_utility")
    items = problem.criteria.items
    for item, heights in enumerate(zip(*risk_utility.least_risky(problem), strict=True)):
        levels = [column.levels[height] for column, height in zip(problem.columns, heights, strict=True)]
        matches = problem.rows[np.all([level == level[item] for level in levels], axis=0)].sum()
        shown = sum(1 - problem.level_penalties(n)[height][item] for n, height in enumerate(heights))
        assert shown / matches == pytest.approx(least[items.members[items.starts[item]]], abs=1e-6)


@pytest.mark.parametrize(
    ("method", "module", "limit"),
    [("lattice", lattice, "_MOST_STEPS"), ("risk_utility", risk_utility, "_MOST_CHOICES")],
)
def test_too_large_a_search_is_refused(steward, monkeypatch, method, module, limit):
    monkeypatch.setattr(module, limit, 5)
    small_table(steward, 0, k=3, method=method)
    with pytest.raises(PolicyError, match=r"tables\.t\.method: .*Hide some columns"):
        steward.publish()


@pytest.mark.parametrize("k", [2, 12])
@pytest.mark.parametrize("method", ["lattice", "top_down_refinement", "hybrid"])
def test_global_methods_label_a_value_alike_everywhere(steward, method, k):
    leaves, _ = small_table(steward, 1, k=k, l=1, method=method)
    steward.frames["t"] = steward.frames["t"].drop_columns("s").append_column("s", pa.array(range(120)))
    steward.publish()
    pairs = {(name, leaves[row["s"], i], row[name]) for row in steward.rows() for i, name in enumerate("abc")}
    assert len(pairs) == len({pair[:2] for pair in pairs})
    assert {label for *_, label in pairs} != {"*"}


@pytest.mark.parametrize(("k", "upward"), [(2, True), (60, False)])
def test_hybrid_starts_from_the_nearer_end(steward, monkeypatch, k, upward):
    calls, generalize = [], hybrid.generalize
    monkeypatch.setattr(hybrid, "generalize", lambda problem: calls.append(1) or generalize(problem))
    rows = {name: [f"v{n // step % 8}" for n in range(256)] for name, step in (("a", 1), ("b", 8))}
    steward.define(rows, "ab", hierarchies=dict.fromkeys("ab", LINES), k=k, method="hybrid").publish()
    assert bool(calls) == upward


@pytest.mark.parametrize("method", ["top_down_refinement", "kactus"])
def test_the_label_stays_predictable(steward, method):
    random = np.random.default_rng(0)
    rows = {name: random.choice(list("pqrstu"), 600) for name in "abcd"}
    rows |= {"from_b": rows["b"] < "s", "from_d": rows["d"] < "s"}

    def errors(label):
        return steward.ask(
            "SELECT sum(least(yes, n - yes)) FROM "
            f"(SELECT count_if({label}) yes, count(*) n FROM t GROUP BY a, b, c, d)"
        )[0][0]

    for label, other in (("from_b", "from_d"), ("from_d", "from_b")):
        steward.define(rows, "abcd", ["from_b", "from_d"], k=60, l=1, method=method, label=label)
        steward.publish(replace=True)
        assert (errors(label), errors(other) > 150) == (0, True)


def test_kactus_shows_a_text_exactly_or_not_at_all(steward):
    rows = {"a": list("p" * 9 + "q" * 9 + "r"), "b": list("xy" * 9 + "x"), "s": [0] * 9 + [1] * 10}
    steward.define(rows, "ab", ["s"], k=4, l=1, method="kactus", max_suppression=0).publish()
    # The lone r borrows the 4 or 5 equal rows that a leaf can spare, which can then no longer show their value.
    counts = dict(steward.ask("SELECT a, count(*) FROM t WHERE b = '*' GROUP BY 1"))
    assert (counts.keys(), sum(counts.values())) == ({"p", "q", "*"}, 19)
    assert counts["*"] in (5, 6)


def test_mondrian_keeps_ties_together_and_leaves_no_legal_cut(steward):
    random = np.random.default_rng(0)
    points = np.column_stack([np.minimum(random.zipf(1.6, 500), 40), random.integers(0, 6, 500)])
    rows = {"x": points[:, 0], "y": points[:, 1], "id": range(500)}
    steward.define(rows, "xy", ["id"], k=7, l=1, method="mondrian").publish()
    classes = [
        points[ids] for (ids,) in steward.ask("SELECT list(id) FROM t GROUP BY x_min, x_max, y_min, y_max")
    ]
    assert sum(len(np.unique(own, axis=0)) for own in classes) == len(np.unique(points, axis=0))
    for own, axis in product(classes, (0, 1)):
        assert not any(7 <= np.count_nonzero(own[:, axis] <= cut) <= len(own) - 7 for cut in own[:, axis])


def test_kd_tree_keeps_the_mean_and_loses_the_variance_within_leaves(steward):
    x = np.random.default_rng(0).lognormal(0, 1, 400)
    rows = {"x": x, "truth": x, "n": np.arange(400) % 7 * 3}
    steward.define(
        rows, ["x", "n"], ["truth"], k={"research": 5, "default": 30}, l=1, method="kd_tree"
    ).publish()
    for role in ("research", None):
        [(mean, variance, within)] = steward.ask(
            "SELECT avg(x), var_pop(x), avg((x - truth) ** 2) FROM t", role
        )
        assert (mean, variance + within) == pytest.approx((x.mean(), x.var()))
        assert within > 0


@pytest.mark.parametrize(("size", "k"), [(5, 3), (7, 4)])
def test_a_ring_gives_each_row_each_of_its_labels_equally_often(size, k):
    words = map(Random(0).getrandbits, repeat(64))
    draws = np.array([ring.assign(size, k, words) for _ in range(3000)])
    steps = (draws - np.arange(size)) % size
    assert (np.sort(draws) == np.arange(size)).all()
    assert all(stats.chisquare(np.bincount(own, minlength=k)).pvalue > 1e-12 for own in steps.T)
    assert steps.max() == k - 1
    assert stats.chisquare(np.bincount(steps[:, 0] * (np.arange(3000) % 3 > 0))).pvalue < 1e-12
    # Were the ring only turned, one known row would place all the others.
    assert len(Counter(map(tuple, draws))) > 2 * k


def test_a_ring_loses_less_than_its_class(steward):
    steward.define({"x": [0] * 6 + [9]}, ["x"], k=4, max_suppression=0)
    assert [steward.edit(method=name).publish(replace=True)[0].loss for name in ("local", "ring")] == [
        1,
        pytest.approx(4 / 7),
    ]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]), ([0, 0, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1])],
)
def test_refinement_moves_or_trades_a_stray_row(steward, problem_of, classes, expected):
    x = np.array([1, 2, 3, 101, 102, 103])
    steward.define({"x": x}, ["x"], k=classes.count(1))
    problem = problem_of("local")
    rows = problem.criteria.items.members
    better = moving.improve(problem, gather(np.arange(6), np.array(classes)[rows]))
    assert better.owners[np.argsort(rows[better.members])].tolist() == expected


@pytest.mark.parametrize("method", ["local", "bottom_up"])
def test_clustering_finds_planted_clusters(steward, method):
    random = np.random.default_rng(0)
    points = np.repeat(random.permutation(900)[:30], 5)[:, None] // [30, 1] % 30 * 100 + random.integers(
        0, 3, (150, 2)
    )
    [report] = steward.define({"x": points[:, 0], "y": points[:, 1]}, "xy", k=5, method=method).publish()
    assert report.loss < 0.02  # the best is 0.0006, and Mondrian loses 0.086


@pytest.mark.parametrize("method", METHODS)
def test_a_heavier_column_keeps_more_detail(steward, method):
    x, y = np.divmod(np.arange(1024), 32)
    rows, widths = {"x": x, "y": y, "s": (x > 15) + 2 * (y > 15)}, []
    for heavy in "xy":
        steward.define(
            rows,
            "xy",
            ["s"],
            k=16 if method not in ("kactus", "top_down_refinement") else 400,
            l=1,
            method=method,
        )
        steward.tables["t"]["columns"][heavy]["weight"] = 30
        steward.edit().publish(replace=True)
        widths += steward.ask("SELECT avg(x_max - x_min), avg(y_max - y_min) FROM t")
    assert widths[0][0] < widths[1][0]
    assert widths[1][1] < widths[0][1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("x", [[1, 1, 1], [1, 2, 3], pa.nulls(3, pa.int64()), ["a", None, "b"]])
def test_a_table_of_just_k_rows(steward, method, x):
    rows = {"x": x, "s": pa.nulls(3, pa.string())}
    [report] = steward.define(rows, ["x"], ["s"], k=3, l=1, method=method, max_suppression=1).publish()
    assert (report.rows, report.classes) == (3, 1)


@pytest.mark.parametrize("method", METHODS)
def test_progress_is_reported(steward, method):
    seen = []
    small_table(steward, 0, k=3, l=1, method=method)
    steward.publish(progress=lambda task, done: seen.append((task, 0 <= done <= 1)))
    assert set(seen) == {("t, k = 3", True)}
