"""Relational operators to SQL, keeping only the columns that are read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from privsql.plan.context import Context
from privsql.plan.guard import finite, tie_breakers
from privsql.plan.relations import (
    Apply,
    Extend,
    Filter,
    Group,
    Join,
    Node,
    Source,
    Union,
    Window,
    ids_in,
    outputs,
    reads,
)
from privsql.sql.types import FLOATS
from privsql.trees import Expr, all_of, as_source, call, cast, column, named, select, table, union_all


@dataclass(frozen=True)
class Renderer:
    context: Context
    as_input: Callable[[exp.Select], Expr] = as_source
    """Gives the table that stands for a public query. By default the query is written in place."""

    def select(self, node: Node, items: Sequence[Expr]) -> exp.Select:
        """`items`, computed over the rows of `node`."""
        query = self._rows(node, ids_in(*items))
        query.set("expressions", [item.copy() for item in items] or [exp.true()])
        return query

    def _rows(self, node: Node, needed: set[str]) -> exp.Select:
        """A query with its FROM and WHERE clauses filled in, in which the `needed` columns can be named."""
        match node:
            case Filter():
                query = self._rows(node.child, needed | ids_in(*node.conditions))
                earlier = [query.args["where"].this] if query.args.get("where") else []
                query.set("where", exp.Where(this=all_of([*earlier, *(c.copy() for c in node.conditions)])))
                return query
            case Join():
                needed = needed | ids_in(*node.conditions)
                flat = not isinstance(node.left, Filter)
                query = self._rows(node.left, needed) if flat else select([], self._table(node.left, needed))
                join = exp.Join(this=as_source(self._table(node.right, needed)))
                join.set("on", all_of(c.copy() for c in node.conditions))
                join.set("side" if node.kind == "left" else "kind", node.kind.upper())
                query.append("joins", join)
                return query
            case Extend() | Window() if not needed & node.columns.keys():
                return select([], self._table(node.child, needed))
        return select([], self._table(node, needed))

    def _table(self, node: Node, needed: set[str]) -> exp.Query:
        """A whole query that gives those of the `needed` columns that `node` has."""
        ids = _in_order(needed & outputs(node))
        match node:
            case Source():
                return self._source(node, ids)
            case Extend() if needed & node.columns.keys():
                return self.select(node.child, _computed(node, ids))
            case Window() if needed & node.columns.keys():
                return self._window(node, _computed(node, ids))
            case Extend() | Window():
                return self._table(node.child, needed)
            case Group():
                items = _computed(node, ids)
                query = self._rows(node.child, ids_in(*items) | set(node.keys))
                query.set("expressions", items or [call("count_star")])
                if node.keys:
                    query.set("group", exp.Group(expressions=[column(key) for key in node.keys]))
                return query
            case Apply():
                query = self._rows(node.child, needed | reads(node))
                items = [named(self._subquery(node), id_) if id_ == node.id else column(id_) for id_ in ids]
                query.set("expressions", items or [exp.true()])
                return query
            case Union():
                places = [node.ids.index(id_) for id_ in ids]
                return union_all(
                    self.select(branch, [named(column(own[n]), node.ids[n]) for n in places])
                    for branch, own in node.branches
                )
        return self.select(node, [column(id_) for id_ in ids])

    def _source(self, node: Source, ids: list[str]) -> exp.Select:
        values: list[Expr] = [column(node.columns[id_]) for id_ in ids]
        if isinstance(node.origin, str):
            origin: Expr = table(node.origin)
        else:
            origin = self.as_input(
                select((named(v, f"c{n}") for n, v in enumerate(values)), node.origin.copy())
            )
            # An input travels as Arrow, which does not keep every type.
            values = [cast(column(f"c{n}"), self.context.type_of(id_)) for n, id_ in enumerate(ids)]
        pairs = zip(ids, values, strict=True)
        return select(
            (named(finite(v) if self.context.type_of(i) in FLOATS else v, i) for i, v in pairs), origin
        )

    def _window(self, node: Window, items: list[Expr]) -> exp.Select:
        read = ids_in(*items)
        if node.ordinal not in read:
            return self.select(node.child, items)
        ids = _in_order(read & outputs(node.child))
        order = [exp.Ordered(this=key) for id_ in ids for key in tie_breakers(self.context, id_)]
        rank = exp.Window(
            this=call("row_number"),
            partition_by=[column(id_) for id_ in node.person],
            order=exp.Order(expressions=order) if order else None,
        )
        return select(items, self.select(node.child, [*map(column, ids), named(rank, node.ordinal)]))

    def _subquery(self, node: Apply) -> Expr:
        if node.value is None:
            return exp.Exists(this=self.select(node.subquery, []))
        values = self.select(node.subquery, [column(node.value)])
        if node.operand is not None:
            return exp.In(this=column(node.operand), query=exp.Subquery(this=values))
        # There is one row at most. Should the proof of that be wrong, min() still cannot fail.
        return exp.Subquery(this=select([call("min", column(node.value))], values))


def _computed(node: Extend | Group | Window, ids: list[str]) -> list[Expr]:
    return [named(node.columns[id_].copy(), id_) if id_ in node.columns else column(id_) for id_ in ids]


def _in_order(ids: Iterable[str]) -> list[str]:
    return sorted(ids, key=lambda id_: int(id_.split("_")[2]))
