import csv
import json
from decimal import Decimal

import duckdb
import pytest

from privsql.cli.formats import lines
from privsql.cli.options import Format

HOSTILE = "[red]a[/red] :smile: \x1b]0;title\x07 \x9b2J \r \u202e \x7f"


def formatted(format_, sql, *parameters, margins=None):
    relation = duckdb.sql(sql, params=parameters)
    columns = tuple(zip(relation.columns, map(str, relation.types), strict=True))
    return list(lines(Format(format_), relation.to_arrow_table(), columns, margins))


def test_a_table_aligns_by_width_on_screen():
    sql = "FROM (VALUES ('東京', 5, DATE '2025-01-02'), (e'a\\nb', -1234, NULL)) t(city, n, day)"
    assert formatted("table", sql) == [
        "city      n  day",
        "────  ─────  ──────────",
        "東京      5  2025-01-02",
        "a\\nb  -1234  NULL",
    ]


def test_a_long_cell_is_whole_and_does_not_widen_the_others():
    *_, long, short = formatted("table", "FROM (VALUES (repeat('x', 500), 1), ('y', 2))")
    assert "x" * 500 in long
    assert len(short) < 80


def test_no_rows():
    assert formatted("table", "SELECT 1 AS n LIMIT 0") == ["n", "─", "(no rows)"]
    assert formatted("csv", "SELECT 1 AS n LIMIT 0") == ["n"]
    assert json.loads("".join(formatted("json", "SELECT 1 AS n LIMIT 0"))) == []


@pytest.mark.parametrize(
    ("estimate", "margin", "shown"),
    [
        (123.456789, 2.31, "123.5 ± 2.4"),
        (123.456789, 0.0301, "123.457 ± 0.031"),
        (123.456789, 9.96, "123 ± 10"),
        (1234567.89, 4321.2, "1234568 ± 4322"),
        (-0.01, 3.0, "0.0 ± 3.0"),
        (1.23456789012, 2.5e-9, "1.2345678901 ± 2.5e-9"),
        (1.25, 1e-20, "1.25 ± 1.0e-20"),
        (1.25, 0.0, "1.25 ± 0"),
        (1.25, float("inf"), "1.25 inf"),
        (None, None, "NULL NULL"),
    ],
)
def test_a_margin_rounds_up_and_sets_its_estimate_s_digits(estimate, margin, shown):
    row = formatted("table", "SELECT ?::DOUBLE, ?::DOUBLE", estimate, margin, margins={1: 0})[-1]
    assert " ".join(row.split()) == shown


@pytest.mark.parametrize("format_", list(Format))
def test_text_cannot_act_on_the_terminal(format_):
    output = "".join(formatted(format_, f'SELECT ? AS "{HOSTILE}", [?] AS list', HOSTILE, HOSTILE))
    assert output.isprintable()
    assert output.count("[red]a[/red] :smile:") == 3


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\n=1", "\uff1d1", "-5\n"])
def test_csv_disarms_formulas(text):
    rows = csv.reader(f"{line}\n" for line in formatted("csv", f'SELECT ? AS "{text}"', text))
    assert list(rows) == [[f"'{text}"]] * 2


def test_csv_keeps_numbers_nulls_and_ordinary_text():
    values = """-5, -1.50, -1e-7::DOUBLE, '-5', '-2.5e3', NULL, '', 'a-b', 'a,"b"', e'a\\r\\nb', 'a;=1'"""
    assert (
        formatted("csv", f"SELECT {values}")[1] == '-5,-1.50,-1e-07,-5,-2.5e3,,"",a-b,"a,""b""","a\nb","a;=1"'
    )


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("170141183460469231731687303715884105727", 2**127 - 1),
        ("12345678901234567890.123456789012345678", Decimal("12345678901234567890.123456789012345678")),
        ("-0.05::DECIMAL(2,2)", Decimal("-0.05")),
        ("0.1::DOUBLE + 0.2::DOUBLE", Decimal(repr(0.1 + 0.2))),
        ("['nan'::DOUBLE, 'inf', '-inf', NULL]", ["NaN", "Infinity", "-Infinity", None]),
        ("'NaN \" Infinity \\'", 'NaN " Infinity \\'),
        (f"'{HOSTILE}'", HOSTILE),
        ("{'a': [true], 'b': DATE '2025-01-02'}", {"a": [True], "b": "2025-01-02"}),
        ("INTERVAL 14 MONTH", "1 year 2 months"),
        ("NULL", None),
    ],
)
def test_json_is_exact_and_standard(sql, value):
    text = "\n".join(formatted("json", f"SELECT {sql} AS v FROM range(2)"))
    assert json.loads(text, parse_float=Decimal, parse_constant=pytest.fail) == [{"v": value}] * 2


def test_json_keeps_every_column_of_a_repeated_name():
    text = "".join(formatted("json", "SELECT 1 AS n, 2 AS n, 3 AS n_1"))
    assert json.loads(text) == [{"n": 1, "n_2": 2, "n_1": 3}]
