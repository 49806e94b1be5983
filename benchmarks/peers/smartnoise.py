"""SmartNoise SQL has DuckDB sample and total each person's rows, and adds noise in Python."""

from snsql import Privacy
from snsql.sql.private_reader import PrivateReader
from snsql.sql.reader.base import SqlReader

from benchmarks.peers import flat_sql


class DuckDBReader(SqlReader):
    ENGINE = "Postgres"

    def __init__(self, connection):
        super().__init__(self.ENGINE)
        self.connection = connection

    def execute(self, query, *ignored, accuracy=False):
        # DuckDB does not let a window order by random(), so that is drawn a step earlier.
        query = query.replace("RANDOM ( )", "shuffle").replace(" FROM t )", ", random() AS shuffle FROM t )")
        cursor = self.connection.execute(query)
        return [tuple(column[0] for column in cursor.description), *cursor.fetchall()]


def load(case, request):
    # Its search for a noise scale fails on large bounds, so values are given in units of the cap.
    connection = flat_sql.connect(request, f"SELECT person, k, x / {request.cap} AS x FROM ({case.flat()})")
    table = {
        "max_ids": request.rows,
        "censor_dims": False,
        "person": {"type": "int", "private_id": True},
        "k": {"type": "string" if isinstance(request.keys[0], str) else "int"},
        "x": {"type": "float", "lower": 0.0, "upper": 1.0},
    }
    sql = flat_sql.query(case)
    # Its epsilon is that of each statistic.
    privacy = Privacy(epsilon=1 / len(case.figures.keys() - {"avg"}), delta=1e-6)
    reader = PrivateReader(DuckDBReader(connection), {"bench": {"public": {"t": table}}}, privacy)

    def run():
        rows = reader.execute(sql)[1:]
        return [[*row[:-1], row[-1] * request.cap] for row in rows] if "sum" in case.figures else rows

    def plan():
        if "median" in case.figures:
            raise NotImplementedError("It has no private median.")
        return run

    return plan
