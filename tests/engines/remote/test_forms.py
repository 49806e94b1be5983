"""Each function that an engine takes gives DuckDB's values there, and no value in any row can make it fail."""

import itertools
import math
import re
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

import privsql
from privsql.catalog import Catalog
from privsql.engines.duckdb import DuckDBEngine
from privsql.engines.opening import open_engine
from privsql.engines.public import PublicDatabase
from privsql.engines.remote.values import Unsupported
from privsql.plan import plan
from privsql.policy import load_policy
from privsql.sql.check import check_query
from privsql.sql.parse import parse
from tests.engines.remote.servers import WHOLE, some
from tests.plan.test_functions import ENTRIES, PLACEHOLDER, USUAL, VALUES
from tests.support import write_policy

ORDINARY = {
    "BOOLEAN": ["true", "false"],
    "SMALLINT": ["1", "2", "-32768", "32767"],
    "INTEGER": ["3", "12", "0", "-1", "-4", "1", "2024"],
    "BIGINT": ["1", "2", "-7", "70000"],
    "DECIMAL(18,3)": ["1.5", "2", "0", "-2.5", "0.001", "-12.345"],
    "DECIMAL(38,30)": ["1.5", "-2"],
    "DECIMAL(38,0)": ["3", "-20"],
    "FLOAT": ["1.5", "2", "-0.25"],
    "DOUBLE": ["0.25", "7.5", "0", "-1", "-2.5", "8", "1000", "1.005"],
    "VARCHAR": ["12", " aab,Éx ", "", "\\", "a%_b", "Straße ΟΔΟΣ", "x'${y}\"😀", "a", " -2.5e1"],
    "DATE": ["2020-02-29", "1999-12-31", "2021-01-03", "1969-07-20", "1500-03-01", "9999-12-31"],
    "TIMESTAMP": ["2020-03-29 02:30:01", "1969-07-20 23:59:59.5", "2024-01-31 12:00:00", "1999-12-27"],
    "TIMESTAMPTZ": ["2020-03-29 02:30:01", "1969-07-20"],
}
AWKWARD = {type_: [*VALUES.get(type_, values)] for type_, values in ORDINARY.items()}
AWKWARD["DECIMAL(38,0)"] += ["9" * 38, "-" + "9" * 38]
AWKWARD["DOUBLE"] += ["1e-200"]
AWKWARD["DATE"] += ["294000-01-01", "4600-01-01 (BC)", "0001-01-01", "99999-12-31"]
AWKWARD["TIMESTAMP"] += ["294000-01-01", "4600-01-01 (BC)", "0001-01-01", "99999-12-31 23:59:59"]
COLUMNS = {type_: re.sub(r"\W", "", type_).lower() for type_ in ORDINARY}
UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
MORE = [
    *(f"date_trunc('{unit}', ts); date_diff('{unit}', d, ts); date_part('{unit}', ts)" for unit in UNITS),
    r"""s LIKE '%a%b_'; s LIKE '%a%x%'; s NOT LIKE 'a_%'; s LIKE '\'; s ILIKE '%A%é%'; s ILIKE 'STRA%'; d - d;
    ts - ts; ts + INTERVAL '1 month 1 day'; d - INTERVAL 1 YEAR; d + n; ts - ts > INTERVAL 5 DAY; d < ts;
    strftime(ts, '%A %d %b %y, %H:%M:%S (%j)'); CAST(d AS VARCHAR); CAST(s AS DOUBLE); CAST(s AS DECIMAL(9,2));
    CAST(x AS INTEGER); CAST(x AS FLOAT); CAST(x AS DECIMAL(9,2)); CAST(x AS BIGINT); CAST(n AS TINYINT);
    CAST(n AS VARCHAR); CAST(b AS VARCHAR); CAST(x AS BOOLEAN); CAST(ts AS DATE); CAST(d AS TIMESTAMP);
    n * m; n - m; abs(n); -n; round(n, -1); x / 0; 0 / x; x * 1e300; x * 1e-300; n // 0; n // -1; n % 0;
    power(0, x); power(x, -0.5); power(-2, x); s IN ('a', 'x''${y}"😀'); split_part(s, '', n); lpad(s, 3, '')""",
    # Nested so deeply that the guards must name their arguments.
    "sqrt(" * 6 + "x" + " / y * x)" * 6,
]
CALLS = [*ENTRIES, *(call.strip() for calls in MORE for call in calls.split(";"))]


