"""Rewrites each operation that DuckDB would accept, but compute differently."""

import re
from itertools import islice

from sqlglot import exp

from privsql.errors import ProgrammingError, QueryRefused
from privsql.sql.postgres import patterns
from privsql.sql.postgres.tokens import KEPT
from privsql.sql.postgres.types import (
    ARITHMETIC,
    EXACT,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    WHOLE_FIELDS,
    common,
    is_decimal_text,
    type_of,
)
from privsql.trees import Expr, all_of, any_of, bare, call, cast, function_name, operand

_MAX_COPIED = 200
"""Nodes in an argument that is written out more than once, so that nesting cannot double the query each time."""

_TEXTS = (exp.DType.TEXT, exp.DType.VARCHAR, exp.DType.CHAR, exp.DType.BPCHAR, exp.DType.NAME)
_number, _string = exp.Literal.number, exp.Literal.string


def same_meaning(node: Expr, type_: str | None) -> Expr:
    """What to write for a node of this type, whose children have been rewritten. It may be `node`, changed."""
    inner = type_of(node.this) if isinstance(node.this, Expr) else None
    match node:
        case exp.ByteString() | exp.RawString():
            return _string(node.name)
        case exp.Cast():
            return _cast(node, inner, type_)
        case exp.Extract():
            return _extract(node)
        case exp.Round() | exp.Trunc() if node.args.get("decimals") and inner != EXACT and type_ == EXACT:
            scale = min(max(node.args["decimals"].to_py(), 0), 20)
            node.set("this", _as_decimal(node.this, scale + 10 * (scale <= 10)))
            return _strictly(node, f"DECIMAL(38,{scale})")
        case exp.Sign() if type_:
            return cast(node, "DECIMAL(18,0)" if type_ == EXACT else "DOUBLE")
        case exp.Round() if inner in FLOATS and not node.args.get("decimals"):
            return call("round_even", node.this, _number(0))
        case exp.WithinGroup() if isinstance(node.this, exp.PercentileCont) and type_ == "DOUBLE":
            for ordered in node.expression.expressions:
                # DuckDB would cut an interpolated decimal to the scale of its column.
                if type_of(ordered) == EXACT:
                    ordered.set("this", cast(ordered.this, "DOUBLE"))
        case exp.EQ() | exp.NEQ() if _are_rows(node.this, node.expression):
            # DuckDB takes two rows' NULLs to be equal.
            pairs = zip(node.this.expressions, node.expression.expressions, strict=True)
            tests = (type(node)(this=operand(a), expression=operand(b)) for a, b in pairs)
            return operand((all_of if isinstance(node, exp.EQ) else any_of)(tests))
        case exp.MakeInterval():
            return _make_interval(node)
        case exp.Sub() if node.expression.is_string and inner in ("DATE", "TIMESTAMP"):
            node.set("expression", _strictly(node.expression, str(inner)))
        case exp.WidthBucket():
            return _width_bucket(node)
        case exp.Substring():
            return _substring(node)
        case exp.DPipe() | exp.Concat() | exp.ConcatWs():
            for part in list(node.iter_expressions()):
                if type_of(part) == "BOOLEAN" and not isinstance(node, exp.DPipe):
                    part.replace(call("left", cast(part.copy(), "VARCHAR"), _number(1)))
                elif type_of(part) in (INEXACT, *FLOATS):
                    part.replace(_number_text(part.copy()))
        case exp.Like() | exp.ILike() | exp.SimilarTo() if not isinstance(node.parent, exp.Escape):
            return _like(node, "\\")
        case exp.Escape():
            return _like(node.this, _literal(node.expression, "ESCAPE's character"))
        case exp.Any() if bare(node.this).is_string:
            node.set("this", exp.Paren(this=patterns.array_literal(bare(node.this).name)))
        case exp.Anonymous():
            return _call(node)
    return _arithmetic(node, type_) if isinstance(node, ARITHMETIC) else node


def _are_rows(*sides: Expr) -> bool:
    return all(isinstance(side, exp.Tuple) for side in sides)


