"""The transforms alone, beside the safe methods: what each keeps, and what an attacker gets back."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from privsql.assess import recoveries
from privsql.assess.report import Cell, Listing, Plot, Section, Unit
from privsql.assess.sample import Sample
from privsql.assess.trial import with_entry
from privsql.perturb.design import STEPS, Design, design
from privsql.perturb.draw import Codes, draw
from privsql.perturb.noise import Floats
from privsql.perturb.transforms import TRANSFORMS, additive
from privsql.policy import Table
from privsql.views.anonymize import Stage, coarsen, equal_rows
from privsql.views.entry import epsilon_by_role, k_by_role

_LEAST_ROWS = 200
_COPIES = 8
_TARGETS = 300
_STRENGTHS = {"geometric": 0.25, "swap": 0.5}
"""The others add noise as wide as the data."""
_COLUMNS: dict[str, Unit] = {
    "Method": "text",
    **dict.fromkeys(("Means", "Correlations", "Distances"), "share"),
    **dict.fromkeys(("As is", "Known rows", "Known sample", "Filtering", "Averaging", "Limit"), "share"),
}
_TOO_SMALL = f"This needs {_LEAST_ROWS} rows, and two columns that vary."


@dataclass(frozen=True)
class Release:
    name: str
    copies: Sequence[Floats]
    """All that an attacker could collect, the finest first."""
    limit: float | None = None
    """The most that the guarantee lets any recovery get back."""


def comparison(sample: Sample) -> Section:
    key, title = "transforms", "Transforms alone, beside the safe methods"
    if (numbers := _matrix(sample)) is None:
        return Section(key, title, _TOO_SMALL)
    truth, others = np.array_split(numbers, 2)
    known = 4 * (truth.shape[1] + 1)
    rows: list[list[Cell]] = []
    for release in _releases(sample, truth):
        first = release.copies[0]
        guesses = (
            recoveries.as_released(truth, first),
            recoveries.known_rows(truth, first, known),
            recoveries.known_sample(others, first),
            recoveries.correlation_filter(truth, first),
            recoveries.copy_average(truth, release.copies),
        )
        got = [recoveries.recovered(truth[known:], guess[known:]) for guess in guesses]
        rows.append([release.name, *_kept(truth, first), *got, release.limit])
    return Section(
        key,
        title,
        f"On {len(truth):,} rows of {', '.join(sample.numbers)}. The first three figures are what a method "
        "keeps. The next five are the share of the variance that an attacker gets back: from the release as it "
        f"is, with {known} known rows, with a sample of other people, by filtering along correlations, and by "
        f"averaging up to {_COPIES} copies. Only a method with a limit guarantees anything. That of anonymize "
        "hides whose row it is, and not the values that k people share.",
        listing=Listing(_COLUMNS, rows),
    )


def levels(sample: Sample) -> Section:
    key, title = "levels", "Randomization level by number of columns"
    if (numbers := _matrix(sample)) is None:
        return Section(key, title, _TOO_SMALL)
    epsilon, rows, means = _epsilon(sample), list[list[Cell]](), []
    for count in range(1, numbers.shape[1] + 1):
        truth = numbers[:, :count]
        standard = truth / truth.std(axis=0)
        fixed = additive(standard, 0.5, np.random.default_rng())[:_TARGETS]
        found = (
            recoveries.randomization_levels(standard, fixed, 2),
            recoveries.randomization_levels(truth, _perturbed(truth[:_TARGETS], [epsilon])[0], 1),
        )
        rows.append([count, *(round(f) for one in found for f in (one.mean(), np.quantile(one, 0.05)))])
        means.append(float(found[0].mean() / len(truth)))
    names = ("Columns", "Fixed noise: mean", "Fixed noise: lowest 5%", "perturb: mean", "perturb: lowest 5%")
    labels = [str(row[0]) for row in rows]
    return Section(
        key,
        title,
        f"How many of {len(numbers):,} true rows fit a noisy row at least as well as its own. Fixed noise, of "
        "half a standard deviation, hides a row less with every column. perturb divides epsilon = "
        f"{epsilon:g} among the columns, so its noise grows with them.",
        listing=Listing(dict.fromkeys(names, "number"), rows),
        plots=[Plot("line", "Rows that fit as well, under fixed noise", labels, {"level": means})],
    )


def _matrix(sample: Sample) -> Floats | None:
    columns = list(sample.numbers.values())
    return np.column_stack(columns) if len(columns) > 1 and len(columns[0]) >= _LEAST_ROWS else None


def _epsilon(sample: Sample) -> float:
    entry = sample.policy.tables[sample.table]
    return max(epsilon_by_role(entry).values()) if entry.epsilon else 2.0


def _releases(sample: Sample, truth: Floats) -> Iterator[Release]:
    random, epsilon = np.random.default_rng(), _epsilon(sample)
    for name, method in {"additive": additive, **TRANSFORMS}.items():
        yield Release(name, [method(truth, _STRENGTHS.get(name, 1), random) for _ in range(_COPIES)])
    # Local differential privacy shrinks the chi-squared divergence by this factor, and so bounds any R squared.
    nested = _perturbed(truth, [epsilon * 0.95**step for step in range(_COPIES)])
    yield Release(f"perturb, epsilon = {epsilon:g}", nested, math.tanh(epsilon / 2) ** 2)
    yield _anonymized(sample, truth)


def _entry(truth: Floats, column: dict[str, object], **keys: object) -> Table:
    columns = {f"c{at}": column for at in range(truth.shape[1])}
    return Table.model_validate({"unit": "row", "columns": columns, **keys})


def _perturbed(truth: Floats, epsilons: Sequence[float]) -> list[Floats]:
    entry = _entry(truth, {"bounds": [0, 1], "nullable": False}, protection="perturb")
    codes: Codes = dict(zip(entry.columns, np.rint(truth.T * STEPS).astype(np.int64), strict=True))
    finer: Design | None = None
    copies = []
    for epsilon in epsilons:
        coarser = design(entry, epsilon)
        finer, codes = coarser, draw(codes, coarser, finer)
        copies.append(np.column_stack([codes[name] for name in entry.columns]) / STEPS)
    return copies


def _anonymized(sample: Sample, truth: Floats) -> Release:
    own = sample.policy.tables[sample.table]
    k = min(min(k_by_role(own).values()) if own.k else 10, len(truth) // 4)
    entry = _entry(truth, {"kind": "quasi"}, protection="anonymize", k=k, max_suppression=0)
    policy, schema = with_entry(sample.policy, sample.table, entry), dict.fromkeys(entry.columns, "DOUBLE")
    stage = Stage(pa.table(list(truth.T.copy()), list(schema)), None, len(truth))
    labels = []
    for size in (k, 2 * k, 4 * k):
        stage = coarsen(policy, sample.table, schema, stage, size)
        assert stage.origin is not None
        labels.append(stage.rows.take(np.argsort(stage.origin)))
    # Nothing tells a class's rows apart, so no guess beats their true mean.
    classes, best = equal_rows(labels[0]), np.empty_like(truth)
    sums = np.add.reduceat(truth[classes.members], classes.starts)
    best[classes.members] = (sums / classes.sizes[:, None])[classes.owners]
    copies = [np.column_stack([rows[name].to_numpy() for name in schema]) for rows in labels]
    return Release(f"anonymize, k = {k}", copies, recoveries.recovered(truth, best))


def _kept(truth: Floats, released: Floats) -> list[float]:
    """1 less the error of the means, in standard deviations; likewise of the correlations; and how well the
    distances between rows correlate with the true ones."""
    means = np.abs(released.mean(axis=0) - truth.mean(axis=0)) / (truth.std(axis=0) + 1e-12)
    pairs = np.triu_indices(truth.shape[1], 1)
    distances = [
        np.linalg.norm(rows - np.roll(rows, len(rows) // 2, axis=0), axis=1) for rows in (truth, released)
    ]
    with np.errstate(invalid="ignore", divide="ignore"):  # a column may not vary in these rows
        before, after = (
            np.nan_to_num(np.atleast_2d(np.corrcoef(rows.T))[pairs]) for rows in (truth, released)
        )
        alike = np.nan_to_num(np.corrcoef(distances)[0, 1])
    moved = np.abs(after - before).sum() / (np.abs(before).sum() + 1e-12)
    return [float(np.clip(share, 0, 1)) for share in (1 - means.mean(), 1 - moved, alike)]
