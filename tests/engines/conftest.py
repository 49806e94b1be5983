import duckdb
import pytest

from privsql.engines.duckdb import DuckDBEngine
from privsql.errors import PolicyError
from privsql.policy import load_policy


class Steward:
    """Writes a policy and its data into one folder, and opens engines on them."""

    def __init__(self, folder):
        self.folder = folder
        self.engines = []

    def policy(self, tables):
        path = self.folder / "p.yaml"
        path.write_text(f"version: 1\nstate: state\nsource: shop.duckdb\ntables:\n {tables}\n")
        return load_policy(path)

    def open(self, tables, **frames):
        self.engines.append(DuckDBEngine(self.policy(tables), frames))
        return self.engines[-1]

    def fault(self, tables, **frames):
        with pytest.raises(PolicyError) as caught:
            self.open(tables, **frames)
        return str(caught.value)

    def database(self, script):
        with duckdb.connect(self.folder / "shop.duckdb") as connection:
            connection.execute(script)

    def write(self, name, content):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    @staticmethod
    def rows(engine, query):
        with engine.snapshot() as snapshot:
            return list(zip(*(column.to_pylist() for column in snapshot.fetch(query).columns), strict=True))


@pytest.fixture
def steward(tmp_path):
    folder = tmp_path / "it's [here]"  # a name that is neither safe in SQL nor as a pattern
    folder.mkdir()
    steward = Steward(folder)
    yield steward
    for engine in steward.engines:
        engine.close()
