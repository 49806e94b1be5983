"""Qrlew rewrites the query into SQL that DuckDB runs, noise included."""

import json

from pyqrlew import Dataset

from benchmarks.peers import flat_sql


def _dataset(request):
    """Qrlew reads schemas through SQLAlchemy or as this JSON."""
    if isinstance(request.keys[0], str):
        key = {"text": {"encoding": "UTF-8", "possible_values": request.keys}}
    else:
        key = {
            "integer": {"min": min(request.keys), "max": max(request.keys), "possible_values": request.keys}
        }
    types = {
        "person": {"integer": {"min": 0, "max": 2**31}},
        "k": key,
        "x": {"float": {"base": "FLOAT64", "min": 0, "max": request.cap}},
    }
    table = {"struct": {"fields": [{"name": name, "type": type_} for name, type_ in types.items()]}}
    # Counts are capped at the size, so the true size would give the answer away.
    statistics = {"struct": {"fields": [], "size": 10**8, "multiplicity": 1}}
    parts = (
        {"uuid": "bench", "name": "bench"},
        {"name": "bench", "type": {"union": {"fields": [{"name": "t", "type": table}]}}},
        {"statistics": {"union": {"fields": [{"name": "t", "statistics": statistics}]}}},
    )
    return Dataset.from_str(*map(json.dumps, parts))


def load(case, request):
    connection = flat_sql.connect(request, case.flat())
    dataset = _dataset(request)
    # False: the person's id is not hashed, which is faster.
    unit = ([("t", [], "person")], False)

    def plan():
        try:
            rewritten = dataset.relation(flat_sql.query(case)).rewrite_with_differential_privacy(
                dataset, unit, {"epsilon": 1.0, "delta": 1e-6}, request.rows, max_multiplicity_share=1.0
            )
        except BaseException as error:  # a panic in Rust is no Exception
            raise NotImplementedError(error) from error
        sql = rewritten.relation().to_query()
        return lambda: connection.execute(sql).fetchall()

    return plan
