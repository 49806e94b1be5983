import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from privsql.engines.files import read_hierarchy
from privsql.errors import PolicyError

PLAIN = "id,name\n1,Zoë\n2,Al €\n"


def policy(more="", file="t.csv", protection="public"):
    return f"t: {{file: '{file}', protection: {protection}, {more}}}"


def one_column(*cells):
    return "id;c\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells))


def short(value):
    return repr(value)[:40]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (PLAIN.replace(",", ";"), ""),
        (PLAIN.replace(",", "\t"), ""),
        (PLAIN.replace(",", " , "), ""),
        (PLAIN.replace(",", ":"), "delimiter: ':'"),
        ("\ufeff" + PLAIN.replace("\n", "\r\n", 2), ""),
        ("sep=;\n" + PLAIN.replace(",", ";"), ""),
        ("\n" + PLAIN.replace("\n", ",\n") + "\n,,\n  \n", ""),
        ('"id","name"\n"1","Zoë"\n"2", "Al €"', ""),
        ("Report\nof today, 9:00\n" + PLAIN, "skip: 2"),
        ("Report\n" + PLAIN, ""),
        (PLAIN.replace("name", '"name\n"'), ""),
        ("Report,\n,\n" + PLAIN, ""),
        ("Report of today, 9:00\nBy Al\n\n" + PLAIN.replace(",", ";"), ""),
        (PLAIN.partition("\n")[2], "header: false, names: [id, name]"),
        (PLAIN.replace("id,name", "1,1"), "header: true, names: [id, name]"),
        (PLAIN.encode("cp1252"), "encoding: cp1252"),
        (b"\xfe\xff" + PLAIN.encode("utf-16-be"), "encoding: utf-16"),
    ],
    ids=short,
)
def test_forms_of_one_file(steward, content, settings):
    steward.write("t.csv", content)
    rows = steward.open(policy(f"csv: {{{settings}}}")).read("t").to_pylist()
    assert rows == [{"id": 1, "name": "Zoë"}, {"id": 2, "name": "Al €"}]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        (PLAIN + "3\n", "t.csv:4: the line '3' has fewer cells"),
        ("id,name,note\n1,Smith, John,\n", "t.csv:2: the line '1,Smith, John,' has more cells"),
        (PLAIN + '3,"Bo\n4,Cy\n', "unclosed quote"),
        ("Report,of,today\n" + PLAIN, "skip: N"),
        ("name\nSmith, John\nDoe, Jane\n", "skip: N"),
        ("amount\n1,5\n2,5\n", "'1' looks like a value"),
        ("a;b,c\n1;2,3\n", "splits evenly at both"),
        ("id,ID\n1,2\n", "2 columns are named `id`"),
        (PLAIN.partition("\n")[2], "header: false"),
        ("f,Oslo\nf,Rome\n", "header: false"),
        (PLAIN + PLAIN, "data row 3 repeats the header"),
        ("name,n\nAl,1\nBo,2\nTotal,3\n", "a total of the others"),
        ("name,n,m\nAl,1,1\nBo,2,2\n,,\nSource: our survey,,\n", "a note below the table"),
        (PLAIN.encode("cp1252"), "encoding: cp1252"),
        (PLAIN.encode("utf-16"), "utf-16"),
        ("id,name\n1,Al\n".encode("utf-16-be"), "utf-16"),
        (one_column("1.234", "12"), "set `decimal`"),
        (one_column("1,234"), "set `decimal`"),
        (one_column("1.5", "2.5", "3,5"), "data row 3: '3,5' is not a number"),
        (one_column("$5", "$6"), "'$5' is not a number"),
        (one_column("1", "-", "-"), "`nulls: ['-']`"),
        (one_column("NA", "US"), "`nulls: [NA]`"),
        (one_column("1", "2", "x3"), "type: VARCHAR"),
        (one_column("01/02/2020"), "could be read as %d/%m/%Y or %m/%d/%Y"),
        (one_column("01-02-03"), "date_format"),
        (one_column("13/02/2020", "02/13/2020"), "fits the whole column"),
        (one_column("2024-02-28", "2024-02-30"), "'2024-02-30' is not a date"),
    ],
    ids=short,
)
def test_what_a_file_does_not_settle_is_an_error(steward, content, expected):
    steward.write("t.csv", content)
    assert expected in steward.fault(policy())


