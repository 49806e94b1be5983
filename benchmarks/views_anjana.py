"""Runs in anjana's environment. Arguments: Adult's folder, k, and the widths of the age bands."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from anjana.anonymity import k_anonymity


def penalties(lines, numeric):
    """Each label's, as privsql reckons loss. `lines` has a row for each value that occurs."""
    found = {}
    for level in reversed(lines.columns):
        for label, values in lines.groupby(level)[0] if level else ((value, [value]) for value in lines[0]):
            if numeric:
                found[str(label)] = (max(values) - min(values)) / (lines[0].max() - lines[0].min())
            else:
                found[str(label)] = (len(values) > 1) * len(values) / len(lines)
    return found


def main():
    folder, (k, *bands) = Path(sys.argv[1]), map(int, sys.argv[2:])
    rows = pd.read_csv(folder / "adult.csv", sep=";")
    quasi = list(rows.columns.drop("salary-class"))
    ages = [[age, *(f"band {age // width} of {width}" for width in bands), "*"] for age in set(rows["age"])]
    lines = {"age": pd.DataFrame(ages)}
    for name in set(quasi) - {"age"}:
        listed = pd.read_csv(folder / "hierarchies" / f"adult_hierarchy_{name}.csv", sep=";", header=None)
        lines[name] = listed[listed[0].isin(rows[name])].reset_index(drop=True)
    start = time.process_time()
    view = k_anonymity(rows.copy(), [], quasi, k, 5, {name: dict(own) for name, own in lines.items()})
    seconds, suppressed = time.process_time() - start, len(rows) - len(view)
    lost = sum(view[name].astype(str).map(penalties(lines[name], name == "age")).sum() for name in quasi)
    print(
        json.dumps(
            [(lost / len(quasi) + suppressed) / len(rows), view.groupby(quasi).ngroups, suppressed, seconds]
        )
    )


if __name__ == "__main__":
    main()
