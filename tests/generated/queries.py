"""Random whole queries: releases and what reads them, and queries that must be refused."""

import re
from dataclasses import dataclass

from tests.generated.expressions import ACROSS_PEOPLE, COMPARISONS, EXACT, Value
from tests.generated.relations import Relations, Rows, listed, matching

# In each, A is the orders and B the events; `A=B` ties them to one person, and `A.id` lists that id's columns.
FORBIDDEN = """SELECT A.n FROM orders A; SELECT A.id, count(*) FROM orders A GROUP BY ALL;
    SELECT DISTINCT A.id FROM orders A; SELECT A.id, sum(A.n) FROM orders A GROUP BY ROLLUP (A.id);
    SELECT count(*) FROM orders A, events B; SELECT count(*) FROM orders A JOIN events B ON A.n = B.n;
    SELECT count(*) FROM orders A JOIN people B ON A.friend = B.pid;
    SELECT count(*) FROM orders A JOIN events B ON A.who = B.who;
    SELECT count(*) FROM orders A JOIN events B ON (A=B) OR A.b;
    SELECT count(*) FROM orders A JOIN events B ON A.pid <= B.pid;
    SELECT count(*) FROM orders A JOIN events B ON CAST(A.pid AS BOOLEAN) = CAST(B.pid AS BOOLEAN);
    SELECT count(*) FROM orders A JOIN events B ON left(A.pid::VARCHAR, 1) = left(B.pid::VARCHAR, 1);
    SELECT count(*) FROM orders A JOIN polls B ON A.pid::INTEGER = B.poll;
    SELECT count(*) FROM orders A LEFT JOIN events B ON A.s = B.s;
    SELECT count(*) FROM orders A JOIN places P USING (place) JOIN events B ON B.place = P.place;
    SELECT count(*) FROM orders A WHERE EXISTS (SELECT 1 FROM events B WHERE B.d > A.d);
    SELECT count(*) FROM orders A WHERE NOT EXISTS (SELECT 1 FROM events B);
    SELECT count(*) FROM orders A WHERE A.n IN (SELECT B.n FROM events B);
    SELECT count(*) FROM orders A WHERE A.pid NOT IN (SELECT B.friend FROM orders B);
    SELECT count(*) FROM orders A WHERE A.n > (SELECT avg(B.n) FROM events B WHERE B.d < A.d);
    SELECT count(*) FROM orders A WHERE A.n > (SELECT B.n FROM events B WHERE A=B);
    SELECT count(*) FROM (SELECT * FROM orders A ORDER BY A.d LIMIT 3);
    SELECT count(*) FROM (SELECT * FROM orders A OFFSET 1); SELECT count(*) FROM orders A USING SAMPLE 3;
    SELECT sum(r) FROM (SELECT row_number() OVER (ORDER BY A.d) AS r FROM orders A);
    SELECT sum(r) FROM (SELECT count(*) OVER (PARTITION BY A.s) AS r FROM orders A);
    SELECT count(*) FROM (SELECT DISTINCT ON (A.s) A.id FROM orders A ORDER BY A.d);
    SELECT sum(r) FROM (SELECT count(*) OVER (PARTITION BY B.id) AS r FROM orders A LEFT JOIN events B ON A=B);
    SELECT count(*) FROM (SELECT A.friend AS pid FROM orders A UNION ALL SELECT B.pid FROM events B)
        JOIN people USING (pid);
    SELECT count(*) FROM (SELECT A.n FROM orders A UNION ALL SELECT B.n FROM polls B);
    SELECT count(*) FROM (SELECT A.n FROM orders A UNION ALL SELECT P.n FROM places P);
    SELECT count(*) FROM (SELECT A.n FROM orders A EXCEPT ALL SELECT B.n FROM events B);
    SELECT P.place, count(*) FROM places P LEFT JOIN orders A USING (place) GROUP BY 1;
    SELECT P.place FROM places P WHERE EXISTS (SELECT 1 FROM orders A WHERE A.place = P.place);
    SELECT count(*) FROM orders A JOIN events B ON A=B JOIN events C USING (pid, n)
        JOIN events D ON D.pid = C.pid;
    SELECT max(A.s) FROM orders A; SELECT list(A.n) FROM orders A; SELECT first(A.n ORDER BY A.d) FROM orders A"""


