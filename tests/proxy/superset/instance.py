"""A throwaway Superset on loopback, and a Chromium that can reach nothing else."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CONFIG = """
import os

SECRET_KEY = os.environ["SUPERSET_SECRET_KEY"]
SQLALCHEMY_DATABASE_URI = f"sqlite:///{os.environ['SUPERSET_HOME']}/superset.db?check_same_thread=false"
WTF_CSRF_ENABLED = False
RATELIMIT_ENABLED = False
# Superset's pages load a tracking pixel and fonts unless a policy forbids it.
TALISMAN_CONFIG = {
    "content_security_policy": {"default-src": ["'self'", "'unsafe-inline'", "'unsafe-eval'", "data:", "blob:"]},
    "force_https": False,
    "session_cookie_secure": False,
}
"""
CHROMIUM = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def superset(programs, home):
    """Gives its address and its admin's password. `programs` is the bin folder of its environment."""
    password = secrets.token_hex(12)
    (home / "superset_config.py").write_text(CONFIG)
    environment = os.environ | {
        "SUPERSET_HOME": str(home),
        "SUPERSET_CONFIG_PATH": str(home / "superset_config.py"),
        "SUPERSET_SECRET_KEY": secrets.token_hex(32),
        "SCARF_ANALYTICS": "false",
    }
    admin = "--username admin --firstname Demo --lastname Admin --email admin@example.org --password"
    with (home / "superset.log").open("w") as log, socket.create_server(("127.0.0.1", 0)) as listener:
        options = {"env": environment, "cwd": home, "stdout": log, "stderr": log}
        for step in ("db upgrade", f"fab create-admin {admin} {password}", "init"):
            subprocess.run([programs / "superset", *step.split()], check=True, **options)
        # The socket listens already, so the first request waits for the server to start.
        serve = ["--bind", f"fd://{listener.fileno()}", "--threads", "6", "--timeout", "300"]
        command = [programs / "gunicorn", *serve, "superset.app:create_app()"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], **options) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}", password
            finally:
                server.terminate()


def chromium():
    found = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    return found or sys.exit(
        "Chromium is not on the PATH. Install it, or name it: make superset CHROMIUM=..."
    )


@contextmanager
def logged_in(address, password):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=CHROMIUM)
        context = browser.new_context(base_url=address, viewport={"width": 1280, "height": 870})
        context.set_default_timeout(120_000)
        context.request.post("/login/", form={"username": "admin", "password": password})
        yield context.new_page()
        browser.close()
