"""Finds how a CSV file or a sheet is laid out. What a file does not settle is an error, never a guess."""

import codecs
import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from pathlib import Path
from statistics import mode
from typing import TextIO

from privsql.engines.workbooks import sheet_rows
from privsql.errors import PolicyError
from privsql.policy import Csv
from privsql.policy.files import format_of

_DELIMITERS = ";,\t|"
_SAMPLE_LINES = 200
_TITLE_ROWS = 20

Rows = list[tuple[int, tuple[str, ...]]]
"""Each row's cells, with the number of the line that it ends on."""


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    """An unnamed column has ""."""
    delimiter: str
    above: int
    """The number of lines before the first row of data."""
    titled: bool
    """Whether lines were taken for a title without the policy's saying so."""


def read_rows(path: Path) -> Rows:
    """A small file with no header. All rows have one length."""
    with open_text(path, Csv()) as file:
        lines = file.readlines()
    # Where both fit, ; is meant: labels such as "[0, 10)" put a comma on every line.
    start, (delimiter, *_) = _dialect(path, lines[:_SAMPLE_LINES], None, titles=True)
    found = [(start + line, row) for line, row in _split(lines[start:], delimiter) if any(row)]
    found = found[_title_rows(found) :]
    for line, row in found:
        if len(row) != len(found[0][1]):
            raise PolicyError(
                f"{path}:{line}: this line has {len(row)} cells, but the first has {len(found[0][1])}. "
                "Give every line the same number, and quote cells that hold the separator."
            )
    return found


def read_layout(path: Path, file: TextIO, options: Csv) -> tuple[Layout, Iterator[str]]:
    """How the open file is laid out, and the lines below its header."""
    skip = options.skip or 0
    head = list(islice(file, skip, skip + _SAMPLE_LINES))
    titles = options.header is None and options.skip is None
    start, (delimiter, *rivals) = _dialect(path, head, options.delimiter, titles)
    if rivals:
        raise PolicyError(
            f"{path} splits evenly at both {delimiter!r} and {rivals[0]!r}. "
            f"Say which: `csv: {{delimiter: {delimiter!r}}}`."
        )
    title = _title_rows(_sample(head[start:], delimiter)) if titles else 0
    filled = ((n, row) for n, row in _split(head[start:], delimiter) if any(row))
    end, first = next(islice(filled, title, None), (0, ()))
    if not first and options.header is not False:
        raise PolicyError(f"{path} is empty. It needs at least a line of column names.")
    if options.names and first and len(first) != len(options.names):
        raise PolicyError(f"{path} has {len(first)} columns, but `csv.names` lists {len(options.names)}.")
    if options.header is not False:
        start += end
    # As they would be typed: a Mac may store an accent apart from its letter, and a sheet's header may wrap.
    names = options.names or tuple(unicodedata.normalize("NFC", " ".join(name.split())) for name in first)
    return Layout(names, delimiter, skip + start, title > 0), chain(head[start:], file)


def write_body(lines: Iterator[str], target: Path) -> None:
    """As plain UTF-8 with no blank-looking lines, which DuckDB reads whatever the file's own form."""
    with target.open("w", encoding="utf-8", newline="") as out:
        for chunk in iter(lambda: "".join(islice(lines, 20_000)), ""):
            out.write(re.sub(r"\n[ \t]+(?=\n|\Z)", "\n", "\n" + chunk)[1:].removesuffix("\x1a"))


def is_plain(path: Path, options: Csv) -> bool:
    """Whether DuckDB can read the file's own bytes."""
    packed = path.suffix.lower() == ".gz" or format_of(path) == "xlsx"
    return not packed and codecs.lookup(options.encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def open_text(path: Path, options: Csv, sheet: str | None = None) -> Iterator[TextIO]:
    if format_of(path) == "xlsx":
        text = io.StringIO(newline=None)
        writer = csv.writer(text, delimiter=options.delimiter or "\t", lineterminator="\n")
        writer.writerows(sheet_rows(path, sheet, options.decimal or "."))
        text.seek(0)
        yield text
        return
    encoding = options.encoding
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


def _sample(lines: list[str], delimiter: str) -> Rows:
    # Split at the wrong delimiter, the whole sample can be one cell, and csv limits a cell's size.
    sizes = accumulate(map(len, lines))
    fitting = [line for line, size in zip(lines, sizes, strict=True) if size < csv.field_size_limit()]
    return [(line, row) for line, row in _split(fitting, delimiter) if any(row)]


def _title_rows(rows: Rows) -> int:
    """How many of the first rows are a title: they fill at most half as many cells as the fullest does."""
    filled = [sum(map(bool, row)) for _, row in rows]
    most = max(filled, default=0)
    # pandas leaves the first cell of a header empty, and no more.
    heading = (
        n > most // 2 or (not row[0] and n == most - 1) for n, (_, row) in zip(filled, rows, strict=True)
    )
    return next((i for i, found in enumerate(islice(heading, _TITLE_ROWS + 1)) if found), 0)


def _dialect(path: Path, lines: list[str], stated: str | None, titles: bool) -> tuple[int, list[str]]:
    """How many of these first lines are blank or name the delimiter, and the delimiters that fit best."""
    if any("\0" in line for line in lines):
        raise _not_text(path, "plain")
    start = next((i for i, line in enumerate(lines) if line.strip()), len(lines))
    if lines[start:] and (hint := re.fullmatch(r'"?sep=(.)"?\n', lines[start])):
        return start + 1, [stated or hint[1]]
    if stated or format_of(path) == "xlsx":
        return start, [stated or "\t"]
    samples = {d: _sample(lines[start:], d) for d in _DELIMITERS}
    title = {d: _title_rows(rows) * titles for d, rows in samples.items()}
    widths = {d: [len(row) for _, row in rows[title[d] :]] or [1] for d, rows in samples.items()}
    even = [d for d in _DELIMITERS if min(widths[d]) == max(widths[d]) > 1]
    # Split at its decimal commas, a file's header would pass for a title.
    split = [d for d in _DELIMITERS if mode(widths[d]) > 1]
    even = [d for d in even if title[d] == min(title[other] for other in split)]
    if "\t" in even:  # a tab is hardly ever part of a name
        return start, ["\t"]
    # Where none is even, the likeliest is taken so that the ragged line gets reported.
    likeliest = max(
        _DELIMITERS, key=lambda d: (d in split, -title[d], widths[d][0] > 1, mode(widths[d]), d == ",")
    )
    return start, even or [likeliest]
