"""The one pipeline: check, plan, charge, release, then the outer query. Front ends add no privacy logic."""

import difflib
import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial

import pyarrow as pa
from sqlglot import exp

from privsql.budget import Admission, Answer, Cost, Ledger
from privsql.catalog import Catalog
from privsql.engines.protocol import Engine
from privsql.engines.public import Columns, PublicDatabase
from privsql.errors import BudgetExceeded, OperationalError, ProgrammingError, QueryRefused
from privsql.plan import Plan, Release, plan
from privsql.plan.matrices import write_out
from privsql.plan.previews import counting_its_rows
from privsql.policy import Policy
from privsql.policy.model import MIN_EPSILON
from privsql.release import Inputs, Mechanism, check_releases, needs_delta, public_inputs, run_release
from privsql.settings import Settings
from privsql.sql import parse, postgres
from privsql.sql.check import check_query
from privsql.statements import EXPLAINED, explain_releases, price, show, what_is_left
from privsql.temporal.advice import recommended
from privsql.temporal.states import verify_states
from privsql.trees import select, to_sql

ANSWER_FORMAT = 1
"""Part of each stored answer's key: raise it when a release's table changes its meaning."""

_PLANS_KEPT = 256
FAILED = (
    "The query failed on the protected rows, for a reason that only the steward can see. "
    "It stays charged, and a third failure suspends the analyst."
)

_Command = parse.Explain | parse.Describe | parse.Set | parse.Show
Hold = Callable[[Admission, Release, Inputs], AbstractContextManager[object]]
"""Wraps each reading of private rows. Nothing about the outcome is stored or raised until it has exited."""


@dataclass(frozen=True)
class Result:
    columns: Columns | None
    """None for a statement that gives no rows."""
    rows: pa.Table
    notices: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, columns: Columns, rows: Sequence[Sequence[object]], notices: tuple[str, ...] = ()
    ) -> "Result":
        types = {"VARCHAR": pa.string(), "DOUBLE": pa.float64(), "BIGINT": pa.int64()}
        arrays = [pa.array([row[n] for row in rows], types[type_]) for n, (_, type_) in enumerate(columns)]
        return cls(columns, pa.Table.from_arrays(arrays, [name for name, _ in columns]), notices)


