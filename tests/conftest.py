from pathlib import Path

import pytest

from benchmarks.tpch_data import write_tpch


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and cases, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the outside data in ../shared")
    return folder


@pytest.fixture(scope="session")
def tpch(shared, tmp_path_factory):
    """The path of the TPC-H policy, beside generated data."""
    return write_tpch(tmp_path_factory.mktemp("tpch"), shared, scale=0.1)
