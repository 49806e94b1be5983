"""Splits a message into statements, and reads those that concern the connection and not the data."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from privsql.proxy.states import PgError

_QUOTED = (
    r"""(?<![\w$])[Ee]'(?:[^'\\]++|\\.|'')*+'|'(?:[^']++|'')*+'|"(?:[^"]++|"")*+\""""
    r"|(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*+)?\$).*?(?:(?P=tag)|\Z)"
)
_LANDMARK = re.compile(rf"{_QUOTED}|--[^\n\r]*+|/\*|;|['\"].*", re.S)
_TOKEN = re.compile(rf"{_QUOTED}|[+-]?(?:\d++\.?\d*+|\.\d++)(?:[Ee][+-]?\d++)?(?!\w)|[\w$]++|.", re.S)
_BLANK = re.compile(r"(?:\s++|--[^\n\r]*+)*+")
_COMMENT_MARK = re.compile(r"/\*|\*/")
_MAX_TOKENS = 50
_MAX_STATEMENTS = 1_000
_MAX_LANDMARKS = 30_000
_LEVELS = ("serializable", "repeatable read", "read committed", "read uncommitted")
_SPELT_OUT = {
    "time zone": "timezone",
    "transaction isolation level": "transaction_isolation",
    "session authorization": "session_authorization",
}

Assignments = tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Query:
    """Anything that a worker must judge."""

    sql: str


@dataclass(frozen=True)
class Begin:
    tag: str
    modes: Assignments


@dataclass(frozen=True)
class End:
    commit: bool
    chain: bool


@dataclass(frozen=True)
class Savepoint:
    tag: Literal["SAVEPOINT", "RELEASE", "ROLLBACK"]
    name: str


@dataclass(frozen=True)
class Set:
    tag: str
    assignments: Assignments
    """A value of None restores the default."""
    local: bool = False


@dataclass(frozen=True)
class Show:
    name: str
    sql: str


@dataclass(frozen=True)
class Declare:
    name: str
    sql: str
    binary: bool
    hold: bool


@dataclass(frozen=True)
class Fetch:
    tag: str
    name: str
    how: Literal["step", "absolute", "relative"]
    count: int


@dataclass(frozen=True)
class Drop:
    tag: str
    name: str | None = None
    """None for all."""


Command = Query | Begin | End | Savepoint | Set | Show | Declare | Fetch | Drop


def split(text: str) -> list[str]:
    """The statements that are not empty."""
    too_many = PgError("54001", "The message has too many statements, quotes or comments. Split it.")
    if text.count("/*") > _MAX_LANDMARKS:
        raise too_many
    statements: list[str] = []
    start, at, seen = 0, 0 if ";" in text else len(text), 0
    while found := _LANDMARK.search(text, at):
        # This runs in the server's own process, so it must be brief.
        if (seen := seen + 1) > _MAX_LANDMARKS or len(statements) > _MAX_STATEMENTS:
            raise too_many
        at = _past_comment(text, found.start()) if found[0] == "/*" else found.end()
        if found[0] == ";":
            statements.append(text[start : found.start()])
            start = at
    return [sql for sql in (*statements, text[start:]) if _past_blanks(sql, 0) < len(sql)]


def _past_comment(text: str, at: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, at):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise PgError("42601", "A comment is not closed. End it with */.")


def _past_blanks(text: str, at: int) -> int:
    while (blank := _BLANK.match(text, at)) and text.startswith("/*", at := blank.end()):
        at = _past_comment(text, at)
    return at


class _Words:
    def __init__(self, sql: str) -> None:
        self.sql, self._at, self._taken = sql, _past_blanks(sql, 0), 0

    def rest(self) -> str:
        return self.sql[self._at :]

    def next(self) -> str:
        token = _TOKEN.match(self.sql, self._at)
        self._taken += 1
        if token is None or self._taken > _MAX_TOKENS:
            raise self.error()
        self._at = _past_blanks(self.sql, token.end())
        return token[0]

    def peek(self) -> str:
        token = _TOKEN.match(self.sql, self._at)
        return token[0].lower() if token else ""

    def take(self, *phrases: str) -> str:
        """The first of these that comes next, or nothing."""
        for phrase in phrases:
            before = self._at, self._taken
            if all(self.peek() == word and self.next() for word in phrase.split()):
                return phrase
            self._at, self._taken = before
        return ""

    def need(self, *phrases: str) -> str:
        if not (phrase := self.take(*phrases)):
            raise self.error()
        return phrase

    def name(self) -> str:
        if not re.match(r'[^\W\d]|".', self.peek()):
            raise self.error()
        return _unquoted(self.next())

    def error(self) -> PgError:
        near = self.rest()[:40]
        return PgError("42601", f"Syntax error near: {near}" if near else "The statement ends too soon.")


def _unquoted(token: str) -> str:
    if token[:2] in ("E'", "e'"):
        return re.sub(r"\\(.)|'(')", r"\1\2", token[2:-1])
    return token[1:-1].replace(token[0] * 2, token[0]) if token[0] in "'\"" else token.lower()


def read_command(sql: str) -> Command:
    words = _Words(sql)
    verb = words.next().upper()
    command: Command
    match verb:
        case "BEGIN" | "START":
            words.need("transaction") if verb == "START" else words.take("work", "transaction")
            command = Begin("BEGIN" if verb == "BEGIN" else "START TRANSACTION", tuple(_modes(words)))
        case "COMMIT" | "END" | "ROLLBACK" | "ABORT":
            words.take("work", "transaction")
            if verb == "ROLLBACK" and words.take("to savepoint", "to"):
                command = Savepoint("ROLLBACK", words.name())
            else:
                command = End(
                    verb in ("COMMIT", "END"), words.take("and chain", "and no chain") == "and chain"
                )
        case "SAVEPOINT":
            command = Savepoint("SAVEPOINT", words.name())
        case "RELEASE":
            words.take("savepoint")
            command = Savepoint("RELEASE", words.name())
        case "SET":
            command = _set(words)
        case "RESET":
            command = Set("RESET", ((_setting(words), None),))
        case "SHOW":
            name = _setting(words)
            return Query(sql) if words.rest() else Show(name, sql)
        case "DECLARE":
            return _declare(words)
        case "FETCH" | "MOVE":
            command = _fetch(verb, words)
        case "CLOSE":
            command = Drop("CLOSE CURSOR ALL") if words.take("all") else Drop("CLOSE CURSOR", words.name())
        case "DEALLOCATE":
            words.take("prepare")
            command = Drop("DEALLOCATE ALL") if words.take("all") else Drop("DEALLOCATE", words.name())
        case "DISCARD":
            command = Drop(f"DISCARD {words.need('all', 'plans', 'sequences', 'temporary', 'temp').upper()}")
        case "UNLISTEN":
            command = Drop("UNLISTEN", words.next())
        case _:
            return Query(sql)
    if words.rest():
        raise words.error()
    return command


def _modes(words: _Words, prefix: str = "") -> Iterator[tuple[str, str]]:
    while words.rest():
        if words.take("isolation level"):
            yield f"{prefix}transaction_isolation", words.need(*_LEVELS)
        elif mode := words.take("read only", "read write"):
            yield f"{prefix}transaction_read_only", "on" if mode == "read only" else "off"
        else:
            words.need(",", "deferrable", "not deferrable")


def _setting(words: _Words) -> str:
    if phrase := words.take(*_SPELT_OUT):
        return _SPELT_OUT[phrase]
    name = words.name().lower()
    return f"{name}.{words.name().lower()}" if words.take(".") else name


def _set(words: _Words) -> Set:
    if words.take("session characteristics as transaction"):
        return Set("SET", tuple(_modes(words, "default_")))
    if words.take("transaction"):
        return Set("SET", tuple(_modes(words)), local=True)
    if words.take("session authorization"):
        name, local = "session_authorization", False
    else:
        local = words.take("session", "local") == "local"
        name = _setting(words)
        name = {"names": "client_encoding", "schema": "search_path"}.get(name, name)
        if name in ("timezone", "client_encoding", "search_path", "role"):
            words.take("=", "to")
        else:
            words.need("=", "to")
    if words.take("default") or (name == "timezone" and words.take("local")):
        return Set("SET", ((name, None),), local)
    values = [_unquoted(words.next())]
    while words.take(","):
        values.append(_unquoted(words.next()))
    return Set("SET", ((name, ", ".join(values)),), local)


def _declare(words: _Words) -> Declare:
    name, options = words.name(), []
    while option := words.take("binary", "asensitive", "insensitive", "scroll", "no scroll"):
        options.append(option)
    words.need("cursor")
    hold = words.take("with hold", "without hold") == "with hold"
    words.need("for")
    if words.peek() not in ("select", "with", "values", "table", "("):
        raise words.error()
    return Declare(name, words.rest(), "binary" in options, hold)


def _fetch(tag: str, words: _Words) -> Fetch:
    def count() -> int | None:
        return int(words.next()) if re.fullmatch(r"[+-]?[0-9]{1,19}", words.peek()) else None

    how: Literal["step", "absolute", "relative"]
    way = words.take("next", "prior", "first", "last", "absolute", "relative", "forward", "backward")
    if way in ("first", "last"):
        how, number = "absolute", 1 if way == "first" else -1
    elif way in ("absolute", "relative"):
        if (given := count()) is None:
            raise words.error()
        how, number = "absolute" if way == "absolute" else "relative", given
    else:
        given = 2**63 if words.take("all") else count()
        number = (1 if given is None else given) * (-1 if way in ("prior", "backward") else 1)
        how = "step" if number else "relative"
    words.take("from", "in")
    return Fetch(tag, words.name(), how, number)
