"""What every published copy must satisfy. A unique sensitive column, `id`, leads back to the true row."""

from collections import Counter, defaultdict
from datetime import date, timedelta
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy import sparse, stats

from privsql.errors import PolicyError
from privsql.views.columns.sets import parse
from privsql.views.methods import METHODS

TOWNS = {f"t{i}": (f"t{i}", f"county {i // 3}", f"state {i // 9}", "*") for i in range(20)}
HIERARCHIES = {
    "town": [";".join(line) for line in TOWNS.values()],
    "floor": [f"{floor},band {floor // 4},*" for floor in range(12)],
}
GENERATED = {
    "age": {"bands": [5, 20], "weight": 3},
    "weight": {"bands": [2.5, 50]},
    "day": {"periods": ["month", "quarter"]},
}
WORDS = ["a|b", "*", "NULL", '"', "", *(f"w{i}" for i in range(90))]
ADULT = ["sex", "age", "race", "marital-status", "education", "native-country", "workclass", "occupation"]


def random_table(random, count, people):
    def holes(values):
        share = random.choice([0, 0.05, 0.5])
        return pa.array(values, mask=random.random(count) < share)

    person = random.permutation(np.append(np.arange(people), random.zipf(1.5, count - people) % people))
    return {
        "id": np.arange(count),
        "person": person,
        "age": holes(random.integers(18, 90, people)[person]),
        "weight": holes(random.lognormal(4, 1, count)),
        "day": holes([date(2024, 1, 1) + timedelta(int(days)) for days in random.integers(0, 400, count)]),
        "smoker": holes(random.random(count) < 0.2),
        "word": holes([WORDS[i % len(WORDS)] for i in random.zipf(1.2, count)]),
        "town": holes(random.choice(list(TOWNS), count)),
        "floor": holes(random.integers(0, 12, count)),
        "illness": holes(random.choice(list("abcd"), count, p=[0.55, 0.15, 0.15, 0.15])),
    }


listed = cache(parse)


def covers(row, name, truth):
    label = row[name]
    if name == "town":
        return label in TOWNS.get(truth, (None, "*"))
    if name == "word":
        return label == "*" or truth in listed(label)
    if name == "smoker":
        return label in (None, truth)
    low, high = row[f"{name}_min"], row[f"{name}_max"]
    if label is None:
        return low is None and high is None
    return truth is not None and low <= truth <= high and low <= label <= high


def classes_of(rows):
    found = defaultdict(list)
    for row in rows:
        found[tuple(value for name, value in row.items() if name not in ("id", "illness"))].append(row["id"])
    return list(found.values())


def matching(rows):
    graph = np.zeros((max(row["person"] for row in rows) + 1, 4))
    for row in rows:
        if row["illness"]:
            graph[row["person"], "abcd".index(row["illness"])] = 1
    return np.count_nonzero(sparse.csgraph.maximum_bipartite_matching(sparse.csr_array(graph)) >= 0)


def check_shares(values, whole, entry):
    """The definitions of entropy l, recursive l and t, for one class."""
    counts = sorted(Counter(value for value in values if value).values(), reverse=True)
    if entry.get("diversity") == "entropy":
        assert stats.entropy(counts) >= np.log(entry["l"]) - 1e-9
    if entry.get("diversity") == "recursive":
        assert counts[0] < entry["c"] * sum(counts[entry["l"] - 1 :])
    gaps = [abs(values.count(value) / len(values) - whole.count(value) / len(whole)) for value in set(whole)]
    assert sum(gaps) / 2 <= entry.get("t", 1) + 1e-9


