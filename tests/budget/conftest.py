import pytest

from privsql.budget import Ledger
from privsql.policy.model import Policy
from tests.state.cluster import cluster  # noqa: F401


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture(params=["sqlite", "postgres"])
def address(request):
    """The policy's `ledger`."""
    return request.getfixturevalue("cluster").database() if request.param == "postgres" else None


@pytest.fixture
def open_ledger(state, address):
    """Opens the test's one ledger under any policy. A budget is `epsilon` or `(epsilon, delta)`."""
    opened = []

    def budget(spec):
        return dict(zip(("epsilon", "delta"), spec if isinstance(spec, tuple) else (spec,), strict=False))

    def open_(shared=None, **budgets):
        analysts = {name: {"budget": budget(b)} for name, b in (budgets or {"alice": 10, "bob": 10}).items()}
        policy = Policy(
            version=1,
            state=state,
            ledger=address,
            budget=shared and budget(shared),
            analysts=analysts,
            tables={},
        )
        opened.append(Ledger(policy))
        return opened[-1]

    yield open_
    for ledger in opened:
        ledger.close()
