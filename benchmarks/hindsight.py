"""The best fixed bounds, found by simulation on the true data: the yardstick, and the peers' settings."""

import itertools

import numpy as np

QRLEW_GAUSSIAN = 5.3
"""Qrlew's sigma for an L2 sensitivity of 1 at (1, 1e-6)."""


class Contributions:
    """A case's rows, and the totals of each person in each group."""

    def __init__(self, connection, case):
        rows = connection.execute(case.flat()).fetchnumpy()
        person, group = (np.unique(rows[name], return_inverse=True)[1] for name in ("person", "k"))
        self.x, self.groups = np.asarray(rows["x"]), group.max() + 1
        pairs, self.pair = np.unique(person * self.groups + group, return_inverse=True)
        self.person, self.group = np.divmod(pairs, self.groups)
        self.values = {
            "count": np.bincount(self.pair),
            "sum": self.sums(np.inf),
            "people": np.ones(len(pairs)),
        }
        self.kinds = [kind for kind in case.figures if kind in self.values]

    def sums(self, cap):
        return np.bincount(self.pair, np.minimum(self.x, cap))

    def norms(self, values, power=1):
        return np.bincount(self.person, values.astype(float) ** power) ** (1 / power)

    def shrink(self, norms, bound):
        return (bound / np.maximum(norms, bound))[self.person]

    def error(self, kind, kept, scale, noise):
        """The median relative error, in percent. The query's count and sum share the budget evenly."""
        truth = np.bincount(self.group, self.values[kind])
        draws = noise[: len(noise) // self.groups * self.groups].reshape(-1, self.groups)
        noisy = np.bincount(self.group, kept) + len(self.kinds) * scale * draws
        return 100 * float(np.median(np.abs(noisy / truth - 1)))

    def best_norm(self, kind, power, scale, noise):
        """The least error when each person's vector is scaled down to a norm, and that norm."""
        values = self.values[kind]
        norms = self.norms(values, power)
        bounds = np.geomspace(np.median(norms), norms.max(), 80)
        return min((self.error(kind, values * self.shrink(norms, b), scale * b, noise), b) for b in bounds)


_random = np.random.default_rng(0)
_LAPLACE, _NORMAL = _random.laplace(size=40_000), _random.normal(size=40_000)


def best_l1_errors(data):
    return {kind: data.best_norm(kind, 1, 1, _LAPLACE)[0] for kind in data.kinds}


def _whole_numbers(top):
    return sorted({round(n) for n in np.geomspace(1, top, 60)})


def norm_settings(data):
    """Qrlew clips L2 norms at `rows` for a count, and at `rows` times `cap` for a sum."""
    best = {kind: data.best_norm(kind, 2, QRLEW_GAUSSIAN, _NORMAL)[1] for kind in {"count", *data.kinds}}
    rows = max(1, round(best["count"]))
    return {"rows": rows, "cap": best.get("sum", rows) / rows}


def sampling_settings(data):
    """SmartNoise and OpenDP keep a sample of `rows` rows a person, and clamp each value at `cap`."""
    counts = data.norms(data.values["count"])
    caps = np.quantile(data.x, 1 - np.geomspace(0.1, 1e-5, 17)) if "sum" in data.kinds else [1]
    sums = {float(cap): data.sums(cap) for cap in caps}

    def loss(rows, cap):
        share = data.shrink(counts, rows)
        kept = {
            "count": (data.values["count"] * share, rows),
            "sum": (sums[cap] * share, rows * cap),
            "people": (1 - (1 - share) ** data.values["count"], rows),
        }
        return np.prod([data.error(kind, *kept[kind], _LAPLACE) for kind in data.kinds])

    rows, cap = min(itertools.product(_whole_numbers(counts.max()), sums), key=lambda pair: loss(*pair))
    return {"rows": rows, "cap": cap}
