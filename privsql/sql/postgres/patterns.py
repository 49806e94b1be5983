"""PostgreSQL's little languages: date formats, LIKE and SIMILAR TO patterns, and array literals."""

import re
from collections.abc import Iterator

from sqlglot import exp

from privsql.errors import DataError, QueryRefused
from privsql.trees import Expr, call, cast

_NUMERALS = {
    **{"YYYY": "%Y", "IYYY": "%G", "YY": "%y", "MM": "%m", "DDD": "%j", "DD": "%d", "IW": "%V", "ID": "%u"},
    **{"HH24": "%H", "HH12": "%I", "HH": "%I", "MI": "%M", "SS": "%S", "MS": "%g", "US": "%f"},
}
_WORDS = {"MONTH": "%B", "MON": "%b", "DAY": "%A", "DY": "%a", "AM": "%p", "PM": "%p"}
_UNSUPPORTED = r"SSSS+|Y,YYY|YYY(?!Y)|IDDD|IYY(?!Y)|FF\d|FX|TM|TZ|OF|TH|BC|AD|[ABP]\.[MCD]\.|CC|RM|WW"
_FIELD = re.compile(
    rf'"([^"]*)"|(FM)?(?:({_UNSUPPORTED})|({"|".join([*_WORDS, *_NUMERALS])}|Q|D)|([YIWJ]))|(.)', re.I | re.S
)


def _fields(form: str) -> Iterator[tuple[str, bool, bool]]:
    """Each piece's text, whether it is a field, and whether that is padded."""
    for quoted, fill_mode, unsupported, field, letter, other in _FIELD.findall(form):
        if unsupported or letter:
            raise QueryRefused(
                f"The date format's {unsupported or letter} is not supported. Use "
                f'{", ".join([*_NUMERALS, *_WORDS])}, Q and D, and put other letters in "double quotes".'
            )
        yield field or quoted or other, bool(field), not fill_mode


def parsing_format(form: str) -> str:
    """For strptime."""
    codes = _NUMERALS | _WORDS
    pieces = list(_fields(form))
    if any(is_field and text.upper() not in codes for text, is_field, _ in pieces):
        raise QueryRefused("A date cannot be read from Q or D. Use MM and DD.")
    return "".join(codes[t.upper()] if is_field else t.replace("%", "%%") for t, is_field, _ in pieces)


def formatted(value: Expr, form: str) -> Expr:
    """to_char of a date or a timestamp. It holds a copy of `value` for each field that strftime lacks."""
    parts: list[str | Expr] = []
    for text, is_field, padded in _fields(form):
        part = _field(value, text, padded) if is_field else text.replace("%", "%%")
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    if len(parts) > 20:
        raise QueryRefused("This date format has too many fields. Shorten it.")
    first, *others = [_strftime(value, part) if isinstance(part, str) else part for part in parts or [""]]
    for other in others:
        first = exp.DPipe(this=first, expression=other)
    return first


def _field(value: Expr, text: str, padded: bool) -> str | Expr:
    name = text.upper()
    if name == "Q":
        return cast(call("quarter", value.copy()), "VARCHAR")
    if name == "D":
        day = exp.Add(this=call("dayofweek", value.copy()), expression=exp.Literal.number(1))
        return cast(day, "VARCHAR")
    if name in _NUMERALS:
        return (
            _NUMERALS[name] if padded else cast(cast(_strftime(value, _NUMERALS[name]), "INTEGER"), "VARCHAR")
        )
    word = _strftime(value, _WORDS[name])
    if text.isupper() or text.islower():
        word = call("upper" if text.isupper() else "lower", word)
    if padded and name in ("MONTH", "DAY"):
        word = call("rpad", word, exp.Literal.number(9), exp.Literal.string(" "))
    return word


def _strftime(value: Expr, form: str) -> Expr:
    return call("strftime", value.copy(), exp.Literal.string(form))


def as_regex(pattern: str, escape: str, *, similar: bool) -> str:
    """What a whole text must match, for a pattern of LIKE or of SIMILAR TO."""
    pieces, in_class = [], False
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            if (escaped := next(characters, None)) is None:
                raise DataError("A pattern must not end with its escape character. Double that character.")
            is_class = similar and escaped in "dDsSwW"
            pieces.append(f"\\{escaped}" if is_class else _verbatim(escaped))
        elif in_class or (similar and character in "|*+?{}()[,"):
            in_class = character != "]" if in_class else character == "["
            pieces.append(character)
        else:
            pieces.append({"%": ".*", "_": "."}.get(character) or _verbatim(character))
    return "".join(pieces)


def _verbatim(character: str) -> str:
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"


def array_literal(text: str) -> exp.Array:
    """For '{a,"b c",NULL}'."""
    body = re.fullmatch(r"\s*\{(.*)\}\s*", text, re.S)
    if not body or "{" in re.sub(r'"(?:[^"\\]|\\.)*+"', "", body[1]):
        raise DataError("This is not the text of an array with one dimension. Write ARRAY['a', 'b'].")
    items: list[Expr] = []
    for quoted, plain in re.findall(r'("(?:[^"\\]|\\.)*+")|([^,\s][^,]*)', body[1], re.S):
        value = re.sub(r"\\(.)", r"\1", quoted[1:-1] or plain.strip())
        items.append(exp.Null() if plain.strip().upper() == "NULL" else exp.Literal.string(value))
    return exp.Array(expressions=items)
