"""Joins FROM's relations, having proved that each result row is one person's and that nobody has too many."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.context import Context, label
from privsql.plan.ownership import Rows
from privsql.plan.relations import Filter, Join, JoinKind, Node, ids_in, outputs
from privsql.plan.render import Renderer
from privsql.policy.files import is_address
from privsql.sql import types
from privsql.trees import Expr, bare, call, column, named, select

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
    return (one.name, other.name) if _rounds_neither(*context.types([one, other])) else None


def _rounds_neither(one: str, other: str) -> bool:
    return one == other or bool(types.digits(one) and types.digits(other))


def same_person(one: str | None, other: str | None) -> Expr:
    assert one and other
    return exp.EQ(this=column(one), expression=column(other))


def share_a_key(context: Context, one: Rows, other: Rows, conditions: Sequence[Expr]) -> bool:
    """Whether DuckDB can match the two directly, on a key that proves one person and is not the person's id."""
    # An enclosing row's person is not beside the key, and DuckDB would test it first, across all people.
    if not other.person or one.person not in outputs(one.node) or is_address(context.policy.source):
        return False

    def keyed(rows: Rows) -> Rows:
        own = outputs(rows.node)
        return replace(
            rows, proofs=frozenset(p for p in rows.proofs if p.space != rows.people and set(p.ids) <= own)
        )

    both = outputs(one.node) | outputs(other.node)
    direct = Equalities(context, (c for c in conditions if isinstance(c, exp.EQ) and ids_in(c) <= both), None)
    return direct.same_person(keyed(one), keyed(other))


def after_the_key(equality: Expr) -> Expr:
    """The same test, spelt so that DuckDB hashes the join's other key alone, and filters the scans by it."""
    return exp.Between(
        this=equality.this.copy(), low=equality.expression.copy(), high=equality.expression.copy()
    )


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


def join_nodes(
    context: Context, items: Sequence[Item], conditions: Sequence[Expr], outer: Rows | None
) -> Node:
    """The join itself. Each owned relation is also matched on the person, whatever was proved."""
    person = None
    node = items[0].rows.node
    beside = set().union(*(outputs(item.rows.node) for item in items))
    for n, item in enumerate(items):
        on = list(item.conditions)
        own = conditions if item.kind == "inner" else item.conditions
        tied = [
            i.rows for i in items[:n] if i.kind == "inner" and share_a_key(context, i.rows, item.rows, own)
        ]
        if tied:
            on.append(after_the_key(same_person(tied[0].person, item.rows.person)))
        elif item.rows.person and (person or (outer and item.kind != "inner")):
            on.append(same_person(person or (outer.person if outer else None), item.rows.person))
        elif item.rows.person:
            person = item.rows.person
        if outer and person and item.rows.person and not ids_in(*item.conditions) <= beside:
            # DuckDB would otherwise pair this relation with every enclosing row.
            on.append(same_person(outer.person, item.rows.person))
        if item is not items[0]:
            node = Join(item.kind, node, item.rows.node, tuple(on))
    if outer and person:
        conditions = [*conditions, same_person(outer.person, person)]
    return Filter(node, tuple(conditions)) if conditions else node


