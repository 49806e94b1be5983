"""Opens the data under a throwaway policy, looks at it, and puts the draft together."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlglot import Tokenizer, exp

from privsql.drafting import columns, names
from privsql.drafting.inputs import Input, find_inputs, relative
from privsql.drafting.links import ROW, Graph, Place, find_graph, find_units, likely_people, parse_unit
from privsql.drafting.write import MARK, Noted, guess, lines, one_line
from privsql.engines.opening import open_engine
from privsql.engines.probe import Probe
from privsql.engines.protocol import Engine
from privsql.errors import PolicyError
from privsql.policy import Policy
from privsql.policy.faults import Origin, suggest
from privsql.policy.files import is_address
from privsql.policy.load import build_policy
from privsql.policy.scalars import type_name

_HEAD = f"""\
# A privsql policy, drafted by `privsql init`. Each {MARK} marks a guess: confirm or correct it, and remove the mark.
# Analysts can see the names, types, `values` and `bounds` given here. A table that is not listed is closed to them."""
SOURCE_VARIABLE = "PRIVSQL_SOURCE"
_HOW_TO_SET = (
    "With `privsql init`, give such settings as options: --csv KEY=VALUE, --sheet NAME or --type COLUMN=TYPE."
)


@dataclass(frozen=True)
class Wishes:
    """What the steward has said."""

    units: Sequence[str] = ()
    public: Sequence[str] = ()
    analysts: Sequence[str] = ("analyst",)
    csv: Mapping[str, Any] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    sheet: str | None = None
    values: bool = False
    bounds: bool = False


@dataclass(frozen=True)
class Draft:
    text: str
    summary: list[str]
    example: str
    """A query that works on it."""


def draft_policy(
    paths: Sequence[str | Path], output: Path, wishes: Wishes, ask: Callable[[str], str] | None = None
) -> Draft:
    """`ask` puts a question to the steward. Without it, an unclear person is an error."""
    with _opened(paths, output, wishes) as (source, inputs, probe):
        for name in wishes.public:
            if name not in inputs:
                raise PolicyError(
                    f"There is no table `{name}` to make public. {suggest(name, inputs, 'tables')}"
                )
        graph = find_graph(probe, list(inputs))
        chosen, guessed = _choose_person(probe, graph, wishes, ask)
        _require_headers(probe, inputs, chosen)
        units = find_units(graph, chosen, wishes.public)
        data = _Data(probe, graph, inputs, units, [] if guessed else chosen, wishes, output)
        tables = {name: data.table(name) for name in inputs if name in units or name in wishes.public}
        summary = [data.summary(name) for name in inputs]
        example = data.example()

    budget = {
        "budget": Noted({"epsilon": 10}, "all that this analyst may ever spend; a query costs a twentieth")
    }
    top = {
        "version": 1,
        **({"source": _source(source, output)} if source else {}),
        "state": Noted(f"{output.stem}.privsql", "the ledger of what is spent; keep it, and keep it private"),
    }
    analysts = guess({name: Noted(budget) for name in wishes.analysts}, "who may ask, and how much")
    text = [_HEAD, *lines(top), "", *lines({"analysts": analysts}), "", "tables:"]
    for name, keys in tables.items():
        text += [*lines({name: keys}, 1), ""]
    if closed := [name for name in inputs if name not in tables]:
        text.append(f"  # {MARK}: no single way leads from these tables to the person, so they are left out.")
        text.append(
            "  # Run init again with --unit TABLE.COLUMN or, for one that is about nobody, --public TABLE."
        )
        text += [f"  #   {one_line(name)}" for name in closed]
    return Draft("\n".join(text).rstrip() + "\n", summary, example)


def _source(source: str | Path, output: Path) -> object:
    if isinstance(source, Path):
        return relative(source, output)
    if has_secret(source):
        return Noted(f"${{{SOURCE_VARIABLE}}}", "the address may hold a secret, so set this variable to it")
    return source


def has_secret(address: str) -> bool:
    """Whether there is more to it than a user, a host, a port and a database."""
    return is_address(address) and not re.fullmatch(r"\w+://([\w.-]+@)?[\w.-]*(:\d+)?(/[\w.-]*)?", address)


