"""Translates one expression. A kind of node or a function that is not named here is refused."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from privsql.engines.remote import aggregates, binder, patterns
from privsql.engines.remote.binder import Node
from privsql.engines.remote.functions import PRIMITIVES, definition, main_name, unit_of
from privsql.engines.remote.scalars import (
    EXACT,
    MONTHS,
    NUMBERS,
    arithmetic,
    cast,
    constant,
    fit,
    literal,
    tame,
)
from privsql.engines.remote.values import Dialect, Unsupported, Value, family, holes
from privsql.trees import NULL

_COMPARISONS = {
    **{"EQUAL": "=", "NOTEQUAL": "<>", "LESSTHAN": "<", "GREATERTHAN": ">"},
    **{"LESSTHANOREQUALTO": "<=", "GREATERTHANOREQUALTO": ">="},
    **{"DISTINCT_FROM": "IS DISTINCT FROM", "NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM"},
}
_TESTS = {"NOT": "NOT {0}", "IS_NULL": "{0} IS NULL", "IS_NOT_NULL": "{0} IS NOT NULL"}
_ZEROS = {"text": "''", "date": "'2000-01-01'", "timestamp": "'2000-01-01'", "interval": "'0 days'"}
_MOST_MONTHS = 48_000
_DEEPEST = 60
"""Of an analyst's expression. The statements around it must then fit in what is left of the stack."""


