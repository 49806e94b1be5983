import re
import shlex

import pytest


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_tour(out):
    assert len(re.findall(r"^[A-Z][a-z ]+ +\d+ +± \d+ +[\d.]+ +± [\d.]+$", out, re.M)) >= 8
    assert out.count("so it was free") == 1
    assert re.findall(r"This cost epsilon 1. Left: epsilon (\d)", out) == ["2", "1", "0"]
    listing, overspending = re.findall("^Refused: .*", out, re.M)
    assert "SELECT" in listing
    assert "0 of 3 left" in overspending
    assert re.search(r"^ +\d+ +\d+ +\d+ +\d+  (fe)?male ", out, re.M)


def test_the_demo_leads_on_and_runs_again_without_touching_anything(run, tmp_path):
    folder = tmp_path / "my [demo]"
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    status, out, err = run("demo", folder)
    assert (status, err) == (0, "")
    check_tour(out)

    suggested = re.findall(r"^\S*privsql ((?:query|budget) .*)", out, re.M)
    assert [run(*shlex.split(command)).status for command in suggested] == [0, 0, 0]

    with (folder / "clinic.yaml").open("a") as policy:
        policy.write("# my edit\n")
    before = contents(folder)
    status, out, _ = run("demo", folder)
    assert status == 0
    check_tour(out)
    assert contents(folder) == before
    assert before[folder / "notes.txt"] == b"mine"


@pytest.mark.parametrize("name", ["clinic.yaml", "patients.csv", "clinic.privsql/ledger.sqlite"])
def test_the_demo_leaves_a_user_s_files_alone(run, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    status, out, err = run("demo", ".")
    assert (status, out) == (1, "")
    assert "Name another folder" in err
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_folder_that_cannot_be_made(run, tmp_path):
    (tmp_path / "file").write_text("mine")
    assert run("demo", "file").status == 2
    status, _, err = run("demo", "file/below")
    assert status == 1
    assert "Name another folder" in err
