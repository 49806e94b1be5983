import shutil

import numpy as np
import pytest

from privsql.assess import to_json
from privsql.assess.page import to_html
from privsql.assess.sections import assess
from tests.programs import needs

MARKUP = "<b>&amp;</b></svg><script>"


@pytest.fixture
def report(steward):
    """On people with telltale values, and with markup wherever a user's text can stand."""
    number = np.arange(300)
    rows = {
        "person": np.where(number < 20, 0, number),
        "name": [f"Telltale {n}" for n in number],
        "pay": 7_654_321 + 1000 * number,
        MARKUP: [MARKUP if n > 25 else "Telltale town" if n < 20 else f"Telltale {n}" for n in number],
        "illness": ["Telltale illness" if n == 77 else "abc"[n % 3] for n in number],
    }
    steward.define(rows, ["pay", MARKUP], ["illness"], unit="person", k=5, method="mondrian")
    return assess(steward.trial(), compare=True)


def test_no_value_of_fewer_than_k_people_is_shown(report):
    for text in (to_html([report]), to_json([report])):
        assert "Telltale" not in text
        assert ",321" not in text
        assert "7,700,000 to under 7,750,000" in text


def test_a_browser_shows_the_page_alone_and_markup_as_text(report, tmp_path):
    browser = needs(shutil.which("chromium"), "Debian's chromium")
    playwright = pytest.importorskip("playwright.sync_api")
    (path := tmp_path / "report.html").write_text(to_html([report]), encoding="utf-8")
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=browser) as chromium:
        page, requests = chromium.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.locator("b, script").count() == 0
        assert page.locator("section h3").all_inner_texts() == [s.title for s in report.sections.values()]
        assert page.locator("svg").count() == sum(len(s.plots) for s in report.sections.values()) == 8
        assert f"{MARKUP} is {MARKUP}" in page.locator("td").all_inner_texts()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