def _make_interval(node: exp.MakeInterval) -> Expr:
    total: Expr = call("to_days", _number(0))
    for part in list(node.iter_expressions()):
        unit, amount = (part.name, part.expression) if isinstance(part, exp.Kwarg) else (part.arg_key, part)
        unit = {"mins": "minute", "secs": "second"}.get(str(unit), str(unit).removesuffix("s"))
        if unit not in node.arg_types:
            raise ProgrammingError("make_interval takes years, months, weeks, days, hours, mins and secs.")
        total = exp.Add(this=total, expression=call(f"to_{unit}s", amount))
    return operand(total)


def _arithmetic(node: Expr, type_: str | None) -> Expr:
    for place in ("this", "expression"):
        side = node.args[place]
        if type_ in NUMBERS and bare(side).is_string and common([node.this, node.expression]) in NUMBERS:
            text = bare(side).name
            exact = is_decimal_text(bare(side)) and (type_ not in INTEGERS or "." not in text)
            node.set(place, _signed(text) if exact else _strictly(side, "DOUBLE"))
            if not exact and type_ in INTEGERS:
                raise ProgrammingError(f"{text[:40]!r} is not an integer. Write it without quotes.")
        elif (type_of(side), type_) in (("SMALLINT", "INTEGER"), ("FLOAT", "DOUBLE")):
            # DuckDB would narrow a literal to fit the other side, and overflow or round.
            node.set(place, cast(side, str(type_)))
        elif type_of(side) == "BIGINT" and type_ == EXACT and isinstance(node, exp.Mul):
            node.set(place, cast(side, "DECIMAL(20,0)"))
    if not isinstance(node, exp.Div):
        return node
    if type_ == "INTERVAL" or (type_of(node.this) is None and _may_be_interval(node.this)):
        return exp.Div(this=node.this, expression=node.expression)
    if type_of(node.expression) == EXACT and type_of(node.this) in (*INTEGERS, EXACT):
        _make_divisor_whole(node)
    # DuckDB's // truncates between integers alone, and fails on zero, as PostgreSQL's / does.
    whole = type_ is None or type_ in INTEGERS or type_of(node.this) in (INEXACT, "FLOAT")
    return exp.IntDiv(this=node.this if whole else cast(node.this, "DOUBLE"), expression=node.expression)


def _make_divisor_whole(division: Expr) -> None:
    """In doubles 0.3 / 0.1 is under 3, and floor() would put it in the wrong bin. 3 / 1 is not."""
    divisor = bare(division.expression)
    scale = len(divisor.name.partition(".")[2].rstrip("0")) if isinstance(divisor, exp.Literal) else 4
    for place in ("this", "expression") if 0 < scale < 12 else ():
        factor = cast(_number(10**scale), "DECIMAL(20,0)")
        division.set(place, exp.Paren(this=exp.Mul(this=operand(division.args[place]), expression=factor)))


def _as_decimal(value: Expr, scale: int) -> Expr:
    """Through its shortest text, in which 1.005 is a tie, as it is in PostgreSQL, and not just under one."""
    return _strictly(cast(value, "VARCHAR"), f"DECIMAL(38,{scale})")


def _may_be_interval(node: Expr) -> bool:
    node = bare(node)
    return isinstance(node, exp.Sub) and str(type_of(node.this)).startswith("TIME")


def _cast(node: exp.Cast, inner: str | None, type_: str | None) -> Expr:
    to, value = node.to, node.this
    if to.this is exp.DType.ARRAY and value.is_string:
        node.set("this", patterns.array_literal(value.name))
    elif to.this is exp.DType.DECIMAL and not to.expressions:
        # Unbounded in PostgreSQL, where DuckDB would keep three decimals.
        if is_decimal_text(value):
            return _signed(value.name)
        if inner in (EXACT, INEXACT):
            return operand(value)
        return _strictly(value, "DECIMAL(20,0)" if type_ == EXACT else "DOUBLE")
    elif to.this is exp.DType.DECIMAL:
        to.set("expressions", [*to.expressions, exp.DataTypeParam(this=_number(0))][:2])
        if inner in (INEXACT, *FLOATS):
            node.set("this", cast(value, "VARCHAR"))
    elif to.this is exp.DType.DOUBLE:
        to.set("expressions", None)
    elif type_ in INTEGERS and inner == INEXACT:
        # A numeric's half rounds away from zero, and a double's to even.
        node.set("this", call("round", value))
    elif to.this in _TEXTS or to.text("kind") == "char":
        text = _number_text(value) if inner in (INEXACT, *FLOATS) else _strictly(value, "VARCHAR")
        if to.expressions:
            return call("left", text, to.expressions[0].this)
        return call("left", text, _number(1)) if to.this not in _TEXTS or to.this is exp.DType.CHAR else text
    return node


