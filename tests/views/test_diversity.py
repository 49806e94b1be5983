from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from privsql.views.diversity import distance, distribution, entropy, is_recursive, tally, variety


def test_the_distance_of_three_low_salaries_among_nine():
    values = np.arange(9)
    counted = tally(values // 3, values, 3)
    assert distance(counted, distribution(values), ordered=True)[0] == pytest.approx(0.375)
    assert distance(counted, distribution(values), ordered=False)[0] == pytest.approx(2 / 3)


@pytest.mark.parametrize("seed", range(10))
def test_each_measure_equals_its_definition(seed):
    random = np.random.default_rng(seed)
    owner = np.append(np.arange(12), random.integers(0, 12, 70))
    values = random.integers(-(seed % 2), 3 + 4 * seed, len(owner))
    counted, ranks = tally(owner, values, 12), np.unique(values, return_inverse=True)[1]
    for number in range(12):
        own = values[owner == number]
        counts = sorted(np.unique(own[own >= 0], return_counts=True)[1], reverse=True)
        assert variety(counted)[number] == len(counts)
        assert entropy(counted)[number] == pytest.approx(stats.entropy(counts) if counts else 0)
        assert is_recursive(counted, Fraction(3, 2), 3)[number] == (
            len(counts) > 2 and counts[0] < 1.5 * sum(counts[2:])
        )
        moved = stats.wasserstein_distance(ranks[owner == number], ranks) / ranks.max()
        assert distance(counted, distribution(values), ordered=True)[number] == pytest.approx(moved)
        half = sum(abs(np.mean(own == value) - np.mean(values == value)) for value in set(values)) / 2
        assert distance(counted, distribution(values), ordered=False)[number] == pytest.approx(half)
