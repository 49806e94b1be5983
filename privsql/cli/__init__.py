"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
import traceback
from typing import NoReturn

from privsql.errors import Error

_INTERRUPTED = 130


def main() -> None:
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    # Imported after that, so that an early Ctrl-C is handled too.
    from privsql.cli.app import app
    from privsql.cli.terminal import complain

    try:
        app(prog_name="privsql")
    except (Error, OSError) as error:
        complain(str(error))
        sys.exit(1)
    except Exception as error:
        # Its own message may quote private rows.
        place = traceback.extract_tb(error.__traceback__)[-1]
        complain(
            f"privsql itself failed: {type(error).__name__} at {place.filename}:{place.lineno}. "
            "Please report this, with the command."
        )
        sys.exit(1)


def _interrupt(*_: object) -> NoReturn:
    """Leave at once, which the stored state is built to survive.

    DuckDB would turn an exception into a failed query, and those count toward an analyst's suspension.
    """
    try:
        os.write(2, b"\nInterrupted.\n")
    finally:
        os._exit(_INTERRUPTED)
