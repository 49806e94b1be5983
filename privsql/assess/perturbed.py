"""What a perturbed table risks and is good for, on a trial copy whose rows stay beside the true ones."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from privsql.assess.report import Cell, Figure, Listing, Plot, Section
from privsql.assess.trial import check_role
from privsql.engines.opening import open_engine
from privsql.engines.protocol import Schema
from privsql.perturb.coding import encode
from privsql.perturb.design import STEPS, Choice, Design, design, null_flag, reconstructed, served_types
from privsql.perturb.draw import Codes, draw
from privsql.perturb.noise import Floats, moments
from privsql.perturb.reconstruct import reconstruct
from privsql.policy.model import Policy
from privsql.views import Progress, view_schema
from privsql.views.entry import epsilon_by_role, epsilon_of
from privsql.views.perturb import source_rows

_PRIOR = 0.05
_NEARLY_SURE = 0.9
_USELESS = 0.1
_BINS = 8


@dataclass(frozen=True)
class Draw:
    policy: Policy
    table: str
    epsilon: float
    schema: Schema
    """The source's columns that the view shows."""
    rows: pa.Table
    design: Design
    truth: Codes
    progress: Progress

    @cached_property
    def noisy(self) -> Codes:
        """A copy that is made from a finer one has the same distribution, so this is drawn directly."""
        return draw(self.truth, self.design)


def make_draw(
    policy: Policy, table: str, role: str | None, frames: Mapping[str, object], progress: Progress
) -> Draw:
    """Of the role's copy or, with none, of the finest."""
    check_role(policy, role)
    entry = policy.tables[table]
    epsilon = max(epsilon_by_role(entry).values()) if role is None else epsilon_of(entry, role)
    with closing(open_engine(policy, frames)) as engine:
        view_schema(policy, engine, table)  # refuses what `publish` would
        schema, rows = engine.schema(table), source_rows(policy, engine, table)
    if not rows.num_rows:
        raise policy.error(("tables", table), "there are no rows to assess. Add data.")
    plan = design(entry, epsilon)
    return Draw(
        policy, table, epsilon, schema, rows, plan, encode(policy, table, plan, schema, rows), progress
    )


def guarantee(trial: Draw) -> Section:
    after = _PRIOR / (_PRIOR + (1 - _PRIOR) * math.exp(-trial.epsilon))
    return Section(
        "guarantee",
        "The guarantee",
        "Whatever else an attacker knows, a person's row changes the odds of any claim about their values by at "
        "most exp(epsilon). The number of rows is exact, and being in the table is not hidden.",
        {
            "epsilon": Figure("Epsilon", trial.epsilon, "number"),
            "belief": Figure(f"A belief of {_PRIOR:.0%} can rise to", after),
        },
        "One row can make an attacker nearly sure of something unlikely. Lower `epsilon`."
        if after > _NEARLY_SURE
        else None,
    )


def guessing(trial: Draw) -> Section:
    rows: list[list[Cell]] = []
    for name in trial.schema:
        true, seen = (_binned(trial, name, codes[name]) for codes in (trial.truth, trial.noisy))
        pairs, counts = np.unique(np.column_stack([seen, true]), axis=0, return_counts=True)
        best = np.maximum.reduceat(counts, np.unique(pairs[:, 0], return_index=True)[1])
        rows.append([name, float(np.bincount(true).max() / len(true)), float(best.sum() / len(true))])
    return Section(
        "guessing",
        "Guessing a person's value",
        f"How often the best guess is right, of a category or of a number's bin among {_BINS}.",
        listing=Listing({"Column": "text", "Blind": "share", "From its noisy value": "share"}, rows),
    )


def accuracy(trial: Draw) -> Section:
    margins = _margins(trial.design, trial.rows.num_rows)
    vague = [name for name in trial.schema if margins[name] > _USELESS]
    return Section(
        "accuracy",
        "Margins of estimates",
        "Over the whole table: the widest 95% margin of a value's share of the rows, or that of a mean as a "
        "share of its bounds' width. Each further column in a filter or a group widens it.",
        warning=f"Estimates of {', '.join(vague)} are too vague to use. Show fewer columns or values, or raise "
        "their `weight` or `epsilon`."
        if vague
        else None,
        listing=Listing({"Column": "text", "Margin": "share"}, [[n, margins[n]] for n in trial.schema]),
    )


