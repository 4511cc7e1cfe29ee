"""Verdicts as a backend's own scores, and on steps and conversations, by every way in."""

import json
from dataclasses import replace

import pytest
from opentelemetry.sdk.trace import TracerProvider

from agentlens_otel import JudgeSpanProcessor, NoError
from agentlens_otel.errors import InputError
from agentlens_otel.model import EvalResult, Run, Step
from agentlens_otel.redaction import pseudonym
from agentlens_otel.store.results import StoredRun
from tests.support.judged_store import cli_json
from tests.support.langfuse import KEYS, Langfuse
from tests.support.live import judge, write_config
from tests.support.publishing import publish, publisher_of
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder, run_agent
from tests.support.waiting import eventually

TRACE, TOP, TOOL = "1" * 32, "2" * 16, "3" * 16
RUN = Run(
    trace_id=TRACE,
    span_id=TOP,
    session_id="chat-1",
    agent="support",
    start_ns=100,
    end_ns=900,
    timeline=[Step("tool", "refund", "billing", TOOL, start_ns=200, end_ns=300)],
)
STORED = StoredRun(RUN, 0)
ON_TOP = {"traceId": TRACE, "observationId": TOP}


def step(passed, span_id=TOOL):
    return {"span_id": span_id, "name": "refund", "passed": passed, "score": passed and 1, "reason": "Why."}


