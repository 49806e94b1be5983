"""Text to one statement, within limits that keep the parser quick and alive."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from privsql.errors import ProgrammingError, QueryRefused
from privsql.sql.dialects import as_duckdb
from privsql.sql.parameters import bind_parameters
from privsql.sql.trees import Expr

Dialect = Literal["duckdb", "postgres"]

MAX_CHARACTERS = 200_000
MAX_TOKENS = 25_000
MAX_NESTING = 64
MAX_DEPTH = 200

_OPENERS = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE}
_CLOSERS = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END}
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
    """The one statement in `text`. Its tree is in DuckDB's dialect, with the parameters in place."""
    with sqlglot_errors():
        return _statement(text, parameters, dialect)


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
        raise _too_deep() from None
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
    if len(text) > MAX_CHARACTERS:
        raise QueryRefused(
            f"The query is longer than the limit of {MAX_CHARACTERS:,} characters. Shorten it."
        )
    if re.search("[\0\ud800-\udfff]", text):
        raise ProgrammingError("The SQL holds a NUL or a character that is not valid Unicode.")
    tokens = sqlglot.tokenize(text, dialect)
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise ProgrammingError("The statement is empty.")
    if len(tokens) > MAX_TOKENS:
        raise QueryRefused(f"The query has more than {MAX_TOKENS:,} words and symbols. Shorten it.")
    nesting = 0
    for token in tokens:
        if token.token_type is TokenType.SEMICOLON:
            raise ProgrammingError("There are several statements here. Send them one at a time.")
        nesting = max(0, nesting + (token.token_type in _OPENERS) - (token.token_type in _CLOSERS))
        if nesting > MAX_NESTING:
            raise _too_deep()
    return tokens


def _query(text: str, tokens: list[Token], parameters: Sequence[object], dialect: Dialect) -> exp.Query:
    # A tree does not keep the order of its question marks, so they are numbered in the text.
    marks = [t.start for t in tokens if t.text in ("?", "?::") and text[t.start] == "?"]
    if marks and dialect == "duckdb":
        pieces = [text[a + 1 : b] for a, b in zip([-1, *marks], [*marks, len(text)], strict=True)]
        text = pieces[0] + "".join(f" ${n} {piece}" for n, piece in enumerate(pieces[1:], 1))
        tokens = _tokens(text, dialect)
    # Some inputs make the parser backtrack exponentially; a cap on the nodes it builds stops that.
    parser = sqlglot.Dialect.get_or_raise(dialect).parser(max_nodes=2000 + 10 * len(tokens))
    tree = parser.parse(tokens, text)[0]
    if isinstance(tree, exp.Values):
        tree = exp.select("*").from_(tree)
    if not isinstance(tree, exp.Query):
        raise QueryRefused(f"This is not a query. {_ONLY_QUERIES}")
    _check_depth(tree)
    bind_parameters(tree, parameters)
    return as_duckdb(tree, dialect)


def _check_depth(tree: Expr) -> None:
    stack = [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise _too_deep()
        # Every pass treats a chain of ANDs or ORs as a list.
        stack += [
            (child, depth + (not isinstance(node, exp.Connector) or type(child) is not type(node)))
            for child in node.iter_expressions()
        ]


def _too_deep() -> QueryRefused:
    return QueryRefused(
        f"The query is nested past the limit of {MAX_NESTING} brackets or {MAX_DEPTH} operations. Flatten it."
    )


def _syntax_message(error: sqlglot.errors.ParseError) -> str:
    first = error.errors[0] if error.errors else {}
    if "Maximum number of AST nodes" in str(error):
        return "The query is too tangled to parse. Give each JOIN its own ON or USING."
    if not first.get("line"):
        return "The SQL is malformed."
    near = f"{first['start_context'][-30:]}{first['highlight']}{first['end_context'][:15]}".strip()
    return f"Syntax error at line {first['line']}, column {first['col']}, near: {near[:100]}"
