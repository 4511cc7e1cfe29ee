"""Real libraries' captures, replayed to a receiver."""

import json

import pytest

from agentlens_otel.otlp.files import read_traces
from tests.support.captures import CAPTURES, assert_expected_runs, folder
from tests.support.serve import Serve


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    return {
        {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(value)]: value
    }


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items() if value is not None]


def as_otlp(span):
    fields = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "name": span.name,
        "kind": 2 if span.is_entry else 1,
        "startTimeUnixNano": span.start_ns,
        "endTimeUnixNano": span.end_ns,
        "status": span.error and {"code": 2, "message": span.error},
        "attributes": pairs(span.attributes),
        "events": [{"name": event.name, "attributes": pairs(event.attributes)} for event in span.events],
    }
    scope_spans = [{"scope": {"name": span.scope}, "spans": [fields]}]
    return {"resource": {"attributes": pairs(span.resource)}, "scopeSpans": scope_spans}


def requests_of(capture, logs_first):
    """As they were sent. Downloads from a backend are put back into OTLP first."""
    download = folder(capture) / "traces.json"
    if download.exists():
        for trace in read_traces([str(download)]):
            yield "traces", json.dumps({"resourceSpans": [as_otlp(span) for span in trace.spans]})
    for signal in ("logs", "traces") if logs_first else ("traces", "logs"):
        file = folder(capture) / f"{signal}.jsonl"
        yield from ((signal, line) for line in (file.read_bytes().splitlines() if file.exists() else ()))


@pytest.mark.parametrize("capture", CAPTURES)
def test_each_run_is_judged_on_its_own_request_and_answer(capture, judge_server):
    settings = {"judge": judge_server.settings, "evaluators": [{"llm_pass_fail": "Helps the customer"}]}
    with Serve(settings) as serve:
        for signal, body in requests_of(capture, logs_first=len(capture) % 2):
            response = serve.request("POST", f"/v1/{signal}", body, {"Content-Type": "application/json"})
            assert (response.status, json.loads(response.body)) == (200, {})
        serve.advance(901)
        serve.finish()
        results = serve.results()
        runs = [serve.receiver.store.results.run((each.trace_id, each.span_id)).run for each in results]

    assert_expected_runs(capture, [run.to_json() for run in runs])
    for run, result in zip(runs, results, strict=True):
        assert result.outcome == ("pass" if run.output else "skipped")
        if run.output and "<" not in run.output + run.input and len(run.output) < 2000:
            assert any(run.input in prompt and run.output in prompt for prompt in judge_server.prompts)
