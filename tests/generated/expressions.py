"""Random expressions, written so that plain DuckDB's answer is the only right one.

The kind `fuzzy` is a number whose last digits depend on the order of rows or on the grid. It is never a key,
and is compared only with constants that no value comes near. Text between « and » is for plain DuckDB alone.
"""

import re
from dataclasses import dataclass

from tests.generated.worlds import POOLS, literal

NUMBERS = ("int", "decimal", "float")
ORDERED = (*NUMBERS, "date", "moment")
EXACT = (*ORDERED, "text", "bool")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")

# {kind} is an expression of that kind, {=kind} a constant, and {?} a condition.
FORMS = {
    "int": """{int} + {int}; {int} * 2; 10 - {int}; {int} % 3; {int} // 2; abs({int}); length({text}); year({date});
        month({date}); dayofweek({date}); extract(day FROM {moment}); hour({moment}); date_part('quarter', {date});
        date_diff('day', {date}, {date}); {date} - {date}; CAST({bool} AS INTEGER); CAST({decimal} AS INTEGER);
        «TRY»(CAST({text} AS INTEGER)); «TRY»(12 // {int}); CAST(floor({float}) AS BIGINT); sign({decimal});
        week({date}); CASE {int} WHEN 1 THEN 10 WHEN 2 THEN 20 END; CASE WHEN {?} THEN 1 ELSE 0 END""",
    "decimal": """{decimal} + {int}; {decimal} * 2; -({decimal}); round({decimal}, 1); {decimal} - {decimal};
        floor({decimal}); CAST({int} AS DECIMAL(12,2)); {int} * 0.5; ceil({decimal}); trunc({decimal})""",
    "float": """{float} + {int}; {float} * 2; {int} / 4; floor({float}); round({float}); abs({float});
        floor({int} / 5) * 5; CAST({int} AS DOUBLE); ceil({float} / 2); {float} - {float}""",
    "fuzzy": "{decimal} / 3; {float} * {decimal}; sqrt(abs({int})); {int} / nullif({int}, 0); ln(1 + abs({float}))",
    "text": """upper({text}); left({text}, 1); {text} || {text}; concat({text}, '-', {int}); CAST({int} AS VARCHAR);
        strftime({date}, '%Y-%m'); dayname({moment}); replace({text}, 'a', 'x'); substring({text}, 2);
        CASE WHEN {?} THEN 'low' WHEN {?} THEN 'mid' ELSE 'high' END; CASE WHEN {?} THEN 'yes' END""",
    "bool": "{?}",
    "date": """CAST({moment} AS DATE); {date} + 7; last_day({date}); CAST(date_trunc('month', {date}) AS DATE)""",
    "moment": """date_trunc('month', {date}); date_trunc('week', {moment}); date_trunc('day', {moment});
        {date} + INTERVAL 1 MONTH; {moment} - INTERVAL 2 HOUR; date_trunc('year', {moment});
        time_bucket(INTERVAL 7 DAY, {moment}); CAST({date} AS TIMESTAMP)""",
}
ANY_KIND = """coalesce({K}, {=K}); coalesce({K}, {K}); nullif({K}, {=K}); CASE WHEN {?} THEN {K} ELSE {K} END;
    CASE WHEN {?} THEN {K} END; if({?}, {K}, {=K}); greatest({K}, {=K}); least({K}, {K})"""
CONDITIONS = """{K} OP {=K}; {K} OP {=K}; {=K} OP {K}; {K} OP {K}; {K} IS NULL; {K} IS NOT NULL; {K} IS NOT NULL;
    {K} IN ({=K}, {=K}, {=K}); {K} IN ({=K}, {=K}, NULL); {K} NOT IN ({=K}, {=K}); {K} BETWEEN {<K} AND {>K};
    {K} BETWEEN {<K} AND {>K}; {K} NOT BETWEEN {=K} AND {=K}; {K} IS DISTINCT FROM {K}; {K} >= {<K}; {K} <= {>K};
    {int} OP {decimal}; {float} OP {int}; {date} OP {moment}; {text} LIKE 'a%'; {text} NOT ILIKE '%b%'; {bool};
    {bool} IS NOT TRUE; {int} < 4.5 AND {int} > -1.5; {int} IN (1, 2.0, 2.5); {fuzzy} > 1.2345;
    {date} >= '2024-01-01'; {moment} < DATE '2024-02-01'; ({K}, {int}) = ({K}, {int});
    ({K}, {text}) IN (({=K}, {=text}), ({=K}, NULL)); {moment} - {moment} > INTERVAL 5 DAY;
    {K} = {=K} OR {K} = {=K}; {?} OR {?}; {?} OR {?}; {?} AND {?}; NOT {?}"""

