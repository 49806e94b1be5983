"""PEP 249's exceptions, and the three that are privsql's own."""


class Warning(Exception):
    """Required by PEP 249. privsql reports through `cursor.notices` instead."""


class Error(Exception):
    """The base of every error that privsql raises."""


class InterfaceError(Error):
    """The Python interface was misused, for instance after `close()`."""


class DatabaseError(Error):
    """The base of errors about a query, the data or the stored state."""


class DataError(DatabaseError):
    """A public value could not be computed, such as a constant that is no date."""


class OperationalError(DatabaseError):
    """A sound query could not be answered now."""


class IntegrityError(DatabaseError):
    """Required by PEP 249. privsql never writes to the data."""


class InternalError(DatabaseError):
    """One of privsql's checks on its own work failed."""


class ProgrammingError(DatabaseError):
    """The SQL is malformed, or names something that does not exist."""


class NotSupportedError(DatabaseError):
    """The call is not one that privsql offers."""


class PolicyError(Error):
    """The steward's policy file or data is at fault. The message may quote private values."""


class QueryRefused(ProgrammingError):
    """The query cannot be protected. The message says what, why, and what would work."""


class BudgetExceeded(OperationalError):
    """The query would take the analyst, or all analysts together, past the budget."""
