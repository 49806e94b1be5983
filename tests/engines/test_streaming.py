"""The one-pass reader gives what the careful one gives, or stands back."""

import gzip

import pytest

from privsql.engines import progress, readers, streaming
from privsql.errors import PolicyError

FIRST = 6


@pytest.fixture
def read(steward, monkeypatch):
    """Gives the table or the error, and whether the careful reader was needed."""
    careful, calls = readers.read_csv, []
    monkeypatch.setattr(readers, "read_csv", lambda *given: calls.append(1) or careful(*given))
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", FIRST)

    def read(content, large, more="", name="t.csv", file=None):
        calls.clear()
        monkeypatch.setattr(streaming, "LARGE_BYTES", 0 if large else 10**9)
        (steward.folder / name).unlink(missing_ok=True)
        steward.write(name, content)
        try:
            engine = steward.open(f"t: {{file: '{file or name}', protection: noise, unit: id, {more}}}")
        except PolicyError as error:
            return str(error), bool(calls)
        return (dict(engine.schema("t")), engine.read("t").to_pylist()), bool(calls)

    return read


def late(usual, *cells):
    return "id;c\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate([usual] * FIRST + list(cells)))


@pytest.mark.parametrize(
    ("content", "more"),
    [
        (late("1", " 2 ", "+3", "NA", "", "-0"), ""),
        (late("1", "-999"), "csv: {nulls: '-999'}"),
        (late("1.5", "1.234", "2", "1e3", '"1,234.5"', "nan"), ""),
        (late("1,5", "1,234", "1.234,5"), ""),
        (late("1", "007"), "columns: {c: {type: BIGINT}}"),
        (late("2024-01-31", "2024-2-1"), ""),
        (late("31/01/2024", "01/02/2024"), ""),
        (late("31/01/2024 10:00", "01/02/2024"), ""),
        (late("true", "FALSE"), ""),
        (late("a", '"b\nc"', " d ", "NULL", "12").replace("\n", "\r\n"), ""),
        ("\ufeff" + late("a") + ";\n\n", ""),
        ("Report\n\n" + late("1"), ""),
        (late("1").partition("\n")[2], "csv: {header: false, names: [id, c]}"),
        ("\ufeff" + late("1").partition("\n")[2], "csv: {header: false, names: [id, c]}"),
        (late("é").encode("cp1252"), "csv: {encoding: cp1252}"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_one_pass_is_enough(read, content, more):
    expected, _ = read(content, False, more)
    assert isinstance(expected, tuple)
    assert read(content, True, more) == (expected, False)


@pytest.mark.parametrize(
    "content",
    [
        late("10001", "02139", "02140"),
        late("1.5", "02139", "02140"),
        late("1", "2.6", "2.7"),
        late("1", "2.6"),
        late("1", "1_000"),
        late("1", "0x10"),
        late("1", "1" * 19, "1" * 19),
        late("1.5", "2,5"),
        late("1.5", "inf"),
        late("", "1", "2"),
        late("a", "NA"),
        late("01/02/2024", "03/14/2024"),
        late("31/01/2024", "01/31/2024"),
        late("2024-01-31", "2024-02-30"),
        late("2024-01-31", "2024-01-31 10:00", "2024-01-31 11:00"),
        late("2024-01-31 10:00:00", "2024-01-31 10:00:00+02", "2024-01-31 10:00:00+02"),
        late("true", "maybe"),
        late("a") + "9\n",
        late("a") + "9;b;\n",
        late("a") + "  \n9;b\n",
        late("a").replace("\n", ";\n") + "9;b;c\n",
        late("a").replace("\n", "\nx")[:-1] + "id;c\nx;b\n",
        late("a").replace("\n", "\nx")[:-1] + "Total;b\n",
        "id,c,d\n" + "".join(f"x{n},1,1\n" for n in range(9)) + "Source: our survey,,\n",
        late("a", "é").encode("cp1252"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_a_late_surprise_gets_the_closer_look(read, content):
    assert read(content, True) == read(content, False)


def test_several_packed_files(read, steward):
    steward.write("a.csv.gz", gzip.compress(late("1").encode()))
    second = gzip.compress(b"id,c\n9,2\n")
    (_, rows), careful = read(second, True, name="b.csv.gz", file="*.csv.gz")
    assert ([row["c"] for row in rows], careful) == ([1] * FIRST + [2], False)
    assert "is damaged" in read(second[:-9], True, name="b.csv.gz", file="*.csv.gz")[0]


@pytest.mark.parametrize("terminal", ["1", "0"])
def test_a_large_file_is_read_once_with_a_bar_on_a_terminal(steward, monkeypatch, capsys, terminal):
    monkeypatch.setattr(progress, "LARGE_BYTES", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    steward.write("t.csv", late("1"))
    for first in (True, False):
        steward.open("t: {file: t.csv, protection: public}")
        out, err = capsys.readouterr()
        assert (out, "Reading 't.csv'" in err) == ("", first and terminal == "1")