def check_matchings(rows, truth, quasi, k):
    """By maximum flow: each label can send k units to the true rows that it covers, and each row takes k."""
    count = len(rows)
    graph = np.zeros((2 * count + 2,) * 2, np.int32)
    graph[-2, :count] = graph[count:-2, -1] = k
    for i, row in enumerate(rows):
        fit = [j for j, other in enumerate(rows) if all(covers(row, n, truth[other["id"]][n]) for n in quasi)]
        assert len({truth[rows[j]["id"]]["person"] for j in fit}) >= k
        graph[i, count + np.array(fit)] = 1
    assert (
        sparse.csgraph.maximum_flow(sparse.csr_array(graph), 2 * count, 2 * count + 1).flow_value == k * count
    )


SHARES = [{"l": 2, "diversity": "entropy"}, {"l": 2, "diversity": "recursive", "c": 2}, {"l": 1, "t": 0.25}]
CASES = [
    *(("local", seed, {}) for seed in range(16)),
    *(("ring", seed, {"l": 1}) for seed in range(6, 10)),
    *(
        (method, 16 + 4 * n + i, {})
        for n, method in enumerate(METHODS)
        for i in range(4)
        if method not in ("local", "ring")
    ),
    *(
        (method, 3 * n + i, SHARES[i])
        for n, method in enumerate(METHODS)
        for i in range(3)
        if method != "ring"
    ),
]


