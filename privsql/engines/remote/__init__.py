"""Engines that leave the rows where they are, in PostgreSQL or Spark.

Every private statement is written once, in DuckDB's dialect. Here DuckDB's own parser reads it, and it is
written again from forms that cannot fail on the other engine. What has no such form is refused.
"""
