"""Random owned relations: joins, subqueries and per-person steps that the design allows."""

import re
from dataclasses import dataclass, field, replace
from itertools import count

from tests.generated.expressions import (
    ACROSS_PEOPLE,
    COMPARISONS,
    EXACT,
    NUMBERS,
    WITHIN_A_PERSON,
    Expressions,
    Value,
)
from tests.generated.worlds import KINDS

PEOPLE = ("people", "orders", "orders", "items", "events")

WINDOWS = """row_number() OVER (@ TOTAL):int; row_number() OVER (@ TOTAL):int; first(V) OVER (@ TOTAL):V;
    row_number() OVER (@ TOTAL):int; ntile(2) OVER (@ TOTAL):int; lag(V) OVER (@ TOTAL):V;
    lead(V, 2) OVER (@ TOTAL):V; lag(V, 1, V) OVER (@ TOTAL):V; first_value(V) OVER (@ TOTAL):V;
    last_value(V IGNORE NULLS) OVER (@ TOTAL):V; nth_value(V, 2) OVER (@ TOTAL):V;
    max(V) OVER (@ TOTAL ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING):V; rank() OVER (@ TIED):int;
    dense_rank() OVER (@ TIED):int; percent_rank() OVER (@ TIED):fuzzy; count(*) OVER (@):int; min(V) OVER (@):V;
    count(V) OVER (@ TIED):int; count(DISTINCT V) OVER (@):int; sum(Z) OVER (@ TIED):Z; avg(Z) OVER (@):fuzzy;
    sum(Z) OVER (@ TOTAL ROWS UNBOUNDED PRECEDING):Z;
    count(*) OVER (@ ORDER BY Z RANGE BETWEEN 2 PRECEDING AND CURRENT ROW):int;
    max(V) OVER (@ ORDER BY W RANGE BETWEEN INTERVAL 7 DAYS PRECEDING AND INTERVAL 1 DAY FOLLOWING):V"""


@dataclass(frozen=True)
class Rows:
    """A FROM clause with its conditions."""

    source: str
    columns: list
    place: str
    ids: dict = field(default_factory=dict)
    who: str = ""
    where: tuple = ()
    degree: int = 0
    joined: str = ""
    """Either comma or join, once there is more than one relation."""
    padded: dict = field(default_factory=dict)
    """Ids that a left join may have made NULL."""

    @property
    def sql(self):
        return f"FROM {self.source}" + (f" WHERE {' AND '.join(self.where)}" if self.where else "")

    def keeping(self, *conditions):
        return replace(self, where=(*self.where, *conditions))


def listed(values):
    return ", ".join(getattr(value, "sql", value) for value in values)


def matching(ones, others):
    return " AND ".join(f"{one} = {other}" for one, other in zip(ones, others, strict=True))


