import pytest

from tests.state.cluster import cluster  # noqa: F401


@pytest.fixture
def address(request):
    return request.getfixturevalue("cluster").database()
