"""The policy file's contents, as frozen data."""

from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Value = bool | int | Decimal | datetime | date | str
Bound = int | Decimal | datetime | date


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Budget(Model):
    epsilon: Fraction
    delta: Fraction = Fraction(1, 10**6)


class Analyst(Model):
    budget: Budget
    epsilon: Fraction | None = None
    delta: Fraction | None = None
    role: str | None = None

    @property
    def query_epsilon(self) -> Fraction:
        """What a query costs unless the analyst SETs another figure."""
        return self.epsilon or max(min(self.budget.epsilon / 20, Fraction(1)), Fraction(1, 1000))

    @property
    def query_delta(self) -> Fraction:
        return self.budget.delta / 2000 if self.delta is None else self.delta


class Generalize(Model):
    prefix: int | None = None
    bin: int | Decimal | None = None
    date: Literal["year", "quarter", "month", "week", "day", "hour"] | None = None
    hierarchy: Path | None = None
    level: int | None = None


class Column(Model):
    type: str | None = None
    hidden: bool = False
    bounds: tuple[Bound, Bound] | None = None
    clamp: bool = False
    values: tuple[Value, ...] | None = None
    other: Value | None = None
    references: str | None = None
    generalize: Generalize | None = None
    kind: Literal["quasi", "sensitive"] | None = None
    hierarchy: Path | None = None


class Reference(Model):
    """Columns that hold, in order, the key of a row of `table`."""

    columns: tuple[str, ...]
    table: str


class Table(Model):
    protection: Literal["public", "noise", "anonymize"]
    file: Path | None = None
    from_: str | None = Field(None, alias="from")
    key: tuple[str, ...] = ()
    unit: tuple[str, ...] | Literal["row"] = ()
    unowned: Literal["drop"] | None = None
    references: tuple[Reference, ...] = ()
    min_group_size: int = 1
    roles: tuple[str, ...] | None = None
    k: int | dict[str, int] | None = None
    l: int | None = None  # noqa: E741
    method: Literal["local"] = "local"
    columns: dict[str, Column] = {}

    @property
    def all_references(self) -> tuple[Reference, ...]:
        """Those of single columns, and the composite ones listed for the table."""
        single = (Reference(columns=(n,), table=c.references) for n, c in self.columns.items() if c.references)
        return (*single, *self.references)


class Policy(Model):
    version: Literal[1]
    source: str | None = None
    state: Path
    budget: Budget | None = None
    analysts: dict[str, Analyst] = {}
    tables: dict[str, Table]

    def parent(self, table: str) -> str | None:
        """The noised table whose row says whose this table's row is; None where the unit is the person."""
        entry = self.tables[table]
        for reference in entry.all_references:
            if reference.columns == entry.unit and self.tables[reference.table].protection == "noise":
                return reference.table
        return None

    def visible_to(self, role: str | None) -> dict[str, Table]:
        return {name: t for name, t in self.tables.items() if t.roles is None or role in t.roles}
