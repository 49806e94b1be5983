"""Importing pandas takes longer than most queries, so answering one must not."""

import subprocess
import sys

from tests.support import write_policy

PROGRAM = """
import sys, privsql
con = privsql.connect(sys.argv[1], "ann")
assert con.execute("SELECT g, count(*), stddev(id) FROM t GROUP BY g").fetchall()
print("pandas" in sys.modules)
"""


def test_a_query_does_not_import_pandas(tmp_path):
    (tmp_path / "t.csv").write_text("id,g\n" + "".join(f"{n},{n % 2}\n" for n in range(3000)))
    policy = write_policy(
        tmp_path, "t: {file: t.csv, protection: noise, unit: id, columns: {g: {values: [0, 1, 2]}}}"
    )
    # The first run reads the file.
    runs = [subprocess.check_output([sys.executable, "-c", PROGRAM, policy], text=True) for _ in range(2)]
    assert runs[1] == "False\n"
