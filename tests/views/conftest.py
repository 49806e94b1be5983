import json
from contextlib import closing

import duckdb
import pyarrow as pa
import pytest

from privsql.engines.duckdb import DuckDBEngine
from privsql.policy import load_policy
from privsql.views import open_view, publish_views, view_schema

ROLES = ("research", "partner", "press")


class Steward:
    """Keeps a policy with the anonymized table `t`, and publishes it."""

    def __init__(self, folder):
        self.folder, self.frames, self.tables = folder, {}, {}

    def define(self, rows, quasi, sensitive=(), name="t", hierarchies=None, **entry):
        columns = {c: {"kind": "quasi"} for c in quasi} | {c: {"kind": "sensitive"} for c in sensitive}
        for column, lines in (hierarchies or {}).items():
            (self.folder / f"{column}.csv").write_text("\n".join(lines))
            columns[column]["hierarchy"] = f"{column}.csv"
        if rows is not None:
            self.frames[name] = pa.table(rows)
        self.tables[name] = {"protection": "anonymize", "unit": "row", "columns": columns}
        return self.edit(name, **entry)

    def edit(self, name="t", **entry):
        self.tables[name] |= entry
        analysts = {role: {"budget": {"epsilon": 1}, "role": role} for role in ROLES}
        document = {"version": 1, "state": "state", "analysts": analysts, "tables": self.tables}
        (self.folder / "policy.yaml").write_text(json.dumps(document, indent=1))
        self.policy = load_policy(self.folder / "policy.yaml")
        return self

    def engine(self):
        return closing(DuckDBEngine(self.policy, self.frames))

    def publish(self, table=None, **options):
        with self.engine() as engine:
            return publish_views(self.policy, engine, table, **options)

    def schema(self):
        with self.engine() as engine:
            return view_schema(self.policy, engine, "t")

    def view(self, role=None):
        return open_view(self.policy, "t", role)

    def rows(self, role=None):
        return self.view(role).rows.to_pylist()

    def ask(self, query, role=None):
        with duckdb.connect() as db:
            db.register("t", self.view(role).rows)
            return db.execute(query).fetchall()


@pytest.fixture
def steward(tmp_path):
    return Steward(tmp_path)
