import numpy as np
import pyarrow as pa
import pytest

from privsql.errors import InternalError, OperationalError
from privsql.views.criteria import Criteria
from privsql.views.groups import Groups
from privsql.views.methods import METHODS
from privsql.views.verify import verify

NAN = float("nan")


def recount(labels, values, persons, diversity=2, dropped=(), allowance=0):
    nothing = Groups(np.arange(0), np.arange(0))
    criteria = Criteria(k=3, l=diversity, allowance=allowance, items=nothing, persons=None, sensitive=())
    rows = pa.table({'a "label"': list(labels), "person": list(values)})
    return verify(rows, ["person"], np.array(persons), np.array([*persons, *dropped]), criteria)


def test_a_release_on_the_boundary_passes():
    assert recount(["a", "a", "a", None, None, None], "xxyxyy", [1, 2, 3, 1, 2, 3]) == 2
    assert recount("aaaaa", "xyzxy", [1, 1, 1, 2, 3], diversity=3) == 1
    assert recount("aaa", "xxy", [1, 2, 3], dropped=[1, 1], allowance=1) == 1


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
    ],
)
def test_a_planted_fault_is_found(release, options, failure):
    with pytest.raises(InternalError, match=failure):
        recount(*release, **options)


def test_a_faulty_method_stores_nothing(steward, monkeypatch):
    steward.define({"age": range(20)}, ["age"], k=5)
    monkeypatch.setitem(METHODS, "local", lambda *_: np.arange(20) // 4)
    with pytest.raises(InternalError, match="Nothing was stored"):
        steward.publish()
    with pytest.raises(OperationalError, match="not published"):
        steward.view()
