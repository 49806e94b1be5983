"""One connection's state, and what each statement does to it. Queries go on to a worker.

A transaction here holds only settings and cursors. No rollback undoes a charge.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from privsql.proxy import commands
from privsql.proxy.channel import Request
from privsql.proxy.commands import Command
from privsql.proxy.messages import Fields, Wire
from privsql.proxy.pool import Answer, Pool
from privsql.proxy.portals import Allowance, Portal, Statement
from privsql.proxy.states import PgError
from privsql.proxy.types import BY_NAME
from privsql.proxy.variables import PRIVACY, REPORTED, Changes, Variables

IDLE, OPEN, FAILED = b"I", b"T", b"E"
_MAX_SAVEPOINTS = _MAX_PORTALS = 1_000


@dataclass(frozen=True)
class _Savepoint:
    name: str
    variables: tuple[Changes, Changes]
    number: int


class Backend:
    def __init__(self, wire: Wire, pool: Pool, allowance: Allowance, analyst: str, database: str) -> None:
        self.analyst, self.status = analyst, IDLE
        self.variables = Variables(analyst, pool.policy.analysts[analyst])
        self.statements: dict[str, Statement] = {}
        self.portals: dict[str, Portal] = {}
        self._wire, self._pool, self._allowance, self._database = wire, pool, allowance, database
        self._savepoints: list[_Savepoint] = []
        self._numbers = itertools.count(1)
        self._began = 0

    def hold(self, owner: object, size: int) -> None:
        self._allowance.take(owner, size, self._pool.policy.proxy.result_mb)

    def statement(self, name: str) -> Statement:
        if name not in self.statements:
            raise PgError("26000", f'There is no prepared statement "{name[:63]}".')
        return self.statements[name]

    def portal(self, name: str) -> Portal:
        if name not in self.portals:
            raise PgError(
                "34000", f'There is no cursor or portal "{name[:63]}". One ends with its transaction.'
            )
        return self.portals[name]

    def open(self, name: str, portal: Portal) -> None:
        if name and name in self.portals:
            raise PgError("42P03", f'The cursor or portal "{name[:63]}" is open already. Close it first.')
        if len(self.portals) >= _MAX_PORTALS:
            raise PgError("54000", f"A connection can have {_MAX_PORTALS:,} cursors and portals. Close some.")
        sql = portal.command.sql if isinstance(portal.command, commands.Query) else ""
        self.hold(portal, len(name) + len(sql) + sum(50 + len(value or b"") for value in portal.values))
        portal.number = next(self._numbers)
        self.portals[name] = portal

    def admit(self, command: Command | None) -> None:
        leaves = isinstance(command, commands.End) or (
            isinstance(command, commands.Savepoint) and command.tag == "ROLLBACK"
        )
        if self.status == FAILED and command and not leaves:
            raise PgError("25P02", "The transaction has failed, and statements are ignored until ROLLBACK.")

    def end_implicit_transaction(self) -> None:
        if self.status == IDLE:
            self._end(commit=True)

    def fail(self) -> None:
        if self.status == IDLE:
            self._end(commit=False)
        else:
            self.status = FAILED

    async def prepare(self, statement: Statement) -> None:
        """Settle the types of its parameters and columns. Nothing runs."""
        command = self._resolved(statement.command)
        if not isinstance(command, commands.Query | commands.Declare):
            statement.fields = await self.describe(Portal(command))
        elif not statement.described:
            reply, _ = await self._ask("prepare", command.sql, Portal(command, statement.oids))
            fields = reply.fields if isinstance(command, commands.Query) else None
            self.hold(statement, 50 * len(reply.oids) + sum(200 + len(name) for name, _ in fields or ()))
            statement.oids, statement.fields, statement.described = reply.oids, fields, True

    async def describe(self, portal: Portal) -> Fields | None:
        """Nothing runs."""
        if portal.fields is None and portal.tag is None:
            match self._resolved(portal.command):
                case commands.Query(sql):
                    portal.fields = (await self._ask("describe", sql, portal))[0].fields
                    self.hold(portal, sum(200 + len(name) for name, _ in portal.fields or ()))
                case commands.Show(name):
                    return self._show(name)[0]
                case commands.Fetch("FETCH", name) if name in self.portals:
                    return self.portals[name].fields
        return portal.fields

    async def run(self, portal: Portal) -> None:
        """Give the portal its tag and rows, unless it has them."""
        if portal.tag is not None:
            return
        command = self._resolved(portal.command)
        if portal.values and not isinstance(command, commands.Query | commands.Declare):
            raise PgError("42P02", "Only a query can have parameters. Write this statement's values in it.")
        match command:
            case commands.Query(sql):
                if portal.started:
                    raise PgError(
                        "55000", "This cursor or portal failed, and cannot run again. Open a new one."
                    )
                portal.started = True
                reply, rows = await self._ask("execute", sql, portal)
                for notice in reply.notices:
                    self._notice(notice)
                self.hold(
                    portal, 0 if rows is None else rows.get_total_buffer_size() + 500 * rows.num_columns
                )
                portal.fields, portal.rows, portal.tag = reply.fields, rows, "SELECT"
            case commands.Show(name):
                portal.fields, portal.rows = self._show(name)
                portal.tag = "SHOW"
            case commands.Declare():
                await self._declare(command, portal)
                portal.tag = "DECLARE CURSOR"
            case commands.Fetch():
                await self._fetch(command, portal)
            case commands.Set(tag, assignments, local):
                if local and self.status == IDLE:
                    self._warn("This lasts only until the transaction ends, and none is open.", "25P01")
                self._set(assignments, local)
                portal.tag = tag
            case commands.Begin(tag, modes):
                if self.status == OPEN:
                    self._warn("A transaction is open already.", "25001")
                self.status = OPEN
                self._set(modes, local=True)
                portal.tag = tag
            case commands.End(commit, chain):
                if self.status == IDLE:
                    self._warn("No transaction is open.", "25P01")
                commit, chain = commit and self.status != FAILED, chain and self.status != IDLE
                self._end(commit)
                self.status, portal.tag = OPEN if chain else IDLE, "COMMIT" if commit else "ROLLBACK"
            case commands.Savepoint(tag, name):
                self._savepoint(tag, name)
                portal.tag = tag
            case commands.Drop(tag, name):
                self._drop(tag, name)
                portal.tag = tag

    def _resolved(self, command: Command | None) -> Command | None:
        """SHOW BUDGET and SHOW TABLES are a worker's to answer."""
        if isinstance(command, commands.Show) and command.name not in ("all", *self.variables.current):
            return commands.Query(command.sql)
        return command

    async def _ask(
        self, action: Literal["prepare", "describe", "execute"], sql: str, portal: Portal
    ) -> Answer:
        request = Request(
            *(action, sql, self._database, self.variables.current),
            self._privacy() if portal.privacy is None else portal.privacy,
            *(portal.oids, portal.values, portal.binary, portal.fields),
        )
        return await self._pool.ask(self.analyst, request)

    def _privacy(self) -> tuple[tuple[str, str], ...]:
        return tuple(item for item in self.variables.changed.items() if item[0] in PRIVACY)

    def _show(self, name: str) -> tuple[Fields, pa.Table]:
        current = self.variables.current
        if name == "all":
            names = sorted(current)
            columns = {
                "name": names,
                "setting": [current[n] for n in names],
                "description": [""] * len(names),
            }
        else:
            columns = {next((n for n in REPORTED if n.lower() == name), name): [current[name]]}
        return tuple((column, BY_NAME["text"]) for column in columns), pa.table(columns)

    def _set(self, assignments: commands.Assignments, local: bool) -> None:
        for name, value in assignments:
            if warning := self.variables.set(name, value, local):
                self._warn(warning)

    async def _declare(self, command: commands.Declare, portal: Portal) -> None:
        if self.status == IDLE and not command.hold:
            raise PgError("25P01", "A cursor needs a transaction. Send BEGIN first, or declare it WITH HOLD.")
        cursor = replace(portal, command=commands.Query(command.sql), hold=command.hold)
        cursor.formats, cursor.privacy = (int(command.binary),), self._privacy()
        await self.describe(cursor)
        self.open(command.name, cursor)

    async def _fetch(self, command: commands.Fetch, portal: Portal) -> None:
        cursor = self.portal(command.name)
        if isinstance(self._resolved(cursor.command), commands.Query):
            await self.run(cursor)
        if cursor.rows is None:
            raise PgError("55000", f'"{command.name[:63]}" is not a query, so it has no rows to fetch.')
        rows = cursor.move(command)
        if command.tag == "MOVE":
            portal.tag = f"MOVE {rows.num_rows}"
            return
        if command.count < 0:  # these rows are a copy
            self.hold(portal, rows.nbytes)
        portal.fields, portal.rows, portal.source, portal.tag = cursor.fields, rows, cursor, "FETCH"

    def _savepoint(self, action: str, name: str) -> None:
        if self.status == IDLE:
            raise PgError("25P01", "Savepoints need a transaction. Send BEGIN first.")
        if action == "SAVEPOINT":
            if len(self._savepoints) >= _MAX_SAVEPOINTS:
                raise PgError(
                    "54000", f"A transaction can have {_MAX_SAVEPOINTS:,} savepoints. RELEASE some."
                )
            self._savepoints.append(_Savepoint(name[:63], self.variables.mark(), next(self._numbers)))
            return
        places = [n for n, savepoint in enumerate(self._savepoints) if savepoint.name == name[:63]]
        if not places:
            raise PgError("3B001", f'There is no savepoint "{name[:63]}".')
        if action == "ROLLBACK":
            savepoint = self._savepoints[places[-1]]
            self._roll_back(savepoint.variables, savepoint.number)
            self.status = OPEN
        del self._savepoints[places[-1] + (action == "ROLLBACK") :]

    def _end(self, commit: bool) -> None:
        if commit:
            self.variables.commit()
        else:
            self._roll_back(None, self._began)
        self.portals = {name: portal for name, portal in self.portals.items() if portal.hold}
        self._savepoints, self._began = [], next(self._numbers)

    def _roll_back(self, mark: tuple[Changes, Changes] | None, number: int) -> None:
        before = self.variables.current
        self.variables.roll_back(mark)
        for name in PRIVACY:
            if (value := self.variables.current[name]) != before[name]:
                self._warn(f"The rollback undid SET {name}, which is {value} again.")
        self.portals = {name: portal for name, portal in self.portals.items() if portal.number < number}

    def _drop(self, tag: str, name: str | None) -> None:
        if tag == "DISCARD ALL":
            if self.status != IDLE:
                raise PgError("25001", "DISCARD ALL cannot run inside a transaction.")
            self.variables.set("all", None)
        if tag in ("DISCARD ALL", "CLOSE CURSOR ALL"):
            self.portals.clear()
        if tag in ("DISCARD ALL", "DEALLOCATE ALL"):
            self.statements = {key: statement for key, statement in self.statements.items() if not key}
        if tag == "CLOSE CURSOR" and name is not None:
            self.portal(name)
            del self.portals[name]
        if tag == "DEALLOCATE" and name is not None:
            self.statement(name)
            del self.statements[name]

    def _notice(self, message: str) -> None:
        if self.variables.current["client_min_messages"].lower() not in ("warning", "error"):
            self._wire.notice(message)

    def _warn(self, message: str, state: str = "01000") -> None:
        if self.variables.current["client_min_messages"].lower() != "error":
            self._wire.notice(message, "WARNING", state)
