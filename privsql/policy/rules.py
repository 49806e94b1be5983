"""The rules of a policy that span several keys. None needs the data."""

from collections.abc import Iterator

from privsql.policy.anonymize import AnonymizeColumnKeys, AnonymizeKeys, anonymize_faults
from privsql.policy.faults import Fault, KeyPath, suggest, under
from privsql.policy.files import file_faults
from privsql.policy.model import MIN_EPSILON, Analyst, Budget, Column, Generalize, Policy, Proxy, Table
from privsql.policy.perturb import PerturbColumnKeys, perturb_faults, transform_faults
from privsql.policy.scalars import family, in_order, show, sort_key
from privsql.policy.time import time_faults

_ONLY_FOR = {
    "unit": ("noise", "anonymize", "perturb"),
    "unowned": ("noise", "anonymize", "perturb"),
    "epsilon": ("perturb",),
    "delta": ("perturb",),
    "min_group_size": ("noise",),
    **dict.fromkeys(AnonymizeKeys.model_fields, ("anonymize",)),
}
_COLUMN_ONLY_FOR = {
    **dict.fromkeys(AnonymizeColumnKeys.model_fields, ("anonymize",)),
    **dict.fromkeys(PerturbColumnKeys.model_fields, ("perturb",)),
    "weight": ("anonymize", "perturb"),
}


def broken_rules(policy: Policy) -> Iterator[Fault]:
    if not policy.tables:
        yield ("tables",), "list at least one table."
    if policy.budget:
        yield from under(("budget",), _budget(policy.budget))
    yield from under(("proxy",), _proxy(policy.proxy))
    yield from _names({name: ("analysts", name) for name in policy.analysts})
    yield from _names({name: ("tables", name) for name in policy.tables})
    for name, analyst in policy.analysts.items():
        yield from under(("analysts", name), _analyst(analyst))
    for name, table in policy.tables.items():
        for faults in (_table(table), _roles(policy, table), _references(policy, table)):
            yield from under(("tables", name), faults)
    if all(r.table in policy.tables for table in policy.tables.values() for r in table.all_references):
        yield from _cycles(policy)


def _proxy(proxy: Proxy) -> Iterator[Fault]:
    for key, least in {"connections": 1, "workers": 1, "memory_mb": 512, "result_mb": 1}.items():
        if not least <= getattr(proxy, key) <= 10**7:
            yield (key,), f"expected a number from {least} to 10,000,000."
    if not 0 < proxy.timeout_seconds <= 10**6:
        yield ("timeout_seconds",), "expected a number above 0, and at most 1,000,000."
    elif proxy.deadline_seconds is not None and not 0.001 <= proxy.deadline_seconds <= proxy.timeout_seconds:
        yield ("deadline_seconds",), "expected a number from 0.001 to `timeout_seconds`."


def _names(places: dict[str, KeyPath]) -> Iterator[Fault]:
    seen: dict[str, str] = {}
    for name, at in places.items():
        if not name.strip() or not name.isprintable():
            yield at, f"{name!r} is not a usable name. Choose one of visible characters."
        elif name.startswith("__"):
            yield at, "names that begin with __ are privsql's own. Choose another."
        elif (first := seen.setdefault(name.lower(), name)) != name:
            yield at, f"`{name}` and `{first}` differ only by case, which SQL ignores. Use one spelling."


def _budget(budget: Budget) -> Iterator[Fault]:
    if budget.epsilon != 0 and budget.epsilon < MIN_EPSILON:
        yield ("epsilon",), "a budget is at least 0.001, or 0 to allow no noised query."
    if not 0 <= budget.delta < 1:
        yield ("delta",), "delta is a probability, from 0 to below 1. 1e-6 is usual."


