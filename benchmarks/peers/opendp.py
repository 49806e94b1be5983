"""OpenDP runs Polars plans over Parquet files."""

from pathlib import Path

import opendp.prelude as dp
import polars as pl

dp.enable_features("contrib")

MEDIANS = [float(price) for price in range(100_000, 200_001, 25)]
"""The candidates: close enough that the error does not depend on where they happen to fall."""


def _figures(case, request):
    """The scales are relative: they split the budget evenly between a count and a sum."""
    x = pl.col("x").fill_null(0.0).fill_nan(0.0)
    made = {
        "count": lambda: dp.len(scale=1.0, signed=True),
        "people": lambda: dp.len(scale=1.0, signed=True),
        "sum": lambda: x.dp.sum((0.0, request.cap), scale=request.cap),
        "median": lambda: x.dp.median(MEDIANS),
    }
    return [made[kind]() for kind in case.figures if kind != "avg"]


def load(case, request):
    files = Path(request.database).with_name("parquet").glob("*.parquet")
    rows = pl.SQLContext({path.stem: pl.scan_parquet(path) for path in files}).execute(case.flat())
    rows = rows.select("person", *(["k"] if case.key else []), *(["x"] if case.value != "1" else []))
    # The first rows are quicker to keep than a sample, but CDNOW's are in order of date.
    keep = "sample" if case.data == "cdnow" else "first"
    longest = 2 * rows.select(pl.len()).collect().item()

    def plan():
        context = dp.Context.compositor(
            data=rows,
            privacy_unit=dp.unit_of(contributions=1, identifier="person"),
            privacy_loss=dp.loss_of(epsilon=1.0),
            split_evenly_over=1,
            margins=[
                dp.polars.Margin(max_length=longest),
                *([dp.polars.Margin(by=["k"], max_groups=len(request.keys))] if case.key else []),
            ],
        )
        query = context.query()
        if "people" in case.figures:
            query = query.truncate_per_group(1, by=["k"], keep=keep)
        else:
            query = query.truncate_per_group(request.rows, keep=keep)
        figures = _figures(case, request)
        if case.key:
            keys = pl.LazyFrame({"k": request.keys}, schema={"k": rows.collect_schema()["k"]})
            measurement = query.group_by("k").agg(*figures).with_keys(keys).resolve()
        else:
            measurement = query.select(*figures).resolve()
        return lambda: measurement(rows).collect().rows()

    return plan
