"""Joins FROM's relations, having proved that each result row is one person's and that nobody has too many."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.context import Context, label
from privsql.plan.ownership import Rows
from privsql.plan.relations import Filter, Join, JoinKind, Node, ids_in, outputs
from privsql.plan.render import Renderer
from privsql.sql import types
from privsql.sql.trees import Expr, bare, call, column, named, select

MAX_DEGREE = 2
"""One many-to-many join within a person."""


@dataclass(frozen=True, eq=False)
class Item:
    """One relation of a FROM clause. The conditions of an inner join are kept with WHERE's instead."""

    rows: Rows
    kind: JoinKind = "inner"
    conditions: tuple[Expr, ...] = ()

    @property
    def visible(self) -> Rows:
        """As later conditions see it."""
        return self.rows.padded() if self.kind == "left" else self.rows


class Equalities:
    """Which columns some guarded conditions make equal."""

    def __init__(
        self, context: Context, conditions: Iterable[Expr], relations: Sequence[Rows] | None
    ) -> None:
        """IS NOT DISTINCT FROM counts where `relations` show a side to be set; with None it always does."""
        self._leader: dict[str, str] = {}
        for condition in conditions:
            if pair := equated_columns(context, condition):
                null_safe = relations is None or any(
                    rows.never_null(id_) for rows in relations for id_ in pair
                )
                if isinstance(condition, exp.EQ) or null_safe:
                    self.merge(*pair)

    def merge(self, one: str, other: str) -> None:
        self._leader[self.leader(one)] = self.leader(other)

    def leader(self, id_: str) -> str:
        while self._leader.get(id_, id_) != id_:
            id_ = self._leader[id_]
        return id_

    def same_person(self, one: Rows, other: Rows) -> bool:
        def marks(rows: Rows) -> set[tuple[str, ...]]:
            return {(proof.space, *map(self.leader, proof.ids)) for proof in rows.proofs}

        return bool(marks(one) & marks(other))


def equated_columns(context: Context, condition: Expr) -> tuple[str, str] | None:
    """The two columns of an equality that rounds neither."""
    if not isinstance(condition, exp.EQ | exp.NullSafeEQ):
        return None
    one, other = bare(condition.this), bare(condition.expression)
    if not (isinstance(one, exp.Column) and isinstance(other, exp.Column)):
        return None
    a, b = context.type_of(one.name), context.type_of(other.name)
    return (one.name, other.name) if a == b or (types.digits(a) and types.digits(b)) else None


def same_person(one: str | None, other: str | None) -> Expr:
    assert one and other
    return exp.EQ(this=column(one), expression=column(other))


def prove_one_person(
    context: Context, items: Sequence[Item], conditions: Sequence[Expr], outer: Rows | None
) -> bool:
    """Refuse a join across people. The result says whether that person is also the enclosing row's."""
    owned = [item for item in items if item.rows.person]
    parties = [*owned, *([Item(outer)] if outer else [])]
    equal = Equalities(context, conditions, [party.visible for party in parties])
    linked = Equalities(context, [], [])
    for (m, one), (n, other) in combinations(enumerate(parties), 2):
        if equal.same_person(one.rows, other.rows):
            linked.merge(str(m), str(n))
    for n, item in enumerate(owned):
        if item.kind != "inner":
            # An outer join's ON holds only where it matched, so it vouches for its own side alone.
            earlier = {m: party.visible for m, party in enumerate(parties) if m < n or m == len(owned)}
            own = Equalities(context, item.conditions, [item.rows, *earlier.values()])
            partners = [m for m, rows in earlier.items() if own.same_person(item.rows, rows)]
            if not partners:
                raise across_people(next(iter(earlier.values())), item.rows)
            linked.merge(str(n), str(partners[0]))
    for n, item in enumerate(owned):
        if linked.leader(str(n)) != linked.leader("0"):
            raise across_people(owned[0].rows, item.rows)
    return outer is not None and linked.leader(str(len(owned))) == linked.leader("0")


def across_people(one: Rows, other: Rows) -> QueryRefused:
    pairs = sorted(
        " AND ".join(
            f"{one.name}.{label(a)} = {other.name}.{label(b)}" for a, b in zip(p.ids, q.ids, strict=True)
        )
        for p in one.proofs
        for q in other.proofs
        if p.space == q.space
    )
    hint = (
        f"Match them on {pairs[0]}, or aggregate" if pairs else "No column ties them to one person: aggregate"
    )
    return QueryRefused(
        f"{one.name} and {other.name} are matched across people, so one person's rows could change "
        f"everybody's. {hint} one of them in a subquery first."
    )


def join_nodes(items: Sequence[Item], conditions: Sequence[Expr], outer: Rows | None) -> Node:
    """The join itself. Each owned relation is also matched on the person, whatever was proved."""
    person = None
    node = items[0].rows.node
    for item in items:
        on = list(item.conditions)
        if item.rows.person and (person or (outer and item.kind != "inner")):
            on.append(same_person(person or (outer.person if outer else None), item.rows.person))
        elif item.rows.person:
            person = item.rows.person
        if item is not items[0]:
            node = Join(item.kind, node, item.rows.node, tuple(on))
    if outer and person:
        conditions = [*conditions, same_person(outer.person, person)]
    return Filter(node, tuple(conditions)) if conditions else node


