"""A translated expression with what is known of it, and the forms that an engine offers to build one."""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from privsql.policy.scalars import TIMESTAMPTZ
from privsql.trees import NULL

INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64}
TINIEST, LARGEST = math.ulp(0), sys.float_info.max

_FAMILIES = {
    **dict.fromkeys([*INTEGER_BITS, "HUGEINT"], "int"),
    **dict.fromkeys(["FLOAT", "DOUBLE"], "float"),
    **dict.fromkeys(["TIMESTAMP", TIMESTAMPTZ], "timestamp"),
    **{"VARCHAR": "text", "BOOLEAN": "boolean", "DATE": "date", "INTERVAL": "interval", NULL: "null"},
}
_REPEATED = 2_000
"""The most text that a form repeats. Past it, the argument is given a name."""
_HEAVIEST = 1_000_000


class Unsupported(Exception):
    """There is no total form of this. The message names it as an analyst would."""


@dataclass(frozen=True)
class Value:
    sql: str
    type: str
    """As DuckDB spells it. An INTERVAL is held as microseconds."""
    most: float = LARGEST
    least: float = TINIEST
    """Bounds on the size of a number that is finite and not 0. Where they prove a guard needless, it is left out."""
    weight: int = 0
    """How long `sql` is once the engine has put each column's definition in its place."""
    constant: str | None = None
    """The value as DuckDB prints it, if it is a constant other than NULL."""
    written: str | None = None
    """A constant in DuckDB's SQL."""
    aggregated: bool = False
    """Whether `sql` calls an aggregate or a window function."""

    @property
    def family(self) -> str:
        return family(self.type)


def family(type_: str) -> str:
    return "decimal" if re.fullmatch(r"DECIMAL\(\d+,\d+\)", type_) else _FAMILIES.get(type_, "other")


def digits(type_: str) -> tuple[int, int]:
    """The precision and scale of a DECIMAL. Neither engine has a HUGEINT, so that is one too."""
    found = re.findall(r"\d+", type_)
    return (int(found[0]), int(found[1])) if found else (38, 0)


def limit(type_: str) -> int:
    """The least number that is too large for an integer or decimal type."""
    precision, scale = digits(type_)
    return int(2 ** (INTEGER_BITS[type_] - 1) if type_ in INTEGER_BITS else 10 ** (precision - scale))


def of_type(sql: str, type_: str) -> Value:
    """With no more known than the type says."""
    if family(type_) in ("int", "decimal"):
        return Value(sql, type_, float(limit(type_)), 10.0 ** -digits(type_)[1], len(sql))
    return Value(sql, type_, *((3.5e38, 1e-45) if type_ == "FLOAT" else (LARGEST, TINIEST)), len(sql))


def escaped(text: str) -> str:
    """For a string literal of either engine. No quote, backslash or variable's sign is left as it is."""
    return re.sub(r"[^A-Za-z0-9 _.,:+-]", lambda found: f"\\U{ord(found[0]):08X}", text)


@dataclass(frozen=True)
class Dialect:
    name: str
    types: Mapping[str, str]
    forms: Mapping[str, str]
    """Templates with the arguments {0}, {1}... A form that is missing is refused."""
    widest_row: float = math.inf
    """The bytes that a row of a kept table may take."""

    def type(self, type_: str) -> str:
        if family(type_) == "decimal" or type_ == "HUGEINT":
            return self.types["DECIMAL"].format(*digits(type_))
        if type_ not in self.types:
            raise Unsupported(f"the type {type_}")
        return self.types[type_]

    def text(self, text: str) -> str:
        if "\0" in text:
            raise Unsupported("the character NUL")
        return self.forms["text"].format(self.forms["literal"].format(escaped(text)))

    def form(self, name: str, type_: str, *arguments: Value | str, **known: Any) -> Value:
        if name not in self.forms:
            raise Unsupported(name)
        return self.fill(self.forms[name], type_, *arguments, **known)

    def convert(self, value: Value, type_: str, **known: Any) -> Value:
        """The engine's own cast, where that cannot fail."""
        target = self.type(type_)
        template = "CAST({0} AS {1})" if "(" in target else self.forms["cast"]
        return self.fill(template, type_, value, target, **known)

    def fill(self, template: str, type_: str, *arguments: Value | str, **known: Any) -> Value:
        """An argument that is a plain string is SQL of privsql's own, such as a number or a type."""
        values = [a if isinstance(a, Value) else Value(a, "", weight=len(a)) for a in arguments]
        holes = [int(hole) for hole in re.findall(r"\{(\d+)\}", template)]
        weight, texts, named = len(template), [], []
        for n, value in enumerate(values):
            uses = holes.count(n)
            # Nested guards would otherwise grow exponentially.
            once = value.weight * (uses - 1) > _REPEATED and not value.aggregated
            weight += value.weight * (1 if once else uses)
            texts.append(f"v{n}" if once else value.sql)
            named += [(f"v{n}", value.sql)] * once
        if weight > _HEAVIEST:
            raise Unsupported("an expression of this size")
        sql = template.format(*texts)
        for name, definition in named:
            sql = self.forms["let"].format(name, definition, sql)
        sql = sql if _is_closed(template) and not named else f"({sql})"
        sql = self.forms["text"].format(sql) if type_ == "VARCHAR" else sql
        aggregated = any(value.aggregated for value in values)
        made = replace(of_type(sql, type_), **{"weight": weight, "aggregated": aggregated, **known})
        return replace(made, most=min(made.most, LARGEST), least=max(made.least, TINIEST))


@lru_cache(maxsize=1024)
def _is_closed(template: str) -> bool:
    """Whether it needs no brackets as an operand. Spark's parser pays dearly for each pair."""
    while (flat := re.sub(r"\([^()]*\)", "[]", template)) != template:
        template = flat
    return bool(re.fullmatch(r"[\w{}]+(\[\])?|CASE ((?!END).)* END", template, re.S))


def holes(count: int, first: int = 0, between: str = ", ") -> str:
    return between.join(f"{{{n}}}" for n in range(first, first + count))
