"""Between a table's values and the integer codes that are randomized and stored."""

from collections.abc import Sequence

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from privsql.engines.protocol import Schema
from privsql.errors import InternalError
from privsql.perturb.design import STEPS, Design, null_flag, reconstructed
from privsql.perturb.draw import Codes
from privsql.perturb.noise import Floats
from privsql.perturb.reconstruct import reconstruct
from privsql.policy import Policy, Value
from privsql.sql.parameters import literal
from privsql.trees import Expr, cast, select, to_sql


def encode(policy: Policy, table: str, design: Design, schema: Schema, rows: pa.Table) -> Codes:
    """The source's rows, which the engine has held to their `values` and `bounds`."""
    codes, listed = {}, design.values
    for name, type_ in schema.items():
        column, cells = policy.tables[table].columns[name], rows[name]
        if cells.null_count and not column.nullable:
            raise policy.error(
                ("tables", table, "columns", name, "nullable"),
                f"this is NULL in {cells.null_count:,} of the rows. Correct the data, or remove this.",
            )
        if number := design.numbers.get(name):
            places = (floats(cells) - number.low) / number.width
            missing = np.isnan(places)
            codes[name] = np.rint(np.where(missing, 0.5, places.clip(0, 1)) * STEPS).astype(np.int64)
            if column.nullable:
                codes[null_flag(name)] = missing.astype(np.int64)
            continue
        found = pc.index_in(cells, _typed(column.subset or listed[name], type_).cast(cells.type))
        if column.subset:
            found = found.is_valid()
        elif found.null_count:
            raise InternalError(f"A value of {name} is not in the policy's list. Nothing was stored.")
        codes[name] = found.cast(pa.int64()).to_numpy()
    return codes


def decode(design: Design, schema: Schema, codes: Codes) -> pa.Table:
    """Those columns of `schema` that the codes give. Nothing here is random, and no true row is read."""
    columns = {name: _typed(values, schema[name]).take(codes[name]) for name, values in design.values.items()}
    for name, number in design.numbers.items():
        columns[name] = pa.array(number.low + codes[name] * (number.width / STEPS))
        if type_ := schema.get(reconstructed(name)):
            found = reconstruct(design, name, codes, whole=type_ != "DOUBLE")
            columns[reconstructed(name)] = pa.array(found, mask=np.isnan(found))
    return pa.table({name: columns[name] for name in schema})


def codes_of(rows: pa.Table) -> Codes:
    return {name: rows[name].to_numpy().astype(np.int64) for name in rows.column_names}


def each_value(values: Sequence[Value | None], type_: str) -> Expr:
    return exp.Explode(this=exp.Array(expressions=[cast(literal(value), type_) for value in values]))


def floats(cells: pa.ChunkedArray) -> Floats:
    """NaN stands for NULL."""
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _typed(values: Sequence[Value | None], type_: str) -> pa.Array:
    """DuckDB converts them, so that they equal the values that it serves."""
    if type_ in ("VARCHAR", "BOOLEAN") and all(isinstance(value, str | bool | None) for value in values):
        return pa.array(values)
    with duckdb.connect(config={"enable_external_access": False, "threads": 1}) as db:
        db.execute("SET TimeZone = 'UTC'")
        return db.sql(to_sql(select([each_value(values, type_)]))).to_arrow_table()[0].combine_chunks()
