"""Small random schemas, with their policies and rows.

Each protected table has a column `who`, which the policy knows nothing of: the number of the row's person.
"""

import datetime as dt
from dataclasses import dataclass, field
from decimal import Decimal

DAYS = [dt.date(2023, 12, 25) + dt.timedelta(n) for n in (0, 6, 7, 8, 14, 37, 38, 66, 67, 100, 372)]
TEXTS = ["a", "ab", "abc", "B", "b c", "", "é", "7", "o'k"]
TYPES = {
    "int": ["INTEGER", "INTEGER", "BIGINT", "SMALLINT", "UINTEGER", "HUGEINT"],
    "decimal": ["DECIMAL(9,2)", "DECIMAL(15,2)", "DECIMAL(18,3)", "DECIMAL(30,4)"],
    "float": ["DOUBLE", "DOUBLE", "FLOAT"],
    "text": ["VARCHAR"],
    "bool": ["BOOLEAN"],
    "date": ["DATE"],
    "moment": ["TIMESTAMP", "TIMESTAMP", "TIMESTAMPTZ"],
}
POOLS = {
    "int": [-3, -1, 0, 1, 2, 3, 4, 5, 8, 13],
    "decimal": [Decimal(text) for text in ("-7.25", "-0.1", "0", "0.01", "1", "2.5", "3.33", "12.99")],
    # Sums of these are exact, so plain DuckDB's do not depend on the order of rows.
    "float": [-4.5, -0.25, -0.0, 0.0, 0.125, 1.0, 2.5, 3.0, 11.75],
    "text": TEXTS,
    "bool": [True, False],
    "date": DAYS,
    "moment": [
        dt.datetime.combine(day, time) for day in DAYS[:9] for time in (dt.time(), dt.time(23, 59, 30))
    ],
}
EXTREMES = {
    "INTEGER": [-(2**31), 2**31 - 1],
    "BIGINT": [-(2**63), 2**63 - 1],
    "SMALLINT": [-(2**15), 2**15 - 1],
    "UINTEGER": [2**32 - 1],
    "HUGEINT": [1 - 10**38, 10**38 - 1],
    "DECIMAL(9,2)": ["9999999.99"],
    "DECIMAL(15,2)": ["-9999999999999.99"],
    "DECIMAL(18,3)": ["999999999999999.999"],
    "DECIMAL(30,4)": ["9" * 26, "-" + "9" * 26],
    "DOUBLE": ["1.7e308", "-1.7e308", "5e-324", "9e99", "-9e99", "1e17", "0.1"],
    "FLOAT": ["3.4e38", "-3.4e38", "1e-45", "0.1"],
    "VARCHAR": ["\\", "%_", "9" * 50, "\U0001f600"],
    "DATE": ["infinity", "-infinity", "5881580-07-10", "0001-01-01"],
    **{
        type_: ["infinity", "-infinity", "294246-12-31", "0001-01-01"]
        for type_ in ("TIMESTAMP", "TIMESTAMPTZ")
    },
}
KINDS = {"n": "int", "m": "int", "p": "decimal", "x": "float", "s": "text", "t": "text", "b": "bool"}
KINDS |= {"d": "date", "ts": "moment"}


@dataclass
class Table:
    entry: dict
    """In the policy."""
    types: dict
    rows: list
    ids: dict = field(default_factory=dict)
    """The columns that identify a person, an order or a poll."""
    one_each: bool = False
    served: dict = field(default_factory=dict)
    """SQL for what the analyst should see of a column, where that is not the stored value."""

    def declare(self, column, **facts):
        self.entry.setdefault("columns", {}).setdefault(column, {}).update(facts)

    def refer(self, columns, table):
        self.entry.setdefault("references", []).append({"columns": list(columns), "table": table})


