"""Text to one statement, within limits that keep the parser quick and alive."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from privsql.errors import ProgrammingError, QueryRefused
from privsql.sql import limits, postgres
from privsql.sql.dialects import one_spelling
from privsql.sql.parameters import bind_parameters

Dialect = Literal["duckdb", "postgres"]

_INTERVAL = (TokenType.INTERVAL, TokenType.STRING)
_QUERY_WORDS = {"SELECT", "WITH", "FROM", "VALUES", "("}
_ONLY_QUERIES = "privsql only reads: send a SELECT, or SET, SHOW, DESCRIBE or EXPLAIN."

# sqlglot logs the text of each statement that it has no grammar for.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Query:
    tree: exp.Query


@dataclass(frozen=True)
class Explain:
    tree: exp.Query


@dataclass(frozen=True)
class Describe:
    subject: exp.Query | str


@dataclass(frozen=True)
class Set:
    name: str
    value: str | None
    """None restores the default."""


@dataclass(frozen=True)
class Show:
    name: str


Statement = Query | Explain | Describe | Set | Show


def parse(text: str, parameters: Sequence[object] = (), dialect: Dialect = "duckdb") -> Statement:
    """The one statement in `text`, with the parameters in place. PostgreSQL's goes on to `from_postgres`."""
    with sqlglot_errors():
        return _statement(text, parameters, dialect)


def from_postgres(
    tree: exp.Query, schemas: Mapping[str, Mapping[str, str]]
) -> tuple[exp.Query, list[postgres.Output]]:
    """The same query in DuckDB's dialect, and the columns that PostgreSQL would give it."""
    with sqlglot_errors():
        text, outputs = postgres.translate(tree, schemas)
        return _query(text, _tokens(text, "duckdb"), (), "duckdb"), outputs


@contextmanager
def sqlglot_errors() -> Iterator[None]:
    """sqlglot's ways of failing on odd SQL, as errors that an analyst can act on."""
    try:
        yield
    except sqlglot.errors.ParseError as error:
        raise ProgrammingError(_syntax_message(error)) from None
    except sqlglot.errors.SqlglotError:
        raise ProgrammingError("The SQL is malformed: look for an unclosed quote or comment.") from None
    except RecursionError:
        raise limits.too_deep() from None
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError):
        # sqlglot builds some calls without checking their arguments.
        raise ProgrammingError("The SQL is malformed: check each function's arguments.") from None


def _statement(text: str, parameters: Sequence[object], dialect: Dialect) -> Statement:
    tokens = _tokens(text, dialect)
    word = text[tokens[0].start : tokens[0].end + 1].upper()
    if tokens[0].token_type is TokenType.COMMAND or word == "SHOW":
        # The tokenizer may hand over all that follows such a word as one string.
        word = tokens[0].text.upper()
        whole = len(tokens) == 2 and tokens[1].token_type is TokenType.STRING
        rest = tokens[1].text if whole else text[tokens[0].end + 1 :]
    else:
        rest = text[tokens[0].end + 1 :]

    if word in _QUERY_WORDS:
        return Query(_query(text, tokens, parameters, dialect))
    if word not in {"EXPLAIN", "DESCRIBE", "DESC", "SET", "RESET", "SHOW"}:
        raise QueryRefused(f"{word[:30]} is not a statement that can run here. {_ONLY_QUERIES}")
    if len(tokens) == 1:
        raise ProgrammingError(f"{word} needs something after it.")
    tokens = _tokens(rest, dialect)
    is_query = rest[tokens[0].start : tokens[0].end + 1].upper() in _QUERY_WORDS
    if word == "EXPLAIN":
        if not is_query:
            raise QueryRefused(
                "EXPLAIN takes a query and no options, since it runs nothing: EXPLAIN SELECT ..."
            )
        return Explain(_query(rest, tokens, parameters, dialect))
    if word.startswith("DESC") and is_query:
        return Describe(_query(rest, tokens, parameters, dialect))
    return _command(word, tokens, parameters)


