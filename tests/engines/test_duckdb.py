import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from privsql.engines import readers
from privsql.errors import InterfaceError, OperationalError

NOISED = "t: {protection: noise, unit: id}"
CSV = "t: {file: t.csv, protection: noise, unit: id}"
PARQUET = "t: {file: t.parquet, protection: noise, unit: id}"
ONE = pa.table({"id": [1]})


def test_tables_and_views_are_renamed(steward):
    steward.database(
        """CREATE SCHEMA hr; CREATE TABLE hr.Staff AS SELECT 1 AS id, [2] AS "a ""b"" c";
           CREATE VIEW doubled AS SELECT id * 2 AS id FROM shop.hr.staff; CREATE TABLE unlisted (x INT)"""
    )
    engine = steward.open(
        '{"it\'s": {from: hr.staff, protection: public}, t: {from: doubled, protection: noise, unit: id}}'
    )
    assert engine.read("it's").to_pylist() == [{"id": 1, 'a "b" c': [2]}]
    assert engine.read("t").to_pylist() == [{"id": 2, "__person": 2}]
    with pytest.raises(duckdb.CatalogException):
        steward.rows(engine, "FROM unlisted")
    assert "Did you mean `hr.staff`?" in steward.fault("t: {from: hr.staf, protection: public}")


def test_views_that_cannot_be_served(steward):
    path = steward.folder.parent / "outside.parquet"
    pq.write_table(ONE, path)
    steward.database(
        f"""CREATE VIEW outside AS FROM '{path}'; CREATE TABLE raw AS SELECT 'x' AS id;
            CREATE VIEW t AS SELECT id::INT AS id FROM raw"""
    )
    assert "reads another file" in steward.fault("outside: {protection: public}")
    assert "cannot read the data: Could not convert" in steward.fault(NOISED)


def test_generated_columns_are_computed_once(steward):
    steward.database("CREATE TABLE t (id INT, x DOUBLE AS (random())); INSERT INTO t VALUES (1)")
    assert steward.open(NOISED).read("t") == steward.open(NOISED).read("t")


def test_only_a_pattern_makes_columns_of_folders(steward):
    (steward.folder / "year=2024").mkdir()
    pq.write_table(ONE, steward.folder / "year=2024/t.parquet")
    for file, columns in {"year=2024/t.parquet": ["id"], "*/t.parquet": ["id", "year"]}.items():
        assert list(steward.open(PARQUET.replace("t.parquet", repr(file))).schema("t")) == columns


def test_a_source_that_will_not_open(steward):
    assert "source: there is no file" in steward.fault(NOISED)
    assert not (steward.folder / "shop.duckdb").exists()
    with duckdb.connect(steward.folder / "shop.duckdb"):
        assert "is open for writing" in steward.fault(NOISED)
    steward.write("shop.duckdb", "id\n1\n")
    assert "as a DuckDB database" in steward.fault(NOISED)


def test_a_source_locked_by_another_process(steward):
    hold = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", hold, steward.folder / "shop.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert "is open for writing" in steward.fault(NOISED)


def test_parquet_files_are_united_by_name_without_rounding(steward):
    pq.write_table(pa.table({"id": [1], "x": [1]}), steward.folder / "a.parquet")
    pq.write_table(pa.table({"x": [2.6], "id": [2]}), steward.folder / "b.parquet")
    engine = steward.open(PARQUET.replace("t.parquet", "'*.parquet'"))
    assert steward.rows(engine, "SELECT id, x FROM t ORDER BY 1") == [(1, 1), (2, 2.6)]


def test_frames_are_copied_and_versioned_afresh(steward):
    frame = pd.DataFrame({"id": [1, 2]})
    first, second = steward.open(NOISED, t=frame), steward.open(NOISED, t=frame)
    frame.loc[0, "id"] = 9
    assert steward.rows(first, "SELECT id FROM t") == [(1,), (2,)]
    assert first.version(["t"]) == first.version(["t"]) != second.version(["t"])


