"""Arrow rows as DataRow messages, in text or binary. The work is done a column at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from privsql.proxy.types import PgType

EPOCH_DAYS = 10_957
"""From 1970 to 2000, where PostgreSQL's binary dates start."""
_DAY = 86_400 * 10**6
_YEAR_1, _YEAR_10000 = -719_162, 2_932_897
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_MANY = 100
_MINUS = 0x4000
_NOTHING = pa.scalar(b"", pa.binary())
_SKIP_NULLS = pc.JoinOptions("skip")


def data_rows(rows: pa.Table, types: Sequence[PgType], binary: Sequence[bool]) -> memoryview:
    """One message for each row, end to end. The columns have the Arrow types that `conform` gives."""
    count = rows.num_rows
    sizes = np.full(count, 6 + 4 * len(types), np.int32)
    pieces = []
    for column, type_, is_binary in zip(rows.columns, types, binary, strict=True):
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        cells = _binary(values, type_) if is_binary else _text(values, type_).view(pa.binary())
        lengths = _lengths(cells)
        sizes += np.maximum(lengths, 0)
        alike = count > _MANY and 0 < lengths[0] <= 16 and (lengths == lengths[0]).all()
        pieces += [lengths.astype(">i4"), np.frombuffer(_data(cells), f"V{lengths[0]}") if alike else cells]
    pieces = [np.full(count, b"D"), sizes.astype(">i4"), np.full(count, len(types), ">u2"), *pieces]
    # Arrow's join pays for each piece of each row, so neighbours of fixed width are made one first.
    merged: list[pa.Array] = []
    for is_fixed, run in groupby(pieces, lambda piece: isinstance(piece, np.ndarray)):
        neighbours = list(run)
        merged += [_side_by_side(neighbours)] if is_fixed else neighbours
    return _data(_end_to_end(*merged) if len(merged) > 1 else merged[0])


def _side_by_side(pieces: list[NDArray[Any]]) -> pa.Array:
    if len(pieces) == 1:
        return _fixed(pieces[0])
    records = np.empty(len(pieces[0]), [(str(n), piece.dtype) for n, piece in enumerate(pieces)])
    for n, piece in enumerate(pieces):
        records[str(n)] = piece
    return _fixed(records)


def _text(values: pa.Array, type_: PgType) -> pa.Array:
    if type_.element:
        return _array_text(values, type_.element)
    match type_.name:
        case "bool":
            return pc.if_else(values, "t", "f")
        case "float4" | "float8":
            return _float_text(values)
        case "numeric":
            return _numeric_text(values)
        case "date" | "timestamp" | "timestamptz":
            return _instant_text(values, "+00" if type_.name == "timestamptz" else "")
        case "time":
            return _without_trailing_zeros(values.cast(pa.string()))
        case "interval":
            distinct, places = np.unique(_numbers(values, _INTERVAL), return_inverse=True)
            texts = pa.array([_interval_text(*parts) for parts in distinct.tolist()], pa.string())
            return _null_like(values, texts.take(places))
        case "bytea":
            digits = _variable(_offsets(values) * 2, _data(values).hex().encode()).view(pa.string())
            return _null_like(values, _joined("\\x", digits))
    return values.cast(pa.string())


