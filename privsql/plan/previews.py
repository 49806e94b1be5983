"""Tells a query that only lists rows, as BI tools send to preview a table, from one that aggregates."""

from sqlglot import exp

from privsql.plan.calls import is_aggregate
from privsql.trees import Expr, select


def counting_its_rows(query: exp.Query) -> exp.Select | None:
    """A count of all the rows that the query lists some of, or None if it aggregates or removes repeats.

    Where that count can be planned, nothing is wrong with the query except that it shows the rows.
    """
    query = query.copy()
    for node in list(query.walk(prune=_only_matches_rows)):
        if is_aggregate(node) or isinstance(node, exp.Group | exp.Having | exp.Distinct):
            return None
        if isinstance(node, exp.SetOperation) and node.args.get("distinct"):
            return None
        if isinstance(node, exp.Limit | exp.Fetch | exp.Offset | exp.TableSample):
            node.pop()
    return select([exp.Count(this=exp.Star())], query)


def _only_matches_rows(node: Expr) -> bool:
    return isinstance(node, exp.Where | exp.Join)
