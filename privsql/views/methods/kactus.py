"""kACTUS: grow a decision tree for the target, and show of each row only the columns tested on its path.

From the leaves up, a node whose unplaced rows satisfy the criteria is a class. One that falls short borrows
from its children's surplus or, failing that, passes its rows to its parent.
"""

import numpy as np

from privsql.views.groups import Array, Groups, combine, gather, group_by
from privsql.views.methods.problem import Cut, Problem
from privsql.views.methods.recoding import recode_locally
from privsql.views.methods.splitting import branches

_DEEPEST = 40


def partition(problem: Problem) -> Cut:
    size = len(problem.rows)
    paths, tested = _grow(problem)
    depths = np.full(size, -1)
    for depth in reversed(range(len(paths))):
        problem.progress(1 - depth / len(paths) / 2)
        nodes = paths[depth]
        waiting = np.flatnonzero((nodes >= 0) & (depths < 0))
        pools = gather(waiting, nodes[waiting])
        sound = problem.criteria.holds(pools)
        depths[pools.where(sound).members] = depth
        if depth + 1 < len(paths):
            placed = np.flatnonzero(depths == depth + 1)
            children = gather(placed, paths[depth + 1][placed])
            depths[_top_up(problem, nodes, pools.where(~sound), children)] = depth
    kept = np.flatnonzero(depths >= 0)
    if not (len(kept) and problem.criteria.may_keep_only(kept)):
        kept = np.arange(size)  # those left at the root must merge with a class
    depths, items = np.maximum(depths, 0), np.arange(size)
    groups = gather(kept, combine(depths[kept], np.array(paths)[depths[kept], kept]))
    shown = np.array(tested)[depths, :, items].T
    heights = [np.where(on, 0, len(c.levels) - 1) for c, on in zip(problem.columns, shown, strict=True)]
    return recode_locally(problem, groups, heights)


def _grow(problem: Problem) -> tuple[list[Array], list[Array]]:
    """For each depth: each item's node, or -1 below its leaf; and by column, whether its path has tested it."""
    size, nodes = len(problem.rows), problem.everything()
    paths, tested = [np.zeros(size, np.intp)], [np.zeros((len(problem.columns), size), bool)]
    while len(paths) < _DEEPEST:
        problem.progress((1 - len(nodes.members) / size) / 2)
        keys = np.array([branches(column, nodes) for column in problem.columns])
        ratios = np.array(
            [w * _gain_ratio(problem, nodes, own) for w, own in zip(problem.weights, keys, strict=True)]
        )
        splits = nodes.spread(ratios.max(axis=0) > 1e-9)
        if not splits.any():
            break
        columns, items = nodes.spread(ratios.argmax(axis=0))[splits], nodes.members[splits]
        paths.append(np.full(size, -1))
        paths[-1][items] = combine(nodes.owners[splits], keys[columns, np.flatnonzero(splits)])
        tested.append(tested[-1].copy())
        tested[-1][columns, items] = True
        nodes = group_by(paths[-1])
    return paths, tested


def _gain_ratio(problem: Problem, nodes: Groups, keys: Array) -> Array:
    """For each node; 0 unless two of its children would have k rows."""
    numbers = combine(nodes.owners, keys)
    children = gather(nodes.members, numbers)
    parents = np.zeros(len(children.sizes), np.intp)
    parents[numbers] = nodes.owners
    rows = children.reduce(np.add, problem.rows)
    gain = problem.disorder(nodes) - np.bincount(parents, problem.disorder(children))
    spread = np.bincount(parents, rows * np.log(np.bincount(parents, rows)[parents] / rows))
    return np.where(np.bincount(parents, rows >= problem.criteria.k) > 1, gain / np.maximum(spread, 1e-9), 0)


def _top_up(problem: Problem, nodes: Array, short: Groups, children: Groups) -> Array:
    """The items that become classes at their node, once each short pool has borrowed what it lacks."""
    criteria, rows = problem.criteria, problem.rows
    lacking = np.zeros(nodes.max() + 1, np.intp)
    lacking[nodes[short.members[short.starts]]] = criteria.k - short.reduce(np.add, rows)
    surplus = children.members[children.before(rows) >= criteria.k]
    offered = gather(surplus, nodes[surplus])
    lent = offered.members[offered.before(rows) < lacking[nodes[offered.members]]]
    stays = ~np.isin(children.members, lent)
    items = np.append(short.members, lent)
    spoilt = np.zeros(len(lacking), bool)
    for groups in (gather(items, nodes[items]), gather(children.members[stays], children.owners[stays])):
        spoilt[nodes[groups.where(~criteria.holds(groups)).members]] = True
    moved: Array = items[~spoilt[nodes[items]]]
    return moved