def _binary(values: pa.Array, type_: PgType) -> pa.Array:
    if type_.element:
        return _array_binary(values, type_.element)
    match type_.name:
        case "bool":
            cells = _fixed(_numbers(values.cast(pa.uint8()), "u1"))
        case "int2" | "int4" | "int8" | "oid" | "float4" | "float8" | "time":
            cells = _fixed(_numbers(values, f"u{type_.length}").byteswap())
        case "date" | "timestamp" | "timestamptz":
            numbers = _numbers(values, f"i{type_.length}")
            ends, shift = np.iinfo(numbers.dtype), EPOCH_DAYS * (1 if type_.name == "date" else _DAY)
            # The ends of the range stand for the infinities.
            shifted = np.where(numbers <= ends.min + shift, ends.min, numbers - shift)
            cells = _fixed(np.where(numbers == ends.max, numbers, shifted).byteswap())
        case "interval":
            parts = _numbers(values, _INTERVAL)
            packed = np.empty(len(parts), [("micros", ">i8"), ("days", ">i4"), ("months", ">i4")])
            packed["micros"] = parts["nanoseconds"] // 1000
            packed["days"], packed["months"] = parts["days"], parts["months"]
            cells = _fixed(packed)
        case "numeric":
            cells = _numeric_binary(values)
        case "uuid":
            digits = pc.replace_substring(values.fill_null("0" * 32), "-", "")
            cells = _fixed(np.frombuffer(bytes.fromhex(str(_data(digits), "ascii")), "V16"))
        case _:
            return values.view(pa.binary())
    return _null_like(values, cells)


def _float_text(values: pa.Array) -> pa.Array:
    numbers = _numbers(values, f"f{values.type.byte_width}")
    size = np.abs(numbers)

    def spell(odd: NDArray[Any]) -> pa.Array:
        texts = pa.array(odd.astype(str), pa.string())
        for theirs, ours in ((r"\.0$", ""), ("nan", "NaN"), ("inf", "Infinity")):
            texts = pc.replace_substring_regex(texts, theirs, ours)
        return texts

    # Outside these ranges Arrow and PostgreSQL disagree on when to write an exponent.
    alike = ((size >= 1e-4) & (size < 1e10)) | (size == 0) | ((size >= 1e15) & np.isfinite(size))
    return _patched(values.cast(pa.string()), numbers, ~alike, spell)


def _digits(values: pa.Array, width: int) -> tuple[pa.Array, pa.Array]:
    """Whether each decimal is negative, and its digits without the point, at least `width` of them."""
    whole = values.view(pa.decimal128(38, 0)).cast(pa.string())
    return pc.starts_with(whole, "-"), pc.ascii_lpad(pc.ascii_ltrim(whole, "-"), width, "0")


def _numeric_text(values: pa.Array) -> pa.Array:
    """A numeric is held as a decimal or as a double, and is never written with an exponent."""
    if values.type == pa.float64():
        values = pc.add(values, 0.0)  # there is no minus zero
        numbers = _numbers(values, "f8")
        size = np.abs(numbers)
        odd = np.isfinite(size) & (size != 0) & ((size < 1e-4) | (size >= 1e15))
        spell = partial(np.format_float_positional, trim="-")
        return _patched(
            _float_text(values), numbers, odd, lambda some: pa.array(map(spell, some), pa.string())
        )
    scale = values.type.scale
    if scale <= 6:  # past that, Arrow writes small numbers with an exponent
        return values.cast(pa.string())
    negative, digits = _digits(values, scale + 1)
    return _joined(pc.if_else(negative, "-", ""), pc.binary_replace_slice(digits, -scale, -scale, "."))


