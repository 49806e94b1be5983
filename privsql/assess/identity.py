"""Attacks that try to find a person's row."""

import json

import numpy as np

from privsql.assess.report import Figure, Section
from privsql.assess.trial import Trial
from privsql.views.anonymize import equal_rows
from privsql.views.entry import family, range_columns

_CHANCE = 0.2
"""A higher chance of picking the right person is a weakness."""
_DEVIATIONS = 6
"""An order this many standard deviations from random is no accident."""
_COMPANY = 2000
"""The most rows of a class that are tried against an earlier copy."""


def reidentification(trial: Trial) -> Section:
    people = np.maximum(trial.class_people, trial.k if trial.entry.method == "ring" else 1)
    raw, highest = trial.people(trial.alike), float(1 / people.min())
    return Section(
        "reidentification",
        "Re-identification",
        "Someone knows a person's quasi-identifiers and their class, and picks one of its people at random.",
        {
            "highest": Figure("Highest chance", highest),
            "mean": Figure("Mean chance", float(np.average(1 / people, weights=trial.classes.sizes))),
            "uniques": Figure("Unique rows", float(np.average(people == 1, weights=trial.classes.sizes))),
            "uniques_before": Figure(
                "Unique in the source", float(np.average(raw == 1, weights=trial.alike.sizes))
            ),
        },
        f"Some people can be picked out with a chance of {highest:.0%}. Raise k to 5 or more."
        if highest > _CHANCE
        else None,
    )


def linkage(trial: Trial) -> Section:
    targets, fit = trial.fits
    chances = 1 / np.maximum(fit @ trial.class_people, 1)
    raw = (1 / trial.people(trial.alike))[trial.alike.numbers()]
    exposed = float((chances > _CHANCE).mean())
    return Section(
        "linkage",
        "Linkage",
        f"An outside list with the true quasi-identifiers of {len(targets):,} random rows is joined to the view, "
        "and one of each row's matches is picked.",
        {
            "mean": Figure("Right picks", float(chances.mean())),
            "before": Figure("Right picks in the source", float(raw[trial.origin[targets]].mean())),
            "exposed": Figure("Rows with under 5 matches", exposed),
        },
        f"{exposed:.1%} of the rows match fewer than 5 people. Raise k." if exposed else None,
    )


def row_order(trial: Trial) -> Section:
    count, classes = len(trial.origin), trial.classes
    correlation = float(np.corrcoef(np.arange(count), np.argsort(np.argsort(trial.origin)))[0, 1])
    numbers = trial.classes.numbers()
    together = int(np.count_nonzero(numbers[1:] == numbers[:-1]))
    expected = float((classes.sizes * (classes.sizes - 1.0)).sum() / count)
    deviations = max(abs(correlation) * (count - 1) ** 0.5, (together - expected) / (expected + 4) ** 0.5)
    return Section(
        "row_order",
        "Row order",
        "A row's position is compared with its position in the source, and its class with its neighbour's.",
        {
            "correlation": Figure("Correlation with the source", abs(correlation), "number"),
            "neighbours": Figure("Neighbours in one class", together / (count - 1)),
            "expected": Figure("By chance", expected / (count - 1)),
        },
        "The order is not random, so rows can be matched by position. Do not publish; please report this."
        if deviations > _DEVIATIONS
        else None,
    )


def intersection(trial: Trial) -> Section:
    key, title = "intersection", "Intersection with an earlier copy"
    if trial.earlier is None:
        return Section(key, title, "No copy is published yet, so there is none to intersect with.")
    copy, rows = trial.earlier
    types = json.loads(copy.types)
    # The policy may have changed since, so only what both copies generalize alike is compared.
    common = {
        name: type_
        for name, type_ in trial.quasi.items()
        if family(types.get(name, "")) == "text" == family(type_)
        or types.get(range_columns(name)[0] if family(type_) == "ordered" else name) == type_
    }
    if not common:
        return Section(key, title, "The published copy shares no quasi-identifier with this one.")
    earlier = equal_rows(
        rows.select([end for name in common for end in (name, *range_columns(name)) if end in types])
    )
    count, numbers = len(earlier.sizes), trial.classes.numbers()
    covers = trial.covers(rows.take(earlier.members[earlier.starts]), common)
    left = []
    for target, fitting in zip(*(part[:300] for part in trial.fits), strict=True):
        classes = np.flatnonzero(fitting) if trial.entry.method == "ring" else numbers[[target]]
        own = np.flatnonzero(covers(np.arange(count), np.full(count, trial.origin[target])))
        company = trial.origin[np.append(target, trial.classes.take(classes).members[:_COMPANY])]
        stays = covers(np.repeat(own, len(company)), np.tile(company, len(own))).reshape(-1, len(company))
        if len(own):  # otherwise the row is new, or was suppressed
            left.append(len(np.unique(trial.persons[company[stays.any(axis=0)]])))
    if not left:
        return Section(key, title, "None of the rows tried is in the published copy.")
    k = min(copy.k, trial.k)
    below = float(np.mean(np.array(left) < k))
    return Section(
        key,
        title,
        f"Someone saved the published copy and is given this one. For {len(left):,} random rows: how many "
        "people fit their labels in both?",
        {
            "below_k": Figure(f"Rows left with under {k} people", below),
            "alone": Figure("Rows left alone", left.count(1) / len(left)),
        },
        f"If the published copy is replaced, {below:.0%} of the rows hide among fewer than {k} people. Keep it, "
        "or add a higher k, which nests. This says nothing against the published copy alone."
        if below
        else None,
    )
