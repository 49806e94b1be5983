"""What other settings would give: another k, fewer quasi-identifiers, another method."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from privsql.assess.disclosure import homogeneity
from privsql.assess.report import Cell, Figure, Listing, Plot, Section, Unit
from privsql.assess.trial import Trial
from privsql.assess.utility import classifier
from privsql.errors import PolicyError
from privsql.policy.anonymize import method_fault
from privsql.views.anonymize import Stage
from privsql.views.groups import dense
from privsql.views.methods import METHODS

_ROWS = 50_000
"""A larger table is sampled to about this many rows, since each setting takes a run of its own."""
_KS = (2, 5, 10, 25, 50, 100)
_POINTS = 8
_COLUMNS: dict[str, Unit] = {
    "Method": "text",
    "Loss": "share",
    "Suppressed": "number",
    "Accuracy": "share",
    "One-value classes": "share",
    "Seconds": "number",
    "Note": "text",
}
_CAVEATS = {"ring": "GROUP BY cannot confirm k", "kd_tree": "a mean says more than a range"}
_CLEARLY = 0.9
"""A change of method, or a caveat, must bring the loss below this share of the alternative's."""


def curves(whole: Trial) -> Section:
    trial, note = _sampled(whole)
    by_k, by_count, names = {}, {}, list(trial.quasi)
    for k in sorted({*_KS, trial.k}):
        with suppress(PolicyError):  # too few people for this k
            by_k[str(k)] = trial.redone(f"loss at k = {k}", k).copy.loss
    for count in np.unique(np.linspace(1, len(names), _POINTS).round().astype(int)).tolist():
        fewer = replace(
            trial, schema={n: type_ for n, type_ in trial.schema.items() if n not in names[count:]}
        )
        with suppress(PolicyError):  # a sample may lack the variety
            known = by_k.get(str(trial.k)) if count == len(names) else None
            by_count[str(count)] = known or fewer.redone(f"loss with {count} columns").copy.loss
    titles = {"Loss against k": by_k, "Loss against the number of quasi-identifiers": by_count}
    return Section(
        "curves",
        "The price of k and of each column",
        f"The same method at other values of k, and with only the first columns of {', '.join(names)}.{note}",
        plots=[Plot("line", title, list(p), {"loss": list(p.values())}) for title, p in titles.items() if p],
    )


def comparison(whole: Trial) -> Section:
    trial, note = _sampled(whole)
    rows: list[list[Cell]] = []
    losses: dict[str, float] = {}
    for name in METHODS:
        start, fault = (
            time.perf_counter(),
            method_fault(trial.entry.model_copy(update={"method": name}), bool(trial.sensitive)),
        )
        try:
            other = None if fault else trial.redone(name, method=name)
        except PolicyError as error:
            other, fault = None, str(error.__cause__ or error)
        if other is None:
            rows.append([name, None, None, None, None, None, str(fault).replace("`", "")])
            continue
        seconds, losses[name] = round(time.perf_counter() - start, 2), other.copy.loss
        accuracy, single = classifier(other).figures.get("view"), homogeneity(other).figures.get("single")
        figures = [figure.value if figure else None for figure in (accuracy, single)]
        rows.append(
            [name, other.copy.loss, other.copy.suppressed_rows, *figures, seconds, _CAVEATS.get(name)]
        )
    best = recommend(losses, trial.entry.method)
    ranked = sorted(losses, key=losses.__getitem__)
    return Section(
        "comparison",
        "Every method on this table",
        "All meet the same criteria. The one that loses least is recommended, but a change of method, or one "
        f"with a note, must save a tenth of the loss.{note}",
        {"recommended": Figure("Recommended", best, "text")},
        listing=Listing(_COLUMNS, sorted(rows, key=lambda row: losses.get(str(row[0]), 2))),
        plots=[Plot("bars", "Loss by method", ranked, {"loss": [losses[n] for n in ranked]})]
        if ranked
        else [],
    )


def recommend(losses: dict[str, float], current: str) -> str:
    def handicapped(name: str) -> tuple[float, bool]:
        return losses[name] / _CLEARLY ** ((name != current) + (name in _CAVEATS)), name != current

    return min(losses, key=handicapped, default=current)


def _sampled(trial: Trial) -> tuple[Trial, str]:
    """A trial whose source is of a workable size, and which is good only for `redone`."""
    count = len(trial.persons)
    if count <= _ROWS:
        return trial, ""
    people = max(trial.source.people * _ROWS // count, min(trial.source.people, 20 * trial.k))
    kept = np.flatnonzero(np.random.default_rng().permutation(trial.source.people)[trial.persons] < people)
    persons = None if trial.source.persons is None else dense(trial.persons[kept])
    note = f" These runs use a sample of {len(kept):,} rows; the whole table, being denser, loses less."
    return replace(trial, source=Stage(trial.source.rows.take(kept), persons, people)), note
