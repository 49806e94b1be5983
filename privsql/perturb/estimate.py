"""Rewrites a SELECT with estimate() or margin() on a perturbed table into plain SQL over the stored copy.

The table gives way to `pairs` (see `formulas`), whose columns have the table's names and hold the values that
may be true. So the analyst's WHERE, GROUP BY, HAVING and ORDER BY keep their text, and speak of the truth.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import sqlglot
from sqlglot import exp

from privsql.engines.protocol import Schema
from privsql.errors import ProgrammingError, QueryRefused
from privsql.perturb.coding import each_value
from privsql.perturb.design import Design, null_flag, reconstructed
from privsql.perturb.formulas import ROWS, WEIGHT, Quantity, formula
from privsql.plan.calls import aggregates_in, is_aggregate, read_call
from privsql.plan.constants import volatile_part
from privsql.policy.faults import suggest
from privsql.release.noise import double
from privsql.trees import (
    Expr,
    all_of,
    bare,
    cast,
    clause,
    column,
    function_name,
    named,
    operand,
    select,
    to_sql,
)

ESTIMATED = "estimated"
MAX_COMBINATIONS = 2500
MAX_CALLS = 200
_FUNCTIONS = ("count", "count_if", "sum", "avg", "var_samp", "var_pop", "stddev_samp", "stddev_pop")
_EXAMPLE = "SELECT a, estimate(count(*)), margin(count(*)) FROM t GROUP BY a"
_CELL = "__seen_cell"


@dataclass(frozen=True)
class Perturbed:
    design: Design
    schema: Schema
    transformed: Collection[str]


@dataclass(frozen=True)
class _Argument:
    quantity: Quantity
    value: Expr | None
    """None for count(*)."""
    filters: list[Expr]


def debias(tree: exp.Query, tables: Mapping[str, Perturbed]) -> None:
    """Rewrites in place. Each mention of a table that is now read through an estimate is marked ESTIMATED."""
    for query in reversed(list(tree.find_all(exp.Select))) if tables else ():
        names = {function_name(call) for call in _calls(query)}
        source = query.args["from_"].this if query.args.get("from_") else None
        extras = {key for key, value in source.args.items() if value} - {"this", "alias"} if source else ()
        if (
            names
            and isinstance(source, exp.Table)
            and source.name in tables
            and not (extras or source.alias_column_names)
            and not any(query.args.get(key) for key in ("joins", "laterals", "sample"))
        ):
            source.meta[ESTIMATED] = True
            _rewrite(query, source, tables[source.name])
    if any(function_name(node) == "estimate" for node in tree.find_all(exp.Anonymous)):
        raise QueryRefused(
            "estimate() needs a perturbed table, whole and alone in its FROM. Estimate in a subquery, and join "
            f"outside it: {_EXAMPLE}"
        )


def counts_rows_only(source: exp.Table) -> bool:
    """Whether this is `SELECT count(*) FROM t`, which is exact."""
    query = source.parent_select
    if not query or {key for key, value in query.args.items() if value} != {"expressions", "from_"}:
        return False
    return [item.unalias() for item in query.selects] == [_parsed("count(*)")]


def _is_call(node: Expr) -> bool:
    return isinstance(node, exp.Anonymous) and function_name(node) in ("estimate", "margin")


def _own(query: Expr, *, into_calls: bool = True) -> Iterator[Expr]:
    def is_apart(node: Expr) -> bool:
        return isinstance(node, exp.Query | exp.From | exp.With) or (not into_calls and _is_call(node))

    return query.walk(prune=lambda node: node is not query and is_apart(node))


def _calls(query: Expr) -> list[Expr]:
    return [node for node in _own(query, into_calls=False) if _is_call(node)]


def _rewrite(query: exp.Select, source: exp.Table, table: Perturbed) -> None:
    for item in query.selects:
        if not item.alias and not isinstance(item, exp.Column):
            item.replace(named(item.copy(), to_sql(item).lower() if _calls(item) else to_sql(item)))
    names = _names(source, table)
    aliases = {item.alias.lower(): item for item in query.selects if item.alias}
    for test in [node for node in _own(query) if isinstance(node, exp.Is)]:
        name = _name(test.this, names)
        if (
            isinstance(test.expression, exp.Null)
            and name in table.design.numbers
            and not _is_alias(test.this, aliases)
        ):
            flag = _is_null(name, table)
            test.replace(operand(exp.Not(this=flag)) if test.args.get("negate") else flag)
    keys = _keys(query, aliases, names)
    calls = [(call, _aggregate(call, aliases)) for call in _calls(query)]
    if len(calls) > MAX_CALLS:
        raise QueryRefused(f"One SELECT takes {MAX_CALLS} estimates and margins. Use GROUP BY, or split it.")
    for part in filter(None, [clause(query, "where"), *keys, *(aggregate for _, aggregate in calls)]):
        if drawn := volatile_part(part):
            raise QueryRefused(
                f"{to_sql(drawn)[:60]} would be drawn for each combination of values and not for each row, so "
                "nothing can be estimated through it. Leave it out."
            )
    for call, _ in calls:
        call.set("expressions", [])
    if raw := aggregates_in([part for part in query.iter_expressions() if not isinstance(part, exp.With)]):
        text = to_sql(raw[0])[:80]
        raise QueryRefused(f"{text} would be biased, beside figures that are not. Write estimate({text}).")

    arguments: dict[str, _Argument] = {}
    formulas = []
    for call, aggregate in calls:
        function, value, filters = _parts(aggregate)
        name = _name(value, names)
        if name in table.transformed:
            raise _not_estimable(name, table)
        quantity = Quantity(f"__of{len(arguments)}", table.design.numbers.get(name))
        key = repr([to_sql(part) for part in (value or exp.Star(), *filters)])
        quantity = arguments.setdefault(key, _Argument(quantity, value, filters)).quantity
        formulas.append(formula(function, quantity)[function_name(call) == "margin"])

    read = [node for node in _own(query) if not _is_alias(node, aliases)]
    for argument in arguments.values():
        value = argument.value
        if argument.quantity.number:
            value = _is_null(_name(value, names), table)
        read += [
            node for part in (value, *argument.filters) if part for node in _own(exp.Paren(this=part.copy()))
        ]
    pairs = _pairs(
        query, source, table, _categories(read, source, names, table), keys, arguments, "".join(formulas)
    )
    for (call, _), text in zip(calls, formulas, strict=True):
        call.replace(cast(_parsed(text), "DOUBLE"))
    query.set("where", None)
    query.args["from_"].set("this", pairs)


def _names(source: exp.Table, table: Perturbed) -> dict[str, str]:
    """The table's columns, by each way of writing them."""
    prefixes = ("", f"{source.alias_or_name}.")
    return {f"{prefix}{name}".lower(): name for prefix in prefixes for name in table.schema}


