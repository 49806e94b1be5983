"""The tables that one role may use: their columns, their public contents, and how they are described."""

from functools import partial

import pyarrow as pa

from privsql.engines.protocol import Engine, Schema
from privsql.engines.public import Columns, Contents
from privsql.policy import Column, Policy, Table
from privsql.sql.check import unknown_table
from privsql.views import open_view, view_schema, view_version
from privsql.views.entry import k_of

Listing = tuple[Columns, list[list[str]]]


class Catalog:
    def __init__(self, policy: Policy, engine: Engine, role: str | None) -> None:
        self.policy, self.role = policy, role
        self.tables = policy.visible_to(role)
        self.schemas: dict[str, Schema] = {}
        self.contents: dict[str, Contents] = {}
        for name, entry in self.tables.items():
            is_view = entry.protection == "anonymize"
            self.schemas[name] = view_schema(policy, engine, name) if is_view else engine.schema(name)
            if is_view:
                self.contents[name] = Contents(
                    partial(view_version, policy, name, role), partial(self._view, name)
                )
            elif entry.protection == "public":
                self.contents[name] = Contents(partial(engine.version, [name]), partial(engine.read, name))

    def _view(self, name: str) -> pa.Table:
        return open_view(self.policy, name, self.role).rows

    def list_tables(self) -> Listing:
        rows = [
            [name, entry.protection, self._protection(entry)] for name, entry in sorted(self.tables.items())
        ]
        return _texts("name", "protection", "description"), rows

    def describe(self, written: str) -> Listing:
        name = next((name for name in self.tables if name.lower() == written.lower()), None)
        if name is None:
            raise unknown_table(written, self.tables)
        entry = self.tables[name]
        rows = [
            [column, type_, entry.protection, "; ".join(self._facts(entry, column))]
            for column, type_ in self.schemas[name].items()
        ]
        return _texts("column_name", "column_type", "protection", "description"), rows

    def _protection(self, entry: Table) -> str:
        if entry.protection == "public":
            return "any SQL, free"
        if entry.protection == "anonymize":
            k = k_of(entry, self.role)
            if entry.method == "ring":
                return f"rows generalized so that each could be any of {k} people; any SQL, free"
            return f"rows generalized into classes of at least {k} people; any SQL, free"
        least = f"; no group under {entry.min_group_size} people" if entry.min_group_size > 1 else ""
        return f"aggregates with noise, paid from your budget{least}"

    def _facts(self, entry: Table, name: str) -> list[str]:
        column = entry.columns.get(name, Column())
        facts = ["key"] * (name in entry.key) + ["says whose row it is"] * (
            entry.unit != "row" and name in entry.unit
        )
        facts += [
            f"references {r.table}"
            for r in entry.all_references
            if name in r.columns and r.table in self.tables
        ]
        if entry.protection == "anonymize":
            kinds = {"quasi": "generalized", "sensitive": "sensitive", None: "an end of the class's range"}
            return [kinds[column.kind]]
        if column.generalize:
            steps = column.generalize.model_dump(exclude_none=True, exclude={"hierarchy"})
            facts.append("generalized: " + ", ".join(f"{how} {amount}" for how, amount in steps.items()))
        if column.values is not None:
            values = [*column.values, *([] if column.other is None else [column.other])]
            facts.append(f"values: {', '.join(map(str, values[:30]))}{', ...' * (len(values) > 30)}")
        if column.bounds:
            facts.append(
                f"{'clamped to' if column.clamp else 'from'} {column.bounds[0]} to {column.bounds[1]}"
            )
        return facts


def _texts(*names: str) -> Columns:
    return tuple((name, "VARCHAR") for name in names)
