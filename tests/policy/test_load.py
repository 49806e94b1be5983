import random
import re
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest

from privsql.errors import PolicyError
from privsql.policy import Reference, load_policy

HEAD = "version: 1\nstate: state\n"
TABLE = "tables: {t: {protection: public}}\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "p.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_policy(path)

    return load


@pytest.fixture
def fault(load):
    def fault(text):
        with pytest.raises(PolicyError) as caught:
            load(text)
        return str(caught.value)

    return fault


def column(entry):
    return HEAD + f"tables: {{t: {{protection: noise, unit: id, columns: {{c: {entry}}}}}}}"


def test_tpch_policy_loads(shared):
    policy = load_policy(shared / "cases" / "tpch.yaml")
    assert policy.analysts["bench"].budget.epsilon == 10**12
    assert [policy.parent(t) for t in ("lineitem", "orders", "customer")] == ["orders", "customer", None]
    assert policy.tables["orders"].columns["o_orderdate"].bounds == (date(1992, 1, 1), date(1998, 8, 2))


def test_the_manuals_example_loads(load):
    manual = (Path(__file__).parents[2] / "docs" / "policy.md").read_text(encoding="utf-8")
    policy = load(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    assert policy.parent("orders") == "customers"


def test_numbers_are_exact(load):
    policy = load(HEAD + TABLE + "analysts: {a: {budget: {epsilon: 1.1, delta: 1e-6}, epsilon: 0.1}}")
    analyst = policy.analysts["a"]
    assert (analyst.budget.epsilon, analyst.budget.delta) == (Fraction(11, 10), Fraction(1, 10**6))
    assert analyst.query_epsilon * 10 == 1


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("[NO, yes, on, F]", ("NO", "yes", "on", "F")),
        ("[02139, '10001', 0x1F, 12:30]", ("02139", "10001", "0x1F", "12:30")),
        ("[1, 2.50, 1e3, 1_001]", (1, Decimal("2.5"), 1000, 1001)),
        ("[true, false]", (True, False)),
        ("[2024-01-01, 2024-01-01T12:00:00+02:00]", (date(2024, 1, 1), datetime(2024, 1, 1, 10))),
    ],
)
def test_values_keep_their_meaning(load, spelling, expected):
    values = load(column(f"{{values: {spelling}}}")).tables["t"].columns["c"].values
    assert [(type(v), v) for v in values] == [(type(v), v) for v in expected]


def test_types_get_duckdbs_spelling(load):
    for spelling, expected in {"int": "INTEGER", "Text": "VARCHAR", "numeric(9, 2)": "DECIMAL(9,2)"}.items():
        assert load(column(f"{{type: '{spelling}'}}")).tables["t"].columns["c"].type == expected


