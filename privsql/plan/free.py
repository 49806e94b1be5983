"""Queries on protected tables whose answer is known without reading them. BI tools send many."""

from sqlglot import exp

from privsql.plan.calls import aggregates_in
from privsql.plan.constants import is_constant
from privsql.plan.context import Context
from privsql.sql.functions import VOLATILE
from privsql.sql.parameters import literal
from privsql.trees import Expr, bare, cast, clause, function_name, named, select, terms


def returns_no_row(context: Context, query: exp.Query) -> bool:
    limit = query.args.get("limit")
    if isinstance(limit, exp.Limit) and limit.expression.is_int and int(limit.expression.name) == 0:
        return True
    if not isinstance(query, exp.Select) or query.args.get("group") or query.args.get("having"):
        return False
    later = [*query.expressions, *(query.args[name] for name in ("order", "qualify") if query.args.get(name))]
    fixed = [
        cast(term.copy(), "BOOLEAN")
        for term in terms(clause(query, "where"))
        if is_constant(term) and not term.find(exp.Query, exp.Star, exp.PositionalColumn, exp.Columns)
        if not any(function_name(node) in VOLATILE for node in term.walk())
    ]
    return not aggregates_in(later) and any(value != "true" for value in context.evaluate(fixed))


def declared_values(context: Context, query: exp.Query) -> tuple[exp.Select, str] | None:
    """For the unfiltered distinct values of one column: the same query over the policy's list, and a notice."""
    if not isinstance(query, exp.Select) or len(query.expressions) != 1 or not query.args.get("from_"):
        return None
    source, item = query.args["from_"].this, bare(query.expressions[0].unalias())
    clauses = {name for name, value in query.args.items() if value}
    if not (
        clauses & {"distinct", "group"}
        and clauses <= {"expressions", "from_", "distinct", "group", "order", "limit", "offset"}
        and isinstance(item, exp.Column)
        and isinstance(source, exp.Table)
        and context.is_protected(source.name)
        and not any(value for name, value in source.args.items() if name not in ("this", "alias"))
        and not source.alias_column_names
        and _reads_only(query, {item.name.lower(), query.expressions[0].alias_or_name.lower()})
    ):
        return None
    entries = {name.lower(): entry for name, entry in context.policy.tables[source.name].columns.items()}
    schema = {name.lower(): (name, type_) for name, type_ in context.schemas[source.name].items()}
    entry = entries.get(item.name.lower())
    if entry is None or entry.values is None or item.name.lower() not in schema:
        return None
    name, type_ = schema[item.name.lower()]
    values = [*entry.values, *([] if entry.other is None else [entry.other])]
    listed = select(
        [named(exp.Explode(this=exp.Array(expressions=[cast(literal(v), type_) for v in values])), name)]
    )
    answer = query.copy()
    answer.args["from_"].set("this", listed.subquery(exp.to_identifier(source.alias_or_name, quoted=True)))
    if not context.binds(answer):
        return None
    return (
        answer,
        f"These are the values that the policy declares for {name}, whether or not they occur. That is free.",
    )


def _reads_only(query: exp.Select, names: set[str]) -> bool:
    parts: list[Expr] = [part for part in query.iter_expressions() if not isinstance(part, exp.From)]
    return not aggregates_in(parts) and all(
        not isinstance(node, exp.Query) and (not isinstance(node, exp.Column) or node.name.lower() in names)
        for part in parts
        for node in part.walk()
    )
