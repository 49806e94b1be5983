"""Exact noise for differential privacy, as numpy samplers and as DuckDB functions."""

from privsql_udfs.functions import register
from privsql_udfs.samplers import gaussian, laplace, respond, staircase, staircase_tail, widen_laplace

__all__ = ["gaussian", "laplace", "register", "respond", "staircase", "staircase_tail", "widen_laplace"]