def _strictly(value: Expr, type_: str) -> Expr:
    return exp.Cast(this=value, to=cast(exp.Null(), type_).args["to"])


def _signed(text: str) -> Expr:
    number = exp.Literal(this=text.removeprefix("-"), is_string=False)
    return exp.Paren(this=exp.Neg(this=number)) if text[0] == "-" else number


def _number_text(value: Expr) -> Expr:
    return call("regexp_replace", cast(value, "VARCHAR"), _string(r"\.0$"), _string(""))


def _extract(node: exp.Extract) -> Expr:
    field = node.name.lower().removesuffix("s")
    if field in ("second", "millisecond"):
        # PostgreSQL keeps the fraction.
        micros = exp.Extract(this=exp.var("microsecond"), expression=node.expression)
        return exp.Paren(this=exp.Div(this=micros, expression=_number(10**6 if field == "second" else 1000)))
    return cast(node, "DECIMAL(18,0)" if field in WHOLE_FIELDS else "DOUBLE")


def again(node: Expr) -> Expr:
    if next(islice(node.walk(), _MAX_COPIED, None), None) is not None:
        raise QueryRefused("A function's argument is too large to translate. Compute it in a subquery.")
    return operand(node.copy())


def _literal(node: Expr, what: str) -> str:
    while isinstance(node, exp.Paren) or (isinstance(node, exp.Cast) and node.to.this in _TEXTS):
        node = node.this
    if not node.is_string:
        raise QueryRefused(f"{what} must be written as a string literal here.")
    return node.name


def _substring(node: exp.Substring) -> Expr:
    start, length = node.args.get("start"), node.args.get("length")
    if start is not None and type_of(start) == "VARCHAR":
        if length is not None:
            raise QueryRefused(
                "substring with a SIMILAR pattern is not supported. Use substring(s FROM 'regex')."
            )
        pattern = _literal(start, "substring's pattern")
        group = _number(int(bool(re.search(r"\((?!\?)", re.sub(r"\\.|\[[^]]*\]", "", pattern)))))
        found = call("regexp_matches", again(node.this), _string(pattern))
        return exp.Case(
            ifs=[exp.If(this=found, true=call("regexp_extract", node.this, _string(pattern), group))]
        )
    if start is None or (start.is_int and start.to_py() > 0):
        return node
    # Before the first character PostgreSQL counts positions that are not there, and DuckDB from the end.
    early = exp.LT(this=again(start), expression=_number(1))
    head = again(node.this)
    if length is not None:
        end = exp.Sub(this=exp.Add(this=again(start), expression=again(length)), expression=_number(1))
        head = call("left", head, call("greatest", end, _number(0)))
    return exp.Case(ifs=[exp.If(this=early, true=head)], default=node)


def _width_bucket(node: exp.WidthBucket) -> Expr:
    parts = [node.args.get(name) for name in ("this", "min_value", "max_value", "num_buckets")]
    if not all(parts):
        raise QueryRefused("width_bucket takes a value, two bounds and a count. For thresholds, use CASE.")
    value, low, high, count = (again(part) for part in parts if part)
    offset, span = (exp.Paren(this=exp.Sub(this=end, expression=low.copy())) for end in (value, high))
    place = exp.IntDiv(this=exp.Mul(this=cast(offset, "DOUBLE"), expression=count), expression=span)
    bucket = exp.Add(this=call("floor", place), expression=_number(1))
    last = exp.Add(this=count.copy(), expression=_number(1))
    within = cast(call("least", call("greatest", bucket, _number(0)), last), "INTEGER")
    known = exp.Not(this=exp.Is(this=exp.Paren(this=place.copy()), expression=exp.Null()))
    return exp.Case(ifs=[exp.If(this=known, true=within)])