def test_paths_are_relative_to_the_policy(load, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP", "shop")
    policy = load(
        HEAD
        + """source: ${SHOP}.duckdb
tables:
  t:
    file: data/t.csv
    protection: anonymize
    unit: row
    k: 5
    columns:
      file: {kind: quasi, hierarchy: a.csv}
      state: {kind: quasi, generalize: {hierarchy: /b.csv, level: 1}}
"""
    )
    table = policy.tables["t"]
    assert (policy.source, policy.state) == (str(tmp_path / "shop.duckdb"), tmp_path / "state")
    assert (table.file, table.columns["file"].hierarchy) == (tmp_path / "data/t.csv", tmp_path / "a.csv")
    assert str(table.columns["state"].generalize.hierarchy) == "/b.csv"
    assert (table.l, table.max_suppression, table.column("unlisted").hidden) == (None, Fraction(1, 20), True)


def test_composite_references_and_merged_defaults(load):
    policy = load(
        HEAD
        + """tables:
  a: &base {protection: noise, key: [x, y], unit: x}
  b: {<<: *base, key: id, unit: [p, q], references: [{columns: [p, q], table: a}]}
"""
    )
    assert (policy.tables["a"].unit, policy.tables["b"].key) == (("x",), ("id",))
    assert policy.tables["b"].all_references == (Reference(columns=("p", "q"), table="a"),)
    assert policy.parent("b") == "a"


def test_a_reference_off_the_unit_may_loop(load):
    policy = load(
        HEAD + "tables: {t: {protection: noise, key: id, unit: id, columns: {boss: {references: t}}}}"
    )
    assert policy.parent("t") is None


def test_every_fault_has_its_file_and_line(fault, tmp_path):
    message = fault(
        HEAD
        + """tables:
  t:
    protecton: noise
    columns:
      age:
        bounds: [9, 1]
"""
    )
    assert message.splitlines() == [
        f"{tmp_path}/p.yaml:5: tables.t.protecton: unknown key. Did you mean `protection`?",
        f"{tmp_path}/p.yaml:8: tables.t.columns.age.bounds: the lowest comes first: write [1, 9].",
    ]


def test_later_errors_point_at_the_nearest_key(load, tmp_path):
    policy = load(HEAD + "tables:\n  t:\n    protection: public\n    key: id\n")
    assert str(policy.error(("tables", "t", "key"), "no.")) == f"{tmp_path}/p.yaml:6: tables.t.key: no."
    assert str(policy.error(("tables", "t", "k"), "no.")) == f"{tmp_path}/p.yaml:4: tables.t.k: no."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "a policy is a mapping"),
        (b"\xff\xfe\xfa", "UTF-8"),
        ("a: [1\nb: 2", ":2: this is not valid YAML"),
        ("a: 1\n---\nb: 2", "not valid YAML"),
        ("a: &a [*a]", "contains itself"),
        ("- " * 2000, "YAML"),
        ("a: !!python/name:os.getcwd ''", "no meaning here"),
        ("version: 2\nnovelty: 1", "upgrade privsql"),
        ("version: 1\n" + TABLE, "state: this is required"),
        (HEAD + "state: again\n" + TABLE, ":3: state: this is given twice, first on line 2"),
        (HEAD + "tables: {}", "at least one table"),
        (HEAD + "tables: [a]", "expected a mapping, not a list"),
        (HEAD + TABLE + "source: ${PRIVSQL_UNSET}", "PRIVSQL_UNSET is not set"),
        (HEAD + TABLE + "source: mysql://host", "mysql:// is not supported here"),
        (HEAD + TABLE + "budget: 10", "budget: {epsilon: 10}"),
        (HEAD + TABLE + "budget:", "has no value"),
        (HEAD + "tables: {__t: {protection: public}}", "begin with __"),
        (HEAD + "tables: {t: {protection: public}, T: {protection: public}}", "differ only by case"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_faults_of_the_file(fault, text, expected):
    assert expected in fault(text)


def test_a_missing_file(tmp_path):
    with pytest.raises(PolicyError, match="cannot read the policy"):
        load_policy(tmp_path / "none.yaml")


def test_a_secret_is_not_quoted(fault, monkeypatch):
    monkeypatch.setenv("DB", "mysql://me:hunter2@db/x")
    message = fault(HEAD + TABLE + "source: ${DB}")
    assert "mysql:// is not supported here" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("{}", "budget: this is required"),
        ("{budget: {epsilon: -1}}", "at least 0.001"),
        ("{budget: {epsilon: .inf}}", "finite"),
        ("{budget: {epsilon: .nan}}", "finite"),
        ("{budget: {epsilon: 1e999999999}}", "finite"),
        ("{budget: {epsilon: '1'}}", "without quotes"),
        ("{budget: {epsilon: true}}", "expected a number"),
        ("{budget: {epsilon: 1, delta: 1}}", "probability"),
        ("{budget: {epsilon: 1}, epsilon: 0.0009}", "at least 0.001"),
        ("{budget: {epsilon: 1}, epsilon: 0}", "at least 0.001"),
        ("{budget: {epsilon: 1}, epsilon: 2}", "at most the budget"),
        ("{budget: {epsilon: 1}, delta: 1e-6}", "half the budget"),
        ("{budget: {epsilon: 1}, role: default}", "everyone else"),
    ],
)
def test_faults_of_an_analyst(fault, entry, expected):
    assert expected in fault(HEAD + TABLE + f"analysts: {{a: {entry}}}")


