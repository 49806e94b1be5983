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
}


class Csv(Model):
    """How a CSV file is written, where the file itself does not settle it."""

    delimiter: Text | None = None
    header: Flag | None = None
    names: Texts = ()
    skip: Whole = 0
    decimal: Literal[".", ","] | None = None
    date_format: Texts = ()
    nulls: Texts = ()
    encoding: Text = "utf-8"


class FileKeys(Model):
    file: Path | None = None
    from_: Text | None = Field(None, alias="from")
    csv: Csv | None = None


def file_format(table: FileKeys) -> str | None:
    """ "csv", "parquet" or "json", by the file's ending. A `csv` block vouches for any other ending."""
    return _FORMATS.get(_ending(table.file), "csv" if table.csv else None) if table.file else None


def _ending(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").rpartition(".")[2]


def file_faults(table: FileKeys) -> Iterator[Fault]:
    if table.file and table.from_:
        yield ("from",), "a table comes from a `file` or `from` the source. Remove one of them."
    if table.file and _ending(table.file) in ("xlsx", "xlsm", "xls", "ods"):
        yield ("file",), "spreadsheets are not supported yet. Save the sheet as CSV (UTF-8)."
    elif table.file and not file_format(table):
        endings = "expected .csv, .tsv, .parquet or .jsonl"
        yield ("file",), f"{endings}. Add `csv: {{}}` for a CSV of another name; a DuckDB file is a `source`."
    if table.csv and file_format(table) != "csv":
        yield ("csv",), "this applies only where `file` is a CSV. Remove it."
    elif table.csv:
        yield from under(("csv",), _csv(table.csv))


def _csv(csv: Csv) -> Iterator[Fault]:
    if csv.delimiter and (len(csv.delimiter) != 1 or csv.delimiter in '"\r\n\0'):
        yield ("delimiter",), 'expected one character, such as ";" or "\\t" (a tab, in double quotes).'
    if csv.skip < 0:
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
