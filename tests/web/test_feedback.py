import json
from pathlib import Path

import pytest

from agentlens_otel.config import RetentionSettings
from agentlens_otel.store.erasure import erase_runs
from agentlens_otel.store.feedback import Feedbacks
from agentlens_otel.store.retention import Retention
from agentlens_otel.store.search import SearchIndex
from tests.support.judged_store import MIDNIGHT, cli, cli_json
from tests.support.pages import ServeWithPages, Ui
from tests.support.traces import TraceBuilder

TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture
def settings(judge_server):
    """Nothing is sampled."""
    return {"judge": judge_server.settings, "evaluators": [{"llm_rubric": "Polite"}], "sampling": {"rate": 0}}


@pytest.mark.parametrize(
    ("document", "thumb"),
    [
        pytest.param({"trace_id": TRACE, "thumb": "down", "span_id": None}, "down", id="as documented"),
        pytest.param({"traceId": TRACE.upper(), "thumbs": "Thumbs Up"}, "up", id="camel case and capitals"),
        pytest.param({"trace_id": TRACE, "thumb": False}, "down", id="boolean"),
        pytest.param({"trace_id": TRACE, "rating": -1}, "down", id="number"),
        pytest.param({"trace_id": f"0x{TRACE}", "thumb": "👍"}, "up", id="as Python prints an id"),
        pytest.param({"trace_id": TRACE, "thumbs_up": False}, "down", id="not up"),
        pytest.param({"trace_id": TRACE, "thumbsDown": True}, "down", id="down as a flag"),
        pytest.param({"trace_id": TRACE, "thumb": "up", "comment": "a\ud83d"}, "up", id="half an emoji"),
    ],
)
def test_spellings(ui, document, thumb):
    assert ui.request("POST", "/v1/feedback", json.dumps(document)).status == 200
    assert [each.thumb for each in Feedbacks(ui.store.db).of_trace(TRACE)] == [thumb]


@pytest.mark.parametrize("key", ["comment", "Comments", "text", "message"])
def test_a_comment_is_kept_under_its_usual_names(ui, key):
    ui.feedback(TRACE, "down", **{key: "Wrong amount"})

    assert [each.comment for each in Feedbacks(ui.store.db).of_trace(TRACE)] == ["Wrong amount"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        pytest.param("thumb=down", 400, "JSON object", id="not JSON"),
        pytest.param("[" * 100_000, 400, "JSON object", id="deep"),
        pytest.param({"trace_id": "8841"}, 400, "trace_id must be", id="short id"),
        pytest.param({"trace_id": "0" * 32}, 400, "no span was active", id="the invalid id"),
        pytest.param({"span_id": 7}, 400, "span_id must be", id="span id"),
        pytest.param({"thumb": 3}, 400, "thumb must be", id="stars"),
        pytest.param({"thumb": None, "rating": 1}, 400, "may be one star", id="one star"),
        pytest.param({"comment": "x" * 10_001}, 400, "at most 10,000", id="long comment"),
        pytest.param({"comment": "x" * 2**20}, 413, "over 1 MiB", id="large body"),
    ],
)
def test_bad_feedback_is_refused_with_its_cause(ui, body, status, message):
    body = body if isinstance(body, str) else json.dumps({"trace_id": TRACE, "thumb": "down"} | body)

    response = ui.request("POST", "/v1/feedback", body)

    assert response.status == status
    assert message in json.loads(response.body)["error"]
    assert Feedbacks(ui.store.db).of_trace(TRACE) == []


@pytest.mark.parametrize(
    "headers",
    [
        pytest.param({"Origin": "https://evil.example"}, id="another site"),
        pytest.param({"Origin": "http://evil.example", "Host": "evil.example"}, id="its name points at us"),
    ],
)
def test_another_site_cannot_post_feedback(ui, headers):
    body = json.dumps({"trace_id": TRACE, "thumb": "up"})

    assert ui.request("POST", "/v1/feedback", body, headers).status == 403


@pytest.mark.parametrize(
    ("thumb", "seconds_after", "is_judged"),
    [
        pytest.param("down", None, True, id="before the spans"),
        pytest.param("down", 590, True, id="within ten minutes"),
        pytest.param("up", 1, False, id="thumbs up"),
    ],
)
def test_a_thumbs_down_keeps_and_judges_an_unsampled_run_outside_the_rates(
    settings, thumb, seconds_after, is_judged
):
    trace = TraceBuilder()
    with ServeWithPages(settings) as serve:
        if seconds_after is None:
            serve.feedback(trace.id, thumb)
        serve.send(trace.run())
        serve.settle()
        if seconds_after:
            serve.advance(seconds_after)
            assert serve.results() == []
            serve.feedback(trace.id, thumb)
        serve.advance(1)
        serve.finish()

        assert [(each.outcome, each.probability) for each in serve.results()] == [("pass", None)] * is_judged
        assert serve.listed("feedback=disagree") == ["Refund order 8841"] * is_judged
        assert serve.metric("agentlens_evaluations_total") == 0
        assert cli_json("report") == []