def test_a_frames_types_say_nothing_of_its_values(steward):
    frame = pd.DataFrame(
        {
            "mood": pd.Categorical(["sad", None], categories=["sad", "secret"]),
            "band": pd.cut([1, 7], [0, 5, 10]),
            "money": [Decimal("1.5"), Decimal("1234.125")],
            "extra": [{"a": 1}, {"secret": 2}],
            "mixed": [1, "x"],
            "nothing": [None, None],
            "x": [1.5, float("nan")],
        },
        index=pd.Index([5, 6], name="id"),
    )
    engine = steward.open(NOISED, t=frame)
    assert set(engine.schema("t").values()) == {"BIGINT", "VARCHAR", "DOUBLE"}
    assert steward.rows(engine, "FROM t") == [
        (5, "sad", "(0, 5]", 1.5, "{'a': 1}", "1", None, 1.5, 5),
        (6, None, "(5, 10]", 1234.125, "{'secret': 2}", "x", None, None, 6),
    ]


def test_faulty_frames(steward):
    assert "expected a pandas DataFrame or an Arrow table" in steward.fault(NOISED, t=[1])
    assert "data was passed for `tt`" in steward.fault(NOISED, t=ONE, tt=ONE)
    assert "2 columns are named `id`" in steward.fault(NOISED, t=pa.table({"id": [1], "ID": [2]}))


def test_a_version_follows_the_data_the_entry_and_the_references(steward):
    policy = """places: {file: places.csv, protection: public, key: id}
 t: {file: t.csv, protection: noise, unit: row, columns: {id: {references: places}}}
 u: {file: t.csv, protection: noise, unit: row, columns: {id: {generalize: {hierarchy: h.csv, level: 1}}}}"""

    def versions(text=policy):
        engine = steward.open(text)
        return {name: engine.version([name]) for name in ("places", "t", "u")}

    def changed_by(name, content):
        before = versions()
        times = (steward.folder / name).stat()
        steward.write(name, content)
        os.utime(steward.folder / name, ns=(times.st_atime_ns, times.st_mtime_ns))
        return {table for table, _ in versions().items() - before.items()}

    for name, content in {"places.csv": "id\n1\n2\n", "t.csv": "id\n1\n1\n", "h.csv": "1;a\n"}.items():
        steward.write(name, content)
    assert versions() == versions()
    assert changed_by("places.csv", "id\n1\n3\n") == {"places", "t"}
    assert changed_by("h.csv", "1;b\n") == {"u"}
    assert versions(policy.replace("row", "row, min_group_size: 5"))["t"] != versions()["t"]


def test_unverified_rows_are_never_served(steward):
    pq.write_table(ONE, steward.folder / "t.parquet")
    engine = steward.open(PARQUET)
    with pytest.raises(OperationalError, match="Connect again"), engine.snapshot():
        pq.write_table(pa.table({"id": [None, 2]}), steward.folder / "t.parquet")
    assert engine.changed()
    for use in (lambda: engine.version(["t"]), lambda: engine.read("t")):
        with pytest.raises(OperationalError, match="Connect again"):
            use()


def test_a_replaced_database_is_read_afresh_beside_an_old_engine(steward):
    steward.database("CREATE TABLE t AS SELECT 1 AS id")
    old = steward.open(NOISED)
    with duckdb.connect(steward.folder / "new.duckdb") as new:
        new.execute("CREATE TABLE t AS SELECT 2 AS id")
    (steward.folder / "new.duckdb").replace(steward.folder / "shop.duckdb")
    assert steward.rows(steward.open(NOISED), "SELECT id FROM t") == [(2,)]
    assert old.changed()


def test_a_csv_is_read_once_for_each_version(steward, monkeypatch):
    reads = []
    read = readers.read_csv
    monkeypatch.setattr(readers, "read_csv", lambda *given: reads.append(1) or read(*given))
    steward.write("t.csv", "id\n1\n")
    policy = steward.policy(CSV)
    monkeypatch.setattr(steward, "policy", lambda _: policy)
    with ThreadPoolExecutor(4) as pool:
        old, *_ = pool.map(steward.open, [CSV] * 4)
    assert len(reads) == 1
    copies = set((policy.state / "sources/copies").iterdir())
    steward.write("t.csv", "id\n2\n")
    assert steward.rows(steward.open(CSV), "SELECT id FROM t") == [(2,)]
    assert steward.rows(old, "SELECT id FROM t") == [(1,)]
    assert copies
    assert not any(path.exists() for path in copies)


