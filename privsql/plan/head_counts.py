"""Finds the releases that only count heads within periods, and plans each anew for the temporal guarantee.

The new release runs none of the analyst's expressions on private rows. It reduces the table to one state for
each person and period, and looks that pair up in a public list, which says what cell it counts in. So whatever
the query is, a period's counts depend on the states in that period alone, and no period off the list is read.
The tests here only decide whether that gives the query's own answer. If not, it stays an ordinary query.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from sqlglot import exp

from privsql.errors import DatabaseError
from privsql.plan import calendar
from privsql.plan.constants import is_constant
from privsql.plan.context import ColumnFacts, Context
from privsql.plan.domains import count_up_to
from privsql.plan.knowledge import Knowledge
from privsql.plan.model import MAX_CELLS
from privsql.plan.relations import Extend, Filter, Group, Join, Node, Source, ids_in
from privsql.policy import Table
from privsql.policy.time import Time, days
from privsql.sql import types
from privsql.sql.parameters import literal
from privsql.trees import Expr, all_of, as_source, call, cast, column, named, operand, select, to_sql

_MAX_GRID = 5_000_000


@dataclass(frozen=True)
class HeadCount:
    """Rows in which each `person` is one person in one period, so that no bound or choice links two periods."""

    node: Node
    items: list[Expr]
    cells: exp.Select | None
    periods: tuple[int, ...]


def head_count(
    context: Context, node: Node, person: str, items: Sequence[Expr], keys: int
) -> HeadCount | None:
    """For a count of distinct people over `node`. `items` are its keys, then the operands of its FILTERs."""
    source = node
    while isinstance(source, Filter | Extend):
        source = source.child
    if not (isinstance(source, Source) and isinstance(source.origin, str) and source.protected):
        return None
    entry = context.policy.tables[source.origin]
    if (time := entry.time) is None or person not in source.columns:
        return None
    ids = {name: id_ for id_, name in source.columns.items()}
    moment, states = ids[time.column], [ids[time.state]] if time.state else []
    known = Knowledge.of(context, node)
    passes = operand(all_of(fact.copy() for fact in known.facts))
    values = [known.expand(item.this) for item in items]
    if not ids_in(passes, *values) <= {moment, *states} or not _by_day(
        context, entry, moment, [passes, *values]
    ):
        return None
    if (grid := _grid(context, entry, moment, states)) is None:
        return None

    # What becomes of a row on each day and in each state must follow from its period and state.
    pair = ["period", *("state" for _ in states)]
    names = [item.alias for item in items]
    outcomes = select(
        [
            *map(named, [period_of(time, column(moment)), *map(column, states)], pair),
            named(exp.Is(this=passes.copy(), expression=exp.true()), "counted"),
            *(named(exp.case().when(passes, value), name) for value, name in zip(values, names, strict=True)),
        ],
        grid,
    ).distinct(copy=False)
    listed = select(map(column, [*pair, *names]), outcomes.copy(), [column("counted")])
    try:
        # A cell that spans two periods would count a person once for both, which follows them through time.
        if _ambiguous(context, outcomes, pair) or _ambiguous(
            context, _distinct(listed, ["period", *names[:keys]]), names[:keys]
        ):
            return None
        read = context.public.run(to_sql(_distinct(listed, ["period"]))).column(0).to_pylist()
    except DatabaseError:
        return None
    if not read or (keys and context.measure(count_up_to(listed, MAX_CELLS + 1)) == MAX_CELLS + 1):
        return None
    rows, results = _rows(context, time, source, (person, moment, *states), listed)
    return HeadCount(
        rows,
        [*map(named, results, ["person", *names])],
        _distinct(listed, names[:keys]) if keys else None,
        tuple(sorted(map(time.number, read))),
    )


def period_of(time: Time, moment: Expr) -> Expr:
    """The first day of its period."""
    return cast(exp.TimestampTrunc(this=cast(moment, "DATE"), unit=exp.var(time.period.upper())), "DATE")


def listed_states(time: Time, type_: str) -> exp.Array:
    return exp.Array(expressions=[cast(literal(state), type_) for state in time.present])


def _rows(
    context: Context, time: Time, source: Source, read: Sequence[str], listed: exp.Select
) -> tuple[Node, list[Expr]]:
    """Each person's periods, joined to the list. Gives their numbers, and the list's keys and operands."""

    def new(label: str, type_: str) -> str:
        return context.new_id(label, ColumnFacts(type_))

    person, moment, *states = read
    period, number = new("period", "DATE"), new("head", "BIGINT")
    # There is one state a period, as was verified. Were there two, min() would still leave one.
    state = {new("state", context.type_of(id_)): call("min", column(id_)) for id_ in states}
    heads = Group(Extend(source, {period: period_of(time, column(moment))}), (person, period), state)
    order = exp.Order(expressions=[exp.Ordered(this=column(id_)) for id_ in heads.keys])
    numbered = Extend(heads, {number: exp.Window(this=call("row_number"), order=order)})
    public = {new(name, type_): name for name, type_ in context.describe(listed)}
    own = [period, *state]
    same = tuple(column(a).eq(column(b)) for a, b in zip(own, public, strict=False))
    results = [number, *list(public)[len(own) :]]
    return Join("inner", numbered, Source(listed, public), same), [*map(column, results)]


def _grid(context: Context, entry: Table, moment: str, states: list[str]) -> exp.Select | None:
    """Every day that a row can have, in every state."""
    assert entry.time
    first, last = ((day - date(1970, 1, 1)).days for day in days(entry))
    if (last - first + 1) * len(entry.time.present) > _MAX_GRID:
        return None
    numbers = select([named(call("unnest", call("range", literal(first), literal(last + 1))), "n")])
    day: Expr = call("make_timestamp", exp.Mul(this=column("n"), expression=literal(calendar.DAY * 10**6)))
    if unit := _truncated_to(entry):
        day = call("date_trunc", literal(unit), day)
    grid = select([named(cast(day, context.type_of(moment)), moment)], numbers)
    for id_ in states:
        each = select([named(call("unnest", listed_states(entry.time, context.type_of(id_))), id_)])
        grid = grid.select(column(id_), copy=False)
        grid.append("joins", exp.Join(this=as_source(each)))
    return grid


def _truncated_to(entry: Table) -> str | None:
    assert entry.time
    rule = entry.column(entry.time.column).generalize
    return rule.date if rule and rule.date != "hour" else None


def _by_day(context: Context, entry: Table, moment: str, expressions: Sequence[Expr]) -> bool:
    """Whether each expression is the same all day long, so that trying it at midnight shows all it can do."""
    if context.type_of(moment) == "DATE" or _truncated_to(entry):
        return True
    uses = [c for e in expressions for c in exp.Paren(this=e.copy()).find_all(exp.Column) if c.name == moment]
    return all(_ignores_hours(context, use) for use in uses)


def _ignores_hours(context: Context, use: Expr) -> bool:
    while isinstance(use.parent, exp.Paren) or (
        isinstance(use.parent, exp.Cast) and use.parent.to.is_type("timestamptz", "timestampntz")
    ):
        use = use.parent
    parent = use.parent
    others = [child for child in parent.iter_expressions() if child is not use] if parent else []
    if parent is None or not all(map(is_constant, others)):
        return False
    if not isinstance(parent, (exp.GTE, exp.LT) if use.arg_key == "this" else (exp.LTE, exp.GT)):
        return calendar.resolution(parent) == calendar.DAY
    edge = others[0]
    at_midnight = operand(edge.copy()).eq(call("date_trunc", literal("day"), edge.copy()))
    return context.types([edge])[0] in types.INSTANTS and context.evaluate([at_midnight]) == ["true"]


def _distinct(rows: exp.Select, names: Sequence[str]) -> exp.Select:
    return select(map(column, names), rows.copy()).distinct(copy=False)


def _ambiguous(context: Context, rows: exp.Select, keys: Sequence[str]) -> bool:
    """Whether two of the rows agree on the keys."""
    sizes = select([named(call("count_star"), "n")], rows.copy())
    if keys:
        sizes.set("group", exp.Group(expressions=[*map(column, keys)]))
    return context.measure(select([call("count_star")], sizes, [column("n") > 1])) != 0
