"""The tables that one role may use: their columns, their public contents, and how they are described."""

from functools import partial

import pyarrow as pa
from sqlglot import exp

from privsql.engines.protocol import Engine, Schema
from privsql.engines.public import Columns, Contents
from privsql.perturb.design import design
from privsql.perturb.estimate import ESTIMATED, Perturbed, counts_rows_only, debias
from privsql.perturb.wording import column_facts, notice
from privsql.policy import Column, Policy, Table
from privsql.sql.check import unknown_table
from privsql.sql.parse import sqlglot_errors
from privsql.views import open_view, view_schema, view_version
from privsql.views.entry import epsilon_of, k_of, transformed_columns

Listing = tuple[Columns, list[list[str]]]


class Catalog:
    def __init__(self, policy: Policy, engine: Engine, role: str | None) -> None:
        self.policy, self.role = policy, role
        self.tables = policy.visible_to(role)
        self.schemas: dict[str, Schema] = {}
        self.contents: dict[str, Contents] = {}
        self._perturbed: dict[str, Perturbed] = {}
        for name, entry in self.tables.items():
            self.schemas[name] = view_schema(policy, engine, name) if entry.is_view else engine.schema(name)
            if entry.protection == "perturb":
                self._perturbed[name] = Perturbed(
                    design(entry, epsilon_of(entry, role)), self.schemas[name], transformed_columns(entry)
                )
            if entry.is_view:
                self.contents[name] = Contents(
                    partial(view_version, policy, name, role), partial(self._view, name)
                )
            elif entry.protection == "public":
                self.contents[name] = Contents(partial(engine.version, [name]), partial(engine.read, name))

    def _view(self, name: str) -> pa.Table:
        return open_view(self.policy, name, self.role).rows

    def debias(self, tree: exp.Query) -> tuple[str, ...]:
        """Rewrites a checked query's estimates in place, and gives the notices about the views that it reads."""
        with sqlglot_errors():
            debias(tree, self._perturbed)
        mentions = (t for t in tree.find_all(exp.Table) if t.name in self.tables and not counts_rows_only(t))
        reads = {(mention.name, ESTIMATED in mention.meta) for mention in mentions}
        notices = (notice(name, self.tables[name], estimated=how) for name, how in sorted(reads))
        return tuple(filter(None, notices))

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
            [column, type_, entry.protection, "; ".join(self._facts(name, column))]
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
        if entry.protection == "perturb":
            delta = f" and delta {float(entry.delta):g}" if entry.delta else ""
            return (
                f"rows randomized at epsilon {epsilon_of(entry, self.role):g}{delta} each; any SQL, free; "
                "estimate() removes the bias"
            )
        least = f"; no group under {entry.min_group_size} people" if entry.min_group_size > 1 else ""
        by_period = f"; head counts by {entry.time.period} have a cap of their own" if entry.time else ""
        return f"aggregates with noise, paid from your budget{least}{by_period}"

    def _facts(self, table: str, name: str) -> list[str]:
        entry = self.tables[table]
        column = entry.columns.get(name, Column())
        if methods := [transform.method for transform in entry.transforms if name in transform.columns]:
            return [f"transformed ({', '.join(methods)}), so no figure from it is the table's"]
        if table in self._perturbed:
            return column_facts(self._perturbed[table].design, column, name)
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
