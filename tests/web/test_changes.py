"""The inbox's cards on the latest release and on categories."""

import html
import re

import pytest

from tests.support.judged_store import MIDNIGHT
from tests.support.pages import Ui, words
from tests.support.releases import faulty_prices


@pytest.fixture
def ui():
    with Ui() as pages:
        faulty_prices(pages.store, at=MIDNIGHT - 86400)
        yield pages


def link(page, text):
    return html.unescape(re.search(rf'href="/\?([^"#]*)#runs"[^>]*>(?:\s*<[^>]*>)*{text}', page)[1])


def test_a_finding_leads_to_its_runs(ui):
    page = ui.get("/")

    assert re.search(
        r"What changed in release 2 .*? fell from \d+% to \d+% for runs that used the tool get_price",
        words(page),
    )
    assert re.search(r"By release .*? Evaluator 2 1 polite of runs [\d.]+% \S+ [\d.]+%", words(page))
    assert set(ui.listed(link(page, "See the failed runs"))) == {"Price in 2"}
    ui.store.db.execute("UPDATE run_parts SET tools = NULL, models = NULL")
    assert set(ui.listed(link(page, "See the failed runs") + "&used_model=large")) == {"Price in 2"}
    assert ui.listed("used_model=small") == []
    assert "What changed" not in ui.read("/?release=1")


def test_categories_have_shares_and_no_pass_rate(ui):
    page = ui.get("/")
    share = float(re.search(r"<b>late</b> delivery ([\d.]+)%", words(page))[1])

    assert f"{round(share * 6)} runs" in ui.read("/?" + link(page, "&lt;b&gt;late"))
    assert "topic" not in re.search(r"<h2>Evaluators.*?</section>", page, re.DOTALL)[0]
    assert "Judge's pass rate" not in ui.read("/?evaluator=topic")
    assert "as in topic:billing" in ui.read("/?in_category=billing", 400)


def test_a_slow_comparison_comes_after_the_page_and_is_then_kept(ui, monkeypatch):
    monkeypatch.setattr("agentlens_otel.reading.changes._COSTLY_RUNS", 50)
    page = ui.get("/?evaluator=polite")
    later = html.unescape(re.search(r'href="([^"#]*)#changes" data-fills', page)[1])

    assert "What changed in release 2" not in words(page)
    assert "What changed in release 2" in ui.read(later)
    assert "What changed in release 2" in ui.read("/?evaluator=polite")
    assert "What changed" not in ui.read("/?release=1")
