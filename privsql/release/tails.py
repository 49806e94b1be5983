"""What may lie past the last visible bin of a noisy histogram of sizes.

The share of people above a size x is modelled as exp(-slope * (x^bend - 1) / bend), with x = 1 at the start of the
last few bins. A bend of 0 is a power law, 1 an exponential tail and 2 a normal one; below 0 the tail flattens, as a
mixture's does. Each curve of a grid is weighed by how well it fits.
"""

import numpy as np

from privsql.release.noise import Floats

AHEAD = 14
"""The bins over which a tail is extrapolated."""

_BEND, _SLOPE = (
    axis.reshape(-1, 1)
    for axis in np.meshgrid(
        [-0.3, -0.15, 0.001, 0.12, 0.25, 0.4, 0.6, 0.85, 1.2, 1.7, 2.4, 3.5, 6, 15],
        np.geomspace(0.01, 30, 40),
    )
)
_PRIOR = np.where(_BEND < 0, 0.5, 1 / (1 + np.abs(_BEND))).ravel()
_CAPPED = 0.12
"""The prior chance that sizes simply stop where the visible ones do."""
_MISFIT = 0.08
"""The share by which a real bin may differ from the best curve."""
_LEVELS = np.append((np.arange(24) + 0.5) / 24, 0.975)


def likely_tails(seen: Floats, beyond: Floats, edges: Floats, scale: float) -> Floats:
    """The people in the bins of `beyond`: equally likely rows, then one that is unlikely to be passed.

    `seen` and `beyond` are the counts of adjoining bins with these `edges`, and their noise has this `scale`.
    """
    n, logs = len(seen), np.log(edges / edges[0])
    above = np.exp(-np.minimum(_SLOPE * (np.expm1(np.minimum(_BEND * logs, 50)) / _BEND), 200))
    people = (above[:, :-1] - above[:, 1:]) * (seen.sum() / (1 - above[:, n : n + 1]))
    tails = people[:, n:]

    misfit = np.abs(people[:, :n] - seen) @ (scale**2 + (seen + (_MISFIT * seen) ** 2) / 2) ** -0.5
    # Real tails seldom stay so flat that their sum hangs on the last person.
    far_slope = _SLOPE * np.exp(np.minimum(_BEND * (logs[n] + 1.5), 50))
    fit = np.exp(misfit.min() - misfit) * _PRIOR * np.minimum(far_slope.ravel() / 2.5, 1) ** 2.5

    # Where noise cannot hide one person, an empty bin is empty.
    doubt = np.sqrt(scale**2 + tails / 2 * (scale > 0.1))
    surprise = (np.abs(tails - beyond) / doubt + np.log(doubt / scale)).sum(axis=1)
    surprise = np.append(surprise, np.abs(beyond).sum() / scale)
    chance = np.append(fit / fit.sum() * (1 - _CAPPED), _CAPPED) * np.exp(surprise.min() - surprise) + 1e-300

    tails = np.vstack([tails, np.zeros(len(beyond))])
    order = np.argsort(tails @ (edges[n + 1 :] - edges[n]))
    so_far = np.cumsum(chance[order])
    chosen: Floats = tails[order[np.searchsorted(so_far, _LEVELS * so_far[-1])]]
    return chosen
