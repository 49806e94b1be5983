"""The keys of an anonymized table, and their rules."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from privsql.policy import scalars
from privsql.policy.base import Exact, Model, Whole
from privsql.policy.faults import Fault


class AnonymizeKeys(Model):
    k: Annotated[int | dict[str, int], BeforeValidator(scalars.by_role)] | None = None
    l: Whole | None = None  # noqa: E741
    max_suppression: Exact = Fraction(1, 20)
    method: Literal["local"] = "local"


class AnonymizeColumnKeys(Model):
    kind: Literal["quasi", "sensitive"] | None = None
    hierarchy: Path | None = None


def anonymize_faults(table: AnonymizeKeys, columns: Mapping[str, AnonymizeColumnKeys]) -> Iterator[Fault]:
    kinds = {column.kind for column in columns.values()}
    if table.k is None:
        yield ("k",), "this is required: the fewest people who may look alike. For example, k: 10"
    elif isinstance(table.k, dict) and "default" not in table.k:
        yield ("k",), "add `default`, the k of every other analyst: {default: 20, research: 5}."
    elif min(table.k.values() if isinstance(table.k, dict) else [table.k]) < 2:
        yield ("k",), "a k below 2 hides nobody. Raise it, or use `protection: public`."
    if table.l is not None and table.l < 1:
        yield ("l",), "this is a number of different values, so at least 1 (which turns it off)."
    elif table.l is not None and table.l > 1 and "sensitive" not in kinds:
        yield ("l",), "this needs a column of `kind: sensitive`. Mark one, or remove `l`."
    if not 0 <= table.max_suppression <= 1:
        yield ("max_suppression",), "this is a share of the people, from 0 to 1. Write 0.05 for 5%."
    if "quasi" not in kinds:
        yield ("columns",), "list at least one column that others could know: age: {kind: quasi}"