class World:
    def __init__(self, folder, server):
        self.server, frames = server, {"ordinary": _pairs(ORDINARY), "awkward": _pairs(AWKWARD)}
        self.stored = {name: server.load(name, rows) for name, rows in frames.items()}
        tables = ", ".join(f"{n}: {{protection: noise, unit: id, from: {s}}}" for n, s in self.stored.items())
        self.policy = load_policy(write_policy(folder, tables, extra=f"source: {server.address}"))
        self.engine = open_engine(self.policy)
        self.local = DuckDBEngine(self.policy.model_copy(update={"source": None}), frames)
        self.catalog = Catalog(self.policy, self.engine, None)
        self.public = PublicDatabase(self.catalog.schemas, self.catalog.contents)

    def close(self):
        for part in (self.engine, self.local, self.public):
            part.close()

    def planned(self, table, values):
        """The private statement, with a column for each value."""
        tree = parse(
            f"SELECT n, {', '.join(f'count(DISTINCT {value})' for value in values)} FROM {table} GROUP BY n"
        ).tree
        check_query(tree, self.catalog.schemas)
        (release,) = plan(tree, self.policy, self.catalog.schemas, self.public).releases
        return release.rows

    def taken(self, values):
        """Those that neither the planner nor the engine refuses."""
        with self.engine.snapshot() as snapshot:
            for value in dict.fromkeys(values):
                try:
                    snapshot.translate(self.planned("ordinary", [value]), strict=True)
                except (privsql.DatabaseError, Unsupported):
                    continue
                yield value

    def rows(self, engine, query):
        with engine.snapshot() as snapshot:
            return snapshot.fetch(query).sort_by("k0")


def _pairs(values):
    """Two columns of each type, with every pair of its values."""
    places = list(itertools.product(range(max(map(len, values.values())) + 1), repeat=2))
    items = [f"CAST(unnest(?) AS {type_}) AS {COLUMNS[type_]}_{n}" for type_ in values for n in (0, 1)]
    lists = [
        [[*pool, None][p[n] % (len(pool) + 1)] for p in places] for pool in values.values() for n in (0, 1)
    ]
    with duckdb.connect() as data:
        data.execute("SET TimeZone = 'UTC'")
        ids = f"unnest(range({len(places)}))"
        return data.sql(
            f"SELECT {ids} AS n, {ids} // 3 AS id, {', '.join(items)}", params=lists
        ).to_arrow_table()


@pytest.fixture(scope="module")
def world(tmp_path_factory, server):
    with closing(World(tmp_path_factory.mktemp("forms"), server)) as opened:
        yield opened


def spelt(call, types):
    """The first placeholder reads one column of its type, and the others its twin."""
    places = itertools.chain([0], itertools.repeat(1))
    return PLACEHOLDER.sub(
        lambda m: f"{COLUMNS[(USUAL | types)[m[1]]]}_{next(places)}" if m[1] else m[0], call
    )


def in_types(call):
    """With each placeholder in turn in every type, and with all in one type."""
    names = sorted({name for name in PLACEHOLDER.findall(call) if name})
    groups = [names, *([name] for name in names)]
    return [spelt(call, dict.fromkeys(group, type_)) for type_ in ORDINARY for group in groups]


@pytest.fixture(scope="module")
def cases(world):
    other_types = some(itertools.chain(*map(in_types, CALLS)), 47)
    return list(world.taken([*(spelt(call, {}) for call in CALLS), *other_types]))


def batches(values):
    return [values[start : start + 40] for start in range(0, len(values), 40)]


def texts(table):
    """Python has no value for some dates."""
    with duckdb.connect() as local:
        local.execute("SET TimeZone = 'UTC'")
        # Equal intervals have several spellings.
        spans = [
            f"epoch_us({f.name}) AS {f.name}" if "interval" in str(f.type) else f.name for f in table.schema
        ]
        relation = local.from_arrow(table).select(", ".join(spans))
        return relation.select("CAST(COLUMNS(*) AS VARCHAR)").to_arrow_table()


