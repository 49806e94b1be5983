"""Reads CSV files, sheets and JSON Lines files into one typed table."""

import glob
import re
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.cells import CELLS, read_cells
from privsql.engines.connection import cause
from privsql.engines.delimited import Layout, open_text, write_body
from privsql.engines.spellings import LOOKS, Cells, Reading, convert, of
from privsql.engines.templates import create, fill, rows, select_as
from privsql.errors import PolicyError
from privsql.policy import Csv, Table
from privsql.trees import Expr, cast, column, table

TOTAL = "(?i)(grand |sub)?totals?:?"
_JSON_KINDS = {"VARCHAR": "text", "BOOLEAN": "booleans", "OBJECT": "objects", "ARRAY": "lists"}


def read_csv(connection: DuckDBPyConnection, paths: list[Path], entry: Table, scratch: Path) -> exp.Select:
    """A query for the files' rows, which stays valid on this connection."""
    layout = read_cells(connection, paths, entry, scratch)
    return _typed(*judge_cells(connection, layout, entry))


def judge_cells(
    connection: DuckDBPyConnection, layout: Layout, entry: Table, whole: bool = True
) -> tuple[dict[str, Expr], dict[str, Reading]]:
    """Each column's place in CELLS, and how to read it."""
    options = entry.csv or Csv()
    cells = _named_cells(connection, list(layout.names))
    _refuse_stray_rows(connection, cells)
    # A name that the policy uses too shows that the first line is a header.
    sure = options.header is not None or not cells.keys().isdisjoint(entry.named_columns)
    for name, cell in cells.items():
        if not sure and (looks_like_data(name) or _first(connection, cell.eq(name))):
            raise _doubtful_header(f"{name!r} looks like a value")
    readings = _readings(connection, cells, entry, options, whole=whole)
    if not sure and not entry.named_columns and (entry.protection != "public" or layout.titled):
        types = connection.sql(_typed(cells, readings).sql("duckdb")).types
        if all(str(type_) == "VARCHAR" for type_ in types):
            title = " (a title above it needs `skip: N` too)" * layout.titled
            raise _doubtful_header(f"every column is text{title}")
    return cells, readings


def _typed(texts: Mapping[str, Expr], readings: Mapping[str, Reading]) -> exp.Select:
    return select_as({name: of(readings[name].value, text) for name, text in texts.items()}).from_(
        table(CELLS)
    )


def looks_like_data(name: str) -> bool:
    return any(re.fullmatch(pattern, name) for pattern in LOOKS.values())


def _doubtful_header(reason: str) -> PolicyError:
    return PolicyError(
        f"the first line may be someone's data and not column names, since {reason}. "
        "Set `csv: {header: true}`, or `csv: {header: false, names: [first, second, ...]}`."
    )


def _first(connection: DuckDBPyConnection, condition: Expr) -> int | None:
    query = fill("SELECT min(rowid) + 1 FROM $cells WHERE $test", cells=table(CELLS), test=condition)
    place: int | None = rows(connection, query)[0][0]
    return place


def _named_cells(connection: DuckDBPyConnection, header: list[str]) -> dict[str, Expr]:
    found: dict[str, Expr] = {}
    refuse_repeats([name for name in header if name])
    for i, name in enumerate(header):
        cell = column(f"c{i}")
        if not name and not _first(connection, cell.is_(exp.null()).not_()):
            continue
        if not name and (i > 0 or "column0" in header):  # pandas leaves its index, the first, unnamed
            raise PolicyError(
                f"column {i + 1} has values but no name. Name it or, if the first line is a title, "
                "set `csv: {skip: N}` to the number of lines above the header."
            )
        found[name or "column0"] = cell
    return found


def refuse_repeats(names: list[str]) -> None:
    """DuckDB would quietly rename the second, and a hidden column could then be served under that name."""
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise PolicyError(f"{count} columns are named `{name}` (SQL ignores case). Rename all but one.")


def _refuse_stray_rows(connection: DuckDBPyConnection, cells: dict[str, Expr]) -> None:
    same = exp.and_(*(cell.eq(name) for name, cell in cells.items()))
    if len(cells) > 1 and (place := _first(connection, same)):
        raise PolicyError(f"data row {place} repeats the header. Remove it.")
    label = exp.func("coalesce", *cells.values(), exp.null())
    total = fill("regexp_full_match($label, $total)", label=label, total=TOTAL)
    last = rows(connection, exp.select("count(*)").from_(CELLS))[0][0]
    if last > 1 and _first(connection, total) == last:
        raise PolicyError("the last row is a total of the others. Remove it or, if it is data, move it up.")
    if last > 1 and len(cells) > 2:
        first, *others = cells.values()
        alone = exp.func("coalesce", *others).is_(exp.null())
        if _first(connection, exp.and_(alone, fill("contains($x, ' ')", x=first))) == last:
            raise PolicyError(
                "the last row looks like a note below the table. Remove it or, if it is data, move it up."
            )


