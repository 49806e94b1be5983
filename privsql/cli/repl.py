"""The shell's loop: reads statements, and shows their answers."""

import hashlib
import re
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from sqlglot import exp

from privsql.cli.answer import answer
from privsql.cli.options import Format
from privsql.cli.terminal import complain, printable, say
from privsql.dbapi import Connection, connect
from privsql.engines.templates import quote
from privsql.errors import Error, ProgrammingError
from privsql.policy import load_policy

_HELP = """\
End each statement with ; and press Enter. Tab completes, the arrow keys and Ctrl-R recall, and Ctrl-D leaves.
  SHOW TABLES;  DESCRIBE t;   what you may use (also \\d and \\d t)
  EXPLAIN SELECT ...;         what a query would cost, free
  SET epsilon = 0.1;          what each query costs: less buys more queries, with more noise
  SHOW BUDGET;                what is left
  \\format table|csv|json      how rows are shown"""
_WORDS = """SELECT FROM WHERE GROUP BY HAVING ORDER LIMIT JOIN LEFT USING DISTINCT FILTER BETWEEN CASE WHEN THEN ELSE
    END WITH EXPLAIN DESCRIBE SHOW TABLES BUDGET LEAKAGE SET RESET epsilon delta mechanism reuse guarantee
    count sum avg median min max stddev variance corr quantile_cont margin date_trunc"""
_COMMAND = re.compile(r"\s*(\\[^\n]*|(?i:help|quit|exit)[ \t]*;?)[ \t]*(\n|\Z)")


def run_shell(policy: str, analyst: str, format_: Format) -> None:
    typed = sys.stdin.isatty()
    with connect(policy, analyst) as connection:
        if typed:
            say("Type help for help. Each figure comes with its 95% margin.", "dim")
            entries = _typed(connection, analyst, load_policy(policy).state)
        else:
            entries = iter([sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")])
        for entry in entries:
            try:
                for statement in statements(entry):
                    if statement.lower() in ("\\q", "quit", "exit"):
                        return
                    format_ = _run(connection, statement, format_)
            except Error as error:
                if not typed:
                    raise
                complain(str(error))


def statements(text: str) -> Iterator[str]:
    """Split at each semicolon that is outside quotes and comments. The shell's own commands end with their line."""
    while text:
        if command := _COMMAND.match(text):
            end, statement = command.end(), command[1]
        else:
            ends = (found.end() for found in re.finditer(";", text))
            end = next((n for n in ends if _is_complete(text[:n])), len(text))
            statement = text[:end]
        if _has_words(statement):
            yield statement.strip().removesuffix(";").rstrip()
        text = text[end:]


def _is_complete(text: str) -> bool:
    # SQLite's scanner quotes and comments as DuckDB's does. It takes no NUL or half character.
    return sqlite3.complete_statement(printable(text, keep="\n\r\t"))


def _has_words(text: str) -> bool:
    return bool(re.sub(r"--[^\n]*|/\*.*?\*/|[\s;]", "", text, flags=re.S))


def _run(connection: Connection, statement: str, format_: Format) -> Format:
    """Gives the format from now on."""
    match statement.split(maxsplit=1):
        case [word] if word.lower() in ("help", "\\?", "\\h"):
            say(_HELP, wrap=False)
            return format_
        case ["\\format", name] if name in Format.__members__:
            return Format(name)
        case ["\\d" | "\\dt", *table]:
            statement = f"DESCRIBE {table[0]}" if table else "SHOW TABLES"
        case [word, *_] if word.startswith("\\"):
            raise ProgrammingError(
                f"The shell has no command {statement[:40]}. Type help to see those it has."
            )
    answer(connection, statement, format_, lambda notice: say(notice, "dim"), in_shell=True)
    return format_


def _typed(connection: Connection, analyst: str, state: Path) -> Iterator[str]:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def _(event: KeyPressEvent) -> None:
        text = event.current_buffer.text
        if _is_complete(text) or _COMMAND.fullmatch(text) or not text.strip():
            event.current_buffer.validate_and_handle()
        else:
            event.current_buffer.insert_text("\n")

    session: PromptSession[str] = PromptSession(
        history=_history(state, analyst),
        completer=WordCompleter(
            _vocabulary(connection), ignore_case=True, pattern=re.compile(r'("[^"]*|\w+)')
        ),
        complete_while_typing=False,
        key_bindings=keys,
        multiline=True,
        prompt_continuation=lambda width, *_: "...> ".rjust(width),
    )
    while True:
        try:
            yield session.prompt(_prompt(connection), handle_sigint=False)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _prompt(connection: Connection) -> str:
    (budget,) = connection.execute("SHOW BUDGET").arrow().to_pylist()
    left = f"ε {budget['epsilon_left']:.4g} left, {budget['queries_left']:,} queries"
    return f"{printable(budget['analyst'])} [{left}]> "


def _history(state: Path, analyst: str) -> FileHistory:
    """In the state folder, since a query may name a person."""
    folder = state / "history"
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / f"{hashlib.sha256(analyst.encode()).hexdigest()[:16]}.v1"
    path.touch(mode=0o600)
    return FileHistory(path)


def _vocabulary(connection: Connection) -> list[str]:
    """This analyst's tables and columns, and SQL's usual words."""
    names: list[str] = []
    for table, *_ in connection.execute("SHOW TABLES").fetchall():
        described = connection.execute(f"DESCRIBE {quote(str(table))}")
        names += [table, *(column for column, *_ in described.fetchall())]
    spelt = (exp.to_identifier(name).sql("duckdb") for name in names if name.isprintable())
    return list(dict.fromkeys([*spelt, *_WORDS.split()]))
