"""The inbox and the status page must not hide bad news, or show other runs than they say."""

import json
import re

import pytest

from agentlens_otel.model import EvalResult
from agentlens_otel.store.feedback import Feedbacks
from tests.support.judged_store import MIDNIGHT
from tests.support.needs import PROJECT
from tests.support.pages import ServeWithPages, link, words
from tests.support.scripted_judge import Reply
from tests.support.traces import TraceBuilder
from tests.support.waiting import eventually

DAY = 86400


@pytest.mark.parametrize("kind", ["passed", "no result", "old"])
def test_a_thumbs_down_comes_first(ui, kind):
    ui.add("failed twice", {"polite": 0, "correct": 0}, at=MIDNIGHT + 5)
    if kind == "no result":
        trace_id, _ = ui.store.run(input="disliked", output=None).key
    else:
        trace_id, _ = ui.add("disliked", {"polite": 1}, at=MIDNIGHT - 20 * DAY * (kind == "old"))
    assert ui.listed() == ["failed twice"]

    ui.feedback(trace_id, "down")

    assert ui.listed() == ["disliked", "failed twice"]
    assert ui.listed("outcome=fail") == ["failed twice"]


def test_a_thumbs_down_too_late_for_its_unsampled_run_is_listed_and_later_counted():
    trace = TraceBuilder()
    with ServeWithPages({"evaluators": ["no_error"], "sampling": {"rate": 0}}) as serve:
        serve.send(trace.run())
        serve.settle()
        serve.advance(11 * 60)
        serve.receiver.ingest.make_room()
        serve.feedback(trace.id, "down", comment="Wrong amount")
        serve.advance(1)
        at_first = serve.read("/")
        serve.advance(3700)
        Feedbacks(serve.receiver.store.db).expire(serve.clock.now)
        later = serve.read("/")

    assert all("1 thumbs-down with no stored run" in page for page in (at_first, later))
    assert ("Wrong amount" in at_first, "Wrong amount" in later) == (True, False)


@pytest.mark.parametrize("value", [1, 1.0, "1"])
def test_a_score_of_1_does_not_replace_a_complaint(ui, value):
    trace_id, _ = ui.add("disliked", {"polite": 1})
    ui.feedback(trace_id, "down")

    response = ui.request("POST", "/v1/feedback", json.dumps({"trace_id": trace_id, "score": value}))

    assert (response.status, b"may be one star" in response.body) == (400, True)
    assert ui.listed("feedback=down") == ["disliked"]


def test_passed_means_that_nothing_failed(ui):
    ui.add("all", {"polite": 1, "correct": 1})
    ui.add("one", {"polite": 1, "correct": 0})

    assert ui.listed("outcome=pass") == ["all"]
    assert sorted(ui.listed("outcome=pass&evaluator=polite")) == ["all", "one"]


def test_search_finds_handled_runs_comments_and_the_number_in_a_code(ui):
    ui.post("/marks", {"action": "handle", "run": ":".join(ui.add("teapot"))})
    ui.feedback(ui.add("liked", {"polite": 1})[0], "up", comment="Splendid service")
    ui.add("Where is ORD77123?")

    found = [ui.listed(f"q={text}") for text in ("teapot", "splendid", "77123", "ord77123", "7712")]

    assert found == [["teapot"], ["liked"], ["Where is ORD77123?"], ["Where is ORD77123?"], []]


@pytest.mark.parametrize(
    ("query", "chip"),
    [
        ("tool=-", "no tool"),
        ("criterion=-", "no criterion"),
        ("version=v1", "version v1"),
        ("problem=unsorted", "not yet sorted"),
        ("problem=0123456789", "no longer stored"),
    ],
)
def test_every_filter_that_the_form_carries_along_can_be_seen_and_removed(ui, query, chip):
    ui.add("a")

    assert link(ui.get(f"/?{query}&service=shop"), chip) == "/?service=shop"


