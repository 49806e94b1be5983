"""The ways to form classes, one file each, under the names that a policy's `method` gives them."""

from collections.abc import Callable, Sequence

import numpy as np

from privsql.views.columns.base import Quasi
from privsql.views.criteria import Criteria
from privsql.views.groups import Array
from privsql.views.methods import local

Method = Callable[[Sequence[Quasi], Criteria, np.random.Generator], Array]
"""Gives each item the number of its class, or -1 to suppress it. All items together satisfy the criteria.

Labels, the recount and the shuffle are not the method's business. It must break ties at random: the order
of the items is the source's.
"""

METHODS: dict[str, Method] = {"local": local.partition}
