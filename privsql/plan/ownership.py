"""Whose rows a relation holds, and which of its columns prove it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

from sqlglot import exp

from privsql.engines.protocol import PERSON
from privsql.plan.context import ColumnFacts, Context
from privsql.plan.relations import Node, Source
from privsql.policy import Column, Policy
from privsql.sql.trees import select


@dataclass(frozen=True)
class Proof:
    """Rows that agree on these columns are one person's, also across relations with a proof in the same space."""

    space: str
    ids: tuple[str, ...]
    padded: bool = False
    """An outer join may have made them NULL: `=` still proves one person, but GROUP BY does not."""


@dataclass(frozen=True)
class Rows:
    """A relation in the private engine. It is owned if it has a person, and otherwise public."""

    node: Node
    name: str
    """For messages."""
    person: str | None = None
    people: str | None = None
    """The space that the person's ids are drawn from."""
    proofs: frozenset[Proof] = frozenset()
    unique: frozenset[frozenset[str]] = frozenset()
    per_person: frozenset[str] = frozenset()
    """Columns that have one value for each person."""
    degree: int = 0
    """A person with n stored rows has about n ** degree here."""
    matches: tuple[exp.Query, ...] = ()
    """Queries for how many public rows each private row has been joined to."""

    @property
    def one_row_each(self) -> bool:
        return any(key <= self.per_person for key in self.unique)

    def proves_person(self, ids: Collection[str]) -> bool:
        """Whether the rows that share their values in `ids`, NULL included, are all one person's."""
        return any(not proof.padded and set(proof.ids) <= set(ids) for proof in self.proofs)

    def never_null(self, id_: str) -> bool:
        return any(not proof.padded and id_ in proof.ids for proof in self.proofs)

    def padded(self) -> "Rows":
        return replace(self, proofs=frozenset(replace(proof, padded=True) for proof in self.proofs))


@dataclass(frozen=True)
class Relation:
    """Rows, and the names by which a query knows their columns."""

    rows: Rows
    columns: tuple[tuple[str, str], ...]
    """Each name, with its id."""

    @property
    def ids(self) -> list[str]:
        return [id_ for _, id_ in self.columns]


def scan(context: Context, name: str) -> Relation:
    """A noised or public table, as the private engine serves it."""
    entry = context.policy.tables[name]
    context.spend(2000)
    declared = {column.lower(): facts for column, facts in entry.columns.items()}
    ids = {
        column: context.new_id(column, ColumnFacts(type_, bounds=_bounds(declared.get(column.lower()))))
        for column, type_ in context.schemas[name].items()
    }
    # A hidden column is not in the schema; a changed one no longer holds the keys that were verified.
    changed = {
        c for c, facts in declared.items() if facts.generalize or facts.clamp or facts.other is not None
    }
    intact = {column.lower(): id_ for column, id_ in ids.items() if column.lower() not in changed}

    def find(columns: Iterable[str]) -> tuple[str, ...]:
        found = [intact.get(column.lower(), "") for column in columns]
        return tuple(found) if all(found) else ()

    key = find(entry.key)
    unique = frozenset([frozenset(key)] if key else [])
    names = {id_: column for column, id_ in ids.items()}
    if entry.protection != "noise":
        return Relation(Rows(Source(name, names), name, unique=unique), tuple(ids.items()))

    people = _people(context.policy, name)
    person = context.new_id("person", ColumnFacts("PERSON"))
    unit_space = _unit_space(context.policy, name)
    unit = () if entry.unit == "row" else find(entry.unit)
    proofs = [Proof(_key_space(context.policy, name), key), Proof(unit_space, unit)]
    is_person = unit_space == people
    one_row = is_person and (entry.unit == "row" or (bool(entry.key) and set(entry.key) <= set(entry.unit)))
    rows = Rows(
        Source(name, {person: PERSON, **names}, protected=True),
        name,
        person,
        people,
        proofs=frozenset(proof for proof in proofs if proof.ids),
        unique=unique | {frozenset([person])} if one_row else unique,
        per_person=frozenset([person, *(names if one_row else unit if is_person else ())]),
        degree=0 if one_row else 1,
    )
    return Relation(rows, tuple(ids.items()))


def public_input(context: Context, query: exp.Query | exp.Table, name: str) -> Relation:
    """The rows of a public query, which the public database computes and hands to the private engine."""
    whole = (
        select([exp.Star()], query.copy()) if not isinstance(query, exp.Select | exp.SetOperation) else query
    )
    described = context.describe(select([exp.Star()], whole.copy()))
    columns = tuple((column, context.new_id(column, ColumnFacts(type_))) for column, type_ in described)
    return Relation(Rows(Source(whole, {id_: column for column, id_ in columns}), name), columns)


def _people(policy: Policy, name: str) -> str:
    parent = policy.parent(name)
    return _people(policy, parent) if parent else _unit_space(policy, name)


def _unit_space(policy: Policy, name: str) -> str:
    if parent := policy.parent(name):
        return _key_space(policy, parent)
    return f"rows of {name}" if policy.tables[name].unit == "row" else "people"


def _key_space(policy: Policy, name: str) -> str:
    entry = policy.tables[name]
    return _unit_space(policy, name) if entry.unit in ("row", entry.key) else f"keys of {name}"


def _bounds(column: Column | None) -> tuple[float, float] | None:
    if column is None or column.bounds is None:
        return None
    low, high = (_number(bound) for bound in column.bounds)
    return low, high


def _number(bound: object) -> float:
    if isinstance(bound, date):
        moment = bound if isinstance(bound, datetime) else datetime(bound.year, bound.month, bound.day)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return float(str(bound))
