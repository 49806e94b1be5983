"""The server's log: one JSON object a line, on standard error. No SQL, value or error's text goes in it."""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime


def log(event: str, **facts: str | float | None) -> None:
    line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event, **facts})
    with suppress(OSError):  # a closed pipe or a full disk must not stop the server
        sys.stderr.write(f"{line}\n")
