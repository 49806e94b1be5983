"""The ways to form classes, one file each, under the names that a policy's `method` gives them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from privsql.policy.anonymize import MethodName
from privsql.views.methods import (
    bottom_up,
    hybrid,
    kactus,
    kd_tree,
    lattice,
    local,
    mondrian,
    ring,
    risk_utility,
    top_down_refinement,
)
from privsql.views.methods.problem import Cut, Problem


@dataclass(frozen=True)
class Method:
    partition: Callable[[Problem], Cut]
    """It must not favour items by their position. Labels, the recount and the shuffle are not the method's business."""
    parts: Literal["never", "source", "always"] = "never"
    """When rows that look alike are items of their own. Otherwise they are one item, with a weight."""
    means: bool = False
    """Whether a number shows its class's own mean."""


METHODS: dict[MethodName, Method] = {
    "local": Method(local.partition, parts="source"),
    "bottom_up": Method(bottom_up.partition),
    "mondrian": Method(mondrian.partition),
    "lattice": Method(lattice.partition),
    "top_down_refinement": Method(top_down_refinement.partition),
    "hybrid": Method(hybrid.partition),
    "kactus": Method(kactus.partition),
    "ring": Method(ring.partition, parts="always"),
    "kd_tree": Method(kd_tree.partition, means=True),
    "risk_utility": Method(risk_utility.partition),
}
