"""A real PostgreSQL for ledgers, which a test can crash and start again."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.engines.remote import servers
from tests.programs import installed

SECRET = "s3cr3t-w0rd"
# A ledger must be right whatever the server's defaults, so the tests get the worst.
_DEFAULTS = {
    "synchronous_commit": "off",
    "default_transaction_isolation": "'repeatable read'",
    "extra_float_digits": "-10",
    "client_min_messages": "error",
    "search_path": "nowhere",
}


class Cluster:
    def __init__(self, server):
        self.server = server
        self._data = Path(server.run("SHOW data_directory")[0][0])
        # An asynchronous commit then stays in memory long enough for a crash to lose it.
        self.configure("wal_writer_delay", "10s")

    def configure(self, name, value):
        self.server.run(f"ALTER SYSTEM SET {name} = '{value}'")
        self.server.run("SELECT pg_reload_conf()")

    def database(self, options=""):
        """The address of a new one. The server asks for no password, but the address holds one."""
        name = servers.fresh("ledger")
        self.server.run(f"CREATE DATABASE {name} {options}")
        self.server.run("; ".join(f"ALTER DATABASE {name} SET {k} = {v}" for k, v in _DEFAULTS.items()))
        return self.server.in_database(name).address.replace("test@", f"test:{SECRET}@")

    def wait_for(self, query, address=None):
        server = servers.Postgres(address) if address else self.server
        for _ in range(3000):
            if rows := server.run(query):
                return rows
            time.sleep(0.01)
        raise AssertionError(f"Never true: {query}")

    @contextmanager
    def crashed(self):
        self._control("stop", "--mode=immediate")
        try:
            yield
        finally:
            self._control("restart", "--log=log")

    def _control(self, *arguments):
        subprocess.run(
            [installed("lib/postgresql/*/bin/pg_ctl", "Debian's postgresql"), "-D", "data", *arguments],
            user="postgres" if os.geteuid() == 0 else None,
            cwd=self._data.parent,
            check=True,
            capture_output=True,
        )


@pytest.fixture(scope="session")
def cluster():
    with servers.started("postgres") as server:
        yield Cluster(server)
