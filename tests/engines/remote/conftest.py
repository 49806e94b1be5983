"""These tests run a slice of each suite. `make engines` sets PRIVSQL_ENGINES=all, and runs them whole."""

import pytest

from tests.engines.remote import servers


# One group for each engine, so that one process starts its server, once.
@pytest.fixture(
    scope="session",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in servers.ENGINES],
)
def server(request):
    with servers.started(request.param) as running:
        yield running
