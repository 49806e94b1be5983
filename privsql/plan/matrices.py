"""Writes out the functions between columns as ordinary SQL, which the planner then protects like any other.

Nothing here guards privacy. A matrix takes four releases: the columns' rough centres, two histograms that show
their scales, and one sum whose groups are the matrix's entries. So a person is bounded by one norm over the whole
matrix, where separate aggregates would split epsilon between all the pairs.
"""

from collections.abc import Mapping
from itertools import combinations_with_replacement

from sqlglot import exp

from privsql.engines.protocol import Schema
from privsql.engines.public import PublicDatabase
from privsql.errors import ProgrammingError, QueryRefused
from privsql.plan.context import Context, show
from privsql.plan.model import IN_RATIO, PREPARES
from privsql.plan.spectra import analyser
from privsql.policy import Policy
from privsql.sql import parse, types
from privsql.sql.matrices import ANALYSE, MATRICES, ZERO_IF_EXACT, matrix_name
from privsql.trees import Expr, bare, function_name, named, operand, select, to_sql

MAX_COLUMNS = 20
MAX_MATRICES = 8

_OCTAVES = 335
"""2 to this power is past any deviation."""
_COSINE = "cosine_similarity"
_COPIES = 40
"""About how often a cosine's arguments are written out."""


def write_out(tree: exp.Query, policy: Policy, schemas: Mapping[str, Schema], public: PublicDatabase) -> None:
    """In place. `tree` has passed `check_query`."""
    context = Context(policy, schemas, public)
    with parse.sqlglot_errors():
        _cosines(context, tree)
        if calls := [node for node in tree.find_all(exp.Table) if matrix_name(node)]:
            public.declare({node.name for node in tree.find_all(exp.Table)} & schemas.keys())
            analyse = analyser(public.notices)
            public.define(ANALYSE, analyse, ["VARCHAR", "INTEGER[]", *["DOUBLE[]"] * 3], "DOUBLE[][]")
            _matrices(context, tree, calls)


def _matrices(context: Context, tree: exp.Query, calls: list[exp.Table]) -> None:
    if len(calls) > MAX_MATRICES:
        raise QueryRefused(f"A query can compute at most {MAX_MATRICES} matrices. Split it.")
    for number in range(len(calls)):
        context.ctes = {cte.alias: cte for cte in tree.find_all(exp.CTE)}
        # One may read another, directly or through a CTE, and that other must be written out first.
        for place, node in enumerate(calls):  # noqa: B007
            kind, source = _arguments(node)
            whole = context.complete(select([exp.Star()], source.copy()))
            if not any(map(matrix_name, whole.find_all(exp.Table))):
                break
        else:
            raise QueryRefused(f"{matrix_name(node)}() cannot read its own result.")
        context.spend(_size(whole))
        names = _numeric_columns(context, matrix_name(node), whole)
        alias = node.args.get("alias") or exp.TableAlias()
        alias.set("this", alias.this or exp.to_identifier(matrix_name(node)))
        query = _matrix(matrix_name(node), kind, source, names, f"__cte0_{number}")
        others = {key: value for key, value in node.args.items() if key in ("joins", "pivots", "sample")}
        calls.pop(place).replace(exp.Subquery(this=query, alias=alias, **others))


def _arguments(node: exp.Table) -> tuple[str, Expr]:
    name, given = matrix_name(node), node.this.expressions
    basis = given[1].name.lower() if name == "pca" and len(given) == 2 and given[1].is_string else None
    sound = len(given) == 1 or basis in ("covariance", "correlation")
    if not (sound and isinstance(given[0], exp.Query)) or node.db or node.args.get("ordinality"):
        second = ", and then perhaps 'correlation'" * (name == "pca")
        raise ProgrammingError(
            f"{name}() takes a query in brackets{second}: SELECT * FROM {name}((SELECT a, b, c FROM t))"
        )
    return f"pca of {basis or 'covariance'}" if name == "pca" else name, given[0]


def _numeric_columns(context: Context, function: str, query: Expr) -> list[str]:
    columns = context.public.describe(to_sql(query))
    for name, type_ in columns:
        if not types.is_number(type_) and type_ != "BOOLEAN":
            raise ProgrammingError(
                f"{function}() takes numbers and booleans, and {name[:80]} is {type_}. Leave it out, or convert it."
            )
    if len(columns) > MAX_COLUMNS:
        raise QueryRefused(
            f"{function}() takes at most {MAX_COLUMNS} columns, since each adds noise to every entry. Select fewer."
        )
    return [name for name, _ in columns]


