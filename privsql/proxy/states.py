"""Errors as a PostgreSQL client gets them: a SQLSTATE, and words that an analyst may read."""

import re

from privsql import errors

FOR_THE_STEWARD = (
    "The server cannot answer now, for a reason that only the steward can see. Tell the steward."
)


class PgError(errors.DatabaseError):
    def __init__(self, state: str, message: str) -> None:
        super().__init__(state, message)
        self.state, self.message = state, message

    def __str__(self) -> str:
        return self.message


class Fatal(PgError):
    """Ends the connection."""


# The first that matches. DuckDB and the planner name their causes only in words.
_STATES: tuple[tuple[type[errors.Error], str, str], ...] = (
    (errors.BudgetExceeded, "", "53400"),
    (errors.QueryRefused, "only reads", "25006"),
    (errors.QueryRefused, "^The query (is longer|is nested|is too large|has more than)", "54001"),
    (errors.QueryRefused, "", "42501"),
    (errors.NotSupportedError, "", "0A000"),
    (errors.ProgrammingError, "^There is no table|Table with name|Referenced table", "42P01"),
    (errors.ProgrammingError, "Referenced column|does not have a column", "42703"),
    (errors.ProgrammingError, "Function with name|No function matches", "42883"),
    (errors.ProgrammingError, "^Syntax error|^The SQL is malformed|^Parser Error", "42601"),
    (errors.ProgrammingError, "must appear in the GROUP BY", "42803"),
    (errors.ProgrammingError, "Ambiguous reference", "42702"),
    (errors.ProgrammingError, r"^The query has \d+ parameter", "42P02"),
    (errors.ProgrammingError, "^SHOW takes|^There is no setting", "42704"),
    (errors.ProgrammingError, "", "42000"),
    (errors.DatabaseError, "(?i)division by zero", "22012"),
    (errors.DataError, "^Out of Range|out of range", "22003"),
    (errors.DataError, "^Conversion Error", "22P02"),
    (errors.DataError, "", "22000"),
    (errors.OperationalError, "^Out of Memory", "53200"),
    (errors.OperationalError, "^The result is larger", "54000"),
    (errors.OperationalError, "is suspended", "42501"),
    (errors.OperationalError, "", "55000"),
)


def for_analyst(error: Exception) -> PgError | None:
    """None where the error's words are the steward's alone: they may quote a private value or a path."""
    if isinstance(error, PgError):
        return error
    text = str(error)
    if text.startswith("Out of Memory"):  # DuckDB goes on to advise settings that no analyst can change
        text = "Out of Memory: the query needs more than this server allows. Sort, join or group fewer rows."
    if isinstance(error, errors.OperationalError) and re.search(r"""(^|[\s'"(])/[^\s/]+/""", text):
        return None
    for kind, words, state in _STATES:
        if isinstance(error, kind) and re.search(words, text):
            return PgError(state, text)
    return None
