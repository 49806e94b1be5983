"""The ledger: charges each query before it runs, keeps its answer, and logs who did what."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction

from privsql.budget import accounts, answers, composition, periods
from privsql.budget.accounts import Account, Balance
from privsql.budget.answers import Answer
from privsql.budget.composition import Cost
from privsql.budget.periods import Periods, Series
from privsql.errors import BudgetExceeded, InternalError, OperationalError, ProgrammingError
from privsql.policy.model import Budget, Policy
from privsql.state import LEDGER, open_part

FAILURES_TO_SUSPEND = 3
# A refused statement may be of any size, and costs its sender nothing.
LOGGED_CHARACTERS = 100_000

_FREE = Cost(Fraction(0))


@dataclass(frozen=True)
class Admission:
    """Leave to answer one query: with `stored`, or where that is None by drawing noise once."""

    stored: Answer | None
    charged: bool
    analyst: str
    key: str
    entry: int  # its row in the log
    number: int | None = None  # that of the stored answer


@dataclass(frozen=True)
class Entry:
    """One line of the audit log. It is for the steward: `detail` may quote private values."""

    time: datetime
    analyst: str | None
    event: str
    epsilon: float
    delta: float
    sql: str | None
    detail: str


class Ledger:
    """One connection to a policy's ledger, for one thread at a time. Any number may be open at once."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._db = open_part(policy, LEDGER)
        self._caught_up: set[str] = set()

    def admit(
        self, analyst: str, cost: Cost, *, key: str, sql: str, reuse: bool, read: Periods | None = None
    ) -> Admission:
        """Charge for a query, durably, or raise and charge nothing.

        With `read`, the query only counts heads in those periods, and is charged to them in place of the budget.
        Queries that race under one key each pay and each draw: noise not yet stored cannot be shared.
        """
        cost = composition.checked(cost)
        self._budget(analyst)
        free = reuse and self.peek(analyst, key)
        if not free and analyst not in self._caught_up:
            # After a budget is edited this reads the whole history, which must not happen under the lock.
            with self._db.reporting():
                self._accounts(analyst)
            self._caught_up.add(analyst)
        with self._db.transaction(durable=not free):
            if self.suspended(analyst):
                raise OperationalError(
                    f"{analyst} is suspended, because {FAILURES_TO_SUSPEND} queries failed while reading "
                    f"protected data. The steward can lift this: privsql budget POLICY --resume {analyst}"
                )
            if reuse and (own := answers.paid_for(self._db, analyst, key)) is not None:
                entry = self._record("repeated", analyst, sql)
                return Admission(answers.load(self._db, own), False, analyst, key, entry, own)
            if free:  # a crash or a failover has just lost it, and this transaction is not durable
                raise OperationalError("The ledger has lost this query's stored answer. Try again.")
            first = answers.first_draw(self._db, key) if reuse else None
            if read:
                entry = self._charge_periods(analyst, cost, sql, read, fresh=first is None)
            else:
                entry = self._charge(analyst, cost, sql, fresh=first is None)
            if first is None:
                return Admission(None, True, analyst, key, entry)
            answers.grant(self._db, analyst, key, first)
            return Admission(answers.load(self._db, first), True, analyst, key, entry, first)

    def store(self, admission: Admission, answer: Answer) -> None:
        """Keep a fresh answer. Losing it would cost a second charge and no privacy, so it is not synced."""
        if admission.stored is not None:
            raise InternalError("A new answer was drawn for a query that had paid only for a stored one.")
        with self._db.transaction(durable=False):
            number = answers.save(self._db, admission.key, admission.entry, answer)
            answers.grant(self._db, admission.analyst, admission.key, number)

    def fail(self, admission: Admission, cause: str) -> None:
        """The private stage failed. That can itself tell of the data, so the charge stands."""
        analyst = admission.analyst
        with self._db.transaction(durable=True):
            (sql,) = self._db.execute("SELECT sql FROM log WHERE id = ?", (admission.entry,)).fetchone()
            self._record("failed", analyst, sql, cause)
            already = self.suspended(analyst)
            self._db.execute(
                "INSERT INTO failures VALUES (?, ?) ON CONFLICT DO NOTHING", (analyst, admission.entry)
            )
            if self.suspended(analyst) and not already:
                self._record("suspended", analyst, detail=f"{FAILURES_TO_SUSPEND} queries failed")

    def peek(self, analyst: str, key: str) -> bool:
        """Whether this analyst has already paid for an answer under the key."""
        with self._db.reporting():
            return answers.paid_for(self._db, analyst, key) is not None

    def balance(self, analyst: str, cost: Cost) -> Balance:
        """`queries_left` counts fresh queries at this cost, within the shared cap too."""
        with self._db.reporting():
            return accounts.balance(self._accounts(analyst), composition.checked(cost))

    def shared_balance(self) -> Balance | None:
        """`queries_left` counts queries at the largest of the analysts' default epsilons."""
        if self._policy.budget is None:
            return None
        epsilon = max((a.query_epsilon for a in self._policy.analysts.values()), default=Fraction(1))
        with self._db.reporting():
            return accounts.balance([accounts.read(self._db, None, self._policy.budget)], Cost(epsilon))

    def series(self, tables: Iterable[str], analyst: str | None) -> list[Series]:
        """The periods of those of the tables that have `time`. With no analyst, those of any shared cap."""
        with self._db.reporting():
            return [
                found for name in tables if (found := periods.read(self._db, self._policy, name, analyst))
            ]

    def is_verified(self, version: str) -> bool:
        with self._db.reporting():
            return bool(self._db.execute("SELECT 1 FROM verified WHERE version = ?", (version,)).fetchone())

    def set_verified(self, version: str) -> None:
        with self._db.transaction(durable=False):
            self._db.execute("INSERT INTO verified VALUES (?) ON CONFLICT DO NOTHING", (version,))

    def note(
        self, event: str, *, analyst: str | None = None, sql: str | None = None, detail: str = ""
    ) -> None:
        """Log an event that costs nothing. The steward's own are rare and weighty, so those are synced."""
        with self._db.transaction(durable=analyst is None):
            self._record(event, analyst, sql and sql[:LOGGED_CHARACTERS], detail[:LOGGED_CHARACTERS])

    def log(self) -> list[Entry]:
        """Every entry, oldest first."""
        with self._db.reporting():
            rows = self._db.execute(
                "SELECT time, analyst, event, epsilon, delta, sql, detail FROM log ORDER BY id"
            )
            return [
                Entry(
                    datetime.fromisoformat(time), analyst, event, _float(epsilon), _float(delta), sql, detail
                )
                for time, analyst, event, epsilon, delta, sql, detail in rows
            ]

    def suspended(self, analyst: str) -> bool:
        with self._db.reporting():
            row = self._db.execute("SELECT count(*) FROM failures WHERE analyst = ?", (analyst,)).fetchone()
        return bool(row[0] >= FAILURES_TO_SUSPEND)

    def resume(self, analyst: str) -> None:
        """Lift a suspension, and count the analyst's failures from zero again."""
        self._budget(analyst)
        with self._db.transaction(durable=True):
            if self._db.execute("DELETE FROM failures WHERE analyst = ?", (analyst,)).rowcount:
                self._record("resumed", analyst)

    def close(self) -> None:
        self._db.close()

    def _budget(self, analyst: str) -> Budget:
        if analyst not in self._policy.analysts:
            raise ProgrammingError(
                f"The policy has no analyst {analyst!r}. They are listed under `analysts`."
            )
        return self._policy.analysts[analyst].budget

    def _accounts(self, analyst: str) -> list[Account]:
        """The analyst's own, then the shared cap if the policy has one."""
        found = [accounts.read(self._db, analyst, self._budget(analyst))]
        if self._policy.budget is not None:
            found.append(accounts.read(self._db, None, self._policy.budget))
        return found

    def _charge(self, analyst: str, cost: Cost, sql: str, *, fresh: bool) -> int:
        standing = self._accounts(analyst)
        if not accounts.queries_left(standing if fresh else standing[:1], cost):
            raise BudgetExceeded(accounts.refusal(standing, cost))
        entry = self._record("charged" if fresh else "copied", analyst, sql, cost=cost)
        accounts.charge(self._db, analyst, entry)
        if fresh:  # with no shared cap too, since one added later applies to the whole history
            accounts.charge(self._db, None, entry)
        self._accounts(analyst)  # caches the new totals in this commit, so that `balance` need not write
        return entry

    def _charge_periods(self, analyst: str, cost: Cost, sql: str, read: Periods, *, fresh: bool) -> int:
        if cost.delta:
            raise InternalError("A query that needs a delta was about to be charged by period.")
        payers = [analyst, None] if fresh else [analyst]
        periods.check([series for payer in payers for series in self.series(read, payer)], read, cost.epsilon)
        detail = f"by period: {periods.spell(self._policy, read, cost.epsilon)}"
        entry = self._record("charged" if fresh else "copied", analyst, sql, detail, cost)
        for payer in payers:
            periods.charge(self._db, self._policy, payer, entry, read, cost.epsilon)
        return entry

    def _record(
        self, event: str, analyst: str | None, sql: str | None = None, detail: str = "", cost: Cost = _FREE
    ) -> int:
        time = datetime.now(UTC).isoformat()
        row = (time, analyst, event, str(cost.epsilon), str(cost.delta), sql, detail)
        # An analyst's text may hold half a surrogate pair, which is not UTF-8, or a NUL, which PostgreSQL refuses.
        storable = [
            text and text.encode(errors="backslashreplace").decode().replace("\0", r"\x00") for text in row
        ]
        entry: int = self._db.execute(
            "INSERT INTO log (time, analyst, event, epsilon, delta, sql, detail) "
            "VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id",
            storable,
        ).fetchone()[0]
        return entry


def _float(exact: str) -> float:
    return float(Fraction(exact))
