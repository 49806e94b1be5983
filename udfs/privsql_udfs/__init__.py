"""Exact noise for differential privacy, as numpy samplers and as DuckDB functions."""

from privsql_udfs.functions import register
from privsql_udfs.samplers import gaussian, laplace, staircase, staircase_tail

__all__ = ["gaussian", "laplace", "register", "staircase", "staircase_tail"]