def same(got, wanted, type_):
    if str(type_) not in ("double", "float"):
        # Calculating with dates is offered from the year 1 to 9999.
        return got == wanted or (got is None and bool(re.match(r"\d{5,}-|.*\(BC\)", wanted)))
    got, wanted = (
        None if text is None or not math.isfinite(float(text)) else float(text) for text in (got, wanted)
    )
    close = None not in (got, wanted) and math.isclose(
        got, wanted, rel_tol=1e-6 if type_ == "float" else 1e-12
    )
    return close or got == wanted


def differences(world, values):
    query = world.planned("ordinary", values)
    got, wanted = world.rows(world.engine, query), world.rows(world.local, query)
    assert got.schema.types == wanted.schema.types or len(values) > 1
    for name, type_, ours, theirs in zip(
        wanted.column_names, wanted.schema.types, texts(got).columns, texts(wanted).columns, strict=True
    ):
        odd = [
            pair for pair in zip(ours.to_pylist(), theirs.to_pylist(), strict=True) if not same(*pair, type_)
        ]
        if odd and len(values) == 1:
            yield f"{values[0]} gives {odd[0][0]!r} for {odd[0][1]!r} in {len(odd)} rows of {name}"
        elif odd:
            half = len(values) // 2
            yield from (*differences(world, values[:half]), *differences(world, values[half:]))
            return


def test_gives_the_values_of_duckdb(world, cases):
    assert len(cases) > 150
    found = [line for batch in batches(cases) for line in differences(world, batch)]
    assert not found, "\n".join(found)


def test_cannot_fail(world, cases):
    for batch in batches(cases):
        assert len(world.rows(world.engine, world.planned("awkward", batch))) > 150


def test_no_aggregate_or_step_of_a_release_can_fail(world):
    numbers = [f"{COLUMNS[type_]}_0" for type_ in ("DOUBLE", "BIGINT", "DECIMAL(38,30)", "DECIMAL(38,0)")]
    with privsql.connect(world.policy._origin.path, "ann") as con:
        for x in numbers if WHOLE else numbers[:1]:
            own = f"SELECT id, sum({x}) AS a, avg({x}) AS b, var_pop({x}) AS c FROM awkward GROUP BY id"
            con.execute("SET epsilon = 1000000")
            con.execute(f"SELECT sum(a), sum(b), sum(c) FROM ({own})")
            over = f"PARTITION BY id ORDER BY {x} RANGE BETWEEN 5 PRECEDING AND 1e9 FOLLOWING"
            own = f"SELECT count(*) OVER ({over}) AS a, sum({x}) OVER (PARTITION BY id) AS b FROM awkward"
            con.execute(f"SELECT sum(a), sum(b) FROM ({own})")
            own = f"SELECT arg_max({x}, date_0) AS a, median({x}::DOUBLE) AS b FROM awkward GROUP BY id"
            con.execute(f"SELECT sum(a), sum(b) FROM ({own})")
            con.execute("SET mechanism = gaussian")
            con.execute(f"SELECT boolean_1, stddev({x}), sum({x} * double_1) FROM awkward GROUP BY 1")
            con.execute("SET mechanism = auto")
        keys = "double_0, varchar_0, date_0, timestamp_0, decimal3830_0"
        assert (
            con.execute(
                f"SELECT count(*) FROM (SELECT {keys}, count(*) FROM awkward GROUP BY ALL)"
            ).fetchone()[0]
            > 9
        )


def test_a_sum_of_bigints_is_exact_past_64_bits(world):
    query = "SELECT 0 AS k0, sum(bigint_0) AS low, sum(bigint_0) FILTER (bigint_0 > 0) AS high FROM awkward"
    (got,), (wanted,) = (world.rows(engine, query).to_pylist() for engine in (world.engine, world.local))
    assert got == wanted and got["high"] > 2**66


def test_the_awkward_values_do_break_unguarded_calls(world):
    calls = {"postgres": "double_0 * double_1", "spark": "date_trunc('year', date_0)"}
    with pytest.raises(Exception, match=r"verflow|nderflow"):
        world.server.run(f"SELECT max({calls[world.server.name]}) FROM {world.stored['awkward']}")


def test_the_docs_list_what_is_refused(world):
    page = (Path(__file__).parents[3] / "docs" / "deployment.md").read_text()
    (line,) = re.findall(r"^\| Refused on both .*", page, re.M)
    taken = set(world.taken(spelt(entry, {}) for entry in ENTRIES))
    assert re.findall("`(.*?)`", line) == [entry for entry in ENTRIES if spelt(entry, {}) not in taken]
