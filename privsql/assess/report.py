"""A report as plain data. The terminal, the JSON and the page show whatever sections it has."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

FORMAT = 1

Unit = Literal["share", "number", "text"]
Cell = float | str | None


@dataclass(frozen=True)
class Figure:
    label: str
    value: Cell
    unit: Unit = "share"

    def __str__(self) -> str:
        return show(self.value, self.unit)


@dataclass(frozen=True)
class Listing:
    columns: Mapping[str, Unit]
    rows: Sequence[Sequence[Cell]]

    def texts(self) -> list[list[str]]:
        return [list(map(show, row, self.columns.values())) for row in self.rows]


@dataclass(frozen=True)
class Plot:
    """Shares, with one for each of the `labels` in every series."""

    kind: Literal["bars", "line"]
    title: str
    labels: Sequence[str]
    series: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    text: str
    """What was measured, in plain words."""
    figures: Mapping[str, Figure] = field(default_factory=dict)
    warning: str | None = None
    """Where a weakness was found: what it is, and what to do."""
    listing: Listing | None = None
    plots: Sequence[Plot] = ()


@dataclass(frozen=True)
class Report:
    table: str
    settings: str
    parts: Mapping[str, Sequence[Section]]
    """The sections under each heading."""

    @property
    def sections(self) -> dict[str, Section]:
        return {section.key: section for part in self.parts.values() for section in part}

    @property
    def warnings(self) -> list[Section]:
        return [section for section in self.sections.values() if section.warning]

    @property
    def verdict(self) -> str:
        count = len(self.warnings)
        return f"{count} weakness{'es' * (count > 1)} found." if count else "No measure found a weakness."


def show(value: Cell, unit: Unit) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if unit == "share":
        return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"
    return f"{value:,.0f}" if value == int(value) or abs(value) >= 100 else f"{value:.2f}"


def to_json(reports: Sequence[Report]) -> str:
    return json.dumps({"format": FORMAT, "reports": list(map(asdict, reports))}, indent=1, allow_nan=False)
