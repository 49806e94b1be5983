from datetime import date, datetime

import openpyxl
import pytest

from privsql.engines.files import read_hierarchy

TABLE = "t: {file: t.xlsx, protection: public}"


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_sheet_as_people_keep_it(steward):
    book = workbook(
        ["Patients, spring"],
        [],
        [None, "team", "Größe (m)", "zip", "day", "seen", "ok", "note"],
        [None, "a", 1.234, 2139, date(2024, 1, 2), datetime(2024, 1, 2, 9, 30), True, 'x\t"y"\nz'],
        [None, None, "NA", 10001, "2024-03-04", datetime(2024, 1, 3), False, "#N/A"],
    )
    book.active["D4"].number_format = "00000"
    book.active.merge_cells("A1:H1")
    book.active.merge_cells("B4:B5")
    book.create_sheet("empty")
    book.save(steward.folder / "t.xlsx")
    assert steward.open(TABLE).read("t").to_pydict() == {
        "team": ["a", "a"],
        "Größe (m)": [1.234, None],
        "zip": ["02139", "10001"],
        "day": [date(2024, 1, 2), date(2024, 3, 4)],
        "seen": [datetime(2024, 1, 2, 9, 30), datetime(2024, 1, 3)],
        "ok": [True, False],
        "note": ['x\t"y"\nz', None],
    }


def test_the_steward_chooses_among_sheets(steward):
    book = workbook(["id"], [1])
    other = book.create_sheet("Later")
    other["A1"], other["A2"] = "id", 2
    book.save(steward.folder / "t.xlsx")
    assert "has the sheets Sheet, Later" in steward.fault(TABLE)
    assert "Did you mean `Later`?" in steward.fault(TABLE.replace("}", ", sheet: Latr}"))
    for sheet, value in (("Later", 2), ("Sheet", 1)):
        assert steward.open(TABLE.replace("}", f", sheet: {sheet}}}")).read("t")["id"].to_pylist() == [value]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], "is empty"),
        ([["id"], ["=1+1"]], "the formula in A2 has no saved result"),
        ([["id"], [1], [2], ["#DIV/0!"]], "'#DIV/0!' is unlike the other cells"),
        ([["id", "day"], [1, "01/02/2020"]], "`date_format`"),
        ([[1, "Al"], [2, "Bo"]], "header: false"),
    ],
)
def test_faulty_sheets(steward, rows, expected):
    workbook(*rows).save(steward.folder / "t.xlsx")
    assert expected in steward.fault(TABLE)


def test_a_file_that_is_no_workbook(steward):
    steward.write("t.xlsx", "id\n1\n")
    assert "is not a workbook" in steward.fault(TABLE)


def test_a_hierarchy_in_a_sheet(tmp_path):
    workbook(["Ages"], [17, "[10, 20)", "*"], [25, "[20, 30)", "*"]).save(tmp_path / "h.xlsx")
    assert read_hierarchy(tmp_path / "h.xlsx") == [("17", "[10, 20)", "*"), ("25", "[20, 30)", "*")]
