"""What every query must pass, whether or not it reads a protected table."""

import difflib
import re
from collections.abc import Collection, Mapping

from sqlglot import exp

from privsql.errors import ProgrammingError, QueryRefused
from privsql.sql.matrices import ANALYSE, matrix_name
from privsql.trees import Expr, function_name

RESERVED = re.compile(r"__(\d+_|person$|(key|value|margin|cte|set)\d|(release|input|stored)_)", re.I)
"""The names that the planner makes up."""

_WRITES = (exp.DML, exp.DDL, exp.Into, exp.Command, exp.Lock, exp.Copy)
_INSPECTIONS = (exp.Describe, exp.Summarize, exp.Show, exp.Pragma)
_TABLE_FUNCTIONS = (exp.GenerateSeries, exp.Unnest, exp.Explode)
_SCHEMAS = {"main", "public"}

# They report on the server, or act on it, instead of computing from their arguments.
FORBIDDEN_FUNCTIONS = frozenset(
    {
        *("current_setting", "getenv", "getvariable", "stats", "vector_type", "get_block_size"),
        *("current_query", "current_query_id", "current_connection_id", "current_transaction_id"),
        *("nextval", "currval", "setval", "setseed", "sleep_ms", "pg_sleep", "write_log"),
        *("json_serialize_plan", "json_serialize_sql", "json_deserialize_sql"),
        *("pg_get_viewdef", "pg_get_constraintdef", ANALYSE),
    }
)


def check_query(tree: exp.Query, tables: Collection[str]) -> None:
    """Refuse all but a reading query over `tables`.

    Afterwards each table has the policy's spelling, and each CTE a name of its own (`__cte1`), so that
    no later pass has to think about shadowing.
    """
    for node in tree.walk():
        _check_node(node)
    _Names({name.lower(): name for name in tables}).resolve(tree)


def _check_node(node: Expr) -> None:
    if isinstance(node, _WRITES):
        raise QueryRefused(
            "The query would write or lock something, and privsql only reads. Send a plain SELECT."
        )
    if isinstance(node, _INSPECTIONS):
        raise QueryRefused(
            f"{node.key.upper()} cannot be part of a query. Send DESCRIBE or SHOW TABLES alone."
        )
    if isinstance(node, exp.Identifier) and RESERVED.match(node.name):
        raise QueryRefused(f"The name {node.name} is kept for privsql's own use. Choose another.")
    if isinstance(node, exp.Func) and function_name(node) in FORBIDDEN_FUNCTIONS:
        raise QueryRefused(
            f"{function_name(node)}() reaches into the server, so it is not available. "
            "SHOW TABLES, DESCRIBE and EXPLAIN say what there is to know."
        )
    if isinstance(node, exp.Pivot) and not node.args.get("unpivot") and not node.args.get("fields"):
        raise QueryRefused(
            "This PIVOT takes its columns from the data. Write one FILTER (WHERE ...) for each."
        )
    if isinstance(node, exp.Order) and not node.this and isinstance(node.parent, exp.Func):
        raise ProgrammingError("An ORDER BY inside a call follows an argument: first(x ORDER BY day)")
    # sqlglot writes these out unquoted, so their text could become SQL that no check has seen.
    unquoted = None
    if isinstance(node, exp.Var):
        unquoted = node.name
    elif isinstance(node, exp.DataType) and node.args.get("kind"):
        unquoted = node.text("kind")
    elif isinstance(node, exp.Collate):
        unquoted = node.expression.name
    elif isinstance(node, exp.Anonymous):
        unquoted = node.name
    if unquoted is not None and not re.fullmatch(r"\w+|(CURRENT ROW|NO OTHERS)", unquoted, re.A | re.I):
        raise ProgrammingError(f"{unquoted[:40]!r} is not the name of a function, unit, type or collation.")


class _Names:
    def __init__(self, tables: Mapping[str, str]) -> None:
        self.tables = tables
        self.count = 0

    def resolve(self, tree: Expr) -> None:
        stack: list[tuple[Expr, Mapping[str, str]]] = [(tree, {})]
        while stack:
            node, ctes = stack.pop()
            if with_ := node.args.get("with_"):
                for cte in with_.expressions:
                    self.count += 1
                    after = {**ctes, cte.alias.lower(): f"__cte{self.count}"}
                    cte.args["alias"].set("this", exp.to_identifier(f"__cte{self.count}"))
                    body = cte.this.unnest()
                    if with_.recursive and isinstance(body, exp.Union) and not body.args.get("with_"):
                        stack += [
                            (c, after if c is body.expression else ctes) for c in body.iter_expressions()
                        ]
                    else:
                        stack.append((cte.this, ctes))
                    ctes = after
            if isinstance(node, exp.Table):
                self._table(node, ctes)
            elif isinstance(node, exp.Lateral) and not isinstance(node.this, (exp.Query, *_TABLE_FUNCTIONS)):
                raise _no_table_function()
            elif isinstance(node, exp.Column) and node.db.lower() in _SCHEMAS and not node.catalog:
                node.set("db", None)
            stack += [(child, ctes) for child in node.iter_expressions() if child is not with_]

    def _table(self, node: exp.Table, ctes: Mapping[str, str]) -> None:
        if isinstance(node.this, _TABLE_FUNCTIONS) or matrix_name(node):
            return
        if not isinstance(node.this, exp.Identifier):
            raise _no_table_function()
        written = node.name.lower()
        if not node.db and written in ctes:
            name = ctes[written]
            alias = node.args.get("alias") or exp.TableAlias()
            alias.set("this", alias.this or node.this)
            node.set("alias", alias)
        elif written in self.tables and not node.catalog and (not node.db or node.db.lower() in _SCHEMAS):
            name = self.tables[written]
        else:
            raise unknown_table(".".join(part.name for part in node.parts), self.tables.values())
        node.set("this", exp.to_identifier(name, quoted=True))
        node.set("db", None)


def unknown_table(name: str, tables: Collection[str]) -> ProgrammingError:
    close = difflib.get_close_matches(name[:100].lower(), tables, n=1)
    hint = f"Did you mean {close[0]}?" if close else "SHOW TABLES lists those you may use."
    return ProgrammingError(f"There is no table named {name[:100]}. {hint}")


def _no_table_function() -> QueryRefused:
    return QueryRefused(
        "That table function could read files or the server's state. "
        "FROM takes the policy's tables, subqueries, VALUES, range, generate_series, unnest, "
        "pca, covariance_matrix and correlation_matrix."
    )
