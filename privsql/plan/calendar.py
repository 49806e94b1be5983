"""How much of a timestamp a function looks at, which says how few timestamps show all its results."""

import re

from sqlglot import exp

from privsql.trees import Expr, function_name

MINUTE, HOUR, DAY = 60, 3_600, 86_400

_YEARLY = {
    *("quarter", "month", "monthname", "week", "weekofyear", "day", "dayofmonth", "dayofyear", "doy"),
    *("dayofweek", "dayofweekiso", "dow", "isodow", "weekday", "dayname"),
}
_DAILY = {*_YEARLY, "year", "isoyear", "yearweek", "decade", "century", "lastday", "date"}


def resolution(node: Expr) -> int | None:
    """The function gives one result for all timestamps in an aligned stretch of this many seconds."""
    if isinstance(node, exp.Cast):
        return DAY if node.to.this is exp.DType.DATE else None
    if isinstance(node, exp.TimeToStr):
        codes = set(re.findall(r"%-?(.)", node.text("format")))
        daily = node.args["format"].is_string and codes <= set("YymdbBjaAWUVGuw")
        return DAY if daily else None
    unit = _unit(node)
    return DAY if unit in _DAILY else HOUR if unit == "hour" else None


def cycle(node: Expr) -> tuple[int, range] | None:
    """For a date part that repeats: a step in seconds, and the steps since 1970 that show every value."""
    unit = None if isinstance(node, exp.TimestampTrunc | exp.DateTrunc) else _unit(node)
    if unit in _YEARLY:
        # 2020 is a leap year with 53 weeks.
        return DAY, range(18_262, 18_262 + 366)
    return (MINUTE, range(24 * 60)) if unit in ("hour", "minute") else None


def _unit(node: Expr) -> str:
    if isinstance(node, exp.Extract):
        return node.name.lower()
    if isinstance(node, exp.TimestampTrunc | exp.DateTrunc):
        return node.text("unit").lower()
    name = function_name(node).replace("_", "")
    return node.expressions[0].name.lower() if name == "datepart" else name
