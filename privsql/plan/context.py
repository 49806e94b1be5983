"""What the passes share while one query is planned. All of it is public knowledge."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from re import sub

from sqlglot import exp

from privsql.engines.protocol import Schema
from privsql.engines.public import Columns, PublicDatabase
from privsql.errors import ProgrammingError, QueryRefused
from privsql.plan.model import ByPeriod, Release
from privsql.policy import Policy
from privsql.sql.types import constant
from privsql.trees import Expr, column, named, rewrite, select, to_sql

MAX_WORK = 200_000
"""Tree nodes that one plan may build. Aliases and CTEs are expanded, so a short query can be a vast one."""


@dataclass(frozen=True)
class ColumnFacts:
    type: str
    width: float = 1
    """How long its text can be, in stored cells."""
    bounds: tuple[float, float] | None = None


class Context:
    def __init__(self, policy: Policy, schemas: Mapping[str, Schema], public: PublicDatabase) -> None:
        self.policy, self.schemas, self.public = policy, schemas, public
        self.columns: dict[str, ColumnFacts] = {}
        self.ctes: dict[str, exp.CTE] = {}
        self.releases: dict[str, Release] = {}
        self.by_period: dict[str, ByPeriod] = {}
        self._work = 0

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise QueryRefused(
                "The query is too large once its aliases and CTEs are written out. Split it into smaller ones."
            )

    def new_id(self, label: str, facts: ColumnFacts) -> str:
        self.spend(1)
        id_ = f"__{len(self.columns)}_{sub(r'[^a-z0-9_]', '_', label.lower())[:40]}"
        self.columns[id_] = facts
        return id_

    def type_of(self, id_: str) -> str:
        return self.columns[id_].type

    def tables_in(self, node: Expr) -> list[str]:
        """The tables, releases and CTEs that `node` reads, each after those that it reads in turn."""
        found: list[str] = []
        seen: set[str] = set()

        def visit(part: Expr) -> None:
            for name in [table.name for table in part.find_all(exp.Table)]:
                if name and name not in seen:
                    seen.add(name)
                    if name in self.ctes:
                        visit(self.ctes[name].this)
                    found.append(name)

        visit(node)
        return found

    def is_protected(self, name: str) -> bool:
        return name in self.schemas and self.policy.tables[name].protection == "noise"

    def reads_protected(self, node: Expr) -> bool:
        return any(map(self.is_protected, self.tables_in(node)))

    def reads_release(self, node: Expr) -> bool:
        return any(name in self.releases for name in self.tables_in(node))

    def is_recursive(self, cte: str) -> bool:
        return any(table.name == cte for table in self.ctes[cte].this.find_all(exp.Table))

    def complete(self, query: Expr, *, stubs: bool = False) -> Expr:
        """`query` with the CTEs it needs. With `stubs`, releases stand in as tables with no rows."""
        names = self.tables_in(query)
        ctes = [self.ctes[name].copy() for name in names if name in self.ctes]
        if stubs:
            ctes = [_stub(self.releases[name]) for name in names if name in self.releases] + ctes
        if not ctes:
            return query
        whole = (
            query.copy()
            if isinstance(query, exp.Select | exp.SetOperation)
            else select([exp.Star()], query.copy())
        )
        recursive = any(self.is_recursive(name) for name in names if name in self.ctes)
        whole.set("with_", exp.With(expressions=ctes, recursive=recursive))
        return whole

    def describe(self, query: Expr) -> Columns:
        return self.public.describe(to_sql(self.complete(query, stubs=True)))

    def binds(self, query: Expr) -> bool:
        try:
            self.describe(query)
        except ProgrammingError:
            return False
        return True

    def measure(self, query: Expr) -> int | None:
        """The one number that a public query gives, or None while it waits on a release."""
        if self.reads_release(query):
            return None
        self.public.load(self.tables_in(query))
        (number,) = self.public.row(to_sql(self.complete(query)))
        assert isinstance(number, int)
        return number

    def types(self, expressions: Sequence[Expr]) -> list[str]:
        """The types of resolved expressions that hold no subquery."""
        asked = [e for e in expressions if not isinstance(e, exp.Column)]
        answers = iter(self._bind(asked) if asked else ())
        return [self.type_of(e.name) if isinstance(e, exp.Column) else next(answers) for e in expressions]

    def _bind(self, expressions: list[Expr]) -> list[str]:
        stand_ins: dict[str, str] = {}

        def by_type(node: Expr) -> Expr | None:
            if not isinstance(node, exp.Column):
                return None
            return column(stand_ins.setdefault(self.type_of(node.name), f"c{len(stand_ins)}"))

        items = [named(rewrite(e, by_type), f"t{n}") for n, e in enumerate(expressions)]
        query = select(items, typed_nulls({name: type_ for type_, name in stand_ins.items()}))
        return [type_ for _, type_ in self.public.describe(to_sql(query))]

    def evaluate(self, constants: Iterable[Expr]) -> list[str | None]:
        """Each constant expression's value, as DuckDB spells it."""
        texts = [exp.Cast(this=c.copy(), to=exp.DataType(this=exp.DType.TEXT)) for c in constants]
        row = self.public.row(to_sql(select(texts))) if texts else ()
        return [None if value is None else str(value) for value in row]


def typed_nulls(columns: Mapping[str, str]) -> exp.Select:
    return select(named(constant(None, type_), name) for name, type_ in columns.items())


def result_columns(release: Release) -> dict[str, str]:
    keys = {f"__key{n}": type_ for n, type_ in enumerate(release.key_types)}
    numbers = range(len(release.statistics))
    return keys | {f"__{part}{n}": "DOUBLE" for n in numbers for part in ("value", "margin")}


def _stub(release: Release) -> exp.CTE:
    alias = exp.TableAlias(this=exp.to_identifier(release.name))
    return exp.CTE(this=typed_nulls(result_columns(release)), alias=alias)


def label(id_: str) -> str:
    return id_.split("_", 3)[3]


def show(node: Expr) -> str:
    """A resolved expression as the analyst would write it. Equal expressions show alike in every query."""

    def spell(part: Expr) -> Expr:
        is_id = isinstance(part, exp.Column) and part.name[:2] == "__" and part.name[2:3].isdigit()
        return exp.column(label(part.name)) if is_id else part

    return node.transform(spell).sql("duckdb", comments=False, normalize_functions="lower")
