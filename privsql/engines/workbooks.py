"""An Excel sheet as rows of text, which are then read with the same care as a CSV file's."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

from privsql.errors import PolicyError
from privsql.policy.faults import suggest


def sheet_rows(path: Path, name: str | None, decimal: str = ".") -> Iterator[list[str]]:
    """Every row from the first, all of one length. Without a `name`, only one visible sheet may be filled."""
    sheet = _choose(path, _open(path, values=False), name)
    formulas = [cell.coordinate for row in sheet.iter_rows() for cell in row if cell.data_type == "f"]
    if formulas:
        sheet = _open(path, values=True)[sheet.title]
    for place in formulas:
        if sheet[place].value is None and sheet[place].data_type == "n":
            raise PolicyError(
                f"{path}: the formula in {place} has no saved result. Open the file in a spreadsheet and save it."
            )
    # A value merged down a column is meant for each of those rows.
    merged = {
        (row, area.min_col): sheet.cell(area.min_row, area.min_col)
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row, area.max_row + 1)
    }
    for row in sheet.iter_rows():
        yield [_text(merged.get((cell.row, cell.column), cell), decimal) for cell in row]


def _open(path: Path, values: bool) -> Any:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and the like that it would not save again
            return openpyxl.load_workbook(path, data_only=values, keep_links=False)
    except PermissionError:
        raise PolicyError(f"cannot read {path}. Give this user permission to.") from None
    except Exception:  # openpyxl passes on whatever its zip and XML libraries raise
        raise PolicyError(
            f"{path} is damaged, has a password, or is not a workbook. Save it again as .xlsx, with no password."
        ) from None


def _choose(path: Path, book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is None:
        filled = [
            title
            for title, sheet in sheets.items()
            if sheet.sheet_state == "visible" and any(v is not None for row in sheet.values for v in row)
        ]
        if not filled:
            raise PolicyError(f"{path} is empty. It needs at least a row of column names.")
        if filled[1:]:
            raise PolicyError(
                f"{path} has the sheets {', '.join(filled)}. Keep one or, for a table, say which: "
                f"`sheet: {filled[0]}`."
            )
        name = filled[0]
    if name not in sheets:
        raise PolicyError(f"{path} has no sheet `{name}`. {suggest(name, sheets, 'sheets')}")
    return sheets[name]


def _text(cell: Any, decimal: str) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format.lower():
        return value.date().isoformat()
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if isinstance(value, int) or (value.is_integer() and abs(value) < 1e15):
        # The format 00000 is how a sheet keeps a postcode's leading zero.
        padded = re.fullmatch("0+", cell.number_format)
        return str(int(value)).zfill(len(cell.number_format) if padded else 0)
    # Excel keeps 15 digits. A further zero makes plain that 1.234 is no thousand.
    digits = f"{value:.15g}"
    return (digits + "0" * bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", digits))).replace(".", decimal)
