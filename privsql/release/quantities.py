"""The few additive quantities from which every statistic is estimated."""

from dataclasses import dataclass, field
from typing import Literal

from privsql.plan.model import ORDER_STATISTICS, Operand, Release, Statistic
from privsql.release.bounds import Bins

EVERY_ROW = Operand("1")


@dataclass(frozen=True)
class Quantity:
    """Something that each person contributes to each group.

    count: rows where the operand is set. sum. values: its distinct values, which nobody else has. shared: its
    distinct values, which others may have too. heads: 1 if it is set in any row. presence: the same, spread
    thin over the person's groups, which shows what is empty and needs no bound. size: its largest magnitude.
    """

    kind: Literal["count", "sum", "values", "shared", "heads", "presence", "size"]
    of: Operand = EVERY_ROW
    label: str = field(default="", compare=False)

    @property
    def whole(self) -> bool:
        return self.kind not in ("sum", "size") or (
            self.kind == "sum" and self.of.exact and self.of.quantum == 1
        )

    def aggregate(self) -> str:
        """SQL for one person's contribution to one group."""
        value = self.of.name
        if self.kind in ("heads", "presence"):
            return f"least(count({value}), 1)"
        if self.kind == "size":
            return f"max(abs(CAST({value} AS DOUBLE))) + 1e-300"
        return {"count": f"count({value})", "sum": f"sum({value})"}.get(self.kind, f"count(DISTINCT {value})")

    def bins(self) -> Bins:
        if self.whole:
            return Bins.of_whole_numbers(110 if self.kind == "sum" else 32)
        return Bins.of_reals(self.of.quantum)

    def known_bound(self, release: Release, cells: int, per_group: bool) -> float | None:
        """The bound, where the policy and the query give a tight one. `per_group` asks for each group's own."""
        largest = max(map(abs, self.of.bounds)) if self.of.bounds else None
        if self.kind == "size":
            return largest or (1 if self.of.bounds else None)
        if self.kind == "presence" or (
            self.kind == "heads" and (cells == 1 or per_group or release.one_group_each)
        ):
            return 1
        if not release.one_row_each:
            return None
        return 1 if self.kind != "sum" else largest if largest and largest > 1e-60 else None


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
    if statistic.kind.split("_")[0] not in ("var", "stddev", "covar", "corr", "regr"):
        return []
    y, x = statistic.operands[0], statistic.operands[-1]
    pairs = {"corr": [(y, x), (x, x), (y, y)], "regr_r2": [(y, x), (x, x), (y, y)]}
    pairs |= dict.fromkeys(["regr_slope", "regr_intercept"], [(y, x), (x, x)])  # noqa: RUF024
    return [
        *(moment(operand) for operand in statistic.operands),
        *(moment(*p) for p in pairs.get(statistic.kind, [(y, x)])),
    ]


def moment(*operands: Operand) -> Quantity:
    names = sorted(operand.name for operand in operands)
    product = " * ".join(f"(CAST({name} AS DOUBLE) - centre_{name})" for name in names)
    return Quantity("sum", Operand(product, exact=False), "deviations from the mean")


def ranking(statistic: Statistic) -> tuple[Quantity, Quantity]:
    """What an order statistic needs bounds on: each person's weight, and the size of the values."""
    (operand,) = statistic.operands
    weight = Quantity("heads" if statistic.kind in ("min", "max") else "count", operand, statistic.label)
    return weight, Quantity("size", operand, statistic.label)
