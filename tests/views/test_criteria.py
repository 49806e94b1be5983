from itertools import combinations

import numpy as np
import pytest

from privsql.views.criteria import Criteria, Sensitive, is_diverse
from privsql.views.groups import Groups


def diverse_by_search(pairs, needed):
    return any(
        len({p for p, _ in chosen}) == len({v for _, v in chosen}) == needed
        for chosen in combinations(set(pairs), needed)
    )


def random_criteria(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 2 + seed % 3, 25)
    count = sizes.sum()
    criteria = Criteria(
        k=int(random.integers(2, 6)),
        l=int(random.integers(2, 4)),
        allowance=int(random.integers(0, 6)),
        items=Groups(random.permutation(count), sizes),
        persons=random.integers(0, 8, count) if seed % 2 else None,
        sensitive=(Sensitive("s", random.integers(-1, 4, count), ordered=False),),
    )
    return criteria, random.permutation(25)


def contents(criteria, items):
    rows = criteria.items.take(items).members
    persons = rows if criteria.persons is None else criteria.persons[rows]
    return set(persons), [
        (p, v) for p, v in zip(persons, criteria.sensitive[0].values[rows], strict=True) if v >= 0
    ]


def test_diversity_equals_exhaustive_search():
    random = np.random.default_rng(0)
    outcomes = []
    for _ in range(500):
        pairs = [tuple(pair) for pair in random.integers(0, 5, (random.integers(0, 10), 2)).tolist()]
        needed = int(random.integers(2, 5))
        outcomes.append(is_diverse(pairs, needed))
        assert outcomes[-1] == diverse_by_search(pairs, needed)
    assert 100 < sum(outcomes) < 400


@pytest.mark.parametrize("seed", range(12))
def test_reach_is_the_shortest_run_with_k_people_and_l_values(seed):
    criteria, order = random_criteria(seed)

    def enough(start, end):
        people, pairs = contents(criteria, order[start : end + 1])
        return len(people) >= criteria.k and len({v for _, v in pairs}) >= criteria.l

    expected = [next((end for end in range(start, 25) if enough(start, end)), 25) for start in range(25)]
    assert criteria.reach(order).tolist() == expected


@pytest.mark.parametrize("seed", range(12))
def test_holds_equals_the_definition(seed):
    criteria, order = random_criteria(seed)
    sizes = np.array([1, 2, 3, 4, 6, 9])
    expected = [
        len(people) >= criteria.k and diverse_by_search(pairs, criteria.l)
        for people, pairs in (contents(criteria, part) for part in np.split(order, np.cumsum(sizes)[:-1]))
    ]
    assert criteria.holds(Groups(order, sizes)).tolist() == expected


@pytest.mark.parametrize("seed", range(12))
def test_suppressible_counts_people(seed):
    criteria, order = random_criteria(seed)
    fits = [n for n in range(26) if len(contents(criteria, order[:n])[0]) <= criteria.allowance]
    assert criteria.suppressible(order) == fits[-1]
    assert [n for n in range(26) if criteria.may_keep_only(order[n:])] == fits
