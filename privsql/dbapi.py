"""The Python interface: PEP 249, with `df()`, `arrow()`, `plot()` and `notices` beside it."""

from __future__ import annotations

import datetime as dt
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from privsql.display import notebook
from privsql.display.margins import Shown, selected_margins, with_margins
from privsql.engines.opening import open_engine
from privsql.errors import InterfaceError, NotSupportedError, ProgrammingError
from privsql.gateway import Result, Session, check_analyst
from privsql.policy import load_policy
from privsql.results import Row, data_frame, python_rows
from privsql.sql import types

if TYPE_CHECKING:
    import pandas as pd

_READ_AHEAD = 10_000
"""Rows made into Python values at a time."""


def connect(
    policy: str | PathLike[str], analyst: str, *, tables: Mapping[str, object] | None = None
) -> Connection:
    """Open the policy as one of its analysts. `tables` gives pandas or Arrow data to the tables it names."""
    loaded = load_policy(policy)
    check_analyst(loaded, analyst)
    engine = open_engine(loaded, tables)
    try:
        return Connection(Session(loaded, engine, analyst))
    except BaseException:
        engine.close()
        raise


class _Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Connection(_Closing):
    def __init__(self, session: Session) -> None:
        self._session: Session | None = session
        self._lock = threading.Lock()

    def cursor(self) -> Cursor:
        self._open_session()
        return Cursor(self)

    def execute(self, sql: str, parameters: Sequence[object] | None = None) -> Cursor:
        return self.cursor().execute(sql, parameters)

    def commit(self) -> None:
        """Nothing waits for it: each charge is durable before its answer is computed."""
        self._open_session()

    def rollback(self) -> None:
        """Undoes nothing. In particular, it refunds nothing."""
        self._open_session()

    def close(self) -> None:
        with self._lock:
            if self._session:
                self._session.close()
                self._session.engine.close()
            self._session = None

    def _run(self, sql: str, parameters: Sequence[object]) -> Result:
        with self._lock:
            return self._open_session().execute(sql, parameters)

    def _with_margins(self, sql: str, parameters: Sequence[object], result: Result) -> Shown:
        # Under the lock, so that no SET comes between finding that the margins are free and reading them.
        with self._lock:
            return with_margins(self._open_session().execute, sql, parameters, result)

    def _open_session(self) -> Session:
        if self._session is None:
            raise InterfaceError("The connection is closed. Open a new one.")
        return self._session


class Cursor(_Closing):
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self._closed = False
        self._start(None)

    def _start(self, result: Result | None) -> None:
        self._result = result if result and result.columns is not None else None
        self._ahead: deque[Row] = deque()
        self._fetched = 0
        self._shown: Shown | None = None
        self.notices: list[str] = list(result.notices) if result else []
        """What the last statement cost, and why any groups or cells are missing."""

    @property
    def description(self) -> list[tuple[str, str, None, None, None, None, None]] | None:
        columns = self._result.columns if self._result else None
        return (
            None
            if columns is None
            else [(name, type_, None, None, None, None, None) for name, type_ in columns]
        )

    @property
    def rowcount(self) -> int:
        return int(self._result.rows.num_rows) if self._result else -1

    def execute(self, sql: str, parameters: Sequence[object] | None = None) -> Self:
        self._check_open()
        self._start(None)
        if not isinstance(sql, str):
            raise ProgrammingError(f"The statement must be a str, not {type(sql).__name__}.")
        if isinstance(parameters, str | bytes | Mapping | Set) or not isinstance(parameters, Iterable | None):
            raise ProgrammingError("Pass the parameters as a list or a tuple, one for each ?.")
        self._sql, self._parameters = sql, [] if parameters is None else list(parameters)
        self._start(self.connection._run(sql, self._parameters))
        return self

    def executemany(self, sql: str, parameters: Iterable[Sequence[object]]) -> None:
        raise NotSupportedError(
            "executemany would pay for answers and drop them. Call execute for each, or use GROUP BY."
        )

    def fetchone(self) -> Row | None:
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        size = self.arraysize if size is None else size
        if size < 0:
            raise ProgrammingError(f"fetchmany needs a size of 0 or more, not {size}.")
        result = self._current()
        start = self._fetched + len(self._ahead)
        if size > len(self._ahead) and start < self.rowcount:
            count = min(max(size - len(self._ahead), _READ_AHEAD), self.rowcount - start)
            self._ahead += python_rows(result.rows.slice(start, count), result.columns or ())
        rows = [self._ahead.popleft() for _ in range(min(size, len(self._ahead)))]
        self._fetched += len(rows)
        return rows

    def fetchall(self) -> list[Row]:
        return self.fetchmany(max(self.rowcount, 0))

    def __iter__(self) -> Iterator[Row]:
        return self

    def __next__(self) -> Row:
        if (row := self.fetchone()) is None:
            raise StopIteration
        return row

    def arrow(self) -> pa.Table:
        """The rows not yet fetched."""
        rows = self._current().rows.slice(self._fetched)
        self._ahead, self._fetched = deque(), self.rowcount
        return rows

    def df(self) -> pd.DataFrame:
        """The rows not yet fetched, with decimals as floats and dates as timestamps."""
        result = self._current()
        frame = data_frame(result.rows.slice(self._fetched), result.columns or ())
        self.arrow()  # only now, so that rows which do not convert can be fetched another way
        return frame

    def shown(self, add_margins: bool = True) -> Shown:
        """All the rows, fetched or not, and which columns are margins. Adding them costs nothing."""
        result = self._current()
        if not add_margins:
            columns = result.columns or ()
            return Shown(result.rows, columns, selected_margins(self._sql, len(columns), self._parameters))
        self._shown = self._shown or self.connection._with_margins(self._sql, self._parameters, result)
        return self._shown

    def plot(self, x: str | None = None, y: str | None = None, *, ax: Any = None) -> Any:
        """Draw `y` by `x` with error bars, and return the matplotlib axes. By default the first estimate and key."""
        return notebook.plot(self.shown(), x, y, ax)

    def _repr_html_(self) -> str | None:
        if self._closed or self.connection._session is None:
            return None
        return notebook.html(self.shown(), self.notices) if self._result else ""

    def setinputsizes(self, sizes: object) -> None:
        """Required by PEP 249, which lets it do nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Required by PEP 249, which lets it do nothing."""

    def close(self) -> None:
        self._closed, self._result, self._ahead = True, None, deque()

    def _current(self) -> Result:
        self._check_open()
        if self._result is None:
            raise ProgrammingError("There are no rows to fetch: execute a query first.")
        return self._result

    def _check_open(self) -> None:
        self.connection._open_session()
        if self._closed:
            raise InterfaceError("The cursor is closed. Get a new one from the connection.")


class _TypeGroup:
    """Equal to the type code of each of its types."""

    def __init__(self, *names: str, numbers: bool = False) -> None:
        self._names, self._numbers = names, numbers

    def __eq__(self, code: object) -> bool:
        return (
            code is self
            or code in self._names
            or (self._numbers and isinstance(code, str) and types.is_number(code))
        )

    def __hash__(self) -> int:
        return hash(self._names)


STRING = _TypeGroup("VARCHAR")
BINARY = _TypeGroup("BLOB")
NUMBER = _TypeGroup("BOOLEAN", numbers=True)
DATETIME = _TypeGroup(*types.TEMPORAL)
ROWID = _TypeGroup()

Date, Time, Timestamp, Binary = dt.date, dt.time, dt.datetime, bytes
DateFromTicks, TimestampFromTicks = dt.date.fromtimestamp, dt.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> dt.time:
    return dt.datetime.fromtimestamp(ticks).time()