class Session:
    """One analyst's connection. Use it from one thread at a time; sessions may share an engine.

    With `previews`, a query for protected rows gives its columns and a notice in place of a refusal.
    `memory_mb` limits the public database, and `result_mb` each result.
    """

    def __init__(
        self,
        policy: Policy,
        engine: Engine,
        analyst: str,
        dialect: parse.Dialect = "duckdb",
        *,
        previews: bool = False,
        memory_mb: int | None = None,
        result_mb: int | None = None,
        hold: Hold = lambda *_: nullcontext(),
    ) -> None:
        check_analyst(policy, analyst)
        self.policy, self.engine, self.analyst, self.dialect = policy, engine, analyst, dialect
        self.settings = self._defaults = Settings.default(policy.analysts[analyst])
        self.catalog = Catalog(policy, engine, policy.analysts[analyst].role)
        self._plans: OrderedDict[tuple[str, str], tuple[Plan, list[str]]] = OrderedDict()
        self._previews, self._result_mb, self._hold = previews, result_mb, hold
        self._recommended = cache(partial(recommended, policy))
        self._ledger = Ledger(policy)
        try:
            verify_states(policy, engine, self._ledger)
        except BaseException:
            self._ledger.close()
            raise
        self._public = PublicDatabase(self.catalog.schemas, self.catalog.contents, memory_mb)

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Result:
        with self._logging_refusals(sql, parameters):
            statement = self._prepare(sql, parameters)
            if isinstance(statement, Plan):
                return self._answer(self._guaranteed(statement), _logged(sql, parameters))
            return self._command(statement)

    def describe(
        self, sql: str, parameters: Sequence[object] = (), *, stand_ins: bool = False
    ) -> Columns | None:
        """The columns that `execute` would give. It reads no private row, costs nothing and sets nothing.

        `stand_ins` says that the parameters only show their types. The real values may yet be accepted, so
        a query that cannot be protected is described all the same.
        """
        with self._logging_refusals(sql, parameters):
            try:
                statement = self._prepare(sql, parameters)
            except QueryRefused:
                if stand_ins and isinstance(query := parse.parse(sql, parameters, self.dialect), parse.Query):
                    return self._plan(query.tree, columns_only=True).columns
                raise
            match statement:
                case Plan():
                    return statement.columns
                case parse.Explain():
                    return EXPLAINED
                case parse.Set():
                    return None
            return self._command(statement).columns

    def close(self) -> None:
        self._public.close()
        self._ledger.close()

    @contextmanager
    def _logging_refusals(self, sql: str, parameters: Sequence[object]) -> Iterator[None]:
        try:
            yield
        except (QueryRefused, BudgetExceeded) as error:
            self._ledger.note(
                "refused", analyst=self.analyst, sql=_logged(sql, parameters), detail=str(error)
            )
            raise

    def _prepare(self, sql: str, parameters: Sequence[object]) -> Plan | _Command:
        key = (sql, repr([(type(value), value) for value in parameters]))
        if key in self._plans:
            self._plans.move_to_end(key)
            planned, versions = self._plans[key]
            # A plan counts public rows, so it lasts only as long as they do.
            if self._public.load(planned.tables) == versions:
                return planned
        statement = parse.parse(sql, parameters, self.dialect)
        if not isinstance(statement, parse.Query):
            return statement
        planned = self._plan(statement.tree)
        versions = self._public.load(planned.tables)
        if not planned.varies:
            self._plans[key] = (planned, versions)
            if len(self._plans) > _PLANS_KEPT:
                self._plans.popitem(last=False)
        return planned

    def _command(self, statement: _Command) -> Result:
        match statement:
            case parse.Explain(tree):
                return Result.of(EXPLAINED, list(self._explain(self._guaranteed(self._plan(tree)))))
            case parse.Describe(str() as table):
                return Result.of(*self.catalog.describe(table))
            case parse.Describe(tree):
                assert not isinstance(tree, str)
                return Result.of(
                    (("column_name", "VARCHAR"), ("column_type", "VARCHAR")), self._plan(tree).columns
                )
            case parse.Set(name, value):
                self.settings = self.settings.changed(name, value, self._defaults)
                return Result(None, pa.table({}))
            case parse.Show(name):
                return Result.of(*show(name, self.settings, self.catalog, self._ledger, self.analyst))

    def _plan(self, tree: exp.Query, *, columns_only: bool = False) -> Plan:
        wanted = None
        if self.dialect == "postgres":
            tree, wanted = parse.from_postgres(tree, self.catalog.schemas)
        check_query(tree, self.catalog.schemas.keys())
        notices = self.catalog.debias(tree)
        write_out(tree, self.policy, self.catalog.schemas, self._public)
        planned = self._without_rows(tree) if columns_only else self._plan_or_preview(tree)
        planned = replace(planned, notices=(*notices, *planned.notices))
        if wanted is None:
            return planned
        outer, columns = postgres.conform(planned.outer, planned.columns, wanted)
        return replace(planned, outer=outer, columns=columns)

    def _plan_or_preview(self, tree: exp.Query) -> Plan:
        spare = tree.copy() if self._previews else None
        try:
            return self._plan_checked(tree)
        except QueryRefused as refusal:
            if spare is None or not self._lists_protected_rows(spare):
                raise
            notice = f"This preview shows the columns and no rows. {refusal}"
            return replace(self._without_rows(spare), notices=(notice,))

    def _plan_checked(self, tree: exp.Query) -> Plan:
        return plan(tree, self.policy, self.catalog.schemas, self._public)

    def _without_rows(self, tree: exp.Query) -> Plan:
        planned = self._plan_checked(select([exp.Star()], tree.copy()).limit(0))
        # A subquery's repeated names are numbered, where a result's are not.
        return replace(planned, columns=self._public.describe(to_sql(tree)))

    def _lists_protected_rows(self, tree: exp.Query) -> bool:
        try:
            counting = counting_its_rows(tree)
            return counting is not None and bool(self._plan_checked(counting).releases)
        except ProgrammingError:
            return False

    def _guaranteed(self, planned: Plan) -> Plan:
        """Under the temporal guarantee if it qualifies, which Gaussian noise never does."""
        ordinary = self.settings.guarantee == "person" or self.settings.mechanism == "gaussian"
        return planned if ordinary else planned.temporal()

    def _mechanism(self, planned: Plan) -> Mechanism:
        # For whole counts that a person moves by 1, staircase noise is the same thing.
        return "laplace" if planned.periods else self.settings.mechanism

    def _answer(self, planned: Plan, sql: str) -> Result:
        self._public.notices.clear()
        said: tuple[str, ...] = ()
        paid: tuple[str, ...] = ()
        if planned.releases:
            answer, admission = self._release(planned, sql)
            run = partial(self._outer, planned, answer.tables)
            again = admission.stored and not planned.varies
            rows = self._public.remember((planned.outer, admission.number), run) if again else run()
            said, paid = answer.notices, (self._cost_notice(planned, admission),)
        else:
            self._ledger.note("public", analyst=self.analyst, sql=sql)
            rows = self._outer(planned, {})
        notices = (*planned.notices, *said, *dict.fromkeys(self._public.notices), *paid)
        return Result(planned.columns, rows.rename_columns([name for name, _ in planned.columns]), notices)

    def _outer(self, planned: Plan, releases: Mapping[str, pa.Table]) -> pa.Table:
        with self._public.holding(releases):
            if self._result_mb:
                return self._public.run_within(planned.outer, self._result_mb)
            return self._public.run(planned.outer)

    def _epsilon(self, planned: Plan) -> Fraction:
        """One count at the ordinary budget's default could fill a period, and block its neighbours for good."""
        timed = () if self.settings.epsilon_is_chosen else planned.periods
        return min([self.settings.epsilon, *(self._recommended(table) or MIN_EPSILON for table in timed)])

    def _cost(self, planned: Plan) -> Cost:
        settings = self.settings
        if not any(needs_delta(release, settings.mechanism) for release in planned.releases):
            return Cost(self._epsilon(planned))
        if not settings.delta:
            raise QueryRefused(
                "This query needs a delta above 0: it uses Gaussian noise, or must choose its groups privately. "
                "SET delta = 1e-9, or group by values that the policy or an IN list makes public."
            )
        return Cost(settings.epsilon, settings.delta)

    def _key(self, planned: Plan, cost: Cost) -> str:
        """What a stored answer is filed under."""
        reads = {name for release in planned.releases for name in release.reads}
        tables = {name for release in planned.releases for name in release.tables}
        parts = (
            *(ANSWER_FORMAT, sorted(release.name for release in planned.releases), self.catalog.role),
            *(cost, self._mechanism(planned), self.engine.version(sorted(tables)), self._public.load(reads)),
            *planned.periods.items(),
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _release(self, planned: Plan, sql: str) -> tuple[Answer, Admission]:
        cost, mechanism = self._cost(planned), self._mechanism(planned)
        key = self._key(planned, cost)
        names = {release.name for release in planned.releases}
        # Whatever can fail on public data alone does so before the charge.
        ready: dict[str, Inputs] = {}
        if not (self.settings.reuse and self._ledger.peek(self.analyst, key)):
            check_releases(self.engine, planned.releases, self._public)
            ready = {
                r.name: public_inputs(r, self._public) for r in planned.releases if not names & set(r.reads)
            }
        admission = self._ledger.admit(
            self.analyst, cost, key=key, sql=sql, reuse=self.settings.reuse, read=planned.periods
        )
        if admission.stored:
            return admission.stored, admission

        tables: dict[str, pa.Table] = {}
        notices: list[str] = []
        with_delta = [release for release in planned.releases if needs_delta(release, mechanism)]
        for release in planned.releases:
            with self._public.holding({} if release.name in ready else tables):
                inputs = ready.get(release.name) or public_inputs(release, self._public)
            delta = cost.delta / len(with_delta) if release in with_delta else cost.delta * 0
            tables[release.name], said = self._run(
                admission, release, inputs, Cost(cost.epsilon * planned.share(release), delta), mechanism
            )
            notices += [] if release.prepares else said
        answer = Answer(tables, tuple(dict.fromkeys(notices)))
        self._ledger.store(admission, answer)
        return answer, admission

    def _run(
        self, admission: Admission, release: Release, inputs: Inputs, share: Cost, mechanism: Mechanism
    ) -> tuple[pa.Table, list[str]]:
        """An error on private rows may quote them, so it goes to the steward and is not even chained."""
        try:
            with self._hold(admission, release, inputs), self.engine.snapshot() as snapshot:
                return run_release(snapshot, release, inputs, share.epsilon, share.delta, mechanism)
        except OperationalError:
            # The engine's own, such as a source that was replaced: nothing to do with the rows or the analyst.
            raise
        except Exception as error:
            if type(error) is RuntimeError and str(error) == "Query interrupted":
                # This is how DuckDB passes on Ctrl-C.
                raise KeyboardInterrupt from None
            self._ledger.fail(admission, f"{type(error).__name__}: {error}")
        raise OperationalError(FAILED)

    def _cost_notice(self, planned: Plan, admission: Admission) -> str:
        cost, paid = self._cost(planned), "This is a stored answer, so it was free"
        paid = f"This cost {price(self.policy, planned, cost)}" if admission.charged else paid
        return f"{paid}. {what_is_left(self._ledger, self.analyst, planned, cost)}"

    def _explain(self, planned: Plan) -> Iterator[tuple[str, str]]:
        if not planned.releases:
            yield "cost", "free: no protected row is read"
        else:
            check_releases(self.engine, planned.releases, self._public)
            cost = self._cost(planned)
            stored = self.settings.reuse and self._ledger.peek(self.analyst, self._key(planned, cost))
            yield "cost", "free: a stored answer, bought for " * stored + price(self.policy, planned, cost)
            tables = sorted({name for release in planned.releases for name in release.tables})
            timed = self._ledger.series(tables, self.analyst)
            yield from explain_releases(planned, cost, self._mechanism(planned), timed)
        yield "public SQL", planned.outer


def check_analyst(policy: Policy, analyst: str) -> None:
    if analyst not in policy.analysts:
        close = difflib.get_close_matches(str(analyst), policy.analysts, n=1)
        hint = f"Did you mean {close[0]}?" if close else "The steward lists them under `analysts`."
        raise ProgrammingError(f"The policy has no analyst named {analyst!r}. {hint}")


def _logged(sql: str, parameters: Sequence[object]) -> str:
    text = f"{sql}\n-- parameters: {list(parameters)!r}" if parameters else sql
    return text.encode(errors="replace").decode()
