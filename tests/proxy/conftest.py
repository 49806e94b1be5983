from contextlib import ExitStack

import pytest

from tests.proxy.serving import Server
from tests.proxy.shop import write_shop


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server over the made-up shop, shared by the tests that leave it as they found it."""
    with Server(write_shop(tmp_path_factory.mktemp("shop"))) as running:
        yield running
        assert not running.events("fault")


@pytest.fixture
def con(server):
    with server.connect() as connection:
        yield connection


@pytest.fixture
def serve():
    """`serve(policy, *options)` starts a server that stops with the test."""
    with ExitStack() as stack:
        yield lambda policy, *options: stack.enter_context(Server(policy, *options))
