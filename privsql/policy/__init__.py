"""The steward's policy: its model, and how it is loaded and checked."""

from privsql.policy.files import Csv
from privsql.policy.load import load_policy
from privsql.policy.model import Analyst, Budget, Column, Generalize, Policy, Proxy, Reference, Table
from privsql.policy.scalars import Bound, Value

__all__ = [
    "Analyst",
    "Bound",
    "Budget",
    "Column",
    "Csv",
    "Generalize",
    "Policy",
    "Proxy",
    "Reference",
    "Table",
    "Value",
    "load_policy",
]
