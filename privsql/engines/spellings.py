"""Turns a column of text into numbers, dates or booleans, judging by every one of its cells."""

import re
from dataclasses import dataclass

from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.sqltypes import bent, type_family
from privsql.engines.trees import Tree, cast, column, fill, rows, select
from privsql.errors import PolicyError
from privsql.policy import Column, Csv
from privsql.policy.scalars import TIMESTAMPTZ, family

_MISSING = r"(?i)(n/?a|n\.a\.|null|nil|none|nan|nat|<na>|missing|unknown|\\n|[-?.–—]+|#.+|-?inf(inity)?)"  # noqa: RUF001
_CODE = r"0\d+|\+\d{7,}|\d{19,}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"([T ] ?\d\d?:\d\d.*)?"
_ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_ISO = rf"\d{{4}}-\d\d?-\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?)?({_ZONE})?)?"
_THIN = "\N{NARROW NO-BREAK SPACE}"
_CURRENCY = r"(?:[$€£¥₹]|USD|EUR|GBP|CHF)"
# Wider than what can be read, so that $5 or 01-02-03 is reported and not quietly left as text.
LOOKS = {
    "date": rf"(\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d{{4}}[-/.]\d\d?[-/.]\d\d?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}){_CLOCK}",
    "number": rf"['(]?[-+−]?{_CURRENCY}? ?-?(\d+([ ,.'’\xa0{_THIN}]\d{{3}}|,\d\d,\d{{3}})*([.,]\d*)?|[.,]\d+)"  # noqa: RUF001
    rf"([eE][-+]?\d+)?[ \xa0]?(%|{_CURRENCY})?[)-]?",
    "boolean": "(?i:true|false)",
}
_NUMBERS = {
    point: rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"
    for point, group in (".,", ",.")
}
_DATE_FORMATS = (
    *(order.replace("/", mark) for mark in "/.-" for order in ("%d/%m/%Y", "%m/%d/%Y")),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_CELL = column("cell")


@dataclass(frozen=True)
class _Spellings:
    """The distinct cells of one column."""

    connection: DuckDBPyConnection
    name: str

    def first(self, condition: Tree) -> tuple[str, int] | None:
        query = fill("SELECT cell, place FROM spellings WHERE $test ORDER BY place LIMIT 1", test=condition)
        return next(iter(rows(self.connection, query)), None)

    def count(self, conditions: dict[str, Tree]) -> dict[str, int]:
        sums = {
            name: fill("coalesce(sum(n) FILTER ($test), 0)", test=test) for name, test in conditions.items()
        }
        return dict(zip(sums, rows(self.connection, select(sums).from_("spellings"))[0], strict=True))

    def error(self, found: tuple[str, int], problem: str) -> PolicyError:
        cell, place = found
        if re.fullmatch(_MISSING, cell):
            problem = f"is unlike the other cells. If it means no value, set `csv: {{nulls: ['{cell}']}}`."
        keep = "To keep the column as text, give it `type: VARCHAR`."
        return PolicyError(f"column `{self.name}`, data row {place}: {cell[:80]!r} {problem} {keep}")


def _like(pattern: str) -> Tree:
    return fill("regexp_full_match(cell, $pattern)", pattern=pattern)


def convert(
    connection: DuckDBPyConnection, cells: exp.Table, cell: Tree, name: str, entry: Column, options: Csv
) -> Tree:
    """The expression that gives `cell`, a text column of the table `cells`, its type."""
    wanted = _stated_family(entry)
    if entry.type == "VARCHAR" or (wanted == "text" and not entry.type):
        return cell
    distinct = """CREATE OR REPLACE TEMP TABLE spellings AS
        SELECT $cell AS cell, count(*) AS n, min(rowid) + 1 AS place
        FROM $cells WHERE $cell IS NOT NULL GROUP BY 1"""
    rows(
        connection,
        fill(distinct, cell=cell, cells=cells),
    )
    spellings = _Spellings(connection, name)
    match wanted or _usual_family(spellings, options):
        case "number":
            value, type_ = _number(spellings, options)
        case "date":
            value, type_ = _date(spellings, options)
        case "boolean":
            value, type_ = _CELL, "BOOLEAN"
        case _:
            value, type_ = _CELL, "VARCHAR"
    type_ = entry.type or type_
    if type_ != "VARCHAR" and (found := spellings.first(bent(value, "VARCHAR", type_))):
        raise spellings.error(found, f"does not fit {type_}. Correct it, or give the column another `type`.")
    return cast(value, type_).transform(lambda node: cell.copy() if isinstance(node, exp.Column) else node)


def _stated_family(entry: Column) -> str | None:
    """What the policy says or implies that the column holds."""
    if entry.type:
        return type_family(entry.type)
    if rule := entry.generalize:
        return "number" if rule.bin else "date" if rule.date else "text"
    return family(known[0]) if (known := entry.values or entry.bounds) else None


def _usual_family(spellings: _Spellings, options: Csv) -> str:
    """What most cells look like. The rest must agree, so that one cell cannot change a type unnoticed."""
    tests = {name: _like(pattern) for name, pattern in LOOKS.items()}
    if options.date_format:
        stated = exp.or_(*(_parsed(spelling).is_(exp.null()).not_() for spelling in options.date_format))
        tests["date"] = exp.or_(tests["date"], exp.and_(stated, exp.not_(tests["number"])))
    counts = spellings.count(tests | {"code": _like(_CODE), "present": exp.not_(_like(_MISSING))})
    usual = max(LOOKS, key=counts.__getitem__)
    if counts["code"] or not counts[usual] or 2 * counts[usual] < counts["present"]:
        return "text"
    return usual


def _number(spellings: _Spellings, options: Csv) -> tuple[Tree, str]:
    if not spellings.first(exp.not_(_like(r"[-+]?\d+"))):
        return _CELL, "BIGINT"
    marks = [options.decimal] if options.decimal else list(_NUMBERS)
    misfits = spellings.count({mark: exp.not_(_like(_NUMBERS[mark])) for mark in marks})
    mark = min(misfits, key=misfits.__getitem__)
    if misfits[mark] and (found := spellings.first(exp.not_(_like(_NUMBERS[mark])))):
        raise spellings.error(
            found, f"is not a number like -1234{mark}5. Correct it, or list it in `csv.nulls`."
        )
    if len(marks) > 1 and not any(misfits.values()) and (found := spellings.first(_like(".*[.,].*"))):
        raise spellings.error(
            found,
            "could have decimals or thousands. Name the decimal mark: `csv: {decimal: '.'}` or ','.",
        )
    plain = fill("replace(replace(cell, $group, ''), $mark, '.')", group=".,".replace(mark, ""), mark=mark)
    fractional = spellings.first(_like(f".*[{mark}eE].*"))
    return plain, "DOUBLE" if fractional else "BIGINT"


def _parsed(spelling: str) -> Tree:
    formats = (
        [spelling + clock for clock in _CLOCK_FORMATS] if not re.search("%-?[HIT]", spelling) else [spelling]
    )
    moment = exp.Anonymous(this="try_strptime", expressions=[_CELL.copy(), exp.convert(formats)])
    # %Y would read the 24 of 01/02/24 as a year of antiquity.
    return fill("CASE WHEN year($moment) >= 1000 THEN $moment END", moment=moment)


def _date(spellings: _Spellings, options: Csv) -> tuple[Tree, str]:
    # An offset is honoured only on the way to TIMESTAMPTZ.
    zoned = spellings.first(_like(rf".*:\d\d(\.\d+)?{_ZONE}"))
    type_ = TIMESTAMPTZ if zoned else "TIMESTAMP"
    value = fill("CASE WHEN $iso THEN $moment END", iso=_like(_ISO), moment=cast(_CELL, type_))
    if spellings.first(value.is_(exp.null())):
        value = _date_format(spellings, value, options)
    timed = spellings.first(exp.or_(_like(".*:.*"), bent(value, type_, "DATE")))
    return value, type_ if timed else "DATE"


def _date_format(spellings: _Spellings, iso: Tree, options: Csv) -> Tree:
    """The one reading that fits every cell."""
    readings = {"ISO": iso} | {
        spelling: _parsed(spelling) for spelling in options.date_format or _DATE_FORMATS
    }
    misfits = spellings.count({name: reading.is_(exp.null()) for name, reading in readings.items()})
    best, *rivals = [name for name in readings if misfits[name] == min(misfits.values())]
    if found := spellings.first(readings[best].is_(exp.null())):
        raise spellings.error(
            found,
            "is not a date in a known format that fits the whole column. "
            "Correct it, or set the format, such as `csv: {date_format: '%d/%m/%y'}`.",
        )
    for rival in rivals:
        if found := spellings.first(readings[best].neq(readings[rival])):
            raise spellings.error(
                found, f"could be read as {best} or {rival}. Say which: `csv: {{date_format: '{best}'}}`."
            )
    return readings[best]