@contextmanager
def _opened(
    paths: Sequence[str | Path], output: Path, wishes: Wishes
) -> Iterator[tuple[str | Path | None, dict[str, Input], Probe]]:
    # Beside the policy, since it holds a copy of private rows and a shared temporary folder may be small.
    with tempfile.TemporaryDirectory(prefix=".init-", suffix=".privsql", dir=output.parent) as state:
        try:
            settings = {"file": "any.csv", "csv": {**wishes.csv, "header": True}, "protection": "public"}
            _throwaway(state, None, {"--csv": settings}, wishes.analysts)
            source, inputs = find_inputs(paths, wishes.csv, wishes.sheet)
            engine = _engine(state, source, inputs, wishes.types)
        except PolicyError as error:
            message = re.sub(
                r"(?m)^policy:1: (tables\.)?(--csv\.csv\.)?", lambda m: "--csv " * bool(m[2]), str(error)
            )
            raise PolicyError(
                message + f"\n{_HOW_TO_SET}" * bool(re.search("`(csv|type|sheet)", message))
            ) from None
        with closing(engine):
            yield source, inputs, Probe(engine)


def _throwaway(
    state: str,
    source: str | Path | None,
    tables: Mapping[str, Mapping[str, Any]],
    analysts: Sequence[str] = (),
) -> Policy:
    data = {
        "version": 1,
        "state": state,
        "analysts": {name: {"budget": {"epsilon": 0}} for name in analysts},
        "tables": {name: dict(keys) for name, keys in tables.items()},
    }
    return build_policy(data | ({"source": str(source)} if source else {}), Origin())


def _engine(
    state: str, source: str | Path | None, inputs: Mapping[str, Input], types: Mapping[str, str]
) -> Engine:
    """Every table is opened as public, so that all of it can be looked at."""
    tables: dict[str, dict[str, Any]] = {}
    unused = set(types)
    for name, found in inputs.items():
        stated = {
            column: type_
            for column, type_ in types.items()
            if len(inputs) == 1 or column.startswith(f"{name}.")
        }
        unused -= stated.keys()
        typed = {column.removeprefix(f"{name}."): {"type": type_} for column, type_ in stated.items()}
        tables[name] = {**found.keys, "protection": "public", "columns": typed}
        if found.is_text:  # with `nulls` stated, NA stays text, and the draft can propose it
            tables[name]["csv"] = {"nulls": ["N/A"]} | found.keys.get("csv", {})
    if unused:
        raise PolicyError(
            f"With several tables, say which one --type {min(unused)} is in: TABLE.COLUMN=TYPE."
        )
    return open_engine(_throwaway(state, source, tables))


def _choose_person(
    probe: Probe, graph: Graph, wishes: Wishes, ask: Callable[[str], str] | None
) -> tuple[list[Place], bool]:
    """The units, and whether they are a guess."""
    schemas = {table: probe.engine.schema(table) for table in graph.ids}
    if wishes.units or schemas.keys() <= set(wishes.public):
        return [place for text in wishes.units for place in parse_unit(text, schemas)], False
    likely = likely_people(graph, wishes.public)
    if len(likely) == 1:
        return likely, True
    places = likely or [(table, name) for table, ids in graph.ids.items() for name in ids]
    spelt = [".".join(place) if len(schemas) > 1 else place[1] for place in places]
    row = "TABLE.row" if len(schemas) > 1 else ROW
    question = "Which column says whose row it is?" + f" It may be {', '.join(spelt[:12])}." * bool(spelt)
    if not ask:
        raise PolicyError(
            f"{question} Give it as --unit COLUMN or, only if nobody has two rows, say --unit {row}."
        )
    prompt = f"{question}\nName it or, only if nobody has two rows, say {row}"
    while True:
        try:
            return parse_unit(ask(prompt).strip(), schemas), False
        except PolicyError as error:
            prompt = f"{error}\nThe column"


def _require_headers(probe: Probe, inputs: Mapping[str, Input], chosen: Sequence[Place]) -> None:
    """Where all is text, a person's row could pass for the column names, and be copied into the policy."""
    for table, found in inputs.items():
        schema = probe.engine.schema(table)
        stems = names.stems(schema).values()
        known = any(names.id_of(stem) is not None or names.identifier(stem) for stem in stems)
        vouched = "header" in found.keys.get("csv", {}) or any((table, name) in chosen for name in schema)
        if found.is_text and set(schema.values()) == {"VARCHAR"} and not known and not vouched:
            raise PolicyError(
                f"The first line of {found.keys['file']} may be someone's data and not column names, since every "
                "column is text. Say which: --csv header=true, or --csv header=false."
            )


