"""The folder that keeps generated data, the peers' environments and results between runs."""

import json
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ.get("PRIVSQL_BENCH", ROOT / ".bench")).resolve()
PARTS = ("speed", "tpch", "scale", "features", "accuracy", "margins", "tpch_errors")
"""Each is a module whose `measure` gives a result to store, and whose `render` makes Markdown of it."""


def _path(name):
    return FOLDER / "results" / f"{name}.json"


def save(name, result):
    _path(name).parent.mkdir(parents=True, exist_ok=True)
    _path(name).write_text(json.dumps(result, indent=1))


def load(name):
    return json.loads(_path(name).read_text()) if _path(name).exists() else None
