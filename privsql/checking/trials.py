"""The error to expect, from real queries whose noisy answers reach no analyst."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path

from privsql.drafting import names
from privsql.engines.protocol import Engine
from privsql.engines.sqltypes import type_family
from privsql.engines.templates import fill
from privsql.errors import ProgrammingError
from privsql.gateway import Session
from privsql.policy import Analyst, Budget, Policy
from privsql.trees import column, table, to_sql


def expected_errors(policy: Policy, engine: Engine, name: str, analyst: Analyst) -> list[str]:
    """A line for each of a few plain queries on one noised table, at the analyst's cost of a query."""
    # The trials have a ledger of their own, so the real one is neither charged nor written to.
    trier = Analyst(
        budget=Budget(epsilon=analyst.query_epsilon * 10, delta=Fraction(999, 1000)),
        epsilon=analyst.query_epsilon,
        delta=min(analyst.query_delta, Fraction(1, 10)),
        role=analyst.role,
    )
    with tempfile.TemporaryDirectory(prefix="check-", dir=policy.state) as state:
        own = {"state": Path(state), "ledger": None, "budget": None, "analysts": {"trial": trier}}
        trial = policy.model_copy(update=own)
        with closing(Session(trial, engine, "trial")) as session:
            return list(_trials(session, name))


def _trials(session: Session, name: str) -> Iterator[str]:
    entry, schema = session.policy.tables[name], session.engine.schema(name)
    plain = [
        c
        for c, stem in names.stems(schema).items()
        if c not in entry.linking_columns and not names.id_of(stem)
    ]
    # An amount says more than a small whole number does.
    numbers = sorted(
        (c for c in plain if type_family(schema[c]) == "number"), key=lambda c: "INT" in schema[c]
    )
    aggregates = {"count(*)": fill("count(*)")} | {
        f"{function}({c})": fill(f"{function}($x)", x=column(c))
        for c in numbers[:1]
        for function in ("sum", "avg")
    }
    for label, aggregate in aggregates.items():
        query = fill("SELECT $x AS estimate, margin($x) AS spread FROM $t", x=aggregate, t=table(name))
        try:
            (row,) = session.execute(to_sql(query)).rows.to_pylist()
        except ProgrammingError as refusal:
            yield f"{label}: refused. {refusal}"
            return
        yield f"{label}: {_margin(row['estimate'], row['spread'])}"
    private = [c for c in plain if schema[c] == "VARCHAR" and not entry.column(c).values]
    if private and session.settings.delta:
        query = fill("SELECT $x, count(*) FROM $t GROUP BY 1", x=column(private[0]), t=table(name))
        yield f"GROUP BY {private[0]}: {session.execute(to_sql(query)).notices[0].partition('. ')[0]}."


def _margin(estimate: float | None, margin: float | None) -> str:
    if estimate is None or margin is None:
        return "NULL, as there are too few people for this epsilon"
    share = (
        f", or {100 * margin / abs(float(estimate)):.2g}%" if margin < abs(estimate) else ", which swamps it"
    )
    return f"± {margin:,.0f}{share}" if margin >= 10 else f"± {margin:.2g}{share}"
