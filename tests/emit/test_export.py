"""What leaves the receiver: forwarded spans, evaluation spans, events and metrics."""

import json

import pytest

from agentlens_otel.config import parse_config
from agentlens_otel.emit.endpoints import resolve_endpoints
from agentlens_otel.otlp.reading import read_spans
from tests.support.scripted_judge import Reply
from tests.support.serve import PROTOBUF, Serve
from tests.support.traces import TraceBuilder
from tests.support.waiting import eventually


def receiver(backend, evaluators=("no_error",), export=(), **settings):
    return Serve(
        {"evaluators": list(evaluators), "export": {"endpoint": backend.url, **dict(export)}} | settings
    )


def raw_spans(backend):
    resources = (each for request in backend.requests["traces"] for each in request.resource_spans)
    return [span for each in resources for by_scope in each.scope_spans for span in by_scope.spans]


def test_spans_pass_unchanged_at_once_and_the_top_leaves_once(backend):
    tool, model, agent = TraceBuilder().run()
    with receiver(backend, export={"forward": True}) as serve:
        for _ in range(2):
            serve.send([tool, model, agent])
        serve.finish()
        assert raw_spans(backend) == [tool, model]
        serve.settle()
        serve.send([agent])
        serve.advance(901)

    [top] = backend.spans("invoke_agent")
    assert top.attributes["agentlens.eval.no_error.score"] == 1.0
    assert len(backend.spans()) == 4


@pytest.mark.parametrize("ending", ["hold runs out", "shutdown"])
def test_a_held_span_leaves_unscored(backend, ending):
    builder = TraceBuilder()
    *_, agent = spans = builder.run(parent=builder.span("still open"))
    with receiver(backend, export={"forward": True, "hold": 30}) as serve:
        serve.send(spans)
        serve.advance(29)
        serve.finish()
        assert agent not in raw_spans(backend)
        if ending == "hold runs out":
            serve.advance(2)
            serve.finish()
            assert agent in raw_spans(backend)

    assert raw_spans(backend) == spans


def test_an_unsampled_run_is_forwarded_bare_unless_a_check_fails(backend):
    good, bad = TraceBuilder(), TraceBuilder()
    with receiver(backend, export={"forward": True}, sampling={"rate": 0}) as serve:
        serve.send(good.run() + bad.run(error="crashed"))
        serve.settle()

    labels = {
        top.trace_id: top.attributes.get("agentlens.eval.no_error.label") for top in backend.spans("invoke")
    }
    assert labels == {good.id: None, bad.id: "fail"}
    assert [span.trace_id for span in backend.spans("evaluate")] == [bad.id]


def test_explanations_can_be_kept_out_of_telemetry(backend):
    with receiver(backend, export={"forward": True, "explanations": False}) as serve:
        serve.send(TraceBuilder().run(error="crashed"))
        serve.settle()

    keys = [key for record in backend.spans() + backend.events() for key in record.attributes]
    assert "agentlens.eval.no_error.label" in keys
    assert [key for key in keys if key.endswith(("reason", "explanation"))] == []


@pytest.mark.parametrize(
    "reply",
    [pytest.param("I would rather not say.", id="unreadable"), pytest.param(Reply("no", 400), id="refused")],
)
def test_a_judges_failure_has_no_score_and_is_not_cached(backend, judge_server, reply):
    judge_server.script = lambda prompt: reply
    with receiver(backend, [{"llm_rubric": "Helps"}], judge=judge_server.settings) as serve:
        serve.send(TraceBuilder().run())
        serve.settle()
        assert serve.metric("agentlens_evaluations_total", outcome="error") == 1
        assert serve.metric("agentlens_evaluation_score_count") == len(serve.receiver.store.cache) == 0

    [span] = backend.spans("evaluate")
    assert (span.error, "error.type" in span.attributes) == (None, True)
    assert [key for key in span.attributes if key.startswith("gen_ai.evaluation.score")] == []


