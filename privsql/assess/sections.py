"""The sections of a report, in order. A new measure is a function from a trial to a section, listed here."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from privsql.assess import choices, disclosure, identity, perturbed, ranking, utility, weak
from privsql.assess.report import Report, Section
from privsql.assess.sample import Sample, sample_of
from privsql.assess.trial import Trial
from privsql.engines.protocol import Schema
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
PERTURBED_PARTS: dict[str, list[Callable[[perturbed.Draw], Section]]] = {
    "Risk": [perturbed.guarantee, perturbed.guessing],
    "Utility": [perturbed.accuracy, perturbed.distributions],
    "Choices": [perturbed.curve],
}
SOURCE_COMPARISONS: list[Callable[[Sample], Section]] = [weak.comparison, weak.levels, ranking.ranking]
"""Likewise on request, for either kind of view."""

_Subject = TypeVar("_Subject", Trial, perturbed.Draw)


def assess(trial: Trial, *, compare: bool = False) -> Report:
    parts = PARTS | {"Choices": PARTS["Choices"] + COMPARISONS * compare}
    sections = _run(trial, parts)
    if compare:
        sections["Choices"] += _compare(trial, trial.schema, trial.source.rows)
    return Report(trial.table, _settings(trial), sections)


def assess_perturbed(draw: perturbed.Draw, *, compare: bool = False) -> Report:
    sections = _run(draw, PERTURBED_PARTS)
    if compare:
        sections["Choices"] += _compare(draw, draw.schema, draw.rows)
    settings = (
        f"{draw.rows.num_rows:,} rows, perturbed at epsilon = {draw.epsilon:g} each. "
        "Measured on a trial copy, which is not stored."
    )
    return Report(draw.table, settings, sections)


def _run(
    subject: _Subject, parts: Mapping[str, Sequence[Callable[[_Subject], Section]]]
) -> dict[str, list[Section]]:
    def run(part: str, number: int) -> Section:
        subject.progress(f"{subject.table}, {part.lower()}", number / len(parts[part]))
        return parts[part][number](subject)

    return {part: [run(part, number) for number in range(len(parts[part]))] for part in parts}


def _compare(subject: Trial | perturbed.Draw, schema: Schema, rows: pa.Table) -> list[Section]:
    subject.progress(f"{subject.table}, transforms", 0)
    sample = sample_of(subject.policy, subject.table, schema, rows)
    return [measure(sample) for measure in SOURCE_COMPARISONS]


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