@dataclass(frozen=True)
class World:
    tables: dict
    least: int
    """Every protected table's min_group_size."""
    awkward: bool
    """Whether some protected values are so extreme that plain DuckDB would fail, or round differently."""

    @property
    def policy(self):
        return {name: table.entry for name, table in self.tables.items()}

    @property
    def script(self):
        """Creates the stored tables in the schema `raw`, and beside it what the analyst should see of them."""
        lines = ["CREATE SCHEMA raw"]
        for name, table in self.tables.items():
            lines.append(f"CREATE TABLE raw.{name} ({', '.join(f'{c} {t}' for c, t in table.types.items())})")
            rows = [f"({', '.join(literal(row[c]) for c in table.types)})" for row in table.rows]
            lines += [f"INSERT INTO raw.{name} VALUES {', '.join(rows)}"] * bool(rows)
            served = ", ".join(f"{table.served.get(c, c)} AS {c}" for c in table.types)
            lines.append(f"CREATE TABLE {name} AS SELECT {served} FROM raw.{name}")
        return ";\n".join(lines)


def literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def make_world(rng, lacking=()):
    """No column has one of the `lacking` types."""
    tables = _public(rng) | _people(rng) | _polls(rng)
    least = rng.choice([1] * 11 + [rng.randint(2, 3)])
    awkward = rng.random() < 0.1
    places = [row["place"] for row in tables["places"].rows]
    for name, table in tables.items():
        if table.entry["protection"] == "noise":
            table.entry["min_group_size"] = least
            table.types |= {"who": "INTEGER", "place": tables["places"].types["place"]}
            for row in table.rows:
                row["place"] = rng.choice([*places, None])
            if rng.random() < 0.6:
                table.declare("place", references="places")
        for column, kind in KINDS.items():
            _add_column(rng, table, column, kind, lacking)
            if (
                awkward
                and "who" in table.types
                and kind != "bool"
                and column not in table.entry.get("columns", ())
            ):
                for row in rng.sample(table.rows, len(table.rows) // 3):
                    row[column] = rng.choice(EXTREMES[table.types[column]])
        if "key" not in table.entry and name != "polls":
            table.rows += [row for row in table.rows if rng.random() < 0.25]
        rng.shuffle(table.rows)
    return World(tables, least, awkward)


def _public(rng):
    type_ = rng.choice(["INTEGER", "VARCHAR"])
    places = [{"place": n} for n in range(rng.choice([0, 2, 3, 3, 4, 4, 5, 5]))]
    tags = [{"place": rng.choice([0, 1, 2, 3, 9, None])} for _ in range(rng.randrange(7))]
    return {
        "places": Table({"protection": "public", "key": "place"}, {"place": type_}, places),
        "tags": Table({"protection": "public"}, {"place": type_}, tags),
    }


def _children(rng, parents):
    """Most parents have a few, and some have many or none."""
    if rng.random() < 0.04:
        return []
    counts = [0, 1, 1, 2, 2, 3, 6]
    return [(parent, n) for parent in parents for n in range(rng.choice(counts))]


def _people(rng):
    person = ("pid", "site") if rng.random() < 0.15 else ("pid",)
    family = rng.choice([["INTEGER", "BIGINT", "SMALLINT"], ["INTEGER"], ["VARCHAR"]])

    def table(rows, unit, ids, key=None):
        entry = {"protection": "noise", "unit": list(unit)} | ({"key": list(key)} if key else {})
        types = {c: rng.choice(family) for c in dict.fromkeys(c for cs in ids.values() for c in cs)}
        return Table(entry, types, rows, ids)

    everyone = [
        {"who": n, "pid": n // len(person), "site": n % 2}
        for n in range(rng.choice([0, 1, *range(4, 9)] * 2 + [6] * 12))
    ]
    people = table(everyone, person, {"person": person}, person)
    people.one_each = True

    order = (*person, "seq") if rng.random() < 0.35 else ("oid",)
    rows = [{**parent, "seq": n, "oid": m} for m, (parent, n) in enumerate(_children(rng, everyone))]
    orders = table(rows, person, {"person": person, "order": order}, order)

    rows = [{**parent, "line": n} for parent, n in _children(rng, orders.rows) if n < 3]
    items = table(rows, order, {"order": order} | ({"person": person} if "seq" in order else {}))
    items.refer(order, "orders")
    if rng.random() < 0.5:
        items.entry["key"], items.types["line"] = [*order, "line"], "INTEGER"

    events = table([{**parent} for parent, _ in _children(rng, everyone)], person, {"person": person})
    for child in (orders, events):
        if rng.random() < 0.6:
            child.refer(person, "people")

    # A reference that is not the unit.
    orders.types["friend"] = rng.choice(family)
    for row in orders.rows:
        row["friend"] = rng.choice([None, *(one["pid"] for one in everyone)])
    if len(person) == 1:
        orders.declare("friend", references="people")
    return {"people": people, "orders": orders, "items": items, "events": events}


def _polls(rng):
    rows = [{"who": 100 + n, "poll": n} for n in range(rng.randrange(8))]
    polls = Table({"protection": "noise", "unit": "row"}, {"poll": "INTEGER"}, rows, one_each=True)
    if rng.random() < 0.4:
        return {"polls": polls}
    polls.entry["key"], polls.ids = "poll", {"poll": ("poll",)}
    rows = [{**parent} for parent, _ in _children(rng, polls.rows)]
    answers = Table({"protection": "noise", "unit": "poll"}, {"poll": "BIGINT"}, rows, polls.ids)
    answers.declare("poll", references="polls")
    return {"polls": polls, "answers": answers}


def _add_column(rng, table, column, kind, lacking):
    type_ = table.types[column] = rng.choice([t for t in TYPES[kind] if t not in lacking])
    pool = [value for value in POOLS[kind] if type_ != "UINTEGER" or value >= 0]
    pool = sorted(rng.sample(pool, rng.randint(2, min(len(pool), 6))))
    nulls = rng.choice([0, 0, 0, 0.1, 0.1, 0.3, 0.3, 0.7, 1] if rng.random() < 0.5 else [0, 0.1])
    for row in table.rows:
        row[column] = None if rng.random() < nulls else rng.choice(pool)
    if table.entry["protection"] == "public" or kind == "bool":
        return

    def plain(value):
        return float(value) if isinstance(value, Decimal) else value

    def typed(value):
        return f"CAST({literal(value)} AS {type_})"

    choice = rng.random()
    if choice < 0.3 and kind in ("int", "text", "date"):
        table.declare(column, values=pool)
    elif choice < 0.38 and kind == "text":
        table.declare(column, values=pool[1:], other="rest")
        listed = ", ".join(map(literal, pool[1:]))
        table.served[column] = f"CASE WHEN {column} NOT IN ({listed}) THEN 'rest' ELSE {column} END"
    elif choice < 0.44 and kind in ("text", "date"):
        table.declare(column, generalize={"prefix": 1} if kind == "text" else {"date": "month"})
        table.served[column] = f"{column}[:1]" if kind == "text" else f"date_trunc('month', {column})::DATE"
    elif choice < 0.44 and kind == "int":
        table.declare(column, generalize={"bin": 2})
        table.served[column] = f"CAST(floor({column} / 2) * 2 AS {type_})"
    elif choice < 0.55 and kind != "text" and pool[0] < pool[-1]:
        table.declare(column, bounds=[plain(pool[0]), plain(pool[-1])])
    elif choice < 0.62 and kind != "text" and pool[0] < pool[-2]:
        table.declare(column, bounds=[plain(pool[0]), plain(pool[-2])], clamp=True)
        table.served[column] = (
            f"CASE WHEN {column} > {typed(pool[-2])} THEN {typed(pool[-2])} ELSE {column} END"
        )
    elif choice < 0.8 and kind == "float":
        for row in rng.sample(table.rows, len(table.rows) // 5):
            row[column] = rng.choice(["nan", "inf", "-inf"])
        table.served[column] = f"CASE WHEN isfinite({column}) THEN {column} END"
