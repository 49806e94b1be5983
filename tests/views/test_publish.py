import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import numpy as np
import pytest

from privsql.errors import OperationalError, PolicyError, ProgrammingError
from privsql.state import VIEWS
from privsql.views import publish_views, store, view_version

RANDOM = np.random.default_rng(0)
ROWS = {
    "person": np.arange(120) // 2,
    "age": RANDOM.integers(18, 90, 120),
    "town": RANDOM.choice(list("abcd"), 120),
    "id": np.arange(120),
}
TOWNS = ["a;north;*", "b;north;*", "c;south;*", "d;south;*"]


def define(steward, k=5, **entry):
    return steward.define(ROWS, ["age", "town"], ["id"], k=k, **entry)


def statuses(reports):
    return [(report.k, report.status) for report in reports]


def test_an_unpublished_view_names_the_command(steward):
    define(steward)
    for call in (steward.view, lambda: view_version(steward.policy, "t", None)):
        with pytest.raises(OperationalError, match="`privsql publish`"):
            call()


def test_a_copy_is_kept_until_it_is_replaced(steward):
    assert statuses(define(steward).publish(replace=True)) == [(5, "published")]
    first = steward.view()
    assert (first.k, first.l, first.version) == (5, 2, view_version(steward.policy, "t", "press"))
    steward.frames["t"] = steward.frames["t"].slice(20)
    assert statuses(steward.publish()) == [(5, "kept")]
    assert steward.view() == first
    assert statuses(steward.publish(replace=True)) == [(5, "replaced")]
    assert steward.view().rows.num_rows <= 100
    assert view_version(steward.policy, "t", None) != first.version


def test_a_replaced_copy_leaves_no_trace(steward):
    define(steward).publish()
    path = steward.policy.state / VIEWS.file
    with closing(sqlite3.connect(path)) as db:
        [(old,)] = db.execute("SELECT bytes FROM parts")
    assert old[-100:] in path.read_bytes()
    steward.publish(replace=True)
    assert old[-100:] not in path.read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        {"l": 3},
        {"unit": "person"},
        {"max_suppression": 0},
        {"columns": {"age": {"kind": "quasi"}, "town": {"hidden": True}, "id": {"kind": "sensitive"}}},
        {"columns": {name: {"kind": "quasi"} for name in ("age", "town", "id")}},
    ],
)
def test_a_copy_made_under_another_entry_is_not_served(steward, change):
    define(steward).publish()
    steward.edit(**change)
    for call in (steward.view, lambda: view_version(steward.policy, "t", None)):
        with pytest.raises(OperationalError, match="--replace"):
            call()
    with pytest.raises(PolicyError, match="--replace"):
        steward.publish()
    assert statuses(steward.publish(replace=True)) == [(5, "replaced")]
    assert steward.view().rows.column_names == list(steward.schema())


def test_an_edited_hierarchy_is_a_change(steward):
    define(steward, hierarchies={"town": TOWNS}).publish()
    define(steward, hierarchies={"town": [line.replace("south", "north") for line in TOWNS]})
    with pytest.raises(OperationalError, match="--replace"):
        steward.view()


def test_publishing_notices_a_changed_type(steward):
    define(steward).publish()
    steward.define(ROWS | {"age": ROWS["age"] + 0.5}, ["age", "town"], ["id"], k=10)
    with pytest.raises(PolicyError, match=r"type has changed.*--replace"):
        steward.publish()


def test_harmless_edits_and_a_move_keep_the_copy(steward, tmp_path):
    steward.folder = tmp_path / "here"
    steward.folder.mkdir()
    define(steward, hierarchies={"town": TOWNS}).publish()
    before = steward.view()
    steward.folder = steward.folder.rename(tmp_path / "there")
    columns = {"person": {"hidden": True}} | dict(reversed(steward.tables["t"]["columns"].items()))
    steward.edit(l=2, k={"default": 5}, max_suppression=0.05, roles=["research"], columns=columns)
    assert steward.view("research") == before
    with pytest.raises(ProgrammingError, match="no published table"):
        steward.view("press")


