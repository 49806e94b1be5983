import json
import sys

import pytest

import privsql
from privsql.cli.terminal import progress_bar
from tests.support import write_policy


def test_a_summary_and_a_private_page(run, policy, ask, tmp_path):
    status, out, err = run("assess", policy, "-o", "report.html")
    assert (status, "Wrote report.html" in err) == (0, True)
    assert "Re-identification: highest chance 5.0%" in out
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600
    assert "not published" in ask("FROM extract").err


def test_json_with_a_comparison(run, policy):
    status, out, _ = run("assess", policy, "extract", "--compare", "--format", "json")
    document = json.loads(out)
    _, comparison, *others = document["reports"][0]["parts"]["Choices"]
    assert [section["key"] for section in others] == ["transforms", "levels", "ranking"]
    assert (status, document["format"], len(comparison["listing"]["rows"])) == (0, 1, 10)


def test_from_python(policy):
    [report] = privsql.assessment(policy)
    assert report.sections["reidentification"].figures["highest"].value <= 1 / 20


@pytest.mark.parametrize(
    ("arguments", "expected", "message"),
    [
        (["-o", "people.csv"], 2, ".html"),
        (["-o", "nowhere/report.html"], 2, "folder"),
        (["people"], 1, "protection: anonymize"),
        (["--role", "staff"], 1, "no analyst has the role `staff`"),
    ],
)
def test_mistakes(run, policy, arguments, expected, message):
    status, out, err = run("assess", policy, *arguments)
    assert (status, out, message in err) == (expected, "", True)


def test_nothing_to_assess(run, policy, tmp_path):
    status, _, err = run("assess", write_policy(tmp_path, "t: {file: people.csv, protection: public}"))
    assert (status, "nothing to assess" in err) == (0, True)


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(capsys, monkeypatch, terminal):
    monkeypatch.setattr("privsql.cli.terminal._QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress_bar() as progress:
        progress("a\ntable", 0.5)
    assert capsys.readouterr().err == terminal * f"\r\x1b[K{'━' * 12}{'·' * 12}  50%  a\\ntable\r\x1b[K"
