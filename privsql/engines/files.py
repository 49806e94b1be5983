"""The steward's files: which ones a path means, when they have changed, and hierarchies."""

import glob
from collections.abc import Iterable
from pathlib import Path

from privsql.engines.delimited import read_rows
from privsql.errors import PolicyError
from privsql.policy.faults import suggest

Stamp = tuple[tuple[int, ...], ...]


def expand(path: Path) -> list[Path]:
    """The file itself or, failing that, the files that it matches as a pattern."""
    if path.is_file():
        return [path]
    if path.is_dir():
        raise PolicyError(f"{path} is a folder. Name a file, or a pattern such as {path.name}/*.parquet")
    # The folder is taken literally, in case the policy lies in one with brackets in its name.
    folder = next(parent for parent in path.parents if parent.is_dir())
    matches = glob.glob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    if found := sorted(folder / match for match in matches if (folder / match).is_file()):
        return found
    raise missing(path)


def missing(path: Path) -> PolicyError:
    near = suggest(path.name, (file.name for file in path.parent.glob("*") if file.is_file()), "files there")
    return PolicyError(f"there is no file {path} (paths are relative to the policy). {near}")


def stamp(paths: Iterable[Path]) -> Stamp:
    """Changes when one of the files is written, replaced, made or removed. It reads none of them."""
    return tuple(map(_stamp, paths))


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    # ctime catches a copy that preserves the size and mtime.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_hierarchy(path: Path) -> list[tuple[str, ...]]:
    """A hierarchy in ARX's format: no header, and a line for each value with its ever wider labels.

    Every row has the same length, at least 2; no cell is empty, and no value is listed twice.
    """
    if not path.is_file():
        raise missing(path)
    found: dict[str, tuple[str, ...]] = {}
    numbered = read_rows(path)
    while numbered and not any(row[-1] for _, row in numbered):
        numbered = [(line, row[:-1]) for line, row in numbered]
    for line, row in numbered:
        if len(row) < 2 or not all(row):
            raise PolicyError(
                f"{path}:{line}: expected a value and its labels, none of them empty, "
                "separated by ; or , as in Paris;France;*"
            )
        if found.setdefault(row[0], row) != row:
            raise PolicyError(
                f"{path}:{line}: {row[0]!r} is listed already, with other labels. Keep one line."
            )
    if not found:
        raise PolicyError(f"{path}: the hierarchy is empty. Give each value a line, as in Paris;France;*")
    return list(found.values())
