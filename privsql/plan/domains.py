"""Lists every group that a GROUP BY could give, from the policy, the query text and public data alone.

Each key is rewritten as a function of factors: small public relations that hold every value of some column or
expression. The domain is the keys computed over the factors' product, less what the query's conditions rule
out. It may hold too much. If it held too little, rows would be lost, but never privacy.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlglot import exp

from privsql.plan import calendar
from privsql.plan.constants import is_constant
from privsql.plan.context import ColumnFacts, Context
from privsql.plan.joins import Equalities, equated_columns
from privsql.plan.knowledge import Knowledge, with_argument
from privsql.plan.model import MAX_CELLS
from privsql.plan.relations import Filter, Join, Node, Source, Union, ids_in
from privsql.plan.render import Renderer
from privsql.sql import types
from privsql.sql.parameters import literal
from privsql.trees import (
    Expr,
    as_source,
    bare,
    call,
    cast,
    column,
    named,
    operand,
    rewrite,
    select,
    table,
    union_all,
)

_SMALL_PRODUCT = 100_000
_UNMEASURED = 1_000
"""The size assumed of a factor that reads an earlier release."""


@dataclass(frozen=True, eq=False)
class _Factor:
    rows: Callable[[list[str]], exp.Query | None]
    """A query for the given ids, with no repeats to speak of."""
    size: int | None = None


def domain(context: Context, node: Node, keys: Sequence[Expr]) -> exp.Select | None:
    """A public query with the columns k0, k1..., or None if the keys cannot be listed."""
    return _Domain(context, node, {}).of(keys)


def count_up_to(query: exp.Query, limit: int) -> exp.Select:
    return select([call("count_star")], select([], query.copy()).limit(limit))


class _Domain:
    def __init__(self, context: Context, node: Node, memo: dict[object, exp.Select | None]) -> None:
        self.context, self.node, self.memo = context, node, memo
        self.known = Knowledge.of(context, node)
        self.equal = Equalities(context, self.known.facts, None)
        self.factors: dict[str, _Factor] = {}
        self.shared: dict[object, _Factor] = {}
        self.stand_ins: dict[Expr, Expr] = {}

    def of(self, keys: Sequence[Expr]) -> exp.Select | None:
        covers = [self._cover(self.known.expand(key)) for key in keys]
        values = [cover for cover in covers if cover is not None]
        if len(values) < len(keys):
            return None
        items = [
            named(cast(v, t), f"k{n}")
            for n, (v, t) in enumerate(zip(values, self.context.types(keys), strict=True))
        ]
        used = sorted(ids_in(*items))
        queries = {}
        for factor in dict.fromkeys(self.factors[id_] for id_ in used):
            query = factor.rows([id_ for id_ in used if self.factors[id_] is factor])
            if query is None:
                return None
            queries[factor] = query
        sizes = {
            factor: self._size(factor, query) if len(queries) > 1 else 1 for factor, query in queries.items()
        }
        facts = [rewrite(fact, lambda node: self._stand_in(node, used)) for fact in self.known.facts]

        parts = []
        for group in self._independent(items, facts, sizes):
            factors = [f for f in queries if any(self.factors[id_] is f for id_ in ids_in(*group))]
            if math.prod(sizes[factor] for factor in factors) > 2 * MAX_CELLS:
                return None
            ids = {id_ for id_ in used if self.factors[id_] in factors}
            conditions = [fact.copy() for fact in facts if ids_in(fact) and ids_in(fact) <= ids]
            parts.append(
                _product(group, (queries[factor] for factor in factors), conditions).distinct(copy=False)
            )
        return _product([column(item.alias) for item in items], parts, [])

    def _size(self, factor: _Factor, query: exp.Query) -> int:
        size = factor.size or self.context.measure(count_up_to(query, 2 * MAX_CELLS + 1))
        return _UNMEASURED if size is None else size

    def _stand_in(self, node: Expr, used: list[str]) -> Expr | None:
        found = self.stand_ins.get(node)
        return operand(found.copy()) if found is not None and ids_in(found) <= set(used) else None

    def _independent(
        self, items: list[Expr], facts: list[Expr], sizes: dict[_Factor, int]
    ) -> list[list[Expr]]:
        """The keys, in groups that share no factor. A fact ties groups together too, while they stay small."""
        groups: list[tuple[set[_Factor], list[Expr]]] = []
        for tie, members in [*((item, [item]) for item in items), *((fact, []) for fact in facts)]:
            factors = {self.factors.get(id_) for id_ in ids_in(tie)}
            touched = [group for group in groups if group[0] & factors]
            merged = {factor for factor in sizes if factor in factors}.union(*(group[0] for group in touched))
            small = math.prod(sizes[factor] for factor in merged) <= _SMALL_PRODUCT
            if members or (touched and factors <= merged and small):
                groups = [group for group in groups if group not in touched]
                groups.append((merged, [*(item for group in touched for item in group[1]), *members]))
        return [members for _, members in groups]

    def _cover(self, node: Expr) -> Expr | None:
        """`node` as a function of factors."""
        node = bare(node)
        if is_constant(node):
            return node.copy()
        if node not in self.stand_ins:
            (type_,) = self.context.types([node])
            rules = (
                self._public,
                self._listed,
                self._declared,
                self._picked,
                self._labels,
                self._function,
                self._dated,
                self._range,
            )
            found = next((cover for rule in rules if (cover := rule(node, type_)) is not None), None)
            if found is None:
                return None
            self.stand_ins[node.copy()] = found
        return self.stand_ins[node].copy()

    def _public(self, node: Expr, type_: str) -> Expr | None:
        """A column that comes from a public relation, or equals one that does."""
        if not isinstance(node, exp.Column):
            return None
        leader = self.equal.leader(node.name)
        for id_ in [
            node.name,
            *(other for other in self.known.origins if self.equal.leader(other) == leader),
        ]:
            origin = self.known.origins.get(id_)
            if origin is None or (isinstance(origin, Source) and origin.protected):
                continue
            if isinstance(origin, Source) or self._rows_of(origin, [id_]) is not None:
                rows = _Factor(partial(self._rows_of, origin))
                self.factors[id_] = self.shared.setdefault(origin, rows)
                return column(id_) if self.context.type_of(id_) == type_ else cast(column(id_), type_)
        return None

    def _rows_of(self, origin: Source | Join | Union, ids: list[str]) -> exp.Query | None:
        if isinstance(origin, Source):
            return (
                Renderer(self.context)
                .select(self._narrowed(origin, set()), [*map(column, ids)])
                .distinct(copy=False)
            )
        if isinstance(origin, Join):
            nulls = select(
                named(types.constant(None, self.context.type_of(id_)), f"k{n}") for n, id_ in enumerate(ids)
            )
            branches = [self._inner(origin.right, ids), nulls]
        else:
            places = [origin.ids.index(id_) for id_ in ids]
            branches = [self._inner(branch, [own[n] for n in places]) for branch, own in origin.branches]
        known = [select([exp.Star()], branch.copy()) for branch in branches if branch is not None]
        items = [named(column(f"k{n}"), id_) for n, id_ in enumerate(ids)]
        return select(items, union_all(known)).distinct(copy=False) if len(known) == len(branches) else None

    def _inner(self, node: Node, ids: list[str]) -> exp.Select | None:
        if (node, *ids) not in self.memo:
            self.memo[node, *ids] = _Domain(self.context, node, self.memo).of([column(id_) for id_ in ids])
        return self.memo[node, *ids]

    def _narrowed(self, source: Source, seen: set[Source]) -> Node:
        """A public relation's rows that pass its own conditions, and that its public neighbours can match."""
        seen.add(source)
        node: Node = source
        own = tuple(
            fact for fact in self.known.facts if ids_in(fact) and ids_in(fact) <= source.columns.keys()
        )
        node = Filter(node, own) if own else node
        for fact in self.known.facts:
            pair = equated_columns(self.context, fact) or ()
            for other in (self.known.origins.get(id_) for id_ in pair if source.columns.keys() & pair):
                if isinstance(other, Source) and not other.protected and other not in seen:
                    neighbour = self._narrowed(other, seen)
                    if neighbour is not other or not isinstance(other.origin, str):
                        node = Join("semi", node, neighbour, (fact,))
        return node

    def _listed(self, node: Expr, type_: str) -> Expr | None:
        values = self.known.listed_values(node)
        return None if values is None else self._constants(values, type_)

    def _declared(self, node: Expr, type_: str) -> Expr | None:
        declared = self.known.declared(node)
        if declared and declared.values is not None:
            return self._constants(
                [literal(value) for value in (*declared.values, declared.other, None)], type_
            )
        if not declared or declared.references is None or declared.references not in self.context.schemas:
            return None
        # The policy lets neither a reference nor the public key that it shows be hidden or changed.
        target = self.context.policy.tables[declared.references]
        keys = select([named(column(target.key[0]), "k0")], table(declared.references))
        return self._single(keys, type_) if target.protection == "public" else None

    def _picked(self, node: Expr, type_: str) -> Expr | None:
        """A person's first or greatest value of a column is one of that column's values."""
        if not isinstance(node, exp.Column) or node.name not in self.known.picks:
            return None
        rows, id_ = self.known.picks[node.name]
        values = self._inner(rows, [id_])
        return None if values is None else self._single(values.copy(), type_)

    def _labels(self, node: Expr, type_: str) -> Expr | None:
        """A condition is true or false, and a CASE is one of its results."""
        if type_ == "BOOLEAN":
            return self._constants([exp.true(), exp.false(), exp.Null()], type_)
        if not isinstance(node, exp.Case):
            return None
        results = [
            *(branch.args["true"] for branch in node.args["ifs"]),
            node.args.get("default") or exp.Null(),
        ]
        varying = [result for result in results if not is_constant(result)]
        known = []
        for result in varying:
            if (query := _Domain(self.context, self.node, self.memo).of([result])) is None:
                return None
            known.append(select([cast(column("k0"), type_)], query))
        constants = _list([result for result in results if is_constant(result)] or [exp.Null()], type_)
        return self._single(
            union_all([constants, *known]), type_, None if varying else len(results), null=False
        )

    def _function(self, node: Expr, type_: str) -> Expr | None:
        if isinstance(node, exp.Column | exp.Case):
            return None
        result = node.copy()
        for child in list(result.iter_expressions()):
            if not is_constant(child):
                if (cover := self._cover(child.copy())) is None:
                    return None
                child.replace(exp.Paren(this=cover))
        return result

    def _dated(self, node: Expr, type_: str) -> Expr | None:
        """A function of a timestamp that looks only at its day or hour, or that repeats."""
        varying = [bare(child) for child in node.iter_expressions() if not is_constant(child)]
        (given,) = self.context.types(varying) if len(varying) == 1 else [""]
        if given not in types.INSTANTS:
            return None
        if (step := calendar.resolution(node)) and (steps := self._steps(varying[0], given, step)):
            # Keys that read one timestamp share its moments, so that they stay in step.
            shared = call("steps", varying[0].copy(), literal(step))
            if shared not in self.stand_ins:
                self.stand_ins[shared] = self._moments(step, steps, given)
            return with_argument(node, self.stand_ins[shared])
        if repeating := calendar.cycle(node):
            values = select(
                [named(with_argument(node, _moment(repeating[0], given)), "k0")], _numbers(repeating[1])
            )
            return self._single(values.distinct(copy=False), type_, 366)
        return None

    def _range(self, node: Expr, type_: str) -> Expr | None:
        size = types.digits(type_)
        rounds = isinstance(node, exp.Floor | exp.Ceil | exp.Round | exp.Trunc) and not node.args.get(
            "decimals"
        )
        if type_ == "DATE":
            days = self._steps(node, type_, calendar.DAY)
            return self._moments(calendar.DAY, days, type_) if days else None
        steps = self._steps(node, type_, None) if rounds or (size and size[1] == 0) else None
        return (
            self._single(select([named(column("n"), "k0")], _numbers(steps)), type_, len(steps))
            if steps
            else None
        )

    def _steps(self, node: Expr, type_: str, seconds: int | None) -> range | None:
        """The whole numbers, or the stretches of `seconds` since 1970, that `node` can fall in."""
        ends = self.known.ends(node, type_)
        if ends is None:
            return None
        numbers = [
            call("floor", exp.Div(this=call("epoch", end), expression=literal(seconds))) if seconds else end
            for end in ends
        ]
        first, last = self.context.evaluate(cast(number, "BIGINT") for number in numbers)
        if first is None or last is None:
            return None
        low, high = int(first), int(last)
        fits = high - low < MAX_CELLS and max(abs(low), abs(high)) <= 2**52
        return range(low, max(low, high) + 1) if fits else None

    def _moments(self, seconds: int, steps: range, type_: str) -> Expr:
        return self._single(
            select([named(_moment(seconds, type_), "k0")], _numbers(steps)), type_, len(steps)
        )

    def _constants(self, values: Sequence[Expr], type_: str) -> Expr:
        return self._single(_list(values, type_), type_, len(values), null=False)

    def _single(self, query: exp.Query, type_: str, size: int | None = None, *, null: bool = True) -> Expr:
        """A new factor of one column: the query's k0, and NULL."""
        id_ = self.context.new_id("value", ColumnFacts(type_))
        values = select([named(cast(column("k0"), type_), id_)], query)
        rows = union_all([values, select([exp.Null()])]) if null else values
        self.factors[id_] = _Factor(lambda _: rows.copy(), size)
        return column(id_)


def _product(items: Sequence[Expr], sources: Iterable[exp.Query], conditions: list[Expr]) -> exp.Select:
    first, *others = [*sources] or [select([])]
    query = select([item.copy() for item in items], first, conditions)
    query.set("joins", [exp.Join(this=as_source(other)) for other in others])
    return query


def _list(values: Sequence[Expr], type_: str) -> exp.Select:
    return select(
        [named(call("unnest", exp.Array(expressions=[cast(v.copy(), type_) for v in values])), "k0")]
    )


def _numbers(steps: range) -> exp.Select:
    return select([named(call("unnest", call("range", literal(steps.start), literal(steps.stop))), "n")])


def _moment(seconds: int, type_: str) -> Expr:
    micros = exp.Mul(this=column("n"), expression=literal(seconds * 10**6))
    return cast(exp.Try(this=call("make_timestamp", micros)), type_)
