"""Translates a query. Every table and column gets a name of privsql's own, so no other name reaches the engine."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from privsql.engines.protocol import FEW
from privsql.engines.remote import binder
from privsql.engines.remote.aggregates import direction
from privsql.engines.remote.binder import Node
from privsql.engines.remote.expressions import Expressions
from privsql.engines.remote.values import Dialect, Unsupported, Value

Columns = list[tuple[str, Value]]
_DEEPEST = 60


@dataclass(frozen=True)
class Relation:
    sql: str
    """A table's name, or a query in brackets. Its columns are called c0, c1..."""
    columns: Columns
    """With the names that DuckDB would give them."""

    @property
    def query(self) -> str:
        return self.sql[1:-1] if self.sql[0] == "(" else f"SELECT * FROM {self.sql}"

    def stored_as(self, name: str) -> "Relation":
        return Relation(name, [(column, replace(value, weight=0)) for column, value in self.columns])


@dataclass(frozen=True)
class _Name:
    table: str
    column: str
    value: Value
    merged: bool = False
    """Whether USING has put the left side's column in its place."""


@dataclass
class _From:
    sql: str
    names: list[_Name]
    conditions: list[str] = field(default_factory=list)


def translate(
    query: str, dialect: Dialect, tables: Callable[[str], Relation], strict: bool = False
) -> Relation:
    """Raises Unsupported."""
    return _Statement(dialect, tables, strict).query(binder.parse(query), [])


