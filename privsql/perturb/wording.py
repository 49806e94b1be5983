"""What analysts are told of perturbed and transformed columns."""

import math

from privsql.perturb.design import Design, null_flag, reconstructed
from privsql.perturb.noise import moments
from privsql.policy import Column, Table
from privsql.policy.perturb import ADDITIVE, mechanism_of, shown_columns


def notice(table: str, entry: Table, *, estimated: bool) -> str:
    """For a query that reads the table, through estimate() or as it is."""
    if estimated:
        return (
            f"These are estimates of the true figures of {table}, from its randomized rows, and are free. "
            "A count or a variance can be negative; a mean is NULL where its group may be empty."
        )
    said = []
    if entry.protection == "perturb":
        said.append(
            f"The rows of {table} are randomized, so plain filters, counts and averages of them are biased. "
            "For the true figures write estimate(count(*)) or estimate(avg(x)), with margin() of the same."
        )
        if any(mechanism_of(column) in ADDITIVE for column in shown_columns(entry).values()):
            said.append(
                f"{reconstructed('x')} has the distribution of x over the whole table, not in a part."
            )
    if changed := dict.fromkeys(name for transform in entry.transforms for name in transform.columns):
        said.append(f"In {table}, these are transformed and do not give true figures: {', '.join(changed)}.")
    return " ".join(said)


def column_facts(design: Design, column: Column, name: str) -> list[str]:
    if number := design.numbers.get(name):
        deviation = number.width * math.sqrt(moments(number)[0])
        return [
            f"{number.mechanism} noise of standard deviation {deviation:,.4g}",
            f"truly from {number.low:g} to {number.low + number.width:g}",
        ]
    for choice in design.choices:
        if values := choice.values.get(name):
            facts = [f"replaced at random in {1 - choice.kept:.1%} of rows"]
            if len(choice.values) > 1:
                facts.append(f"together with {', '.join(other for other in choice.values if other != name)}")
            if source := next((other for other in design.numbers if null_flag(other) == name), None):
                return [f"whether {source} is NULL", *facts]
            listed = ["NULL" if value is None else str(value) for value in column.subset or values]
            head = "true for" if column.subset else "values"
            return [*facts, f"{head}: {', '.join(listed[:30])}{', ...' * (len(listed) > 30)}"]
    return ["the estimated distribution over the whole table; no row's own value"]