def test_a_rejected_key_is_reported_once_and_jobs_wait_until_max_age(backend, judge_server, caplog):
    judge_server.script = lambda prompt: Reply("bad key", 401)
    with receiver(
        backend, [{"llm_rubric": "Helps"}], judge=judge_server.settings | {"max_age": 3600}
    ) as serve:
        serve.send(TraceBuilder().run("One") + TraceBuilder().run("Two"))
        serve.advance(11)
        eventually(lambda: serve.metric("agentlens_judge_errors_total") == 2)
        assert (serve.results(), serve.metric("agentlens_jobs_pending")) == ([], 2)
        assert caplog.text.count("Judge jobs wait in the store") == 1

        serve.advance(3601)
        serve.finish()
        assert [result.details["error"]["type"] for result in serve.results()] == ["Expired"] * 2


def test_scores_on_single_criteria_reach_spans_and_metrics(backend, judge_server):
    judge_server.script = lambda prompt: json.dumps(
        {"reasoning": "As it is.", "verdict": "fail" if "Gives the amount" in prompt else "pass"}
    )
    checklist = {
        "llm_checklist": {"name": "care", "criteria": {"polite": "Is polite", "amount": "Gives the amount"}}
    }
    with receiver(backend, [checklist], export={"forward": True}, judge=judge_server.settings) as serve:
        serve.send(TraceBuilder().run())
        serve.settle()
        assert serve.metric("agentlens_criteria_weighted_total", criterion="amount", outcome="fail") == 1

    assert backend.spans("invoke_agent")[0].attributes["agentlens.eval.care.polite.score"] == 1.0
    assert backend.spans("evaluate")[0].attributes["agentlens.criterion.amount.score"] == 0.0


def test_our_own_spans_coming_back_are_neither_judged_nor_forwarded(backend):
    with receiver(backend, export={"forward": True}) as serve:
        serve.send(TraceBuilder().run())
        serve.settle()
        for request in list(backend.requests["traces"]):
            assert serve.request("POST", "/v1/traces", request.SerializeToString(), PROTOBUF).status == 200
        serve.advance(901)
        serve.finish()

        assert (len(backend.spans()), serve.metric("agentlens_runs_total")) == (4, 1)


def test_a_backend_that_takes_only_traces_and_rejects_one_costs_only_that(backend):
    poison, *others = builders = [TraceBuilder() for _ in range(5)]

    def status(signal, request):
        if signal != "traces":
            return 404
        return 400 if any(span.trace_id == poison.id for span in read_spans(request)) else 200

    backend.status = status
    with receiver(backend) as serve:
        serve.send([span for builder in builders for span in builder.run()])
        serve.settle()

        assert sorted(span.trace_id for span in backend.spans()) == sorted(builder.id for builder in others)
        assert serve.metric("agentlens_export_dropped_total", signal="traces") == 1
        assert serve.metric("agentlens_export_pending") == 0


def test_label_values_past_the_limit_share_one_series():
    with Serve({"evaluators": ["no_error"], "limits": {"label_values": 3}}) as serve:
        for number in range(10):
            serve.send(TraceBuilder().run(), service=f"service-{number}")
        serve.settle()

        assert serve.metric("agentlens_evaluations_total") == 10
        assert serve.metric("agentlens_evaluations_total", service="__other__") == 7


@pytest.mark.parametrize(
    ("export", "variables", "url", "headers"),
    [
        pytest.param(
            {"endpoint": "http://a:1/"}, {"HEADERS": "key=host"}, "http://a:1/v1/traces", {}, id="config"
        ),
        pytest.param(
            {},
            {"ENDPOINT": "http://b:2", "HEADERS": "key=x%20y"},
            "http://b:2/v1/traces",
            {"key": "x y"},
            id="base",
        ),
        pytest.param(
            {},
            {"ENDPOINT": "http://b:2", "TRACES_ENDPOINT": "http://c/in"},
            "http://c/in",
            {},
            id="per signal",
        ),
        pytest.param(
            {}, {"ENDPOINT": "d:4317", "PROTOCOL": "grpc"}, "https://d:4317", {}, id="grpc means TLS"
        ),
        pytest.param(
            {"endpoint": "http://a:1", "headers": {"Key": "${OTEL_EXPORTER_OTLP_K}"}},
            {"K": "secret"},
            "http://a:1/v1/traces",
            {"key": "secret"},
            id="header from a variable",
        ),
    ],
)
def test_where_traces_go(monkeypatch, export, variables, url, headers):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)

    endpoint = resolve_endpoints(parse_config({"export": export}).export)["traces"]

    assert (endpoint.url, endpoint.headers) == (url, headers)
