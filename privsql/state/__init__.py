"""Where the ledger, the logins and the published views are kept: SQLite files, or one PostgreSQL for all machines."""

from privsql.state.opening import borrow, move, open_part
from privsql.state.parts import LEDGER, LOGINS, VIEWS, Database

__all__ = ["LEDGER", "LOGINS", "VIEWS", "Database", "borrow", "move", "open_part"]