NOISE = "protection: noise, unit: id"
ROWS = "protection: anonymize, unit: id, columns: {age: {kind: quasi}}"
OTHERS = """
analysts: {a: {budget: {epsilon: 1}, role: research}, b: {budget: {epsilon: 1}, role: sales}}
tables:
  people: {protection: noise, key: id, unit: id}
  pairs: {protection: noise, key: [a, b], unit: a}
  keyless: {protection: public}
  masked: {protection: public, key: id, columns: {id: {hidden: true}}}
  inner: {protection: public, key: id, roles: [research]}
  view: {protection: anonymize, key: id, unit: id, k: 5, columns: {age: {kind: quasi}}}
"""


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("protection: noisy", "Did you mean `noise`?"),
        ("protection: perturb, unit: row, epsilon: 2", "list at least one column with its domain"),
        (f"{NOISE}, file: a.xls", "Save it as .xlsx"),
        (f"{NOISE}, file: a.duckdb", "is a `source`"),
        (f"{NOISE}, file: a.csv, from: b", "Remove one"),
        (f"{NOISE}, file: a.parquet, csv: {{skip: 1}}", "only where `file` is a CSV"),
        (f"{NOISE}, file: a.csv, csv: {{header: false}}", "need names"),
        (f"{NOISE}, file: a.csv, csv: {{names: [id]}}", "`header: false`"),
        (f"{NOISE}, file: a.csv, csv: {{encoding: base64}}", "unknown encoding"),
        (f"{NOISE}, file: a.csv, csv: {{delimiter: tab}}", "one character"),
        (f"{NOISE}, file: a.csv, csv: {{date_format: dd/mm/yyyy}}", "strptime"),
        ("protection: noise", "unit: this is required"),
        ("protection: public, unit: id", "needs `protection: noise`"),
        ("protection: noise, unit: row, unowned: drop", "every row has a person"),
        (f"{NOISE}, k: 5", "needs `protection: anonymize`"),
        (f"{NOISE}, min_group_size: 0", "at least 1"),
        (f"{NOISE}, min_group_size: 2.5", "whole number"),
        (f"{NOISE}, key: [a, a]", "listed twice"),
        (f"{NOISE}, columns: {{ID: {{hidden: true}}}}", "differ only by case"),
        (f"{NOISE}, columns: {{__person: {{}}}}", "begin with __"),
        (f"{NOISE}, roles: [reserch]", "Did you mean `research`?"),
        (f"{NOISE}, roles: []", "nobody would see"),
        (f"{NOISE}, roles: ", "has no value"),
        (ROWS, "k: this is required"),
        (f"{ROWS}, k: 1", "hides nobody"),
        (f"{ROWS}, k: {{research: 5}}", "add `default`"),
        (f"{ROWS}, k: {{default: 9, staff: 5}}", "no analyst has the role `staff`"),
        (f"{ROWS}, roles: [sales], k: {{default: 9, research: 5}}", "does not see this table"),
        (f"{ROWS}, k: 5, l: 2", "needs a column of `kind: sensitive`"),
        (f"{ROWS}, k: 5, max_suppression: 5", "0.05 for 5%"),
        (f"{ROWS}, k: 5, min_group_size: 5", "needs `protection: noise`"),
        ("protection: anonymize, unit: id, k: 5, columns: {age: {}}", "say `kind: quasi`"),
        ("protection: anonymize, unit: id, k: 5, columns: {id: {kind: sensitive}}", "identifies people"),
        (f"{NOISE}, columns: {{id: {{references: peeple}}}}", "Did you mean `people`?"),
        (f"{NOISE}, columns: {{c: {{references: keyless}}}}", "has no key"),
        (f"{NOISE}, columns: {{c: {{references: pairs}}}}", "is (a, b)"),
        (f"{NOISE}, columns: {{c: {{references: masked}}}}", "would show the hidden key"),
        (f"{NOISE}, columns: {{c: {{references: inner}}}}", "not everyone who sees"),
        (f"{NOISE}, columns: {{id: {{references: view}}}}", "is anonymized"),
        (f"{NOISE}, key: id, columns: {{id: {{references: t}}}}", "cycle (t -> t)"),
        (f"{NOISE}, key: c, columns: {{c: {{generalize: {{prefix: 1}}}}}}", "must keep its values"),
        (f"{NOISE}, columns: {{c: {{references: people, values: [1], other: 0}}}}", "must keep its values"),
        ("protection: public, columns: {c: {references: people}}", "would show who is in"),
        ("protection: noise, unit: [b, a], references: [{columns: [a, b], table: pairs}]", "unit: [a, b]"),
        ("protection: noise, unit: [c, day], columns: {c: {references: people}}", "unit: [c]"),
    ],
)
def test_faults_of_a_table(fault, entry, expected):
    assert "p.yaml:12: tables.t" in (message := fault(HEAD + OTHERS + f"  t: {{{entry}}}"))
    assert expected in message


