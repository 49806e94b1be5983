"""Opens the engine that a policy's `source` calls for."""

from collections.abc import Mapping

from privsql.engines.duckdb import DuckDBEngine
from privsql.engines.protocol import Engine
from privsql.policy import Policy
from privsql.policy.files import is_address


def open_engine(
    policy: Policy,
    frames: Mapping[str, object] | None = None,
    memory_mb: int | None = None,
    seconds: float | None = None,
) -> Engine:
    """`memory_mb` limits an engine in this process, and `seconds` each query's statements in a remote one."""
    if not is_address(policy.source):
        return DuckDBEngine(policy, frames, memory_mb)
    from privsql.engines.remote.engine import RemoteEngine

    return RemoteEngine(policy, frames, seconds)
