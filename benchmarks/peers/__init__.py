"""The peers. Each runs in a process and an environment of its own, since their requirements conflict."""

import json
import os
import subprocess
import venv
from contextlib import contextmanager

from benchmarks.workspace import FOLDER, ROOT

PEERS = {
    "Qrlew": ("qrlew", ["pyqrlew==0.9.27", "duckdb==2.0.1"]),
    "SmartNoise": ("smartnoise", ["smartnoise-sql==1.0.10", "duckdb==2.0.1"]),
    "OpenDP": ("opendp", ["opendp[polars]==0.16.0"]),
}


def install(peer):
    module, packages = PEERS[peer]
    folder = FOLDER / "peers" / module
    python, done = folder / "bin" / "python", folder / "installed.json"
    if not done.exists() or json.loads(done.read_text()) != packages:
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        done.write_text(json.dumps(packages))
    return python


@contextmanager
def started(peer):
    """Gives a function that passes a request to the peer's `worker` and returns the reply."""
    command = [install(peer), "-m", "benchmarks.peers.worker", PEERS[peer][0]]
    environment = os.environ | {"RUST_BACKTRACE": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:

        def ask(case, database, keys, settings, runs=1):
            request = {"case": case, "database": str(database), "keys": keys, "runs": runs, **settings}
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask
