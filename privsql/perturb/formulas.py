"""Unbiased estimates and their margins, as SQL over `pairs`. The text holds only our own names and numbers.

`pairs` joins each combination of categories that was seen to each that may be true, with the entry of the
inverse matrix as its weight. For a value x, let g_k be x^k where it is a function of the categories, and else
h_k the unbiased estimate of x^k from its noisy number. A row's Z_k, the sum of weight * g_k * h_k over a
group's pairs, then has the mean x^k if the row is truly in the group, and 0 if not. Every statistic is a
function of the totals T_0, T_1 and T_2 of these. Rows are independent, so the sum of Z_j Z_k less T_(j+k) is
an unbiased estimate of the covariance of T_j and T_k. It allows for the randomization alone, not for sampling.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

from privsql.perturb.design import Number
from privsql.perturb.noise import moments
from privsql.release.noise import double

WEIGHT, ROWS = "__pair_weight", "__seen_rows"
_Z = "1.96"


@dataclass(frozen=True)
class Quantity:
    """One aggregate's argument and filter. Its columns in `pairs` begin with `name`."""

    name: str
    number: Number | None

    def factor(self, k: int) -> str:
        """g_k, which is 0 outside the filter."""
        return f"{self.name}_g{k}"

    def in_group(self, k: int) -> str:
        """The sum of weight * g_k over the pairs that share this one's group and seen combination."""
        return f"{self.name}_z{k}"

    def sums(self, unit: str) -> dict[str, str]:
        """What to add up for each seen combination. `unit` is the noisy number, in widths from the middle."""
        assert self.number
        second, fourth = map(double, moments(self.number))
        powers = [
            "1",
            unit,
            f"(pow({unit}, 2) - {second})",
            f"(pow({unit}, 3) - 3 * {second} * {unit})",
            f"(pow({unit}, 4) - 6 * {second} * (pow({unit}, 2) - {second}) - {fourth})",
        ]
        pairs = [*combinations_with_replacement(range(3), 2), (0, 3), (0, 4)][1:]
        return {self._seen(j, k): f"sum({powers[j]} * {powers[k]})" for j, k in pairs}

    def total(self, k: int) -> str:
        return f"coalesce(sum({WEIGHT} * {self.factor(k)} * {self._seen(0, k)}), 0)"

    def variance(self, *slopes: str) -> str:
        """Of the sum of slope k times T_k."""
        terms = (
            f"{1 + (j != k)} * ({slopes[j]}) * ({slopes[k]}) * (sum({WEIGHT} * {self.factor(j)} * "
            f"{self.in_group(k)} * {self._seen(j, k)}) - {self.total(j + k)})"
            for j, k in combinations_with_replacement(range(len(slopes)), 2)
        )
        return f"greatest({' + '.join(terms)}, 0)"

    def margin(self, *slopes: str) -> str:
        return f"{_Z} * sqrt({self.variance(*slopes)})"

    def _seen(self, j: int, k: int) -> str:
        return f"{self.name}_h{j}{k}" if self.number and k else ROWS


def formula(function: str, of: Quantity) -> tuple[str, str]:
    """The estimate, and its 95% margin by the delta method."""
    middle, width = (f"({double(n)})" for n in ((of.number.middle, of.number.width) if of.number else (0, 1)))
    count = of.total(0)
    if function == "count":
        return count, of.margin("1")
    if function == "sum":
        return f"{middle} * {count} + {width} * {of.total(1)}", of.margin(middle, width)

    mean, square = f"({of.total(1)} / {count})", f"({of.total(2)} / {count})"
    unsure = f"({of.variance(f'-{mean}', '1')} / pow({count}, 2))"
    if function == "avg":
        value, margin = f"{middle} + {width} * {mean}", f"{_Z} * {width} * sqrt({unsure})"
    else:
        scale = f"pow({width}, 2) / nullif({count} - {int(function.endswith('samp'))}, 0)"
        # The square of a noisy mean is too large by that mean's variance.
        value = f"({scale} * {count} * ({square} - pow({mean}, 2) + {unsure}))"
        margin = f"({scale} * {of.margin(f'2 * pow({mean}, 2) - {square}', f'-2 * {mean}', '1')})"
        if function.startswith("stddev"):
            low, root, high = (
                f"sqrt(greatest({value}{end}, 0))" for end in (f" - {margin}", "", f" + {margin}")
            )
            value, margin = root, f"greatest({root} - {low}, {high} - {root})"
    # A ratio means nothing where the group cannot be told from an empty one.
    enough = f"{count} > {of.margin('1')} + {1.5 if function.endswith('samp') else 0.5}"
    return f"CASE WHEN {enough} THEN {value} END", f"CASE WHEN {enough} THEN {margin} END"