def _readings(
    connection: DuckDBPyConnection,
    texts: dict[str, Expr],
    entry: Table,
    options: Csv | None,
    strings: Container[str] = (),
    whole: bool = True,
) -> dict[str, Reading]:
    """`strings` are JSON's quoted columns, which may hold dates but neither numbers nor booleans."""
    unit = [texts[name] for name in entry.unit_columns if name in texts]
    owner = exp.Anonymous(this="hash", expressions=unit or [column("rowid")])
    cells = Cells(connection, options, None if entry.protection == "public" else owner, whole)
    typed, problems = {}, []
    for name, text in texts.items():
        rules = entry.column(name)
        try:
            if entry.uses(name):
                # A hidden column's type tells analysts nothing.
                scope = replace(cells, owner=None) if rules.hidden else cells
                typed[name] = convert(scope, text, name, rules, ("date",) if name in strings else (*LOOKS,))
            else:  # kept out of the copy, but for its name
                typed[name] = Reading(cast(exp.null(), "VARCHAR"))
        except PolicyError as error:
            problems.append(str(error))
    if problems:
        raise PolicyError("\n".join(problems))
    return typed


def read_json(connection: DuckDBPyConnection, paths: list[Path], entry: Table, scratch: Path) -> exp.Select:
    """A query for the files' records: a column for each top-level key, and nested values as JSON text."""
    patterns = []
    for n, path in enumerate(paths):  # DuckDB takes no byte-order mark, and no mere \r between records
        copy = scratch.with_suffix(f".{n}")
        with open_text(path, Csv()) as file:
            write_body(file, copy)
        patterns.append(glob.escape(str(copy)))
    scan = "SELECT json AS record FROM read_json_objects($paths, format = 'auto', hive_partitioning = false)"
    try:
        create(connection, "TABLE", table("records"), fill(scan, paths=patterns))
    except duckdb.InvalidInputException as error:
        problem = re.sub(r'"[^"]*scratch\.(\d+)"', lambda found: str(paths[int(found[1])]), cause(error))
        raise PolicyError(f"{problem}. Each line must hold one JSON object.") from None
    names = _json_keys(connection, entry)
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
    split = "SELECT json_extract_string(record, $1) AS texts, json_type(record, $1) AS kinds FROM records"
    connection.execute(f"CREATE TABLE {CELLS} AS {split}", [pointers])
    texts, strings = {}, set()
    for i, name in enumerate(names, 1):
        texts[name] = fill("list_extract(texts, $i)", i=i)
        found = connection.execute(f"SELECT DISTINCT kinds[$1] FROM {CELLS} WHERE texts[$1] NOTNULL", [i])
        kinds = {_JSON_KINDS.get(kind, "numbers") for (kind,) in found.fetchall()}
        if len(kinds) > 1 and entry.uses(name) and not entry.column(name).type:
            raise PolicyError(f"`{name}` mixes {' and '.join(sorted(kinds))}. Give the column a `type`.")
        if "text" in kinds:
            strings.add(name)
    return _typed(texts, _readings(connection, texts, entry, None, strings))


def _json_keys(connection: DuckDBPyConnection, entry: Table) -> list[str]:
    ((records, objects),) = connection.execute(
        "SELECT count(*), count(*) FILTER (json_type(record) = 'OBJECT') FROM records"
    ).fetchall()
    keys = connection.execute(
        """SELECT key, count(*), count(DISTINCT place)
           FROM (SELECT rowid AS place, unnest(json_keys(record)) AS key,
                        generate_subscripts(json_keys(record), 1) AS position FROM records)
           GROUP BY key ORDER BY min((place, position))"""
    ).fetchall()
    if objects < records or not keys:
        raise PolicyError('expected one JSON object on each line, such as {"id": 1, "city": "Oslo"}.')
    names = [key for key, _, _ in keys]
    refuse_repeats(names)
    for key, count, having in keys:
        if count > having or not key:
            raise PolicyError(f"a record has the key {key!r} twice, or it is empty. Correct the file.")
    # Such a column's mere name would tell analysts that somebody has it.
    rare = [
        key
        for key, _, having in keys
        if having < records and key not in entry.named_columns and entry.uses(key)
    ]
    if rare and entry.protection != "public":
        raise PolicyError(
            f"only some records have {', '.join(rare[:20])}. List each under `columns`: "
            "as `NAME: {}` to serve it, or as `NAME: {hidden: true}`."
        )
    # The file's order is that of somebody's record.
    return names if entry.protection == "public" else sorted(names)
