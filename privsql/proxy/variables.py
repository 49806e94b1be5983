"""A connection's settings: PostgreSQL's, which clients expect to find, and privsql's own."""

import re
from collections.abc import Mapping

from privsql.errors import ProgrammingError
from privsql.policy import Analyst
from privsql.proxy.states import PgError
from privsql.settings import Settings

PRIVACY = ("epsilon", "delta", "mechanism", "reuse", "guarantee")
REPORTED = (
    *("server_version", "server_encoding", "client_encoding", "application_name", "DateStyle", "TimeZone"),
    *("IntervalStyle", "integer_datetimes", "standard_conforming_strings", "is_superuser"),
    *("session_authorization", "default_transaction_read_only", "in_hot_standby"),
)
"""The client is told of these at the start, and whenever one changes."""

_FIXED = {
    **{"server_version": "15.0", "server_version_num": "150000", "server_encoding": "UTF8"},
    **{"integer_datetimes": "on", "is_superuser": "off", "in_hot_standby": "off", "block_size": "8192"},
    **{"max_identifier_length": "63", "max_index_keys": "32", "lc_collate": "C", "lc_ctype": "C"},
}
# Each has one behaviour here. A value that matches the pattern asks for it, and any other is refused.
_ONE_WAY = {
    "client_encoding": ("UTF8", "utf-?8|unicode|sql_ascii"),
    "datestyle": ("ISO, MDY", r"iso(, *(mdy|dmy|ymd))?|mdy|dmy|ymd"),
    "intervalstyle": ("postgres", "postgres"),
    "standard_conforming_strings": ("on", "on|true|1"),
    "bytea_output": ("hex", "hex"),
    "role": ("none", "none"),
    "timezone": ("UTC", r"(etc/)?(utc|uct|gmt|z|zulu|universal)?([+-]?00?(:00)?)?"),
}
_FREE = {
    **{"application_name": "", "search_path": '"$user", public', "extra_float_digits": "1"},
    **{"client_min_messages": "notice", "statement_timeout": "0", "lock_timeout": "0"},
    **{"idle_in_transaction_session_timeout": "0", "idle_session_timeout": "0", "work_mem": "4MB"},
    **dict.fromkeys(("transaction_isolation", "default_transaction_isolation"), "read committed"),
    **dict.fromkeys(("transaction_read_only", "default_transaction_read_only", "jit", "geqo"), "off"),
    **dict.fromkeys(("row_security", "synchronous_commit", "escape_string_warning"), "on"),
    **dict.fromkeys(("lc_messages", "lc_monetary", "lc_numeric", "lc_time"), "C"),
}
_DEFAULTS = _FIXED | _FREE | {name: value for name, (value, _) in _ONE_WAY.items()}
_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86_400}
_MAX_LENGTH = 1_000

Changes = Mapping[str, str]


class Variables:
    """As in PostgreSQL, a rollback undoes SET, and SET LOCAL lasts until the transaction ends."""

    def __init__(self, user: str, analyst: Analyst) -> None:
        self._user = user
        self._initial: Changes = {}
        self._committed: Changes = {}
        self._session: Changes = {}
        self._local: Changes = {}
        self.use(analyst)

    def use(self, analyst: Analyst) -> None:
        """Take the policy's defaults for this analyst."""
        self._privacy = Settings.default(analyst)
        self._defaults = _DEFAULTS | {"session_authorization": self._user} | self._privacy.shown()
        self._refresh()

    def set(self, name: str, value: str | None, local: bool = False) -> str | None:
        """None restores the default. The result is a warning for the client."""
        if name == "all" and value is None:
            self._session, self._local = {}, {}
            self._refresh()
            return None
        if name not in self._defaults:
            raise PgError("42704", f"There is no setting named {name[:40]}. SHOW ALL lists them.")
        if value is not None and (name in _ONE_WAY or name in _FIXED or name == "session_authorization"):
            return self._keep(name, value)
        if value is not None:
            self._check(name, value)
        elif local:
            value = self._initial.get(name, self._defaults[name])
        self._local = _with(self._local, name, value if local else None)
        self._session = self._session if local else _with(self._session, name, value)
        self._refresh()
        return None

    def keep_as_defaults(self) -> None:
        """What the client asked for on connecting is what RESET goes back to."""
        self._initial, self._session = self._session, {}

    def mark(self) -> tuple[Changes, Changes]:
        return self._session, self._local

    def commit(self) -> None:
        self._committed = self._session
        self.roll_back()

    def roll_back(self, mark: tuple[Changes, Changes] | None = None) -> None:
        before = self.mark()
        self._session, self._local = mark or (self._committed, {})
        if self.mark() != before:
            self._refresh()

    @property
    def timeout(self) -> float | None:
        return _seconds(self.current["statement_timeout"]) or None

    def _refresh(self) -> None:
        self.changed: Changes = {**self._initial, **self._session, **self._local}
        self.current: Mapping[str, str] = {**self._defaults, **self.changed}

    def _keep(self, name: str, value: str) -> str | None:
        kept = self._defaults[name]
        if value == kept or (name in _ONE_WAY and re.fullmatch(_ONE_WAY[name][1], value, re.I)):
            return None
        if name == "timezone":  # JDBC sends its machine's, and could not connect if that were an error
            return "The time zone stays UTC. To see another, write: column AT TIME ZONE 'Europe/Paris'"
        raise PgError("55P02", f"{name} is always {kept} here, so it cannot be set to {value[:40]}.")

    def _check(self, name: str, value: str) -> None:
        if len(value) > _MAX_LENGTH:
            raise PgError("22023", f"A setting's value can have at most {_MAX_LENGTH:,} characters.")
        if name == "statement_timeout":
            _seconds(value)
        if name in PRIVACY:
            try:
                self._privacy.changed(name, value, self._privacy)
            except ProgrammingError as error:
                raise PgError("22023", str(error)) from None


def _with(changes: Changes, name: str, value: str | None) -> Changes:
    others = {key: kept for key, kept in changes.items() if key != name}
    return others if value is None else others | {name: value}


def _seconds(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,10}(?:\.[0-9]+)?) *([a-z]*)", text)
    if not found or found[2] not in _SECONDS:
        raise PgError("22023", "statement_timeout takes milliseconds, or a time such as '30s'.")
    return float(found[1]) * _SECONDS[found[2]]
