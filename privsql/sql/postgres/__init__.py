"""PostgreSQL's dialect: a query is rewritten into the DuckDB SQL that means the same, before any check.

Nothing here guards privacy. What comes out is parsed and checked like any other text.
"""

from privsql.sql.postgres.names import name_items
from privsql.sql.postgres.queries import Output, conform, translate
from privsql.sql.postgres.tokens import plain_tokens

__all__ = ["Output", "conform", "name_items", "plain_tokens", "translate"]