def _name(node: Expr | None, names: Mapping[str, str]) -> str:
    """That of the table's column, if the node is one."""
    node = node and bare(node)
    if not isinstance(node, exp.Column):
        return ""
    return names.get((f"{node.table}.{node.name}" if node.table else node.name).lower(), "")


def _is_null(name: str, table: Perturbed) -> Expr:
    return column(null_flag(name)) if null_flag(name) in table.design.values else exp.false()


def _is_alias(node: Expr, aliases: Collection[str]) -> bool:
    """In ORDER BY and HAVING, outside an aggregate, an alias goes before a column of the same name."""
    is_named = isinstance(node, exp.Column) and not node.table and node.name.lower() in aliases
    place = node.find_ancestor(exp.Order, exp.Having, exp.Select, exp.AggFunc, exp.Filter)
    return is_named and isinstance(place, exp.Order | exp.Having)


def _keys(query: exp.Select, aliases: Mapping[str, Expr], names: Mapping[str, str]) -> list[Expr]:
    group = query.args.get("group") or exp.Group()
    if group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        raise QueryRefused("estimate() takes a plain GROUP BY. Put each level in a SELECT, with UNION ALL.")
    keys, estimated = [], set[str]()
    for item in query.selects if group.args.get("all") else ():
        columns = {node.name.lower() for node in _own(item) if isinstance(node, exp.Column)} - names.keys()
        if _calls(item) or item.find(exp.Window) or columns & estimated:
            estimated.add(item.alias.lower())
        else:
            keys.append(item.unalias())
    for key in map(bare, group.expressions):
        if key.is_int and 0 < int(key.to_py()) <= len(query.selects):
            keys.append(query.selects[int(key.to_py()) - 1].unalias())
        elif isinstance(key, exp.Column) and not (key.table or _name(key, names)):
            keys.append(aliases.get(key.name.lower(), key).unalias())
        else:
            keys.append(key)
    return [key.copy() for key in keys]


