from datetime import date, datetime
from decimal import Decimal

import pytest

POLICY = "t: {protection: noise, unit: row, columns: {c: %s}}"


def store(steward, type_, cells):
    steward.write("h.csv", 'Paris;France;*\nLyon;France;*\nSt. "John\'s";Canada;*\n7;Lucky;*\n')
    steward.database(
        "CREATE TYPE mood AS ENUM ('sad', 'secret'); SET TimeZone = 'UTC';"
        f"CREATE TABLE t (c {type_}); INSERT INTO t VALUES {', '.join(f'({cell})' for cell in cells)}, (NULL)"
    )


@pytest.mark.parametrize(
    ("type_", "cells", "entry", "served", "expected"),
    [
        ("mood", ["'sad'"], "{}", "VARCHAR", ["sad"]),
        ("mood[]", ["['sad']"], "{}", "VARCHAR", ["[sad]"]),
        ("TIMESTAMP_NS", ["'2024-01-01'"], "{}", "TIMESTAMP", [datetime(2024, 1, 1)]),
        ("VARCHAR", ["'12'"], "{type: int}", "INTEGER", [12]),
        ("FLOAT", [0.1], "{type: 'DECIMAL(4,2)'}", "DECIMAL(4,2)", [Decimal("0.10")]),
        ("INT", [10115], "{generalize: {prefix: 2}, values: ['10']}", "VARCHAR", ["10"]),
        ("INT", [39, 40, -1, -10], "{generalize: {bin: 10}}", "INTEGER", [30, 40, -10, -10]),
        ("UTINYINT", [255, 3], "{generalize: {bin: 10}}", "UTINYINT", [250, 0]),
        ("DOUBLE", [0.3, 0.79, -0.05], "{generalize: {bin: 0.1}}", "DOUBLE", [0.3, 0.7, -0.1]),
        ("DECIMAL(5,2)", [1.74, -0.01], "{generalize: {bin: 0.25}}", "DECIMAL(5,2)", [1.5, -0.25]),
        ("DATE", ["'2024-03-17'"], "{generalize: {date: quarter}}", "DATE", [date(2024, 1, 1)]),
        ("TIMESTAMPTZ", ["'2024-03-01 01:00+02'"], "{generalize: {date: month}}", "DATE", [date(2024, 2, 1)]),
        (
            "TIMESTAMP",
            ["'2024-03-17 9:59'"],
            "{generalize: {date: hour}}",
            "TIMESTAMP",
            [datetime(2024, 3, 17, 9)],
        ),
        ("TEXT", ["'St. \"John''s\"'"], "{generalize: {hierarchy: h.csv, level: 1}}", "VARCHAR", ["Canada"]),
        ("INT", [7], "{generalize: {hierarchy: h.csv, level: 2}}", "VARCHAR", ["*"]),
        (
            "VARCHAR",
            ["'Lyon'", "'7'", "'Rome'"],
            "{generalize: {hierarchy: h.csv, level: 1}, values: [France], other: rest}",
            "VARCHAR",
            ["France", "rest", "rest"],
        ),
        ("INT", [-5, 5, 15], "{bounds: [0, 10], clamp: true}", "INTEGER", [0, 5, 10]),
        ("DOUBLE", ["'inf'", "'nan'"], "{bounds: [0, 1.5], clamp: true}", "DOUBLE", [1.5, None]),
        ("INT", [19, 95], "{generalize: {bin: 10}, bounds: [20, 80], clamp: true}", "INTEGER", [20, 80]),
        (
            "DATE",
            ["'infinity'"],
            "{bounds: [2020-01-01, 2021-01-01], clamp: true}",
            "DATE",
            [date(2021, 1, 1)],
        ),
        ("mood", ["'sad'", "'secret'"], '{values: [sad, "it\'s"], other: x}', "VARCHAR", ["sad", "x"]),
        ("BOOLEAN", ["true", "false"], "{values: [true], other: false}", "BOOLEAN", [True, False]),
        ("VARCHAR COLLATE nocase", ["'A'"], "{values: [a], other: x}", "VARCHAR", ["x"]),
    ],
)
def test_served_values(steward, type_, cells, entry, served, expected):
    store(steward, type_, cells)
    engine = steward.open(POLICY % entry)
    assert engine.schema("t") == {"c": served}
    assert [c for (c,) in steward.rows(engine, "SELECT c FROM t ORDER BY __person")] == [*expected, None]