@dataclass(frozen=True)
class Query:
    sql: str
    oracle: str
    """The same text, but for a TRY round what fails on some row."""
    features: frozenset
    ordered: bool = False
    small_groups: str | None = None
    """The oracle where the groups are chosen by their head counts, if there is one."""


def make_query(rng, world):
    return Queries(rng, world).query()


class Queries(Relations):
    def query(self):
        nested = self.nested
        kind = self.pick(
            release=8, small_groups=1.5, outer_query=2 * nested, two_releases=nested, spine=nested,
            public_lookup=0.7 * nested, select_distinct=0.6 * nested, lost_proof=0.7 * nested,
            forbidden=1.2, ties=0.4 * nested,
        )  # fmt: skip
        if kind == "release" and not nested:
            kind = "small_groups"
        self.ordered, self.chosen = False, None
        sql = getattr(self, kind)()
        head = f"WITH {listed(self.ctes)} " if self.ctes else ""

        def for_plain(text):
            return re.sub("[«»]", "", head + text)

        return Query(
            re.sub("«.*?»", "", head + sql),
            for_plain(sql),
            frozenset(self.features),
            self.ordered,
            self.chosen and for_plain(self.chosen),
        )

    def totals(self, rows, most=3):
        weights = {
            "count": 5,
            "sum": 4,
            "avg": 2,
            "count distinct": 1.5,
            "count people": 1.5 * bool(rows.ids),
        }
        weights |= {"extreme": 1.2, "quantile": 0.8, "variance": 0.8, "regression": 0.8}
        found = []
        for _ in range(self.rng.randint(1, most)):
            if (name := self.pick(**weights)) == "count people":
                ids = self.rng.choice(list(rows.ids.values()))
                found.append(Value(f"count(DISTINCT ({listed(ids)}))", "int"))
            else:
                found.append(self.aggregate(rows.columns, ACROSS_PEOPLE[name]))
        return found

    def keys(self, rows, least=0):
        keys = [
            self.value(rows.columns, depth=self.rng.choice([0, 1, 1, 2]))
            for _ in range(max(least, self.rng.choice([0, 1, 1, 1, 2, 2, 3])))
        ]
        keys += [Value(rows.place, "place")] * self.chance(0.12)
        # A constant in GROUP BY is a position.
        return [key for key in dict.fromkeys(keys) if re.search(r"[a-z]\d+\.", key.sql)]

    def grouped(self, rows, keys, totals):
        """A SELECT that ends with its GROUP BY, and its columns."""
        values = [*keys, *totals]
        ways = {
            "by_expression": 2,
            "by_position": 2,
            "by_alias": 2,
            "by_all": 1,
            "grouping_sets": 1.5 * self.nested,
        }
        way = self.pick(**ways) if keys else None
        written = [key.sql for key in keys]
        by = {
            "by_position": listed(str(n + 1) for n in range(len(keys))),
            "by_alias": listed(f"a{n}" for n in range(len(keys))),
            "by_all": "ALL",
        }.get(way, listed(written))
        if way == "grouping_sets":
            sets = listed(
                f"({listed(self.rng.sample(written, self.rng.randint(0, len(keys))))})" for _ in range(2)
            )
            by = self.rng.choice([f"ROLLUP ({by})", f"CUBE ({by})", f"GROUPING SETS (({by}), {sets})"])
            values += [Value(f"grouping({listed(written)})", "int")] * self.chance(0.6)
        items = listed(f"{value.sql} AS a{n}" for n, value in enumerate(values))
        columns = [Value(f"a{n}", value.kind) for n, value in enumerate(values)]
        return f"SELECT {items} {rows.sql}" + f" GROUP BY {by}" * bool(keys), columns

    def release(self):
        rows = self.owned()
        keys = self.keys(rows)
        if self.chance(0.3):
            self.features.add("confined key")
            read = [c for c in rows.columns if c.kind in EXACT and any(c.sql in key.sql for key in keys)]
            rows = rows.keeping(*map(self.confining, dict.fromkeys(read)))
        sql, columns = self.grouped(rows, keys, self.totals(rows))
        if self.chance(0.2):
            self.features.add("having")
            total = self.aggregate(rows.columns, ACROSS_PEOPLE["count"])
            sql += f" HAVING {total.sql} {self.rng.choice(COMPARISONS)} {self.rng.randrange(4)}"
        exact = [column.sql for column in columns if column.kind in (*EXACT, "place")]
        if (
            exact
            and self.chance(0.25)
            and (len(exact) == len(columns) or "grouping sets" not in self.features)
        ):
            self.features.add("order by")
            self.ordered = True
            keys = [
                key + self.rng.choice(["", " DESC", " NULLS FIRST"])
                for key in self.rng.sample(exact, len(exact))
            ]
            sql += f" ORDER BY {listed(keys)}" + " LIMIT 3" * self.chance(0.5)
        return sql

    def small_groups(self):
        """One release, with an exact oracle for the groups that a head count leaves out."""
        self.nested = False
        rows = self.owned()
        keys, totals = self.keys(rows), self.totals(rows)
        sql, _ = self.grouped(rows, keys, totals)
        enough = f"count(DISTINCT {rows.who}) > {self.world.least}"
        blanked = listed(f"CASE WHEN {enough} THEN {total.sql} END" for total in totals)
        self.chosen = f"{sql} HAVING {enough}" if keys else f"SELECT {blanked} {rows.sql}"
        return sql

    def outer_query(self):
        rows = self.owned()
        sql, columns = self.grouped(
            rows, self.keys(rows, 1), [Value("count(*)", "int"), *self.totals(rows, 2)]
        )
        source, key = self.named(sql), self.value(columns, depth=0).sql
        counted = self.value(columns, ["int"], 0).sql
        choices = [
            f"SELECT *, rank() OVER (ORDER BY {counted}, {key}), {counted} - sum({counted}) OVER () FROM {source}",
            f"SELECT * FROM {source} WHERE {self.condition(columns)}",
            f"SELECT count(*), max({key}), sum({counted}) FROM {source}",
            f"SELECT * FROM {source} WHERE {counted} >= (SELECT avg({counted}) FROM {source})",
            f"SELECT one.*, other.a0 FROM {source} one JOIN {source} other ON one.a0 <= other.a0",
        ]
        return self.rng.choice(choices[: 5 if columns[0].kind in EXACT else 4])

    def two_releases(self):
        one, other = self.owned(1), self.owned(1)
        first, second = (
            self.by_place(one, "count")[0],
            self.by_place(other, self.rng.choice(["count", "sum"]))[0],
        )
        choices = [
            f"{first} UNION ALL {second}",
            f"SELECT * FROM {self.named(first)} one FULL JOIN {self.named(second)} other USING (place)",
            f"SELECT (SELECT count(*) {one.sql}), (SELECT {self.totals(other, 1)[0].sql} {other.sql})",
            f"{first} HAVING count(*) * 3 > (SELECT count(*) {other.sql})",
        ]
        return self.rng.choice(choices)

    def spine(self):
        public, rows = self.public(), self.item(1)
        on = f"{public.place} = {rows.place}" + f" AND {self.condition(rows.columns)}" * self.chance(0.5)
        where = f" WHERE {self.condition(public.columns)}" * self.chance(0.3)
        totals = [Value(f"count({rows.who})", "int")]
        for _ in range(self.rng.randrange(3)):
            column = self.rng.choice(rows.columns)
            call = self.rng.choice(
                [
                    "count(",
                    "count(DISTINCT ",
                    *["sum(", "avg(", "max("] * (column.kind in ("int", "decimal", "float")),
                ]
            )
            totals += [Value(f"{call}{column.sql})", "fuzzy")] * (column.kind in EXACT)
        join = self.rng.choice(
            [f"{public.source} LEFT JOIN {rows.source}"] * 3 + [f"{rows.source} RIGHT JOIN {public.source}"]
        )
        return self.grouped(Rows(f"{join} ON {on}{where}", [], ""), self.keys(public), totals)[0]

    def public_lookup(self):
        public, rows = self.public(), self.owned(1)
        rows = rows.keeping(f"{rows.place} = {public.place}")
        if self.chance(0.5):
            public = public.keeping(self.condition(public.columns))
        if self.chance(0.3):
            public = public.keeping(f"(SELECT count(*) {rows.sql}) > 1")
        return f"SELECT {public.place}, (SELECT {self.totals(rows, 1)[0].sql} {rows.sql}) {public.sql}"

    def select_distinct(self):
        rows = self.owned()
        # Without a filter, the distinct values of a declared column are the declared list.
        return f"SELECT DISTINCT {listed(self.keys(rows, 1)) or rows.place} {rows.keeping('true').sql}"

    def lost_proof(self):
        """Groups by what looks like the person's key and is not, so the groups are a release."""
        people, orders, events = map(self.table, ("people", "orders", "events"))
        mine, theirs = people.ids["person"], orders.ids["person"]
        keep = self.condition(orders.columns)
        padded = f"{people.source} LEFT JOIN {orders.source} ON {matching(mine, theirs)} AND {keep}"
        choices = [
            (padded, listed(theirs)),
            (orders.source, listed(f"{id_}::INTEGER // 2" for id_ in theirs)),
            (orders.source, listed(f"{id_}::VARCHAR < '3'" for id_ in theirs)),
            (orders.source, "friend"),
            (f"(SELECT friend AS pid {orders.sql} UNION ALL SELECT pid {events.sql})", "pid"),
            (f"(SELECT pid, friend {orders.sql} UNION ALL SELECT NULL, pid {events.sql})", "pid"),
        ]
        source, keys = self.rng.choice(choices)
        return f"SELECT n, count(*) FROM (SELECT count(*) AS n FROM {source} GROUP BY {keys}) GROUP BY 1"

    def ties(self):
        """Plain DuckDB breaks these ties as it likes, so only the types and the sensitivity can be checked."""
        rows = self.table(self.rng.choice(["orders", "events"]))
        ids, value = listed(rows.ids["person"]), self.value(rows.columns, ["int", "decimal"], 0).sql
        order = f"ORDER BY {self.value(rows.columns, ['bool']).sql}"
        people = self.table("people")
        own = rows.keeping(matching(rows.ids["person"], people.ids["person"]))
        over = f"OVER (PARTITION BY {ids} {order}"
        choices = [
            f"SELECT {value} AS v {rows.sql} QUALIFY row_number() {over}) = 2",
            f"SELECT lag({value}) {over}) - {value} AS v {rows.sql}",
            f"SELECT first_value({value}) {over}) AS v {rows.sql}",
            f"SELECT sum({value}) {over} ROWS 1 PRECEDING) AS v {rows.sql}",
            f"SELECT DISTINCT ON ({ids}) {value} AS v {rows.sql} {order}",
            f"SELECT first({value} {order}) AS v {rows.sql} GROUP BY {ids}",
            f"SELECT arg_max({value}, b) AS v {rows.sql} GROUP BY {ids}",
            f"SELECT mode({value}) AS v {rows.sql} GROUP BY {ids}",
            f"SELECT (SELECT {value} {own.sql} {order} LIMIT 1) AS v {people.sql}",
        ]
        return f"SELECT sum(v) FROM ({self.rng.choice(choices)})"

    def forbidden(self):
        person = self.world.tables["people"].ids["person"]
        sql = self.form(FORBIDDEN).replace("A=B", " AND ".join(f"A.{c} = B.{c}" for c in person))
        sql = re.sub(r"(\w)\.id\b", lambda match: listed(f"{match[1]}.{c}" for c in person), sql)
        around = ["{}", "{}", "WITH w AS ({}) SELECT * FROM w", "SELECT * FROM ({}) ORDER BY 1 LIMIT 1"]
        return self.rng.choice(around).format(sql)
