import json

import numpy as np
import pyarrow as pa
import pytest

import privsql
from privsql.policy import load_policy

COLUMNS = {
    "smoker": {"values": ["never", "former", "current"]},
    "sex": {"values": ["f", "m"], "nullable": False},
    "weight": {"bounds": [30, 200]},
}


def people(count):
    """Weight depends on smoking, and smoking on sex. Both have NULLs."""
    random = np.random.default_rng(1)
    male = random.random(count) < 0.45
    habit = np.digitize(random.random(count) + 0.2 * male, [0.6, 0.9])
    weight = (random.normal(65, 18, count) + 25 * habit).clip(30, 200).round(1)
    return pa.table(
        {
            "id": np.arange(count),
            "smoker": pa.array(
                np.array(COLUMNS["smoker"]["values"])[habit], mask=random.random(count) < 0.05
            ),
            "sex": np.where(male, "m", "f"),
            "weight": pa.array(weight, mask=random.random(count) < 0.1),
        }
    )


class Survey:
    """Keeps a policy with the perturbed table `t`. Each analyst has the role of their name."""

    def __init__(self, folder):
        self.path, self.connections, self.others = folder / "policy.yaml", [], {}
        self.entry = {"protection": "perturb", "unit": "row", "epsilon": 6, "columns": COLUMNS}

    def define(self, rows=None, **entry):
        if rows is not None:
            self.frames = dict.fromkeys(["t", *self.others], pa.table(rows))
        self.entry = {key: value for key, value in (self.entry | entry).items() if value is not None}
        analysts = {role: {"budget": {"epsilon": 100}, "role": role} for role in ("ann", "research", "press")}
        tables = {"t": self.entry, **self.others}
        self.path.write_text(json.dumps({"version": 1, "state": "s", "analysts": analysts, "tables": tables}))
        self.policy = load_policy(self.path)
        return self

    def publish(self, **options):
        return privsql.publish(self.path, tables=self.frames, **options)

    def connect(self, analyst="ann"):
        self.connections.append(privsql.connect(self.path, analyst, tables=self.frames))
        return self.connections[-1]

    def rows(self, analyst="ann"):
        return self.connect(analyst).execute("SELECT * FROM t").arrow()


@pytest.fixture
def survey(tmp_path):
    made = Survey(tmp_path)
    yield made
    for connection in made.connections:
        connection.close()
