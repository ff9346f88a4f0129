"""The pages, in real Chromium."""

import re

import pytest
import spacy
import srsly
from helpers import han

from spacy_han import evaluate, explain

pytestmark = pytest.mark.slow

MARKUP = '</script><img src=x onerror="window.ran=1">'
TEXT = f"The  parcel is late.\nVery late.\n\n{MARKUP} Refund {'x' * 150} the fee."


@pytest.fixture
def show(browser):
    page, faults = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: faults.append(request.url))

    def show(html):
        page.set_content(html)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth && !window.ran")
        assert page.locator("img").count() == 0
        return page

    yield show
    page.close()
    assert not faults


def test_slices_of_markup_stay_text(show, tickets):
    rows = [
        {"text": "It is late.", "label": "delivery", MARKUP: MARKUP, "date": f"202{i % 5}-03-04"} for i in range(20)
    ]
    page = show(evaluate(tickets / "model-best", rows, by=[MARKUP, "date"], require="accuracy>=0.01").to_html())
    assert page.locator("td", has_text="onerror").count() == 1 and page.locator("svg.wide circle").count() == 5


def test_the_heat_map(show, tickets):
    nlp = spacy.load(tickets / "model-best")
    page = show(explain(nlp, TEXT, "delivery").to_html())
    assert "".join(page.locator(".sentence p").all_text_contents()) == TEXT
    word = page.locator(".word", has_text="parcel")

    def paint():
        return word.evaluate("word => getComputedStyle(word).background")

    assert re.match("This is .*delivery.*“parcel”", page.locator("article > *").first.inner_text())
    evidence = paint()
    page.get_by_label("Attention").check()
    attention = paint()
    page.locator("select").select_option("billing")
    assert len({attention, evidence, paint()}) == 3 and "against" in word.get_attribute("class")
    for reach in word.focus, word.hover:
        page.keyboard.press("Escape")
        reach()
        shown = float(page.locator("#tip").inner_text().split("evidence for billing ")[1])
        assert shown == pytest.approx(explain(nlp, TEXT, "billing").token_scores[2], abs=1e-3)


def test_pinyin_on_hover_inside_a_notebook(show, trained):
    frame = show(explain(trained("flat"), "去銀行。好")._repr_html_()).frame_locator("iframe")
    frame.locator(".word", has_text="行").hover()
    assert "hang2" in frame.locator("#tip").inner_text()


def test_the_report_explains_mistakes_and_escapes_labels(show, tickets, tmp_path):
    rows = [{"text": TEXT, "label": MARKUP}, {"text": "The app crashes.", "label": "technical"}]
    srsly.write_jsonl(tmp_path / "a.jsonl", rows)
    han("evaluate", tickets / "model-best", tmp_path / "a.jsonl", "--html", tmp_path / "a.html")
    page = show((tmp_path / "a.html").read_text("utf-8"))
    assert page.locator(".truth strong").all_text_contents() == [MARKUP] and page.locator("svg circle").count()
    assert page.get_by_label("Evidence").is_checked()


def test_the_table_of_labels_sorts(show, tickets):
    rows = [("The app crashes.", "technical")] * 10 + [("It is late.", "delivery")] * 9 + [("A fee.", "billing")] * 11
    page = show(evaluate(tickets / "model-best", rows).to_html())
    for expected in ["delivery", "technical", "billing"], ["billing", "technical", "delivery"]:
        page.get_by_role("button", name="Support").click()
        assert page.locator(".sortable td:first-child").all_text_contents() == expected


def test_a_long_text_starts_with_its_key_sentences(show, tickets):
    text = "We met on Monday.\n\n\n\n" * 60 + "The parcel is late. The app crashes."
    page = show(explain(tickets / "model-best", text, "delivery").to_html())
    assert page.locator(".strip a").count() == 62 and "baseline" in page.locator(".sums:visible").inner_text()
    assert page.locator(".sentence").first.bounding_box()["height"] < 40
    page.locator("select").select_option("technical")
    link = page.locator(".key-sentences a:visible").first
    assert link.inner_text() == "The app crashes."
    link.click()
    assert 0 < page.locator(".sentence").last.bounding_box()["y"] < 700
