"""What a policy allows, but a steward is unlikely to want. Each warning comes with its fix."""

from collections.abc import Iterator
from itertools import combinations

from privsql.drafting import columns, names
from privsql.engines.probe import Probe
from privsql.engines.protocol import PERSON
from privsql.policy import Policy, Table
from privsql.policy.faults import Fault, under
from privsql.policy.files import file_format
from privsql.views.entry import epsilon_by_role

_WEAK_EPSILON = 8


def risks(policy: Policy, probe: Probe) -> Iterator[Fault]:
    if not policy.analysts:
        yield ("analysts",), "nobody can ask anything. Add one: analysts: {alice: {budget: {epsilon: 10}}}"
    for name, entry in policy.tables.items():
        for found in (
            _identifiers(probe, name, entry),
            _row_unit(probe, name, entry),
            _types(probe, name, entry),
            _local_noise(entry),
        ):
            yield from under(("tables", name), found)
    for first, second in combinations(policy.tables, 2):
        yield from _pair(policy, probe, first, second)
    yield from _budgets(policy, probe)


def _local_noise(entry: Table) -> Iterator[Fault]:
    if entry.protection == "perturb" and (most := max(epsilon_by_role(entry).values())) > _WEAK_EPSILON:
        yield (
            ("epsilon",),
            f"at {most:g}, most rows come through nearly unchanged. Keep it to {_WEAK_EPSILON} or less.",
        )


def _identifiers(probe: Probe, table: str, entry: Table) -> Iterator[Fault]:
    """A noised table shows no value that few people share, so only where rows are shown is this a leak."""
    if entry.protection == "noise":
        return
    for name in probe.engine.schema(table):
        rules = entry.column(name)
        if rules.generalize or rules.kind == "quasi":
            continue
        # Things have names, comments and places too.
        why = columns.identifier(probe, table, name) or ""
        if why and (entry.is_view or why.startswith("holds") or names.is_person(table)):
            yield ("columns", name), f"analysts see this as it is, and it {why}. Add `hidden: true`."


def _row_unit(probe: Probe, table: str, entry: Table) -> Iterator[Fault]:
    if entry.unit != "row":
        return
    for name, stem in names.stems(probe.engine.schema(table)).items():
        if names.is_person(names.id_of(stem) or ""):
            counts = probe.counts(table, name)
            if counts.distinct < counts.filled:
                yield ("unit",), f"`{name}` repeats, so a person may have several rows. Write unit: {name}"


def _types(probe: Probe, table: str, entry: Table) -> Iterator[Fault]:
    if entry.protection in ("public", "perturb") or file_format(entry) in (None, "parquet"):
        return
    schema = probe.engine.schema(table)
    loose = [name for name in schema if not (entry.column(name).type or entry.column(name).generalize)]
    if pins := [f"{name}: {schema[name]}" for name in loose if not entry.column(name).values]:
        yield (
            ("columns",),
            f"analysts see types, and these come from the private cells. State each `type`: {', '.join(pins)}.",
        )


def _same_origin(policy: Policy, *tables: str) -> bool:
    entries = ((name, policy.tables[name]) for name in tables)
    origins = {(e.file.resolve(), e.sheet) if e.file else (e.from_ or name).lower() for name, e in entries}
    return len(origins) == 1


def _same_people(policy: Policy, probe: Probe, first: str, second: str) -> str | None:
    """The evidence that two protected tables are about some of the same people."""
    if _same_origin(policy, first, second):
        return "they are read from the same data"
    if "row" not in (policy.tables[first].unit, policy.tables[second].unit):
        common = probe.shared(first, second, PERSON)
        return f"they share {common:,} ids" if common else None
    alike = probe.engine.schema(first).keys() & probe.engine.schema(second).keys()
    same_size = alike and probe.size(first) == probe.size(second)
    return "it seems, since they have the same number of rows and share columns" if same_size else None


def _pair(policy: Policy, probe: Probe, first: str, second: str) -> Iterator[Fault]:
    one, other = policy.tables[first], policy.tables[second]
    at, protections = ("tables", second), {one.protection, other.protection}
    both = f"`{first}` and `{second}`"
    if "public" in protections:
        if len(protections) > 1 and _same_origin(policy, first, second):
            yield (
                at,
                f"{both} are the same data, and one is public, which undoes the other's protection. Remove it.",
            )
    elif protections == {"noise"}:
        if _same_origin(policy, first, second) and one.unit != other.unit:
            yield (
                at,
                f"{both} are the same data under two units, so one person counts as two. Give them one unit.",
            )
    elif not (why := _same_people(policy, probe, first, second)):
        return
    elif protections == {"perturb"}:
        yield at, f"{both} randomize the same people ({why}), so their epsilons add up. Keep one table."
    elif "noise" not in protections:
        yield (
            at,
            f"{both} publish the same people ({why}). Whoever gets both copies can intersect them, and learn more "
            "than either shows. Keep one table, with a `k` or an `epsilon` for each role.",
        )
    elif holders := [
        n for n, a in policy.analysts.items() if {first, second} <= policy.visible_to(a.role).keys()
    ]:
        view = first if one.is_view else second
        yield (
            at,
            f"{', '.join(holders)} can use both {both}, which are of the same people ({why}). No budget covers what "
            f"the view `{view}` shows of them. Give the two tables different `roles`, unless that is intended.",
        )


def _budgets(policy: Policy, probe: Probe) -> Iterator[Fault]:
    cap = policy.budget
    noised = [name for name, entry in policy.tables.items() if entry.protection == "noise"]
    people = max((probe.counts(name, PERSON).distinct for name in noised), default=0)
    for name, analyst in policy.analysts.items():
        at, budget = ("analysts", name, "budget"), analyst.budget
        if not budget.epsilon or not noised:
            continue
        if min(budget.delta, cap.delta if cap else 1) * people >= 1:
            yield (
                (*at, "delta"),
                f"with {people:,} people, a delta of {float(budget.delta):g} would allow some to be exposed outright. "
                f"Keep it well under {1 / people:.1g}.",
            )
        if cap and analyst.query_epsilon > cap.epsilon:
            yield (
                at[:2],
                "one query costs more than the shared cap allows. Lower `epsilon`, or raise the cap.",
            )
        if cap and analyst.query_delta > cap.delta / 2:
            yield (
                (*at[:2], "delta"),
                f"one query's delta, {float(analyst.query_delta):g}, is over half of the shared cap's, so every query "
                "that needs one is refused. Lower it, or raise `budget.delta` at the top.",
            )
        elif cap and budget.delta > cap.delta:
            yield (
                (*at, "delta"),
                f"{float(budget.delta):g} exceeds the shared cap's {float(cap.delta):g}, so {name} can use up "
                "everybody's delta. Lower it, or raise `budget.delta` at the top.",
            )
