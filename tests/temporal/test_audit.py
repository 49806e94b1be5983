"""Runs head counts on tables that differ in one person's states, and looks for more than the guarantee allows."""

import datetime as dt

import numpy as np
import pyarrow as pa
from scipy.stats import beta, chisquare

from privsql.plan import head_counts, releases
from privsql.release import noise
from privsql.temporal import states
from tests.temporal.world import BY_MONTH, open_stays

FALSE_ALARM = 1e-9
MONTHS = [dt.date(2024 + n // 12, 1 + n % 12, 1) for n in range(15)]
CROWD = 40


def counts(folder, target, runs, epsilon=1):
    """Each run's counts by month and ward, less the crowd's. `target` gives one person's wards in each month."""
    rows = [(ward + str(n), month, ward) for month in MONTHS for ward in "ab" for n in range(CROWD)]
    rows += [("x", month.replace(day=1 + n % 28), w) for month in MONTHS for n, w in enumerate(target(month))]
    table = pa.table(list(zip(*rows, strict=True)), names=["id", "day", "ward"])
    folder.mkdir()
    with open_stays(folder, table, epsilon, leakage=1e9) as connection:
        connection.execute("SET reuse = off")
        found = np.zeros((runs, len(MONTHS), 2), int)
        for run in found:
            for month, ward, count in connection.execute(BY_MONTH):
                if month and ward:  # a cell that looks empty is left out, and counts as 0
                    run[MONTHS.index(month.date()), "ab".index(ward)] = count
    return found - CROWD


def loss_shown(folder, runs):
    """A lower bound on what a month's two counts reveal of one person's ward. Each month is a trial."""
    targets = (lambda _: "a" * 50, lambda _: "b")
    sides = [counts(folder / str(n), target, runs).reshape(-1, 2) for n, target in enumerate(targets)]
    trials, ratios = len(sides[0]), [1]
    for a, b in np.ndindex(7, 7):
        hits = [int(((side[:, 0] >= a - 3) & (side[:, 1] <= b - 3)).sum()) for side in sides]
        for often, seldom in (hits, hits[::-1]):
            at_least = beta.ppf(FALSE_ALARM, often, trials - often + 1) if often else 0
            ratios.append(at_least / beta.isf(FALSE_ALARM, seldom + 1, trials - seldom))
    return np.log(max(ratios))


def test_a_change_of_state_shows_no_more_than_twice_epsilon(tmp_path):
    # The lower limit is the control: a charge of epsilon alone would be too little.
    assert 1 < loss_shown(tmp_path, 140) <= 2


def test_catches_half_the_noise(tmp_path, monkeypatch):
    honest = noise.laplace
    monkeypatch.setattr(
        noise, "laplace", lambda _, sensitivity, epsilon: honest(noise.Purse(10, 0), sensitivity, 2 * epsilon)
    )
    assert loss_shown(tmp_path, 80) > 2


def test_every_period_has_its_own_full_noise(tmp_path):
    errors = counts(tmp_path / "crowd", lambda _: "", 60, 0.5)

    def fit(epsilon):
        q, sizes = np.exp(-epsilon), np.arange(8)
        beyond = np.where(sizes, 2 * q**sizes / (1 + q), 1)
        seen = np.bincount(np.minimum(abs(errors).ravel(), 7), minlength=8)
        return chisquare(seen, -np.diff(beyond, append=0) * errors.size).pvalue

    assert fit(0.5) > FALSE_ALARM > max(fit(0.5 * 0.7), fit(0.5 * 1.4))
    assert abs(np.corrcoef(errors[:, 1:].ravel(), errors[:, :-1].ravel())[0, 1]) < 0.16


def august_depends_on_other_months(folder):
    """With next to no noise, for a person who is always there and one who is there only then."""
    targets = (lambda _: "a", lambda month: "a" * (month == MONTHS[7]))
    always, once = (counts(folder / str(n), target, 1, 1000)[0, 7] for n, target in enumerate(targets))
    return list(always) != list(once)


def test_no_bound_links_periods(tmp_path):
    assert not august_depends_on_other_months(tmp_path)


def test_catches_a_bound_on_the_whole_person(tmp_path, monkeypatch):
    honest = releases.head_count

    def by_person(context, node, person, items, keys):
        count = honest(context, node, person, items, keys)
        count.items[0].set("this", head_counts.column(person))
        return count

    monkeypatch.setattr(releases, "head_count", by_person)
    assert august_depends_on_other_months(tmp_path)


def test_two_states_that_slipped_past_the_check_still_count_once(tmp_path, monkeypatch):
    monkeypatch.setattr(states, "state_faults", lambda *_: [])
    assert (counts(tmp_path / "torn", lambda _: "ab", 1, 1000).sum(axis=2) == 1).all()
