"""DuckDB connections that may touch private rows."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.progress import hide_own_bar
from privsql.engines.templates import fill, rows


def connect(spill: Path) -> DuckDBPyConnection:
    """A new in-memory database. DuckDB makes its folder under `spill` on need, and removes it on closing."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            "temp_directory": str(spill / secrets.token_hex(8)),
            **({"memory_limit": limit} if (limit := os.environ.get("PRIVSQL_MEMORY_LIMIT")) else {}),
        }
    )
    # A plain SET would not reach the cursors. The calendar, like the zone, otherwise follows the machine.
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian';"
        "SET GLOBAL parquet_metadata_cache = true"
    )
    hide_own_bar(connection)
    return connection


def attach(connection: DuckDBPyConnection, path: Path, name: str, read_only: bool = True) -> None:
    options = [
        exp.AttachOption(this=exp.var("TYPE"), expression=exp.var("duckdb")),
        exp.AttachOption(this=exp.var("READ_ONLY"), expression=exp.convert(read_only)),
    ]
    rows(
        connection,
        exp.Attach(this=exp.alias_(exp.convert(str(path)), name, quoted=True), expressions=options),
    )


def lock_down(connection: DuckDBPyConnection, allowed: Iterable[str] = ()) -> None:
    """From here on no other file can be opened, and no setting changed."""
    rows(connection, fill("SET GLOBAL allowed_paths = $paths", paths=list(allowed)))
    connection.execute("SET GLOBAL enable_external_access = false; SET GLOBAL lock_configuration = true")


def cause(error: Exception) -> str:
    """The first line of a library's message, without its kind."""
    return str(error).strip().partition("\n")[0].split(" Error: ", 1)[-1].rstrip(".")