def distributions(trial: Draw) -> Section:
    plots, shifts = [], []
    for name in trial.schema:
        labels, true, raw, estimated = _shares(trial, name)
        shifts.append([float(np.abs(shares - true).sum() / 2) for shares in (raw, estimated)])
        shown = np.sort(np.argsort(-true)[: _BINS + 1])
        series = {"source": true[shown].tolist(), "estimate": estimated[shown].clip(0).tolist()}
        plots.append(Plot("bars", name, [labels[at] for at in shown], series))
    as_it_is, debiased = np.mean(shifts, axis=0).tolist()
    return Section(
        "distributions",
        "Distributions, true and estimated",
        "The shift is the share of rows that would have to move to give the true distribution.",
        {
            "raw": Figure("Mean shift of the noisy rows", as_it_is),
            "mean": Figure("Of the estimates", debiased),
        },
        plots=plots,
    )


def curve(trial: Draw) -> Section:
    entry, points = trial.policy.tables[trial.table], {}
    for epsilon in sorted({1, 2, 4, 8, trial.epsilon}):
        margins = _margins(design(entry, epsilon), trial.rows.num_rows)
        points[f"{epsilon:g}"] = max(margins[name] for name in trial.schema)
    return Section(
        "curves",
        "The price of epsilon",
        "The widest of those margins at other values of epsilon.",
        plots=[Plot("line", "Margin against epsilon", list(points), {"margin": list(points.values())})],
    )


def _margins(plan: Design, count: int) -> dict[str, float]:
    variances = {name: moments(number)[0] for name, number in plan.numbers.items()}
    for choice in plan.choices:
        for name in choice.values:
            chance = _by_chance(choice, name)
            variances[name] = max(p * (1 - p) for p in (chance, chance + choice.kept)) / choice.kept**2
    return {name: 1.96 * math.sqrt(max(variance, 0) / count) for name, variance in variances.items()}


def _by_chance(choice: Choice, name: str) -> float:
    return (1 - choice.kept) / len(choice.values[name])


def _binned(trial: Draw, name: str, codes: np.ndarray) -> np.ndarray:
    return (codes * _BINS // STEPS).clip(0, _BINS - 1) if name in trial.design.numbers else codes


def _shares(trial: Draw, name: str) -> tuple[list[str], Floats, Floats, Floats]:
    """The policy's own values or ranges, and their shares: true, among the noisy rows, and estimated."""
    true, seen = (_binned(trial, name, codes[name]) for codes in (trial.truth, trial.noisy))
    if number := trial.design.numbers.get(name):
        edges = number.low + np.linspace(0, number.width, _BINS + 1)
        labels = [*(f"{low:g} to {high:g}" for low, high in pairwise(edges)), "NULL"]
        whole = (
            served_types(name, trial.policy.tables[trial.table].columns[name])[reconstructed(name)]
            != "DOUBLE"
        )
        found = (reconstruct(trial.design, name, trial.noisy, whole=whole) - number.low) / number.width
        steps = np.rint(np.nan_to_num(found) * STEPS).astype(np.int64)
        columns = [
            np.where(trial.truth.get(null_flag(name), 0), _BINS, true),
            np.where(trial.noisy.get(null_flag(name), 0), _BINS, seen),
            np.where(np.isnan(found), _BINS, _binned(trial, name, steps)),
        ]
        shares = [np.bincount(column, minlength=_BINS + 1) / len(true) for column in columns]
        return labels, shares[0], shares[1], shares[2]
    choice = next(choice for choice in trial.design.choices if name in choice.values)
    labels = ["NULL" if value is None else str(value) for value in choice.values[name]]
    before, after = (np.bincount(column, minlength=len(labels)) / len(true) for column in (true, seen))
    return labels, before, after, (after - _by_chance(choice, name)) / choice.kept
