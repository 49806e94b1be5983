"""Brings a parsed query to one spelling of the forms that have several."""

from sqlglot import exp

from privsql.trees import Expr, bare, call, function_name, operand


def one_spelling(tree: exp.Query) -> exp.Query:
    for node in reversed(list(tree.walk())):
        _respell(node)
    return tree


def _respell(node: Expr) -> None:
    if isinstance(node, exp.RawString):
        node.replace(exp.Literal.string(node.name))
    elif isinstance(node, exp.DateAdd) and not node.unit:
        # sqlglot would write an interval that is not a literal as a number of days.
        node.replace(call("date_add", node.this, node.expression))
    elif isinstance(node, exp.EQ | exp.NEQ):
        quantifier = node.expression
        if isinstance(quantifier, exp.Any if isinstance(node, exp.EQ) else exp.All):
            _quantifier_to_in(node, bare(quantifier.this))
        elif isinstance(node, exp.NEQ) and function_name(quantifier) == "all" and quantifier.expressions:
            _quantifier_to_in(node, bare(quantifier.expressions[0]))
    elif isinstance(node, exp.Select) and node.args.get("from_"):
        _unbracket_joins(node)


def _quantifier_to_in(comparison: Expr, choices: Expr) -> None:
    if isinstance(choices, exp.Query):
        subquery = choices if isinstance(choices, exp.Subquery) else exp.Subquery(this=choices)
        test: Expr = exp.In(this=operand(comparison.this), query=subquery)
    elif isinstance(choices, exp.Array) and choices.expressions:
        test = exp.In(this=operand(comparison.this), expressions=choices.expressions)
    else:
        return
    comparison.replace(operand(test if isinstance(comparison, exp.EQ) else exp.Not(this=test)))


def _unbracket_joins(query: exp.Select) -> None:
    """`FROM (a JOIN b) JOIN c` is `FROM a JOIN b JOIN c`."""
    while True:
        first = query.args["from_"].this
        if joins := first.args.get("joins"):
            first.set("joins", None)
            query.set("joins", [*joins, *(query.args.get("joins") or [])])
        inner = first.this if isinstance(first, exp.Subquery) and not first.alias else None
        if not isinstance(inner, exp.Table | exp.Subquery) or sum(map(bool, first.args.values())) > 1:
            return
        first.replace(inner)
