"""What a draft says of one column: whether to hide it and, where the steward opts in, its values and bounds."""

import math
from datetime import date
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from privsql.drafting import names
from privsql.engines.probe import Probe
from privsql.engines.sqltypes import fits, type_family
from privsql.policy import Bound

MOST_VALUES = 50
FEWEST_HOLDERS = 20

_CONTENTS = {
    "e-mail addresses": r"^[^@ ]+@[^@ ]+\.[A-Za-z]+$",
    "phone numbers": r"^(\+[0-9][-0-9 ()]{7,}|\(?[0-9]{3}\)?[- .][0-9]{3}[- .][0-9]{4})$",
    "official numbers": r"^([0-9]{3}-[0-9]{2}-[0-9]{4}|[A-Z]{2}[0-9]{2}[0-9A-Z ]{11,38}|([0-9]{4}[- ]?){4})$",
    "network addresses": r"^([0-9]{1,3}\.){3}[0-9]{1,3}$",
}
_NULLS = ("NA", "?")


def identifier(probe: Probe, table: str, name: str) -> str | None:
    """Why the column is likely to point at a person, by its name or by its first rows."""
    schema = probe.engine.schema(table)
    if schema[name] != "BOOLEAN" and (kind := names.identifier(names.stems(schema)[name])):
        return f"looks like {kind}"
    if schema[name] != "VARCHAR":
        return None
    counts = probe.counts(table, name, sample=True)
    for kind, found in zip(_CONTENTS, probe.matches(table, name, [*_CONTENTS.values()]), strict=True):
        if 2 * found > counts.filled:
            return f"holds {kind}"
    worded = 2 * probe.matches(table, name, ["[A-Za-z]"])[0] > counts.filled
    return (
        "is text that differs in nearly every row"
        if worded and counts.distinct > 0.9 * counts.filled > 50
        else None
    )


def null_spellings(probe: Probe, table: str) -> list[str]:
    """Those that the reader leaves as text, since they may be codes. NA among other codes is taken for one."""
    found = set()
    codes = False
    for name, type_ in probe.engine.schema(table).items():
        if type_ == "VARCHAR":
            counts = dict(zip(_NULLS, probe.occurrences(table, name, _NULLS), strict=True))
            found |= {spelling for spelling, count in counts.items() if count}
            codes |= bool(counts["NA"] and probe.matches(table, name, ["^([A-MO-Z][A-Z]|N[B-Z])$"])[0])
    return sorted(found - {"NA"} if codes else found)


def common_values(probe: Probe, table: str, name: str, unit: str | None) -> dict[str, object]:
    """`values` for a short list of labels. The rare ones, which could point at a person, become `other`."""
    if probe.engine.schema(table)[name] != "VARCHAR":
        return {}
    found = probe.holders(table, name, unit, MOST_VALUES + 1)
    common = sorted(value for value, holders in found if holders >= FEWEST_HOLDERS and value not in _NULLS)
    if not common or len(found) > MOST_VALUES:
        return {}
    # Always there, since its presence would otherwise show that somebody has a rare value.
    label = next(label for label in ("(" * n + "other" + ")" * n for n in range(99)) if label not in common)
    return {"values": common, "other": label}


def round_bounds(probe: Probe, table: str, name: str) -> dict[str, object]:
    """Round figures beyond the extremes, which are themselves some person's values."""
    type_ = probe.engine.schema(table)[name]
    if type_family(type_) not in ("number", "date"):
        return {}
    low, high = probe.extremes(table, name)
    bounds: tuple[Bound, Bound]
    if isinstance(low, date) and high.year < date.max.year:
        bounds = date(low.year, 1, 1), date(high.year + 1, 1, 1)
    elif isinstance(low, int | float | Decimal) and math.isfinite(low) and math.isfinite(high):
        low, high = Decimal(str(low)), Decimal(str(high))
        step = Decimal(10) ** max(0, max(abs(low), abs(high)).adjusted())
        below, above = (low / step).to_integral(ROUND_CEILING) - 1, (high / step).to_integral(ROUND_FLOOR) + 1
        bounds = 0 if low >= 0 else int(below * step), int(above * step)
    else:
        return {}
    return {"bounds": list(bounds)} if all(fits(bound, type_) for bound in bounds) else {}
