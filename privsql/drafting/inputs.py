"""From the paths on the command line to tables, each with the policy keys that say where its rows are."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from privsql.drafting.names import snake
from privsql.engines.delimited import open_text, read_layout
from privsql.engines.files import expand
from privsql.engines.readers import looks_like_data
from privsql.engines.remote.links import open_link
from privsql.engines.sources import list_tables
from privsql.errors import PolicyError
from privsql.policy import Csv
from privsql.policy.files import format_of, is_address

_DATABASES = (".duckdb", ".ddb", ".db")


@dataclass(frozen=True)
class Input:
    keys: Mapping[str, Any]
    """Those of `file`, `from`, `sheet` and `csv` that apply."""
    guesses: Mapping[str, str] = field(default_factory=dict)
    """For a key of `csv` that was guessed, what the steward should review."""

    @property
    def is_text(self) -> bool:
        return "file" in self.keys and format_of(self.keys["file"]) in ("csv", "xlsx", None)


def find_inputs(
    given: Sequence[str | Path], csv: Mapping[str, Any], sheet: str | None
) -> tuple[str | Path | None, dict[str, Input]]:
    """The database or its address, if there is one, and the tables by name."""
    if addresses := [text for text in given if isinstance(text, str) and is_address(text)]:
        if given[1:]:
            raise PolicyError(
                "With a PostgreSQL or Spark source, every table is in it. Give its address alone."
            )
        with closing(open_link(addresses[0])) as link:
            if not (tables := dict(map(_stored, link.list_tables()))):
                raise PolicyError("The source has no table that this user may read. Grant SELECT on some.")
        return addresses[0], tables
    paths = [Path(path).resolve() for path in given]
    databases = [path for path in paths if path.suffix.lower() in _DATABASES and not path.is_dir()]
    if databases[1:]:
        raise PolicyError("A policy has one database. Name one, or export the others' tables as Parquet.")
    found: list[tuple[str, Input]] = []
    for path in paths:
        if path in databases:
            found += map(_stored, list_tables(path))
        else:
            found += [(_table_name(name), _input(file, csv, sheet)) for name, file in _files(path)]
    names = [name.lower() for name, _ in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise PolicyError(
            f"Two of these would be the table `{twice[0]}`. Rename one, or name only the other."
        )
    if not found:
        raise PolicyError("No table was found there. Name CSV, Parquet, JSON Lines, xlsx or DuckDB files.")
    return next(iter(databases), None), dict(found)


def _stored(table: str) -> tuple[str, Input]:
    name = table.replace(".", "_")
    return name, Input({} if name == table else {"from": table})


def _table_name(stem: str) -> str:
    name = snake(stem) or "data"
    return f"t_{name}" if name[0].isdigit() else name


def _stem(path: Path) -> str:
    return re.sub(r"(\.(snappy|zstd|gzip))?\.[^.]+$", "", re.sub(r"(?i)\.gz$", "", path.name))


def _is_data(path: Path) -> bool:
    # A folder's .txt is its README, and ~$ marks a spreadsheet's lock file.
    known = format_of(path) is not None and path.suffix.lower() != ".txt"
    return known and path.is_file() and not path.name.startswith((".", "_", "~$"))


def _files(path: Path) -> Iterator[tuple[str, Path]]:
    """Each table's name and its file or pattern."""
    if not path.is_dir():
        if not path.is_file() and not re.search(r"[*?\[]", str(path)):
            raise PolicyError(f"There is no file or folder {path}.")
        named = path.is_file() or re.search(r"[^\W\d_]", _stem(path))
        yield _stem(path) if named else next(p.name for p in path.parents if p.is_dir()), path
        return
    files = sorted(filter(_is_data, path.iterdir()))
    folders = sorted(p for p in path.iterdir() if p.is_dir() and not re.match(r"[._]|.*\.privsql$", p.name))
    # part-0001.parquet and sales_2024.csv beside their likes, or folders such as year=2024, are one table.
    series = {re.sub(r"^part-.*|\d+", "", _stem(file)) for file in files}
    if (len(files) > 1 and len(series) == 1) or any("=" in folder.name for folder in folders):
        yield from _parts(path)
        return
    yield from ((_stem(file), file) for file in files)
    for folder in folders:
        yield from _parts(folder)


def _parts(folder: Path) -> Iterator[tuple[str, Path]]:
    files = sorted(filter(_is_data, folder.rglob("*")))
    endings = {re.sub(r".*(?=\.(?!gz$))", "", file.name) for file in files}
    if len(endings) > 1:
        raise PolicyError(
            f"{folder} holds files of several kinds, so it is not one table. Name the files instead."
        )
    if files:
        nested = any(file.parent != folder for file in files)
        yield folder.name, folder / ("**/" * nested + f"*{endings.pop()}")


def _input(file: Path, csv: Mapping[str, Any], sheet: str | None) -> Input:
    kind = format_of(file)
    if kind in ("parquet", "json"):
        return Input({"file": file})
    keys: dict[str, Any] = {"file": file} | ({"sheet": sheet} if sheet and kind == "xlsx" else {})
    if not kind and not csv:
        raise PolicyError(
            f"{file} is of no known kind. Save it as CSV, Parquet, JSON Lines or xlsx. "
            "If it is a CSV file, say how it is split: --csv delimiter=,"
        )
    stated = dict(csv) | ({"header": False} if "names" in csv and "header" not in csv else {})
    options, first = Csv.model_validate(stated), expand(file)[0]
    with open_text(first, options, keys.get("sheet")) as text:
        layout, _ = read_layout(first, text, options)
    guesses = {}
    numbered = [f"column{n}" for n in range(1, len(layout.names) + 1)]
    if options.header is None and any(map(looks_like_data, layout.names)) and not layout.titled:
        stated["header"] = False
        guesses["header"] = "the first line looks like data"
    if stated.get("header") is False and not options.names:
        stated["names"] = numbered
        guesses["names"] = "give them real names, here and below"
    return Input(keys | ({"csv": stated} if stated else {}), guesses)


def relative(path: Path, policy: Path) -> str:
    """As the policy should name it: relative if it lies beside or near the policy."""
    near = Path(os.path.relpath(path, policy.parent.resolve())).as_posix()
    return path.as_posix() if near.startswith("../../../") else f"./{near}" if near[0] == "~" else near
