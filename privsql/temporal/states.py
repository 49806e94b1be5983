"""That each person has one listed state a period. It is a precondition, so its faults go to the steward alone."""

from collections.abc import Iterator

from sqlglot import exp

from privsql.budget import Ledger
from privsql.engines.protocol import PERSON, Engine
from privsql.plan.head_counts import listed_states, period_of
from privsql.policy import Policy
from privsql.policy.faults import Fault, under
from privsql.policy.time import Time
from privsql.sql.types import INSTANTS
from privsql.trees import Expr, call, column, named, select, table, to_sql


def verify_states(policy: Policy, engine: Engine, ledger: Ledger) -> None:
    """Raise PolicyError unless each person has one listed state a period. Each data version is read once."""
    for name, entry in policy.tables.items():
        if entry.time and not ledger.is_verified(version := engine.version([name])):
            if faults := list(under(("tables", name, "time"), state_faults(engine, name, entry.time))):
                raise policy.errors(faults)
            ledger.set_verified(version)


def state_faults(engine: Engine, name: str, time: Time) -> Iterator[Fault]:
    schema = engine.schema(name)
    if schema[time.column] not in INSTANTS:
        yield ("column",), f"`{time.column}` is {schema[time.column]}. Name a column of dates or timestamps."
        return

    def count(rows: exp.Select) -> int:
        counting = select([named(exp.Count(this=exp.Star()), "n")], rows)
        with engine.snapshot() as snapshot:
            return int(snapshot.fetch(to_sql(counting)).column(0)[0].as_py())

    def rows_without(condition: Expr) -> int:
        broken = exp.Not(this=exp.Coalesce(this=condition, expressions=[exp.false()]))
        return count(select([column(time.column)], table(name), [broken]))

    period = period_of(time, column(time.column))
    if found := rows_without(exp.Not(this=exp.Is(this=period.copy(), expression=exp.Null()))):
        yield ("column",), f"{found:,} row(s) have no `{time.column}`, and so no period. Correct the data."
    if time.state is None:
        return
    state = column(time.state)
    listed = listed_states(time, schema[time.state]).expressions
    if found := rows_without(exp.In(this=state.copy(), expressions=listed)):
        yield (
            ("states",),
            f"in {found:,} row(s) `{time.state}` is NULL, `absent` or not listed here. List it, or correct the "
            "data: a person who is absent has no row.",
        )
    torn = select([column(PERSON)], table(name)).group_by(column(PERSON), period)
    if found := count(torn.having(call("count", exp.Distinct(expressions=[state])) > 1)):
        yield (
            ("state",),
            f"{found:,} time(s) a person has two states in one {time.period}. Keep one state for each, choose a "
            "shorter period, or remove `state` to count presence alone.",
        )
