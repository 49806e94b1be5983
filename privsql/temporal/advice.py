"""What one head count a period can cost, for the steward."""

from collections.abc import Iterator
from fractions import Fraction

from privsql.budget.leakage import Chain
from privsql.budget.periods import CELLS_MOVED, Series, cap_of
from privsql.policy import Policy
from privsql.policy.model import MIN_EPSILON
from privsql.policy.time import Time, days

_LAPLACE_MARGIN = 3
"""ln(20), about: 95% of the noise on a count is within this over epsilon."""


def query_epsilon(spend: float) -> Fraction:
    """The epsilon of a query that takes this much from a period, rounded down to a figure that one can type."""
    epsilon = Fraction(int(spend / CELLS_MOVED * 10**4), 10**4)
    return epsilon if epsilon >= MIN_EPSILON else Fraction(0)


def for_ever(time: Time, cap: Fraction) -> Fraction:
    return query_epsilon(Chain.of(time).for_ever(float(cap)))


def recommended(policy: Policy, table: str) -> Fraction:
    """For ever if the series has no end and the chain allows it, and otherwise for all the table's periods."""
    time, cap, span = _setting(policy, table)
    endless = Fraction(0) if time.end else for_ever(time, cap)
    return endless or query_epsilon(Chain.of(time).evenly(float(cap), len(span)))


def first_refused(policy: Policy, table: str, epsilon: Fraction) -> int | None:
    """The period in which a count each period, from the table's first, stops fitting."""
    time, cap, span = _setting(policy, table)
    lasts = Chain.of(time).lasts(float(CELLS_MOVED * epsilon), float(cap), len(span))
    return span[lasts] if lasts < len(span) else None


def planned(policy: Policy, table: str, epsilon: Fraction | None) -> tuple[Series, str]:
    """The series of a count each period, up to the first that would be refused, and a title for it."""
    time, cap, span = _setting(policy, table)
    epsilon = epsilon or recommended(policy, table) or MIN_EPSILON
    refused = first_refused(policy, table, epsilon)
    counted = span if refused is None else range(span.start, refused + 1)
    title = f"Leakage of {table} with one count a {time.period} at epsilon {float(epsilon):g}"
    return Series(table, time, None, cap, {}).after(counted, epsilon), title


def advice(policy: Policy, table: str, tried: Fraction | None) -> Iterator[str]:
    time, cap, span = _setting(policy, table)
    whole = f"the {len(span):,} {time.period}(s) from {time.label(span[0])} to {time.label(span[-1])}"
    if tried:
        refused = first_refused(policy, table, tried)
        outcome = f"fits {whole}" if refused is None else f"is refused in {time.label(refused)}"
        yield f"From {time.label(span[0])} on, one count a {time.period} at epsilon {float(tried):g} {outcome}."
    if not (best := recommended(policy, table)):
        yield f"Even epsilon {float(MIN_EPSILON)} does not last for {whole}. Raise `leakage`, or set an earlier `end`."
    else:
        lasting = "for ever" if not time.end and for_ever(time, cap) else f"for {whole}"
        yield (
            f"Recommended: SET epsilon = {float(best):g}, for one count a {time.period} {lasting}. "
            f"Each count is then within about {_LAPLACE_MARGIN / float(best):,.0f} of the truth."
        )
    first, middle, last = map(query_epsilon, Chain.of(time).with_end(float(cap)))
    if time.end and middle and len(span) > 2:
        yield (
            f"Or reach the cap in every {time.period}: {float(first):g} in {time.label(span[0])}, "
            f"{float(last):g} in {time.label(span[-1])} and {float(middle):g} in between."
        )
    if time.backward is None or time.forward is None:
        yield (
            "Without both `backward` and `forward`, people are taken never to change state, so leakage adds up. "
            "--estimate FILE gives the matrices."
        )
    yield (
        f"A person who is there for all of {whole} is hidden as a whole only by epsilon "
        f"{float((tried or best or MIN_EPSILON) * len(span)):g}, on top of the ordinary budget."
    )


def _setting(policy: Policy, table: str) -> tuple[Time, Fraction, range]:
    """The table's `time`, the cap on one analyst, and the periods of its series."""
    entry = policy.tables[table]
    assert entry.time
    time, (first, last) = entry.time, days(entry)
    shared = cap_of(policy, time, None)
    cap = min(time.leakage, shared) if shared else time.leakage
    return time, cap, range(time.number(first), time.number(time.end or last) + 1)
