"""Reads large CSV files in one pass: the first rows propose each column's reading, and every cell confirms it.

A cell that would have changed the reading stops the pass. The caller then judges all cells together, which takes
two or three times as long, and finds either the right reading or the words for what is wrong.
"""

import re
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.cells import CELLS, raw_cells, tidy, tidy_cells
from privsql.engines.delimited import Layout, is_plain, open_text, read_layout, write_body
from privsql.engines.readers import TOTAL, judge_cells
from privsql.engines.spellings import Reading, of
from privsql.engines.templates import create, fill, rows, select_as
from privsql.errors import PolicyError
from privsql.policy import Csv, Table
from privsql.trees import Expr, column, table

LARGE_BYTES = 4_000_000
SAMPLE_ROWS = 20_000

_Body = tuple[Path, Layout, int]
"""A plain UTF-8 file, and the number of its lines to skip."""


def stream_csv(
    connection: DuckDBPyConnection, paths: list[Path], entry: Table, scratch: Path, target: exp.Table
) -> bool:
    """Creates `target` from the files. False, with nothing made, if they are small or need a closer look."""
    if sum(path.stat().st_size for path in paths) < LARGE_BYTES:
        return False
    options = entry.csv or Csv()
    try:
        bodies = [_body(path, entry, scratch.with_suffix(f".{n}")) for n, path in enumerate(paths)]
        path, layout, skip = bodies[0]
        if any(other.names != layout.names for _, other, _ in bodies) or _may_end_in_footer(*bodies[-1][:2]):
            return False
        create(connection, "TABLE", table(CELLS), tidy_cells(path, layout, options, skip).limit(SAMPLE_ROWS))
        cells, readings = judge_cells(connection, layout, entry, whole=False)
        values = {name: _confirmed(readings[name], cell, options) for name, cell in cells.items()}
        sound = fill("CASE WHEN $stray THEN error('') ELSE true END", stray=_stray(layout, cells, options))
        for n, body in enumerate(bodies):
            query = select_as(values).from_(raw_cells(*body).subquery()).where(sound)
            if n:
                rows(connection, exp.insert(query, target.copy()))
            else:
                create(connection, "TABLE", target.copy(), query)
    except (PolicyError, duckdb.InvalidInputException):
        rows(connection, fill("DROP TABLE IF EXISTS $target", target=target))
        return False
    finally:
        connection.execute(f"DROP TABLE IF EXISTS {CELLS}")
    return True


def _body(path: Path, entry: Table, copy: Path) -> _Body:
    options = entry.csv or Csv()
    with open_text(path, options, entry.sheet) as file:
        layout, lines = read_layout(path, file, options)
        # DuckDB has its own way of counting blank lines and quoted line breaks, so it skips a lone header only.
        if is_plain(path, options) and layout.above == (options.header is not False):
            return path, layout, layout.above
        write_body(lines, copy)
    return copy, layout, 0


def _may_end_in_footer(path: Path, layout: Layout) -> bool:
    """A row of totals, or a note in the first cell."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 100_000))
        lines = [line for line in file.read().decode(errors="replace").splitlines() if re.search(r"\w", line)]
    last = lines[-1] if lines else ""
    note = (
        len(layout.names) > 2
        and " " in last
        and last.rstrip(" ").endswith(layout.delimiter * (len(layout.names) - 1))
    )
    return not last or note or bool(re.match(rf"{TOTAL}\b", re.sub(r"^\W+", "", last)))


def _stray(layout: Layout, cells: dict[str, Expr], options: Csv) -> Expr:
    """A row that repeats the header, or fills a column that the first rows left unnamed and empty."""
    header = exp.and_(*(fill("contains($cell, $name)", cell=cell, name=name) for name, cell in cells.items()))
    everything = (column(f"c{i}") for i in range(len(layout.names)))
    spare = [tidy(cell, options).is_(exp.null()).not_() for cell in everything if cell not in cells.values()]
    return exp.or_(header, *spare)


def _confirmed(reading: Reading, raw: Expr, options: Csv) -> Expr:
    # A line break in a quoted cell is \n, as it is when Python reads the file.
    unix = r"CASE WHEN contains($x, chr(13)) THEN regexp_replace($x, '\r\n?', chr(10), 'g') ELSE $x END"
    cell = tidy(raw, options)
    value = of(reading.value, cell)
    if isinstance(reading.value, exp.Column):
        value = fill(
            "CASE WHEN contains($raw, chr(13)) THEN $unix ELSE $x END",
            raw=raw,
            x=value,
            unix=fill(unix, x=cell),
        )
    if reading.doubts:
        doubt = of(exp.or_(*reading.doubts), cell)
        template = "CASE WHEN $cell IS NULL THEN NULL WHEN $doubt THEN error('') ELSE $value END"
        value = fill(template, cell=cell, doubt=doubt, value=value)
    if reading.shortcut is None:
        return value
    # The policy may list a number, such as -999, among the spellings of NULL.
    quick = of(reading.shortcut, raw)
    if options.nulls:
        quick = fill("CASE WHEN NOT $null THEN $quick END", null=raw.isin(*options.nulls), quick=quick)
    return fill("coalesce($quick, $value)", quick=quick, value=value)