@pytest.mark.parametrize(
    ("cells", "more", "type_", "expected"),
    [
        (["F", "T", ""], "", "VARCHAR", ["F", "T", None]),
        (["TRUE", "false"], "", "BOOLEAN", [True, False]),
        (["NA", "US"], "columns: {c: {type: text}}", "VARCHAR", ["NA", "US"]),
        (["NA", "US"], "csv: {nulls: NA}", "VARCHAR", [None, "US"]),
        (["NULL", "#N/A", "none"], "", "VARCHAR", [None, None, "none"]),
        (["NULL"], "csv: {nulls: []}", "VARCHAR", ["NULL"]),
        (["1", "NA", "?", "None", "."], "", "BIGINT", [1, None, None, None, None]),
        (["1,5", "nan", "n.a."], "", "DOUBLE", [1.5, None, None]),
        (["2024-01-31", "NaT"], "", "DATE", [date(2024, 1, 31), None]),
        (["+4712345678"], "", "VARCHAR", ["+4712345678"]),
        (["12345678901234567890"], "", "VARCHAR", ["12345678901234567890"]),
        (['"a;""b""\nc"'], "", "VARCHAR", ['a;"b"\nc']),
        (["x" * 200_000], "", "VARCHAR", ["x" * 200_000]),
        (["1,5", "1.234,50"], "", "DOUBLE", [1.5, 1234.5]),
        (["1,234.5", "-1e3"], "", "DOUBLE", [1234.5, -1000]),
        (["\N{MINUS SIGN}1\xa0234,5"], "", "DOUBLE", [-1234.5]),
        (["1.234"], "csv: {decimal: ','}", "BIGINT", [1234]),
        (["1.234"], "csv: {decimal: '.'}", "DOUBLE", [1.234]),
        (["1", "?"], "csv: {nulls: '?'}", "BIGINT", [1, None]),
        (["1,5"], "columns: {c: {type: 'DECIMAL(4,2)'}}", "DECIMAL(4,2)", [Decimal("1.50")]),
        (["007"], "columns: {c: {type: int}}", "INTEGER", [7]),
        (["1"], "columns: {c: {values: ['1', '2']}}", "VARCHAR", ["1"]),
        (["yes", "no"], "columns: {c: {type: boolean}}", "BOOLEAN", [True, False]),
        ([""], "columns: {c: {bounds: [0, 1]}}", "BIGINT", [None]),
        (["01/02/2020", "03/14/2020"], "", "DATE", [date(2020, 1, 2), date(2020, 3, 14)]),
        (["14.3.2020 9:30"], "", "TIMESTAMP", [datetime(2020, 3, 14, 9, 30)]),
        (["5 Jan 2024"], "", "DATE", [date(2024, 1, 5)]),
        (["2024-01-01 10:00+02"], "", "TIMESTAMP WITH TIME ZONE", [datetime(2024, 1, 1, 8, tzinfo=UTC)]),
        (["01/02/20"], "csv: {date_format: '%d/%m/%y'}", "DATE", [date(2020, 2, 1)]),
        (
            ["20200201"],
            "csv: {date_format: '%Y%m%d'}, columns: {c: {type: date}}",
            "DATE",
            [date(2020, 2, 1)],
        ),
    ],
    ids=short,
)
def test_types(steward, cells, more, type_, expected):
    steward.write("t.csv", one_column(*cells))
    engine = steward.open(policy(more))
    assert (engine.schema("t")["c"], engine.read("t")["c"].to_pylist()) == (type_, expected)


def test_the_last_row_counts_as_much_as_the_first(steward):
    steward.write("t.csv", "zip,x,day\n" + "10001,1,01/02/2020\n" * 60_000 + "02139,2.6,03/14/2020\n")
    rows = steward.open(policy()).read("t")
    assert rows.take([0, 60_000]).to_pydict() == {
        "zip": ["10001", "02139"],
        "x": [1, 2.6],
        "day": [date(2020, 1, 2), date(2020, 3, 14)],
    }


def test_a_stated_type_does_not_round(steward):
    steward.write("t.csv", one_column("1", "2.6"))
    assert "'2.6' does not fit INTEGER" in steward.fault(policy("columns: {c: {type: int}}"))


@pytest.mark.parametrize(
    ("usual", "rare", "type_"),
    [
        ("1", "2.5", "DOUBLE"),
        ("10001", "02139", "VARCHAR"),
        ("1", "x", "VARCHAR"),
        ("", "1", "BIGINT"),
        ("2024-01-01", "2024-01-01 10:00", "TIMESTAMP"),
    ],
)
def test_one_person_never_decides_a_type(steward, usual, rare, type_):
    noised = policy("unit: id", protection="noise")
    rows = f"id,c\n1,{usual}\n2,{usual}\n" + f"3,{rare}\n" * 3
    steward.write("t.csv", rows)
    assert f"state `type: {type_}`" in steward.fault(noised)
    stated = policy(f"unit: id, columns: {{c: {{type: {type_}}}}}", protection="noise")
    assert steward.open(stated).schema("t")["c"] == type_
    steward.write("t.csv", rows + f"4,{rare}\n")
    assert steward.open(noised).schema("t")["c"] == type_


