"""The same run through the stock gRPC exporter, the stock HTTP exporter and the span processor."""

from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import ANY

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from agentlens_otel import JudgeSpanProcessor, evaluate
from agentlens_otel.otlp.reading import decode_pairs
from agentlens_otel.store.connect import connect
from agentlens_otel.store.results import Results
from tests.support.postgres import default_store
from tests.support.serve import Serve
from tests.support.traces import run_agent

EXPORTERS = {
    "grpc": lambda serve: GrpcExporter(serve.grpc, insecure=True),
    "http": lambda serve: HttpExporter(f"{serve.url}/v1/traces", compression=Compression.Gzip),
}
VERDICT_AND_BLAME = 2


def stern(prompt):
    """Fails the run, and blames no single step."""
    return '{"reasoning": "Names no amount.", "score": 2, "step": 0}'


@contextmanager
def traced_through(way_in, settings):
    provider = TracerProvider(resource=Resource({"service.name": "shop", "service.version": "2.1"}))
    if way_in == "processor":
        provider.add_span_processor(JudgeSpanProcessor.from_config(settings))
        yield provider.get_tracer("shop")
        assert provider.force_flush(120_000)
        provider.shutdown()
    else:
        with Serve(settings) as serve:
            provider.add_span_processor(BatchSpanProcessor(EXPORTERS[way_in](serve)))
            yield provider.get_tracer("shop")
            provider.shutdown()
            serve.settle()


@pytest.mark.parametrize(
    ("way_in", "protocol"), [("grpc", "grpc"), ("http", "http/protobuf"), ("processor", "http/protobuf")]
)
def test_a_run_comes_back_scored_and_is_free_after_a_restart(way_in, protocol, judge_server, backend):
    judge_server.script = stern
    endpoint = backend.listen_for_grpc() if protocol == "grpc" else backend.url
    settings = {
        "judge": judge_server.settings,
        "evaluators": [{"llm_rubric": "Confirms the refund amount"}],
        "export": {"endpoint": endpoint, "protocol": protocol, "forward": True, "hold": 120},
    }

    with traced_through(way_in, settings) as tracer:
        trace_id = run_agent(tracer)

    [top], [evaluation], [event] = backend.spans("invoke_agent"), backend.spans("evaluate"), backend.events()
    version = top.attributes["agentlens.eval.llm_rubric.version"]
    reason = "judge score 2/5 (< 4): Names no amount."
    assert len(backend.spans()) == 4
    assert {key: value for key, value in top.attributes.items() if key.startswith("agentlens")} == {
        "agentlens.eval.llm_rubric.score": 0.25,
        "agentlens.eval.llm_rubric.label": "fail",
        "agentlens.eval.llm_rubric.reason": reason,
        "agentlens.eval.llm_rubric.version": version,
        "agentlens.eval.llm_rubric.scope": "run",
    }
    assert (evaluation.name, evaluation.trace_id) == ("evaluate llm_rubric", trace_id)
    assert (evaluation.parent_id, evaluation.resource["service.name"]) == (top.span_id, "shop")
    assert (event.name, event.trace_id, event.span_id) == ("gen_ai.evaluation.result", trace_id, top.span_id)
    only_on_spans = {"openinference.span.kind": "EVALUATOR", "agentlens.evaluation.duration": ANY}
    for record, extra in ((evaluation, only_on_spans), (event, {})):
        assert dict(record.attributes) == extra | {
            "agentlens.scope": "run",
            "gen_ai.agent.name": "support",
            "gen_ai.evaluation.name": "llm_rubric",
            "gen_ai.evaluation.score.value": 0.25,
            "gen_ai.evaluation.score.label": "fail",
            "gen_ai.evaluation.explanation": reason,
            "agentlens.evaluator.version": version,
            "agentlens.judge.model": "scripted-2026-01-01",
            "agentlens.cached": False,
            "agentlens.sampling.probability": 1.0,
        }
    [point] = [each for each in backend.metrics()["agentlens.evaluations"].sum.data_points if each.as_int]
    assert decode_pairs(point.attributes) == {
        "service": "shop",
        "agent": "support",
        "evaluator": "llm_rubric",
        "version": version,
        "judge_model": "openai/scripted",
        "outcome": "fail",
        "release": "2.1",
        "environment": "",
    }
    assert backend.metrics()["agentlens.evaluation.score"].histogram.data_points[0].sum == 0.25

    with traced_through(way_in, settings) as tracer:
        run_agent(tracer)

    assert [span.attributes["agentlens.cached"] for span in backend.spans("evaluate")] == [False, True]
    assert len(judge_server.requests) == VERDICT_AND_BLAME


@pytest.mark.parametrize("way_in", ["grpc", "http", "processor"])
def test_offline_gives_the_live_results_from_the_same_spans_and_cache(way_in, judge_server, backend):
    judge_server.script = stern
    settings = {
        "judge": judge_server.settings,
        "evaluators": ["no_error", {"contains": "34.50"}, {"llm_rubric": "Confirms the refund amount"}],
        "redact": {"presets": ["email"]},
        "export": {"endpoint": backend.url, "forward": True, "hold": 120},
        "store": default_store(),
    }
    with traced_through(way_in, settings) as tracer:
        run_agent(tracer, "Refund order 8841 to ann@example.com")
    Path("traces.pb").write_bytes(b"".join(each.SerializeToString() for each in backend.requests["traces"]))

    [case] = evaluate("traces.pb", config=settings).cases

    def essence(result):
        return result.evaluator, result.version, result.span_id, result.passed, result.reason, result.prompt

    with closing(connect(settings["store"])) as db:
        live = Results(db).newest(limit=None)[::-1]
    assert [*map(essence, case.results)] == [*map(essence, live)]
    assert [result.outcome for result in live] == ["pass", "fail", "fail"]
    assert len(judge_server.requests) == VERDICT_AND_BLAME
