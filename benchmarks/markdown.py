"""Figures and targets as Markdown."""

import math


def number(value):
    """Three digits, or all of a whole number's. Text stands for itself."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, int) or not value:
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def with_error(figure):
    """A value and its standard error, to the same decimal place."""
    if isinstance(figure, str):
        return figure
    value = number(figure[0])
    return f"{value} ± {figure[1]:,.{len(value.partition('.')[2])}f}"


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *([number(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def verdict(met):
    return "yes" if met else "**no**"


def targets(*rows):
    """Each row is a target, what was measured, and whether that meets it."""
    return table(["Target", "Measured", "Met"], [(target, got, verdict(met)) for target, got, met in rows])
