"""`privsql demo`."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from privsql.errors import OperationalError

POLICY = "clinic.yaml"
_NAMES = (POLICY, "clinic.privsql", "patients.csv", "visits.csv", "departments.csv")


def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", file_okay=False, help="Where to write the data and the policy.")
    ] = Path("privsql-demo"),
) -> None:
    """Write a made-up clinic and its policy, then show privsql at work."""
    from privsql.cli.tour import next_steps, tell, tour

    taken = [name for name in _NAMES if os.path.lexists(folder / name)]
    if not taken:
        write_clinic(folder)
        tell(f"A made-up clinic and its policy are now in {folder}.")
        tour(folder / POLICY)
    elif _is_demo(folder / POLICY):
        # A ledger is never reset, not even the demo's: the user may have gone on from it.
        tell(f"{folder} holds the demo already and is left as it is. This run uses a temporary copy.")
        with tempfile.TemporaryDirectory(prefix="privsql-demo-") as scratch:
            write_clinic(Path(scratch))
            tour(Path(scratch) / POLICY)
    else:
        raise OperationalError(
            f"{folder / taken[0]} exists, and the demo overwrites nothing. Name another folder: privsql demo DIR"
        )
    # A path that begins with a dash would read as an option.
    policy = os.path.join(*["."] * str(folder).startswith("-"), folder / POLICY)  # noqa: PTH118
    next_steps(_program(), shlex.quote(policy))


def _policy() -> bytes:
    """A wheel has it inside the package, and a checkout has it alongside."""
    package = Path(__file__).parents[1]
    home = package if (package / "policies").is_dir() else package.parent
    return (home / "policies" / POLICY).read_bytes()


def _is_demo(policy: Path) -> bool:
    """By its first line, so that the user may have edited the rest."""
    return policy.is_file() and policy.read_bytes().splitlines()[:1] == _policy().splitlines()[:1]


def write_clinic(folder: Path) -> None:
    from pyarrow import csv

    from privsql.cli.clinic import clinic

    tables = clinic()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, rows in tables.items():
            with (folder / f"{name}.csv").open("xb") as file:
                csv.write_csv(rows, file)
        # Last, so that it vouches for the rest.
        with (folder / POLICY).open("xb") as file:
            file.write(_policy())
    except OSError as error:
        raise OperationalError(
            f"The demo cannot write to {folder}: {error.strerror}. Name another folder: privsql demo DIR"
        ) from None


def _program() -> str:
    """How to run privsql from this shell. After `make demo` it is not on the PATH."""
    script = Path(sys.argv[0]).absolute()
    if script.name == "__main__.py":
        return f"{shlex.quote(sys.executable)} -m privsql"
    if (found := shutil.which("privsql")) and Path(found).resolve() == script.resolve():
        return "privsql"
    return shlex.quote(sys.argv[0])
