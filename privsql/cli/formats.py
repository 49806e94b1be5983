"""A result as lines of an aligned table, CSV or JSON."""

import json
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
from rich.cells import cell_len

from privsql.cli.options import Format
from privsql.cli.terminal import UNPRINTABLE, printable
from privsql.display.margins import Margins, Shown, cells
from privsql.engines.public import Columns
from privsql.gateway import Result
from privsql.results import json_rows, text_rows
from privsql.sql import types

_WIDEST = 72
"""A longer cell is shown whole, but does not widen its column."""

_FORMULA = re.compile(r"[\t\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_STRING_OR_NONFINITE = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)')


def lines(
    format_: Format, table: pa.Table, columns: Columns, margins: Margins | None = None
) -> Iterator[str]:
    if format_ == Format.csv:
        return _csv(table, columns)
    if format_ == Format.json:
        return _json(table, columns)
    return _table(table, columns, margins or {})


def listing(format_: Format, columns: Columns, rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """`lines` for a command's own rows of text and numbers."""
    return lines(format_, Result.of(columns, rows).rows, columns)


def _table(table: pa.Table, columns: Columns, margins: Margins) -> Iterator[str]:
    names, rows = cells(Shown(table, columns, margins))
    header = [printable(name) for name in names]
    body = [["NULL" if cell is None else printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST) for column in zip(header, *body, strict=True)]
    to_right = [types.is_number(type_) for _, type_ in columns]
    for texts in (header, ["─" * width for width in widths], *body):
        yield "  ".join(map(_pad, texts, widths, to_right)).rstrip(" ")
    if not rows:
        yield "(no rows)"


def _pad(cell: str, width: int, to_right: bool) -> str:
    gap = " " * (width - cell_len(cell))
    return gap + cell if to_right else cell + gap


def _csv(table: pa.Table, columns: Columns) -> Iterator[str]:
    yield ",".join(_csv_text(name) for name, _ in columns)
    numeric = [types.is_number(type_) for _, type_ in columns]
    for row in text_rows(table, columns):
        yield ",".join(
            "" if cell is None else cell if number else _csv_text(cell)
            for cell, number in zip(row, numeric, strict=True)
        )


def _csv_text(text: str) -> str:
    """Not the csv module's job: it knows no formulas, and writes NULL and empty text alike."""
    text = printable(text.replace("\r\n", "\n"), keep="\n\t")
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if not text or re.search('[",;\n\t]', text) else text


def _json(table: pa.Table, columns: Columns) -> Iterator[str]:
    keys = [json.dumps(name, ensure_ascii=False) for name in _distinct([name for name, _ in columns])]
    yield "["
    for number, row in enumerate(json_rows(table, columns), 1):
        text = ", ".join(f"{key}: {value or 'null'}" for key, value in zip(keys, row, strict=True))
        text = _STRING_OR_NONFINITE.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
        text = UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        yield f"  {{{text}}}{',' * (number < table.num_rows)}"
    yield "]"


def _distinct(names: Sequence[str]) -> list[str]:
    """A repeated key would hide a column from most readers of JSON."""
    keys: list[str] = []
    for name in names:
        key, repeat = name, 0
        while key in keys or (repeat and key in names):
            repeat += 1
            key = f"{name}_{repeat}"
        keys.append(key)
    return keys
