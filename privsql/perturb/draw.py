"""Randomizes rows of integer codes through the noise UDFs: the source's, or again a finer copy's."""

import math
from collections.abc import Mapping

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import privsql_udfs
from privsql.engines.progress import hide_own_bar
from privsql.errors import InternalError
from privsql.perturb.design import LEAST_SIGMA, STEPS, Choice, Design, Number
from privsql.release.noise import double

Codes = Mapping[str, NDArray[np.int64]]
"""For each column, its values' places in the policy's list, or its numbers' steps."""


def draw(codes: Codes, design: Design, finer: Design | None = None) -> Codes:
    """Rows with the noise of `design`, in the same order. `codes` carry that of `finer` already, if given."""
    inputs, calls = [], list[str]()
    for at, choice in enumerate(design.choices):
        epsilon = further_epsilon(finer.choices[at], choice) if finer else choice.epsilon
        function, spread = ("frapp", ", 1") if choice.randomized else ("response", "")
        inputs.append(np.ravel_multi_index([codes[name] for name in choice.values], _shape(choice)))
        calls.append(f"privsql_{function}(c{len(calls)}, {choice.size}, {double(epsilon)}{spread})")
    for name, number in design.numbers.items():
        inputs.append(codes[name])
        calls.append(_noise(f"c{len(calls)}", number, finer.numbers[name] if finer else None))
    # One thread, since Python runs one UDF at a time anyway.
    with duckdb.connect(config={"enable_external_access": False, "temp_directory": "", "threads": 1}) as db:
        hide_own_bar(db)
        privsql_udfs.register(db)
        db.register("codes", pa.table({f"c{at}": column for at, column in enumerate(inputs)}))
        items = ", ".join(f"{call} AS c{at}" for at, call in enumerate(calls))
        drawn = iter(db.execute(f"SELECT {items} FROM codes").fetchnumpy().values())
    result: dict[str, NDArray[np.int64]] = {}
    for choice in design.choices:
        joint = np.asarray(next(drawn))
        parts = np.unravel_index(joint, _shape(choice)) if len(choice.values) > 1 else (joint,)
        result |= zip(choice.values, parts, strict=True)
    return result | {name: np.asarray(next(drawn)) for name in design.numbers}


def further_epsilon(finer: Choice, coarser: Choice) -> float:
    """The response that turns `finer` into `coarser`. The chances of being kept multiply; this rounds down."""
    kept = coarser.kept / finer.kept * (1 - 1e-9)
    return math.log1p(coarser.size * kept / (1 - kept))


def _noise(column: str, number: Number, finer: Number | None) -> str:
    if number.mechanism == "gaussian":
        sigma = STEPS * math.sqrt(max(number.sigma**2 - (finer.sigma**2 if finer else 0), 0))
        return f"privsql_gaussian({column}, {double(max(sigma, LEAST_SIGMA))})"
    if finer is None:
        return f"privsql_{number.mechanism}({column}, {STEPS}, {double(number.epsilon)})"
    if number.mechanism != "laplace":
        raise InternalError("A copy with staircase noise cannot be made from another.")
    return f"privsql_widen_laplace({column}, {STEPS}, {double(finer.epsilon)}, {double(number.epsilon)})"


def _shape(choice: Choice) -> tuple[int, ...]:
    return tuple(map(len, choice.values.values()))
