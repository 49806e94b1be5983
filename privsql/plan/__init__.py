"""From a checked tree to a Plan. The planner may ask the public database, and never touches a private row."""

from privsql.plan.model import Plan, Release
from privsql.plan.planner import plan

__all__ = ["Plan", "Release", "plan"]
