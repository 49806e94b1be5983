"""What the policy and the query text say about a relation's columns, without looking at a private row."""

from dataclasses import dataclass, field

from sqlglot import exp

from privsql.plan.constants import is_constant
from privsql.plan.context import Context
from privsql.plan.relations import Apply, Extend, Filter, Group, Join, Node, Source, Union, Window, outputs
from privsql.policy import Column
from privsql.sql import types
from privsql.sql.parameters import literal
from privsql.trees import Expr, bare, call, cast, column, function_name, operand, rewrite, terms

_PICKS = {"min", "max", "arbitrary", "last", "lag", "lead", "first_value", "last_value", "nth_value"}
_MONOTONE = (exp.Add, exp.Sub, exp.Mul, exp.Neg, exp.Try, exp.TimeToUnix)
_MONOTONE_IN_FIRST = (exp.Div, exp.IntDiv, exp.Floor, exp.Ceil, exp.Round, exp.Trunc)


@dataclass
class Knowledge:
    context: Context
    origins: dict[str, Source | Join | Union] = field(default_factory=dict)
    """Where each stored column comes from. A Join stands for its right side, which it may pad with NULLs."""
    definitions: dict[str, Expr] = field(default_factory=dict)
    facts: list[Expr] = field(default_factory=list)
    """Conditions on stored columns that hold for every row."""
    picks: dict[str, tuple[Node, str]] = field(default_factory=dict)
    """For an aggregate or window that gives some row's value, or NULL: those rows, and the column."""

    @classmethod
    def of(cls, context: Context, node: Node) -> "Knowledge":
        known = cls(context)
        known._learn(node)
        return known

    def _learn(self, node: Node) -> None:
        match node:
            case Source() | Union():
                self.origins |= dict.fromkeys(outputs(node), node)
            case Join():
                self._learn(node.left)
                if node.kind == "left":
                    self.origins |= dict.fromkeys(outputs(node.right), node)
                elif node.kind != "anti":
                    self._learn(node.right)
                    self.facts += map(self.expand, node.conditions)
            case Filter():
                self._learn(node.child)
                self.facts += [
                    term for condition in node.conditions for term in terms(self.expand(condition))
                ]
            case Extend():
                self._learn(node.child)
                self.definitions |= node.columns
            case Group() | Window():
                self._learn(node.child)
                picked = {id_: _picked_column(value) for id_, value in node.columns.items()}
                self.picks |= {id_: (node.child, source) for id_, source in picked.items() if source}
            case Apply():
                self._learn(node.child)

    def expand(self, expression: Expr) -> Expr:
        """The expression in terms of stored columns."""

        def definition(node: Expr) -> Expr | None:
            self.context.spend(1)
            known = isinstance(node, exp.Column) and node.name in self.definitions
            return operand(self.expand(self.definitions[node.name])) if known else None

        return bare(rewrite(expression, definition))

    def declared(self, node: Expr) -> Column | None:
        """The policy's entry for a column of a protected table."""
        origin = self.origins.get(node.name) if isinstance(node, exp.Column) else None
        if not (isinstance(origin, Source) and origin.protected and isinstance(origin.origin, str)):
            return None
        entries = self.context.policy.tables[origin.origin].columns
        wanted = origin.columns[node.name].lower()
        return next((entry for name, entry in entries.items() if name.lower() == wanted), None)

    def listed_values(self, node: Expr) -> list[Expr] | None:
        """The constants that some fact restricts `node` to."""
        return next(
            (found for fact in self.facts if (found := self._allowed_by(fact, node)) is not None), None
        )

    def _allowed_by(self, fact: Expr, node: Expr) -> list[Expr] | None:
        if isinstance(fact, exp.And | exp.Or):
            parts = [self._allowed_by(term, node) for term in terms(fact, type(fact))]
            known = [part for part in parts if part is not None]
            if isinstance(fact, exp.And):
                return known[0] if known else None
            return [value for part in known for value in part] if len(known) == len(parts) else None
        if isinstance(fact, exp.In) and self._is(fact.this, node) and all(map(is_constant, fact.expressions)):
            return list(fact.expressions)
        if isinstance(fact, exp.EQ):
            for one, other in ((fact.this, fact.expression), (fact.expression, fact.this)):
                if self._is(one, node) and is_constant(other):
                    return [other]
        return None

    def ends(self, node: Expr, type_: str) -> tuple[Expr, Expr] | None:
        """Constant expressions for the least and the greatest that `node` can be."""
        lows: list[Expr] = []
        highs: list[Expr] = []
        for fact in self.facts:
            if isinstance(fact, exp.LT | exp.LTE | exp.GT | exp.GTE):
                small, large = (fact.this, fact.expression)[
                    :: 1 if isinstance(fact, exp.LT | exp.LTE) else -1
                ]
                lows += [small] if self._is(large, node) and is_constant(small) else []
                highs += [large] if self._is(small, node) and is_constant(large) else []
        declared = self.declared(node)
        if declared and declared.bounds:
            lows.append(literal(declared.bounds[0]))
            highs.append(literal(declared.bounds[1]))
        elif isinstance(node, exp.Column) and node.name in self.picks:
            # What holds of the rows here need not hold of those that the value was picked from.
            rows, id_ = self.picks[node.name]
            below = Knowledge.of(self.context, rows)
            if ends := below.ends(below.expand(column(id_)), type_):
                lows.append(ends[0])
                highs.append(ends[1])
        elif images := self._images(node):
            # If either end overflows, nothing is known.
            both = exp.And(**dict(zip(("this", "expression"), map(_is_set, images), strict=True)))
            for found, pick in ((lows, "least"), (highs, "greatest")):
                found.append(
                    exp.Case(ifs=[exp.If(this=both.copy(), true=call(pick, *(i.copy() for i in images)))])
                )
        if not (lows and highs):
            return None
        low, high = ([cast(end.copy(), type_) for end in found] for found in (lows, highs))
        return self._value(call("greatest", *low), type_), self._value(call("least", *high), type_)

    def _images(self, node: Expr) -> list[Expr] | None:
        """What a monotone function makes of its argument's ends."""
        varying = [child for child in node.iter_expressions() if not is_constant(child)]
        if len(varying) != 1 or isinstance(node, exp.Column):
            return None
        argument = varying[0]
        result, given = self.context.types([node, argument])
        keeps_order = types.is_number(result) == types.is_number(given) and (
            types.is_number(given) or {result, given} <= types.INSTANTS
        )
        monotone = (
            isinstance(node, _MONOTONE)
            or (isinstance(node, _MONOTONE_IN_FIRST) and argument is node.this)
            or (isinstance(node, exp.Cast) and keeps_order)
            or (isinstance(node, exp.Extract) and node.name.lower() == "epoch")
        )
        ends = (
            self.ends(bare(argument), given) if monotone and given != "VARCHAR" and result != "TIME" else None
        )
        return [exp.Try(this=with_argument(node, end)) for end in ends] if ends else None

    def _value(self, constant: Expr, type_: str) -> Expr:
        return types.constant(self.context.evaluate([constant])[0], type_)

    def _is(self, written: Expr, node: Expr) -> bool:
        """Whether a comparison's operand is `node`, or the date `node` as a timestamp."""
        written = bare(written)
        if isinstance(written, exp.Cast) and bare(written.this) == node:
            wide, narrow = self.context.types([written, node])
            return narrow == "DATE" and wide in types.TIMESTAMPS
        return written == node


def with_argument(node: Expr, value: Expr) -> Expr:
    """A call with `value` for its one argument that is not constant."""
    copy = node.copy()
    next(child for child in copy.iter_expressions() if not is_constant(child)).replace(value.copy())
    return copy


def _picked_column(node: Expr) -> str | None:
    while isinstance(node, exp.Window | exp.Filter | exp.IgnoreNulls):
        node = node.this
    # A third argument is a default, which is nobody's value.
    if function_name(node) not in _PICKS or len(node.expressions) > 2:
        return None
    value: Expr = node.expressions[0]
    return next(value.find_all(exp.Column, bfs=False)).name


def _is_set(value: Expr) -> Expr:
    return exp.Not(this=exp.Is(this=value.copy(), expression=exp.Null()))
