"""Splits CSV files into cells of text. What a file does not settle is an error, never a guess."""

import codecs
import csv
import glob
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, chain, islice
from pathlib import Path
from statistics import mode
from typing import TextIO

import duckdb
from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.connection import cause
from privsql.engines.trees import column, create, fill, rows, select, table
from privsql.errors import PolicyError
from privsql.policy import Csv

CELLS = "cells"
"""The table that holds a file's text, in the columns c0, c1 and so on."""

_DELIMITERS = ";,\t|"
_SAMPLE_LINES = 200
_RAGGED = (
    "Correct the line, or quote cells that hold the delimiter. "
    "For lines above the header set `csv: {skip: N}`, and for another separator `csv: {delimiter: X}`."
)


def read_rows(path: Path) -> list[tuple[int, tuple[str, ...]]]:
    """A small file with no header: each row's line number and cells. All rows have one length."""
    with _open(path, "utf-8") as file:
        lines = file.readlines()
    # Where both fit, ; is meant: labels such as "[0, 10)" put a comma on every line.
    start, (delimiter, *_) = _dialect(path, lines[:_SAMPLE_LINES], None)
    found = [(start + line, row) for line, row in _split(lines[start:], delimiter) if any(row)]
    for line, row in found:
        if len(row) != len(found[0][1]):
            raise PolicyError(
                f"{path}:{line}: this line has {len(row)} cells, but the first has {len(found[0][1])}. "
                "Give every line the same number, and quote cells that hold the separator."
            )
    return found


def read_cells(connection: DuckDBPyConnection, paths: list[Path], options: Csv, scratch: Path) -> list[str]:
    """Fills the table CELLS from the files, and returns the column names. An unnamed column has ""."""
    names: list[str] = []
    for path in paths:
        header, delimiter, above = _copy_body(path, options, scratch)
        if names and header != names:
            raise PolicyError(
                f"{path} has other columns than {paths[0]}. Make them agree, or narrow the pattern."
            )
        query = _body(scratch, len(header), delimiter, options)
        try:
            if names:
                rows(connection, exp.insert(query, table(CELLS)))
            else:
                create(connection, "TABLE", table(CELLS), query)
        except duckdb.InvalidInputException as error:
            raise _malformed(path, error, above) from None
        names = header
    return names


@contextmanager
def _open(path: Path, encoding: str) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with opener(path, "rt", encoding=codec) as file:
            yield file
    except UnicodeError:
        raise _not_text(path, encoding) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise PolicyError(f"{path} is damaged: {error}. Export it again.") from None
    except PermissionError:
        raise PolicyError(f"cannot read {path}. Give this user permission to.") from None


def _not_text(path: Path, encoding: str) -> PolicyError:
    return PolicyError(
        f"{path} is not {encoding} text. Save it as UTF-8 or, for a table, name its encoding: "
        "`csv: {encoding: cp1252}` for Windows' usual one, or utf-16 for Excel's Unicode text."
    )


def _split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each row, with the number of the line that it ends on."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    try:
        for row in reader:
            yield reader.line_num, tuple(cell.strip() for cell in row)
    except csv.Error as error:
        raise PolicyError(
            f"cannot split line {reader.line_num}: {error}. Look for an unclosed quote."
        ) from None


def _dialect(path: Path, lines: list[str], stated: str | None) -> tuple[int, list[str]]:
    """How many of these first lines come before the first row, and the delimiters that fit best."""
    if any("\0" in line for line in lines):
        raise _not_text(path, "plain")
    start = next((i for i, line in enumerate(lines) if line.strip()), len(lines))
    if lines[start:] and (hint := re.fullmatch(r'"?sep=(.)"?\n', lines[start])):
        return start + 1, [stated or hint[1]]
    if stated:
        return start, [stated]
    # Split at the wrong delimiter, the whole sample can be one cell, and csv limits a cell's size.
    sizes = accumulate(map(len, lines[start:]))
    sample = [line for line, size in zip(lines[start:], sizes, strict=True) if size < csv.field_size_limit()]
    widths = {d: [len(row) for _, row in _split(sample, d) if any(row)] or [1] for d in _DELIMITERS}
    even = [d for d in _DELIMITERS if min(widths[d]) == max(widths[d]) > 1]
    if "\t" in even:  # a tab is hardly ever part of a name
        return start, ["\t"]
    # Where none is even, the likeliest is taken so that the ragged line gets reported.
    return start, even or [max(_DELIMITERS, key=lambda d: (widths[d][0] > 1, mode(widths[d]), d == ","))]


def _copy_body(path: Path, options: Csv, body: Path) -> tuple[list[str], str, int]:
    """Writes the rows below the header as plain UTF-8, which DuckDB reads whatever the file's own form.

    Returns the column names, the delimiter and the number of lines left out.
    """
    with _open(path, options.encoding) as file, body.open("w", encoding="utf-8", newline="") as out:
        head = list(islice(file, options.skip, options.skip + _SAMPLE_LINES))
        start, (delimiter, *rivals) = _dialect(path, head, options.delimiter)
        if rivals:
            raise PolicyError(
                f"{path} splits evenly at both {delimiter!r} and {rivals[0]!r}. "
                f"Say which: `csv: {{delimiter: {delimiter!r}}}`."
            )
        end, first = next(((n, row) for n, row in _split(head[start:], delimiter) if any(row)), (0, ()))
        if not first and options.header is not False:
            raise PolicyError(f"{path} is empty. It needs at least a line of column names.")
        if options.names and first and len(first) != len(options.names):
            raise PolicyError(f"{path} has {len(first)} columns, but `csv.names` lists {len(options.names)}.")
        if options.header is not False:
            start += end
        for chunk in chain(["".join(head[start:])], iter(lambda: file.read(1 << 22) + file.readline(), "")):
            out.write(re.sub(r"\n[ \t]+(?=\n|\Z)", "\n", "\n" + chunk)[1:].removesuffix("\x1a"))
    return list(options.names or first), delimiter, options.skip + start


def _body(path: Path, width: int, delimiter: str, options: Csv) -> exp.Select:
    names = [f"c{i}" for i in range(width)]
    # With the usual nullstr, DuckDB overlooks a surplus cell that is empty, though the others have shifted.
    scan = fill(
        """SELECT * FROM read_csv($path, columns = $columns, delim = $delimiter, auto_detect = false,
               header = false, quote = '"', escape = '"', strict_mode = true, hive_partitioning = false,
               nullstr = chr(0))""",
        path=glob.escape(str(path)),
        columns=exp.Struct(
            expressions=[
                exp.PropertyEQ(this=exp.to_identifier(n), expression=exp.convert("VARCHAR")) for n in names
            ]
        ),
        delimiter=delimiter,
    )
    trimmed = select({name: fill("trim($cell)", cell=column(name)) for name in names})
    cells = {
        name: fill(
            "CASE WHEN NOT $null THEN $x END", null=column(name).isin("", *options.nulls), x=column(name)
        )
        for name in names
    }
    # A row of bare delimiters is a spreadsheet's padding, not a person.
    filled = exp.or_(*(column(name).neq("") for name in names))
    return select(cells).from_(trimmed.from_(exp.Subquery(this=scan)).subquery()).where(filled)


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
