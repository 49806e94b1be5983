"""The private engine's part of a query, as relational operators.

Every column has an id that is unique in the whole query, so operators need no aliases, and a correlated
subquery simply uses ids that it does not make.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from privsql.trees import Expr

JoinKind = Literal["inner", "left", "semi", "anti"]


@dataclass(frozen=True, eq=False)
class Source:
    """A table of the policy, by name, or a public query that becomes an input."""

    origin: str | exp.Query
    columns: Mapping[str, str]
    """The origin's name for each id."""
    protected: bool = False


@dataclass(frozen=True, eq=False)
class Filter:
    child: Node
    conditions: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Join:
    kind: JoinKind
    left: Node
    right: Node
    conditions: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Extend:
    child: Node
    columns: Mapping[str, Expr]


@dataclass(frozen=True, eq=False)
class Group:
    child: Node
    keys: tuple[str, ...]
    columns: Mapping[str, Expr]


@dataclass(frozen=True, eq=False)
class Window:
    child: Node
    columns: Mapping[str, Expr]
    person: tuple[str, ...]
    """Empty in a subquery whose rows are all one person's."""
    ordinal: str
    """A tie-breaker that `columns` may use: each row's rank among its person's, by every column read later."""


@dataclass(frozen=True, eq=False)
class Apply:
    """Adds a subquery's result as the column `id`: `operand IN (value)`, else `value`, else EXISTS."""

    child: Node
    id: str
    subquery: Node
    value: str | None = None
    operand: str | None = None


@dataclass(frozen=True, eq=False)
class Union:
    branches: tuple[tuple[Node, tuple[str, ...]], ...]
    ids: tuple[str, ...]


Node = Source | Filter | Join | Extend | Group | Window | Apply | Union


def ids_in(*expressions: Expr) -> set[str]:
    """The columns that resolved expressions read, leaving out any subqueries still in them."""
    return {
        node.name
        for expression in expressions
        for node in expression.walk(prune=lambda n: isinstance(n, exp.Query))
        if isinstance(node, exp.Column)
    }


def outputs(node: Node) -> set[str]:
    match node:
        case Source():
            return set(node.columns)
        case Filter():
            return outputs(node.child)
        case Join():
            return outputs(node.left) | (outputs(node.right) if node.kind in ("inner", "left") else set())
        case Extend() | Window():
            return outputs(node.child) | set(node.columns)
        case Group():
            return {*node.keys, *node.columns}
        case Apply():
            return outputs(node.child) | {node.id}
        case Union():
            return set(node.ids)


def free_ids(node: Node) -> set[str]:
    """The columns that must come from an enclosing query."""
    match node:
        case Source():
            return set()
        case Filter():
            return _unmet(ids_in(*node.conditions), node.child)
        case Join():
            return _unmet(ids_in(*node.conditions), node.left, node.right)
        case Extend():
            return _unmet(ids_in(*node.columns.values()), node.child)
        case Window():
            return _unmet(ids_in(*node.columns.values()) - {node.ordinal}, node.child)
        case Group():
            return _unmet({*node.keys, *ids_in(*node.columns.values())}, node.child)
        case Apply():
            return _unmet(reads(node), node.child)
        case Union():
            return set().union(*(_unmet(ids, branch) for branch, ids in node.branches))


def reads(node: Apply) -> set[str]:
    """What an Apply needs of its child."""
    return _unmet(filter(None, [node.value]), node.subquery) | set(filter(None, [node.operand]))


def _unmet(used: Iterable[str], *children: Node) -> set[str]:
    return set(used).difference(*map(outputs, children)).union(*map(free_ids, children))
