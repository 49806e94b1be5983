"""Run parts of the benchmark and print their tables. With no part named, run them all and write the report."""

import argparse
import importlib
import sys
import time

from benchmarks.tpch_data import SHARED
from benchmarks.workspace import FOLDER, PARTS, load, save

STEPS = ("prepare", *PARTS, "report")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(STEPS))
    steps = parser.parse_args().steps or STEPS
    if unknown := set(steps) - set(STEPS):
        parser.error(f"there is no step {min(unknown)}. Choose from {', '.join(STEPS)}.")
    if not SHARED.is_dir():
        parser.error(f"{SHARED} is missing. docs/performance.md lists what it must hold.")
    for step in steps:
        print(f"\n## {step}", flush=True)
        start = time.perf_counter()
        module = importlib.import_module(f"benchmarks.{step}")
        if step in PARTS:
            save(step, module.measure())
            print("", *module.render(load(step)), sep="\n\n", flush=True)
        else:
            module.main()
        print(
            f"\n{step} took {time.perf_counter() - start:.0f} s; its files are in {FOLDER}", file=sys.stderr
        )


if __name__ == "__main__":
    main()