def _numeric_binary(values: pa.Array) -> pa.Array:
    if values.type != pa.float64():
        scale, precision = values.type.scale, values.type.precision
        if precision <= 15:  # so that it fits 64 bits with up to three more zeros
            whole = _numbers(values, np.dtype([("low", "i8"), ("high", "i8")]))["low"] * 10 ** (-scale % 4)
            left, groups = np.abs(whole), []
            for _ in range((precision + 6) // 4):
                above = left // 10_000
                groups.append((left - above * 10_000).astype(np.int16))
                left = above
            return _base_10000((whole < 0) * _MINUS, np.array(groups[::-1]), scale, scale)
        negative, digits = _digits(values, 1)
        signs = negative.fill_null(False).to_numpy(zero_copy_only=False) * _MINUS
        return _base_10000(signs, _groups(digits.fill_null("0"), scale), scale, scale)
    numbers = values.fill_null(0).to_numpy()
    kinds = [np.isnan(numbers), numbers == np.inf, numbers == -np.inf, numbers < 0]
    texts = _numeric_text(pa.array(np.where(np.isfinite(numbers), np.abs(numbers), 0)))
    points = pc.find_substring(texts, ".").to_numpy()
    scales = np.where(points < 0, 0, _lengths(texts) - points - 1)
    most = int(scales.max(initial=0))
    digits = _joined(pc.replace_substring(texts, ".", ""), pc.binary_repeat("0", most - scales))
    return _base_10000(
        np.select(kinds, [0xC000, 0xD000, 0xF000, _MINUS]), _groups(digits, most), most, scales
    )


def _groups(digits: pa.Array, fraction: int) -> NDArray[np.int16]:
    """The digits in base 10,000, where the last `fraction` come after the point."""
    count, extra = len(digits), -fraction % 4
    size = (int(_lengths(digits).max(initial=0)) + extra) // 4 + 1
    data = _data(pc.ascii_lpad(digits, 4 * size - extra, "0"))
    places = np.zeros((4 * size, count), np.int16)
    places[: 4 * size - extra] = np.frombuffer(data, np.uint8).reshape(count, 4 * size - extra).T - ord("0")
    return 1000 * places[0::4] + 100 * places[1::4] + 10 * places[2::4] + places[3::4]


def _base_10000(
    signs: NDArray[Any], groups: NDArray[Any], fraction: int, scales: NDArray[Any] | int
) -> pa.Array:
    """A header of four numbers, then the groups, with no zero at either end.

    `groups` has a row for each place, since numpy is quick along long rows. `scales` says how many digits
    to show after the point.
    """
    size, count = groups.shape
    begun, more = groups != 0, groups != 0
    for n in range(1, size):
        begun[n] |= begun[n - 1]
        more[-n - 1] |= more[-n]
    kept = np.ones((4 + size, count), bool)
    kept[4:] = begun & more
    words = np.empty((4 + size, count), np.int16)
    words[0] = kept[4:].sum(0, np.int16)
    words[1] = np.where(words[0], begun.sum(0, np.int16) - 1 - (fraction + 3) // 4, 0)
    words[2], words[3], words[4:] = signs, scales, groups
    return _variable(np.concatenate([[0], np.cumsum(8 + 2 * words[0])]), words.T[kept.T].astype(">i2"))


def _instant_text(values: pa.Array, zone: str) -> pa.Array:
    is_date = values.type == pa.date32()
    numbers = _numbers(values, "i4" if is_date else "i8")
    day, infinity = 1 if is_date else _DAY, np.iinfo(numbers.dtype).max

    def spell(number: int) -> str:
        if abs(number) >= infinity:
            return "infinity" if number > 0 else "-infinity"
        written = str(np.datetime64(number, "D" if is_date else "us"))
        cut = written.index("-", 1)
        year, rest = int(written[:cut]), written[cut:].replace("T", " ")
        rest = rest if is_date else rest.rstrip("0").rstrip(".")
        return f"{year:04}{rest}{zone}" if year > 0 else f"{1 - year:04}{rest}{zone} BC"

    if is_date:
        texts = values.cast(pa.string())
    else:
        texts = _without_trailing_zeros(values.view(pa.timestamp("us")).cast(pa.string()))
        texts = _joined(texts, zone) if zone else texts
    odd = (numbers < _YEAR_1 * day) | (numbers >= _YEAR_10000 * day)
    return _patched(texts, numbers, odd, lambda some: pa.array(map(spell, some.tolist()), pa.string()))


def _without_trailing_zeros(times: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(pc.ascii_rtrim(times, "0"), ".")


def _interval_text(months: int, days: int, nanoseconds: int) -> str:
    words, after_negative = [], False
    years = int(months / 12)
    for amount, unit in ((years, "year"), (months - 12 * years, "mon"), (days, "day")):
        if amount:
            words.append(f"{'+' * (after_negative and amount > 0)}{amount} {unit}{'s' * (amount != 1)}")
            after_negative = amount < 0
    if nanoseconds or not words:
        seconds, micros = divmod(abs(nanoseconds) // 1000, 10**6)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{micros:06}"
        words.append(("-" if nanoseconds < 0 else "+" * after_negative) + clock.rstrip("0").rstrip("."))
    return " ".join(words)


def _array_text(values: pa.Array, element: PgType) -> pa.Array:
    items = _text(values.flatten(), element)
    quoted = _joined('"', pc.replace_substring_regex(items, r'(["\\])', r"\\\1"), '"')
    items = pc.if_else(pc.match_substring_regex(items, r'(?i)^$|^null$|[\s{},"\\]'), quoted, items)
    lists, _ = _regrouped(values, items.fill_null("NULL"))
    return _null_like(values, _joined("{", pc.binary_join(lists, ","), "}"))


def _array_binary(values: pa.Array, element: PgType) -> pa.Array:
    items = _binary(values.flatten(), element)
    lists, counts = _regrouped(values, _end_to_end(_fixed(_lengths(items).astype(">i4")), items))
    headers = np.empty((len(values), 5), ">i4")
    headers[:] = (1, bool(items.null_count), element.oid, 0, 1)  # dimensions, has nulls, type, length, start
    headers[:, 3] = counts
    cells = _end_to_end(_fixed(headers.view("V20").ravel()), pc.binary_join(lists, _NOTHING))
    empty = pa.scalar(bytes(8) + element.oid.to_bytes(4), pa.binary())
    return _null_like(values, pc.if_else(counts == 0, empty, cells))


def _regrouped(lists: pa.Array, items: pa.Array) -> tuple[pa.Array, NDArray[np.int32]]:
    counts = lists.value_lengths().fill_null(0).to_numpy()
    return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32), items), counts


def _patched(
    texts: pa.Array, numbers: NDArray[Any], odd: NDArray[np.bool_], spell: Callable[[NDArray[Any]], pa.Array]
) -> pa.Array:
    """With the rare values that Arrow writes differently spelt again."""
    if not odd.any():
        return texts
    odd = odd & texts.is_valid().to_numpy(zero_copy_only=False)
    return pc.replace_with_mask(texts, pa.array(odd), spell(numbers[odd]))


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _end_to_end(*cells: pa.Array) -> pa.Array:
    return pc.call_function("binary_join_element_wise", [*cells, _NOTHING], _SKIP_NULLS)


def _null_like(values: pa.Array, cells: pa.Array) -> pa.Array:
    return pc.if_else(values.is_valid(), cells, None) if values.null_count else cells


def _numbers(values: pa.Array, dtype: str | np.dtype[Any]) -> NDArray[Any]:
    """The stored bytes, read as this type. What stands in a NULL's place is arbitrary."""
    return np.frombuffer(values.buffers()[1] or b"", dtype, len(values) + values.offset)[values.offset :]


def _raw_offsets(cells: pa.Array) -> NDArray[np.int32]:
    if not len(cells):
        return np.zeros(1, np.int32)
    return np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)


def _offsets(cells: pa.Array) -> NDArray[np.int32]:
    offsets = _raw_offsets(cells)
    return offsets - np.int32(offsets[0])


def _lengths(cells: pa.Array) -> NDArray[np.int32]:
    """-1 for NULL."""
    offsets = _raw_offsets(cells)
    lengths = offsets[1:] - offsets[:-1]
    if cells.null_count:
        lengths[cells.is_null().to_numpy(zero_copy_only=False)] = -1
    return lengths


def _data(cells: pa.Array) -> memoryview:
    offsets = _raw_offsets(cells)
    return memoryview(cells.buffers()[2] or b"").cast("B")[offsets[0] : offsets[-1]]


def _fixed(items: NDArray[Any]) -> pa.Array:
    """Each item's bytes as one cell."""
    return _variable(np.arange(0, items.nbytes + 1, items.itemsize, dtype=np.int32), items.view(np.uint8))


def _variable(offsets: NDArray[Any], data: NDArray[Any] | bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
