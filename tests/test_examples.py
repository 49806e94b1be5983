"""The examples, and the code in the README and the front ends' docs, run on the demo's files."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import nbclient
import nbformat
import pandas as pd
import pytest
from typer.testing import CliRunner

import privsql
from privsql.cli.app import app
from privsql.cli.demo import write_clinic

ROOT = Path(__file__).parents[1]
matplotlib.use("agg")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("*.privsql"))
    shutil.copytree(ROOT / "policies", folder / "policies", ignore=shutil.ignore_patterns("*.privsql"))
    write_clinic(folder / "privsql-demo")
    privsql.publish(folder / "privsql-demo" / "clinic.yaml")
    return folder


@pytest.fixture
def demo(prepared, monkeypatch):
    monkeypatch.chdir(prepared)


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    assert found
    return found


def command(line):
    """Runs `privsql ...` or `echo ... | privsql ...`."""
    words = shlex.split(line, comments=True)
    piped = words[1] if words[0] == "echo" else None
    result = CliRunner().invoke(app, words[words.index("privsql") + 1 :], input=piped, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_example_has_a_test():
    scripts = [path for path in (ROOT / "examples").iterdir() if path.suffix in (".py", ".sh", ".ipynb")]
    assert scripts
    assert [path.name for path in scripts if f"test_{path.stem}" not in globals()] == []


def test_monthly_report(demo):
    runpy.run_path("examples/monthly_report.py")
    report = pd.read_csv("report.csv").dropna()  # noise can, rarely, make up a NULL group
    assert len(report) == 12
    assert (report.visits > report.visits_margin).all()


def test_spend_wisely(demo, capsys):
    last = runpy.run_path("examples/spend_wisely.py")
    assert last["margin"] <= last["GOOD_ENOUGH"]
    first_run = capsys.readouterr().out
    runpy.run_path("examples/spend_wisely.py")
    assert capsys.readouterr().out == first_run


def test_dataframe(demo, capsys):
    runpy.run_path("examples/dataframe.py")
    out = capsys.readouterr().out
    assert "Engineering" in out
    assert "Board" not in out


def test_share_extract(demo):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "examples/share_extract.sh"], env=os.environ | {"PATH": path}, check=True)
    extract = pd.read_csv("extract.csv")
    assert len(extract) > 10_000
    assert (extract.age_min <= extract.age_max).all()


def test_first_look(demo, monkeypatch, tmp_path):
    """In a real kernel, where DuckDB behaves differently."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    book = nbformat.read("examples/first_look.ipynb", as_version=4)
    nbclient.execute(book, cwd="examples")
    shown = [output.get("data", {}) for cell in book.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in data for data in shown) == 2
    assert any("Emergency" in (page := data.get("text/html", "")) and "±" in page for data in shown)


def test_sample_data(demo, monkeypatch):
    """With the worked policies, and the steward's guide."""
    runpy.run_path("examples/sample_data.py")
    monkeypatch.chdir("privsql-samples")
    for policy in ("shop.yaml", "survey.yaml"):
        assert "No warnings" in command(f"privsql check --strict {policy}")
    with privsql.connect("shop.yaml", "finance") as connection:
        (takings,) = connection.execute("SELECT sum(amount) FROM order_lines").fetchone()
    assert float(takings) == pytest.approx(pd.read_csv("shop/order_lines.csv").amount.sum(), rel=0.05)
    with privsql.connect("survey.yaml", "manager") as connection:
        teams = dict(connection.execute("SELECT team, avg(satisfaction) FROM answers GROUP BY 1").fetchall())
    assert teams == pytest.approx(dict.fromkeys(["Engineering", "Sales", "Support"], 3.25), abs=0.6)
    assert privsql.publish("survey.yaml")[0].rows > 2800

    drafted, checked, answered = map(command, "".join(blocks("docs/steward.md", "sh")).splitlines())
    assert "order_lines.order_id -> orders.customer_id -> customers.customer_id" in drafted
    assert "hidden: email" in checked
    assert "web" in answered


def test_the_analyst_s_guide(demo):
    script = shlex.quote("".join(blocks("docs/analyst.md", "sql")))
    out = command(f"echo {script} | privsql shell privsql-demo/clinic.yaml --analyst bob")
    assert all(text in out for text in ("wait_minutes", "private", "high", "±"))


def test_the_readme_s_first_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"customer_id": [*range(5000)] * 2, "amount": 12.5}).to_csv("orders.csv", index=False)
    _, checked, answered, _ = map(command, blocks("README.md", "sh")[0].splitlines()[1:])
    assert "10,000 rows of 5,000 people" in checked
    assert int(answered.splitlines()[2].split()[0]) == pytest.approx(10_000, rel=0.05)


def test_the_readme_s_command(demo):
    line, header, *_ = blocks("README.md", "console")[0].splitlines()
    shown, _, *rows = command(line).splitlines()
    assert shown.split() == header.split()
    assert [row.split()[2] for row in rows[:2]] == ["±", "±"]


def test_the_readme_s_own_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shop.yaml").write_text(blocks("README.md", "yaml")[0])
    pd.DataFrame({"customer_id": [*range(5000)] * 2, "amount": 12.5}).to_csv("orders.csv", index=False)
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert "This cost epsilon 0.5" in names["cursor"].notices[-1]


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8")))
    assert linked >= {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}


def test_the_commands_in_the_docs(demo):
    for line in "".join(blocks("docs/cli.md", "sh")).splitlines():
        assert command(line)


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_the_python_in_the_docs(demo, capsys):
    exec("".join(blocks("docs/python.md", "python")), {})
    out = capsys.readouterr().out
    assert all(text in out for text in ("This cost epsilon 0.2", "private", "is protected", "cohort kept 20"))


def test_monthly_heads(shared):
    command = [sys.executable, ROOT / "examples/monthly_heads.py", shared / "data/cdnow.csv"]
    lasting, higher = subprocess.check_output(command, encoding="utf-8").split("\n\n")
    leakages = [float(found) for found in re.findall(r"highest leakage (\S+)", lasting)]
    assert len(leakages) == 18
    assert 0.99 < max(leakages) < 1
    assert re.findall(r"refused in (\S+):", higher) == re.findall(r"(\S+)  refused\.", higher) != []


def test_health_survey(demo, capsys):
    runpy.run_path("examples/health_survey.py")
    counts = [float(count) for count in re.findall(r"^current +([\d.]+)", capsys.readouterr().out, re.M)]
    assert counts == pytest.approx([25_000, 15_000], abs=1800)
