"""How long a head count takes to be admitted or refused, with 100 states and 1,000 periods already charged.

Run as `python -m benchmarks.temporal`. Each time is the whole statement: planning, the ledger and any release.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

import duckdb
import numpy as np

import privsql
from benchmarks import markdown
from benchmarks.timing import timed
from privsql.budget import leakage

STATES, PERIODS = 100, 1000
ROWS = f"""SELECT id, DATE '2020-01-01' + n::INT AS day, (hash(id, n) % {STATES - 1})::INT AS state
    FROM range(20) p(id), range({PERIODS}) q(n)"""
HEADS = "SELECT day, count(DISTINCT id) FROM visits WHERE {} GROUP BY day"


def policy():
    chains = np.random.default_rng(0).dirichlet(np.ones(STATES), (2, STATES)) * 0.7 + 0.3 * np.eye(STATES)
    backward, forward = chains.round(6).tolist()
    return f"""
version: 1
state: state
analysts: {{ann: {{budget: {{epsilon: 1}}}}}}
tables:
  visits:
    protection: noise
    unit: id
    columns: {{day: {{bounds: [2020-01-01, {np.datetime64("2020-01-01") + PERIODS - 1}]}}}}
    time: {{column: day, period: day, leakage: 1, shared_leakage: 2, state: state,
      states: [{", ".join(map(str, range(STATES - 1)))}, absent], backward: {backward}, forward: {forward}}}
"""


def ask(connection, epsilon, condition):
    connection.execute("SET epsilon = ?", [epsilon])
    leakage.step.cache_clear()  # as in a new process
    with suppress(privsql.BudgetExceeded):
        connection.execute(HEADS.format(condition))
        return "admitted"
    return "refused"


def main():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "policy.yaml").write_text(policy())
        with privsql.connect(path, "ann", tables={"visits": duckdb.sql(ROWS).to_arrow_table()}) as connection:
            cases = [
                ("all 1,000 periods", 0.02, "true"),
                ("one more period", 0.02, "day = '2021-06-01'"),
                ("all 1,000 again, past the cap", 0.4, "state >= 0"),
            ]
            results = [(label, *timed(ask, connection, *case)) for label, *case in cases]
    rows = [(f"{label}: under 1 s", f"{outcome} in {ms:.0f} ms", ms < 1000) for label, ms, outcome in results]
    print(markdown.targets(*rows))


if __name__ == "__main__":
    main()
