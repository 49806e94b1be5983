import pytest

from privsql.assess.trial import make_trial
from privsql.views import silent
from tests.views.conftest import Steward


class Assessor(Steward):
    def trial(self, role=None):
        return make_trial(self.policy, "t", role, self.frames, silent)


@pytest.fixture
def steward(tmp_path):
    return Assessor(tmp_path)
