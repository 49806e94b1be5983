"""All that the commands print goes through here, so that no user's text can act on the terminal."""

import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from privsql.errors import OperationalError

UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, those that break or reorder a line, and half characters."""
_BAR = 24
_QUIET_SECONDS = 1.0


def printable(text: str, keep: str = "") -> str:
    """With each such character, other than those in `keep`, spelt as Python would: \\n, \\x1b."""
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def write(lines: Iterable[str]) -> None:
    """To standard output, in UTF-8 whatever the locale. The lines must be printable already."""
    if sys.stdout is None:
        raise OperationalError("Standard output is closed, so there is nowhere to write.")
    try:
        sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python would otherwise try again on leaving, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OperationalError(f"The output was cut short: {error.strerror}.") from None


def say(text: str, style: str = "", *, stderr: bool = True, wrap: bool = True) -> None:
    """Words for a person. A terminal gets them styled and wrapped; anything else gets them as they are."""
    console = Console(stderr=stderr)
    with console.capture() as styled:
        console.print(Text(printable(text, keep="\n"), style), soft_wrap=not (wrap and console.is_terminal))
    if stderr:
        console.file.write(styled.get())
    else:
        write([styled.get().removesuffix("\n")])


def complain(message: str) -> None:
    # Not wrapped, since a hint is often a query or a command to copy.
    say(f"Error: {message}", "red", wrap=False)


@contextmanager
def tidy_on_interrupt() -> Iterator[None]:
    """Ctrl-C unwinds here, where it would otherwise leave at once, so that scratch copies of the data are removed."""
    before = signal.getsignal(signal.SIGINT)
    if before is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    except RuntimeError as error:
        if str(error) != "Query interrupted":  # DuckDB's way of passing it on
            raise
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """One line on a terminal, once the work has taken a second. Rich's would leave Ctrl-C no cursor."""
    due, wipe = time.monotonic() + _QUIET_SECONDS, "\r\x1b[K" * sys.stderr.isatty()

    def show(task: str, done: float) -> None:
        nonlocal due
        if wipe and time.monotonic() >= due:
            due = time.monotonic() + 0.1
            line = f"{'━' * round(done * _BAR):·<{_BAR}} {done:4.0%}  {printable(task)}"
            print(wipe + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        print(wipe, end="", file=sys.stderr, flush=True)
