"""A real PostgreSQL and a real Spark on loopback, and a way to put tables in them."""

import importlib.util
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from privsql.engines.remote import postgres
from tests.programs import needs, real_postgres

ENGINES = ("postgres", "spark")
WHOLE = os.environ.get("PRIVSQL_ENGINES") == "all"
TWO_EXECUTORS = "local-cluster[2,1,1024]"
_numbers = itertools.count()


def fresh(name):
    return f"{name}_{os.getpid()}_{next(_numbers)}"


class Postgres:
    name = "postgres"

    def __init__(self, address):
        self.address = address

    def run(self, statement):
        with psycopg.connect(self.address, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def is_busy(self):
        return bool(self.run("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))

    def in_database(self, name):
        return Postgres(f"{self.address.rpartition('/')[0]}/{name}")

    def load(self, name, rows):
        """From Arrow. Gives the table's name, which is new each time."""
        name, link = fresh(name), postgres.Link(self.address, None)
        spelt = {"DOUBLE": "float8", "FLOAT": "real", "TINYINT": "smallint"}
        with duckdb.connect() as local, tempfile.NamedTemporaryFile(suffix=".csv") as file:
            local.execute("SET TimeZone = 'UTC'")
            relation = local.from_arrow(rows)
            types = {f'"{c}"': str(t) for c, t in zip(relation.columns, relation.types, strict=True)}
            self.run(f"CREATE TABLE {name} ({', '.join(f'{c} {spelt.get(t, t)}' for c, t in types.items())})")
            texts = relation.select(", ".join(link.sent(t).replace("$x", c) for c, t in types.items()))
            texts.to_csv(file.name, header=False, use_tmp_file=False)
            with psycopg.connect(self.address) as connection:
                with connection.cursor().copy(f"COPY {name} FROM STDIN CSV") as copy:
                    while block := file.read(1 << 20):
                        copy.write(block)
                connection.execute(f"ANALYZE {name}")
        return name


class Spark:
    name = "spark"

    def __init__(self, address, folder):
        from pyspark.sql.connect.session import SparkSession

        self.address, self.folder, self.session = address, Path(folder), SparkSession(address)

    def run(self, statement):
        return [tuple(row) for row in self.session.sql(statement).collect()]

    def in_database(self, name):
        """An address cannot name one, so the default one is emptied."""
        for table in self.session.catalog.listTables():
            self.run(f"DROP {'VIEW' if table.tableType == 'VIEW' else 'TABLE'} {table.name}")
        return self

    def is_busy(self):
        """Whether a small job has to wait for a core."""
        job = threading.Thread(target=self.run, args=["SELECT max(id) FROM range(9)"], daemon=True)
        job.start()
        job.join(3)
        return job.is_alive()

    def executors_with_tasks(self, since):
        """Each has folders of blocks. A block may be gone again, but its folder's time shows it."""
        folders = self.folder.glob("*/executor-*/blockmgr-*/*")
        return {folder.parent for folder in folders if folder.stat().st_mtime > since}

    def load(self, name, rows):
        name = fresh(name)
        (self.folder / name).mkdir()
        # Spark has no time of day.
        rows = rows.cast(
            pa.schema(f.with_type(pa.string()) if pa.types.is_time(f.type) else f for f in rows.schema)
        )
        # A large table is in two files, so that two executors each get a task.
        half = len(rows) // 2
        for n, part in enumerate([rows[:half], rows[half:]] if half > 5000 else [rows]):
            pq.write_table(part, self.folder / name / f"part{n}.parquet", row_group_size=500_000)
        self.run(f"CREATE TABLE {name} USING parquet LOCATION '{self.folder / name}'")
        return name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def started(engine, master=TWO_EXECUTORS, memory="3g"):
    if engine == "postgres":
        with real_postgres() as keywords:
            port = psycopg.conninfo.conninfo_to_dict(keywords)["port"]
            yield Postgres(f"postgresql://test@127.0.0.1:{port}/postgres")
        return
    needs(shutil.which("java"), "Java 17")
    package = Path(needs(importlib.util.find_spec("pyspark"), "pyspark[connect]").origin).parent
    with tempfile.TemporaryDirectory(prefix="privsql-spark-") as folder:
        # A home of its own, since the executors write there.
        for part in ("bin", "jars"):
            (Path(folder) / part).symlink_to(package / part)
        port, log = free_port(), Path(folder) / "log"
        with log.open("w") as output:
            server = subprocess.Popen(
                _spark_command(package, folder, master, memory, port),
                env=os.environ
                | {"SPARK_HOME": folder, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            while not _listens(port):
                assert server.poll() is None, log.read_text()[-2000:]
                time.sleep(0.3)
            spark = Spark(f"sc://127.0.0.1:{port}", folder)
            yield spark
            spark.session.client.close()
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _spark_command(package, folder, master, memory, port):
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": memory,
        "spark.master.rest.enabled": "false",
        "spark.ui.enabled": "false",
        "spark.local.dir": folder,
        "spark.sql.warehouse.dir": f"{folder}/warehouse",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.ui.retainedExecutions": 5,
        "spark.sql.ui.explainMode": "simple",
        "spark.log.level": "ERROR",
    }
    if master == TWO_EXECUTORS:
        # The tests' tables are tiny, so compiling would take longer than running.
        quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m"
        settings |= {f"spark.{part}.extraJavaOptions": quick for part in ("driver", "executor")}
        settings |= {"spark.locality.wait": 0}
        # Nothing runs until both have started.
        settings |= {"spark.cores.max": 2, "spark.scheduler.minRegisteredResourcesRatio": 1}
    options = [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    main = "org.apache.spark.sql.connect.service.SparkConnectServer"
    return [package / "bin" / "spark-submit", "--master", master, "--class", main, *options]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def some(cases, every):
    """All of them in a whole run."""
    return list(cases)[:: 1 if WHOLE else every]


def load_tpch(server, local, only=None):
    """Copies the tables of the TPC-H policy `local`. Gives a policy for them there, and their names."""
    yaml = YAML()
    policy = yaml.load(local)
    policy["tables"] = {name: entry for name, entry in policy["tables"].items() if not only or name in only}
    with duckdb.connect(local.with_name("tpch.duckdb"), read_only=True) as data:
        for name, entry in policy["tables"].items():
            entry["from"] = server.load(name, data.table(name).to_arrow_table())
            if "key" in entry and server.name == "postgres":
                server.run(f"ALTER TABLE {entry['from']} ADD PRIMARY KEY ({entry['key']})")
            for rules in entry.get("columns", {}).values():
                if rules.get("references", name) not in policy["tables"]:
                    del rules["references"]
    policy["source"], policy["state"] = server.address, fresh(server.name)
    yaml.dump(policy, path := local.with_name(f"{server.name}.yaml"))
    return path, {name: entry["from"] for name, entry in policy["tables"].items()}
