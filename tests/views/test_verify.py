from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from privsql.errors import InternalError, OperationalError
from privsql.views.criteria import Criteria, Sensitive
from privsql.views.groups import Groups
from privsql.views.methods import METHODS, Method, ring
from privsql.views.methods.problem import Cover, Cut
from privsql.views.verify import verify, verify_matchings

NAN = float("nan")
ENTROPY, RECURSIVE = {"diversity": "entropy"}, {"diversity": "recursive", "c": Fraction(2)}


def recount(labels, values, persons, diversity=2, dropped=(), allowance=0, shares=None):
    nothing = Groups(np.arange(0), np.arange(0))
    criteria = Criteria(k=3, l=diversity, allowance=allowance, items=nothing, persons=None, sensitive=())
    if shares:
        criteria = replace(criteria, sensitive=(Sensitive("person", np.arange(0), ordered=False),), **shares)
    rows = pa.table({'a "label"': list(labels), "person": list(values)})
    return verify(
        rows,
        ["person"],
        np.array(persons),
        np.array([*persons, *dropped]),
        criteria,
        np.zeros(len(rows), bool),
    )


def test_a_release_on_the_boundary_passes():
    assert recount(["a", "a", "a", None, None, None], "xxyxyy", [1, 2, 3, 1, 2, 3]) == 2
    assert recount("aaaaa", "xyzxy", [1, 1, 1, 2, 3], diversity=3) == 1
    assert recount("aaa", "xxy", [1, 2, 3], dropped=[1, 1], allowance=1) == 1
    assert recount("aaaa", "xxyy", range(4), shares=ENTROPY) == 1
    assert recount("aaaaa", "xxxyy", range(5), shares=RECURSIVE) == 1
    assert recount("aaabbb", "xxyxyy", range(6), shares={"t": Fraction(1, 6)}) == 2


@pytest.mark.parametrize(
    ("release", "options", "failure"),
    [
        (("aaabb", "xxyxy", [1, 2, 3, 4, 5]), {}, "fewer than 3 people"),
        ((["a", "a", "a", None], "xxyx", [1, 2, 3, 4]), {}, "fewer than 3 people"),
        (("aaaa", "xyxy", [1, 1, 2, 2]), {}, "fewer than 3 people"),
        (("aaabbb", "xxyxxx", [1, 2, 3, 4, 5, 6]), {}, "fewer than 2 values"),
        (("aaa", ["x", None, None], [1, 2, 3]), {}, "fewer than 2 values"),
        (("aaa", [0.0, -0.0, NAN], [1, 2, 3]), {}, "fewer than 2 values"),
        (("aaaa", ["x", "y", None, None], [1, 1, 2, 3]), {}, "from different people"),
        (("aaaa", "xyzz", [1, 1, 2, 3]), {"diversity": 3}, "from different people"),
        (("aaa", "xxy", [1, 2, 3]), {"dropped": [1, 4], "allowance": 1}, "max_suppression"),
        (("aaaaa", "xxxyy", range(5)), {"shares": ENTROPY}, "too uneven"),
        (("aaa", "xxy", range(3)), {"shares": RECURSIVE}, "too uneven"),
        (("aaabbb", "xxyxyy", range(6)), {"shares": {"t": Fraction(16, 100)}}, "too uneven"),
    ],
)
def test_a_planted_fault_is_found(release, options, failure):
    with pytest.raises(InternalError, match=failure):
        recount(*release, **options)


def test_a_faulty_method_stores_nothing(steward, monkeypatch):
    steward.define({"age": range(20)}, ["age"], k=5)
    monkeypatch.setitem(METHODS, "local", Method(lambda _: Cut(Groups(np.arange(20), np.full(5, 4)))))
    with pytest.raises(InternalError, match="Nothing was stored"):
        steward.publish()
    with pytest.raises(OperationalError, match="not published"):
        steward.view()


RING = [[0, 1], [1, 2], [2, 3], [3, 0]]


def match(origin=(0, 1, 2, 3), crowds=RING, persons=(0, 1, 2, 3), uncovered=-1):
    verify_matchings(lambda _, rows: rows != uncovered, *map(np.array, (origin, crowds, persons)))


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ({"persons": (0, 0, 1, 2)}, "fewer than 2 people"),
        ({"origin": (2, 1, 3, 0)}, "not one of its own"),
        ({"origin": (1, 1, 2, 3)}, "fewer than 2 labels"),
        # Every label covers two people, and yet row 3 can only have the last.
        ({"crowds": [[0, 1], [1, 2], [2, 0], [3, 0]]}, "fewer than 2 labels"),
        ({"uncovered": 2}, "does not cover"),
    ],
)
def test_a_planted_fault_in_a_ring_is_found(fault, failure):
    match()
    with pytest.raises(InternalError, match=failure):
        match(**fault)


def test_a_ring_with_labels_too_narrow_stores_nothing(steward, monkeypatch):
    def narrow(problem):
        cut = ring.partition(problem)
        return replace(cut, covers=[Cover(cut.classes, np.arange(len(cut.classes.sizes)))])

    steward.define({"age": range(7)}, ["age"], k=4, method="ring")
    monkeypatch.setitem(METHODS, "ring", Method(narrow, parts="always"))
    with pytest.raises(InternalError, match="does not cover"):
        steward.publish()
