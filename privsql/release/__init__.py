"""Runs one release: chooses its groups and bounds, measures, and estimates each statistic with its margin."""

from privsql.release.noise import MECHANISMS, Mechanism
from privsql.release.run import (
    Inputs,
    check_releases,
    explain_release,
    needs_delta,
    public_inputs,
    run_release,
)

__all__ = [
    "MECHANISMS",
    "Inputs",
    "Mechanism",
    "check_releases",
    "explain_release",
    "needs_delta",
    "public_inputs",
    "run_release",
]
