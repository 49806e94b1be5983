"""Reports as one HTML page that loads nothing and runs nothing."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from privsql.assess.plots import add, draw
from privsql.assess.report import Listing, Report, Section

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #f4f6f9; max-width: 1120px;
  margin: 0 auto; padding: 8px 20px 32px }
h1 { font-size: 26px; margin: 24px 0 2px; overflow-wrap: anywhere }
h2 { font-size: 19px; margin: 26px 0 10px }
h3 { font-size: 16px; margin: 0 }
p { margin: 6px 0; color: #4b5666 }
code { font-size: 0.92em }
a { color: inherit }
.cards, .plots { display: grid; gap: 12px; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)) }
.wide { grid-column: 1 / -1 }
.wide .plots { gap: 4px 28px; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)) }
section, .verdict { background: #fff; border: 1px solid #d9dee6; border-radius: 8px; padding: 14px 16px;
  overflow-x: auto; break-inside: avoid }
.verdict { margin-top: 14px; border-left: 5px solid #2c7a4b }
.weak { border-left: 5px solid #b4491a }
.warning { color: #8f3710; font-weight: 600 }
ul { margin: 6px 0 0; padding-left: 20px }
dl { display: flex; flex-wrap: wrap; gap: 6px 24px; margin: 10px 0 0 }
dt { font-size: 12px; color: #4b5666 }
dd { font-size: 21px; font-weight: 600; margin: 0 }
table { border-collapse: collapse; width: 100%; margin-top: 10px; font-size: 13px }
th, td { padding: 3px 8px; border-bottom: 1px solid #e6e9ef; text-align: right }
.text { text-align: left }
figure { margin: 12px 0 0 }
figcaption { font-size: 13px; font-weight: 600; margin-bottom: 6px }
.key { font-weight: 400; margin-left: 14px; padding-left: 5px; border-left: 12px solid var(--tone) }
.main { --tone: #2563a8 }
.faint { --tone: #b3bdcb }
svg { width: 100%; font-size: 11px; fill: #38424f }
rect, circle { fill: var(--tone) }
line { stroke: #e6e9ef }
polyline { fill: none; stroke: #2563a8; stroke-width: 2 }
.small { font-size: 9px }
"""


def to_html(reports: Sequence[Report]) -> str:
    page = Element("html", lang="en")
    head, body = add(page, "head"), add(page, "body")
    add(head, "meta", charset="utf-8")
    add(
        head,
        "meta",
        http_equiv="Content-Security-Policy",
        content="default-src 'none'; style-src 'unsafe-inline'",
    )
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", f"Risk and utility of {', '.join(report.table for report in reports)}")
    add(head, "style", _STYLE)
    for number, report in enumerate(reports):
        add(body, "h1", f"Risk and utility of {report.table}")
        add(
            body,
            "p",
            f"{report.settings} This page shows no row, but its figures are exact: keep it from analysts.",
        )
        verdict = add(body, "div", class_="verdict" + " weak" * bool(report.warnings))
        add(verdict, "h3", report.verdict)
        findings = add(verdict, "ul")
        for section in report.warnings:
            finding = add(findings, "li")
            add(finding, "a", section.title, href=f"#{section.key}-{number}")
            _prose(finding, f": {section.warning}")
        for heading, sections in report.parts.items():
            add(body, "h2", heading)
            cards = add(body, "div", class_="cards")
            for section in sections:
                _card(cards, section).set("id", f"{section.key}-{number}")
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _card(parent: Element, section: Section) -> Element:
    columns = len(section.listing.columns) if section.listing else 0
    wide = len(section.plots) + bool(columns) > 1 or columns > 7
    card = add(parent, "section", class_="wide " * wide + "weak" * bool(section.warning))
    add(card, "h3", section.title)
    add(card, "p", section.text)
    if section.warning:
        _prose(add(card, "p", class_="warning"), section.warning)
    figures = add(card, "dl")
    for figure in section.figures.values():
        pair = add(figures, "div")
        add(pair, "dt", figure.label)
        add(pair, "dd", str(figure))
    if section.listing:
        _table(card, section.listing)
    plots = add(card, "div", class_="plots")
    for plot in section.plots:
        draw(plots, plot)
    return card


def _prose(element: Element, text: str) -> None:
    """Appends the text, with what stands between backticks as code."""
    for number, part in enumerate(text.split("`")):
        add(element, "code" if number % 2 else "span", part)


def _table(parent: Element, listing: Listing) -> None:
    table = add(parent, "table")
    for tag, rows in (("th", [list(listing.columns)]), ("td", listing.texts())):
        for cells in rows:
            line = add(table, "tr")
            for cell, unit in zip(cells, listing.columns.values(), strict=True):
                add(line, tag, cell, class_=unit)