@dataclass(frozen=True)
class _Data:
    probe: Probe
    graph: Graph
    inputs: Mapping[str, Input]
    units: Mapping[str, str]
    stated: Sequence[Place]
    wishes: Wishes
    output: Path

    def _parent(self, table: str) -> str | None:
        """Rows whose person the parent lacks keep the person's id as their own unit, so that none is lost."""
        link = self.graph.links.get((table, self.units[table]))
        if link and link.orphans and self.units[link.table] == self.graph.keys[link.table]:
            return link.table if self._parent(link.table) else None
        return link.table if link else None

    def _drops(self, table: str) -> bool:
        """Whether some rows lead to nobody."""
        if self.units.get(table, ROW) == ROW:
            return False
        parent = self._parent(table)
        lost = parent and (self.graph.links[table, self.units[table]].orphans or self._drops(parent))
        return bool(lost or self.probe.nulls(table, self.units[table]))

    def _reference(self, table: str, name: str) -> str | None:
        link = self.graph.links.get((table, name))
        if self.units.get(table) == name:
            return self._parent(table)
        if not link or link.orphans:
            return None
        sound = table in self.units and link.table in self.units and not self._drops(link.table)
        return link.table if sound or link.table in self.wishes.public else None

    def table(self, name: str) -> dict[str, object]:
        keys = self._origin(name)
        unit = self.units.get(name)
        if unit:
            keys["protection"] = Noted("noise", "aggregates only, with noise, paid from a budget")
        else:
            keys["protection"] = Noted("public", "every row, exact and free")
        if key := self.graph.keys.get(name):
            keys["key"] = guess(key, "it is unique today; must it stay so?")
        if unit:
            why = "each row is a different person" if unit == ROW else "the person to protect"
            why = f"it leads to the person through {p}" if (p := self._parent(name)) else why
            keys["unit"] = Noted(unit, why) if (name, unit) in self.stated else guess(unit, why)
            if self._drops(name):
                keys["unowned"] = guess("drop", "some rows lead to no person, and are left out")
        schema = self.probe.engine.schema(name)
        if odd := [column for column in schema if not column.isprintable()]:
            raise PolicyError(
                f"A policy cannot name the column {odd[0]!r} of `{name}`. Rename it in the data."
            )
        return keys | {
            "columns": {column: self._column(name, column, type_) for column, type_ in schema.items()}
        }

    def _origin(self, name: str) -> dict[str, object]:
        found = self.inputs[name]
        keys: dict[str, object] = dict(found.keys)
        if "file" in keys:
            keys["file"] = relative(found.keys["file"], self.output)
        csv, guesses = dict(found.keys.get("csv", {})), dict(found.guesses)
        if found.is_text and "nulls" not in csv and (nulls := columns.null_spellings(self.probe, name)):
            csv["nulls"], guesses["nulls"] = nulls, "taken to mean a missing value"
        if csv:
            keys["csv"] = {key: guess(v, guesses[key]) if key in guesses else v for key, v in csv.items()}
        return keys

    def _column(self, table: str, name: str, type_: str) -> Noted:
        keys: dict[str, object] = {}
        with suppress(ValueError):  # a nested type cannot be stated, and a protected table serves it as text
            keys["type"] = type_name(type_)
        unit = self.units.get(table)
        if parent := self._reference(table, name):
            return guess(keys | {"references": parent}, "by its name and values")
        referred = any(link.table == table for link in self.graph.links.values())
        is_id = name in self.graph.ids[table] or name == unit
        if not unit or (referred and name == self.graph.keys[table]):
            return Noted(keys)
        stem = names.stems(self.probe.engine.schema(table))[name]
        # An id is unique by nature, and joins need it.
        if (not is_id or names.identifier(stem)) and (why := columns.identifier(self.probe, table, name)):
            linking = name in (unit, self.graph.keys.get(table))
            return guess((keys if linking else {}) | {"hidden": True}, f"it {why}")
        facts: dict[str, object] = {}
        if self.wishes.values and not is_id:
            facts |= columns.common_values(self.probe, table, name, None if unit == ROW else unit)
        if self.wishes.bounds and not is_id:
            facts |= columns.round_bounds(self.probe, table, name)
        return guess(keys | facts, "from the data; is it public knowledge?") if facts else Noted(keys)

    def summary(self, name: str) -> str:
        start = f"{name}: {self.probe.size(name):,} rows"
        if name not in self.units:
            return f"{start}, " + (
                "public" if name in self.wishes.public else "left out: no single way to the person"
            )
        path: list[str] = []
        table: str | None = name
        while table:
            path.append(
                f"each row of {table}" if self.units[table] == ROW else f"{table}.{self.units[table]}"
            )
            table = self._parent(table)
        dropped = "; rows with no person are left out" * self._drops(name)
        return f"{start}, noised; the person is {' -> '.join(path)}{dropped}"

    def example(self) -> str:
        table = max(self.units or self.wishes.public, key=self.probe.size)
        plain = re.fullmatch(r"[a-z_][a-z\d_]*", table) and table.upper() not in Tokenizer.KEYWORDS
        source = exp.to_identifier(table, quoted=not plain).sql("duckdb")
        return f"SELECT count(*){', margin(count(*))' * bool(self.units)} FROM {source}"