def join(
    context: Context, items: Sequence[Item], conditions: Sequence[Expr], outer: Rows | None
) -> tuple[Rows, bool]:
    """The joined rows of one person; and, under an enclosing row, whether there can be only one."""
    enclosing = [Item(outer)] if outer else []
    owned = [*enclosing, *(item for item in items if item.rows.person)]
    everything = [*conditions, *(condition for item in items for condition in item.conditions)]
    equal = Equalities(context, everything, [item.visible for item in owned])
    for item in owned:
        equal.merge(item.rows.person or "", owned[0].rows.person or "")
    ids = {item: outputs(item.rows.node) for item in items}
    if outer:
        ids[enclosing[0]] = (ids_in(*everything) | {outer.person or ""}).difference(*ids.values())

    def reached_from(roots: Iterable[Item]) -> set[Item]:
        """The items of which a row of each root leaves at most one row to choose."""
        reached = set(roots)
        while True:
            known = {equal.leader(id_) for item in reached for id_ in ids[item]}
            known |= {equal.leader(id_) for item in owned for id_ in item.rows.per_person}
            more = {i for i in ids if any(set(map(equal.leader, key)) <= known for key in i.rows.unique)}
            if more <= reached:
                return reached
            reached |= more

    def degree(roots: Iterable[Item]) -> int:
        return sum(item.rows.degree for item in roots)

    wide = [item for item in owned if item.rows.degree]
    narrow = [item for item in owned if not item.rows.degree]
    choices = sorted((c for size in range(MAX_DEGREE + 1) for c in combinations(wide, size)), key=degree)
    roots = next((c for c in choices if reached_from([*c, *narrow]) >= set(owned)), None)
    if roots is None or degree(roots) > MAX_DEGREE:
        raise QueryRefused(
            f"Joining {', '.join(item.rows.name for item in wide)} multiplies one person's rows more than once, "
            "which could be a vast amount of work. Aggregate one of them by person in a subquery first."
        )
    anchor = owned[0].rows
    assert anchor.person
    shown = [item for item in (*enclosing, *items) if item.kind in ("inner", "left")]
    fixed = reached_from([])
    unique = {
        key for i in shown if i.kind == "inner" and reached_from([i]) >= set(shown) for key in i.rows.unique
    }
    rows = Rows(
        join_nodes(items, conditions, outer),
        next((item.rows.name for item in items if item.rows.person), anchor.name),
        anchor.person,
        anchor.people,
        proofs=frozenset(proof for item in shown for proof in item.visible.proofs),
        unique=frozenset(unique),
        per_person=frozenset().union(
            *(i.rows.per_person for i in shown if i.kind == "inner"),
            *(ids[i] for i in shown if i.kind == "inner" and i in fixed),
        ),
        degree=degree(roots),
        matches=(
            *(query for item in items for query in item.rows.matches),
            *_matches(
                context, {i: ids[i] for i in items if not i.rows.person}, conditions, ids_in(*everything)
            ),
        ),
    )
    return rows, reached_from(enclosing) >= set(shown)


def _matches(
    context: Context, public: dict[Item, set[str]], conditions: Sequence[Expr], read: set[str]
) -> list[exp.Query]:
    """For each public relation not joined on its key, a query for the most rows that one private row can meet."""
    known = read.difference(*public.values())

    def lookups(item: Item) -> list[Expr]:
        own = conditions if item.kind == "inner" else item.conditions
        sides = [(c.this, c.expression) for c in own if isinstance(c, exp.EQ | exp.NullSafeEQ)]
        return [
            bare(mine)
            for mine, theirs in [*sides, *(pair[::-1] for pair in sides)]
            if ids_in(mine) and ids_in(mine) <= public[item] and ids_in(theirs) <= known
        ]

    def on_key(item: Item) -> bool:
        return any(
            key <= {e.name for e in lookups(item) if isinstance(e, exp.Column)} for key in item.rows.unique
        )

    queries: list[exp.Query] = []
    waiting = list(public)
    while waiting:
        item = max(waiting, key=lambda i: (on_key(i), sum(not e.is_string for e in lookups(i))))
        if not on_key(item):
            own = conditions if item.kind == "inner" else item.conditions
            filters = tuple(c for c in own if ids_in(c) <= public[item])
            keys = [named(e.copy(), f"k{n}") for n, e in enumerate(lookups(item))]
            rows = Renderer(context).select(Filter(item.rows.node, filters), keys)
            counts = select([named(call("count_star"), "n")], rows)
            counts = counts.group_by(*(column(key.alias) for key in keys)) if keys else counts
            queries.append(
                select([call("coalesce", call("max", column("n")), exp.Literal.number(1))], counts)
            )
        waiting.remove(item)
        known |= public[item]
    return queries
