"""python -m tests.generated [FIRST] [END] checks the generated queries with seeds from FIRST up to END."""

import argparse
import sys

from tests.generated.trials import run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int, nargs="?", default=0)
parser.add_argument("end", type=int, nargs="?", default=10_000)
parser.add_argument("--refusals", action="store_true", help="also show the refusals that were not called for")
options = parser.parse_args()


def report(seed, outcome, detail):
    if outcome in ("wrong", "breach") or (outcome == "refused" and options.refusals):
        print(f"seed {seed}, {outcome}: {detail}\n", flush=True)
    if seed % 500 == 499:
        print(f"up to seed {seed}", file=sys.stderr)


tally = run(range(options.first, options.end), report)
for feature, outcomes in sorted(tally.by_feature.items()):
    print(f"{feature:22} {outcomes['answered']:6} answered of {outcomes.total()}")
print("checked:", ", ".join(f"{what} {count}" for what, count in sorted(tally.checked.items())))
print(", ".join(f"{name} {tally.outcomes[name]}" for name in ("answered", "refused", "wrong", "breach")))
if seldom := tally.seldom_answered():
    print("too often refused:", ", ".join(seldom))
sys.exit(bool(tally.faults or seldom))
