from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and cases, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the outside data in ../shared")
    return folder
