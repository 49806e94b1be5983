"""Each feature's time through DB-API, the command line and the proxy, beside plain DuckDB."""

import subprocess
import sys
from functools import partial

from benchmarks.datasets import ANALYST, plain, private
from benchmarks.feature_cases import DEFAULTS, FEATURES, SETTINGS, SIZES, shop
from benchmarks.markdown import table, targets
from benchmarks.timing import fetch, stopwatch, take_turns, timed
from tests.proxy.serving import Server

DATABASE_LIBRARIES = {"duckdb", "sqlglot", "pyarrow", "pandas", "numpy", "sqlite3"}


def _python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done


def _command(*arguments):
    return timed(partial(_python, "-m", "privsql", *arguments))[0]


def _feature(name, policy, ours, proxy, exact):
    sql, settings = FEATURES[name], DEFAULTS | SETTINGS.get(name, {})
    for connection in (ours, proxy):
        for setting, value in settings.items():
            connection.execute(f"SET {setting} = '{value}'")
    first, rows = timed(fetch, ours, sql)
    contenders = {
        "DuckDB": stopwatch(exact, sql),
        "DB-API": stopwatch(ours, sql),
        "proxy": stopwatch(proxy, sql),
    }
    options = ["--epsilon", settings["epsilon"], "--mechanism", settings["mechanism"]]
    options += ["--no-reuse"] if settings["reuse"] == "off" else []
    return take_turns(contenders, rounds=5, allowance=400) | {
        "rows": len(rows),
        "first": first,
        "CLI": _command("query", policy, "--analyst", ANALYST, *options, sql),
    }


def _size(size):
    database, policy = shop(size)
    commands = {"publish": _command("publish", policy), "budget": _command("budget", policy)}
    starting, server = timed(Server, policy)
    with server, server.connect() as proxy, private(policy) as ours, plain(database) as exact:
        features = {name: _feature(name, policy, ours, proxy, exact) for name in FEATURES}
    return {"features": features, "commands": commands | {"serve, until it listens": starting}}


def measure():
    imports = _python("-X", "importtime", "-m", "privsql", "--help").stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in imports}
    return {
        "sizes": {size: _size(size) for size in SIZES},
        "help": _command("--help"),
        "imported": sorted(imported & DATABASE_LIBRARIES),
    }


def _table(size, features):
    columns = ("rows", "DuckDB", "DB-API", "first", "proxy", "CLI")
    ratios = {name: row["DB-API"] / row["DuckDB"] for name, row in features.items()}
    rows = [
        [name, *(features[name][column] for column in columns), f"{ratios[name]:.1f}x"]
        for name in sorted(ratios, key=ratios.get, reverse=True)
    ]
    header = ["Rows out", "DuckDB", "DB-API", "DB-API, cold", "Proxy", "CLI", "DB-API to DuckDB"]
    return table([f"{SIZES[size]:,} rows, ms", *header], rows)


def render(result):
    sizes, imported = result["sizes"], result["imported"]
    commands = [[name, *(s["commands"][name] for s in sizes.values())] for name in sizes["small"]["commands"]]
    measured = f"{', '.join(imported) or 'none'}; {result['help']:.0f} ms"
    return [
        *(_table(size, sizes[size]["features"]) for size in ("large", "small")),
        table(["Command, ms", *(f"{rows:,} rows" for rows in SIZES.values())], commands),
        targets(("`privsql --help` imports no database library", measured, not imported)),
    ]