class Relations(Expressions):
    def __init__(self, rng, world):
        super().__init__(rng)
        self.world = world
        self.features, self.ctes = set(), []
        self.numbers = count()
        self.nested = world.least == 1
        """Whether a release may feed another. There is no oracle for the small groups that it would hide."""

    def pick(self, **choices):
        """The name of a feature, by weight."""
        (name,) = self.rng.choices(list(choices), list(choices.values()))
        self.features.add(name.replace("_", " "))
        return name

    def table(self, name):
        table = self.world.tables[name]
        alias = f"{'z' if table.entry['protection'] == 'public' else name[0]}{next(self.numbers)}"
        columns = [Value(f"{alias}.{column}", kind) for column, kind in KINDS.items()]
        ids = {space: [f"{alias}.{column}" for column in own] for space, own in table.ids.items()}
        wide = table.entry["protection"] == "noise" and not table.one_each
        return Rows(f"{name} {alias}", columns, f"{alias}.place", ids, f"{alias}.who", degree=int(wide))

    def public(self):
        return self.table(self.rng.choice(["places", "places", "tags"]))

    def item(self, depth, space=None):
        """One FROM item that has an id in `space`."""
        tables = self.world.tables
        names = [n for n in (*PEOPLE, *PEOPLE, "polls", "answers") if n in tables]
        rows = self.table(self.rng.choice([n for n in names if space in (None, *tables[n].ids)]))
        if depth > 0 and rows.ids and self.chance(0.55):
            space = space or self.rng.choice(list(rows.ids))
            return self.derived(
                self.grown(rows, depth - 1) if self.chance(0.6) else self.item(depth - 1, space), space
            )
        if "poll" in rows.ids or not rows.ids:
            self.features.add("unit row")
        return rows

    def owned(self, depth=2):
        return self.grown(self.item(depth), depth)

    def grown(self, rows, depth):
        for _ in range(self.rng.choice([0, 0, 0, 1, 1, 2][: 4 + depth])):
            rows = self.joined(rows, depth) if rows.ids and self.chance(0.7) else self.joined_to_public(rows)
        if self.chance(0.45):
            rows = rows.keeping(self.condition(rows.columns))
        if depth > 0 and self.chance(0.3):
            test = self.subquery(rows, depth - 1)
            if self.chance(0.25):
                return replace(rows, columns=[*rows.columns, *[test] * 5])
            sql = (
                test.sql
                if test.kind == "bool"
                else f"{test.sql} {self.rng.choice(COMPARISONS)} {self.value(rows.columns, [test.kind]).sql}"
            )
            rows = rows.keeping(f"({sql} OR {self.condition(rows.columns)})" if self.chance(0.2) else sql)
        return rows

    def partner(self, rows, depth):
        """Another item, and the condition that ties it to the same person."""
        space, ids = self.rng.choice(list((rows.ids | rows.padded).items()))
        other = self.item(depth, space)
        if len(ids) > 1:
            self.features.add("composite key")
        return other, space, matching(*self.rng.sample([ids, other.ids[space]], 2))

    def joined(self, rows, depth):
        if rows.degree > 1:
            return rows
        other, space, on = self.partner(rows, depth - 1)
        using = None if rows.joined else f"USING ({listed(id_.split('.')[1] for id_ in other.ids[space])})"
        return self.join(replace(rows, degree=rows.degree + other.degree), other, on, using)

    def joined_to_public(self, rows):
        self.features.add("public join")
        if self.nested and self.chance(0.2):
            self.features.add("joined release")
            query, kind = self.by_place(self.owned(0), self.rng.choice(["count", "extreme"]))
            alias = f"r{next(self.numbers)}"
            other = Rows(f"{self.named(query)} {alias}", [Value(f"{alias}.v", kind)] * 4, f"{alias}.place")
        else:
            other = self.public()
        on = f"{rows.place} = {other.place}"
        if self.chance(0.15):
            on = self.rng.choice([on.replace("=", "<="), on.replace("=", "IS NOT DISTINCT FROM")])
        return self.join(rows, other, on, None)

    def by_place(self, rows, family):
        """A release with the columns `place` and `v`, and the kind of `v`."""
        total = self.aggregate(rows.columns, ACROSS_PEOPLE[family])
        return f"SELECT {rows.place} AS place, {total.sql} AS v {rows.sql} GROUP BY 1", total.kind

    def join(self, rows, other, on, using):
        columns = [*rows.columns, *other.columns]
        free = rows.joined != "comma"
        kind = self.pick(comma_join=2, inner_join=3 * free, left_join=3 * free, semi_join=0.6 * free)
        on += f" AND {self.condition(columns)}" * self.chance(0.3)
        numbers = [[c.sql for c in side.columns if c.kind == "int"] for side in (rows, other)]
        if all(numbers) and "order" in rows.ids and self.chance(0.2):
            # This looks as if it settled which order is meant, but under an outer join it does not.
            on += f" AND {rows.ids['order'][-1]} = {self.rng.choice(numbers[1])}"
        both = replace(rows, columns=columns, ids=other.ids | rows.ids, joined="join")
        if kind == "comma_join":
            return replace(both, source=f"{rows.source}, {other.source}", joined="comma").keeping(on)
        link = f"ON {on}"
        if using and self.chance(0.5):
            self.features.add("using")
            link = using
        word = {"inner_join": "", "left_join": "LEFT ", "semi_join": self.rng.choice(["SEMI ", "ANTI "])}[
            kind
        ]
        both = replace(both, source=f"{rows.source} {word}JOIN {other.source} {link}")
        if kind == "left_join" and not rows.joined and self.chance(0.2):
            both = replace(both, source=f"{other.source} RIGHT JOIN {rows.source} {link}")
        elif self.chance(0.1):
            both = replace(both, source=f"({both.source})")
        if kind == "left_join" and self.chance(0.4):
            # Later joins may follow an id that only the padded side has.
            return replace(both, padded=other.ids | rows.padded, ids=rows.ids)
        if kind == "inner_join":
            return both
        return replace(both, ids=rows.ids, columns=columns if kind == "left_join" else rows.columns)

    def subquery(self, rows, depth):
        """A value for each of `rows`."""
        tied = bool(rows.ids) and rows.degree < 2
        kind = self.pick(
            exists=3 * tied, in_person=2 * tied, correlated_in=tied, correlated_aggregate=3 * tied,
            correlated_limit=tied, public_subquery=3, scalar_release=2 * self.nested,
            key_correlated=2 * self.nested, in_release=self.nested,
        )  # fmt: skip
        negation = "NOT " * self.chance(0.4)
        if kind == "public_subquery":
            return self.public_subquery(rows, negation)
        if kind in ("scalar_release", "key_correlated", "in_release"):
            return self.released_subquery(rows, kind, negation)
        other, space, on = self.partner(rows, depth)
        if kind == "in_person" and space in rows.ids:
            other = other.keeping(self.condition(other.columns))
            test = f"({listed(rows.ids[space])}) {negation}IN (SELECT {listed(other.ids[space])} {other.sql})"
            return Value(f"({test})", "bool")
        other = self.grown(other, 1) if depth > 0 and self.chance(0.3) else other
        other = other.keeping(on, *[self.condition([*other.columns * 2, *rows.columns])] * self.chance(0.6))
        value = self.rng.choice([c for c in other.columns if c.kind in EXACT] or [Value(other.who, "int")])
        if kind == "exists":
            return Value(f"({negation}EXISTS (SELECT {self.rng.choice('1*')} {other.sql}))", "bool")
        if kind == "correlated_in":
            mine = self.value(rows.columns, [value.kind]).sql
            return Value(f"({mine} {negation}IN (SELECT {value.sql} {other.sql}))", "bool")
        if kind == "correlated_limit":
            order = self.order(other.columns, [value])
            return Value(
                f"(SELECT {value.sql} {other.sql} {order} LIMIT 1{' OFFSET 1' * self.chance(0.3)})",
                value.kind,
            )
        total = self.aggregate(other.columns, WITHIN_A_PERSON)
        grouping = f" GROUP BY {listed(other.ids[space])}" * self.chance(0.2)
        return _comparable(Value(f"(SELECT {total.sql} {other.sql}{grouping})", total.kind))

    def public_subquery(self, rows, negation):
        other = self.public()
        other = other.keeping(self.condition(other.columns)) if self.chance(0.5) else other
        value = self.value(other.columns, depth=0)
        tied = other.keeping(f"{other.place} = {rows.place}")
        choices = [
            Value(
                f"({self.value(rows.columns, [value.kind]).sql} {negation}IN (SELECT {value.sql} {other.sql}))",
                "bool",
            ),
            Value(f"({negation}EXISTS (SELECT 1 {tied.sql}))", "bool"),
            Value(f"(SELECT max({value.sql}) {tied.sql})", value.kind),
            Value(f"(SELECT min({value.sql}) {other.sql})", value.kind),
        ]
        return self.rng.choice(choices)

    def released_subquery(self, rows, kind, negation):
        other = self.owned(0)
        if kind == "in_release":
            keys = f"SELECT {other.place} {other.sql} GROUP BY 1 HAVING count(*) > {self.rng.randrange(4)}"
            return Value(f"({rows.place} {negation}IN ({keys}))", "bool")
        if kind == "key_correlated":
            key = self.rng.choice(
                [c for c in other.columns if c.kind in ("int", "text", "date", "bool")] or [None]
            )
            mine = [c.sql for c in rows.columns if key and c.kind == key.kind]
            by_column = mine and self.chance(0.5)
            other = other.keeping(
                f"{key.sql} = {self.rng.choice(mine)}" if by_column else f"{other.place} = {rows.place}"
            )
        total = self.aggregate(
            other.columns, ACROSS_PEOPLE[self.rng.choice(["count", "sum", "extreme", "variance"])]
        )
        return _comparable(Value(f"(SELECT {total.sql} {other.sql})", total.kind))

    def order(self, columns, ties=()):
        keys = [
            key
            for key in [self.value(columns), *ties]
            if "." in key.sql and any(c.sql in key.sql for c in [*columns, *ties])
        ]
        endings = ["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"]
        return "ORDER BY " + (listed(key.sql + self.rng.choice(endings) for key in keys) or "1 + 0")

    def named(self, query):
        """A FROM item without its alias."""
        if self.chance(0.6):
            return f"({query})"
        self.features.add("cte")
        self.ctes.append(f"w{len(self.ctes)} AS ({query})")
        return f"w{len(self.ctes) - 1}"

    def derived(self, rows, space):
        """A subquery that keeps each person's rows apart. It passes on the id in `space`, `who` and `place`."""
        ids = rows.ids[space]
        kind = self.pick(
            projection=2, person_group=4, person_distinct=1, window=3, qualify=1.5, distinct_on=0.7,
            union_all=2, set_operation=1,
        )  # fmt: skip
        values = [self.value(rows.columns) for _ in range(self.rng.randint(2, 4))]
        fixed, ending, degree = [*ids, rows.who, rows.place], "", rows.degree
        head = "SELECT DISTINCT" if kind == "person_distinct" else "SELECT"
        ties = [*values, Value(rows.place, "text")]
        if kind == "person_group":
            values = values[: self.rng.choice([0, 0, 1])]
            degree = rows.degree if values or space == "order" else 0
            ending = f"GROUP BY {listed([*ids, *(str(len(fixed) + 1) for _ in values)])}"
            fixed = [*ids, f"min({rows.who})", f"max({rows.place})"]
            values += [self.per_person(rows) for _ in range(self.rng.randint(2, 3))]
            ending += f" HAVING count(*) {self.rng.choice(COMPARISONS)} 2" * self.chance(0.25)
        elif kind == "window":
            values.append(self.window(rows, ids, ties))
        elif kind == "qualify":
            rank, test = self.rng.choice(["row_number", "rank"]), self.rng.choice(["= 1", "<= 2", "> 1"])
            ending = (
                f"QUALIFY {rank}() OVER (PARTITION BY {listed(ids)} {self.order(rows.columns, ties)}) {test}"
            )
        elif kind == "distinct_on":
            head, ending = f"SELECT DISTINCT ON ({listed(ids)})", self.order(rows.columns, ties)
        names = [id_.split(".")[1] for id_ in ids] + ["who", "place"] + [f"c{n}" for n in range(len(values))]
        items = listed(
            f"{getattr(v, 'sql', v)} AS {name}" for v, name in zip([*fixed, *values], names, strict=True)
        )
        query = f"{head} {items} {rows.sql} {ending}"
        if kind in ("union_all", "set_operation"):
            other = self.grown(self.item(0, space), 0)
            theirs = [self.value(other.columns, [value.kind]) for value in values]
            word = "UNION ALL" if kind == "union_all" else self.rng.choice(["UNION", "EXCEPT", "INTERSECT"])
            query += (
                f" {word} SELECT {listed([*other.ids[space], other.who, other.place, *theirs])} {other.sql}"
            )
            degree = max(degree, other.degree, 1)
        alias = f"q{next(self.numbers)}"
        columns = [Value(f"{alias}.c{n}", value.kind) for n, value in enumerate(values)]
        own = {space: [f"{alias}.{name}" for name in names[: len(ids)]]}
        if kind == "window" and values[-1].sql.startswith("row_number") and self.chance(0.7):
            query = f"SELECT * FROM ({query}) WHERE c{len(values) - 1} = {self.rng.randint(1, 2)}"
        return Rows(
            f"{self.named(query)} {alias}", columns, f"{alias}.place", own, f"{alias}.who", degree=degree
        )

    def per_person(self, rows):
        if self.chance(0.85):
            return self.aggregate(rows.columns, WITHIN_A_PERSON)
        value = self.value(rows.columns, depth=0)
        return Value(
            f"{self.rng.choice(['first', 'last', 'any_value'])}({value.sql} {self.order(rows.columns, [value])})",
            value.kind,
        )

    def window(self, rows, ids, ties):
        """Rows that tie in a TOTAL order are alike in everything that is read."""
        form, kind = self.form(WINDOWS).rsplit(":", 1)
        value, number = self.value(rows.columns), self.value(rows.columns, NUMBERS)
        partition = [*ids, *[self.value(rows.columns).sql] * self.chance(0.2)]
        parts = {
            "@": f"PARTITION BY {listed(partition)}",
            "TOTAL": self.order(rows.columns, [*ties, value, number]),
            "TIED": self.order(rows.columns),
            "V": value.sql,
            "Z": number.sql,
            "W": self.value(rows.columns, ["date", "moment"]).sql,
        }
        sql = re.sub(r"@|\b(TOTAL|TIED|V|Z|W)\b", lambda match: parts[match[0]], form)
        return Value(sql, {"V": value.kind, "Z": number.kind}.get(kind, kind))


def _comparable(value):
    return Value(f"({value.sql} > 1.2345)", "bool") if value.kind == "fuzzy" else value
