"""A naive Bayes classifier, for what the released columns can predict."""

from collections.abc import Sequence

import numpy as np

from privsql.assess.trial import Trial
from privsql.views.encode import categories
from privsql.views.groups import Array

_ROWS = 100_000
_FEATURE_VALUES = 64
_TARGET_VALUES = 16


class Exam:
    """Trains on two thirds of the copy's people, and tests on the rest."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._origin = trial.origin[:_ROWS]  # the copy is shuffled, so this is a sample
        self._train = (
            np.random.default_rng().permutation(trial.persons.max() + 1)[trial.persons[self._origin]] % 3 > 0
        )
        self.tested = int(np.count_nonzero(~self._train))

    def released(self, name: str) -> Array:
        column = self._trial.after(name)[:_ROWS]
        return categories(column, _FEATURE_VALUES, ordered=self._trial.is_ordered(name))

    def raw(self, name: str, most: int = _FEATURE_VALUES) -> Array:
        return categories(
            self._trial.before(name).take(self._origin), most, ordered=self._trial.is_ordered(name)
        )

    def target(self, name: str) -> Array:
        return self.raw(name, _TARGET_VALUES)

    def accuracy(self, features: Sequence[Array], target: Array) -> float:
        """With no features, that of always guessing the commonest value."""
        train, values = self._train, int(target.max()) + 1
        prior = np.bincount(target[train], minlength=values) + 0.5
        scores = np.tile(np.log(prior), (self.tested, 1))
        for feature in features:
            size = (int(feature.max()) + 1) * values
            counts = np.bincount((feature * values + target)[train], minlength=size).reshape(-1, values)
            # One imagined row, spread as the target is, so that a rare label says little.
            scores += np.log((counts + prior / prior.sum()) / prior)[feature[~train]]
        return float(np.count_nonzero(scores.argmax(axis=1) == target[~train]) / max(self.tested, 1))