def test_units_may_not_form_a_cycle(fault):
    entry = "{{protection: noise, key: id, unit: up, columns: {{up: {{references: {}}}}}}}".format
    assert "cycle (a -> b -> a)" in fault(
        HEAD + f"tables: {{a: {entry('b')}, b: {entry('a')}, c: {entry('a')}}}"
    )


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("hidden", "type, hidden, bounds"),
        ("{hiden: true}", "Did you mean `hidden`?"),
        ("{hidden: yes}", "true or false"),
        ("{hidden: true, bounds: [0, 1]}", "no effect on a hidden column"),
        ("{unit: id}", "Indent it less"),
        ("{type: intger}", "Did you mean `INTEGER`?"),
        ("{type: DECIMAL(12,2)}", "needs quotes"),
        ("{type: 'INT); DROP TABLE t'}", "is not a type"),
        ("{bounds: [1]}", "[lowest, highest]"),
        ("{bounds: [a, z]}", "a number or a date"),
        ("{bounds: [0, 2024-01-01]}", "two numbers or two dates"),
        ("{bounds: [0, .inf]}", "finite"),
        ("{bounds: [2024-02-30, 2025-01-01]}", "cannot read '2024-02-30'"),
        ("{clamp: true}", "needs `bounds`"),
        ("{values: []}", "at least one value"),
        ("{values: [a, a]}", "listed twice"),
        ("{values: [1, 2, 3+]}", "quote them all"),
        ("{values: [a, null]}", "NULL is always allowed"),
        ("{values: [1, 9], bounds: [0, 5]}", "lies outside"),
        ("{other: x}", "Add `values`"),
        ("{values: [1], other: rest}", "same type"),
        ("{values: [a], other: a}", "also in `values`"),
        ("{generalize: {}}", "exactly one"),
        ("{generalize: {prefix: 2, bin: 2}}", "exactly one"),
        ("{generalize: {bin: 0}}", "above 0"),
        ("{generalize: {date: moth}}", "Did you mean `month`?"),
        ("{generalize: {hierarchy: h.csv}}", "go together"),
        ("{kind: quasi}", "needs `protection: anonymize`"),
        ("{hierarchy: h.csv}", "generalize: {hierarchy"),
    ],
)
def test_faults_of_a_column(fault, entry, expected):
    assert expected in fault(column(entry))


def test_no_slip_of_the_hand_causes_a_traceback(load):
    words = (HEAD + OTHERS + "  t: {protection: noise, unit: id, columns: {c: {bounds: [0, 1]}}}").split(" ")
    slips = [
        "",
        "null,",
        "[],",
        "{},",
        "1,",
        "-1.5,",
        "[[a]],",
        "{a: b},",
        "true,",
        "2024-01-01,",
        "'',",
        "<<:",
    ]
    chance = random.Random(0)
    refused = 0
    for _ in range(150):
        edited = list(words)
        edited[chance.randrange(len(words))] = chance.choice(slips)
        try:
            load(" ".join(edited))
        except PolicyError as error:
            assert "p.yaml:" in str(error)
            refused += 1
    assert refused > 100
