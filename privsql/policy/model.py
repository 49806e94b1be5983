"""The policy file's contents, as frozen data. Rules that span several keys are in `rules.py`."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PrivateAttr

from privsql.errors import PolicyError
from privsql.policy import scalars
from privsql.policy.anonymize import AnonymizeColumnKeys, AnonymizeKeys
from privsql.policy.base import Exact, Flag, Model, Text, Texts, Whole
from privsql.policy.faults import Fault, KeyPath, Origin
from privsql.policy.files import FileKeys
from privsql.policy.perturb import PerturbColumnKeys, PerturbKeys
from privsql.policy.scalars import Bound as Bound
from privsql.policy.scalars import Value as Value
from privsql.policy.time import Time

MIN_EPSILON = Fraction(1, 1000)
"""The least that a query may cost, so that probing is never free."""


class Budget(Model):
    epsilon: Exact
    delta: Exact = Fraction(1, 10**6)


class Analyst(Model):
    budget: Budget
    epsilon: Exact | None = None
    delta: Exact | None = None
    role: Text | None = None

    @property
    def query_epsilon(self) -> Fraction:
        """What a query costs unless the analyst SETs another figure."""
        return self.epsilon or max(min(self.budget.epsilon / 20, Fraction(1)), MIN_EPSILON)

    @property
    def query_delta(self) -> Fraction:
        return self.budget.delta / 2000 if self.delta is None else self.delta


class Generalize(Model):
    prefix: Whole | None = None
    bin: Annotated[int | Decimal, BeforeValidator(scalars.number)] | None = None
    date: Literal["year", "quarter", "month", "week", "day", "hour"] | None = None
    hierarchy: Path | None = None
    level: Whole | None = None


class Column(AnonymizeColumnKeys, PerturbColumnKeys):
    """`type` describes the column before `generalize`; `values`, `bounds` and `other` describe it after."""

    type: Annotated[str, BeforeValidator(scalars.type_name)] | None = None
    hidden: Flag = False
    bounds: Annotated[tuple[Bound, Bound], BeforeValidator(scalars.bounds)] | None = None
    clamp: Flag = False
    values: Annotated[tuple[Value, ...], BeforeValidator(scalars.values)] | None = None
    other: Annotated[Value, BeforeValidator(scalars.value)] | None = None
    references: Text | None = None
    generalize: Generalize | None = None


class Reference(Model):
    """Columns that hold, in order, the key of a row of `table`."""

    columns: Texts
    table: Text


class Table(FileKeys, AnonymizeKeys, PerturbKeys):
    protection: Literal["public", "noise", "anonymize", "perturb"]
    key: Texts = ()
    unit: Annotated[tuple[str, ...] | Literal["row"], BeforeValidator(scalars.unit)] = ()
    unowned: Literal["drop"] | None = None
    references: tuple[Reference, ...] = ()
    min_group_size: Whole = 1
    time: Time | None = None
    roles: Texts | None = None
    columns: dict[str, Column] = Field(default_factory=dict)

    @property
    def is_view(self) -> bool:
        """Whether analysts get a published copy in place of the rows."""
        return self.protection in ("anonymize", "perturb")

    @property
    def all_references(self) -> tuple[Reference, ...]:
        """Those of single columns, and the composite ones listed for the table."""
        return tuple(self.located_references.values())

    @property
    def located_references(self) -> dict[KeyPath, Reference]:
        """Every reference, by its place within the table's entry."""
        found: dict[KeyPath, Reference] = {
            ("columns", name, "references"): Reference(columns=(name,), table=column.references)
            for name, column in self.columns.items()
            if column.references
        }
        return found | {("references", i): reference for i, reference in enumerate(self.references)}

    @property
    def unit_columns(self) -> tuple[str, ...]:
        """The columns that tell people apart. With `unit: row` that is the key, if there is one."""
        return self.key if self.unit == "row" else self.unit

    @property
    def linking_columns(self) -> tuple[str, ...]:
        """Those of the key, the unit and the references: privsql reads them even where they are hidden."""
        referring = (name for reference in self.all_references for name in reference.columns)
        return tuple(dict.fromkeys((*self.key, *self.unit_columns, *referring)))

    @property
    def named_columns(self) -> dict[str, KeyPath]:
        """Every column that the entry names, with a place where it does."""
        found: dict[str, KeyPath] = {}
        for at, reference in self.located_references.items():
            found |= dict.fromkeys(reference.columns, at)
        found |= dict.fromkeys(self.unit_columns, ("unit",)) | dict.fromkeys(self.key, ("key",))
        if self.time:
            named = {"column": self.time.column, "state": self.time.state}
            found |= {name: ("time", key) for key, name in named.items() if name}
        return found | {name: ("columns", name) for name in self.columns}

    def column(self, name: str) -> Column:
        """The column's entry, or the defaults where it is not listed."""
        return self.columns.get(name) or Column(hidden=self.is_view or name[:2] == "__")

    def uses(self, name: str) -> bool:
        """Whether privsql ever reads this column's values."""
        return not self.column(name).hidden or name in self.linking_columns


class Proxy(Model):
    """How `privsql serve` behaves. Each limit is for one analyst."""

    previews: Literal["error", "empty"] = "error"
    connections: Whole = 100
    workers: Whole = 4
    timeout_seconds: Exact = Fraction(60)
    memory_mb: Whole = 4096
    result_mb: Whole = 256
    deadline_seconds: Exact | None = None


class Policy(Model):
    version: Literal[1]
    source: Text | None = Field(None, repr=False)  # it may hold a password
    refresh: Literal["hour", "day", "week", "month", "never"] = "day"
    state: Path
    ledger: Text | None = Field(None, repr=False)  # so may this
    budget: Budget | None = None
    analysts: dict[str, Analyst] = Field(default_factory=dict)
    tables: dict[str, Table]
    proxy: Proxy = Field(default_factory=Proxy)

    _origin: Origin = PrivateAttr(default_factory=Origin)

    def parent(self, table: str) -> str | None:
        """The noised table whose row says whose this table's row is; None where the unit is the person."""
        entry = self.tables[table]
        for reference in entry.all_references:
            if reference.columns == entry.unit and self.tables[reference.table].protection == "noise":
                return reference.table
        return None

    def visible_to(self, role: str | None) -> dict[str, Table]:
        return {name: t for name, t in self.tables.items() if t.roles is None or role in t.roles}

    def error(self, at: KeyPath, message: str) -> PolicyError:
        """An error that names the file, and the line of the key at `at`, such as ("tables", "t", "k")."""
        return self.errors([(at, message)])

    def errors(self, faults: Iterable[Fault]) -> PolicyError:
        """One error for several faults."""
        return self._origin.error(faults)
