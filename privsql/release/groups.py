"""Chooses which groups may be shown, where the keys are private or the policy sets a least size."""

import math
import secrets
from fractions import Fraction

import pyarrow as pa

from privsql.engines.protocol import Snapshot
from privsql.plan.model import MAX_CELLS, Release
from privsql.release.noise import Purse, laplace, log_inverse

CELLS = "__cells"


def key_names(release: Release) -> list[str]:
    return [f"k{n}" for n in range(len(release.key_types))]


def offer_cells(snapshot: Snapshot, cells: pa.Table) -> None:
    snapshot.add(CELLS, cells.append_column("cell", pa.arange(0, cells.num_rows)))


def rows_in_cells(release: Release) -> str:
    """The release's rows that fall in an offered cell, with its number."""
    if not release.key_types:
        return f"SELECT *, 0 AS cell FROM ({release.rows})"
    # Cells travel as Arrow, which does not keep every type.
    same = " AND ".join(
        f"private.{key} IS NOT DISTINCT FROM TRY_CAST(cells.{key} AS {type_})"
        for key, type_ in zip(key_names(release), release.key_types, strict=True)
    )
    return f"SELECT private.*, cells.cell FROM ({release.rows}) AS private JOIN {CELLS} AS cells ON {same}"


def rank_at_random(keys: list[str]) -> str:
    """Numbers a person's groups in an order that depends on nobody else's rows."""
    order = ", ".join([f"hash(hash({', '.join([str(secrets.randbits(62)), 'person', *keys])}))", *keys])
    return f"row_number() OVER (PARTITION BY person ORDER BY {order})"


def choose_groups(
    snapshot: Snapshot, release: Release, purse: Purse, epsilon: float, delta: Fraction
) -> tuple[pa.Table, int]:
    """The groups whose noisy head count passes a threshold, and that threshold. (epsilon, delta)-DP.

    Each person counts in at most `cap` groups, so the head counts have L1 sensitivity `cap`. A group under the
    least size is never shown. One that a person lifts to exactly that size passes with probability at most
    delta / cap.
    """
    least = release.min_group_size
    # A higher cap counts more heads but adds as much noise, so it pays only while noise is small beside `least`.
    cap = (
        1
        if release.one_group_each
        else int(min(MAX_CELLS, max(1, least * epsilon / (2 * log_inverse(delta)))))
    )
    noise = laplace(purse, cap, epsilon)
    purse.delta -= delta
    # P(noise >= m) = q^m / (1 + q), with q = exp(-1 / scale).
    excess = (log_inverse(delta / cap) - math.log1p(math.exp(-1 / noise.scale))) * noise.scale
    threshold = least + max(1, math.ceil(excess * (1 + 1e-9)))

    keys = key_names(release)
    rows = rows_in_cells(release) if release.domain else release.rows
    # With a cap of 1, the rank alone leaves each person one row.
    distinct = "" if keys and release.one_row_each and cap == 1 else "DISTINCT "
    heads = f"SELECT {distinct}{', '.join(['person', *keys])} FROM ({rows})"
    if keys:
        heads = f"SELECT * FROM ({heads}) QUALIFY {rank_at_random(keys)} <= {cap}"
    listed = ", ".join(keys)
    counts = snapshot.exact(
        f"SELECT {', '.join([*keys, 'count(*) AS heads'])} FROM ({heads}) {'GROUP BY ' * bool(keys)}{listed}"
    )
    chosen = f"SELECT {listed or 'true'} FROM ({counts}) WHERE heads >= {least} AND heads + {noise.sql} >= {threshold}"
    return snapshot.noised(f"{chosen} ORDER BY ALL"), threshold