@pytest.mark.parametrize(
    ("type_", "cell", "entry", "expected"),
    [
        ("VARCHAR", "'x'", "{type: int}", "('x'): cannot become INTEGER"),
        ("VARCHAR", "'2.6'", "{type: int}", "cannot become INTEGER"),
        ("DOUBLE", 1.234, "{type: 'DECIMAL(9,2)'}", "cannot become DECIMAL(9,2)"),
        ("INT", 5, "{type: boolean}", "cannot become BOOLEAN"),
        ("TIMESTAMP", "'2024-01-01 10:00'", "{type: date}", "cannot become DATE"),
        ("VARCHAR", "'01-02-03'", "{type: date}", "cannot become DATE"),
        ("VARCHAR", "'2024-01-01 10:00+02'", "{type: timestamp}", "cannot become TIMESTAMP"),
        ("TINYINT", -128, "{generalize: {bin: 10}}", "too large to generalize"),
        ("INT", 1, "{generalize: {bin: 0.5}}", "does not fit this INTEGER"),
        ("VARCHAR", "'a'", "{generalize: {date: month}}", "has no month"),
        ("DATE", "'2024-01-01'", "{generalize: {date: hour}}", "has no hour"),
        ("VARCHAR", "'Rome'", "{generalize: {hierarchy: h.csv, level: 1}}", "('Rome'): not in the hierarchy"),
        ("VARCHAR", "'Lyon'", "{generalize: {hierarchy: h.csv, level: 3}}", "Its highest is 2"),
        ("VARCHAR", "'Lyon'", "{generalize: {hierarchy: hh.csv, level: 1}}", "Did you mean `h.csv`?"),
        ("INT", 19, "{generalize: {bin: 10}, bounds: [18, 90]}", "after `generalize`"),
        ("INT", 19, "{generalize: {prefix: 1}, values: [1]}", "Put it in quotes"),
        ("DOUBLE", "'nan'", "{bounds: [0, 1]}", "outside the bounds"),
        ("TIMESTAMP", "'2024-12-31 9:00'", "{bounds: [2024-01-01, 2024-12-31]}", "start of that day"),
        ("TINYINT", 1, "{bounds: [0, 128]}", "128 does not fit"),
        ("DECIMAL(4,2)", 1, "{bounds: [0, 100]}", "100 does not fit"),
        ("DECIMAL(4,2)", 1, "{values: [1, 1.005]}", "1.005 does not fit"),
        ("DATE", "'2024-01-01'", "{bounds: [0, 1]}", "which is DATE"),
        ("INT", 1, "{hidden: true}", "no column is left"),
    ],
)
def test_data_is_never_bent_in_silence(steward, type_, cell, entry, expected):
    store(steward, type_, [cell])
    assert expected in steward.fault(POLICY % entry)


def test_no_collation_merges_spellings(steward):
    store(steward, "VARCHAR COLLATE nocase", ["'aLiCe'", "'alice'"])
    groups = steward.rows(steward.open(POLICY % "{}"), "SELECT upper(c), c FROM t WHERE c NOTNULL GROUP BY c")
    assert sorted(groups) == [("ALICE", "aLiCe"), ("ALICE", "alice")]


def test_equal_floats_have_one_spelling(steward):
    store(steward, "DOUBLE", ["'-0.0'", "'-nan'"])
    spelt = steward.rows(steward.open(POLICY % "{}"), "SELECT c::VARCHAR, signbit(c) FROM t WHERE c NOTNULL")
    assert spelt == [("0.0", False), ("nan", False)]


def test_an_enum_does_not_fail_on_a_label_that_it_lacks(steward):
    store(steward, "mood", ["'sad'"])
    assert steward.rows(steward.open(POLICY % "{}"), "SELECT c FROM t WHERE c IN ('glad', 'sad')") == [
        ("sad",)
    ]