def test_a_persons_text_never_becomes_the_column_names(steward):
    steward.write("t.csv", "Alice,flu\nBob,gout\n")
    assert "every column is text" in steward.fault(policy("unit: row", protection="noise"))


def test_hidden_columns_may_hold_anything(steward):
    steward.write("t.csv", one_column("1.234", "NA"))
    assert steward.open(policy("columns: {c: {hidden: true}}")).schema("t") == {"id": "BIGINT"}


def test_patterns_and_gzip(steward):
    steward.write("a.csv.gz", gzip.compress(b"id,x\n1,1\n"))
    steward.write("b.csv.gz", gzip.compress(b"id;x\n2;2.5\n"))
    assert steward.rows(steward.open(policy(file="*.csv.gz")), "FROM t") == [(1, 1), (2, 2.5)]
    steward.write("c.csv.gz", gzip.compress(b"x,id\n3,3\n"))
    assert "has other columns than" in steward.fault(policy(file="*.csv.gz"))
    steward.write("c.csv.gz", gzip.compress(b"id,x\n3,3\n")[:-9])
    assert "is damaged" in steward.fault(policy(file="*.csv.gz"))


def test_real_files(steward, shared):
    adult = steward.open(policy("unit: row", shared / "data/adult/adult.csv", "noise"))
    assert steward.rows(adult, "SELECT count(DISTINCT __person), max(age) FROM t") == [(30162, 90)]
    settings = f"csv: {{header: false, nulls: '?', names: [{', '.join('abcdefghijklmno')}]}}"
    raw = steward.open(policy(settings, shared / "data/adult/adult.data"))
    assert steward.rows(raw, "SELECT count(*), count(b), min(j) FROM t") == [(32561, 30725, "Female")]
    cdnow = steward.open(policy("unit: customer_id", shared / "data/cdnow.csv", "noise"))
    assert list(cdnow.schema("t").values()) == ["BIGINT", "DATE", "BIGINT", "DOUBLE"]


def test_json_lines(steward):
    lines = """{"id": 1, "zip": "10001", "x": 1, "day": "2024-01-31", "a/b": {"k": [1]}, "ok": true}
               {"x": 1.234, "id": 2, "zip": "94110", "day": null, "a/b": {}}"""
    steward.write("t.jsonl.gz", gzip.compress(lines.encode()))
    assert steward.open(policy(file="t.jsonl.gz")).read("t").to_pylist() == [
        {"id": 1, "zip": "10001", "x": 1, "day": date(2024, 1, 31), "a/b": '{"k":[1]}', "ok": True},
        {"id": 2, "zip": "94110", "x": 1.234, "day": None, "a/b": "{}", "ok": None},
    ]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('{"id": 1}\n{"id": 2, "hiv_clinic": "x"}', "only some records have hiv_clinic"),
        ('{"id": 1}\n{"id": "2"}', "mixes numbers and text"),
        ('{"id": 1, "id": 2}', "twice"),
        ('{"id": 1, "day": "01/02/2020"}', "Write dates as 2024-12-31."),
        ('{"id": 1}\n{"id": ', "t.jsonl"),
        ("1\n2", "one JSON object on each line"),
    ],
)
def test_faulty_json_lines(steward, lines, expected):
    steward.write("t.jsonl", lines)
    assert expected in steward.fault(policy("unit: id", "t.jsonl", "noise"))


@pytest.mark.parametrize(
    "content",
    ["01;[0, 5);*\n7;[5, 10);*\n", '\ufeff01,"[0, 5)",*,\r\n\r\n7, "[5, 10)", *,\r\n01,"[0, 5)",*,'],
)
def test_hierarchies(steward, content):
    steward.write("h.csv", content)
    assert read_hierarchy(steward.folder / "h.csv") == [("01", "[0, 5)", "*"), ("7", "[5, 10)", "*")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        ("a\nb\n", "h.csv:1: expected a value and its labels"),
        ("a;x;*\nb;;*\n", "h.csv:2: expected a value and its labels"),
        ("a;x;*\nb;*\n", "h.csv:2: this line has 2 cells"),
        ("a;x\na;y\n", "h.csv:2: 'a' is listed already"),
        (b"Z\xfcrich;*\n", "UTF-8"),
    ],
)
def test_faulty_hierarchies(steward, content, expected):
    steward.write("h.csv", content)
    with pytest.raises(PolicyError, match=expected):
        read_hierarchy(steward.folder / "h.csv")