def _matrix(function: str, kind: str, source: Expr, names: list[str], cte: str) -> Expr:
    """Centres and scales only even out the noise. The sums include those of a column of ones, which corrects them."""

    def each(pattern: str, separator: str = ", ") -> str:
        return separator.join(pattern.format(n=n) for n in range(1, len(names) + 1))

    def pick(index: str, pattern: str) -> str:
        return f"CASE {index} {each('WHEN {n} THEN ' + pattern, ' ')} ELSE 1e0 END"

    pairs = enumerate(combinations_with_replacement(range(len(names) + 1), 2))
    items = ", ".join(f"{value} AS {name}" for name, (_, value) in MATRICES[function].items())
    octave = f"greatest(floor(log2(abs(nullif({pick('i', 'd{n}')}, 0)))), -{_OCTAVES})"
    query = _filled(
        f"""
        WITH {cte}_rows AS (
            SELECT * FROM (
                SELECT {each("CAST(c{n} AS DOUBLE) AS c{n}")} FROM (SELECT * FROM source) AS s({each("c{n}")})
            )
            WHERE {each("abs(c{n}) < 1e100", " AND ")}
        ), {cte}_centres AS (
            SELECT {each("coalesce(avg(c{n}), 0) AS centre{n}")} FROM {cte}_rows
        ), {cte}_deviations AS (
            SELECT {each("c{n} - centre{n} AS d{n}")} FROM {cte}_rows, {cte}_centres
        ), {cte}_octaves AS (
            SELECT i, octave, count(*) AS n, margin(count(*)) AS error
            FROM (
                SELECT i, CAST({octave} AS INTEGER) AS own
                FROM {cte}_deviations, (VALUES {each("({n})")}) AS places(i)
            )
            JOIN range(-{_OCTAVES}, {_OCTAVES}) AS octaves(octave) ON own = octave
            GROUP BY i, octave
        ), {cte}_rough AS (
            SELECT greatest(max(n), 1) AS size,
                {each("coalesce(max(scale) FILTER (WHERE i = {n}), 1) AS rough{n}")}
            FROM (
                SELECT i, sum(n) AS n, power(2, round(log2(sum(n * power(4, octave + 0.5)) / sum(n)) * 2) / 4) AS scale
                FROM (
                    SELECT * FROM {cte}_octaves WHERE n > 0
                    -- Far above the commonest size, noise that passed for people would swamp the rest.
                    QUALIFY n > 6 * error OR octave <= 3 + arg_max(octave, n) OVER (PARTITION BY i)
                )
                GROUP BY i
            )
        ), {cte}_tails AS (
            -- A few far-out people would set the bound on the whole matrix. Here each row counts once, in its
            -- most extreme column, so the noise is small enough to show them.
            SELECT i, octave, count(*) AS n, margin(count(*)) AS error
            FROM (
                SELECT CASE {each("WHEN z{n} = top THEN {n}", " ")} END AS place,
                    CAST(floor(log2(top)) AS INTEGER) AS own
                FROM (
                    SELECT *, greatest(1, {each("z{n}")}) AS top
                    FROM (SELECT {each("abs(d{n} / rough{n}) AS z{n}")} FROM {cte}_deviations, {cte}_rough)
                )
            )
            JOIN (SELECT * FROM (VALUES {each("({n})")}) AS places(i), range({2 * _OCTAVES}) AS octaves(octave))
                ON place = i AND own = octave
            GROUP BY i, octave
        ), {cte}_scales AS (
            SELECT {each("sqrt(power(rough{n}, 2) + coalesce(tail{n}, 0) / size) AS scale{n}")}
            FROM {cte}_rough, (
                SELECT {each("sum(n * power(rough{n} * power(2, octave + 0.5), 2)) FILTER (WHERE i = {n}) AS tail{n}")}
                FROM {cte}_rough, {cte}_tails
                WHERE octave >= 3 AND n > error * CASE WHEN octave < 10 THEN 3 ELSE 6 END
            )
        ), {cte}_sums AS (
            SELECT slot, sum(product) AS total, margin(sum(product)) AS error
            FROM (
                SELECT slot, {pick("i", "z{n}")} * {pick("j", "z{n}")} AS product
                FROM (SELECT {each("d{n} / scale{n} AS z{n}")} FROM {cte}_deviations, {cte}_scales),
                    (VALUES {", ".join(f"({slot}, {i}, {j})" for slot, (i, j) in pairs)}) AS pairs(slot, i, j)
            )
            GROUP BY slot
        )
        SELECT {items} FROM (
            SELECT unnest({ANALYSE}('{kind}', slots, totals, errors, [{each("scale{n}")}])) AS cell, given AS labels
            FROM {cte}_scales,
                (SELECT list(slot) AS slots, list(total) AS totals, list(error) AS errors FROM {cte}_sums)
        )
        ORDER BY cell[1], cell[2]
        """,
        source=source,
        given=exp.Array(expressions=[*map(exp.Literal.string, names)]),
    )
    for part in query.find_all(exp.CTE):
        if part.alias in (f"{cte}_centres", f"{cte}_octaves", f"{cte}_tails"):
            part.this.meta[PREPARES] = True
        elif part.alias == f"{cte}_sums":
            part.this.meta[IN_RATIO] = "correlation" in kind
    return query


