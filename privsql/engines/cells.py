"""Splits CSV files and sheets into a table of text."""

import glob
import re
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.connection import cause
from privsql.engines.delimited import Layout, open_text, read_layout, write_body
from privsql.engines.templates import create, fill, rows, select_as
from privsql.errors import PolicyError
from privsql.policy import Csv, Table
from privsql.trees import Expr, column, table

CELLS = "cells"
"""The table that holds a file's text, in the columns c0, c1 and so on."""

_NULLS = ("N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "\\N")
"""What programs write for a missing value, and nobody means as text."""
_RAGGED = (
    "Correct the line, or quote cells that hold the delimiter. "
    "For lines above the header set `csv: {skip: N}`, and for another separator `csv: {delimiter: X}`."
)


def read_cells(connection: DuckDBPyConnection, paths: list[Path], entry: Table, scratch: Path) -> Layout:
    """Fills the table CELLS from the files, and returns the first one's layout."""
    options = entry.csv or Csv()
    layouts: list[Layout] = []
    for path in paths:
        with open_text(path, options, entry.sheet) as file:
            layout, lines = read_layout(path, file, options)
            write_body(lines, scratch)
        if layouts and layout.names != layouts[0].names:
            raise PolicyError(
                f"{path} has other columns than {paths[0]}. Make them agree, or narrow the pattern."
            )
        try:
            if layouts:
                rows(connection, exp.insert(tidy_cells(scratch, layout, options), table(CELLS)))
            else:
                create(connection, "TABLE", table(CELLS), tidy_cells(scratch, layout, options))
        except duckdb.InvalidInputException as error:
            raise _malformed(path, error, layout.above) from None
        layouts.append(layout)
    return layouts[0]


def raw_cells(path: Path, layout: Layout, skip: int = 0) -> exp.Select:
    """The rows of a plain UTF-8 file. A row of bare delimiters is a spreadsheet's padding, not a person."""
    names = [f"c{i}" for i in range(len(layout.names))]
    types = [exp.PropertyEQ(this=exp.to_identifier(n), expression=exp.convert("VARCHAR")) for n in names]
    # With the usual nullstr, DuckDB overlooks a surplus cell that is empty, though the others have shifted.
    scan = fill(
        """read_csv($path, columns = $columns, delim = $delimiter, skip = $skip, auto_detect = false,
               header = false, quote = '"', escape = '"', strict_mode = true, hive_partitioning = false,
               nullstr = chr(0))""",
        path=glob.escape(str(path)),
        columns=exp.Struct(expressions=types),
        delimiter=layout.delimiter,
        skip=skip,
    )
    # One CASE stops at the first filled cell, where an OR may be reordered to trim them all.
    filled = exp.Case(ifs=[exp.If(this=_trimmed(column(name)).neq(""), true=exp.true()) for name in names])
    return exp.select("*").from_(exp.Table(this=scan)).where(filled)


def tidy_cells(path: Path, layout: Layout, options: Csv, skip: int = 0) -> exp.Select:
    cells = {f"c{i}": tidy(column(f"c{i}"), options) for i in range(len(layout.names))}
    return select_as(cells).from_(raw_cells(path, layout, skip).subquery())


def tidy(cell: Expr, options: Csv) -> Expr:
    """Without the spaces round it, and NULL where it stands for that."""
    text = _trimmed(cell)
    nulls = ("",) if options.nulls == () else ("", *_NULLS, *(options.nulls or ()))
    return fill("CASE WHEN NOT $null THEN $text END", null=text.isin(*nulls), text=text)


def _trimmed(cell: Expr) -> Expr:
    return fill("trim($cell)", cell=cell)


def _malformed(path: Path, error: duckdb.Error, above: int) -> PolicyError:
    found = re.search(r"Line: (\d+)\nOriginal Line: (.*)", str(error))
    place = f"{path}:{above + int(found[1])}: the line {found[2][:80]!r}" if found else str(path)
    if sizes := re.search(r"Columns: (\d+) Found: (\d+)", str(error)):
        more = "more" if int(sizes[2]) > int(sizes[1]) else "fewer"
        return PolicyError(f"{place} has {more} cells than the first line's {sizes[1]}. {_RAGGED}")
    if "unterminated quote" in str(error):
        return PolicyError(
            f'{place} has a stray or unclosed quote. Inside a quoted cell, write a quote as "".'
        )
    return PolicyError(f"{place} cannot be read: {cause(error)}.")
