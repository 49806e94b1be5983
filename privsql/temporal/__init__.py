"""Tables with `time`: the check of their data, the advice on their epsilon, and what analysts are told.

The leakage and its ledger are in `budget`, and which queries qualify is in `plan/head_counts.py`.
"""
