"""What the names in one SELECT mean, and the rows that it has computed so far."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from privsql.errors import ProgrammingError, QueryRefused
from privsql.plan.context import ColumnFacts, Context, show
from privsql.plan.guard import finite, guard, guard_condition
from privsql.plan.ownership import Relation, Rows
from privsql.plan.relations import Extend, Filter, Node, ids_in
from privsql.sql.types import FLOATS
from privsql.trees import Expr, bare, clause, column, named, operand, own_nodes, rewrite, terms

PlanQuery = Callable[[Context, Expr, "Scope | PublicScope | None"], "exp.Query | Relation"]
"""Plans a query under an enclosing one. The result is a public query, or an owned relation."""

_OPERATORS = (
    exp.Binary,
    exp.Unary,
    exp.Between,
    exp.In,
    exp.Interval,
    exp.AtTimeZone,
    exp.Bracket,
    exp.Any,
    exp.All,
)


@dataclass(frozen=True)
class Name:
    table: str
    column: str
    id: str
    qualified_only: bool = False
    """True of the right-hand copy of a USING column."""


class PublicScope:
    """An enclosing query that runs in the public database, and so can be asked what its names mean."""

    def __init__(self, context: Context, query: exp.Select | None, parent: PublicScope | None) -> None:
        self.context, self.parent = context, parent
        self.rows = None
        if query is not None and query.args.get("from_"):
            joins = [join.copy() for join in query.args.get("joins") or []]
            self.rows = exp.Select(from_=query.args["from_"].copy(), joins=joins)
            self.conditions = [
                c.copy() for c in terms(clause(query, "where")) if not context.reads_protected(c)
            ]

    def find(self, name: exp.Column) -> Expr | None:
        try:
            ((_, type_),) = (
                self.context.describe(self.rows.select(name.copy())) if self.rows else [(None, None)]
            )
        except ProgrammingError:
            type_ = None
        if type_ is None:
            return self.parent.find(name) if self.parent else None
        return column(self.context.new_id(name.name, ColumnFacts(type_)))

    def values_of(self, expressions: Sequence[Expr]) -> exp.Select | None:
        """A query for what these expressions can be on the rows that pass this query's public conditions."""
        if self.rows is None:
            return None
        query = self.rows.select(*(named(e.copy(), f"k{n}") for n, e in enumerate(expressions)))
        query = query.where(*self.conditions) if self.conditions else query
        return query if self.context.binds(query) else None


class Scope:
    rows: Rows
    """Set once FROM and WHERE are planned."""

    def __init__(self, context: Context, parent: Scope | PublicScope | None, plan: PlanQuery) -> None:
        self.context, self.parent, self.plan = context, parent, plan
        self.names: list[Name] = []
        self.aliases: dict[str, Expr] = {}
        self.pinned = False
        """Whether this is a subquery whose rows all belong to the person of the enclosing row."""
        self.single = False
        """Whether a pinned subquery has at most one row."""
        self.tied: set[str] = set()
        """The columns that a pinned subquery equates with the enclosing row's."""
        self.spine: Node | None = None
        """The public side of `public LEFT JOIN owned`, while `rows` holds the matched rows alone."""
        self.unmatched_nulls: set[str] = set()
        """The columns that are NULL in the rows that this leaves out."""
        self.prepares = self.in_ratio = False
        """See `Release`."""
        self._lowered: dict[Expr, str] = {}

    def own_column(self, name: exp.Column) -> Expr | None:
        table, wanted = name.table.lower(), name.name.lower()
        for entry in self.names:
            if entry.column.lower() == wanted and (
                entry.table == table if table else not entry.qualified_only
            ):
                return column(entry.id)
        return None

    def find(self, name: exp.Column) -> Expr | None:
        """For a subquery's sake: the column of this or an enclosing query."""
        return self.own_column(name) or (self.parent.find(name) if self.parent else None)

    def resolve(self, expression: Expr, prefer_alias: Callable[[Expr], bool] = lambda _: False) -> Expr:
        """A copy with ids for names and with no needless brackets. Subqueries are left as they are."""

        def meaning(node: Expr) -> Expr | None:
            method = isinstance(node, exp.Dot) and isinstance(node.this, exp.Identifier)
            if method or isinstance(node, exp.Columns | exp.PositionalColumn):
                raise _not_a_column(node)
            if not isinstance(node, exp.Column):
                return None
            alias = None if node.table else self.aliases.get(node.name.lower())
            found = None if node.db or (alias and prefer_alias(node)) else self.own_column(node)
            if found is None and alias is not None:
                self.context.spend(sum(1 for _ in alias.walk()))
                return operand(alias.copy())
            found = found or (self.parent.find(node) if self.parent and not node.db else None)
            if found is None:
                raise _not_a_column(node)
            return found

        resolved = exp.Paren(this=rewrite(expression, meaning))
        for node in list(own_nodes(resolved.this)):
            if isinstance(node, exp.Paren) and not isinstance(node.parent, exp.Interval | exp.Any | exp.All):
                needed = isinstance(node.parent, _OPERATORS) and not isinstance(node.parent, exp.Paren)
                if not needed or not isinstance(bare(node), _OPERATORS):
                    node.replace(node.this)
        result: Expr = resolved.this.pop()
        return result

    def lower(self, expression: Expr) -> str:
        """The id of a column that holds a resolved expression without subqueries, guarded."""
        expression = bare(expression)
        if expression not in self._lowered:
            value = guard(self.context, expression)
            if isinstance(value.node, exp.Column):
                return value.node.name
            self._lowered[expression] = self.define(
                finite(value.node) if value.type in FLOATS else value.node, value.facts
            )
        return self._lowered[expression]

    def define(self, total: Expr, facts: ColumnFacts) -> str:
        """Add a column for an expression that cannot fail."""
        id_ = self.context.new_id("e", facts)
        node, read = self.rows.node, ids_in(total)
        if isinstance(node, Extend) and not read & node.columns.keys():
            node = Extend(node.child, {**node.columns, id_: total})
        else:
            node = Extend(node, {id_: total})
        per_person = self.rows.per_person | ({id_} if read <= self.rows.per_person else set())
        self.rows = replace(self.rows, node=node, per_person=per_person)
        return id_

    def keep_if(self, conditions: Iterable[Expr]) -> None:
        if guarded := [term for condition in conditions for term in guard_condition(self.context, condition)]:
            self.advance(Filter(self.rows.node, tuple(guarded)))
            self.rows = self.rows.where(guarded)

    def advance(self, node: Node) -> None:
        self.rows = replace(self.rows, node=node)

    def regroup(self, rows: Rows) -> None:
        """Go on from rows in which the columns computed so far are gone."""
        self.rows, self._lowered = rows, {}

    @property
    def person(self) -> tuple[str, ...]:
        """What to add to each GROUP BY and PARTITION BY, so that a wrong proof cannot mix two people."""
        return () if self.pinned or self.rows.person is None else (self.rows.person,)


def _not_a_column(node: Expr) -> QueryRefused:
    return QueryRefused(
        f"{show(node)[:80]} is not a plain column of the tables in this FROM clause, so there is no telling whose "
        "data it reads. Name each column, call functions as f(x), and join what a subquery needs."
    )


def in_order(expressions: Iterable[Expr]) -> list[Expr]:
    """Without repeats, and in an order that does not depend on how the query was written."""
    return sorted(dict.fromkeys(map(bare, expressions)), key=show)


def plain_ids(expressions: Iterable[Expr]) -> list[str]:
    return [expression.name for expression in expressions if isinstance(expression, exp.Column)]