@pytest.fixture
def langfuse(monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    with Langfuse() as server:
        yield server


def receiver(langfuse, evaluators=("no_error",), **export):
    return Serve({"evaluators": list(evaluators), "export": {"scores": [langfuse.settings], **export}})


@pytest.mark.parametrize(
    ("explain", "environment", "kept"), [(True, "Production", "production"), (False, "eu west", None)]
)
def test_a_verdict_becomes_a_score_with_no_otlp_endpoint(langfuse, explain, environment, kept):
    builder = TraceBuilder()
    spans = builder.run(error="crashed")
    with receiver(langfuse, explanations=explain) as serve:
        serve.send(spans, resource={"deployment.environment.name": environment})
        serve.settle()

    [score], [result] = langfuse.scores, serve.results()
    assert (score["traceId"], score["observationId"]) == (builder.id, spans[-1].span_id.hex())
    assert (score["name"], score["value"], score["dataType"]) == ("no_error", 0, "NUMERIC")
    assert (score["metadata"]["outcome"], score["metadata"]["version"]) == ("fail", result.version)
    assert (score.get("environment"), "crashed" in json.dumps(score)) == (kept, explain)


def test_each_kind_of_result_is_scored_in_its_place(langfuse):
    on_step = ON_TOP | {"observationId": TOOL}
    hidden = StoredRun(RUN.replace(session_id=pseudonym("ann@example.com")), 0)
    whole = EvalResult("whole", 0.25, False, scope="conversation")
    steps = [step(False), step(True), step(None), step(True, "not an id"), "junk"]
    criteria = {"polite": {"score": 1, "passed": True}}
    table = [
        (STORED, whole, [{"sessionId": "chat-1", "value": 0.25}]),
        (hidden, whole, [ON_TOP]),
        (StoredRun(RUN.replace(session_id=None), 0), whole, [ON_TOP]),
        (STORED, EvalResult("topic", category="billing"), [{"value": "billing", "dataType": "CATEGORICAL"}]),
        (STORED, EvalResult("odd \ud800", 1, True, "a\nb \0"), [ON_TOP]),
        (STORED, EvalResult.errored("judge", "Timeout", "No answer."), []),
        (STORED, EvalResult.skipped("judge", "Nothing to judge."), []),
        (
            STORED,
            EvalResult("sound", 0.5, False, details={"steps": steps}),
            [ON_TOP | {"value": 0.5}, on_step | {"value": 0}, on_step | {"value": 1}],
        ),
        (
            STORED,
            EvalResult("care", 0.5, False, details={"criteria": criteria}),
            [{"name": "care"}, {"name": "care.polite", "value": 1}],
        ),
    ]
    with receiver(langfuse) as serve:
        for stored, result, expected in table:
            langfuse.by_id.clear()
            publish(serve, stored, result)
            serve.finish()

            assert len(langfuse.scores) == len(expected), result
            for score, some in zip(langfuse.scores, expected, strict=True):
                assert some.items() <= score.items()


def test_after_an_outage_a_conversation_has_one_score_which_is_its_last(langfuse):
    langfuse.status = lambda score: 503
    resumed = StoredRun(RUN.replace(trace_id="4" * 32), 0)
    with receiver(langfuse) as serve:
        publish(serve, STORED, EvalResult("resolution", 0, False, scope="conversation"))
        serve.finish()
        publish(serve, resumed, EvalResult("resolution", 1, True, scope="conversation"))
        serve.advance(1)
        serve.finish()
        assert serve.metric("agentlens_export_failures_total", signal="scores.langfuse") == 2

        langfuse.status = lambda score: 200
        serve.advance(10)
        serve.finish()

    assert [score["value"] for score in langfuse.scores] == [1]


def test_steps_and_blame_on_spans_events_and_scores(langfuse, backend):
    result = EvalResult("sound", 0, False, details={"steps": [step(False), step(True)]})
    with receiver(langfuse, endpoint=backend.url) as serve:
        publish(serve, STORED, result)
        publisher_of(serve).blame(STORED, replace(result, blamed_span_id=TOOL), serve.clock())
        serve.finish()

    spans = backend.spans("evaluate sound")
    assert [
        (each.parent_id, each.start_ns, each.end_ns, each.attributes["gen_ai.agent.name"]) for each in spans
    ] == [(TOP, 900, 900, "support"), *[(TOOL, 300, 300, "billing")] * 2]
    assert [each.attributes["gen_ai.evaluation.score.label"] for each in spans] == ["fail", "fail", "pass"]
    assert len({each.span_id for each in spans}) == 3
    _, blame = backend.events()
    assert (blame.name, blame.attributes["agentlens.blamed_span_id"]) == ("agentlens.blame", TOOL)
    assert [score["metadata"].get("blamed_span_id") for score in langfuse.scores] == [TOOL, None, None]


def test_judges_of_steps_and_of_conversations_score_in_their_places(langfuse, judge_server):
    judges = [judge(name="sound", steps={"kind": "tool"}), judge(name="whole", scope="conversation")]
    tool, _, top = spans = TraceBuilder().run(attributes={"gen_ai.conversation.id": "chat-1"})
    settings = {"judge": judge_server.settings, "evaluators": judges, "export": {"scores": langfuse.settings}}
    with Serve(settings) as serve:
        serve.send(spans)
        serve.settle()
        serve.advance(901)
        eventually(lambda: len(langfuse.scores) == 3)

    assert [(each["name"], each.get("observationId") or each["sessionId"]) for each in langfuse.scores] == [
        ("sound", top.span_id.hex()),
        ("sound", tool.span_id.hex()),
        ("whole", "chat-1"),
    ]


def test_forget_reaches_scores_that_wait(langfuse):
    langfuse.status = lambda score: 503
    ann, bob = TraceBuilder(), TraceBuilder()
    with receiver(langfuse) as serve:
        serve.send(ann.run(attributes={"user.id": "42"}) + bob.run(attributes={"user.id": "bob"}))
        serve.settle()

        cli_json("forget", "--user", "42", "--no-compact", "--db", serve.config.store)
        langfuse.status = lambda score: 200
        serve.advance(20)
        serve.finish()

    assert [score["traceId"] for score in langfuse.scores] == [bob.id]


def test_scores_from_the_span_processor_to_two_backends(langfuse):
    with Langfuse() as other:
        pasted = other.settings | {"endpoint": f"{other.url}/api/public/otel/v1/traces"}
        config = {"sampling": {"rate": 1}, "export": {"scores": [langfuse.settings, pasted]}}
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(JudgeSpanProcessor([NoError()], config=config))
        trace_id = run_agent(provider.get_tracer("shop"))
        assert provider.force_flush(60_000)
        provider.shutdown()

    assert [score["traceId"] for score in langfuse.scores + other.scores] == [trace_id] * 2


def test_rejudge_replaces_a_score_with_the_new_versions(langfuse, judge_server):
    settings = {"judge": judge_server.settings, "export": {"scores": langfuse.settings}}
    with Serve(settings | {"evaluators": [judge()]}) as serve:
        serve.send(TraceBuilder().run())
        serve.settle()
    [before] = langfuse.scores

    write_config(settings | {"evaluators": [judge("Helps a lot")]})
    cli_json("rejudge")

    [after] = langfuse.scores
    assert after["metadata"]["version"] != before["metadata"]["version"]


def test_a_missing_key_stops_the_start_and_a_wrong_one_loses_nothing(langfuse, monkeypatch, caplog):
    monkeypatch.delenv("LANGFUSE_SECRET_KEY")
    with (
        pytest.raises(InputError, match="set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY"),
        receiver(langfuse),
    ):
        pass

    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-wrong")
    with receiver(langfuse) as serve:
        publish(serve, STORED, EvalResult("check", 1, True))
        eventually(lambda: "HTTP 401. Check LANGFUSE_PUBLIC_KEY" in caplog.text)
    assert "sk-wrong" not in caplog.text

    monkeypatch.setenv("LANGFUSE_SECRET_KEY", KEYS["LANGFUSE_SECRET_KEY"])
    with receiver(langfuse) as serve:
        serve.finish()
    assert len(langfuse.scores) == 1
