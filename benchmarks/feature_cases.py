"""A made-up shop in two sizes, and a query for each feature that both DuckDB and PostgreSQL read."""

from benchmarks.datasets import generate, write_policy

SIZES = {"small": 1_000, "large": 1_000_000}
"""Rows of `events`. There are a tenth as many users, items and rows of `wide`."""

_REGIONS = [f"region {n}" for n in range(10)]
_TABLES = {
    "items": {"protection": "public", "key": "id"},
    "users": {"protection": "noise", "key": "id", "unit": "id", "columns": {"region": {"values": _REGIONS}}},
    "events": {
        "protection": "noise",
        "unit": "user_id",
        "columns": {
            "user_id": {"references": "users"},
            "item_id": {"references": "items"},
            "kind": {"values": list(range(5))},
            "day": {"bounds": ["2024-01-01", "2025-12-31"]},
        },
    },
    "wide": {"protection": "noise", "unit": "row"},
    "census": {
        "from": "census_rows",
        "protection": "anonymize",
        "unit": "row",
        "k": 10,
        "columns": {"age": {"kind": "quasi"}, "region": {"kind": "quasi"}, "plan": {"kind": "sensitive"}},
    },
}


def _any(count):
    return f"floor({count} * random())::INT"


def shop(size):
    """Gives the paths of the database and of its policy."""
    rows, tenth = SIZES[size], SIZES[size] // 10
    person = f"18 + {_any(70)} AS age, 'region ' || {_any(10)} AS region, {_any(4)} AS plan"
    event = f"""{_any(tenth)} AS user_id, {_any(tenth)} AS item_id, {_any(5)} AS kind, '/page/' || {_any(50)} AS page,
        DATE '2024-01-01' + {_any(730)} AS day, 100 * random() ^ 3 AS amount, 1 + {_any(9)} AS quantity"""
    queries = {
        "items": f"SELECT range::INT AS id, 'item ' || range AS name, {_any(20)} AS shelf FROM range({tenth})",
        "users": f"SELECT range::INT AS id, {person} FROM range({tenth})",
        "events": f"SELECT {event} FROM range({rows})",
        "wide": f"SELECT {', '.join(f'{_any(100)} AS c{n}' for n in range(500))} FROM range({tenth})",
        "census_rows": "FROM users",
    }
    database = generate(f"shop_{size}", queries | {"census": "FROM users"})
    return database, write_policy(database, "features", _TABLES)


_THIRTY = ", ".join(f"{f}(amount + {n} * quantity)" for n in range(15) for f in ("sum", "avg"))
_GAPS = "SELECT user_id, day - lag(day) OVER (PARTITION BY user_id ORDER BY day) AS gap FROM events"
_TOTALS = "SELECT kind, count(*), sum(amount), avg(amount) FROM events GROUP BY 1"

FEATURES = {
    "count": "SELECT count(*) FROM events",
    "count, sum, avg": _TOTALS,
    "Gaussian noise": _TOTALS,
    "stored answer": _TOTALS,
    "count distinct": "SELECT kind, count(DISTINCT item_id) FROM events GROUP BY 1",
    "stddev, corr": "SELECT kind, stddev(amount), corr(amount, quantity) FROM events GROUP BY 1",
    "median by month": "SELECT date_trunc('month', day), median(amount) FROM events GROUP BY 1",
    "min, max": "SELECT min(amount), max(amount) FROM events",
    "private groups": "SELECT page, count(*) FROM events WHERE page LIKE '/page/1%' GROUP BY 1",
    "many private groups": "SELECT item_id + 0, count(*) FROM events GROUP BY 1",
    "many public groups": "SELECT name, count(*), sum(amount) FROM events JOIN items ON id = item_id GROUP BY 1",
    "30 aggregates": f"SELECT kind, {_THIRTY} FROM events GROUP BY 1",
    "500 columns": "SELECT avg(c499) FROM (SELECT * FROM wide) AS w WHERE c0 < 50",
    "join": "SELECT region, sum(amount) FROM events JOIN users ON id = user_id GROUP BY 1",
    "EXISTS": "SELECT count(*) FROM users WHERE EXISTS (SELECT 1 FROM events WHERE user_id = id AND amount > 90)",
    "window by person": f"SELECT count(DISTINCT user_id) FROM ({_GAPS}) AS gaps WHERE gap < 30",
    "ROLLUP": "SELECT kind, date_trunc('year', day) AS y, count(*) FROM events GROUP BY ROLLUP (kind, y)",
    "subquery": "SELECT count(*) FROM events WHERE amount > (SELECT avg(amount) FROM events)",
    "public table": "SELECT shelf, count(*) FROM items GROUP BY 1",
    "rows of a view": "SELECT * FROM census",
    "EXPLAIN": f"EXPLAIN {_TOTALS}",
    "DESCRIBE, 500 columns": "DESCRIBE wide",
}

DEFAULTS = {"epsilon": "1", "mechanism": "auto", "reuse": "off"}
SETTINGS = {
    "Gaussian noise": {"mechanism": "gaussian"},
    "stored answer": {"reuse": "on"},
    # At epsilon 1 groups of ten rows are hidden, and nothing would be sent.
    "many private groups": {"epsilon": "1000"},
    "many public groups": {"epsilon": "1000"},
}