def _cosines(context: Context, tree: exp.Query) -> None:
    """Three sums over the rows that have both values. The margin is carried through as for independent errors."""
    if _calls(tree, _COSINE):
        _spell_out_aliases(context, tree)
    for node in _calls(tree, _COSINE):
        whole: Expr = node.parent if isinstance(node.parent, exp.Filter) and node.arg_key == "this" else node
        context.spend(_COPIES * _size(whole))
        if (
            len(node.expressions) != 2
            or len(_calls(whole, _COSINE)) > 1
            or node.find(exp.Distinct, exp.Order)
        ):
            raise ProgrammingError("cosine_similarity() takes two columns: cosine_similarity(a, b)")
        if isinstance(whole.parent, exp.Window) and whole.arg_key == "this":
            raise QueryRefused("cosine_similarity() is not a window function. Use GROUP BY.")
        a, b = (
            exp.Cast(this=side, to=exp.DataType(this=exp.DType.DOUBLE)) for side in node.copy().expressions
        )
        kept = whole.expression.this if whole is not node else exp.true()
        total = "sum(CASE WHEN a * b IS NOT NULL AND kept THEN {} END)".format
        ab, aa, bb = map(total, ("a * b", "a * a", "b * b"))
        length = f"(CASE WHEN {aa} > 0 AND {bb} > 0 THEN sqrt({aa}) * sqrt({bb}) END)"
        text = f"CASE WHEN abs({ab}) > {length} THEN sign({ab}) ELSE {ab} / {length} END"
        if whole.parent and function_name(whole.parent) == "margin":
            whole = whole.parent
            shares = f"power(margin({aa}) / {aa}, 2) + power(margin({bb}) / {bb}, 2)"
            text = f"sqrt(power(margin({ab}), 2) + power({ab} / 2, 2) * ({shares})) / {length}"
        value = operand(_filled(f"SELECT {text}", a=a, b=b, kept=kept).expressions[0])
        is_item = isinstance(whole.parent, exp.Select) and whole.arg_key == "expressions"
        whole.replace(named(value, whole.meta.get("name") or show(whole)) if is_item else value)


def _calls(tree: Expr, name: str) -> list[exp.Anonymous]:
    return [node for node in tree.find_all(exp.Anonymous) if function_name(node) == name]


def _size(node: Expr) -> int:
    return sum(1 for _ in node.walk())


def _spell_out_aliases(context: Context, tree: exp.Query) -> None:
    """margin(c), where c is the alias of a cosine, is the margin of that call."""
    for node in _calls(tree, "margin"):
        name, query = bare(node.expressions[0]) if node.expressions else None, node.parent_select
        for item in query.expressions if query and isinstance(name, exp.Column) and not name.table else ():
            value = bare(item.unalias())
            core = value.this if isinstance(value, exp.Filter) else value
            if name and item.alias.lower() == name.name.lower() and function_name(core) == _COSINE:
                context.spend(_size(value))
                node.meta["name"] = show(node)
                node.set("expressions", [value.copy()])


def _filled(template: str, **parts: Expr) -> Expr:
    """`template` holds only privsql's own words. The analyst's go in as trees, for the names in `parts`."""
    statement = parse.parse(template)
    assert isinstance(statement, parse.Query)
    for node in list(statement.tree.find_all(exp.Anonymous, exp.Column, exp.Table)):
        if isinstance(node, exp.Anonymous):
            node.meta[ZERO_IF_EXACT] = True
        elif node.name in parts:
            part = parts[node.name].copy()
            node.replace(
                part.subquery() if isinstance(part, exp.Select | exp.SetOperation) else operand(part)
            )
    return statement.tree
