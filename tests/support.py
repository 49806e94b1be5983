"""What several test modules share: connections over made-up tables, and comparison with plain DuckDB."""

import datetime as dt
import math
from decimal import Decimal

import privsql
from privsql.release import noise, parts

HUGE = 10**9
"""An epsilon at which every answer should be the plain one."""

RICH_ANALYST = "{budget: {epsilon: 1.0e+18, delta: 0.9}, epsilon: 1, delta: 1.0e-9}"


def write_policy(folder, tables, analysts=f"ann: {RICH_ANALYST}", extra=""):
    """`tables` and `analysts` are YAML mappings in flow style, without the outer braces."""
    path = folder / "policy.yaml"
    tables = " ".join(tables.split("\n"))
    path.write_text(
        f"version: 1\nstate: state.privsql\n{extra}\nanalysts: {{{analysts}}}\ntables: {{{tables}}}\n"
    )
    return path


def connect(folder, tables, frames=None, epsilon=None, **policy):
    connection = privsql.connect(write_policy(folder, tables, **policy), "ann", tables=frames)
    if epsilon:
        connection.execute(f"SET epsilon = {epsilon}")
    return connection


def no_clipping(patch, type_="HUGEINT"):
    """A planted fault."""
    patch.setattr(noise.Grid, "clipped", lambda grid, value, norm: f"{value} / {grid.step}")
    patch.setattr(parts, "whole_steps", lambda steps: f"CAST({steps} AS {type_})")


def spent(connection):
    return connection.execute("SHOW BUDGET").fetchone()[2]


def same_value(got, wanted, tolerance=1e-5):
    """Equal within the grid's step. NaN and infinity count as NULL."""
    got, wanted = (None if isinstance(v, float) and not math.isfinite(v) else v for v in (got, wanted))
    if isinstance(got, Decimal) and isinstance(wanted, Decimal):
        # DuckDB truncates an interpolated decimal, and a noisy one is rounded.
        last_digit = Decimal(1).scaleb(wanted.as_tuple().exponent)
        return abs(got - wanted) <= max(last_digit, abs(wanted) * Decimal(tolerance))
    if isinstance(got, float) and isinstance(wanted, float):
        return math.isclose(got, wanted, rel_tol=tolerance, abs_tol=100 * tolerance)
    if type(got) is type(wanted) and isinstance(got, dt.datetime | dt.timedelta):
        return abs(got - wanted) <= dt.timedelta(minutes=1)
    return type(got) is type(wanted) and got == wanted


def same_rows(got, wanted, ordered=False):
    if len(got) != len(wanted):
        return False
    left = list(wanted)
    for row in got:
        candidates = left[:1] if ordered else left
        match = next((n for n, other in enumerate(candidates) if all(map(same_value, row, other))), None)
        if match is None:
            return False
        del left[match]
    return True
