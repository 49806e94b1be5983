"""Plots as inline SVG. The page is a tree, so a user's text is escaped wherever it stands."""

import math
from xml.etree.ElementTree import Element, SubElement

from privsql.assess.report import Plot, show

_WIDTH = 460
_LABELS = 170
_LONGEST = 28
_BAR = 10


def add(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    """`class_` stands for `class`, and `text_anchor` for `text-anchor`."""
    spelt = {name.rstrip("_").replace("_", "-"): value for name, value in attributes.items()}
    child = SubElement(
        parent, tag, {n: f"{v:.1f}" if isinstance(v, float) else str(v) for n, v in spelt.items()}
    )
    child.text = text
    return child


def draw(parent: Element, plot: Plot) -> None:
    figure = add(parent, "figure")
    caption = add(figure, "figcaption", plot.title)
    for number, name in enumerate(plot.series) if len(plot.series) > 1 else ():
        add(caption, "span", name, class_=f"key {_tone(plot, number)}")
    svg = add(figure, "svg", role="img", aria_label=plot.title)
    top = max(max(values, default=0) for values in plot.series.values()) or 1
    height = _bars(svg, plot, top) if plot.kind == "bars" else _line(svg, plot, top)
    svg.set("viewBox", f"0 0 {_WIDTH} {height}")


def _tone(plot: Plot, number: int) -> str:
    return "main" if number == len(plot.series) - 1 else "faint"


def _bars(svg: Element, plot: Plot, top: float) -> int:
    pitch = _BAR * len(plot.series) + 8
    for row, label in enumerate(plot.labels):
        short = label if len(label) <= _LONGEST else label[: _LONGEST - 1] + "…"
        text = add(svg, "text", short, x=_LABELS - 8, y=row * pitch + pitch / 2, text_anchor="end")
        add(text, "title", label)
        for number, values in enumerate(plot.series.values()):
            y, width = row * pitch + number * _BAR, values[row] / top * (_WIDTH - _LABELS - 44)
            add(svg, "rect", x=_LABELS, y=y + 1, width=width, height=_BAR - 1, class_=_tone(plot, number))
            add(
                svg, "text", show(values[row], "share"), x=_LABELS + width + 4, y=y + _BAR - 1, class_="small"
            )
    return pitch * len(plot.labels)


def _line(svg: Element, plot: Plot, top: float) -> int:
    left, bottom, rise = 44, 170, 150
    power = 10 ** math.floor(math.log10(top / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 4 >= top)
    steps = math.ceil(top / step)
    for tick in range(steps + 1):
        y = bottom - rise * tick / steps
        add(svg, "line", x1=left, x2=_WIDTH, y1=y, y2=y)
        add(svg, "text", f"{100 * tick * step:.3g}%", x=left - 6, y=y + 4, text_anchor="end")
    xs = [left + (_WIDTH - left) * (n + 0.5) / len(plot.labels) for n in range(len(plot.labels))]
    for x, label in zip(xs, plot.labels, strict=True):
        add(svg, "text", label, x=x, y=bottom + 18, text_anchor="middle")
    for values in plot.series.values():
        points = [(x, bottom - rise * value / (step * steps)) for x, value in zip(xs, values, strict=True)]
        add(svg, "polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points))
        for (x, y), value in zip(points, values, strict=True):
            add(svg, "circle", cx=x, cy=y, r=3.5, class_="main")
            add(svg, "text", show(value, "share"), x=x, y=y - 8, text_anchor="middle", class_="small")
    return bottom + 24