class _Reach:
    """Which of a join's relations have at most one row to choose, once a row of each root is chosen."""

    def __init__(self, context: Context, ids: dict[Item, set[str]], conditions: Sequence[Expr]) -> None:
        """`conditions` hold in every row that is considered. An outer join's ON holds only where it matched."""
        self.ids, self.owned = ids, [item for item in ids if item.rows.person]
        self.matched = {item for item in ids if item.kind == "inner"}
        for item in reversed(ids):
            pairs = (equated_columns(context, c) or () for c in conditions if isinstance(c, exp.EQ))
            if item.kind == "left" and any(ids[item].intersection(pair) for pair in pairs):
                self.matched.add(item)
                conditions = [*conditions, *item.conditions]
        self._equal = {
            item: Equalities(context, [*conditions, *item.conditions], [i.visible for i in self.owned])
            for item in ids
        }

    def of(self, roots: Iterable[Item]) -> set[Item]:
        reached = set(roots)
        while True:
            known = set().union(*(self.ids[i] for i in reached), *(i.rows.per_person for i in self.owned))
            more = {item for item in self.ids.keys() - reached if self._has_key_in(item, known)}
            if not more:
                return reached
            reached |= more

    def _has_key_in(self, item: Item, known: set[str]) -> bool:
        leader = self._equal[item].leader
        leaders = set(map(leader, known))
        return any(set(map(leader, key)) <= leaders for key in item.rows.unique)

    def degree(self, items: Iterable[Item]) -> int:
        """Of the join of these: that of the least roots from which all the owned ones are reached."""
        wanted = [item for item in items if item.rows.person]
        wide, narrow = ([i for i in wanted if bool(i.rows.degree) == is_wide] for is_wide in (True, False))
        choices = (roots for size in range(MAX_DEGREE + 1) for roots in combinations(wide, size))
        enough = (roots for roots in choices if self.of([*roots, *narrow]) >= set(wanted))
        return min((sum(item.rows.degree for item in roots) for roots in enough), default=MAX_DEGREE + 1)


def _degree(context: Context, ids: dict[Item, set[str]], conditions: Sequence[Expr], always: _Reach) -> int:
    """An outer join has no more rows than its left side has, plus its matches. A semi join adds only work."""
    items = set(always.matched)
    work = degree = always.degree(items)
    for item in [item for item in ids if item not in always.matched]:
        own = degree
        if item.rows.degree and item not in always.of(items):
            own = max(degree, _Reach(context, ids, [*conditions, *item.conditions]).degree({*items, item}))
        work = max(work, own)
        if item.kind == "left":
            items, degree = {*items, item}, own
    if work > MAX_DEGREE:
        raise QueryRefused(
            f"Joining {', '.join(item.rows.name for item in ids if item.rows.degree)} multiplies one person's rows "
            "more than once, which could be a vast amount of work. Aggregate one of them by person in a subquery first."
        )
    return degree


def join(
    context: Context, items: Sequence[Item], conditions: Sequence[Expr], outer: Rows | None
) -> tuple[Rows, bool]:
    """The joined rows of one person; and, under an enclosing row, whether there can be only one."""
    items = [
        replace(item, rows=item.rows.where(conditions if item.kind == "inner" else item.conditions))
        for item in items
    ]
    read = ids_in(*conditions, *(condition for item in items for condition in item.conditions))
    ids = {item: outputs(item.rows.node) for item in items}
    enclosing = [Item(outer)] if outer else []
    ids = dict.fromkeys(enclosing, read.difference(*ids.values())) | ids
    reach = _Reach(context, ids, conditions)
    anchor = reach.owned[0].rows
    shown = {item for item in ids if item.kind in ("inner", "left")}
    inner, fixed = [item for item in ids if item.kind == "inner"], reach.of([])
    public = {item: ids[item] for item in items if not item.rows.person}
    rows = Rows(
        join_nodes(context, items, conditions, outer),
        next((item.rows.name for item in items if item.rows.person), anchor.name),
        anchor.person,
        anchor.people,
        proofs=frozenset(proof for item in shown for proof in item.visible.proofs),
        unique=frozenset(key for item in inner if reach.of([item]) >= shown for key in item.rows.unique),
        per_person=frozenset().union(*(i.rows.per_person | (ids[i] if i in fixed else set()) for i in inner)),
        degree=_degree(context, ids, conditions, reach),
        matches=(
            *(q for item in items for q in item.rows.matches),
            *_matches(context, public, conditions, read),
        ),
    )
    return rows, reach.of(enclosing) >= shown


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
            # A live source computes an expression in its own way, which may make more values equal.
            if isinstance(bare(mine), exp.Column) or not is_address(context.policy.source)
            # Values that are distinct as they stand may be equal once they are rounded for the comparison.
            if (pair := context.types([bare(mine), bare(theirs)]))[0] == "DOUBLE" or _rounds_neither(*pair)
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
