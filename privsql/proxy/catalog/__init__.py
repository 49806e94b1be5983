"""PostgreSQL's system catalogs, as one analyst may see them."""

from collections.abc import Mapping, Sequence

from privsql.catalog import Catalog
from privsql.gateway import Result


class PgCatalog:
    def __init__(self, catalog: Catalog, analyst: str, database: str, settings: Mapping[str, str]) -> None:
        self._catalog, self._analyst, self._database, self._settings = catalog, analyst, database, settings

    def answer(self, sql: str, parameters: Sequence[object] = ()) -> Result | None:
        """The answer to a query about the catalog or the session, which is free. None for any other."""
        return None

    def close(self) -> None:
        """Frees the catalog's database."""
