"""The sections of a report, in order. A new measure is a function from a trial to a section, listed here."""

from collections.abc import Callable

from privsql.assess import choices, disclosure, identity, utility
from privsql.assess.report import Report, Section
from privsql.assess.trial import Trial
from privsql.views.entry import diversity

Measure = Callable[[Trial], Section]

PARTS: dict[str, list[Measure]] = {
    "Risk": [
        identity.reidentification,
        identity.linkage,
        disclosure.homogeneity,
        disclosure.background,
        disclosure.minimality,
        identity.row_order,
        identity.intersection,
        disclosure.prediction,
    ],
    "Utility": [
        utility.loss,
        utility.classifier,
        utility.class_sizes,
        utility.filters,
        utility.distributions,
    ],
    "Choices": [choices.curves],
}
COMPARISONS: list[Measure] = [choices.comparison]
"""Added to the choices on request."""


def assess(trial: Trial, *, compare: bool = False) -> Report:
    parts = PARTS | {"Choices": PARTS["Choices"] + COMPARISONS * compare}

    def run(part: str, number: int) -> Section:
        trial.progress(f"{trial.table}, {part.lower()}", number / len(parts[part]))
        return parts[part][number](trial)

    sections = {part: [run(part, number) for number in range(len(parts[part]))] for part in parts}
    return Report(trial.table, _settings(trial), sections)


def _settings(trial: Trial) -> str:
    entry = trial.entry
    criteria = [f"k = {trial.k}"]
    if diversity(entry) > 1:
        criteria.append(f"{entry.diversity} l = {diversity(entry)}")
    if entry.diversity == "recursive":
        criteria.append(f"c = {float(entry.c):g}")
    if entry.t:
        criteria.append(f"t = {float(entry.t):g}")
    return (
        f"{len(trial.persons):,} rows of {trial.source.people:,} people; method {entry.method}, "
        f"{', '.join(criteria)}. Measured on a trial copy, which is not stored."
    )