def _like(node: Expr, escape: str) -> Expr:
    pattern, similar = node.expression, isinstance(node, exp.SimilarTo)
    if isinstance(pattern, exp.Any | exp.All) or function_name(pattern) == "all":
        choices = bare(pattern.expressions[0] if isinstance(pattern, exp.Anonymous) else pattern.this)
        if not isinstance(choices, exp.Array):
            raise QueryRefused("LIKE ANY and LIKE ALL take ARRAY[...] here. Or join the tests with OR.")
        tests = [
            _like(type(node)(this=again(node.this), expression=c, negate=node.args.get("negate")), escape)
            for c in choices.expressions
        ]
        return operand((any_of if isinstance(pattern, exp.Any) else all_of)(tests))
    fixed = not pattern.find(exp.Column, exp.Func) or bool(
        isinstance(pattern, exp.Cast) and pattern.this.is_string
    )
    texts = [part.name for part in pattern.find_all(exp.Literal)]
    if not similar and not (escape and (pattern.find(exp.Column) or any(escape in text for text in texts))):
        return node
    if not similar and not (fixed and len(texts) == 1):
        return exp.Escape(this=node, expression=_string(escape))
    flags = "(?is)" if isinstance(node, exp.ILike) else "(?s)"
    regex = patterns.as_regex(_literal(pattern, "The pattern"), escape, similar=similar)
    test = call("regexp_full_match", node.this, _string(flags + regex))
    return exp.Paren(this=exp.Not(this=test)) if node.args.get("negate") else test


def _call(node: exp.Anonymous) -> Expr:
    name = node.name.lower()
    match name.removeprefix(KEPT), node.expressions:
        case "all", [choices]:
            return exp.All(
                this=exp.Paren(this=patterns.array_literal(choices.name) if choices.is_string else choices)
            )
        case "octet_length", [text] if type_of(text) == "VARCHAR":
            return call("strlen", text)
        case "every", [test]:
            return call("bool_and", test)
        case _ if not name.startswith(KEPT):
            return node
        case "to_char", [value, form]:
            text = _literal(form, "to_char's format")
            if type_of(value) in NUMBERS or re.search("[09]", re.sub(r'"[^"]*"', "", text)):
                raise QueryRefused(
                    "to_char formats dates and timestamps here. For a number, use round(x, 2)::text."
                )
            return operand(patterns.formatted(again(value), text))
        case ("to_date" | "to_timestamp") as name, [value, form]:
            read = call(
                "strptime", value, _string(patterns.parsing_format(_literal(form, f"{name}'s format")))
            )
            return _strictly(read, "DATE") if name == "to_date" else read
        case "to_timestamp", [seconds]:
            return call("to_timestamp", seconds)
        case "date_bin", [width, value, origin]:
            return call("time_bucket", _strictly(width, "INTERVAL"), value, _strictly(origin, "TIMESTAMP"))
        case "div", [left, right]:
            if common([left, right]) in INTEGERS:
                return exp.Paren(this=exp.IntDiv(this=operand(left), expression=operand(right)))
            quotient = exp.IntDiv(this=cast(left, "DOUBLE"), expression=operand(right))
            return cast(call("trunc", quotient), "DECIMAL(38,0)")
        case "format", [form, *values]:
            return _format(_literal(form, "format's first argument"), values)
        case "regexp_matches", _:
            raise QueryRefused(
                "regexp_matches is not supported. Use s ~ 'regex', or substring(s FROM 'regex')."
            )
    raise ProgrammingError(f"{name.removeprefix(KEPT)}() does not take {len(node.expressions)} argument(s).")


def _format(form: str, values: list[Expr]) -> Expr:
    pieces = re.split("(%.?)", form)
    if set(pieces[1::2]) - {"%s", "%%"} or pieces.count("%s") > len(values):
        raise QueryRefused("format() takes %s and %% here, with a value for each %s.")
    left = iter(values)
    return call("concat", *(next(left) if p == "%s" else _string(p.replace("%%", "%")) for p in pieces))
