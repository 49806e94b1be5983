"""Whose each row is: the way from a table, along its unit's references, to the person's id."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlglot import exp

from privsql.engines.columns import ROW, typed
from privsql.engines.sources import Source
from privsql.engines.sqltypes import common_type
from privsql.policy import Policy
from privsql.policy.faults import Fault
from privsql.trees import Expr, cast


@dataclass(frozen=True)
class Links:
    """The policy's tables with their raw rows, and the ways between them."""

    policy: Policy
    sources: Mapping[str, Source]

    def values(self, table: str, columns: tuple[str, ...], alias: str = ROW) -> list[Expr]:
        return [typed(self.sources[table], self.policy.tables[table], c, alias).value for c in columns]

    def types(self, table: str, columns: tuple[str, ...]) -> list[str]:
        return [typed(self.sources[table], self.policy.tables[table], c).type for c in columns]

    def climb(
        self, table: str, shortest: bool, side: str | None = None
    ) -> tuple[list[exp.Join], list[Expr], str]:
        """The joins that lead to the person, the values of the id, and the table where the way ends.

        The `shortest` way skips a parent whose unit is part of its key, since the child holds that
        already. It is right only once every row is known to have a person.
        """
        joins: list[exp.Join] = []
        values = self.values(table, self.policy.tables[table].unit_columns)
        while parent := self.policy.parent(table):
            entry = self.policy.tables[parent]
            if shortest and set(entry.unit_columns) <= set(entry.key):
                values = [values[entry.key.index(name)] for name in entry.unit_columns]
            else:
                alias = f"p{len(joins)}"
                on = equal(values, self.values(parent, entry.key, alias))
                joins.append(exp.Join(this=self.sources[parent].scan(alias), on=on, side=side))
                values = self.values(parent, entry.unit_columns, alias)
            table = parent
        return joins, values, table

    def owned(self, table: str, columns: exp.Select) -> exp.Select:
        """`columns` over the table's rows that are served, with the joins that `person` reads."""
        query = columns.from_(self.sources[table].scan(ROW), copy=False)
        dropping = self.policy.tables[table].unowned == "drop"
        joins, values, _ = self.climb(table, shortest=not dropping)
        query.set("joins", joins)
        return query.where(present(values), copy=False) if dropping else query

    def person(self, table: str) -> Expr:
        _, values, root = self.climb(table, shortest=self.policy.tables[table].unowned != "drop")
        if not values:
            return self.sources[table].row_id(ROW)
        roots = self._roots if root in self._roots else [root]
        spaces = zip(
            *(self.types(name, self.policy.tables[name].unit_columns) for name in roots), strict=True
        )
        # References join equal types or integers, and each value is in the root, so these casts lose nothing.
        ids = [cast(value, str(common_type(set(types)))) for value, types in zip(values, spaces, strict=True)]
        fields = [
            exp.PropertyEQ(this=exp.to_identifier(f"id{i}"), expression=id_) for i, id_ in enumerate(ids)
        ]
        return ids[0] if len(ids) == 1 else exp.Struct(expressions=fields)

    @property
    def _roots(self) -> list[str]:
        """The noised tables whose unit is the person's own id. They share one space of ids."""
        return [
            name
            for name in self.sources
            if self.policy.tables[name].protection == "noise"
            and self.policy.tables[name].unit != "row"
            and not self.policy.parent(name)
        ]

    def mismatches(self) -> Iterator[Fault]:
        """Columns that must be compared with each other, but whose types would make that fail or mislead."""
        for name in self._roots[1:]:
            first = self._roots[0]
            if clash := self._clash(
                name, self.policy.tables[name].unit_columns, first, self.policy.tables[first].unit_columns
            ):
                fix = f"A policy has one kind of person: set `type`, or add a reference towards `{first}`."
                yield ("tables", name, "unit"), f"{clash} {fix}"
        for name in self.sources:
            for at, reference in self.policy.tables[name].located_references.items():
                key = self.policy.tables[reference.table].key
                if reference.table in self.sources and (
                    clash := self._clash(name, reference.columns, reference.table, key)
                ):
                    yield ("tables", name, *at), f"{clash} Give both the same `type`."

    def _clash(self, table: str, columns: tuple[str, ...], other: str, theirs: tuple[str, ...]) -> str | None:
        left, right = self.types(table, columns), self.types(other, theirs)
        if len(left) == len(right) and all(common_type({a, b}) for a, b in zip(left, right, strict=True)):
            return None
        ours = f"{', '.join(columns)} is {', '.join(left)}"
        return f"{ours}, but {', '.join(theirs)} in `{other}` is {', '.join(right)}."


def equal(left: list[Expr], right: list[Expr]) -> Expr:
    return exp.and_(*(exp.paren(a).eq(exp.paren(b)) for a, b in zip(left, right, strict=True)))


def present(values: list[Expr]) -> Expr:
    return exp.and_(*(exp.paren(value).is_(exp.null()).not_() for value in values))
