"""Which columns to look at first: those that tell most about another, and those that analysts ask for most."""

import math
import re
from collections import Counter
from contextlib import closing

import numpy as np

from privsql.assess.report import Cell, Figure, Listing, Section
from privsql.assess.sample import Sample
from privsql.budget import Ledger
from privsql.views.encode import categories
from privsql.views.entry import label_column
from privsql.views.groups import Array

_VALUES = 16


def ranking(sample: Sample) -> Section:
    coded = {n: categories(c, _VALUES, ordered=n in sample.ordered) for n, c in sample.columns.items()}
    label, uses = label_column(sample.policy.tables[sample.table]), _uses(sample)
    targets, gains = [label] if label else list(coded), {}
    for name in (name for name in coded if name != label):
        ratios = [(gain_ratio(coded[name], coded[other]), other) for other in targets if other != name]
        gains[name] = max(ratios, default=(0.0, ""))
    most_gain = max(gain for gain, _ in gains.values()) or 1
    most_used = max(uses[name] for name in gains) or 1
    scores = {name: (gain / most_gain + uses[name] / most_used) / 2 for name, (gain, _) in gains.items()}
    ranked = sorted(scores, key=lambda name: -scores[name])
    rows: list[list[Cell]] = [[name, *gains[name], uses[name], scores[name]] for name in ranked]
    return Section(
        "ranking",
        "Columns that most need protection",
        f"The gain ratio is the share of a column's own information that tells of {label or 'another column'}. "
        "The score is its mean with the queries in the audit log, each as a share of the highest. It is a hint: "
        "a column can be sensitive, and neither telling nor popular.",
        {"first": Figure("Look first at", ", ".join(ranked[: math.ceil(len(ranked) / 3)]), "text")},
        listing=Listing(
            {
                "Column": "text",
                "Gain ratio": "share",
                "Tells of": "text",
                "Queries": "number",
                "Score": "share",
            },
            rows,
        ),
    )


def gain_ratio(column: Array, target: Array) -> float:
    own = _entropy(column)
    joint = _entropy(column * (int(target.max(initial=0)) + 1) + target)
    return max(own + _entropy(target) - joint, 0) / own if own > 0 else 0.0


def _entropy(codes: Array) -> float:
    shares = np.unique(codes, return_counts=True)[1] / len(codes)
    return float(-(shares * np.log2(shares)).sum())


def _uses(sample: Sample) -> Counter[str]:
    """By the names in a query's text, since a refused one may not parse."""

    def names(text: str, name: str) -> bool:
        return bool(
            re.search(rf"(?<!\w){re.escape(name)}(_(min|max|is_null|reconstructed))?(?!\w)", text, re.I)
        )

    with closing(Ledger(sample.policy)) as ledger:
        texts = Counter(entry.sql for entry in ledger.log() if entry.sql)
    uses: Counter[str] = Counter()
    for text, count in texts.items():
        if names(text, sample.table):
            uses.update({name: count for name in sample.columns if names(text, name)})
    return uses
