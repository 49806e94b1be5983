"""Values are spelt as PostgreSQL spells them. The expected text is that of PostgreSQL 15."""

import math
import random
import struct
from decimal import Decimal

import duckdb
import psycopg
import pyarrow as pa
import pytest

from privsql.proxy.conform import conform, fields_of
from privsql.proxy.rows import data_rows
from privsql.proxy.states import PgError
from privsql.proxy.types import pg_type

SPELLINGS = {
    "float8": [
        "1",
        "0.1",
        "1e-05",
        "123456789012.5",
        "100000000000000",
        "1e+15",
        "NaN",
        "-Infinity",
        "5e-324",
    ],
    "numeric(20,9)": ["0.000000000", "-0.000000001", "10000.500000000"],
    "numeric(2,2)": ["0.50", "-0.05"],
    "date": ["0001-01-01", "12345-06-07", "infinity", "-infinity"],
    "timestamp": ["2020-01-10 10:00:00", "1900-01-01 00:00:00.25", "12345-06-07 00:00:10", "-infinity"],
    "timestamptz": ["2020-01-10 10:00:00+00", "infinity"],
    "time": ["00:00:00", "10:20:30.5"],
    "interval": ["00:00:00", "1 year 2 mons -3 days +30:00:00", "-1 years -1 mons", "1 day -00:00:00.5"],
}


def cells(rows, type_, binary=False):
    data, at, found = bytes(data_rows(rows, [type_], [binary])), 0, []
    while at < len(data):
        kind, size, count, length = struct.unpack_from("!ciHi", data, at)
        assert (kind, count, size) == (b"D", 1, 10 + max(length, 0))
        found.append(None if length < 0 else data[at + 11 : at + 1 + size])
        at += 1 + size
    return found


def encoded(sql, parameters=(), binary=False, skip=0):
    with duckdb.connect() as connection:
        relation = connection.sql(sql, params=parameters)
        rows, fields = conform(relation.to_arrow_table(), fields_of((("x", str(relation.types[0])),)), None)
    return cells(rows.slice(skip), fields[0][1], binary)


@pytest.mark.parametrize(("type_", "texts"), SPELLINGS.items())
def test_text(type_, texts):
    found = encoded(
        f"SELECT unnest(?)::{type_}", [[texts[0], None, *(text.replace(" +", " ") for text in texts)]], skip=1
    )
    assert found == [None, *(text.encode() for text in texts)]


@pytest.mark.parametrize(
    ("sql", "text"),
    [
        ("DATE '0044-03-15 (BC)'", "0044-03-15 BC"),
        ("[1.5, NULL]", "{1.5,NULL}"),
        ("['a b', 'null', '', 'x\"\\']", '{"a b","null","","x\\"\\\\"}'),
        ("[1, 2]::TINYINT[2]", "{1,2}"),
        ("{'a': 1}", "{'a': 1}"),
        ("'b'::ENUM('a', 'b')", "b"),
        ("18446744073709551615::UBIGINT", "18446744073709551615"),
        ("170141183460469231731687303715884105727", "170141183460469231731687303715884105727"),
        ("TIMESTAMP_NS '2020-01-01 00:00:00.5'", "2020-01-01 00:00:00.5"),
    ],
)
def test_duckdbs_own_types(sql, text):
    assert encoded(f"SELECT {sql}") == [text.encode()]


@pytest.mark.parametrize(
    ("precision", "scale"), [(38, 0), (38, 37), (18, 3), (9, 2), (15, 1), (4, 4), (1, 0), (20, 8)]
)
def test_binary_numerics_are_exact_and_have_no_spare_zeros(precision, scale):
    draw = random.Random(precision)
    numbers = [0, 10**precision - 1]
    for _ in range(200):
        zeros = draw.randrange(precision)
        numbers.append(
            draw.choice((1, -1)) * draw.randrange(10 ** draw.randint(1, precision - zeros)) * 10**zeros
        )
    values = [Decimal(f"{number}e-{scale}") for number in numbers]
    rows = pa.table({"x": pa.array([None, *values], pa.decimal128(precision, scale))})
    null, *found = cells(rows, pg_type(f"DECIMAL({precision},{scale})"), binary=True)
    load = psycopg.adapt.Transformer().get_loader(1700, psycopg.pq.Format.BINARY).load
    assert null is None and [load(cell) for cell in found] == values
    assert not any(bytes(2) in (cell[8:10], cell[8:][-2:]) for cell in found)


@pytest.mark.parametrize("binary", [False, True])
def test_a_numeric_that_is_held_as_a_double_keeps_its_digits(binary):
    values = [0.0, 1 / 3, -2.5e-12, 5e-324, 1e4, 123456789012.5, -1.5e15, 1.7e308, math.inf, -math.inf]
    rows, fields = conform(pa.table({"x": [None, math.nan, *values]}), fields_of((("x", "numeric"),)), None)
    null, *found = cells(rows, fields[0][1], binary)
    load = psycopg.adapt.Transformer().get_loader(1700, psycopg.pq.Format(binary)).load
    nan, *numbers = map(load, found)
    assert null is None and nan.is_nan() and numbers == [Decimal(repr(value)) for value in values]
    assert binary or not any(b"e" in cell for cell in found)


def test_binary_infinities():
    found = encoded("SELECT unnest(['infinity', '-infinity', '2000-01-02'])::DATE", binary=True)
    assert found == [b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\0\0\0\1"]


def test_rows_are_widened_to_the_described_type_and_never_rounded():
    whole, half = pa.table({"x": pa.array([1], pa.int32())}), pa.table({"x": [0.5]})
    integer, double = fields_of((("x", "INTEGER"),)), fields_of((("x", "DOUBLE"),))
    assert conform(whole, integer, double)[0].column(0).type == pa.float64()
    with pytest.raises(PgError, match="Prepare it again"):
        conform(half, double, integer)
