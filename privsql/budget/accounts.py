"""Where one budget stands: its running totals, its balance, and why it refuses a query."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from decimal import ROUND_FLOOR, Context
from fractions import Fraction

from privsql.budget import composition
from privsql.budget.composition import Cost, Rule, Totals
from privsql.policy.model import Budget
from privsql.state import Database

_BIGINT_MAX = 2**63 - 1


@dataclass(frozen=True)
class Account:
    analyst: str | None  # None for the shared cap
    rule: Rule
    totals: Totals


@dataclass(frozen=True)
class Balance:
    analyst: str
    epsilon_total: float
    epsilon_spent: float
    epsilon_left: float
    delta_total: float
    delta_spent: float
    queries_left: int


_TYPES = {"analyst": "VARCHAR", "queries_left": "BIGINT"}
BALANCE_COLUMNS = tuple((field.name, _TYPES.get(field.name, "DOUBLE")) for field in fields(Balance))


def account_name(analyst: str | None) -> str:
    return "shared" if analyst is None else f"analyst {analyst}"


def charge(db: Database, analyst: str | None, entry: int) -> None:
    db.execute("INSERT INTO charges VALUES (?, ?)", (account_name(analyst), entry))


def read(db: Database, analyst: str | None, budget: Budget) -> Account:
    """Add the charges since the cached totals, and cache the result.

    An edited budget has another order, so its totals start again from the first charge. Charges are only
    appended, which makes any cached row true of its own `through`, whatever other processes do meanwhile.
    """
    name, rule = account_name(analyst), composition.rule_for(budget)
    through, *sums = db.execute(
        "SELECT through, epsilon, delta, renyi FROM totals WHERE account = ? AND excess = ?",
        (name, rule.excess),
    ).fetchone() or (0,)
    totals = Totals(*map(Fraction, sums))
    later = db.execute(
        "SELECT epsilon, delta, count(*), max(entry) FROM charges JOIN log ON id = entry "
        "WHERE account = ? AND entry > ? GROUP BY epsilon, delta",
        (name, through),
    ).fetchall()
    for epsilon, delta, times, last in later:
        totals = composition.add(rule, totals, Cost(Fraction(epsilon), Fraction(delta)), times)
        through = max(through, last)
    if later:
        db.execute(
            "INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (account, excess) DO UPDATE SET "
            "through = excluded.through, epsilon = excluded.epsilon, delta = excluded.delta, renyi = excluded.renyi",
            (name, rule.excess, through, str(totals.epsilon), str(totals.delta), str(totals.renyi)),
        )
    return Account(analyst, rule, totals)


def queries_left(accounts: Sequence[Account], cost: Cost) -> int:
    return min(composition.queries_left(account.rule, account.totals, cost) for account in accounts)


def balance(accounts: Sequence[Account], cost: Cost) -> Balance:
    """The first account's figures, with the number of queries that all the accounts allow."""
    first = accounts[0]
    return Balance(
        analyst="(all analysts)" if first.analyst is None else first.analyst,
        epsilon_total=float(first.rule.epsilon),
        epsilon_spent=float(composition.epsilon_spent(first.rule, first.totals)),
        epsilon_left=float(_epsilon_left(first)),
        delta_total=float(first.rule.delta),
        delta_spent=float(first.totals.delta),
        queries_left=min(queries_left(accounts, cost), _BIGINT_MAX),
    )


def _epsilon_left(account: Account) -> Fraction:
    return max(account.rule.epsilon - composition.epsilon_spent(account.rule, account.totals), Fraction(0))


def refusal(accounts: Sequence[Account], cost: Cost) -> str:
    """What ran out, and the dearest query that every account would still admit."""
    epsilons = [composition.largest_epsilon(account.rule, account.totals) for account in accounts]
    deltas = [composition.delta_left(account.rule, account.totals) for account in accounts]
    sentences = []
    for account, spare in zip(accounts, deltas, strict=True):
        owner = (
            "the cap that all analysts share" if account.analyst is None else f"{account.analyst}'s budget"
        )
        if cost.delta > spare:
            sentences.append(_delta_shortage(owner, account, cost))
        if spare >= 0 and not queries_left([account], Cost(cost.epsilon)):
            sentences.append(
                f"This query costs epsilon {float(cost.epsilon):g}, and {owner} has "
                f"{_floor(_epsilon_left(account))} of {float(account.rule.epsilon):g} left."
            )
    if min(epsilons) == 0 or min(deltas) < 0:
        sentences.append("No new query fits until the steward raises it; answers already paid for stay free.")
        return " ".join(sentences)
    if not queries_left(accounts, Cost(cost.epsilon)):
        sentences.append(f"The most that still fits is SET epsilon = {_floor(min(epsilons))}.")
    if cost.delta > min(deltas):
        if min(deltas):
            sentences.append(f"The most that still fits is SET delta = {_floor(min(deltas))}.")
        sentences.append(
            "Queries that need no delta still run, such as those grouped by columns with declared values. "
            "The steward can raise `delta` in that budget."
        )
    return " ".join(sentences)


def _delta_shortage(owner: str, account: Account, cost: Cost) -> str:
    spare, usable = composition.delta_left(account.rule, account.totals), account.rule.delta / 2
    if spare < 0:
        return (
            f"Earlier queries used delta {float(account.totals.delta):g}, "
            f"and {owner} now allows only {float(usable):g}."
        )
    share = f" (queries may use half of its delta of {float(account.rule.delta):g})" if usable else ""
    return f"This query needs delta {float(cost.delta):g}, and {owner} has {_floor(spare)} left{share}."


def _floor(number: Fraction) -> str:
    """Six digits, rounded down, so that an analyst who types the figure back is admitted."""
    return f"{float(Context(prec=6, rounding=ROUND_FLOOR).divide(number.numerator, number.denominator)):g}"
