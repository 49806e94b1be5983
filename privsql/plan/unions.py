"""UNION, INTERSECT and EXCEPT between owned relations."""

from dataclasses import replace
from itertools import product

from sqlglot import exp

from privsql.errors import QueryRefused
from privsql.plan.context import ColumnFacts, Context, label
from privsql.plan.guard import common_type
from privsql.plan.ownership import Proof, Relation, Rows
from privsql.plan.per_person import group_by, lower_keys
from privsql.plan.relations import Extend, Union
from privsql.plan.scope import Scope
from privsql.sql import types
from privsql.trees import Expr, call, cast, column


def union_all(context: Context, left: Relation, right: Relation) -> Relation:
    if left.rows.people != right.rows.people:
        raise QueryRefused(
            f"{left.rows.name} and {right.rows.name} do not share one kind of person, so their rows cannot be "
            "put together. Aggregate each, and take the UNION of the results."
        )
    sides = (left, right)
    ids = []
    for pair in zip(left.ids, right.ids, strict=True):
        facts = [context.columns[id_] for id_ in pair]
        both = [f.type for f in facts]
        type_ = "VARCHAR" if "VARCHAR" in both else common_type(context, both)
        ids.append(context.new_id(label(pair[0]), ColumnFacts(type_, max(f.width for f in facts))))
    person = context.new_id("person", ColumnFacts("PERSON"))

    branches = []
    for side in sides:
        assert side.rows.person
        casts: dict[str, Expr] = {}
        own = side.ids
        for n, id_ in enumerate(ids):
            if context.type_of(own[n]) != context.type_of(id_):
                converted = context.new_id("e", context.columns[id_])
                casts[converted] = cast(column(own[n]), context.type_of(id_))
                own[n] = converted
        branches.append((Extend(side.rows.node, casts), (*own, side.rows.person)))

    def placed(side: Relation) -> dict[tuple[str, tuple[str, ...]], Proof]:
        """Each proof that survives in this branch, by where it ends up."""
        places: dict[str, list[str]] = {}
        for old, new in zip(side.ids, ids, strict=True):
            pair = {context.type_of(old), context.type_of(new)}
            if len(pair) == 1 or pair <= types.INTEGERS:
                places.setdefault(old, []).append(new)
        return {
            (proof.space, new): proof
            for proof in side.rows.proofs
            for new in product(*(places.get(id_, []) for id_ in proof.ids))
        }

    one, other = map(placed, sides)
    proofs = {Proof(*place, one[place].padded or other[place].padded) for place in one.keys() & other.keys()}
    is_person = [id_ for p in proofs if p.space == left.rows.people and not p.padded for id_ in p.ids]
    rows = Rows(
        Union(tuple(branches), (*ids, person)),
        left.rows.name,
        person,
        left.rows.people,
        proofs=frozenset(proofs),
        per_person=frozenset([person, *is_person]),
        degree=max(left.rows.degree, right.rows.degree, 1),
        matches=(*left.rows.matches, *right.rows.matches),
    )
    return Relation(rows, tuple(zip((name for name, _ in left.columns), ids, strict=True)))


def compare_sets(scope: Scope, operation: exp.SetOperation, left: Relation, right: Relation) -> Relation:
    """INTERSECT or EXCEPT: group both sides' rows together, and see which sides each group has."""
    context = scope.context

    def marked(side: Relation, is_left: bool) -> Relation:
        mark = context.new_id("side", ColumnFacts("BOOLEAN"))
        rows = replace(side.rows, node=Extend(side.rows.node, {mark: exp.Boolean(this=is_left)}))
        return Relation(rows, (*side.columns, ("", mark)))

    both = union_all(context, marked(left, True), marked(right, False))
    *ids, mark = both.ids
    scope.rows = both.rows
    if not operation.args.get("distinct") or not both.rows.proves_person(ids):
        raise QueryRefused(
            f"This {operation.key.upper()} compares rows of different people, so one person could remove another's. "
            "Put the person's key in both select lists and leave out ALL, or aggregate each side first."
        )
    some, every = (context.new_id("aggregate", ColumnFacts("BOOLEAN")) for _ in range(2))
    keys = lower_keys(scope, [column(id_) for id_ in ids])
    group_by(scope, keys, {some: call("bool_or", column(mark)), every: call("bool_and", column(mark))})
    scope.keep_if(
        [column(every)] if isinstance(operation, exp.Except) else [column(some), exp.Not(this=column(every))]
    )
    return Relation(scope.rows, both.columns[:-1])
