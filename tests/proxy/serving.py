"""Runs a real `privsql serve` on loopback, for the tests and the benchmark."""

import json
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psycopg

from privsql.budget import Ledger
from privsql.policy import load_policy
from privsql.proxy.passwords import set_password

PASSWORD = "correct horse"


class Server:
    """Every analyst of the policy can log in with PASSWORD."""

    host, password, database = "127.0.0.1", PASSWORD, "privsql"

    def __init__(self, policy, *options):
        self.policy = Path(policy)
        loaded = load_policy(policy)
        self.analysts = list(loaded.analysts)
        for name in self.analysts:
            set_password(loaded, name, PASSWORD)
        self.log = loaded.state / f"serve-{time.monotonic_ns()}.log"
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "privsql", "serve", policy, "--port", "0", *options]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        try:
            self.port = self.wait_for("listening")["port"]
        except BaseException:
            self.stop()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def address(self, analyst=None):
        """Keyword arguments that both psycopg and asyncpg take."""
        user = analyst or self.analysts[0]
        return {"host": self.host, "port": self.port, "user": user, "password": PASSWORD}

    def connect(self, analyst=None, **options):
        return psycopg.connect(
            **self.address(analyst) | {"dbname": self.database, "autocommit": True} | options
        )

    def events(self, *names):
        lines = self.log.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if not names or entry["event"] in names]

    def wait_for(self, *names, count=1):
        """The last of the first `count` such events."""
        for _ in range(6000):
            if len(found := self.events(*names)) >= count:
                return found[count - 1]
            if self.process.poll() is not None:
                break
            time.sleep(0.01)
        raise AssertionError(f"No {names} in the server's log:\n{self.log.read_text()[-3000:]}")

    def reload(self):
        outcomes = ("reloaded", "reload_refused")
        count = len(self.events(*outcomes)) + 1
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for(*outcomes, count=count)

    def ledger(self, *events, analyst=None):
        with closing(Ledger(load_policy(self.policy))) as ledger:
            entries = ledger.log()
        return [e for e in entries if (not events or e.event in events) and analyst in (None, e.analyst)]
