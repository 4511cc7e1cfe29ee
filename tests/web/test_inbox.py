import html
import re
from pathlib import Path
from urllib.parse import urlencode

import pytest

from agentlens_otel.datasets import read_dataset
from agentlens_otel.model import ToolCall
from agentlens_otel.web.pages import inbox
from tests.support.judged_store import MIDNIGHT, read_rows
from tests.support.pages import words
from tests.support.waiting import eventually

DAY = 86400
MIDNIGHT_MS = int(MIDNIGHT * 1000)


def test_failed_runs_come_worst_first_and_link_to_their_page(ui):
    ui.add("mild", {"polite": 0.5}, at=MIDNIGHT + 3)
    worst = ui.add("two failures", {"polite": 0.5, "correct": 0.5}, at=MIDNIGHT + 1)
    ui.add("severe", {"polite": 0}, at=MIDNIGHT + 2)
    ui.add("fine", {"polite": 1})

    assert ui.listed() == ["two failures", "severe", "mild"]
    assert ui.listed("sort=newest") == ["mild", "severe", "two failures"]
    assert f'href="/runs/{worst[0]}' in ui.get("/")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        pytest.param("", "ab", id="failures of the last week"),
        pytest.param("service=search", "b", id="service"),
        pytest.param("release=1.1", "a", id="a release, not one that starts like it"),
        pytest.param("agent=nobody", "", id="agent"),
        pytest.param("evaluator=correct", "b", id="evaluator"),
        pytest.param("evaluator=polite&version=v2", "", id="version"),
        pytest.param("outcome=PASS", "c", id="outcome in capitals"),
        pytest.param("outcome=All", "abc", id="any outcome"),
        pytest.param("since=24h", "a", id="age"),
        pytest.param("since=all", "abd", id="all time"),
        pytest.param("since=2026-01-01", "a", id="date"),
        pytest.param(f"from={MIDNIGHT_MS - 3 * DAY * 1000}&to={MIDNIGHT_MS}", "b", id="milliseconds"),
        pytest.param("from=now-6h&to=now", "a", id="Grafana's relative time"),
        pytest.param("service=.*&agent=All&release=$__all&version=&orgId=1", "ab", id="Grafana's no filter"),
        pytest.param("service=__other__", "ab", id="the metrics' name for values past their cap"),
        pytest.param("service=%00%27--", "", id="a value that no engine stores"),
    ],
)
def test_filters(ui, query, expected):
    ui.add("a", release="1.1")
    ui.add("b", {"correct": 0}, service="search", release="1.10", at=MIDNIGHT - 2 * DAY)
    ui.add("c", {"polite": 1})
    ui.add("d", at=MIDNIGHT - 20 * DAY)

    assert "".join(sorted(ui.listed(query))) == expected


@pytest.mark.parametrize(
    ("query", "message"),
    [
        pytest.param("outcome=failed", "did you mean 'fail'?", id="outcome"),
        pytest.param("since=yesterday", "since must be an age", id="age"),
        pytest.param("from=" + "9" * 200, "from must be an age", id="past the end of time"),
        pytest.param("from=2000&to=1000", "must be earlier", id="backwards"),
        pytest.param("page=0", "page must be a whole number", id="page"),
        pytest.param("q=" + "x" * 301, "longer than 300", id="long search"),
    ],
)
def test_a_bad_filter_is_explained(ui, query, message):
    assert message in ui.read(f"/?{query}", 400)


def test_a_misspelt_value_gets_the_nearest_one(ui):
    ui.add("a")

    assert "did you mean 'polite'?" in ui.read("/?evaluator=polit")


def test_a_misspelt_filter_is_pointed_out(ui):
    ui.add("a")

    assert "unknown filter 'servce'; did you mean 'service'?" in ui.read("/?servce=search")
    assert "ignored" not in ui.read("/?orgId=1&utm_source=chat&release=&page=1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("TEAPOT", "a", id="any case"),
        pytest.param("refund", "ab", id="the start of a word"),
        pytest.param("refund lamp", "b", id="every word"),
        pytest.param('"cracked teapot"', "a", id="phrase"),
        pytest.param('"teapot cracked"', "", id="a phrase keeps its order"),
        pytest.param("creme", "b", id="accents"),
        pytest.param("退款", "b", id="unspaced script"),
        pytest.param("SKU-8841", "a", id="tool argument"),
        pytest.param("884", "", id="numbers are whole"),
        pytest.param("rude", "b", id="the judge's reason"),
        pytest.param('teapot OR ( "NEAR* -x: \\', "", id="operators are words"),
        pytest.param("*", "", id="punctuation alone"),
    ],
)
def test_search(ui, text, expected):
    ui.add("a", output="Refunded the cracked teapot", tools=[ToolCall("get", {"item": "sku-8841"})])
    ui.add("b", output="No refund for the lamp. Crème! 我要退款吗", reason="It was rude.")

    assert "".join(sorted(ui.listed(urlencode({"q": text})))) == expected