@pytest.mark.parametrize(("method", "seed", "criteria"), CASES)
def test_criteria_hold_labels_cover_and_copies_nest(steward, method, seed, criteria):
    random = np.random.default_rng(seed)
    count = int(random.integers(150, 400))
    people = count if seed % 2 else count // 4
    table = random_table(random, count, people)
    truth = pa.table(table).to_pylist()
    quasi = random.permutation(list(table)[2:-1])[: random.integers(1, 8)].tolist()
    k, share = int(random.integers(2, 7)), 0 if "t" in criteria else [0, 0.05][seed // 2 % 2]
    ks = {"research": k, "default": 2 * k + 1}
    hierarchies = {name: lines for name, lines in HIERARCHIES.items() if name in quasi}
    entry = {
        "unit": "person",
        "k": ks,
        "l": 1 + seed % 3,
        "max_suppression": share,
        "method": method,
    } | criteria
    diversity = entry["l"]
    steward.define(table, quasi, ["id", "illness"], hierarchies=hierarchies, label="illness", **entry)
    for name in GENERATED.keys() & quasi if seed % 3 == 0 else ():
        steward.tables["t"]["columns"][name] |= GENERATED[name]
    reports = steward.edit().publish()

    copies = [steward.rows(role) for role in ("research", None)]
    for rows, report in zip(copies, reports, strict=True):
        ids = {row["id"] for row in rows}
        assert list(rows[0]) == list(steward.schema())
        assert len(ids) == len(rows) == report.rows == count - report.suppressed_rows
        assert len({row["person"] for row in truth if row["id"] not in ids}) <= share * people
        assert len(classes_of(rows)) == report.classes
        if method == "ring":
            check_matchings(rows, truth, quasi, report.k)
        for members in classes_of(rows) if method != "ring" else ():
            check_shares([truth[i]["illness"] for i in members], table["illness"].to_pylist(), entry)
            assert len({truth[i]["person"] for i in members}) >= report.k
            assert diversity == 1 or matching([truth[i] for i in members]) >= diversity
        for row in rows:
            assert row["illness"] == truth[row["id"]]["illness"]
            assert all(covers(row, name, truth[row["id"]][name]) for name in quasi)

    coarse = {i: number for number, members in enumerate(classes_of(copies[1])) for i in members}
    assert coarse.keys() <= {row["id"] for row in copies[0]}
    if method == "ring":  # it has no classes to keep whole, but no label is narrower than the finer copy's
        fine = {row["id"]: row for row in copies[0]}
        ends = [
            (name, f"{name}_{end}")
            for name in quasi
            for end in ("min", "max")
            if f"{name}_min" in copies[0][0]
        ]
        assert all(covers(row, name, fine[row["id"]][end]) for row in copies[1] for name, end in ends)
        return
    assert all(len({coarse.get(i) for i in members}) == 1 for members in classes_of(copies[0]))


@pytest.mark.parametrize("method", METHODS)
def test_order_says_nothing_of_the_source_the_classes_or_a_finer_copy(steward, method):
    count = 2000
    entry = {"k": {"default": 20, "research": 5}, "l": 1, "max_suppression": 0, "method": method}
    steward.define({"id": range(count), "x": range(count)}, ["x"], ["id"], **entry)
    steward.publish()
    fine, coarse = (steward.view(role).rows["id"].to_numpy() for role in ("research", None))

    def unrelated(first, second):
        return stats.spearmanr(first, second).pvalue > 1e-12

    assert unrelated(fine, np.arange(count))
    assert unrelated(np.argsort(fine), np.argsort(coarse))
    assert unrelated(fine[1:], fine[:-1])
    by_class = fine[np.argsort(fine // 5 * 7919 % 400, kind="stable")]
    assert not unrelated(by_class[1:], by_class[:-1])
    assert not unrelated(fine[np.argsort(fine // 1000, kind="stable")], np.arange(count))


def test_equal_rows_are_not_shared_out_by_their_position(steward):
    # Each odd row needs company, taken from the 20 equal rows of its group.
    group, place = np.divmod(np.arange(21 * 60), 21)
    rows = {"id": place, "group": [f"g{g}" for g in group], "x": group * 1000 + (place == 20)}
    steward.define(rows, ["group", "x"], ["id"], k=10, l=1, max_suppression=0).publish()
    borrowed = [place for (place,) in steward.ask("SELECT id FROM t WHERE x_min < x_max AND id < 20")]
    assert len(borrowed) >= 9 * 60
    assert stats.chisquare(np.bincount(borrowed, minlength=20)).pvalue > 1e-12
    assert stats.chisquare(np.bincount(list(range(10)) * 60, minlength=20)).pvalue < 1e-12


def test_k_counts_people_and_not_rows(steward):
    rows = {"family": [1] * 8 + [2], "member": [1] * 7 + [2, 1], "x": [1] * 7 + [5, 9]}
    [report] = steward.define(rows, ["x"], unit=["family", "member"], k=3).publish()
    assert (report.classes, steward.ask("SELECT DISTINCT x_min, x_max FROM t")) == (1, [(1, 9)])
    with pytest.raises(PolicyError, match=r"policy.yaml:\d+: tables.t.k: .* 4 people, and there are 3"):
        steward.edit(k=4).publish(replace=True)


def test_an_empty_table_is_a_clear_error(steward):
    with pytest.raises(PolicyError, match="there are 0 in all"):
        steward.define({"x": pa.array([], pa.int64())}, ["x"], k=2).publish()


@pytest.mark.parametrize("shares", [{"diversity": "entropy"}, {"diversity": "recursive", "c": 3}])
def test_a_table_too_uneven_as_a_whole_is_a_clear_error(steward, shares):
    with pytest.raises(PolicyError, match=r"tables.t.diversity: `s` is too uneven"):
        steward.define({"x": range(8), "s": list("aaaaaabb")}, ["x"], ["s"], k=2, **shares).publish()


@pytest.mark.parametrize(
    ("persons", "values", "diversity"),
    [
        ([1, 2, 3, 4], ["a", "a", "a", "a"], 2),
        ([1, 2, 3, 4], ["a", None, None, None], 2),
        ([1, 2, 3, 4], [1.0, 1.0, float("nan"), None], 2),
        ([1, 1, 2, 3], ["a", "b", None, None], 2),
        ([1, 1, 2, 3], ["a", "b", "c", "c"], 3),
    ],
)
def test_too_little_diversity_is_a_clear_error(steward, persons, values, diversity):
    rows = {"person": persons, "x": [1] * 4, "s": values}
    with pytest.raises(PolicyError, match=f"{diversity} values of `s` from {diversity} different people"):
        steward.define(rows, ["x"], ["s"], unit="person", k=2, l=diversity).publish()
    assert steward.edit(l=1).publish()[0].rows == 4


def test_l_is_two_by_default_and_holds_for_each_sensitive_column(steward):
    rows = {"x": [1, 1, 2, 2, 3, 3], "a": list("pqpqpq"), "b": list("uuuvuv")}
    steward.define(rows, ["x"], ["a", "b"], k=2).publish()
    assert steward.view().l == 2
    assert set(steward.ask("SELECT count(DISTINCT a), count(DISTINCT b) FROM t GROUP BY x_min, x_max")) == {
        (2, 2)
    }


@pytest.mark.parametrize(("share", "suppressed", "loss"), [(0.05, 1, 1 / 21), (0.04, 0, 10 / 21)])
def test_an_outlier_is_suppressed_only_within_the_limit(steward, share, suppressed, loss):
    [report] = steward.define({"x": [1] * 20 + [1000]}, ["x"], k=10, max_suppression=share).publish()
    assert (report.suppressed_rows, report.loss) == (suppressed, pytest.approx(loss))


@pytest.mark.parametrize(("share", "suppressed"), [(0.06, [1, 6]), (0.05, [1, 1])])
def test_the_limit_covers_all_copies_together(steward, share, suppressed):
    rows = {"x": [1] * 94 + [2] * 5 + [None]}
    steward.define(rows, ["x"], k={"research": 5, "default": 48}, max_suppression=share)
    assert [report.suppressed_rows for report in steward.publish()] == suppressed


@pytest.mark.parametrize(
    ("hierarchies", "diversity", "limit"), [(False, 1, 0.041), (True, 1, 0.074), (False, 2, 0.065)]
)
def test_adult(steward, shared, hierarchies, diversity, limit):
    folder = shared / "data" / "adult"
    files = {name: folder / "hierarchies" / f"adult_hierarchy_{name}.csv" for name in ADULT if name != "age"}
    lines = {name: path.read_text().splitlines() for name, path in files.items()}
    entry = {"file": str(folder / "adult.csv"), "k": 10, "l": diversity}
    steward.define(None, ADULT, ["salary-class"], hierarchies=lines if hierarchies else None, **entry)
    [report] = steward.publish()
    [(people, salaries)] = steward.ask(
        """SELECT min(n), min(s) FROM (SELECT * EXCLUDE ("salary-class"), count(*) n,
           count(DISTINCT "salary-class") s FROM t GROUP BY ALL)"""
    )
    assert people >= 10
    assert salaries >= diversity
    assert report.loss < limit
    assert steward.ask("SELECT avg(age) FROM t")[0][0] == pytest.approx(38.438, abs=0.1)

    # The reported loss, worked out again from the released labels alone.
    source = pa.csv.read_csv(folder / "adult.csv", parse_options=pa.csv.ParseOptions(delimiter=";"))
    total = steward.ask("SELECT sum(age_max - age_min) / 73 FROM t")[0][0] + 8 * report.suppressed_rows
    for name in files:
        values = set(source[name].to_pylist())
        paths = [line.split(";") for line in lines[name] if line.split(";")[0] in values]
        for label, count in steward.ask(f'SELECT "{name}", count(*) FROM t GROUP BY 1'):
            covered = sum(label in path for path in paths) if hierarchies else len(parse(label) or values)
            total += count * covered / len(values) if covered > 1 and label not in values else 0
    assert total / 8 / 30162 == pytest.approx(report.loss, rel=0.01)


def test_a_rare_sensitive_value_widens_classes_and_spares_the_rows(steward):
    random = np.random.default_rng(0)
    rows = {"x": random.random(10_000), "y": random.random(10_000), "rare": np.arange(10_000) < 20}
    [report] = steward.define(rows, ["x", "y"], ["rare"], k=10).publish()
    assert report.classes >= 12
    assert report.suppressed_rows < 300