def _aggregate(call: Expr, aliases: Mapping[str, Expr]) -> Expr:
    """margin() also takes an estimate, or its alias."""
    inner = bare(call.expressions[0]) if len(call.expressions) == 1 else exp.Null()
    if function_name(call) == "margin":
        inner = aliases.get(inner.name.lower(), inner).unalias() if isinstance(inner, exp.Column) else inner
        if function_name(inner) == "estimate":
            return _aggregate(inner, aliases)
    return inner.copy()


def _parts(aggregate: Expr) -> tuple[str, Expr | None, list[Expr]]:
    call = read_call(aggregate) if is_aggregate(aggregate) else None
    if (
        not call
        or call.name not in _FUNCTIONS
        or call.distinct
        or _calls(aggregate)
        or len(call.arguments) not in (1, int(call.name != "count"))
    ):
        raise QueryRefused(
            "estimate() and margin() take one count, count_if, sum, avg, variance or stddev, without DISTINCT. "
            f"For quantiles, read a number's _reconstructed column. For example: {_EXAMPLE}"
        )
    filters = [call.filter] if call.filter else []
    if call.name == "count_if":
        return "count", None, [*filters, *call.arguments]
    return call.name, next(iter(call.arguments), None), filters


def _categories(read: list[Expr], source: exp.Table, names: Mapping[str, str], table: Perturbed) -> list[str]:
    others = {node.name.lower() for node in read if isinstance(node, exp.Column)} - names.keys()
    if source.alias_or_name.lower() in others or any(
        isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn) for node in read
    ):
        raise QueryRefused(f"Beside estimate(), name each column: {_EXAMPLE}")
    query = source.parent_select
    assert query
    # Inside another query a name may be that query's. DuckDB's own hint would offer the columns of `pairs`.
    if not query.parent_select and (unknown := others - {item.alias.lower() for item in query.selects}):
        name = min(unknown)[:100]
        raise ProgrammingError(
            f"{source.name} has no column {name}. {suggest(name, table.schema, 'columns')}"
        )
    used, values = sorted({_name(node, names) for node in read} - {""}), table.design.values
    _check_subqueries(read, source, {key: name for key, name in names.items() if name not in used})
    for name in used:
        if name not in values or name in table.transformed:
            raise _not_estimable(name, table)
    if (count := math.prod(len(values[name]) for name in used)) > MAX_COMBINATIONS:
        raise QueryRefused(
            f"{', '.join(used)} have {count:,} combinations of values, and one SELECT can estimate over "
            f"{MAX_COMBINATIONS:,}. Use fewer columns in each."
        )
    return used


def _check_subqueries(read: list[Expr], source: exp.Table, absent: Mapping[str, str]) -> None:
    """`pairs` lacks these columns, so a subquery that meant one would silently get an enclosing query's."""
    query = source.parent_select
    for inner in read if query and query.parent_select else ():
        if isinstance(inner, exp.Query) and inner is not query and source not in inner.find_all(exp.Table):
            for name in filter(None, (_name(node, absent) for node in inner.find_all(exp.Column))):
                raise QueryRefused(
                    f"A subquery beside estimate() names {name[:80]}, which could be that of {source.name}. Test "
                    f"it outside, as in {name[:80]} IN (SELECT ...), or put the subquery's own table before it."
                )


def _not_estimable(name: str, table: Perturbed) -> QueryRefused:
    if name in table.transformed:
        return QueryRefused(f"{name} was transformed after its noise, so nothing can be estimated from it.")
    if name in table.design.numbers:
        return QueryRefused(
            f"{name} has noise added, so an estimate cannot filter, group or compute on it. It can stand alone "
            f"in an aggregate: estimate(avg({name})). For its distribution, query {reconstructed(name)}."
        )
    return QueryRefused(
        f"{name} is an estimate already. Query it in a SELECT without estimate() or margin()."
    )


