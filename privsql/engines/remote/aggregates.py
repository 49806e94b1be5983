"""Aggregates and windows. No sum can overflow, and no result depends on the order in which rows lie."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from privsql.engines.remote import binder
from privsql.engines.remote.binder import Node
from privsql.engines.remote.scalars import EXACT, NUMBERS, constant, fit, literal, saturated
from privsql.engines.remote.values import Unsupported, Value, digits, family, holes, of_type
from privsql.trees import NULL

if TYPE_CHECKING:
    from privsql.engines.remote.expressions import Expressions

_PICKS = ("arbitrary", "last")
NAMES = {
    "count_star",
    "count",
    "count_if",
    "sum",
    "avg",
    "min",
    "max",
    "bool_and",
    "bool_or",
    "list",
    *_PICKS,
}

_ROWS = 2.0**50
"""More than any table has."""
_RANKS = {
    **dict.fromkeys(["row_number", "rank", "dense_rank", "ntile"], "BIGINT"),
    **dict.fromkeys(["percent_rank", "cume_dist"], "DOUBLE"),
}
_SPREADS = ("var_samp", "var_pop", "stddev_samp", "stddev_pop")


def _arguments(writer: "Expressions", node: Node) -> list[Value]:
    return [writer.of(argument["expression"]) for argument in node["arguments"]]


def direction(order: Node) -> str:
    """DuckDB puts NULL last in both directions, and neither engine does."""
    way = "DESC" if order["type"] == "DESCENDING" else "ASC"
    return f"{way} {'NULLS FIRST' if order['null_order'] == 'NULLS FIRST' else 'NULLS LAST'}"


def aggregate(writer: "Expressions", node: Node) -> Value:
    name, arguments = node["function_name"].lower(), _arguments(writer, node)
    kept = writer.condition(node["filter"]) if node["filter"] else None
    if name not in _PICKS:
        return _aggregate(writer, name, arguments, kept, node["distinct"], "")
    # The last keys are the value itself, so the order is total.
    keys = [(writer.of(order["expression"]), direction(order)) for order in node["order_bys"]["orders"]]
    if name == "last":
        flipped = {"ASC": "DESC", "DESC": "ASC", "NULLS": "NULLS", "FIRST": "LAST", "LAST": "FIRST"}
        keys = [(key, " ".join(flipped[word] for word in way.split())) for key, way in keys]
    forms, (value,) = writer.dialect.forms, arguments
    listed = [forms["pick key"].format(f"{{{n + 2}}}", n) for n in range(len(keys))]
    order = [forms[f"pick {way}"].format(f"{{{n + 2}}}", n) for n, (_, way) in enumerate(keys)]
    template = forms["pick"].replace("$keys", ", ".join(listed)).replace("$order", ", ".join(order))
    sizes = {"most": value.most, "least": value.least}
    given = [value, kept or "true", *(key for key, _ in keys)]
    return writer.dialect.fill(template, value.type, *map(_in_place, given), aggregated=True, **sizes)


def _in_place(value: Value | str) -> Value | str:
    """An aggregate's argument cannot be named from outside it."""
    return replace(value, aggregated=True) if isinstance(value, Value) else value


def _aggregate(
    writer: "Expressions", name: str, arguments: list[Value], kept: Value | None, distinct: bool, over: str
) -> Value:
    dialect = writer.dialect
    value = arguments[0] if arguments else literal(dialect, "1", "INTEGER")
    sizes = {"most": value.most, "least": value.least}
    if kept:
        value = dialect.fill("CASE WHEN {0} THEN {1} END", value.type, kept, value, **sizes)

    def call(function: str, type_: str, argument: Value | str, **known: float) -> Value:
        template = f"{function}({'DISTINCT ' * distinct}{{0}}){{1}}"
        return dialect.fill(template, type_, argument, over, aggregated=True, **known)

    match name, value.family:
        case "count" | "count_star", _:
            return call("count", "BIGINT", value if arguments or kept else "1", most=_ROWS)
        case "bool_and" | "bool_or", _:
            return call(name, "BOOLEAN", writer.cast(value, "BOOLEAN"))
        case "min" | "max", "boolean":
            return call("bool_and" if name == "min" else "bool_or", "BOOLEAN", value)
        case "min" | "max", _:
            return call(name, value.type, value, **sizes)
        case "list", _:
            # `of_list` sorts it.
            return call(dialect.forms["collect"], f"{value.type}[]", value, **sizes)
        case "avg", "int" | "decimal" | "boolean" | "null":
            parts = (_aggregate(writer, part, [value], None, distinct, over) for part in ("sum", "count"))
            return writer.call("/", [writer.cast(part, "DOUBLE") for part in parts])
        case "sum", "float":
            value = saturated(dialect, writer.cast(value, "DOUBLE"), 1e290)
            return call("sum", "DOUBLE", value, most=value.most * _ROWS, least=value.least * 2**-54)
        case "sum" | "count_if", "int" | "decimal" | "boolean" | "null":
            value = value if value.family in EXACT else writer.cast(value, "INTEGER")
            type_ = f"DECIMAL(38,{digits(value.type)[1]})" if value.family == "decimal" else "HUGEINT"
            most = value.most * _ROWS
            if value.type == "BIGINT" and not distinct:
                total = dialect.form("sum of bigints", type_, _in_place(value), over, most=most)
            else:
                value = writer.cast(value, "HUGEINT") if value.type == "BIGINT" else value
                total = call("sum", type_, value, most=most)
            return fit(dialect, total, type_)
    raise Unsupported(f"{name}({value.type})")


