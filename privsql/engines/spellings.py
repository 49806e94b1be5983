"""Turns a column of text into numbers, dates or booleans, judging by every one of its cells."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from duckdb import DuckDBPyConnection
from sqlglot import exp

from privsql.engines.cells import CELLS
from privsql.engines.sqltypes import bent, type_family
from privsql.engines.templates import fill, rows, select_as
from privsql.errors import PolicyError
from privsql.policy import Column, Csv
from privsql.policy.scalars import TIMESTAMPTZ, family
from privsql.trees import Expr, cast, column, table

_MISSING = r"(?i)(n/?a|n\.a\.|null|nil|none|nan|nat|<na>|missing|unknown|\\n|[-?.–—]+|#.+|-?inf(inity)?)"  # noqa: RUF001
_ABSENT = r"(?i)(n/?a|n\.a\.?|#n/a|null|nil|none|nan|nat|<na>|missing|unknown|\\n|[?.])"
"""Among numbers, dates or booleans these can only mean NULL. A dash may be an accountant's zero."""
_CODE = r"0\d+|\+\d{7,}|\d{19,}"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"([T ] ?\d\d?:\d\d.*)?"
_ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_ISO = rf"\d{{4}}-\d\d?-\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?)?({_ZONE})?)?"
_THIN = "\N{NARROW NO-BREAK SPACE}"
_MINUS = "\N{MINUS SIGN}"
_GROUP = rf"([ ,.'’\xa0{_THIN}]\d{{3}}|,\d\d,\d{{3}})"  # noqa: RUF001
_CURRENCY = r"(?:[$€£¥₹]|USD|EUR|GBP|CHF)"
# Wider than what can be read, so that $5 or 01-02-03 is reported and not quietly left as text.
LOOKS = {
    "date": rf"(\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d{{4}}[-/.]\d\d?[-/.]\d\d?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}){_CLOCK}",
    "number": rf"['(]?[-+{_MINUS}]?{_CURRENCY}? ?-?(\d+{_GROUP}*([.,]\d*)?|[.,]\d+)"
    rf"([eE][-+]?\d+)?[ \xa0]?(%|{_CURRENCY})?[)-]?",
    "boolean": "(?i:true|false)",
}
_NUMBERS = {
    point: rf"[-+{_MINUS}]?((\d+|[1-9]\d{{0,2}}([{group}\xa0{_THIN}]\d{{3}})+)([{point}]\d*)?|[{point}]\d+)"
    r"([eE][-+]?\d+)?"
    for point, group in (".,", ",.")
}
_DATE_FORMATS = (
    *(order.replace("/", mark) for mark in "/.-" for order in ("%d/%m/%Y", "%m/%d/%Y")),
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_CELL = column("cell")


@dataclass(frozen=True)
class Cells:
    """A file's text, in the table CELLS."""

    connection: DuckDBPyConnection
    options: Csv | None
    """None for JSON, which has no settings."""
    owner: Expr | None
    """A number that tells one unit's rows from another's. None for a public table."""
    whole: bool = True
    """False where the table holds only the file's first rows."""


@dataclass(frozen=True)
class Reading:
    """How a column's text, called `cell`, becomes its value."""

    value: Expr
    doubts: tuple[Expr, ...] = ()
    """No cell that was seen meets one of these. The reading holds for any further cell that meets none."""
    shortcut: Expr | None = None
    """The value of a cell that is spelt in the usual way, at far less cost. NULL for any other."""


def of(tree: Expr, cell: Expr) -> Expr:
    """A part of a `Reading`, applied to this text."""
    return tree.transform(lambda node: cell.copy() if isinstance(node, exp.Column) else node)


@dataclass(frozen=True)
class _Spellings:
    """The distinct cells of one column."""

    cells: Cells
    name: str
    unseen: list[Expr] = field(default_factory=list)
    """What was looked for and not found, and so has shaped the reading."""
    shortcuts: dict[str, Expr] = field(default_factory=dict)
    """By type, where the spelling found has one."""

    def first(self, condition: Expr) -> tuple[str, int] | None:
        query = fill("SELECT cell, place FROM spellings WHERE $test ORDER BY place LIMIT 1", test=condition)
        found = next(iter(rows(self.cells.connection, query)), None)
        if not found:
            self.unseen.append(condition)
        return found

    def count(self, conditions: dict[str, Expr]) -> dict[str, int]:
        sums = {name: fill("coalesce(sum(n) FILTER ($test), 0)", test=t) for name, t in conditions.items()}
        return dict(
            zip(sums, rows(self.cells.connection, select_as(sums).from_("spellings"))[0], strict=True)
        )

    def refuse(self, condition: Expr, problem: str, fix: str = "Correct it", setting: str = "") -> None:
        if not (found := self.first(condition)):
            return
        cell, place = found
        if re.fullmatch(_MISSING, cell):
            problem, fix, setting = "is unlike the other cells", "Leave it empty", f"`nulls: ['{cell}']`"
        if setting and self.cells.options:
            fix += f", or under `csv` set {setting}"
        raise PolicyError(
            f"column `{self.name}`, data row {place}: {cell[:80]!r} {problem}. {fix}. "
            "To keep the column as text, give it `type: VARCHAR`."
        )

    def refuse_bare_na(self) -> None:
        if found := self.first(_CELL.eq("NA")):
            raise PolicyError(
                f"column `{self.name}`, data row {found[1]}: 'NA' could be a missing value or a code, such as "
                "Namibia's. Under `csv` set `nulls: [NA]`, or give the column `type: VARCHAR` to keep it."
            )

    def refuse_telling_type(self, type_: str, evidence: Expr) -> None:
        """Analysts see a column's type, so it must not rest on the cells of just one person among others."""
        if self.cells.owner is None:
            return
        query = """SELECT min(low) = max(high) AND ($more OR (SELECT min($owner) < max($owner) FROM $cells))
                   FROM spellings WHERE $test"""
        alone = fill(
            query, more=not self.cells.whole, owner=self.cells.owner, cells=table(CELLS), test=evidence
        )
        if rows(self.cells.connection, alone)[0][0] and (found := self.first(evidence)):
            raise PolicyError(
                f"column `{self.name}`, data row {found[1]}: one person's {found[0][:80]!r} makes the column "
                f"{type_}, and analysts could tell so from its type. Correct it, or state `type: {type_}`."
            )


def _like(pattern: str) -> Expr:
    return fill("regexp_full_match(cell, $pattern)", pattern=pattern)


def convert(cells: Cells, cell: Expr, name: str, entry: Column, families: tuple[str, ...]) -> Reading:
    """The reading that gives `cell` its type: the policy's, or else text or one of `families`."""
    wanted = _stated_family(entry)
    if entry.type == "VARCHAR" or (wanted == "text" and not entry.type):
        return Reading(_CELL)
    distinct = """CREATE OR REPLACE TEMP TABLE spellings AS
        SELECT $cell AS cell, count(*) AS n, min(rowid) + 1 AS place, min($owner) AS low, max($owner) AS high
        FROM $cells WHERE $cell IS NOT NULL GROUP BY 1"""
    rows(cells.connection, fill(distinct, cell=cell, cells=table(CELLS), owner=cells.owner))
    spellings = _Spellings(cells, name)
    usual, evidence = (wanted, exp.false()) if wanted else _usual_family(spellings, families)
    if usual != "text":
        rows(cells.connection, fill("DELETE FROM spellings WHERE $absent", absent=_like(_ABSENT)))
    elif not entry.type and cells.options and cells.options.nulls is None:
        spellings.refuse_bare_na()
    value: Expr = _CELL
    widest: Mapping[str, Expr] = {"BOOLEAN" if usual == "boolean" else "VARCHAR": exp.true()}
    if usual in ("number", "date"):
        value, widest = (_number if usual == "number" else _date)(spellings)
    # Each type comes with the cells that call for it. The last serves where no cell calls for more.
    *wider, plainest = widest
    type_ = entry.type or next((t for t in wider if spellings.first(widest[t])), plainest)
    if type_ != "VARCHAR":
        source = "TIMESTAMP" if usual == "date" else "VARCHAR"
        spellings.refuse(bent(value, source, type_), f"does not fit {type_}", "Correct it, or the `type`")
    if not entry.type:
        spellings.refuse_telling_type(type_, widest[type_] if type_ in wider else evidence)
    if type_ == "VARCHAR":
        return Reading(_CELL, tuple(spellings.unseen))
    present = exp.not_(_like(_ABSENT))
    return Reading(
        fill("CASE WHEN $present THEN $value END", present=present, value=cast(value, type_)),
        (exp.and_(present, exp.or_(*spellings.unseen)),),
        spellings.shortcuts.get(type_) or _round_trip(type_),
    )


def _round_trip(type_: str) -> Expr | None:
    """A cell that is spelt as DuckDB would spell its value needs no closer look."""
    sizes = {"BIGINT": (1, 18), "DATE": (10, 10), "TIMESTAMP": (19, 19), "BOOLEAN": (4, 5)}
    if type_ not in sizes:
        return None
    template = "CASE WHEN strlen(cell) BETWEEN $least AND $most AND CAST($x AS VARCHAR) = cell THEN $x END"
    return fill(template, least=sizes[type_][0], most=sizes[type_][1], x=cast(_CELL, type_))


def _stated_family(entry: Column) -> str | None:
    """What the policy says or implies that the column holds."""
    if entry.type:
        return type_family(entry.type)
    if rule := entry.generalize:
        return "number" if rule.bin else "date" if rule.date else "text"
    return family(known[0]) if (known := entry.values or entry.bounds) else None


def _usual_family(spellings: _Spellings, families: tuple[str, ...]) -> tuple[str, Expr]:
    """What most cells look like, and the cells that settle it. The rest must agree, or be reported."""
    tests = {name: _like(LOOKS[name]) for name in families}
    if (options := spellings.cells.options) and options.date_format:
        stated = exp.or_(*(_parsed(spelling).is_(exp.null()).not_() for spelling in options.date_format))
        tests["date"] = exp.or_(tests["date"], exp.and_(stated, exp.not_(tests["number"])))
    counts = spellings.count(tests | {"code": _like(_CODE), "present": exp.not_(_like(_MISSING))})
    usual = max(families, key=counts.__getitem__)
    if not counts["present"]:
        spellings.unseen.append(exp.not_(_like(_MISSING)))
    if not counts[usual]:
        return "text", exp.false()
    if counts["code"] or 2 * counts[usual] < counts["present"]:
        return "text", exp.or_(_like(_CODE), exp.not_(tests[usual]))
    spellings.unseen.append(_like(_CODE))
    return usual, exp.true()


def _number(spellings: _Spellings) -> tuple[Expr, Mapping[str, Expr]]:
    stated = spellings.cells.options.decimal if spellings.cells.options else "."
    if not stated and not spellings.first(exp.not_(_like(r"[-+]?\d+"))):
        return _CELL, {"BIGINT": exp.true()}
    odd = {mark: exp.not_(_like(_NUMBERS[mark])) for mark in stated or _NUMBERS}
    misfits = spellings.count(dict(odd))
    mark = min(misfits, key=misfits.__getitem__)
    spellings.refuse(odd[mark], f"is not a number like -1234{mark}5")
    if not stated and not any(misfits.values()):
        problem = "could have decimals or thousands"
        spellings.refuse(_like(".*[.,].*"), problem, "Write it plainly", "`decimal` to '.' or ','")
    else:
        pointed = _CELL if mark == "." else fill("replace(cell, ',', '.')")
        usual = _like(rf"-?(?:0|[1-9]\d{{0,14}})(?:[{mark}]\d+)?")
        spellings.shortcuts["DOUBLE"] = fill(
            "CASE WHEN $usual THEN $x END", usual=usual, x=cast(pointed, "DOUBLE")
        )
    # translate() drops the characters that it has no replacement for.
    marks = mark + _MINUS + ".,".replace(mark, "") + "\xa0" + _THIN
    plain = fill("translate(cell, $marks, '.-')", marks=marks)
    return plain, {"DOUBLE": _like(f".*[{mark}eE].*"), "BIGINT": exp.true()}


def _timed(spelling: str) -> bool:
    return bool(re.search("%-?[HIT]", spelling))


def _parsed(spelling: str, clocks: tuple[str, ...] = _CLOCK_FORMATS) -> Expr:
    formats = [spelling] if _timed(spelling) else [spelling + clock for clock in clocks]
    moment = exp.Anonymous(this="try_strptime", expressions=[_CELL.copy(), exp.convert(formats)])
    # %Y would read the 24 of 01/02/24 as a year of antiquity.
    return fill("CASE WHEN year($moment) >= 1000 THEN $moment END", moment=moment)


def _date(spellings: _Spellings) -> tuple[Expr, Mapping[str, Expr]]:
    zoned = _like(rf".*:\d\d(\.\d+)?{_ZONE}")
    # An offset is honoured only on the way to TIMESTAMPTZ.
    type_ = TIMESTAMPTZ if spellings.first(zoned) else "TIMESTAMP"
    value = fill("CASE WHEN $iso THEN $moment END", iso=_like(_ISO), moment=cast(_CELL, type_))
    if spellings.first(value.is_(exp.null())):
        value = _date_format(spellings, value)
    timed = exp.or_(_like(".*:.*"), bent(value, type_, "DATE"))
    return value, {TIMESTAMPTZ: zoned, "TIMESTAMP": timed, "DATE": exp.true()}


def _date_format(spellings: _Spellings, iso: Expr) -> Expr:
    """The one reading that fits every cell."""
    formats = (spellings.cells.options or Csv()).date_format or _DATE_FORMATS
    readings = {"ISO": iso} | {spelling: _parsed(spelling) for spelling in formats}
    misfits = spellings.count({name: reading.is_(exp.null()) for name, reading in readings.items()})
    best, *rivals = [name for name in readings if misfits[name] == min(misfits.values())]
    fix = "Write dates as 2024-12-31"
    problem = "is not a date in a known format that fits the whole column"
    spellings.refuse(readings[best].is_(exp.null()), problem, fix, "a `date_format` like '%d/%m/%y'")
    for rival in rivals:
        differing = readings[best].neq(readings[rival])
        spellings.refuse(
            differing, f"could be read as {best} or {rival}", fix, "`date_format` to one of them"
        )
    if not rivals and best != "ISO":
        spellings.shortcuts["TIMESTAMP"] = cast(readings[best], "TIMESTAMP")
        if not _timed(best):
            spellings.shortcuts["DATE"] = cast(_parsed(best, ("",)), "DATE")
    return readings[best]
