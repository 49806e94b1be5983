"""The two databases: the private engine with the raw rows, and the analyst's public database."""
