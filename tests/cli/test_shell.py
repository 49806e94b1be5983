import os
import pty
import re
import select
import subprocess
import sys

import pytest

from privsql.cli.repl import statements


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT 1;\nSELECT\n2", ["SELECT 1", "SELECT\n2"]),
        ("SELECT ';', \"a;\" /* ; */; -- it's done;\n;", ["SELECT ';', \"a;\" /* ; */"]),
        ("\\d t\nhelp\nSELECT\nhelp\n;\\q", ["\\d t", "help", "SELECT\nhelp", "\\q"]),
    ],
)
def test_statements(text, expected):
    assert list(statements(text)) == expected


def test_a_script_shows_margins_and_stops_at_an_error(run, policy):
    script = b"""SET epsilon = 0.5; SELECT count(*) AS n
        FROM people;
        \\format csv
        SELECT '=1+1' AS x; SHOW BUDGET; SELECT * FROM people; SELECT 'never';"""
    status, out, err = run("shell", policy, "-a", "ann", stdin=script)
    assert status == 1
    assert re.search(r"n  margin\n.*\n *\d+ +± \d+\n", out)
    assert "'=1+1" in out
    assert "ann,3.0,0.5," in out
    assert ("never" in out, "is protected" in err) == (False, True)


def test_on_a_terminal(policy):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "privsql", "shell", policy, "-a", "ann"]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    seen = b""

    def expect(*texts):
        nonlocal seen
        for text in texts:
            while text.encode() not in seen:
                assert select.select([ours], [], [], 30)[0], seen
                seen += os.read(ours, 65536)
            seen = seen.partition(text.encode())[2]

    try:
        expect("ann [ε 3 left, 3 queries]>")
        os.write(ours, b"SELECT count(*)\rFROM peo\t")
        expect("ple")
        os.write(ours, b";\r")
        expect("± ", "ann [ε 2 left, 2 queries]>")
        os.write(ours, b"\x12count\r")
        expect("FROM")
        os.write(ours, b"\r")
        expect("stored answer", "queries]>")
        os.write(ours, b"SELECT nothing;\r")
        expect("Error", "queries]>")
        os.write(ours, b"\x04")
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    (history,) = (policy.parent / "state.privsql" / "history").iterdir()
    assert "FROM people;" in history.read_text()
    assert history.stat().st_mode & 0o077 == 0