ACROSS_PEOPLE = {
    "count": "count(*):int; count(*):int; count({K}):int; count_if({?}):int; count(1):int",
    "count distinct": "count(DISTINCT {K}):int; count(DISTINCT ({K}, {int})):int",
    "sum": "sum({int}):int; sum({decimal}):fuzzy; sum({float}):fuzzy; sum({fuzzy}):fuzzy",
    "avg": "avg({N}):fuzzy; mean({fuzzy}):fuzzy; avg({N}):fuzzy; avg({date}):last; avg({moment}):last",
    "extreme": "min({O}):O; max({O}):O; bool_or({?}):bool; bool_and({?}):bool; max({fuzzy}):fuzzy",
    "quantile": """median({O}):last; quantile_cont({N}, 0.3):last; quantile_disc({O}, 0.75):O;
        percentile_cont(0.9) WITHIN GROUP (ORDER BY {N}):last; quantile_disc({O}, 0.5):O""",
    "variance": "var_samp({N}):fuzzy; var_pop({N}):fuzzy; stddev({N}):fuzzy; stddev_pop({N}):fuzzy",
    "regression": """corr({N}, {N}):last; covar_pop({N}, {N}):fuzzy; covar_samp({N}, {N}):fuzzy;
        regr_slope({N}, {N}):last; regr_intercept({N}, {N}):last; regr_r2({N}, {N}):last;
        regr_count({N}, {N}):int; regr_avgx({N}, {N}):fuzzy""",
}
"""Each form ends with its result's kind. A `last` one goes into nothing else: it may be NaN, or rounded."""

WITHIN_A_PERSON = """count(*):int; count(*):int; count({K}):int; count(DISTINCT {K}):int; sum({int}):int;
    count(DISTINCT ({K}, {text})):int; min({date}):date; max({moment}):moment;
    sum({decimal}):decimal; sum({float}):float; sum(DISTINCT {int}):int; avg({N}):fuzzy; min({K}):K; max({K}):K;
    bool_or({?}):bool; bool_and({?}):bool; count_if({?}):int; median({float}):float; quantile_disc({O}, 0.5):O;
    stddev_pop({N}):fuzzy; var_samp({N}):fuzzy; sum({fuzzy}):fuzzy"""


@dataclass(frozen=True)
class Value:
    sql: str
    kind: str


class Expressions:
    def __init__(self, rng):
        self.rng = rng

    def chance(self, probability):
        return self.rng.random() < probability

    def form(self, forms):
        return self.rng.choice(forms.split(";")).strip()

    def value(self, columns, kinds=EXACT, depth=1):
        kind = self.rng.choice([c.kind for c in columns if c.kind in kinds] or kinds)
        return Value(self.of_kind(columns, kind, depth), kind)

    def of_kind(self, columns, kind, depth):
        own = [column.sql for column in columns if column.kind == kind]
        if own and (depth <= 0 or self.chance(0.6)):
            return self.rng.choice(own)
        if depth < 0:
            return self.constant(kind)
        general = kind != "fuzzy" and self.chance(0.25)
        form = self.form(ANY_KIND).replace("K}", kind + "}") if general else self.form(FORMS[kind])
        sql = self.fill(form, columns, depth - 1)
        # Only an error on a protected row counts as NULL. Public tables are known as z0, z1...
        return f"({sql})" if re.search(r"\b[a-y]\d+\.", sql) else f"({re.sub('[«»]', '', sql)})"

    def condition(self, columns, depth=1):
        form = self.form(CONDITIONS)
        while depth < 0 and "{?}" in form:
            form = self.form(CONDITIONS)
        form = form.replace("K}", self.value(columns, depth=-1).kind + "}")
        return f"({self.fill(form.replace('OP', self.rng.choice(COMPARISONS)), columns, depth - 1)})"

    def constant(self, kind, side="="):
        pool = POOLS.get(kind, POOLS["float"])
        pool = sorted(pool)[:: -1 if side == ">" else 1][: None if side == "=" else 3]
        value = self.rng.choice(pool)
        if kind in ("text", "date", "moment"):
            return {"text": "", "date": "DATE ", "moment": "TIMESTAMP "}[kind] + literal(value)
        return f"({value})" if str(value)[0] == "-" else str(value)

    def confining(self, column):
        """A condition that leaves the column few values, so that its groups can be listed."""
        forms = "@ IN ({=K}, {=K}, {=K}, {=K}); @ BETWEEN {<K} AND {>K}; @ > {<K} AND {>K} > @; @ = {=K} OR @ = {=K}"
        form = self.form(forms).replace("K}", column.kind + "}")
        return f"({self.fill(form, [], 0).replace('@', column.sql)})"

    def fill(self, form, columns, depth):
        def part(match):
            side, kind = match.groups()
            if side == "?":
                return self.condition(columns, depth)
            if side:
                return self.constant(kind, side)
            return (
                self.value(columns, NUMBERS, depth).sql if kind == "N" else self.of_kind(columns, kind, depth)
            )

        return re.sub(r"\{([=<>?]?)(\w*)\}", part, form)

    def aggregate(self, columns, forms):
        form, kind = self.form(forms).rsplit(":", 1)
        for letter, kinds in (("K", EXACT), ("O", ORDERED)):
            chosen = self.value(columns, kinds, -1).kind
            form, kind = form.replace(letter + "}", chosen + "}"), kind.replace(letter, chosen)
        sql = self.fill(form, columns, self.rng.choice([0, 0, 1]))
        return Value(f"{sql} FILTER (WHERE {self.condition(columns)})" if self.chance(0.15) else sql, kind)