def _analyst(analyst: Analyst) -> Iterator[Fault]:
    if faults := list(under(("budget",), _budget(analyst.budget))):
        yield from faults
    elif analyst.epsilon is not None and not MIN_EPSILON <= analyst.epsilon <= analyst.budget.epsilon:
        yield ("epsilon",), "this is the cost of one query: at least 0.001, and at most the budget's epsilon."
    if not faults and analyst.delta is not None and not 0 <= analyst.delta <= analyst.budget.delta / 2:
        yield ("delta",), "this is the delta of one query: at least 0, and at most half the budget's delta."
    if analyst.role == "default":
        yield ("role",), "`default` stands for everyone else. Remove the role, or give it another name."


def _table(table: Table) -> Iterator[Fault]:
    for key, protections in _ONLY_FOR.items():
        if key in table.model_fields_set and table.protection not in protections:
            fix = "set it for each analyst" if key in Analyst.model_fields else "change the protection"
            yield (key,), f"this needs `protection: {protections[0]}`. Remove it, or {fix}."
    if table.protection != "public" and not table.unit:
        yield (
            ("unit",),
            "this is required: the column that says whose row it is, or `row` if each is a person.",
        )
    if table.unit == "row" and table.unowned:
        yield ("unowned",), "with `unit: row` every row has a person. Remove this."
    if table.min_group_size < 1:
        yield ("min_group_size",), "this is a number of people, so at least 1."
    yield from file_faults(table)
    yield from time_faults(table)
    yield from _names(table.named_columns)
    if table.protection == "anonymize":
        yield from anonymize_faults(table, table.columns)
    if table.protection == "perturb":
        yield from perturb_faults(table)
    yield from transform_faults(table)
    for name, column in table.columns.items():
        yield from under(("columns", name), _column(table, name, column))


def _column(table: Table, name: str, column: Column) -> Iterator[Fault]:
    if column.hidden:
        for key in ("bounds", "clamp", "values", "other", "generalize", *_COLUMN_ONLY_FOR):
            if key in column.model_fields_set:
                yield (key,), "this has no effect on a hidden column. Remove it, or remove `hidden`."
        return
    for key, protections in _COLUMN_ONLY_FOR.items():
        if key in column.model_fields_set - {"hierarchy"} and table.protection not in protections:
            yield (key,), f"this needs `protection: {protections[0]}`. Remove it, or change the protection."
    if table.protection == "anonymize" and not column.kind:
        yield (), "say `kind: quasi` (others could know it), `kind: sensitive` or `hidden: true`."
    if column.kind == "sensitive" and (name,) in (table.unit, table.key):
        yield ("kind",), "a sensitive column is published as it is, and this one identifies people. Hide it."
    if column.hierarchy and column.kind != "quasi":
        yield (
            ("hierarchy",),
            "this is for `kind: quasi`. Otherwise write generalize: {hierarchy: FILE, level: 1}",
        )
    if column.generalize:
        yield from under(("generalize",), _generalize(column.generalize))
    yield from _domain(column)
    # Queries are planned on the promise that served keys are unique and served references resolve.
    changes = {"generalize": column.generalize, "clamp": column.clamp, "other": column.other is not None}
    if name in table.key or any(name in reference.columns for reference in table.all_references):
        for key in filter(changes.get, changes):
            yield (
                (key,),
                "a key or a reference must keep its values. Remove this, or hide the column instead.",
            )


def _generalize(rule: Generalize) -> Iterator[Fault]:
    if sum(way is not None for way in (rule.prefix, rule.bin, rule.date, rule.hierarchy)) != 1:
        yield (), "give exactly one of prefix, bin, date and hierarchy."
    for key, size in (("prefix", rule.prefix), ("bin", rule.bin), ("level", rule.level)):
        if size is not None and size <= 0:
            yield (key,), "this must be above 0."
    if (rule.hierarchy is None) != (rule.level is None):
        yield ("level",), "`hierarchy` and `level` go together. Level 1 is the first step above the values."


