"""The public database: a locked DuckDB that holds only what one analyst may know."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import duckdb
import pyarrow as pa

from privsql.engines.progress import hide_own_bar
from privsql.engines.protocol import Schema
from privsql.engines.templates import quote
from privsql.errors import DataError, OperationalError, ProgrammingError

Columns = tuple[tuple[str, str], ...]
"""A result's columns: each name, with its type as DuckDB spells it."""

_LOCKS: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
_BATCH_ROWS = 32_768
_KEPT_RESULTS, _KEPT_BYTES = 128, 1 << 18


@dataclass(frozen=True)
class Contents:
    """How to fill a table on first use. A noised table has none, and stays an empty twin."""

    version: Callable[[], str]
    rows: Callable[[], pa.Table]


class PublicDatabase:
    def __init__(
        self, schemas: Mapping[str, Schema], contents: Mapping[str, Contents], memory_mb: int | None = None
    ) -> None:
        self._schemas, self._contents = schemas, contents
        self._created: set[str] = set()
        self._defined: set[str] = set()
        self._loaded: dict[str, str] = {}
        self._results: dict[object, pa.Table] = {}
        self.notices: list[str] = []
        """What defined functions have had to say since the caller last emptied it."""
        self._connection = duckdb.connect(
            config=_LOCKS | ({"memory_limit": f"{memory_mb}MiB"} if memory_mb else {})
        )
        hide_own_bar(self._connection)
        self._connection.execute(
            "SET TimeZone = 'UTC'; SET lock_configuration = true;"
            # Lets a query with margin() bind. The planner replaces every call, or refuses it.
            "CREATE MACRO margin(x) AS CASE WHEN x IS NULL THEN 0 ELSE 0 END::DOUBLE"
        )
        self.describe: Callable[[str], Columns] = lru_cache(maxsize=2048)(self._describe)

    def declare(self, tables: Iterable[str]) -> None:
        """Let queries bind against these of the policy's tables."""
        for name in set(tables) - self._created:
            columns = ", ".join(f"{quote(column)} {type_}" for column, type_ in self._schemas[name].items())
            self._connection.execute(f"CREATE TABLE {quote(name)} ({columns})")
            self._created.add(name)

    def define(self, name: str, function: Callable[..., object], parameters: list[str], result: str) -> None:
        """Let queries call a Python function. It is given NULLs too. A name is defined once."""
        if name in self._defined:
            return
        self._defined.add(name)
        type_ = self._connection.sqltype
        self._connection.create_function(
            name,
            function,
            [*map(type_, parameters)],
            type_(result),
            null_handling=duckdb.func.FunctionNullHandling.SPECIAL,
        )

    def load(self, tables: Iterable[str]) -> list[str]:
        """Bring the public tables and views among these up to date, and give their versions."""
        names = sorted(self._contents.keys() & set(tables))
        for name in names:
            version = self._contents[name].version()
            if self._loaded.get(name) != version:
                self.declare([name])
                with self.holding({"__stored_rows": self._contents[name].rows()}), _analyst_errors():
                    self._connection.execute(f"DELETE FROM {quote(name)}")
                    self._connection.execute(f"INSERT INTO {quote(name)} BY NAME FROM __stored_rows")
                self._loaded[name] = version
                self._results.clear()
        return [self._loaded[name] for name in names]

    @contextmanager
    def holding(self, tables: Mapping[str, pa.Table]) -> Iterator[None]:
        for name, rows in tables.items():
            self._connection.register(name, rows)
        try:
            yield
        finally:
            for name in tables:
                self._connection.unregister(name)

    def _describe(self, query: str) -> Columns:
        """Binds the query and runs nothing."""
        with _analyst_errors():
            relation = self._connection.sql(query)
            return tuple(zip(relation.columns, map(str, relation.types), strict=True))

    def run(self, query: str) -> pa.Table:
        with _analyst_errors():
            return self._connection.sql(query).to_arrow_table()

    def remember(self, key: object, compute: Callable[[], pa.Table]) -> pa.Table:
        """What `compute` gave before, if it was small, had no notice, and no table has been loaded since."""
        found = self._results.pop(key) if key in self._results else compute()
        if found.nbytes <= _KEPT_BYTES and not self.notices:
            self._results[key] = found
            if len(self._results) > _KEPT_RESULTS:
                del self._results[next(iter(self._results))]
        return found

    def run_within(self, query: str, megabytes: int) -> pa.Table:
        """Stops as soon as the result outgrows the limit."""
        batches, size = [], 0
        with _analyst_errors(), self._connection.sql(query).to_arrow_reader(_BATCH_ROWS) as reader:
            for batch in reader:
                batches.append(batch)
                check_size(size := size + batch.get_total_buffer_size(), megabytes)
            return pa.Table.from_batches(batches, reader.schema)

    def row(self, query: str) -> tuple[object, ...]:
        """The one row of a query."""
        with _analyst_errors():
            rows = self._connection.execute(query).fetchmany(2)
        if len(rows) != 1:
            raise ProgrammingError(
                "unnest() cannot stand for a value beside protected rows. Join to it in FROM."
            )
        return tuple(rows[0])

    def close(self) -> None:
        self._connection.close()


def check_size(size: int, megabytes: int) -> None:
    if size > megabytes << 20:
        raise OperationalError(
            f"The result is larger than the limit of {megabytes:,} MB. Ask for fewer rows or columns."
        )


@contextmanager
def _analyst_errors() -> Iterator[None]:
    """DuckDB's own words are safe to pass on: nothing private is here."""
    try:
        yield
    except (duckdb.Error, OSError) as error:
        # The quoted line is privsql's spelling of the query, not the analyst's.
        message = re.split(r"\n+LINE \d+:", str(error))[0].strip()
        if isinstance(error, OSError):  # how Arrow passes on DuckDB's error while it reads batches
            raise (OperationalError if message.startswith("Out of Memory") else DataError)(message) from None
        if isinstance(error, duckdb.DataError | duckdb.InvalidInputException):
            raise DataError(message) from None
        if isinstance(error, duckdb.OperationalError):
            raise OperationalError(message) from None
        raise ProgrammingError(message) from None