def test_each_role_gets_its_own_copy(steward):
    reports = define(steward, k={"default": 20, "research": 5, "press": 20}).publish()
    assert [(report.k, report.roles) for report in reports] == [
        (5, ("research",)),
        (20, ("default", "press")),
    ]
    assert [steward.view(role).k for role in ("research", "partner", "press", None)] == [5, 20, 20, 20]


@pytest.mark.parametrize("k", [20, {"default": 20, "research": 5}])
def test_a_higher_k_is_made_from_the_stored_copy_alone(steward, k):
    define(steward).publish()
    fine = {row["id"]: row for row in steward.rows()}
    steward.edit(k=k)
    with pytest.raises(OperationalError, match="--replace"):
        steward.view()
    steward.frames["t"] = steward.frames["t"].slice(0, 1)
    assert statuses(steward.publish()) == ([] if k == 20 else [(5, "kept")]) + [(20, "published")]
    assert steward.ask("SELECT min(n) >= 20 FROM (SELECT count(*) n FROM t GROUP BY age, town)") == [(True,)]
    for row in steward.rows():
        assert row["age_min"] <= fine[row["id"]]["age_min"] <= fine[row["id"]]["age_max"] <= row["age_max"]


@pytest.mark.parametrize(
    ("unit", "k", "reason"),
    [("row", 3, "would not nest"), ("row", 7, "would not nest"), ("person", 20, "several rows")],
)
def test_a_copy_that_cannot_be_derived_is_refused(steward, unit, k, reason):
    ks = {"default": 10, "research": 5}
    define(steward, k=ks, unit=unit).publish()
    before = steward.view()
    with pytest.raises(PolicyError, match=f"{reason}.*--replace"):
        steward.edit(k=ks | {"press": k}).publish()
    with pytest.raises(OperationalError, match="--replace"):
        steward.view("press")
    assert steward.view() == before
    assert statuses(steward.publish(replace=True)) == [(each, "replaced") for each in sorted([5, 10, k])]


def test_one_table_can_be_named_and_an_error_stores_none(steward):
    define(steward).define(ROWS, ["age"], name="u", k=500)
    with pytest.raises(PolicyError, match=r"tables\.u\.k"):
        steward.publish()
    assert store.list_copies(steward.policy, "t") == []
    assert statuses(steward.publish("t")) == [(5, "published")]
    with pytest.raises(PolicyError, match="The published tables are t, u"):
        steward.publish("nothing")


def test_racing_publishers_store_one_chain(steward, monkeypatch):
    define(steward, k={"default": 10, "research": 5})
    barrier, commit = Barrier(3), store.commit

    def commit_together(*arguments):
        barrier.wait(60)
        commit(*arguments)

    monkeypatch.setattr(store, "commit", commit_together)
    with steward.engine() as engine, ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: publish_views(steward.policy, engine), range(3)))
    assert sorted(reports[0].status for reports in results) == ["kept", "kept", "published"]
    assert len({tuple(report.loss for report in reports) for reports in results}) == 1


def test_a_reader_overtaken_by_a_replacement_gets_the_new_copy(steward, monkeypatch):
    define(steward).publish()
    old, read_parts = steward.view().version, store.read_parts

    def replace_first(policy, copy):
        if copy.version == old:
            steward.publish(replace=True)
        return read_parts(policy, copy)

    monkeypatch.setattr(store, "read_parts", replace_first)
    assert steward.view().version == view_version(steward.policy, "t", None) != old


def test_a_copy_in_many_parts_is_read_whole(steward, monkeypatch):
    monkeypatch.setattr(store, "_PART_BYTES", 100)
    define(steward, max_suppression=0).publish()
    assert sorted(row["id"] for row in steward.rows()) == list(range(120))


def test_the_store_is_private_versioned_and_reports_damage(steward):
    define(steward).publish()
    path = steward.policy.state / VIEWS.file
    assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    for damage, message in (("DELETE FROM parts", "backup"), ("PRAGMA user_version = 2", "Upgrade privsql")):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(damage)
        with pytest.raises(OperationalError, match=message):
            steward.view()
    path.write_bytes(b"not a database" * 100)
    for call in (steward.view, steward.publish):
        with pytest.raises(OperationalError, match="backup"):
            call()


def test_importing_the_package_leaves_out_the_methods():
    heavy = ("privsql.views.anonymize", "privsql.views.methods", "pandas")
    code = f"import sys, privsql.views; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
