import pytest

from privsql.errors import PolicyError
from privsql.policy import load_policy
from tests.support import write_policy

SECRET = ", s: {kind: sensitive}"


@pytest.mark.parametrize(
    ("keys", "column", "more", "message"),
    [
        ("t: 0.2", "", "", "t: this needs a column of `kind: sensitive`"),
        ("t: 20", "", SECRET, "above 0 and below 1"),
        ("t: 0.2, max_suppression: 0.1", "", SECRET, "no row is suppressed"),
        ("diversity: entropy, l: 1", "", SECRET, "turns diversity off"),
        ("c: 2", "", SECRET, "needs `diversity: recursive`"),
        ("diversity: recursive, c: 0", "", SECRET, "above 0"),
        ("method: mondrain", "", "", "Did you mean `mondrian`"),
        ("method: kactus", "", "", "keeps a column predictable"),
        ("method: ring", "", SECRET, "Write `l: 1`"),
        ("method: ring, l: 1, t: 0.2", "", SECRET, "cannot keep l or t"),
        ("label: x", "", SECRET, "must be a column of `kind: sensitive`"),
        ("utility_floor: 0.5", "", "", "needs `method: risk_utility`"),
        ("method: risk_utility, utility_floor: 80", "", "", "0.8 for 80%"),
        ("", "bands: [5, 12]", "", "each a multiple"),
        ("", "bands: [0]", "", "above 0"),
        ("", "bands: 5", "", "expected a list"),
        ("", "prefixes: [2, 4]", "", "the most first"),
        ("", "periods: [year, month]", "", "the shortest first"),
        ("", "periods: [weak]", "", "is not a choice"),
        ("", "bands: [5], hierarchy: h.csv", "", "Keep one"),
        ("", "weight: 0", "", "from 0.001 to 1000"),
        ("", "", ", s: {kind: sensitive, weight: 2}", "for `kind: quasi`"),
    ],
)
def test_a_mistake_is_explained(tmp_path, keys, column, more, message):
    columns = f"x: {{kind: quasi, {column}}}{more}"
    table = f"t: {{file: t.csv, protection: anonymize, unit: row, k: 5, columns: {{{columns}}}, {keys}}}"
    with pytest.raises(PolicyError, match=message):
        load_policy(write_policy(tmp_path, table))
