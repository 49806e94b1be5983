"""Bottom-up clustering: every item starts alone, and merges with the neighbour that adds the least loss.

Neighbours come from a few sort orders, since comparing all pairs takes quadratic time. Classes that end up
large enough for two are cut again.
"""

import numpy as np

from privsql.views.groups import Groups
from privsql.views.methods.merging import settle
from privsql.views.methods.problem import Cut, Problem
from privsql.views.methods.splitting import cheapest, split


def partition(problem: Problem) -> Cut:
    count = len(problem.rows)
    alone = Groups(np.arange(count), np.ones(count, np.intp))
    return Cut(split(problem, settle(problem, alone), cheapest))
