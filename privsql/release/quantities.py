"""The few additive quantities from which every statistic is estimated."""

from dataclasses import dataclass, field
from typing import Literal

from privsql.plan.model import ORDER_STATISTICS, Operand, Statistic
from privsql.release.bounds import Bins

EVERY_ROW = Operand("1")

NORM_FLOOR = 2**-10
"""A float sum's norm is at least this much of the values' magnitudes. Where large values cancel, what is left
depends on the order of rows, and so on other people; the floor keeps that to a negligible part of the bound."""


@dataclass(frozen=True)
class Quantity:
    """Something that each person contributes to each group.

    count: rows where the operand is set. sum. values: its distinct values, which nobody else has. shared: its
    distinct values, which others may have too. heads: 1 if it is set in any row. presence: the same, spread
    thin over the person's groups, which shows what is empty and needs no bound. min and max are never
    added up: they only show where the values lie.
    """

    kind: Literal["count", "sum", "values", "shared", "heads", "presence", "min", "max"]
    of: Operand = EVERY_ROW
    label: str = field(default="", compare=False)
    product: bool = field(default=False, compare=False)
    """Whether it sums the products of two deviations."""

    @property
    def whole(self) -> bool:
        return self.kind != "sum" or (self.of.exact and self.of.quantum == 1)

    @property
    def inexact(self) -> bool:
        return self.kind == "sum" and not self.of.exact

    @property
    def count(self) -> "Quantity":
        """Of the values that it is about."""
        return Quantity("count", self.of)

    def aggregate(self, distinct: bool) -> str:
        """SQL for one person's contribution to one group. `distinct` says that no value is repeated there."""
        value = self.of.name
        if self.kind in ("heads", "presence"):
            return f"least(count({value}), 1)"
        if self.kind in ("values", "shared"):
            return f"count({'' if distinct else 'DISTINCT '}{value})"
        return f"{self.kind}({value})"

    def of_one_row(self) -> str:
        return self.of.name if self.kind in ("sum", "min", "max") else f"({self.of.name} IS NOT NULL)"

    def bins(self) -> Bins:
        return (
            Bins.of_whole_numbers(110 if self.kind == "sum" else 32)
            if self.whole
            else Bins.of_reals(self.of.quantum)
        )


ROWS, HEADS = Quantity("count"), Quantity("heads", label="groups of each person")
PRESENCE = Quantity("presence", label="which groups are empty")


def first_round(statistic: Statistic) -> list[Quantity]:
    """What a statistic needs measured. The variance family goes on to `second_round`."""
    label, operands = statistic.label, statistic.operands
    first = operands[0] if operands else EVERY_ROW
    match statistic.kind:
        case "count":
            return [Quantity("count", first, label)]
        case "people":
            return [Quantity("heads", first, label)]
        case "owned_values":
            return [Quantity("values", first, label)]
        case "shared_values":
            return [Quantity("shared", first, label)]
        case "sum":
            return [Quantity("sum", first, label)]
        case kind if kind in ORDER_STATISTICS:
            return []
    return [Quantity("count", first, label), *(Quantity("sum", operand, label) for operand in operands)]


def second_round(statistic: Statistic) -> list[Quantity]:
    """Sums about each group's noisy mean. Squares about zero would drown the spread in noise."""
    if not first_round(statistic)[1:] or statistic.kind == "avg":
        return []
    y, x = statistic.operands[0], statistic.operands[-1]
    pairs = [(y, x)]
    pairs += [(x, x)] if statistic.kind.startswith(("corr", "regr")) else []
    pairs += [(y, y)] if statistic.kind in ("corr", "regr_r2") else []
    return [*map(moment, statistic.operands), *(moment(*pair) for pair in pairs)]


def moment(*operands: Operand) -> Quantity:
    names = sorted(operand.name for operand in operands)
    product = " * ".join(f"(CAST({name} AS DOUBLE) - centre_{name})" for name in names)
    return Quantity("sum", Operand(product, exact=False), "deviations from the mean", len(names) > 1)


def ranking(statistic: Statistic) -> tuple[Quantity, list[Quantity]]:
    """What an order statistic needs to know first: each person's weight, and where their values lie."""
    (operand,) = statistic.operands
    if statistic.kind in ("min", "max"):
        # Both ends, since one group's least value may be above every person's least.
        return Quantity("heads", operand), [Quantity("min", operand), Quantity("max", operand)]
    return Quantity("count", operand), [Quantity("sum", operand)]