def test_a_word_in_many_runs_finds_the_same_as_a_rare_one(ui, monkeypatch):
    monkeypatch.setattr("agentlens_otel.store.inbox._FEW_MATCHES", 1)
    ui.add("refund one")
    ui.add("refund two", service="search")
    ui.add("other", service="search")

    assert ui.listed("q=refund&service=search") == ["refund two"]


def test_a_run_that_another_process_stores_becomes_searchable(ui):
    ui.store.judge(False, input="teapot")

    assert eventually(lambda: ui.listed("q=teapot")) == ["teapot"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        pytest.param("criterion=tone", ["curt"], id="a missed criterion"),
        pytest.param("criterion=facts", [], id="a criterion that was met"),
        pytest.param("tool=get_order", ["timeout"], id="the last failed call"),
        pytest.param("evaluator=works&criterion=-&tool=-", ["plain"], id="neither"),
    ],
)
def test_links_with_a_criterion_or_tool(ui, query, expected):
    ui.add("curt", details={"criteria": {"tone": {"passed": False}, "facts": {"passed": True}}})
    ui.add("timeout", {"works": 0}, tools=[ToolCall("get_order", error=True), ToolCall("apologise")])
    ui.add("plain", {"works": 0}, details={"criteria": "not what we write", "tool": None})

    assert ui.listed(query) == expected


def test_paging_and_going_further_back_reach_every_run_once(ui, monkeypatch):
    monkeypatch.setattr(inbox, "RESULTS_AT_A_TIME", 4)
    monkeypatch.setattr(inbox, "ROWS", 2)
    for number in range(11):
        ui.add(f"run {number}", at=MIDNIGHT + number // 3 * 0.0107)

    seen, query = [], ""
    while query is not None:
        seen += ui.listed(query)
        page = ui.get(f"/?{query}")
        onward = re.search(r'rel="next" href="/\?([^#]*)', page) or re.search(
            r'"/\?([^"]*)">Go further', page
        )
        query = html.unescape(onward[1]) if onward else None

    assert sorted(seen) == sorted(f"run {number}" for number in range(11))


def test_a_handled_run_leaves_the_inbox_until_reopened(ui):
    run = ":".join(ui.add("a"))
    ui.add("b")

    assert ui.post("/marks", {"action": "handle", "run": run, "back": "/?since=24h"}) == "/?since=24h"
    assert (ui.listed(), ui.listed("state=handled")) == (["b"], ["a"])

    ui.post("/marks", {"action": "reopen", "run": run})
    assert sorted(ui.listed()) == ["a", "b"]


def test_handling_all_takes_only_the_runs_that_the_page_found_and_can_be_undone(ui):
    earlier = ":".join(ui.add("handled earlier"))
    ui.post("/marks", {"action": "handle", "run": earlier})
    ui.add("seen")
    ui.add("seen")
    ui.add("other service", service="search")
    page = ui.get("/?service=shop")
    runs, action = re.search(r'value="([^"]*)" formaction="([^"]*)">Handle all 2<', page).groups()
    # A verdict comes later than its run, so these are no newer than the page.
    for _ in range(4):
        ui.add("judged later")

    after = ui.get(ui.post(action, {"all": runs, "back": "/?service=shop"}))

    assert "2 runs handled. Undo" in words(after)
    assert sorted(ui.listed()) == ["judged later"] * 4 + ["other service"]
    ui.post("/marks/undo", {"batch": re.search(r'name="batch" value="(\w+)"', after)[1]})
    assert ui.listed("state=handled") == ["handled earlier"]


@pytest.mark.parametrize("name", ["dataset.jsonl", "dataset.csv"])
def test_the_dataset_downloads_as_eval_reads_it(ui, name):
    assert "The dataset is empty" in ui.read(f"/{name}", 404)
    ui.post("/marks", {"action": "add", "run": ":".join(ui.add("=HYPERLINK(1)"))})
    ui.add("not picked")

    Path(name).write_bytes(ui.request("GET", f"/{name}").body)

    assert [(each.run.input, each.case.tags) for each in read_dataset(name)] == [
        ("=HYPERLINK(1)", ("polite",))
    ]
    assert name.endswith("jsonl") or read_rows(name)[0]["input"] == "'=HYPERLINK(1)"


def test_the_rate_is_weighted_and_versions_stay_apart(ui):
    ui.store.fill(0, 5, version="v1", at=MIDNIGHT - DAY, release="1.0")
    ui.store.fill(3, 0, version="v2", p=0.1, release="1.1")
    ui.store.fill(0, 10, version="v2", release="1.1")

    page = ui.get("/")

    assert "Judge's pass rate 75.0%" in words(page)
    assert page.count("<polyline") == page.count('<polygon class="band"') == 2
    assert re.findall(r'class="marker \w+">\s*<title>([^<]*)', page) == ["version v2", "release 1.1"]
    assert "Judge's pass rate 0.0%" in ui.read("/?version=v1")
