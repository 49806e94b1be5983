"""Each peer's best settings, and the hindsight errors. They are found once, at SF0.1, and stored."""

from benchmarks import hindsight
from benchmarks.cases import CASES
from benchmarks.datasets import dataset, plain
from benchmarks.workspace import load, save

MEDIAN = {"rows": 30, "cap": 600_000}
"""Found by trial, since the simulation covers counts and sums only."""


def _tune(case):
    if "median" in case.figures:
        return {"hindsight": {}, "Qrlew": MEDIAN, "SmartNoise": MEDIAN, "OpenDP": MEDIAN}
    with plain(dataset(case.data, "tuning", 0.1)[0]) as connection:
        data = hindsight.Contributions(connection, case)
    sampling = hindsight.sampling_settings(data)
    return {
        "hindsight": hindsight.best_l1_errors(data),
        "Qrlew": hindsight.norm_settings(data),
        "SmartNoise": sampling,
        "OpenDP": sampling,
    }


def tuned():
    if not load("tuning"):
        save("tuning", {name: _tune(case) for name, case in CASES.items()})
    return load("tuning")