def _domain(column: Column) -> Iterator[Fault]:
    if column.clamp and not column.bounds:
        yield ("clamp",), "this needs `bounds` to clamp to. Add them, or remove it."
    if column.other is not None:
        if not column.values:
            yield ("other",), "this is the label for what `values` does not list. Add `values`, or remove it."
        elif family(column.other) != family(column.values[0]):
            yield ("other",), f"this must be of the same type as the values, like {show(column.values[0])}."
        elif sort_key(column.other) in map(sort_key, column.values):
            yield ("other",), f"{show(column.other)} is also in `values`. Remove it there."
    if column.bounds:
        low, high = column.bounds
        for item in (*(column.values or ()), *(() if column.other is None else (column.other,))):
            if family(item) != family(low) or not in_order(low, item, high):
                yield ("bounds",), f"the value {show(item)} lies outside these. Widen them, or remove them."
                break


def _roles(policy: Policy, table: Table) -> Iterator[Fault]:
    held = sorted({analyst.role for analyst in policy.analysts.values() if analyst.role})
    by_role = [
        (key, tuple(role for role in levels if role != "default"))
        for key, levels in (("k", table.k), ("epsilon", table.epsilon))
        if isinstance(levels, dict)
    ]
    if table.roles == ():
        yield ("roles",), "nobody would see this table. List a role, or remove the key to show it to all."
    for key, roles in (("roles", table.roles or ()), *by_role):
        for role in roles:
            if role not in held:
                yield (key,), f"no analyst has the role `{role}`. {suggest(role, held, 'roles')}"
            elif table.roles and role not in table.roles:
                yield (
                    (key,),
                    f"the role `{role}` does not see this table. Add it to `roles`, or remove it here.",
                )


def _references(policy: Policy, table: Table) -> Iterator[Fault]:
    seen: set[frozenset[str]] = set()
    for at, reference in table.located_references.items():
        if frozenset(reference.columns) in seen:
            yield at, "these columns have a reference already. Keep one."
        elif reference.table not in policy.tables:
            yield (
                at,
                f"no table is named `{reference.table}`. {suggest(reference.table, policy.tables, 'tables')}",
            )
        elif problem := _reference(policy, table, reference.columns, reference.table):
            yield at, problem
        seen.add(frozenset(reference.columns))


def _reference(policy: Policy, table: Table, columns: tuple[str, ...], name: str) -> str | None:
    target = policy.tables[name]
    if target.is_view:
        done = "anonymized" if target.protection == "anonymize" else "perturbed"
        return f"`{name}` is {done}, so its rows cannot be referenced. Remove this; `unit` names the person."
    if not target.key:
        return f"`{name}` has no key to refer to. Give it one: key: COLUMN"
    if len(target.key) != len(columns):
        return f"the key of `{name}` is ({', '.join(target.key)}). List one column for each, in that order."
    if target.protection == "noise":
        if table.protection == "public":
            return f"a public table would show who is in `{name}`. Give this table `protection: noise`."
        # Such a unit would make several people of one, and each would be protected only in part.
        if table.unit not in ("row", columns) and set(columns) <= set(table.unit):
            return f"the unit holds this reference but differs from it. Write unit: [{', '.join(columns)}]"
    elif not all(table.column(column).hidden for column in columns):
        # The public key becomes the list of this column's groups, so whoever sees one sees the other.
        if any(target.column(column).hidden for column in target.key):
            return (
                f"this would show the hidden key of `{name}`. Hide this column too, or remove the reference."
            )
        if target.roles is not None and (table.roles is None or set(table.roles) - set(target.roles)):
            return (
                f"not everyone who sees this table sees `{name}`. Align their roles, or remove the reference."
            )
    return None


def _cycles(policy: Policy) -> Iterator[Fault]:
    for name in policy.tables:
        path = [name]
        while (parent := policy.parent(path[-1])) and parent not in path:
            path.append(parent)
        if parent == name == min(path):
            loop = " -> ".join([*path, name])
            yield (
                ("tables", name, "unit"),
                f"the units form a cycle ({loop}). One must be the person's own id.",
            )