def _pairs(
    query: exp.Select,
    source: exp.Table,
    table: Perturbed,
    used: list[str],
    keys: list[Expr],
    arguments: Mapping[str, _Argument],
    formulas: str,
) -> Expr:
    alias = exp.to_identifier(source.alias_or_name, quoted=True)
    names, values = _names(source, table), table.design.values
    inputs = [named(column(name), f"__seen{at}") for at, name in enumerate(used)]
    sums = {ROWS: "count(*)", _CELL: "row_number() OVER ()"}
    factors: dict[str, Expr] = {}
    windows = []
    for argument in arguments.values():
        quantity, value = argument.quantity, argument.value or exp.true()
        if number := quantity.number:
            inputs.append(named(column(_name(value, names)), quantity.name))
            sums |= quantity.sums(f"(({quantity.name} - ({double(number.middle)})) / {double(number.width)})")
            missing = _is_null(_name(value, names), table)
        else:
            missing = exp.Is(this=operand(value.copy()), expression=exp.Null())
        for k in (k for k in range(5) if quantity.factor(k) in formulas):
            power: Expr = exp.Literal.number(1)
            if k and not number:
                # Not TRY_CAST, under which the sum of a text would be 0.
                base = exp.Cast(this=value.copy(), to=exp.DataType(this=exp.DType.DOUBLE))
                power = exp.Pow(this=base, expression=exp.Literal.number(k))
            # A NULL number stands in the middle, where its powers are 0 as it is.
            tests = [*argument.filters, *([] if k and number else [exp.Not(this=operand(missing.copy()))])]
            factors[quantity.factor(k)] = exp.case().when(all_of(t.copy() for t in tests), power).else_("0")
            if quantity.in_group(k) in formulas:
                total: Expr = exp.Mul(this=column(WEIGHT), expression=column(quantity.factor(k)))
                # Grouped by every category, a pair is alone in its window, which would only cost time.
                if set(used) - {_name(key, names) for key in keys}:
                    within = [column(_CELL), *(key.copy() for key in keys)]
                    total = exp.Window(this=exp.Sum(this=total), partition_by=within)
                windows.append(named(total, quantity.in_group(k)))

    seen_names = [f"__seen{at}" for at in range(len(used))]
    seen = select(
        [*map(column, seen_names), *(named(_parsed(text), name) for name, text in sums.items())],
        select(inputs, source),
    )
    joined = select(
        [exp.Star(), named(_weight(table.design, used), WEIGHT)], seen.group_by(*seen_names, copy=False)
    )
    for name in used:
        listed = select([named(each_value(values[name], table.schema[name]), name)])
        joined.append("joins", exp.Join(this=exp.Subquery(this=listed), kind="CROSS"))
    where = clause(query, "where")
    chosen = select(
        [exp.Star(), *(named(factor, name) for name, factor in factors.items())],
        joined.subquery(alias.copy(), copy=False),
        [where] if where else [],
    )
    pairs = select([exp.Star(), *windows], chosen.subquery(alias.copy(), copy=False))
    return pairs.subquery(alias, copy=False)


def _weight(design: Design, used: list[str]) -> Expr:
    """Any of a choice's columns, taken alone, are kept with the same chance and else uniform."""
    weight = _parsed(double(1))
    for choice in design.choices:
        if own := [name for name in used if name in choice.values]:
            same = all_of(
                exp.NullSafeEQ(this=column(name), expression=column(f"__seen{used.index(name)}"))
                for name in own
            )
            by_chance = (1 - choice.kept) / math.prod(len(choice.values[name]) for name in own)
            hit, miss = (double((found - by_chance) / choice.kept) for found in (1, 0))
            weight = exp.Mul(this=weight, expression=exp.case().when(same, hit).else_(miss))
    return weight


def _parsed(text: str) -> Expr:
    return sqlglot.parse_one(text, "duckdb")
