"""A small made-up shop for the proxy's tests."""

import duckdb

from tests.support import RICH_ANALYST, write_policy

TABLES = """
regions: {file: regions.parquet, protection: public, key: id},
people: {file: people.parquet, protection: noise, unit: id, key: id, columns: {
    name: {hidden: true}, region: {references: regions}, tier: {values: [gold, silver]}, age: {bounds: [0, 100]}}},
sales: {file: sales.parquet, protection: noise, unit: person, columns: {
    person: {references: people}, day: {bounds: [2024-01-01, 2024-12-31]}}},
plans: {file: regions.parquet, protection: public, roles: [staff]}
"""
ANALYSTS = f"""ann: {RICH_ANALYST}, bob: {RICH_ANALYST}, cy: {RICH_ANALYST},
    poor: {{budget: {{epsilon: 1}}, epsilon: 0.6}}, boss: {{budget: {{epsilon: 100}}, role: staff}}"""


def write_shop(folder, proxy="deadline_seconds: 0.01", people=1000):
    """The policy's path. `proxy` is the inside of its `proxy` block."""
    queries = {
        "regions": "SELECT range::INT AS id, 'region ' || range AS name FROM range(5)",
        "people": f"""SELECT range::INT AS id, 'person ' || range AS name, (range % 5)::INT AS region,
            if(range % 4 = 0, 'gold', 'silver') AS tier, (20 + range % 50)::INT AS age FROM range({people})""",
        "sales": f"""SELECT (range % {people})::INT AS person, DATE '2024-01-01' + (range % 366)::INT AS day,
            (range % 97)::DECIMAL(8,2) AS amount FROM range({3 * people})""",
    }
    with duckdb.connect() as connection:
        for name, query in queries.items():
            connection.sql(query).to_parquet(str(folder / f"{name}.parquet"))
    return write_policy(folder, TABLES, " ".join(ANALYSTS.split()), f"proxy: {{{proxy}}}")
