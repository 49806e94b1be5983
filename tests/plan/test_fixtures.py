"""Runs the cases in fixtures/*.sql, over the tables of fixtures/_tables.sql.

A blank line ends a case. A case is a query whose answer at a huge epsilon must be plain DuckDB's, with even
the groups of one person shown. If a second statement follows, small groups are left out as they normally
are, and that statement gives the answer. Comment lines can ask for more:

    -- refused: PHRASE    the query is refused, for nothing, in words that include these
    -- releases: N        it makes this many; 0 means that it is free
    -- keys: public       no release chooses its groups by head count (or `private`: one does)
    -- notice: PHRASE     a notice includes these words
    -- audit              no person moves a total by more than the noise allows for
"""

import re
from contextlib import closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import privsql
from tests.generated.bench import Bench

FOLDER = Path(__file__).parent / "fixtures"

TABLES = """
regions: {protection: public, key: region_id}
products: {protection: public, key: sku}
holidays: {protection: public}
customers:
  protection: noise
  key: customer_id
  unit: customer_id
  columns:
    email: {hidden: true}
    segment: {values: [consumer, business, school, unused]}
    region_id: {references: regions}
    referrer_id: {references: customers}
    age: {bounds: [18, 70], clamp: true}
    zip: {generalize: {prefix: 2}}
    income: {generalize: {bin: 10000}}
    plan: {values: [free, pro], other: legacy}
    signup: {bounds: [2023-01-01, 2024-12-31]}
orders:
  protection: noise
  key: order_id
  unit: customer_id
  columns:
    customer_id: {references: customers}
    status: {values: [open, paid, returned]}
    placed: {bounds: [2024-01-01, 2024-12-31]}
lines:
  protection: noise
  key: [order_id, line]
  unit: order_id
  columns: {order_id: {references: orders}, sku: {references: products}, quantity: {bounds: [1, 9]}}
refunds:
  protection: noise
  unit: [order_id, line]
  references: [{columns: [order_id, line], table: lines}]
events: {protection: noise, unit: user_id}
tickets: {protection: noise, unit: user_id, min_group_size: 3, columns: {topic: {values: [bill, bug, rare]}}}
survey: {protection: noise, unit: row, columns: {score: {bounds: [0, 10]}}}
census:
  protection: anonymize
  unit: row
  k: 3
  columns: {age: {kind: quasi}, segment: {kind: quasi}}
"""


def cases():
    for path in sorted(FOLDER.glob("[a-z]*.sql")):
        line = 1
        for text in path.read_text().split("\n\n"):
            yield pytest.param(text, id=f"{path.stem}:{line}")
            line += text.count("\n") + 2


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    script = (FOLDER / "_tables.sql").read_text()
    with closing(Bench(tmp_path_factory.mktemp("shop"), YAML(typ="safe").load(TABLES), script)) as bench:
        yield bench


@pytest.mark.parametrize("text", list(cases()))
def test_case(bench, text):
    asked = dict(re.findall(r"^-- (refused|releases|keys|notice|audit)(?:: (.*))?$", text, re.M))
    sql, *oracle = re.sub(r"^--.*", "", text, flags=re.M).strip().removesuffix(";").split(";")
    before = bench.spent()
    if "refused" in asked:
        with pytest.raises(privsql.QueryRefused, match=re.escape(asked["refused"])) as refusal:
            bench.answer(sql)
        # What and why, and then what would work.
        assert re.search(
            r"\b(so|since|because|which|would|could|depends|yet)\b.*\. [A-Z]", str(refusal.value)
        )
        assert bench.spent() == before
        return

    cursor = bench.answer(sql, lucky=not oracle)
    bench.compare(cursor, oracle[0] if oracle else sql, ordered=bool(re.search(r"ORDER BY [^()]*$", sql)))
    assert len(bench.releases) == int(asked.get("releases", len(bench.releases) or 1))
    assert (bench.spent() > before) == bool(bench.releases)
    if "keys" in asked:
        assert any(release.chooses_groups for release in bench.releases) == (asked["keys"] == "private")
    if "notice" in asked:
        assert asked["notice"] in " ".join(cursor.notices)
    if "audit" in asked:
        assert bench.audit(sql, 2, "auto")
