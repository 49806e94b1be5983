"""A policy's meaning in plain words."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from pathlib import Path

from privsql.budget import composition
from privsql.catalog import Catalog
from privsql.checking.risks import risks
from privsql.checking.trials import expected_errors
from privsql.drafting.write import MARK
from privsql.engines.files import read_hierarchy
from privsql.engines.opening import open_engine
from privsql.engines.probe import Probe
from privsql.engines.protocol import PERSON, Engine
from privsql.errors import OperationalError, PolicyError
from privsql.policy import Analyst, Budget, Policy, load_policy
from privsql.policy.faults import Fault, under
from privsql.policy.model import MIN_EPSILON
from privsql.temporal.states import state_faults

Errors = Callable[[str, Analyst], list[str]]
_MOST_LEAVES = 100_000


@dataclass(frozen=True)
class Report:
    sections: dict[str, list[str]]
    warnings: list[str]


def check_policy(path: Path) -> Report:
    """Raises PolicyError with every fault of the policy or, if it has none, with every fault of the data."""
    policy = load_policy(path)
    faults = list(_unreadable_hierarchies(policy))
    try:
        engine = open_engine(policy)
    except PolicyError as error:
        raise PolicyError(f"{error}\n{policy.errors(faults)}".rstrip()) from None
    with closing(engine):
        probe = Probe(engine)
        if faults := faults or [
            *_unlisted_values(policy, probe),
            *_unpublishable(policy, probe),
            *_broken_states(policy, engine),
        ]:
            raise policy.errors(faults)
        errors = cache(partial(expected_errors, policy, engine))
        sections = {"The data fits the policy": [_table(policy, probe, name) for name in policy.tables]}
        for name, analyst in policy.analysts.items():
            title = f"What {name} can learn" + f" (role: {analyst.role})" * bool(analyst.role)
            sections[title] = list(_analyst(policy, Catalog(policy, engine, analyst.role), analyst, errors))
        if len(policy.analysts) > 1:
            sections["What all analysts can learn together"] = list(_together(policy))
        warnings = str(policy.errors(risks(policy, probe))).splitlines()
    marked = [
        str(n) for n, line in enumerate(path.read_bytes().splitlines(), 1) if f"# {MARK}:".encode() in line
    ]
    if marked:
        warnings.append(
            f"{path}: guesses are still marked {MARK}, on line {', '.join(marked)}. Confirm each."
        )
    return Report(sections, warnings)


def _hierarchies(policy: Policy) -> Iterator[tuple[str, str, Path]]:
    for table, entry in policy.tables.items():
        yield from (
            (table, name, rules.hierarchy) for name, rules in entry.columns.items() if rules.hierarchy
        )


def _unreadable_hierarchies(policy: Policy) -> Iterator[Fault]:
    """Those of views, which the engine does not read."""
    for table, name, path in _hierarchies(policy):
        try:
            read_hierarchy(path)
        except PolicyError as error:
            yield ("tables", table, "columns", name, "hierarchy"), str(error)


def _unlisted_values(policy: Policy, probe: Probe) -> Iterator[Fault]:
    for table, name, path in _hierarchies(policy):
        if probe.engine.schema(table)[name] == "VARCHAR":
            leaves = {line[0] for line in read_hierarchy(path)}
            if missing := [v for v, _ in probe.holders(table, name, None, _MOST_LEAVES) if v not in leaves]:
                listed = ", ".join(map(repr, missing[:5])) + ", ..." * bool(missing[5:])
                yield (
                    ("tables", table, "columns", name, "hierarchy"),
                    f"the file has no line for {listed}. Add them.",
                )


def _unpublishable(policy: Policy, probe: Probe) -> Iterator[Fault]:
    for table, entry in policy.tables.items():
        if entry.protection != "perturb":
            continue
        if (counts := probe.counts(table, PERSON)).distinct < counts.rows:
            yield (
                ("tables", table, "unit"),
                "a person has several rows, and epsilon is for one. Keep one each.",
            )
        for name in probe.engine.schema(table):
            if entry.column(name).nullable is False and (nulls := probe.nulls(table, name)):
                at = ("tables", table, "columns", name, "nullable")
                yield at, f"{nulls:,} row(s) are NULL. Correct the data, or remove `nullable: false`."


def _broken_states(policy: Policy, engine: Engine) -> Iterator[Fault]:
    for name, entry in policy.tables.items():
        if entry.time:
            yield from under(("tables", name, "time"), state_faults(engine, name, entry.time))


def _table(policy: Policy, probe: Probe, name: str) -> str:
    entry = policy.tables[name]
    if entry.protection == "public":
        return f"{name}: {probe.size(name):,} public rows"
    counts = probe.counts(name, PERSON)
    hidden = [column for column, rules in entry.columns.items() if rules.hidden]
    dropped = "; rows with no person are left out" * bool(entry.unowned)
    hides = f"; hidden: {', '.join(hidden)}" * bool(hidden)
    return f"{name}: {counts.rows:,} rows of {counts.distinct:,} people{dropped}{hides}"


def _analyst(policy: Policy, catalog: Catalog, analyst: Analyst, errors: Errors) -> Iterator[str]:
    for name, *_, description in catalog.list_tables()[1]:
        yield f"{name}: {description.replace('your budget', 'the budget')}"
        entry = policy.tables[name]
        if entry.protection == "perturb":
            yield "  The number of rows, and who is in the table, are not hidden."
        if entry.time:
            yield (
                f"  Head counts by {entry.time.period} are outside the budget: each {entry.time.period}'s leakage "
                f"is capped at {float(entry.time.leakage):g}. See `privsql temporal`."
            )
        if entry.is_view:
            try:
                catalog.contents[name].version()
            except OperationalError as error:
                yield f"  {error}"
    if not catalog.tables:
        yield "Nothing: no table is open to this role."
    noised = [name for name, entry in catalog.tables.items() if entry.protection == "noise"]
    if not noised:
        return
    if not analyst.budget.epsilon:
        yield "The budget is 0, so the noised tables answer nothing."
        return
    budgets = [analyst.budget, *filter(None, [policy.budget])]
    each = analyst.query_epsilon
    costs = [each, *(cost for cost in (each / 5, each * 2) if cost >= MIN_EPSILON)]
    first, *others = (f"{_buys(budgets, cost):,} at {float(cost):g}" for cost in costs)
    capped = ", within the shared cap," * (_buys(budgets, each) < _buys(budgets[:1], each))
    yield (
        f"The budget of epsilon {float(analyst.budget.epsilon):g}{capped} buys "
        f"{first.replace(' at ', ' queries at epsilon ')} (or {', or '.join(others)}). Repeats are free."
    )
    if (with_delta := _buys(budgets, each, analyst.query_delta)) < _buys(budgets, each):
        yield f"Only {with_delta:,} of them can group by values that are not public, since that takes delta."
    whole = min(budget.epsilon for budget in budgets)
    yield f"A 50-50 guess about one person can become {_surety(each)} sure after one query, {_surety(whole)} after all."
    yield f"The 95% margins at epsilon {float(each):g}, a query each. A group's is about as wide as a total's:"
    for name in noised:
        yield from (f"  {name}, {line}" for line in errors(name, analyst))


def _buys(budgets: list[Budget], epsilon: Fraction, delta: Fraction = Fraction(0)) -> int:
    cost = composition.Cost(epsilon, delta)
    return min(composition.queries_left(composition.rule_for(b), composition.Totals(), cost) for b in budgets)


def _surety(epsilon: Fraction) -> str:
    """Epsilon multiplies the odds by at most e^epsilon. Rounded up."""
    tenths = math.ceil(1000 / (1 + math.exp(-epsilon)))
    return "over 99.9%" if tenths >= 1000 else f"at most {tenths / 10:g}%"


def _together(policy: Policy) -> Iterator[str]:
    seen = {name for analyst in policy.analysts.values() for name in policy.visible_to(analyst.role)}
    spenders = [
        analyst.budget
        for analyst in policy.analysts.values()
        if any(entry.protection == "noise" for entry in policy.visible_to(analyst.role).values())
    ]
    epsilon, delta = sum(b.epsilon for b in spenders), sum(b.delta for b in spenders)
    if epsilon:
        cap = policy.budget
        capped = cap is not None and cap.epsilon <= epsilon
        if cap and capped:
            epsilon, delta = cap.epsilon, cap.delta
        yield (
            f"If they pool their answers, they have epsilon {float(epsilon):g} and delta {float(delta):g} "
            f"({'the shared cap' if capped else 'the sum of their budgets'}). "
            f"A 50-50 guess about one person can then become {_surety(Fraction(epsilon))} sure."
        )
        if not cap:
            yield "A `budget: {epsilon: N}` at the top of the policy would cap that."
    if views := [name for name, entry in policy.tables.items() if name in seen and entry.is_view]:
        yield f"Of {', '.join(views)} they have the finest copy that any of them gets, which no budget covers."
    elif not epsilon:
        yield "The public tables, and nothing else."
