"""Beside a real Phoenix."""

from datetime import datetime

import pytest

from agentlens_otel.model import EvalResult
from tests.support.judged_store import cli_json
from tests.support.live import write_config
from tests.support.phoenix import in_project
from tests.support.publishing import publish
from tests.support.serve import Serve
from tests.support.traces import TraceBuilder
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)


def annotations(phoenix, kind, about):
    found = phoenix.get(f"/v1/projects/shop/{kind}_annotations", **{f"{kind}_ids": about})
    return sorted(found, key=lambda each: each["name"])


def test_verdicts_become_annotations_the_trace_keeps_its_latency_and_the_export_is_imported(
    phoenix, judge_server
):
    builder = TraceBuilder()
    tool, _, top = spans = builder.run(at=-3600, attributes={"gen_ai.conversation.id": "chat-1"})
    tool_id, top_id = tool.span_id.hex(), top.span_id.hex()
    scores = [{"backend": "phoenix", "endpoint": phoenix.url}]
    settings = {
        "evaluators": ["no_error", {"llm_pass_fail": {"name": "helpful", "criteria": "Helps"}}],
        "judge": judge_server.settings,
        "export": {"endpoint": phoenix.url, "forward": True, "signals": ["traces"], "scores": scores},
    }
    with Serve(settings) as serve:
        serve.send(spans, resource=in_project("shop"))
        serve.settle()
        stored = serve.receiver.store.results.run((builder.id, top_id))
        step = {
            "span_id": tool_id,
            "name": "get_order",
            "passed": False,
            "score": 0,
            "reason": "Wrong order.",
        }
        publish(serve, stored, EvalResult("sound", 0, False, details={"steps": [step]}))
        publish(serve, stored, EvalResult("resolution", 0, False, scope="conversation"))
        serve.finish()
        eventually(lambda: annotations(phoenix, "session", "chat-1"))
        publish(serve, stored, EvalResult("resolution", 1, True, scope="conversation"))
        serve.finish()
        assert serve.metric("agentlens_export_failures_total") == 0

    eventually(lambda: len(annotations(phoenix, "span", [top_id, tool_id])) == 4)
    helpful, no_error, _ = annotations(phoenix, "span", top_id)
    assert (helpful["name"], helpful["annotator_kind"], no_error["annotator_kind"]) == (
        "helpful",
        "LLM",
        "CODE",
    )
    [verdict] = serve.results("helpful")
    assert helpful["result"] == {"label": "pass", "score": 1, "explanation": verdict.reason}
    assert helpful["metadata"]["version"] == verdict.version
    [on_step] = annotations(phoenix, "span", tool_id)
    assert on_step["result"] == {"label": "fail", "score": 0, "explanation": "Wrong order."}
    eventually(
        lambda: [each["result"]["label"] for each in annotations(phoenix, "session", "chat-1")] == ["pass"]
    )

    eventually(lambda: len(phoenix.spans("shop")) == 3 + 5)
    ours = [span for span in phoenix.spans("shop") if span["name"].startswith("evaluate")]
    assert {span["span_kind"] for span in ours} == {"EVALUATOR"}
    assert sorted(span["parent_id"] for span in ours) == sorted([top_id] * 4 + [tool_id])
    [trace] = phoenix.get("/v1/projects/shop/traces")
    start, end = (datetime.fromisoformat(trace[key]) for key in ("start_time", "end_time"))
    assert (end - start).total_seconds() == pytest.approx(1, abs=1e-5)

    # The exports hold our own evaluation spans too, which must not change the run.
    exports = phoenix.export("shop")
    said = ("trace_id", "span_id", "session_id", "agent", "model", "input", "output", "steps")
    for file in exports:
        [run] = cli_json("inspect", file)
        assert {key: run[key] for key in said} == {key: getattr(stored.run, key) for key in said}, file
        assert run["tools"] == stored.run.to_json()["tools"], file
    assert cli_json("eval", exports[-1])["summary"]["cases"] == 1

    write_config(settings | {"export": {}})
    assert cli_json("import", *exports, "--db", serve.config.store)["imported"] == 0
    assert cli_json("import", *exports, "--db", "new.db", "--service", "shop")["imported"] == 1
    [imported] = cli_json("results", "--evaluator", "helpful", "--db", "new.db")
    assert (imported["outcome"], imported["service"], imported["span_id"]) == ("pass", "shop", top_id)
    assert abs((datetime.fromisoformat(imported["at"]) - end).total_seconds()) < 0.01
