"""Outside programs that some tests need. Without one they skip, except in CI, where they fail."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


def needs(found, package):
    if found:
        return found
    if os.environ.get("CI") == "true":
        pytest.fail(f"{package} is not installed, and CI must have it")
    pytest.skip(f"needs {package}")


def installed(pattern, package):
    """The newest of the files under /usr that match."""
    return needs(max(Path("/usr").glob(pattern), default=None), package)


@contextmanager
def real_postgres():
    """Starts an empty PostgreSQL on loopback, and gives its connection string."""
    programs = installed("lib/postgresql/*/bin/initdb", "Debian's postgresql").parent
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="privsql-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C")
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c TimeZone=UTC"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        try:
            yield f"host=127.0.0.1 port={port} user=test dbname=postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