def test_the_headline_is_the_worst_rate(ui):
    ui.store.fill(5, 0)
    ui.store.results.add_version("no_error", "v1", is_judge=False, model=None, now=MIDNIGHT)
    for passed in (True, False, False, False):
        result = EvalResult("no_error", float(passed), passed, version="v1", probability=1)
        ui.store.results.add_verdict(ui.store.run(), result, MIDNIGHT)

    assert re.search(r"no_error check .{0,40} Pass rate 25.0% \S+ From 4 runs", ui.read("/"))


def test_judges_errors_come_before_their_rate(ui):
    for passed in (True, None, None):
        ui.store.judge(passed)

    assert re.search("more errors than verdicts.*2 errors.*100%", ui.read("/"))


def test_a_rejected_key_comes_before_the_rates(judge_server):
    judge_server.script = lambda _: Reply("Incorrect API key", status=401)
    evaluators = ["no_error", {"llm_rubric": "Polite"}]
    with ServeWithPages({"judge": judge_server.settings, "evaluators": evaluators}) as serve:
        serve.send(TraceBuilder().run())
        serve.advance(60)

        assert eventually(lambda: re.search("A judge cannot work.*100%", serve.read("/")))


def test_each_service_without_content_is_named_with_its_setting_though_nothing_is_sampled():
    inference = TraceBuilder().span("llm", attributes={"openinference.span.kind": "LLM"})
    with ServeWithPages({"evaluators": ["no_error"], "sampling": {"rate": 0}}) as serve:
        serve.send([*TraceBuilder().run(None, None), *TraceBuilder().run(None, None)], service="shop")
        serve.send([inference], service="search")
        serve.send(TraceBuilder().run(), service="fine")
        serve.settle()
        serve.upkeep()

        assert re.search("3 runs came with no content, from shop, search.*100%", serve.read("/"))
        assert "no content" not in serve.read("/?service=fine")
        assert re.search(
            "shop 2 runs .*CAPTURE_MESSAGE_CONTENT.* search 1 run .*OPENINFERENCE_HIDE", serve.read("/status")
        )


@pytest.mark.parametrize("query", ["service=search", "q=lamp", "since=24h", "evaluator=correct"])
def test_the_dataset_download_is_what_the_tab_shows(ui, query):
    keys = [ui.add("teapot", at=MIDNIGHT - 3 * DAY), ui.add("lamp", {"correct": 0}, service="search")]
    ui.post("/marks", {"action": "add", "run": [":".join(key) for key in keys]})

    download = ui.get(link(ui.get(f"/?state=dataset&{query}"), "JSON Lines"))

    assert [json.loads(line)["input"] for line in download.splitlines()] == ["lamp"]
    assert ui.listed(f"state=dataset&{query}") == ["lamp"]


def test_the_welcome_page_gives_the_settings_of_the_manual():
    with ServeWithPages({"evaluators": ["no_error"]}) as serve:
        given = re.findall(r"export OTEL_(?:INSTRUMENTATION|SEMCONV)\w+=\w+", serve.get("/"))

    assert len(given) == 2
    assert all(line in (PROJECT / "docs/frameworks.md").read_text() for line in given)


def test_going_back_from_a_run_or_its_conversation_keeps_the_filters(ui):
    ui.add("teapot", session_id="chat")
    view = "/?q=teapot&service=shop&since=24h"

    run = ui.get(link(ui.get(view), "teapot"))
    conversation = ui.get(link(run, "conversation"))

    assert [link(page.partition("<main")[2], "Inbox") for page in (run, conversation)] == [view] * 2


@pytest.mark.parametrize("grade", ["judge score 2/5 (< 4): ", "judge verdict fail: "])
def test_a_row_gives_the_reason_without_the_grade(ui, grade):
    trace_id, _ = ui.add("a", reason=f"{grade}Too curt.")

    assert words(re.search(r'<p class="why">(.*?)</p>', ui.get("/"))[1]) == "polite Too curt."
    assert f"{grade}Too curt." in ui.read(f"/runs/{trace_id}")