def _command(word: str, tokens: list[Token], parameters: Sequence[object]) -> Statement:
    words = [token.text for token in tokens]
    if word == "SET" and words[-1] == "?" and len(parameters) == 1:
        words[-1] = str(parameters[0])
    elif parameters:
        raise ProgrammingError(f"{word} takes no parameters here.")
    if word == "SHOW":
        return Show(" ".join(words).lower())
    if word == "RESET":
        return Set(" ".join(words).lower(), None)
    if word == "SET":
        words = words[1:] if words[0].upper() == "SESSION" else words
        if len(words) < 3 or words[1].upper() not in {"=", "TO"}:
            raise ProgrammingError("A setting is written like this: SET epsilon = 0.1")
        value = "".join(words[2:]) if words[2] in "+-." else " ".join(words[2:])
        return Set(words[0].lower(), None if value.upper() == "DEFAULT" else value)
    if words[:-1] not in ([], ["main", "."], ["public", "."]):
        raise ProgrammingError("DESCRIBE takes one table's name, or a query.")
    return Describe(words[-1])


def _tokens(text: str, dialect: Dialect) -> list[Token]:
    limits.check_text(text)
    tokens = sqlglot.tokenize(text, dialect)
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise ProgrammingError("The statement is empty.")
    if any(token.token_type is TokenType.SEMICOLON for token in tokens):
        raise ProgrammingError("There are several statements here. Send them one at a time.")
    limits.check_tokens(tokens)
    return tokens


def _query(text: str, tokens: list[Token], parameters: Sequence[object], dialect: Dialect) -> exp.Query:
    if (respelt := _respell(text, tokens, dialect)) != text:
        text, tokens = respelt, sqlglot.tokenize(respelt, dialect)
        tokens = [token for token in tokens if token.token_type is not TokenType.SEMICOLON]
    if dialect == "postgres":
        tokens = postgres.plain_tokens(tokens)
    for token in tokens:
        # sqlglot lets a comment set a node's `meta`, where privsql keeps marks of its own.
        token.comments = []

    def read() -> exp.Query:
        # Some inputs make the parser backtrack exponentially; a cap on the nodes it builds stops that.
        parser = sqlglot.Dialect.get_or_raise(dialect).parser(max_nodes=2000 + 10 * len(tokens))
        tree = parser.parse(tokens, text)[0]
        if isinstance(tree, exp.Values):
            tree = exp.select("*").from_(tree)
        if not isinstance(tree, exp.Query):
            raise QueryRefused(f"This is not a query. {_ONLY_QUERIES}")
        limits.check_tree(tree)
        if dialect == "postgres":
            postgres.name_items(tree, text)
        bind_parameters(tree, parameters)
        return tree if dialect == "postgres" else one_spelling(tree)

    return limits.with_enough_stack(tokens, read)


def _respell(text: str, tokens: list[Token], dialect: Dialect) -> str:
    """Writes differently the two things that a tree would lose."""
    pieces, done, marks = [], 0, 0
    for before, token in pairwise(tokens):
        if dialect == "duckdb" and token.text in ("?", "?::") and text[token.start] == "?":
            # The order of the question marks.
            marks += 1
            pieces += [text[done : token.start], f" ${marks} "]
            done = token.start + 1
        elif (before.token_type, token.token_type) == _INTERVAL and not re.fullmatch(r"[-\d. ]+", token.text):
            # An interval's text, of which sqlglot reads only one number, and only the units that it knows.
            pieces += [text[done : before.start], f"CAST({text[token.start : token.end + 1]} AS INTERVAL)"]
            done = token.end + 1
    return "".join([*pieces, text[done:]])


def _syntax_message(error: sqlglot.errors.ParseError) -> str:
    first = error.errors[0] if error.errors else {}
    if "Maximum number of AST nodes" in str(error):
        return "The query is too tangled to parse. Give each JOIN its own ON or USING."
    if not first.get("line"):
        return "The SQL is malformed."
    near = f"{first['start_context'][-30:]}{first['highlight']}{first['end_context'][:15]}".strip()
    return f"Syntax error at line {first['line']}, column {first['col']}, near: {near[:100]}"
