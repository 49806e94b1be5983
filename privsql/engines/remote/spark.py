"""Spark 4, through Spark Connect.

Spark has no snapshots, and recomputes a cached step when it sees fit. So a release reads the source in one
statement, and each step that it keeps is a local checkpoint: one that is lost fails the query.
"""

import secrets
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import grpc
import pyarrow as pa

from privsql.engines.remote.links import StoredColumn, StoredTable, unreachable
from privsql.engines.remote.spark_forms import SPARK
from privsql.engines.remote.values import digits, family
from privsql.errors import DatabaseError, PolicyError
from privsql.policy.scalars import TIMESTAMPTZ

# privsql exchanges only Arrow with Spark, and PySpark repeats these for each session.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
warnings.filterwarnings("ignore", "The SQL config 'spark.sql.parser.escapedStringLiterals'")
from pyspark.errors import AnalysisException, PySparkException  # noqa: E402
from pyspark.sql import types as spark_types  # noqa: E402
from pyspark.sql.connect.client.core import DefaultChannelBuilder  # noqa: E402
from pyspark.sql.connect.client.retries import DefaultPolicy  # noqa: E402
from pyspark.sql.connect.dataframe import DataFrame  # noqa: E402
from pyspark.sql.connect.plan import (  # noqa: E402
    SQL,
    CachedRemoteRelation,
    RemoveRemoteCachedRelation,
    SubqueryAlias,
)
from pyspark.sql.connect.session import SparkSession  # noqa: E402

_SETTINGS = {
    "spark.sql.ansi.enabled": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    # The parser otherwise remembers every nested expression for good, and fills the driver's memory.
    "spark.sql.parser.manageParserCaches": "true",
    "spark.sql.parser.parserDfaCacheFlushRatio": "10",
    "spark.sql.variable.substitute": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.legacy.sizeOfNull": "false",
    # The default, 16, sends all but the first 65,536 people of a task to a much slower table.
    "spark.sql.codegen.aggregate.fastHashMap.capacityBit": "18",
    # Skipping a file would make one person's rows depend on the others' in it.
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    # The default is to fail on reading an ancient date.
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
}
_PLAIN = {
    **{
        name.lower(): name for name in ("BOOLEAN", "TINYINT", "SMALLINT", "BIGINT", "FLOAT", "DOUBLE", "DATE")
    },
    **{"int": "INTEGER", "timestamp": TIMESTAMPTZ, "timestamp_ntz": "TIMESTAMP"},
}
_WATCHER = """
import sys
told = sys.stdin.read().split(" ", 1)
from privsql.engines.remote.spark import end_abandoned
end_abandoned(*told)
"""
_ROW_ID = StoredColumn("VARCHAR", "concat(_metadata.file_path, ' ', _metadata.row_index)")
_ROW_NUMBER = StoredColumn("BIGINT", "monotonically_increasing_id()")


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


class Link:
    dialect = SPARK

    def __init__(self, address: str, seconds: float | None) -> None:
        self._address, self._seconds = address, seconds
        self._row_ids: dict[str, StoredColumn | None] = {}

    @cached_property
    def _spark(self) -> SparkSession:
        """A session of its own, so that its settings and tables touch no other."""
        try:
            spark = SparkSession(self._address)
            watcher = _watch(self._address, spark.session_id) if self._seconds else None
            # A channel that is still open when Python ends makes it hang.
            self._release = weakref.finalize(self, _release, spark, watcher)
            # By default a client tries for ten minutes.
            spark.client.set_retry_policies([DefaultPolicy(max_retries=1)])
            spark.client.disable_reattachable_execute()
            spark.conf._set_all(_SETTINGS, silent=False)  # type: ignore[arg-type]
        except (PySparkException, grpc.RpcError, ValueError) as error:
            raise unreachable("Spark", error) from None
        return spark

    @contextmanager
    def errors(self) -> Iterator[SparkSession]:
        spark = self._spark
        try:
            yield spark
        except (PySparkException, grpc.RpcError) as error:
            # A server that has restarted, or forgotten the session, has forgotten the settings too.
            if not self._is_alive(spark):
                self.close()
                raise unreachable("Spark", error) from None
            raise DatabaseError(f"Spark: {str(error).strip().splitlines()[0][:500]}") from None

    def _is_alive(self, spark: SparkSession) -> bool:
        with suppress(PySparkException, grpc.RpcError, ValueError):
            return spark.conf.get("spark.sql.variable.substitute") == "false"
        return False

    def list_tables(self) -> list[str]:
        with self.errors() as spark:
            return sorted(
                t.name for t in spark.catalog.listTables() if t.tableType in ("MANAGED", "EXTERNAL")
            )

    def describe(self, name: str, exact: Sequence[str]) -> StoredTable | None:
        if "_spark" in vars(self) and not self._is_alive(self._spark):
            self.close()
        table = ".".join(map(_quoted, name.split(".")))
        with self.errors() as spark:
            if table not in self._row_ids:
                if not spark.catalog.tableExists(table):
                    return None
                self._row_ids[table] = _row_id(spark, name, table)
            # A session otherwise goes on reading the files that it first found.
            spark.sql(f"REFRESH TABLE {table}")
            columns = {field.name: _column(field) for field in spark.table(table).schema}
        return StoredTable(table, columns, self._row_ids[table], _ROW_NUMBER)

    def sent(self, type_: str) -> str:
        if type_ == "HUGEINT":
            return "TRY_CAST($x AS DECIMAL(38,0))"
        return {"float": "CAST($x AS DOUBLE)", "null": "CAST($x AS INTEGER)"}.get(family(type_), "($x)")

    def received(self, type_: str) -> str:
        return "($x)"

    @contextmanager
    def session(self) -> Iterator["_Session"]:
        session = _Session(self, self._seconds)
        try:
            yield session
        finally:
            with suppress(DatabaseError):
                session.close()

    def close(self) -> None:
        if vars(self).pop("_spark", None):
            self._release()