def of_list(writer: "Expressions", arguments: list[Value]) -> Value:
    """An aggregate of one person's collected values, taken in rising order."""
    values, function, *fraction = arguments
    dialect, name, type_ = writer.dialect, str(function.constant), values.type.removesuffix("[]")
    element = replace(of_type("e", type_), most=values.most, least=values.least)
    result = binder.result_type(name, [element, *(constant(dialect, "0.5") for _ in fraction)])
    share = literal(dialect, fraction[0].constant if fraction else "0.5", "DOUBLE")
    if name in ("median", "quantile_cont"):
        name = (
            "quantile_cont" if element.family in NUMBERS else "quantile_disc" if type_ == "VARCHAR" else name
        )
    elif name in ("min", "max"):
        name, share = "quantile_disc", literal(dialect, str(int(name == "max")), "DOUBLE")
    if name in ("sum", "avg", "quantile_cont", *_SPREADS):
        if element.family not in NUMBERS:
            raise Unsupported(f"{name}({type_}) within a person")
        if not (name == "sum" and element.family in EXACT):
            element = saturated(dialect, writer.cast(element, "DOUBLE"), 1e130)
    if f"list {name}" not in dialect.forms:
        raise Unsupported(f"{name}({type_}) within a person")
    if name == "sum" and element.family in EXACT:
        wide = dialect.convert(element, result)
        total = dialect.form("list sum", result, values, _in_place(wide), dialect.type(result), most=1e99)
        return fit(dialect, total, result)
    given = dialect.type(element.type) if name == "sum" else share
    kind = "DOUBLE" if name in ("avg", *_SPREADS) else element.type
    found = dialect.form(f"list {name}", kind, values, _in_place(element), given)
    if family(result) == "decimal" and kind == "DOUBLE":
        raise Unsupported(f"{name}({type_}) within a person, unless it is first cast to DOUBLE")
    return writer.cast(found, result)


def window(writer: "Expressions", node: Node) -> Value:
    dialect, name, arguments = writer.dialect, node["function_name"].lower(), _arguments(writer, node)
    name = "dense_rank" if name == "rank_dense" else name
    orders = node["orders"]
    if node["distinct"] or node["ignore_nulls"] or name in _PICKS:
        raise Unsupported(f"{name}() over a window with DISTINCT, IGNORE NULLS or an order of its own")
    if node["arg_orders"] and name != "list":
        # That order is the window's with ties broken. It may replace it where the frame's end then plays no part.
        ends = ["UNBOUNDED_FOLLOWING", *["CURRENT_ROW_RANGE"] * (name == "first_value" or not orders)]
        if (
            node["start"] != "UNBOUNDED_PRECEDING"
            or node["end"] not in ends
            or node["exclude_clause"] != "NO_OTHER"
        ):
            raise Unsupported(f"{name}() over a frame that is neither ROWS nor the whole partition")
        orders, frame = node["arg_orders"], "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
    else:
        frame = "" if name in (*_RANKS, "lag", "lead") else _frame(writer, node)
    parts = [writer.of(key).sql for key in node["partitions"]]
    keys = [f"{writer.of(order['expression']).sql} {direction(order)}" for order in orders]
    keys = keys or ["CAST(0 AS integer)"] * (name in _RANKS or bool(frame))
    clauses = [
        f"PARTITION BY {', '.join(parts)}" * bool(parts),
        f"ORDER BY {', '.join(keys)}" * bool(keys),
        frame,
    ]
    over = f" OVER ({' '.join(filter(None, clauses))})"
    if name in NAMES:
        kept = writer.condition(node["filter_expr"]) if node["filter_expr"] else None
        return _aggregate(writer, name, arguments, kept, False, over)
    if name not in (*_RANKS, "lag", "lead", "first_value", "last_value", "nth_value"):
        raise Unsupported(f"{name}() over a window")
    values = [] if name in _RANKS else [arguments[0], *arguments[2:]]
    type_ = _RANKS.get(name) or values[0].type
    given = [str(int(a.constant or 0)) if n == (name != "ntile") else a for n, a in enumerate(arguments)]
    template = f"CAST({name}({holes(len(given))}){{{len(given)}}} AS {dialect.type(type_)})"
    known = {"most": _ROWS} if type_ == "BIGINT" and not values else {}
    return dialect.fill(
        template, type_ if type_ != NULL else "INTEGER", *given, over, aggregated=True, **known
    )


def _frame(writer: "Expressions", node: Node) -> str:
    ends: Sequence[str] = (node["start"], node["end"])
    exclusion = node["exclude_clause"].replace("_", " ")
    if ends == ("UNBOUNDED_PRECEDING", "CURRENT_ROW_RANGE") and exclusion == "NO OTHER":
        return ""
    kind = next((end.rpartition("_")[2] for end in ends if not end.startswith("UNBOUNDED")), "ROWS")
    spelt = []
    for end, offset in zip(ends, (node["start_expr"], node["end_expr"]), strict=True):
        words = end.removesuffix(f"_{kind}").replace("_", " ")
        if offset:
            size = writer.of(offset)
            words = words.replace("EXPR", size.sql if kind == "RANGE" else str(int(size.constant or 0)))
        spelt.append(words)
    frame = f"{kind} BETWEEN {spelt[0]} AND {spelt[1]}"
    return frame if exclusion == "NO OTHER" else f"{frame} EXCLUDE {exclusion}"
