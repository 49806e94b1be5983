"""Whose rows a relation holds, and which of its columns prove it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import permutations

from sqlglot import exp

from privsql.engines.protocol import PERSON
from privsql.errors import QueryRefused
from privsql.plan.context import ColumnFacts, Context
from privsql.plan.relations import Node, Source
from privsql.policy import Column, Policy
from privsql.trees import Expr, select, to_sql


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

    def where(self, conditions: Iterable[Expr]) -> "Rows":
        """What is known once these guarded conditions hold: `rank = 1` can leave each person one row."""
        fixed = {
            one.name
            for condition in conditions
            if isinstance(condition, exp.EQ)
            for one, other in permutations((condition.this, condition.expression))
            if isinstance(one, exp.Column) and other.is_int and any(one.name in key for key in self.unique)
        }
        rows = replace(self, per_person=self.per_person | fixed)
        return replace(rows, degree=0) if rows.one_row_each else rows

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
    spaces = _identifying_columns(context.policy, name)
    own_id = spaces.get(people, ())
    one_row = entry.unit == "row" or (bool(entry.key) and set(entry.key) <= set(own_id))
    rows = Rows(
        Source(name, {person: PERSON, **names}, protected=True),
        name,
        person,
        people,
        proofs=frozenset(Proof(space, find(columns)) for space, columns in spaces.items() if find(columns)),
        unique=unique | {frozenset([person])} if one_row else unique,
        per_person=frozenset([person, *(names if one_row else find(own_id))]),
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


def cannot_list(context: Context, name: str, *, limited: bool = False) -> QueryRefused:
    """The refusal of owned rows as a result, or under LIMIT, with a query on the same table that works."""
    entry = context.policy.tables.get(name)
    categories = [c for c in context.schemas[name] if entry.column(c).values] if entry else []
    source, *keys = (to_sql(exp.to_identifier(word)) for word in (name, *categories))
    example = f"SELECT count(*) FROM {source}"
    if keys:
        example = (
            f"SELECT {keys[0]}, count(*) FROM {source} GROUP BY 1" + " ORDER BY 2 DESC LIMIT 10" * limited
        )
    also = "and LIMIT would choose between people" if limited else "nor groups that are each one person's"
    return QueryRefused(
        f"{name} is protected, so its rows cannot be listed, {also}. Aggregate across people: {example}"
    )


def _people(policy: Policy, name: str) -> str:
    if parent := policy.parent(name):
        return _people(policy, parent)
    return f"rows of {name}" if policy.tables[name].unit == "row" else "people"


def _identifying_columns(policy: Policy, name: str) -> dict[str, tuple[str, ...]]:
    """The columns that hold an id in each space: the person's, an ancestor's key, or the table's own key."""
    entry = policy.tables[name]
    if parent := policy.parent(name):
        # The unit holds the parent's key, and so whichever of the parent's ids are part of that key.
        own = dict(zip(policy.tables[parent].key, entry.unit, strict=True))
        spaces = {
            space: tuple(own[column] for column in columns)
            for space, columns in _identifying_columns(policy, parent).items()
            if own.keys() >= set(columns)
        }
    else:
        spaces = {_people(policy, name): entry.unit_columns}
    return spaces if entry.key in spaces.values() else spaces | {f"keys of {name}": entry.key}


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
