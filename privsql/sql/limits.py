"""Size limits, set well above real use, that keep sqlglot and DuckDB's binder quick and alive."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from privsql.errors import ProgrammingError, QueryRefused
from privsql.trees import Expr, function_name

MAX_CHARACTERS = 200_000
MAX_TOKENS = 25_000
MAX_NESTING = 64
MAX_DEPTH = 200
MAX_EXPANDED = 200_000
"""Tree nodes, once DuckDB has written out aliases and the functions that repeat an argument."""

_OPENERS = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE}
_CLOSERS = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END}
_REPEAT_ARGUMENTS = {"nullif", "fmod", "fdiv", "split_part", "round_even", "roundbankers", "array_to_string"}

_SHORT = 1_000
"""So few tokens cannot overflow an ordinary stack."""
_STACK_BYTES = 256 << 20
_stack_size_lock = threading.Lock()

T = TypeVar("T")


def check_text(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise QueryRefused(
            f"The query is longer than the limit of {MAX_CHARACTERS:,} characters. Shorten it."
        )
    if re.search("[\0\ud800-\udfff]", text):
        raise ProgrammingError("The SQL holds a NUL or a character that is not valid Unicode.")


def check_tokens(tokens: list[Token]) -> None:
    if len(tokens) > MAX_TOKENS:
        raise QueryRefused(f"The query has more than {MAX_TOKENS:,} words and symbols. Shorten it.")
    nesting = 0
    for token in tokens:
        nesting = max(0, nesting + (token.token_type in _OPENERS) - (token.token_type in _CLOSERS))
        if nesting > MAX_NESTING:
            raise too_deep()


def with_enough_stack(tokens: list[Token], parse: Callable[[], T]) -> T:
    """The compiled parser can recurse once a token without Python's check, which would crash the process."""
    if len(tokens) <= _SHORT:
        return parse()
    with ThreadPoolExecutor(1) as pool:
        with _stack_size_lock:
            usual = threading.stack_size(_STACK_BYTES)
            try:
                outcome = pool.submit(parse)
            finally:
                threading.stack_size(usual)
        return outcome.result()


def check_tree(tree: Expr) -> None:
    order, stack = [], [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        order.append(node)
        if depth > MAX_DEPTH:
            raise too_deep()
        # Every pass treats a chain of ANDs or ORs as a list.
        stack += [
            (child, depth + (not isinstance(node, exp.Connector) or type(child) is not type(node)))
            for child in node.iter_expressions()
        ]

    # Children before parents, and from left to right, which is how aliases come into force.
    sizes: dict[int, int] = {}
    aliases: dict[tuple[int, str], int] = {}
    for node in reversed(order):
        size = 1 + _repeats(node) * sum(sizes[id(child)] for child in node.iter_expressions())
        if isinstance(node, exp.Column) and aliases and not node.table:
            size = aliases.get((id(node.parent_select), node.name.lower()), size)
        elif isinstance(node, exp.Alias):
            aliases[id(node.parent), node.alias.lower()] = size
        sizes[id(node)] = size
        if size > MAX_EXPANDED:
            raise QueryRefused(
                "The query is too large once its aliases are written out. Use a subquery for each step."
            )


def _repeats(node: Expr) -> int:
    if isinstance(node, exp.Between) or function_name(node) in _REPEAT_ARGUMENTS:
        return 2
    return 2 if isinstance(node, exp.Case) and node.this else 1


def too_deep() -> QueryRefused:
    return QueryRefused(
        f"The query is nested past the limit of {MAX_NESTING} brackets or {MAX_DEPTH} operations. Flatten it."
    )