def _watch(address: str, session: str) -> subprocess.Popen[bytes]:
    """Spark goes on with a query whose client was killed, which is how the proxy cancels one.

    So a process waits for this one's end of a pipe to close, and then ends the session.
    """
    command = [sys.executable, "-P", "-c", _WATCHER]
    quiet = subprocess.DEVNULL
    watcher = subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    assert watcher.stdin
    watcher.stdin.write(f"{session} {address}".encode())
    return watcher


def end_abandoned(session: str, address: str) -> None:
    channel = DefaultChannelBuilder(address)
    channel.set("session_id", session)
    spark = SparkSession(channel)
    spark.client.set_retry_policies([DefaultPolicy(max_retries=1)])
    _release(spark, None)


def _release(spark: SparkSession, watcher: subprocess.Popen[bytes] | None) -> None:
    if watcher:
        with watcher:
            watcher.kill()
    with suppress(PySparkException, grpc.RpcError):
        spark.client.release_session()
    spark.client.close()


def _row_id(spark: SparkSession, name: str, table: str) -> StoredColumn | None:
    if spark.catalog.getTable(table).tableType not in ("MANAGED", "EXTERNAL"):
        raise PolicyError(
            f"`{name}` is computed on each reading, so it could fail for some filters and reveal a row. Name a table."
        )
    with suppress(AnalysisException):
        spark.sql(f"SELECT {_ROW_ID.sql} FROM {table}")
        return _ROW_ID
    return None


def _column(field: spark_types.StructField) -> StoredColumn:
    value, kind = _quoted(field.name), field.dataType
    type_ = _PLAIN.get(kind.simpleString()) or kind.simpleString().upper()
    if kind.simpleString() in _PLAIN or (family(type_) == "decimal" and digits(type_)[1] >= 0):
        return StoredColumn(type_, f"CAST({value} AS {SPARK.type(type_)})")
    text = f"hex({value})" if type_ == "BINARY" else f"CAST({value} AS string)"
    loose = isinstance(kind, spark_types.StringType) and not kind.isUTF8BinaryCollation()
    return StoredColumn("VARCHAR", f"collate({text}, 'UTF8_BINARY')" if loose else text, loose)


class _Session:
    def __init__(self, link: Link, seconds: float | None) -> None:
        self._link, self._seconds = link, seconds
        self._spark = link._spark
        self._tag = f"privsql_{secrets.token_hex(8)}"
        self._tables: dict[str, DataFrame] = {}

    @contextmanager
    def _running(self) -> Iterator[SparkSession]:
        timer = threading.Timer(self._seconds or 0, self._interrupt)
        if self._seconds:
            timer.start()
        self._spark.addTag(self._tag)
        try:
            with self._link.errors():
                yield self._spark
        except KeyboardInterrupt:
            self._interrupt()
            raise
        finally:
            timer.cancel()
            self._spark.removeTag(self._tag)

    def _interrupt(self) -> None:
        with suppress(PySparkException, grpc.RpcError):
            self._spark.interruptTag(self._tag)

    def _offer(self, frame: object) -> str:
        name = f"{self._tag}_{len(self._tables)}_"
        assert isinstance(frame, DataFrame)
        self._tables[name] = frame
        return name

    def _frame(self, query: str) -> DataFrame:
        """Its tables travel with it. Views, `spark.sql` and `toArrow` would each cost another round trip."""
        tables = [SubqueryAlias(frame._plan, name) for name, frame in self._tables.items() if name in query]
        return DataFrame(SQL(query, views=tables), self._spark)

    def add(self, rows: pa.Table, types: Sequence[str]) -> str:
        if not rows.num_rows:  # PySpark will not take the types from an empty table
            nulls = (f"CAST(NULL AS {SPARK.type(type_)}) AS c{n}" for n, type_ in enumerate(types))
            return f"(SELECT {', '.join(nulls)} WHERE false)"
        with self._running() as spark:
            name = self._offer(spark.createDataFrame(rows))
        columns = (f"CAST(c{n} AS {SPARK.type(type_)}) AS c{n}" for n, type_ in enumerate(types))
        return f"(SELECT {', '.join(columns)} FROM {name})"

    def keep(self, query: str) -> str:
        with self._running() as spark:
            # PySpark files a checkpoint under the thread's active session, which may be the caller's own.
            active = SparkSession._active_session
            before, active.session = getattr(active, "session", None), spark
            try:
                return self._offer(self._frame(query).localCheckpoint(eager=True))
            finally:
                active.session = before

    def fetch(self, query: str, types: Sequence[str]) -> pa.Table:
        # Spark lets a string hold any bytes, and Arrow does not.
        texts = (f"make_valid_utf8(c{n}) AS c{n}" if t == "VARCHAR" else f"c{n}" for n, t in enumerate(types))
        with self._running():
            return self._frame(f"SELECT {', '.join(texts)} FROM ({query})")._to_table()[0]

    def plan(self, query: str) -> None:
        with self._running():
            # Some subqueries are turned down only by the optimizer.
            self._frame(query).inputFiles()

    def close(self) -> None:
        client = self._spark.client
        if client.is_closed:
            return
        with self._link.errors():
            while self._tables:
                _, frame = self._tables.popitem()
                # Left to a finalizer, this call can block for good.
                if isinstance(kept := frame._plan, CachedRemoteRelation):
                    removal = RemoveRemoteCachedRelation(kept).command(client)
                    kept._spark_session = None  # type: ignore[assignment]
                    client.execute_command(removal)
