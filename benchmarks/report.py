"""Writes the stored results between the markers of docs/performance.md, and draws its plot."""

import importlib

from benchmarks.plot import draw
from benchmarks.workspace import PARTS, ROOT, load

PAGE = ROOT / "docs" / "performance.md"


def main():
    page = PAGE.read_text()
    for part in PARTS:
        if (result := load(part)) is None:
            print(f"{part} has not been run, so its tables stay as they are.")
            continue
        start, end = f"<!-- {part} -->", f"<!-- /{part} -->"
        (before, _), (_, after) = page.split(start), page.split(end)
        tables = importlib.import_module(f"benchmarks.{part}").render(result)
        page = "\n\n".join([before + start, *tables, end + after])
    PAGE.write_text(page)
    if load("speed") and load("accuracy"):
        draw(load("speed"), load("accuracy"), PAGE.with_suffix(".svg"))
