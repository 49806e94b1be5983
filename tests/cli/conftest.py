import io
import signal
import sys
from typing import NamedTuple

import pytest

from privsql.cli import main
from tests.support import write_policy


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs `privsql` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["privsql", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    handler, hook = signal.getsignal(signal.SIGINT), sys.excepthook
    yield run
    signal.signal(signal.SIGINT, handler)
    sys.excepthook = hook


@pytest.fixture
def policy(tmp_path):
    """600 people, as a noised table and as a view that is not published yet."""
    rows = (f"{n},{20 + n % 50},{'abc'[n % 3]}\n" for n in range(600))
    (tmp_path / "people.csv").write_text("id,age,team\n" + "".join(rows))
    tables = """
        people: {file: people.csv, protection: noise, unit: id,
                 columns: {team: {values: [a, b, c]}, age: {bounds: [0, 100]}}},
        extract: {file: people.csv, protection: anonymize, unit: id, k: 20,
                  columns: {age: {kind: quasi}, team: {kind: sensitive}}}"""
    analysts = "ann: {budget: {epsilon: 3}, epsilon: 1}, bea: {budget: {epsilon: 10}}"
    return write_policy(tmp_path, tables, analysts, extra="budget: {epsilon: 12}")


@pytest.fixture
def ask(run, policy):
    return lambda *arguments, **options: run("query", policy, "--analyst", "ann", *arguments, **options)