def test_a_complaint_about_a_run_that_nothing_can_judge_is_still_triaged(settings):
    trace = TraceBuilder()
    spans = trace.run("Hello?", answer=None)
    with ServeWithPages(settings) as serve:
        serve.send(spans, resource={"service.version": "1.0"})
        serve.settle()
        serve.feedback(trace.id, "down")
        serve.advance(1)
        serve.post("/marks", {"action": "add", "run": f"{trace.id}:{spans[-1].span_id.hex()}"})

        assert serve.results() == []
        for query in ("", "feedback=down", "feedback=any&service=shop&release=1.0", "state=dataset"):
            assert serve.listed(query) == ["Hello?"], query
        for query in ("feedback=disagree", "feedback=down&release=2", "feedback=down&outcome=fail"):
            assert serve.listed(query) == [], query
        assert json.loads(serve.get("/dataset.jsonl"))["input"] == "Hello?"


def test_a_complaint_that_another_replica_took_is_acted_on_once(settings, judge_server):
    trace = TraceBuilder()
    with ServeWithPages(settings | {"spool": "own.db"}) as serve, Ui() as other:
        other.clock.now = serve.clock.now
        serve.send(trace.run())
        for _ in range(2):
            other.feedback(trace.id, "down")
            serve.settle()

        assert len(serve.results()) == len(judge_server.prompts) == 1


def test_a_span_id_picks_one_run_of_a_trace(settings):
    trace = TraceBuilder()
    socket = trace.span("websocket", until=9)
    first, second = trace.run("first", parent=socket), trace.run("second", parent=socket, at=2)
    with ServeWithPages(settings) as serve:
        serve.send([*first, *second, socket])
        serve.feedback(trace.id, "down", span_id=first[-1].span_id.hex())
        serve.settle()

        assert serve.listed("outcome=any") == ["first"]


def test_the_inbox_filters_on_feedback(ui):
    for request, score, thumb in [("a", 1, "down"), ("b", 0, "up"), ("c", 0, "down"), ("d", 1, "up")]:
        ui.feedback(ui.add(request, {"polite": score})[0], thumb)
    ui.add("e")

    found = {name: sorted(ui.listed(f"feedback={name}")) for name in ("down", "up", "any", "disagree")}

    assert found == {"down": [*"ac"], "up": [*"bd"], "any": [*"abcd"], "disagree": [*"ab"]}


def test_a_complaint_reopens_a_run_and_its_comment_is_redacted():
    with Ui({"redact": {"presets": ["email"]}}) as ui:
        key = ui.add("a")
        ui.post("/marks", {"action": "handle", "run": ":".join(key)})

        ui.feedback(key[0], "down", comment="Write to ada@example.com")
        ui.feedback(key[0], "down")

        assert ui.listed() == ["a"]
        assert "Write to [email 1]" in ui.read(f"/runs/{key[0]}")


def rows_left(db):
    tables = ("feedback", "run_marks", "run_words", "failed_tools", "search_backlog")
    return {table: count for table in tables if (count := db.scalar(f"SELECT count(*) FROM {table}"))}


def add_everything(ui, **run):
    key = ui.add("zanzibar", tools=[{"name": "get_order", "error": True}], **run)
    ui.feedback(key[0], "down", comment="zanzibar again")
    ui.post("/marks", {"action": "handle", "run": ":".join(key)})
    return key


def test_forget_leaves_no_word_of_a_run_or_its_feedback(ui):
    add_everything(ui, user_id="ada")
    ui.add("someone else")
    ui.feedback(TRACE, "up", comment="zanzibar, with no run")

    cli("forget", "--user", "ada")
    cli("forget", "--trace", TRACE, "--compact")

    assert rows_left(ui.store.db) == {"run_words": 1}
    assert not any(b"anzibar" in file.read_bytes() for file in Path().rglob("*.db*"))
    assert ui.listed("q=someone") == ["someone else"]


def test_retention_takes_feedback_and_words_with_the_run_but_spares_the_dataset(ui):
    add_everything(ui)
    ui.post("/marks", {"action": "add", "run": ":".join(ui.add("kept"))})
    ui.feedback(TRACE, "up", comment="its run never came")

    Retention(ui.store.db).apply(RetentionSettings(days=1), MIDNIGHT + 2 * 86400)

    assert rows_left(ui.store.db) == {"run_marks": 1, "run_words": 1}
    assert ui.listed("state=dataset") == ["kept"]


def test_a_run_erased_while_it_is_being_indexed_stays_erased(store, monkeypatch):
    stored, _ = store.judge(False)
    transaction = store.db.transaction

    def erase_first():
        monkeypatch.setattr(store.db, "transaction", transaction)
        erase_runs(store.db, [stored.key])
        return transaction()

    monkeypatch.setattr(store.db, "transaction", erase_first)

    assert SearchIndex(store.db).catch_up()
    assert rows_left(store.db) == {}
