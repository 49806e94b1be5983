"""Drops a join from a table to its parent where it can change nothing.

The policy's keys are verified: each row has exactly one parent, which is the same person's. BI tools add such joins
whether or not the query reads the parent.
"""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from privsql.engines.protocol import PERSON
from privsql.plan.context import Context
from privsql.plan.relations import Extend, Filter, Join, Node, Source, ids_in
from privsql.trees import Expr, column


def drop_needless_join(context: Context, node: Node, needed: set[str]) -> Node:
    """`node`, of which only the `needed` columns are read. It looks at a join of two tables alone."""
    match node:
        case Extend():
            child = drop_needless_join(context, node.child, needed | ids_in(*node.columns.values()))
            return replace(node, child=child)
        case Filter(Join("inner", Source() as left, Source() as right, on), where):
            for rows, parent in ((left, right), (right, left)):
                links = set(_links(context, rows, parent))
                conditions = [(_pair(c), c) for c in (*on, *where)]
                rest = tuple(c for pair, c in conditions if pair not in links)
                person = _id(parent, PERSON)
                unread = not (needed - {person} | ids_in(*rest)) & parent.columns.keys()
                if links and unread and links <= {pair for pair, _ in conditions}:
                    return Extend(Filter(rows, rest) if rest else rows, {person: column(_id(rows, PERSON))})
        case Filter():
            return replace(
                node, child=drop_needless_join(context, node.child, needed | ids_in(*node.conditions))
            )
    return node


def _links(context: Context, rows: Source, parent: Source) -> Iterator[frozenset[str]]:
    """The pairs of columns that are equal between each row and its parent; none if `parent` is not that."""
    if (
        isinstance(rows.origin, str)
        and rows.protected
        and context.policy.parent(rows.origin) == parent.origin
    ):
        tables = context.policy.tables
        # A release takes the least group size of every table that it reads.
        if tables[str(parent.origin)].min_group_size > tables[rows.origin].min_group_size:
            return
        for own, theirs in zip(
            (PERSON, *tables[rows.origin].unit_columns),
            (PERSON, *tables[str(parent.origin)].key),
            strict=True,
        ):
            yield frozenset({_id(rows, own), _id(parent, theirs)})


def _id(source: Source, name: str) -> str:
    """Empty for a hidden column, which no condition can then match."""
    return next((id_ for id_, column in source.columns.items() if column == name), "")


def _pair(condition: Expr) -> frozenset[str]:
    between = isinstance(condition, exp.Between) and condition.args["low"] == condition.args["high"]
    if (between or isinstance(condition, exp.EQ)) and all(
        isinstance(side, exp.Column) for side in condition.iter_expressions()
    ):
        return frozenset(ids_in(condition))
    return frozenset()
