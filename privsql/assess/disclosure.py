"""Attacks that learn a person's sensitive or hidden value without finding their row."""

from collections.abc import Iterator

import numpy as np

from privsql.assess.learn import Exam
from privsql.assess.report import Cell, Figure, Listing, Section
from privsql.assess.trial import Trial
from privsql.views.diversity import Tally, distribution, tally, variety
from privsql.views.encode import numbered
from privsql.views.entry import diversity
from privsql.views.groups import Array

_NOTHING_SENSITIVE = "No column is marked sensitive."
_FEW = 0.05
"""A weakness that falls short of certainty is reported above this share of the rows."""
_ERRORS = 20
"""A prediction counts only where guessing blindly would get at least this many tested rows wrong."""


def homogeneity(trial: Trial) -> Section:
    key, title = "homogeneity", "Homogeneity"
    if not trial.sensitive:
        return Section(key, title, _NOTHING_SENSITIVE)
    shares = trial.crowds[1]
    single, skewed = np.zeros((2, len(shares)), bool)
    for counted, values in _tallies(trial):
        known = counted.known()
        single |= variety(counted) == 1
        skewed |= known.total((known.shares() >= 0.9) & (distribution(values)[known.values + 1] < 0.5)) > 0
    certain, likely = float(shares[single].sum()), float(shares[skewed].sum())
    warning = None
    if certain:
        warning = f"For {Figure('', certain)} of the rows, the class gives a sensitive value away. Set `l: 2` or more."
    elif likely > _FEW:
        warning = f"For {likely:.1%} of the rows, the class makes an unusual value nine in ten. Set `t`."
    return Section(
        key,
        title,
        "If everyone in a class has the same sensitive value, knowing the class is enough.",
        {
            "single": Figure("Rows in classes with one value", certain),
            "skewed": Figure("With 90% of a minority value", likely),
        },
        warning,
    )


def background(trial: Trial) -> Section:
    key, title = "background", "Background knowledge"
    tallies = [counted for counted, values in _tallies(trial) if values.max() >= 2]
    if not tallies:
        few = "No sensitive column has over two values, so whoever can rule one out needs no view."
        return Section(key, title, few if trial.sensitive else _NOTHING_SENSITIVE)
    shares = trial.crowds[1]
    varieties = np.array([variety(counted) for counted in tallies])
    one, two = (float(shares[((varieties > 0) & (varieties <= n + 1)).any(axis=0)].sum()) for n in (1, 2))
    return Section(
        key,
        title,
        "Someone knows which values a person does not have, and rules them out of the person's class.",
        {"one": Figure("Rows exposed by one fact", one), "two": Figure("By two facts", two)},
        f"For {one:.1%} of the rows, ruling out one value leaves the true one. Set `l: 3` or more."
        if one > _FEW
        else None,
    )


def minimality(trial: Trial) -> Section:
    key, title = "minimality", "Minimality"
    if diversity(trial.entry) == 1 and trial.entry.t is None:
        return Section(
            key, title, "Neither l nor t is set, so no label is wide because of a sensitive value's rarity."
        )
    alike, classes = trial.alike, trial.classes
    group_of = alike.numbers()[trial.origin]
    first, last = (classes.reduce(merge, group_of) for merge in (np.minimum, np.maximum))
    large = trial.people(alike) >= trial.k
    suspect = large.copy()
    suspect[first[first == last]] = False
    uniform = np.zeros(len(large), bool)
    for name in trial.sensitive:
        values = numbered(trial.before(name))[alike.members]
        uniform |= variety(tally(alike.owners, values, len(large))) == 1
    exposed = float(np.average(suspect & uniform, weights=alike.sizes))
    right, anyway = (
        float(alike.sizes[some & uniform].sum() / max(alike.sizes[some].sum(), 1))
        for some in (suspect, large)
    )
    return Section(
        key,
        title,
        "Someone who knows everyone's quasi-identifiers sees that k people who look alike were generalized all "
        "the same, and guesses that they share a sensitive value.",
        {
            "exposed": Figure("Rows rightly suspected", exposed),
            "right": Figure("The guess is right", right),
            "anyway": Figure("Without the view", anyway),
        },
        f"For {Figure('', exposed)} of the rows, a needlessly wide label shows that they share a value. Their "
        "classes' own values mostly show it too, whatever the method. Set `t`, which limits both."
        if right > max(0.5, anyway + _FEW)
        else None,
    )


def prediction(trial: Trial) -> Section:
    key, title = "prediction", "Prediction of hidden and sensitive columns"
    targets = [*trial.sensitive, *trial.hidden]
    if not targets:
        return Section(key, title, "No column is hidden or sensitive.")
    exam = Exam(trial)
    released = {name: exam.released(name) for name in trial.schema}
    found: list[tuple[float, list[Cell]]] = []
    given_away = []
    for name in targets:
        target, others = exam.target(name), {n: feature for n, feature in released.items() if n != name}
        blind = exam.accuracy([], target)
        scores = {other: exam.accuracy([feature], target) for other, feature in others.items()}
        best = max(scores, key=scores.__getitem__)
        if (together := exam.accuracy(list(others.values()), target)) > scores[best] + 0.01:
            best, scores["all together"] = "all together", together
        gain = max(scores[best] - blind, 0) / (1 - blind) if (1 - blind) * exam.tested >= _ERRORS else 0.0
        found.append(
            (gain, [name, "hidden" if name in trial.hidden else "sensitive", best, scores[best], blind])
        )
        if gain > 0.5:
            given_away.append(f"{name} (from {best})")
    found.sort(key=lambda line: -line[0])
    return Section(
        key,
        title,
        "Someone with similar data learns to predict a column from the released ones.",
        {"gain": Figure("Most errors of a blind guess avoided", found[0][0])},
        f"The view largely gives away {', '.join(given_away)}. Hide the predictor, or accept that."
        if given_away
        else None,
        Listing(
            {
                "Column": "text",
                "Kind": "text",
                "Best predictor": "text",
                "Right": "share",
                "Blind guess": "share",
            },
            [row for _, row in found],
        ),
    )


def _tallies(trial: Trial) -> Iterator[tuple[Tally, Array]]:
    """For each sensitive column: its values in each crowd, and in the whole copy."""
    crowds, _ = trial.crowds
    for name in trial.sensitive:
        values = numbered(trial.after(name))
        yield tally(crowds.owners, values[crowds.members], len(crowds.sizes)), values