def test_processes_open_the_same_files_at_once(steward):
    steward.write("t.csv", "id\n" + "".join(f"{i}\n" for i in range(5000)))
    steward.database("CREATE TABLE u AS SELECT 1 AS id")
    policy = CSV + "\n u: {protection: public}"
    steward.policy(policy)
    script = """import sys
from privsql.engines.duckdb import DuckDBEngine
from privsql.policy import load_policy
engine = DuckDBEngine(load_policy(sys.argv[1]))
print(engine.read("t").num_rows + engine.read("u").num_rows, "pandas" in sys.modules)"""
    command = [sys.executable, "-c", script, steward.folder / "p.yaml"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == ["5001 False\n"] * 3


def test_state_is_the_owners_alone_and_holds_no_hidden_value(steward):
    steward.write("t.csv", "id,ssn,city\n1,zqxjkv,Wvbnmq\n")
    steward.open(CSV.replace("}", ", columns: {ssn: {hidden: true}}}"))
    state = [steward.folder / "state", *(steward.folder / "state").rglob("*")]
    assert [path for path in state if path.stat().st_mode & 0o077] == []
    stored = b"".join(path.read_bytes() for path in state if path.is_file())
    assert (b"Wvbnmq" in stored, b"zqxjkv" in stored) == (True, False)


def test_unusable_state(steward):
    steward.write("state", "")
    assert "state: cannot use" in steward.fault(NOISED, t=ONE)
    (steward.folder / "state").unlink()
    steward.open(NOISED, t=ONE)
    with closing(sqlite3.connect(steward.folder / "state/sources/index.sqlite")) as index:
        index.execute("PRAGMA user_version = 99")
    assert "newer privsql" in steward.fault(NOISED, t=ONE)
    steward.write("state/sources/index.sqlite", "x" * 200)
    assert "which privsql rebuilds" in steward.fault(NOISED, t=ONE)


def test_snapshots_are_locked_down(steward):
    folder = steward.folder.parent
    for path in (steward.folder / "t.parquet", folder / "other.parquet"):
        pq.write_table(ONE, path)
    engine = steward.open(PARQUET)
    for query in (
        f"FROM '{folder}/other.parquet'",
        f"COPY t TO '{folder}/out.csv'",
        "FROM ONE",
        "SET TimeZone = 'Asia/Tokyo'",
        "SET enable_external_access = true",
    ):
        with pytest.raises(duckdb.Error, match=r"disabled|locked|does not exist"):
            steward.rows(engine, query)
    names = ("TimeZone", "autoload_known_extensions", "python_enable_replacements", "temp_directory")
    *settings, spill = (steward.rows(engine, f"SELECT current_setting('{name}')")[0][0] for name in names)
    assert settings == ["UTC", False, False]
    assert spill.startswith(str(steward.folder / "state"))


def test_snapshots_are_separate_and_leave_nothing(steward):
    engine = steward.open(NOISED, t=ONE)

    def release(n):
        with engine.snapshot() as snapshot:
            snapshot.add("keys", pa.table({"n": [-1]}))
            snapshot.add("keys", pa.table({"n": [n]}))
            snapshot.keep("total", "SELECT n + id AS n FROM keys, t")
            return snapshot.fetch("FROM total")["n"][0].as_py()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(release, range(40))) == list(range(1, 41))
    with pytest.raises(duckdb.CatalogException):
        steward.rows(engine, "FROM total")


def test_a_fetch_runs_once_and_can_add_noise(steward):
    engine = steward.open(NOISED, t=ONE)
    assert steward.rows(engine, "SELECT 1 FROM duckdb_functions() WHERE function_name LIKE '%laplace%'")
    with engine.snapshot() as snapshot:
        snapshot._cursor.execute("CREATE TEMP SEQUENCE runs")
        assert [snapshot.fetch("SELECT nextval('runs') AS n")["n"][0].as_py() for _ in range(2)] == [1, 2]


def test_use_after_close(steward):
    engine = steward.open(NOISED, t=ONE)
    engine.close()
    with pytest.raises(InterfaceError):
        engine.read("t")
