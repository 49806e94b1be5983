"""The keys that say where a table's rows come from, and their rules."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from privsql.policy.base import Flag, Model, Text, Texts, Whole
from privsql.policy.faults import Fault, under

_FORMATS = {"csv": "csv", "tsv": "csv", "txt": "csv", "data": "csv", "tab": "csv", "psv": "csv"} | {
    "parquet": "parquet",
    "pq": "parquet",
    "jsonl": "json",
    "ndjson": "json",
    "json": "json",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
}


def is_address(source: str | None) -> bool:
    """Whether the source is a live database. The address may hold a password, so no message quotes it."""
    return (source or "").startswith(("postgresql://", "postgres://", "sc://"))


class Csv(Model):
    """How a CSV file or a sheet is written, where the file itself does not settle it."""

    delimiter: Text | None = None
    header: Flag | None = None
    names: Texts = ()
    skip: Whole | None = None
    decimal: Literal[".", ","] | None = None
    date_format: Texts = ()
    nulls: Texts | None = None
    encoding: Text = "utf-8"


class FileKeys(Model):
    file: Path | None = None
    from_: Text | None = Field(None, alias="from")
    sheet: Text | None = None
    csv: Csv | None = None


def file_format(table: FileKeys) -> str | None:
    """By the file's ending. A `csv` block vouches for an unknown one."""
    return format_of(table.file) or ("csv" if table.csv else None) if table.file else None


def format_of(path: Path) -> str | None:
    """One of csv, parquet, json and xlsx."""
    return _FORMATS.get(_ending(path))


def _ending(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").rpartition(".")[2]


def file_faults(table: FileKeys) -> Iterator[Fault]:
    if table.file and table.from_:
        yield ("from",), "a table comes from a `file` or `from` the source. Remove one of them."
    if table.file and _ending(table.file) in ("xls", "xlsb", "ods", "numbers"):
        yield ("file",), "this kind of spreadsheet cannot be read. Save it as .xlsx, or as CSV (UTF-8)."
    elif table.file and not file_format(table):
        endings = "expected .csv, .tsv, .parquet, .jsonl or .xlsx"
        yield ("file",), f"{endings}. Add `csv: {{}}` for a CSV of another name; a DuckDB file is a `source`."
    if table.sheet and file_format(table) != "xlsx":
        yield ("sheet",), "this applies only where `file` is a workbook. Remove it."
    if table.csv and file_format(table) not in ("csv", "xlsx"):
        yield ("csv",), "this applies only where `file` is a CSV or a workbook. Remove it."
    elif table.csv:
        yield from under(("csv",), _csv(table.csv))


def _csv(csv: Csv) -> Iterator[Fault]:
    if csv.delimiter and (len(csv.delimiter) != 1 or csv.delimiter in '"\r\n\0'):
        yield ("delimiter",), 'expected one character, such as ";" or "\\t" (a tab, in double quotes).'
    if csv.skip and csv.skip < 0:
        yield ("skip",), "this is the number of lines above the header, so at least 0."
    if csv.header is False and not csv.names:
        yield ("header",), "without a header the columns need names. Add `names: [first, second, ...]`."
    if csv.names and csv.header is None:
        yield ("names",), "add `header: false` if the first line is data, or `header: true` to replace it."
    for spelling in csv.date_format:
        if "%" not in spelling:
            yield ("date_format",), f'{spelling!r} is not a strptime format. Write one like "%d/%m/%Y".'
    try:
        io.TextIOWrapper(io.BytesIO(), csv.encoding)
    except (LookupError, ValueError):
        yield ("encoding",), "unknown encoding. Common ones are utf-8, cp1252, latin-1 and utf-16."
