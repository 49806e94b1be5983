"""Imports run one way: down the layers of docs/architecture.md."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    *("__main__", "cli sqlalchemy", "__init__", "proxy dbapi checking", "display"),
    *("steward drafting", "assess"),
    *("gateway", "statements", "catalog settings results"),
    *("views temporal", "perturb", "release", "plan budget", "sql state"),
    *("engines", "policy", "errors trees privsql_udfs"),
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}


def part_of(module):
    """The package or module directly under privsql; None for another library."""
    first, second, *_ = [*module.split("."), "__init__"]
    return second if first == "privsql" else first if first == "privsql_udfs" else None


def upward_imports(module, source):
    """Those inside functions count too."""
    own = part_of(module)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            if (part := part_of(name)) not in (None, own) and DEPTH[part] <= DEPTH[own]:
                yield f"{module} imports {name}"


def test_imports_run_down():
    found = []
    for folder in (ROOT / "privsql", ROOT / "udfs" / "privsql_udfs"):
        for path in sorted(folder.rglob("*.py")):
            module = ".".join(path.relative_to(folder.parent).with_suffix("").parts)
            found += upward_imports(module, path.read_text("utf-8"))
    assert found == []


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("privsql.plan.model", "from privsql.release import run"),
        ("privsql.policy.load", "def f():\n    import privsql.engines.duckdb"),
        ("privsql.plan.model", "from privsql import budget"),
        ("privsql.sql.parse", "import privsql"),
        ("privsql_udfs.exact", "from privsql.errors import Error"),
    ],
)
def test_an_import_that_runs_up_or_across_is_caught(module, source):
    assert list(upward_imports(module, source))
