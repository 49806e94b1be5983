"""Count a shop's customers month after month, under a cap on what is revealed about any one month.

    python examples/monthly_heads.py cdnow.csv

The file is the CDNOW purchase log, with the columns customer_id and date, from 1997-01 to 1998-06.
"""

import os
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

import privsql
from privsql.policy import load_policy
from privsql.temporal.advice import first_refused, recommended

POLICY = Path(__file__).with_suffix(".yaml")
MONTHS = [(1997 + n // 12, 1 + n % 12) for n in range(18)]


def report(analyst, epsilon):
    with privsql.connect(POLICY, analyst) as connection:
        connection.execute("SET epsilon = ?", [float(epsilon)])
        for year, month in MONTHS:
            try:
                heads, margin = connection.execute(
                    """SELECT count(DISTINCT customer_id) AS heads, margin(heads) FROM purchases
                    WHERE year(date) = ? AND month(date) = ?""",
                    [year, month],
                ).fetchone()
            except privsql.BudgetExceeded as refusal:
                print(f"{year}-{month:02}  refused. {refusal}")
                return
            worst = connection.execute("SHOW LEAKAGE").df().leakage.max()
            print(f"{year}-{month:02}  {heads:6,} ± {margin:.0f} customers; highest leakage {worst:.4f}")


with tempfile.TemporaryDirectory() as state:  # so that the example can be run again; a real ledger is kept
    os.environ.update(PURCHASES=str(Path(sys.argv[1]).resolve()), STATE=state)
    policy = load_policy(POLICY)
    # `privsql temporal POLICY purchases [--epsilon E]` prints the same two figures.
    epsilon = recommended(policy, "purchases")
    print(f"At the recommended epsilon, {float(epsilon):g}:")
    report("ann", epsilon)

    higher = round(epsilon * Fraction(11, 10), 3)
    month = policy.tables["purchases"].time.label(first_refused(policy, "purchases", higher))
    print(f"\nAt epsilon {float(higher):g}, which should be refused in {month}:")
    report("bob", higher)