@dataclass(frozen=True)
class Expressions:
    dialect: Dialect
    strict: bool
    """Whether every value must be DuckDB's. privsql's own statements make do with any hash, or any spelling."""
    column: Callable[[Sequence[str]], Value]
    subquery: Callable[[Node], Value]
    """Gives the query, with the type and the sizes of its first column."""
    depth: int = 0

    def of(self, node: Node) -> Value:
        value = self._of(node)
        if value.sql == MONTHS:
            raise Unsupported("an interval of months, unless it is added to a date")
        return value

    def condition(self, node: Node) -> Value:
        return self.cast(self.of(node), "BOOLEAN")

    def cast(self, value: Value, type_: str) -> Value:
        return cast(self.dialect, value, type_, not self.strict)

    def _of(self, node: Node) -> Value:
        if self.strict and self.depth > _DEEPEST:
            raise Unsupported("an expression so deeply nested")
        inner, fill = replace(self, depth=self.depth + 1), self.dialect.fill
        kind = node["type"].partition("_")[2]
        match node["class"], kind:
            case "COLUMN_REF", _:
                return self.column(node["column_names"])
            case "CONSTANT", _:
                return self._literal(node["literal"])
            case "CAST", _:
                return self.cast(inner.of(node["child"]), binder.type_name(node["type_expr"]))
            case "OPERATOR", "TRY":
                return inner.of(node["children"][0])
            case "OPERATOR", _ if kind in _TESTS:
                read = inner.condition if kind == "NOT" else inner.of
                return fill(_TESTS[kind], "BOOLEAN", read(node["children"][0]))
            case "OPERATOR", "IN":
                values = self._comparable([inner.of(child) for child in node["children"]])
                return fill(f"{{0}} IN ({holes(len(values) - 1, 1)})", "BOOLEAN", *values)
            case "OPERATOR", "COALESCE":
                return self._choice("coalesce", [inner.of(child) for child in node["children"]])
            case "CONJUNCTION", _:
                terms = [inner.condition(child) for child in node["children"]]
                return fill(holes(len(terms), 0, f" {kind} "), "BOOLEAN", *terms)
            case "COMPARISON", _ if kind in _COMPARISONS:
                pair = self._comparable([inner.of(node["left"]), inner.of(node["right"])])
                return self._compare(_COMPARISONS[kind], *pair)
            case "BETWEEN", _:
                values = self._comparable([inner.of(node[part]) for part in ("input", "lower", "upper")])
                return fill("{0} >= {1} AND {0} <= {2}", "BOOLEAN", *values)
            case "CASE", _:
                return inner._case(node)
            case "SUBQUERY", _:
                return inner._subquery(node)
            case "WINDOW", _:
                return aggregates.window(inner, node)
            case "FUNCTION", _ if node["function_name"].lower() in aggregates.NAMES:
                return aggregates.aggregate(inner, node)
            case "FUNCTION", _:
                return inner._function(node)
        raise Unsupported(node["type"].lower().replace("_", " "))

    def _literal(self, written: Node) -> Value:
        kind, text = written["kind"], written.get("text", "")
        if kind == "STRING":
            return literal(self.dialect, text, "VARCHAR", binder.quoted(text))
        # Bounds and grids are new in each statement, so DuckDB is not asked about them.
        if kind == "NUMERIC" and re.fullmatch(r"-?[\d.]+e[+-]?\d+", text):
            return literal(self.dialect, repr(float(text)), "DOUBLE", text)
        if kind not in ("INTEGER", "NUMERIC", "BOOLEAN", "NULL_LITERAL"):
            raise Unsupported("this kind of constant")
        return constant(self.dialect, "NULL" if kind == "NULL_LITERAL" else text)

    def common(self, values: Sequence[Value]) -> list[Value]:
        """All in the type that DuckDB would give a choice between them."""
        kinds = {(v.type, v.written if v.family == "int" else bool(v.written)): v for v in values}
        same = len({value.type for value in values}) == 1
        type_ = values[0].type if same else binder.result_type("coalesce", list(kinds.values()))
        return [self.cast(value, type_) for value in values]

    def _comparable(self, values: list[Value]) -> list[Value]:
        return values if all(value.family in EXACT for value in values) else self.common(values)

    def _compare(self, operator: str, left: Value, right: Value) -> Value:
        if operator != "IS NOT DISTINCT FROM" or left.written or right.written or left.type == NULL:
            return self.dialect.fill(f"{{0}} {operator} {{1}}", "BOOLEAN", left, right)
        zero = constant(self.dialect, f"CAST({_ZEROS.get(left.family, '0')} AS {left.type})")
        return self.dialect.form("same", "BOOLEAN", left, right, zero)

    def _one_of(self, template: str, tests: list[Value], results: list[Value]) -> Value:
        most, least = max(v.most for v in results), min(v.least for v in results if v.most or v is results[0])
        return self.dialect.fill(template, results[0].type, *tests, *results, most=most, least=least)

    def _choice(self, name: str, values: list[Value]) -> Value:
        template = f"{name}({holes(len(values))})" if values[1:] else "{0}"
        return self._one_of(template, [], self.common(values))

    def _case(self, node: Node) -> Value:
        checks = node["case_checks"]
        tests = [self.condition(check["when_expr"]) for check in checks]
        results = self.common(
            [*(self.of(check["then_expr"]) for check in checks), self.of(node["else_expr"])]
        )
        arms = " ".join(f"WHEN {{{n}}} THEN {{{len(tests) + n}}}" for n in range(len(tests)))
        return self._one_of(f"CASE {arms} ELSE {{{2 * len(tests)}}} END", tests, results)

    def _subquery(self, node: Node) -> Value:
        query, fill = self.subquery(node["subquery"]["node"]), self.dialect.fill
        if node["subquery_type"] == "EXISTS":
            return fill("EXISTS {0}", "BOOLEAN", query, aggregated=True)
        if node["subquery_type"] == "SCALAR":
            return replace(query, aggregated=True)
        left = self.of(node["child"])
        alike = left.type == query.type or {left.family, query.family} <= set(EXACT)
        if node["comparison_type"] != "COMPARE_EQUAL" or not alike:
            raise Unsupported("IN between different types")
        return self.dialect.form("in query", "BOOLEAN", left, query, aggregated=True)

    def _function(self, node: Node) -> Value:
        name = main_name(node["function_name"].lower())
        children = [argument["expression"] for argument in node["arguments"]]
        if name in ("+", "-") and len(children) == 2:
            left, right = map(self._of, children)
            if MONTHS in (left.sql, right.sql):
                return self._add_months(name, left, right)
            return self.call(name, [left, right])
        return self.call(name, [self.of(child) for child in children])

    def _add_months(self, sign: str, left: Value, right: Value) -> Value:
        instant, step = (right, left) if left.sql == MONTHS and sign == "+" else (left, right)
        if instant.family not in ("date", "timestamp"):
            raise Unsupported("an interval of months, unless it is added to a date")
        months = constant(self.dialect, f"{sign}(year({step.written}) * 12 + month({step.written}))")
        if months.most > _MOST_MONTHS:
            raise Unsupported(f"an interval of over {_MOST_MONTHS // 12:,} years")
        rest = constant(self.dialect, f"({sign}1 * {step.written} - to_months({months.written}))")
        moved = self.call("_add_months", [instant, months])
        moved = moved if rest.constant == "0" else self.call("+", [moved, rest])
        return self.cast(moved, binder.result_type(sign, [left, right]))

    def call(self, name: str, arguments: list[Value]) -> Value:
        dialect, families = self.dialect, {value.family for value in arguments}
        if name[1:] in PRIMITIVES and name[0] == "_":
            return self._primitive(name[1:], arguments)
        if name[0] == "_":
            return self._defined(name, arguments)
        if name == "list_aggregate":
            return aggregates.of_list(self, arguments)
        if name in ("greatest", "least"):
            return self._choice(name, arguments)
        if name in ("row", "struct_pack"):
            # Only ever compared for equality, so any one-to-one spelling will do.
            texts = [cast(dialect, value, "VARCHAR", lenient=True) for value in arguments]
            row = dialect.fill(dialect.forms["row"].format(holes(len(texts))), "VARCHAR", *texts)
            if name == "row":
                return row
            # A person's id, which is nobody's if a part is missing.
            whole = holes(len(arguments), 1, " IS NOT NULL AND ")
            return dialect.fill(f"CASE WHEN {whole} IS NOT NULL THEN {{0}} END", "VARCHAR", row, *arguments)
        if name in ("concat", "concat_ws"):
            texts = [literal(dialect, "", "VARCHAR")] * (name == "concat")
            texts += [self.cast(value, "VARCHAR") for value in arguments]
            return dialect.fill(f"concat_ws({holes(len(texts))})", "VARCHAR", *texts)
        if name == "hash" and not self.strict:
            return dialect.fill(dialect.forms["hash"].format(holes(len(arguments))), "BIGINT", *arguments)

        type_ = binder.result_type(name, arguments)
        if "null" in families and name != "nullif":
            return literal(dialect, None, type_, f"CAST(NULL AS {type_})" if type_ != NULL else "NULL")
        if name in ("+", "-", "*", "/", "//", "%", "abs") and families <= set(NUMBERS):
            return (
                arguments[0]
                if [name] * len(arguments) == ["+"]
                else arithmetic(dialect, name, arguments, type_)
            )
        if name in ("floor", "ceil", "trunc", "round") and family(type_) in EXACT:
            return self._rounded(name, arguments, type_)
        if name == "date_trunc" and arguments[1].family in ("date", "timestamp"):
            unit = dialect.text(unit_of(arguments[0]))
            start = dialect.fill("date_trunc({0}, {1})", "TIMESTAMP", unit, self._tamed(arguments[1]), most=0)
            return self.cast(start, type_)
        if re.fullmatch(r"!?~~\*?|regexp_full_match", name):
            return self._like(name, arguments)
        return self.cast(self._defined(name, arguments), type_)

    def _defined(self, name: str, arguments: list[Value]) -> Value:
        body = binder.parse_expression(definition(name, arguments))
        # A step of the definition must not overflow where the call itself would not.
        wide = [self.cast(v, "BIGINT") if v.family == "int" and v.most < 2**32 else v for v in arguments]
        return replace(self, column=lambda names: wide["abc".index(names[0])], depth=0).of(body)

    def _tamed(self, instant: Value, type_: str = "TIMESTAMP") -> Value:
        tamed = tame(self.dialect, instant)
        return self.dialect.convert(tamed, type_, most=0)

    def _primitive(self, name: str, arguments: list[Value]) -> Value:
        *types, _, result = PRIMITIVES[name].split()
        values = [
            self._tamed(value, type_) if type_ in ("DATE", "TIMESTAMP") else self.cast(value, type_)
            for value, type_ in zip(arguments, types, strict=True)
        ]
        known = {}
        if name in ("floor", "ceil", "trunc", "rint"):
            known = {"most": values[0].most + 1, "least": 1}
        elif types in (["DATE"], ["TIMESTAMP"], ["VARCHAR"]) and result == "BIGINT":
            known = {"most": 4e18 if name == "micros" else 2e9}
        elif name in ("ln", "log10"):
            known = {"most": 750, "least": 1e-17}
        return self.dialect.form(name, result, *values, **known)

    def _rounded(self, name: str, arguments: list[Value], type_: str) -> Value:
        number, *places = arguments
        if places and (name != "round" or not places[0].constant or places[0].most > 30):
            raise Unsupported(f"{name} to that many places")
        if number.family == "int" and not places:
            return number
        wide = self.cast(number, "HUGEINT") if number.family == "int" else number
        count = int(places[0].constant or 0) if places else 0
        if count < 0 and number.most >= 1e37:
            raise Unsupported("rounding a number of 38 digits to tens")
        template = f"round({{0}}, {count})" if name == "round" else self.dialect.forms[f"{name} decimal"]
        most = number.most + 10.0**-count
        return fit(self.dialect, self.dialect.fill(template, type_, wide, most=most), type_)

    def _like(self, name: str, arguments: list[Value]) -> Value:
        text, pattern = self.cast(arguments[0], "VARCHAR"), arguments[1].constant
        if pattern is None or arguments[2:]:
            raise Unsupported("this pattern")
        tokens, folds = (
            patterns.as_like(pattern) if name[0] == "r" else (patterns.tokens_of(pattern), "*" in name)
        )
        if folds:
            text = self.call("lower", [text])
            tokens = [token.lower()[0] if isinstance(token, str) else token for token in tokens]
        test = patterns.like(self.dialect, text, tokens)
        return self.dialect.fill("NOT {0}", "BOOLEAN", test) if name[0] == "!" else test