class _Statement:
    def __init__(self, dialect: Dialect, tables: Callable[[str], Relation], strict: bool) -> None:
        self._dialect, self._tables, self._strict = dialect, tables, strict
        self._aliases = (f"t{n}" for n in itertools.count())
        self._depth = 0

    def query(self, node: Node, outer: list[list[_Name]]) -> Relation:
        """`outer` has the names of the enclosing queries, the nearest first."""
        self._depth += 1
        if node["cte_map"]["map"] or (self._strict and self._depth > _DEEPEST):
            raise Unsupported("a query of so many steps")
        found = (
            self._select(node, outer) if node["type"] == "SELECT_NODE" else self._set_operation(node, outer)
        )
        self._depth -= 1
        return found

    def _writer(self, scopes: list[list[_Name]]) -> Expressions:
        def column(parts: Sequence[str]) -> Value:
            *table, name = (part.lower() for part in parts)
            for names in scopes:
                for one in names:
                    if one.column.lower() == name and (table == [one.table] if table else not one.merged):
                        return one.value
            raise Unsupported("a join that reads the rows beside it")

        def subquery(node: Node) -> Value:
            found = self.query(node, scopes)
            return replace(found.columns[0][1], sql=found.sql, weight=0, constant=None, written=None)

        return Expressions(self._dialect, self._strict, column, subquery)

    def _named(self, relation: Relation, table: str = "", renamed: Sequence[str] = ()) -> _From:
        alias = next(self._aliases)
        names = [
            _Name(table.lower(), renamed[n] if renamed[n:] else name, _reference(f"{alias}.c{n}", value))
            for n, (name, value) in enumerate(relation.columns)
        ]
        return _From(f"{relation.sql} AS {alias}", names)

    def _from(self, node: Node, outer: list[list[_Name]]) -> _From:
        match node["type"]:
            case "EMPTY":
                return _From("", [])
            case "BASE_TABLE":
                name = node["table_name"]
                return self._named(self._tables(name), node["alias"] or name, node["column_name_alias"])
            case "SUBQUERY":
                found = self.query(node["subquery"]["node"], outer)
                if node["alias"] == FEW and (form := self._dialect.forms.get("few rows")):
                    found = replace(found, sql=form.format(found.sql))
                return self._named(found, node["alias"], node["column_name_alias"])
            case "JOIN" if node["ref_type"] in ("REGULAR", "CROSS") and node["right"]["type"] != "JOIN":
                return self._join(node, outer)
        raise Unsupported("this kind of table")

    def _join(self, node: Node, outer: list[list[_Name]]) -> _From:
        left, right = self._from(node["left"], outer), self._from(node["right"], outer)
        using = [name.lower() for name in node["using_columns"]]
        sides = self._writer([left.names]), self._writer([right.names])
        terms = [f"{sides[0].column([name]).sql} = {sides[1].column([name]).sql}" for name in using]
        names = left.names + [replace(name, merged=name.column.lower() in using) for name in right.names]
        if node["condition"]:
            terms.append(self._writer([names, *outer]).condition(node["condition"]).sql)
        on, kind, forms = " AND ".join(terms) or "true", node["join_type"], self._dialect.forms
        if kind in ("INNER", "LEFT"):
            return _From(f"{left.sql} {kind} JOIN {right.sql} ON {on}", names, left.conditions)
        if f"{kind} join" in forms:
            return _From(left.sql + forms[f"{kind} join"].format(right.sql, on), left.names, left.conditions)
        if kind not in ("SEMI", "ANTI"):
            raise Unsupported(f"a {kind} join")
        test = f"{'NOT ' * (kind == 'ANTI')}EXISTS (SELECT 1 FROM {right.sql} WHERE {on})"
        return _From(left.sql, left.names, [*left.conditions, test])

    def _items(self, node: Node, names: list[_Name], writer: Expressions) -> Iterator[tuple[str, Value]]:
        for item in node["select_list"]:
            if item["class"] != "STAR":
                yield item["alias"] or item.get("column_names", [""])[-1], writer.of(item)
            elif item["columns"] or item["exclude_list"] or item["replace_list"]:
                raise Unsupported("this kind of star")
            else:
                table = item["relation_name"].lower()
                yield from (
                    (n.column, n.value) for n in names if (n.table == table if table else not n.merged)
                )

    def _select(self, node: Node, outer: list[list[_Name]]) -> Relation:
        source = self._from(node["from_table"], outer)
        writer = self._writer([source.names, *outer])
        items = list(self._items(node, source.names, writer))
        aliases = [_Name("", name, value) for name, value in items]
        later = self._writer([source.names, aliases, *outer])
        if node["where_clause"]:
            source.conditions.append(writer.condition(node["where_clause"]).sql)
        keys = [_place(key, items, later) for key in node["group_expressions"]]
        if node["aggregate_handling"] == "FORCE_AGGREGATES":
            keys = [
                str(n) for n, (_, value) in enumerate(items, 1) if not (value.aggregated or value.written)
            ]
        rest = "".join(
            f" {word} {text}"
            for word, text in {
                "FROM": source.sql,
                "WHERE": " AND ".join(source.conditions),
                "GROUP BY": ", ".join(keys),
                "HAVING": later.condition(node["having"]).sql if node["having"] else "",
            }.items()
            if text
        )
        if node["qualify"]:
            tested = _relation([*items, ("", later.condition(node["qualify"]))], rest)
            inner = self._named(tested)
            items = [(name.column, name.value) for name in inner.names[:-1]]
            rest = f" FROM {inner.sql} WHERE {inner.names[-1].value.sql}"
        return self._modified(node, items, rest, source.names, outer)

    def _modified(
        self, node: Node, items: Columns, rest: str, names: list[_Name], outer: list[list[_Name]]
    ) -> Relation:
        distinct = False
        for modifier in node["modifiers"]:
            match modifier["type"]:
                case "DISTINCT_MODIFIER" if not modifier["distinct_on_targets"]:
                    distinct = True
                case "ORDER_MODIFIER":
                    writer = self._writer([[_Name("", name, value) for name, value in items], names, *outer])
                    keys = (
                        f"{_place(o['expression'], items, writer)} {direction(o)}" for o in modifier["orders"]
                    )
                    rest += f" ORDER BY {', '.join(keys)}"
                case "LIMIT_MODIFIER" if not modifier["offset"]:
                    rest += f" LIMIT {int(modifier['limit']['literal']['text'])}"
                case _:
                    raise Unsupported("this clause")
        return _relation(items, rest, distinct)

    def _set_operation(self, node: Node, outer: list[list[_Name]]) -> Relation:
        if node.get("setop_type") not in ("UNION", "INTERSECT") or node["modifiers"]:
            raise Unsupported("this set operation")
        branches = [self._named(self.query(child, outer)) for child in node["children"]]
        writer = self._writer([])
        places = [
            writer.common([n.value for n in names])
            for names in zip(*(b.names for b in branches), strict=True)
        ]
        queries = [
            _relation([("", values[n]) for values in places], f" FROM {branch.sql}").sql
            for n, branch in enumerate(branches)
        ]
        columns = [
            (
                name.column,
                replace(values[0], most=max(v.most for v in values), least=min(v.least for v in values)),
            )
            for name, values in zip(branches[0].names, places, strict=True)
        ]
        operator = f" {node['setop_type']}{' ALL' * node['setop_all']} "
        return Relation(f"({operator.join(queries)})", columns)


def _reference(sql: str, value: Value) -> Value:
    """An outer join may make it NULL, so it is no constant. An engine never repeats an aggregate's definition."""
    return Value(
        sql, value.type, value.most, value.least, max(len(sql), value.weight * (not value.aggregated))
    )


def _relation(items: Columns, rest: str, distinct: bool = False) -> Relation:
    listed = ", ".join(f"{value.sql} AS c{n}" for n, (_, value) in enumerate(items))
    return Relation(f"(SELECT {'DISTINCT ' * distinct}{listed}{rest})", items)


def _place(key: Node, items: Columns, writer: Expressions) -> str:
    """A key of GROUP BY or ORDER BY: its number in the select list, if it is there."""
    if key["class"] == "CONSTANT":
        return str(int(key["literal"]["text"]))
    sql, listed = writer.of(key).sql, [value.sql for _, value in items]
    return str(listed.index(sql) + 1) if sql in listed else sql
