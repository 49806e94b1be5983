"""The ready policies, each on its data."""

import shutil
from pathlib import Path

import duckdb
import pytest

import privsql
from privsql.cli.demo import write_clinic
from privsql.policy import load_policy

POLICIES = Path(__file__).parents[1] / "policies"


def smallest_class(connection, table, sensitive):
    """k and l, recounted by plain DuckDB over every released column but the sensitive one."""
    released = connection.execute(f"SELECT * FROM {table}").arrow()
    others = ", ".join(f'"{name}"' for name in released.column_names if name != sensitive)
    classes = duckdb.from_arrow(released).aggregate(f'count(*) k, count(DISTINCT "{sensitive}") l', others)
    return classes.aggregate("min(k), min(l)").fetchall()[0]


@pytest.mark.parametrize("path", sorted(POLICIES.glob("*.yaml")), ids=lambda path: path.name)
def test_a_policy_loads_and_reads_only_its_own_folder(path):
    for table in load_policy(path).tables.values():
        assert table.file.resolve().is_relative_to(POLICIES.resolve())


def test_clinic(tmp_path):
    write_clinic(tmp_path)
    assert (tmp_path / "clinic.yaml").read_bytes() == (POLICIES / "clinic.yaml").read_bytes()
    privsql.publish(tmp_path / "clinic.yaml")
    with privsql.connect(tmp_path / "clinic.yaml", "bob") as connection:
        people, conditions = smallest_class(connection, "cohort", "condition")
        assert people >= 20
        assert conditions >= 3
        for table in ("patients", "cohort"):
            with pytest.raises(privsql.ProgrammingError, match="name"):
                connection.execute(f"SELECT count(name) FROM {table}")
        (billed,) = connection.execute("SELECT sum(cost) FROM visits").fetchone()
    [(exact,)] = duckdb.read_csv(str(tmp_path / "visits.csv")).sum("cost").fetchall()
    assert billed == pytest.approx(exact, rel=0.05)


def test_adult(shared, tmp_path):
    shutil.copytree(shared / "data" / "adult" / "hierarchies", tmp_path / "hierarchies")
    (tmp_path / "hierarchies").chmod(0o700)
    data = shutil.copy(shared / "data" / "adult" / "adult.csv", tmp_path)
    policy = shutil.copy(POLICIES / "adult.yaml", tmp_path)

    (copy,) = privsql.publish(policy)
    assert copy.rows + copy.suppressed_rows == 30_162
    assert copy.suppressed_rows < 0.02 * 30_162
    assert copy.classes > 1000

    summary = """SELECT count(*), avg(age), avg(("salary-class" = '>50K')::INT) FROM adult"""
    with privsql.connect(policy, "alice") as connection:
        people, salaries = smallest_class(connection, "adult", "salary-class")
        answer = connection.execute(summary).fetchone()
    assert people >= 10
    assert salaries == 2
    assert answer[0] == copy.rows
    assert answer == pytest.approx(duckdb.read_csv(data).query("adult", summary).fetchall()[0], rel=0.02)
