"""A progress bar for reading a large file, shown on a terminal or in a notebook."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from duckdb import DuckDBPyConnection, InvalidInputException

LARGE_BYTES = 20_000_000


def hide_own_bar(connection: DuckDBPyConnection) -> None:
    """DuckDB's own bar would show how much work a query is."""
    # In a notebook without ipywidgets it is off already, and setting it is an error.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
        connection.execute("SET enable_progress_bar = false")


@contextmanager
def progress_bar(connection: DuckDBPyConnection, paths: list[Path]) -> Iterator[None]:
    """Follows whichever statement the connection is running, and pulses between statements."""
    size = sum(path.stat().st_size for path in paths)
    if size < LARGE_BYTES:
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    bar = Progress(
        *(label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()),
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    task = bar.add_task(f"Reading {paths[0].name!r} ({size / 1e6:,.0f} MB)", total=None)
    with suppress(InvalidInputException):  # in a notebook without ipywidgets; the bar then only pulses
        connection.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    done = threading.Event()

    def follow() -> None:
        while not done.wait(0.2):
            if (percent := connection.query_progress()) > 0:
                bar.update(task, total=100, completed=min(percent, 99))
            bar.refresh()

    follower = threading.Thread(target=follow, daemon=True)
    with bar:
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()
