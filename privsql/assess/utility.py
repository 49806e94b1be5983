"""How much of the source's use is left in the copy."""

from itertools import pairwise

import numpy as np

from privsql.assess.bins import Bins, bin_column
from privsql.assess.learn import Exam
from privsql.assess.report import Cell, Figure, Listing, Plot, Section
from privsql.assess.trial import Trial
from privsql.views.entry import label_column
from privsql.views.groups import Array


def loss(trial: Trial) -> Section:
    sizes, suppressed, rows = trial.classes.sizes, trial.copy.suppressed_rows, len(trial.persons)
    discernibility = int((sizes.astype(float) ** 2).sum()) + suppressed * rows
    return Section(
        "loss",
        "Information loss",
        "Loss runs from 0% (the raw values) to 100% (nothing left of the quasi-identifiers). Discernibility adds "
        "up, for every row, the rows that it cannot be told from.",
        {
            "loss": Figure("Loss", trial.copy.loss),
            "suppressed": Figure("Suppressed rows", suppressed, "number"),
            "discernibility": Figure("Discernibility", discernibility, "number"),
        },
    )


def class_sizes(trial: Trial) -> Section:
    sizes, k = trial.classes.sizes, trial.k
    edges = [1, k, 2 * k, 5 * k, 20 * k]
    names = [*(f"{low:,} to {high - 1:,}" for low, high in pairwise(edges)), f"{edges[-1]:,} or more"]
    before, after = (
        (np.bincount(np.searchsorted(edges, own, "right") - 1, own, len(edges)) / own.sum()).tolist()
        for own in (trial.alike.sizes, sizes)
    )
    return Section(
        "class_sizes",
        "Class sizes",
        "A class is the rows that show the same quasi-identifiers. The nearer to k, the more detail is kept.",
        {
            "classes": Figure("Classes", len(sizes), "number"),
            "smallest": Figure("Smallest", int(sizes.min()), "number"),
            "largest": Figure("Largest", int(sizes.max()), "number"),
            "normalized": Figure("Mean size over k", float(sizes.mean() / k), "number"),
        },
        plots=[Plot("bars", "Rows by the size of their class", names, {"source": before, "view": after})],
    )


def classifier(trial: Trial) -> Section:
    key, title = "classifier", "A classifier's accuracy"
    if not (label := label_column(trial.entry)):
        return Section(key, title, "No column is marked sensitive, so there is none to predict.")
    exam = Exam(trial)
    target = exam.target(label)
    return Section(
        key,
        title,
        f"Naive Bayes learns {label} from the quasi-identifiers, and is tested on a third of the people.",
        {
            "view": Figure("From the view", exam.accuracy([exam.released(n) for n in trial.quasi], target)),
            "source": Figure("From the source", exam.accuracy([exam.raw(n) for n in trial.quasi], target)),
            "majority": Figure("Blind guess", exam.accuracy([], target)),
        },
    )


def filters(trial: Trial) -> Section:
    key, title = "filters", "Typical filters"
    found = [_commonest(name, bins) for name in trial.quasi if (bins := bin_column(trial, name)).names]
    found += [(f"{a[0]}, and {b[0]}", a[1] & b[1], a[2] & b[2]) for a, b in pairwise(found)][::2]
    rows: list[list[Cell]] = []
    scores = []
    for text, true, returned in found:
        if len(np.unique(trial.persons[true])) >= trial.k:
            both = np.count_nonzero(true[trial.origin] & returned)
            scores.append((float(both / max(returned.sum(), 1)), float(both / true.sum())))
            rows.append([text, *scores[-1]])
    if not rows:
        return Section(key, title, "No value is common enough to filter on.")
    precision, recall = np.mean(scores, axis=0).tolist()
    return Section(
        key,
        title,
        "Precision is the share of a filter's rows that truly match; recall, the share of true matches it finds.",
        {"precision": Figure("Mean precision", precision), "recall": Figure("Mean recall", recall)},
        listing=Listing({"Filter": "text", "Precision": "share", "Recall": "share"}, rows),
    )


def distributions(trial: Trial) -> Section:
    plots, moved = [], []
    for name in trial.schema:
        bins = bin_column(trial, name)
        before, after = (
            np.bincount(n, minlength=len(bins.names) + 1) / len(n) for n in (bins.before, bins.after)
        )
        names = bins.names + ["(other, or wider)"] * bool(before[-1] or after[-1])
        series = {"source": before[: len(names)].tolist(), "view": after[: len(names)].tolist()}
        plots.append(Plot("bars", name, names, series))
        moved.append(float(np.abs(before - after).sum() / 2))
    return Section(
        "distributions",
        "Distributions before and after",
        f"Each column's shares of rows. Only values and ranges that at least {trial.k} people have are named.",
        {"mean": Figure("Mean shift", float(np.mean(moved))), "largest": Figure("Largest shift", max(moved))},
        plots=plots,
    )


def _commonest(name: str, bins: Bins) -> tuple[str, Array, Array]:
    """A filter for the fullest bin, and the rows that pass it in the source and in the copy."""
    number = int(np.bincount(bins.before)[: len(bins.names)].argmax())
    return f"{name} is {bins.names[number]}", bins.before == number, bins.after == number
