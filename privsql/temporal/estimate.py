"""A table's two transition matrices, counted in a file. The figures are exact, and for the steward alone."""

import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from privsql.engines.duckdb import DuckDBEngine
from privsql.engines.protocol import PERSON
from privsql.engines.templates import fill
from privsql.errors import PolicyError
from privsql.plan.head_counts import listed_states, period_of
from privsql.policy import Column, Policy, Table
from privsql.policy.faults import under
from privsql.policy.files import file_faults, format_of
from privsql.policy.time import ABSENT, Matrix, Time
from privsql.temporal.states import state_faults
from privsql.trees import cast, column, table, to_sql

_HEADS = "SELECT DISTINCT dense_rank() OVER (ORDER BY $person), $period, $state FROM $table ORDER BY ALL"


@dataclass(frozen=True)
class Estimate:
    matrices: dict[str, Matrix]
    people: int
    periods: int


def estimate_chain(policy: Policy, name: str, file: Path) -> Estimate:
    """Over everybody in the file, from its first period to its last."""
    entry = _reading(policy.tables[name], file)
    time = entry.time
    assert time
    if faults := [message for _, message in file_faults(entry)]:
        raise PolicyError(f"{file}: {faults[0]}")
    policy.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="estimate-", dir=policy.state) as state:
        alone = policy.model_copy(update={"state": Path(state), "source": None, "tables": {name: entry}})
        with closing(DuckDBEngine(alone)) as engine:
            if wrong := list(under(("tables", name, "time"), state_faults(engine, name, time))):
                raise policy.errors((at, f"in {file}, {message}") for at, message in wrong)
            place = fill("0")
            if time.state:
                listed = listed_states(time, engine.schema(name)[time.state])
                place = fill("list_position($all, $state) - 1", all=listed, state=column(time.state))
            period = period_of(time, column(time.column))
            query = fill(
                _HEADS, person=column(PERSON), period=period, state=cast(place, "BIGINT"), table=table(name)
            )
            with engine.snapshot() as snapshot:
                people, starts, places = snapshot.fetch(to_sql(query)).columns
    numbers = {start: time.number(start) for start in starts.unique().to_pylist()}
    if len(numbers) < 2:
        raise PolicyError(
            f"{file} has fewer than two {time.period}s, so nobody is seen to move. Give a longer one."
        )
    periods = np.array([numbers[start] for start in starts.to_pylist()])
    moves = _moves(time, people.to_numpy(), periods, places.to_numpy())
    matrices = {"backward": _by_row(moves.T), "forward": _by_row(moves)}
    return Estimate(matrices, people[-1].as_py(), int(np.ptp(periods)) + 1)


def _reading(entry: Table, file: Path) -> Table:
    """The entry for the file: it may hold other people and other years, so it keeps no key, reference or bound."""
    assert entry.time
    same = entry.file is not None and format_of(entry.file) == format_of(file)
    columns = {entry.time.column: Column(type=entry.column(entry.time.column).type)}
    columns |= {entry.time.state: entry.column(entry.time.state)} if entry.time.state else {}
    columns = {name: rules.model_copy(update={"references": None}) for name, rules in columns.items()}
    changes = {"file": file.absolute(), "from_": None, "key": (), "references": (), "columns": columns}
    return entry.model_copy(update=changes | ({} if same else {"csv": None, "sheet": None}))


def _moves(
    time: Time, people: NDArray[np.int64], periods: NDArray[np.int64], places: NDArray[np.int64]
) -> NDArray[np.int64]:
    """How often each state is followed by each. The rows are sorted, and `places` index the present states."""
    size, absent = len(time.states), time.states.index(ABSENT)
    states = places + (places >= absent)
    follows = (np.diff(people) == 0) & (np.diff(periods) == 1)
    after = np.append(np.where(follows, states[1:], absent), absent)
    arrives = ~np.insert(follows, 0, False) & (periods > periods.min())
    moves = np.zeros((size, size), np.int64)
    early = periods < periods.max()
    np.add.at(moves, (states[early], after[early]), 1)
    np.add.at(moves, (absent, states[arrives]), 1)
    moves[absent, absent] = people[-1] * np.ptp(periods) - moves.sum()
    return moves


def _by_row(counts: NDArray[np.int64]) -> Matrix:
    """A state that was never seen is taken never to change, which errs toward more leakage."""
    filled = np.where(counts.sum(axis=1, keepdims=True) > 0, counts, np.eye(len(counts)))
    return tuple(map(tuple, (filled / filled.sum(axis=1, keepdims=True)).round(4).tolist()))
