"""Cuts whose labels are nodes that the method chose, and not the tightest that would do."""

from collections.abc import Sequence

import numpy as np

from privsql.views.groups import Array, Groups, combine, dense, gather, join
from privsql.views.methods.merging import settle
from privsql.views.methods.problem import Cover, Cut, Problem


def recode_globally(kept: Array, nodes: Sequence[Array]) -> Cut:
    """`nodes` gives each item's node in each column. A node has one label, wherever it appears."""
    classes = gather(kept, combine(*(keys[kept] for keys in nodes)))
    return Cut(classes, [_shared(classes, keys) for keys in nodes])


def recode_locally(problem: Problem, groups: Groups, heights: Sequence[Array]) -> Cut:
    """Merges the groups into classes, which show each item at no finer a level than `heights` gives it."""
    classes, covers = settle(problem, groups), []
    for column, height in zip(problem.columns, heights, strict=True):
        wanted = classes.reduce(np.maximum, height)
        pool, chosen = classes, np.arange(len(classes.sizes))
        for number, level in reversed(list(enumerate(column.levels))):
            agree = classes.reduce(np.minimum, level) == classes.reduce(np.maximum, level)
            cover = _shared(classes, level)
            chosen = np.where(
                agree & (wanted > 0) & (wanted <= number), len(pool.sizes) + cover.of_class, chosen
            )
            pool = join(pool, cover.groups)
        used, of_class = np.unique(chosen, return_inverse=True)
        covers.append(Cover(pool.take(used), of_class))
    return Cut(classes, covers)


def _shared(classes: Groups, keys: Array) -> Cover:
    # Suppressed items are left out, so that no label ends at an outlier's value.
    nodes = dense(keys[classes.members])
    return Cover(gather(classes.members, nodes), nodes[classes.starts])
