"""Budgets: the admission rule, and the ledger with its stored answers and audit log."""

from privsql.budget.accounts import BALANCE_COLUMNS, Balance
from privsql.budget.answers import Answer
from privsql.budget.composition import Cost
from privsql.budget.ledger import Admission, Entry, Ledger

__all__ = ["BALANCE_COLUMNS", "Admission", "Answer", "Balance", "Cost", "Entry", "Ledger"]
