"""Makes a perturbed table's copies: the finest from the source, and each other from the one before."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from privsql.engines.protocol import Engine
from privsql.perturb.coding import codes_of, encode
from privsql.perturb.design import design
from privsql.perturb.draw import draw
from privsql.policy.model import Policy
from privsql.views.anonymize import shuffle
from privsql.views.source import read_source


def source_rows(policy: Policy, engine: Engine, table: str) -> pa.Table:
    source = read_source(policy, engine, table)
    rows, people = source.rows, source.people
    if people < rows.num_rows:
        raise policy.error(
            ("tables", table, "unit"),
            f"{people:,} people have {rows.num_rows:,} rows, and each row would reveal epsilon more of its "
            "person. Give each person one row, such as their latest or their totals, or use `protection: noise`.",
        )
    return rows


def perturbed_copies(
    policy: Policy,
    engine: Engine,
    table: str,
    epsilons: list[float],
    finer: tuple[float, pa.Table] | None,
    progress: Callable[[str, float], None],
) -> Iterator[pa.Table]:
    """Shuffled codes at each of the falling `epsilons`. The source is read only if there is no `finer` copy."""
    entry = policy.tables[table]
    if finer:
        before, codes = design(entry, finer[0]), codes_of(finer[1])
    else:
        rows = source_rows(policy, engine, table)
        before, codes = None, encode(policy, table, design(entry, epsilons[0]), engine.schema(table), rows)
    for done, epsilon in enumerate(epsilons):
        progress(f"{table}, epsilon = {epsilon:g}", done / len(epsilons))
        after = design(entry, epsilon)
        before, codes = after, draw(codes, after, before)
        narrow = {name: np.min_scalar_type(len(values)) for name, values in after.values.items()}
        copy = pa.table({name: cells.astype(narrow.get(name, np.int64)) for name, cells in codes.items()})
        yield copy.take(shuffle(copy.num_rows))
