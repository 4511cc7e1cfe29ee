"""The benchmark workloads: real libraries' captures with fresh ids, and synthetic traces that all differ.

A synthetic trace has one agent span, four model calls and three tool calls.
"""

import json
import random
import time
from collections.abc import Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from agentlens_otel.emit.records import add_attributes
from agentlens_otel.otlp.from_json import parse_json, traces_from_json
from tests.support.needs import SHARED

SPANS_PER_TRACE = 8
_WORDS = ("order", "refund", "parcel", "lamp", "teapot", "delivery", "invoice", "blanket", "address", "size")


def _text(draw: random.Random, words: int) -> str:
    return " ".join(draw.choices(_WORDS, k=words))


def _message(role: str, **part: object) -> dict[str, object]:
    return {"role": role, "parts": [part]}


def agent_trace(draw: random.Random) -> Iterator[tuple[str, dict[str, str | int]]]:
    """The name and attributes of each span, children first. About 1.5 KB a span."""
    messages = [_message("user", type="text", content=f"Order {draw.getrandbits(40)}: {_text(draw, 50)}")]
    for step in range(4):
        arguments, call_id = {"query": _text(draw, 8)}, f"call_{draw.getrandbits(48):x}"
        call = _message("assistant", type="tool_call", id=call_id, name="search", arguments=arguments)
        reply = call if step < 3 else _message("assistant", type="text", content=_text(draw, 70))
        yield (
            "chat shop-model",
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": "openai",
                "gen_ai.request.model": "shop-model",
                "gen_ai.response.id": f"chatcmpl-{draw.getrandbits(64):x}",
                "gen_ai.usage.input_tokens": draw.randrange(200, 2000),
                "gen_ai.usage.output_tokens": draw.randrange(20, 200),
                "gen_ai.input.messages": json.dumps(messages),
                "gen_ai.output.messages": json.dumps([reply]),
            },
        )
        if step < 3:
            result = _text(draw, 58)
            messages += [call, _message("tool", type="tool_call_response", id=call_id, response=result)]
            yield (
                "execute_tool search",
                {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": "search",
                    "gen_ai.tool.call.id": call_id,
                    "gen_ai.tool.call.arguments": json.dumps(arguments),
                    "gen_ai.tool.call.result": result,
                },
            )
    yield "invoke_agent support", {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}


def _web_trace(draw: random.Random) -> Iterator[tuple[str, dict[str, str | int]]]:
    for _ in range(SPANS_PER_TRACE - 1):
        query = f"SELECT * FROM orders WHERE id = {draw.getrandbits(32)} AND note = '{_text(draw, 10)}'"
        yield (
            "SELECT orders",
            {"db.system.name": "postgresql", "db.namespace": "shop", "db.query.text": query},
        )
    path = f"/orders/{draw.getrandbits(32)}"
    yield "GET /orders", {"http.request.method": "GET", "url.path": path, "http.response.status_code": 200}


def _spans(draw: random.Random, trace: Iterator[tuple[str, dict[str, str | int]]]) -> Iterator[Span]:
    trace_id, root_id, start = draw.randbytes(16), draw.randbytes(8), time.time_ns()
    for index, (name, attributes) in enumerate(trace):
        is_root = index == SPANS_PER_TRACE - 1
        span = Span(
            trace_id=trace_id,
            span_id=root_id if is_root else draw.randbytes(8),
            parent_span_id=b"" if is_root else root_id,
            name=name,
            start_time_unix_nano=start + (0 if is_root else index + 1) * 10**8,
            end_time_unix_nano=start + (index + 2) * 10**8,
        )
        add_attributes(span, attributes)
        yield span


def requests(traces: int, spans_per_request: int = 512, *, mixed: bool = False, seed: int = 0) -> list[bytes]:
    """Serialised OTLP requests. In the mixed workload, 95% of the traces are HTTP and database spans."""
    draw, bodies, batch = random.Random(seed), [], list[Span]()
    for number in range(traces):
        batch += _spans(draw, _web_trace(draw) if mixed and number % 20 else agent_trace(draw))
        if len(batch) >= spans_per_request or number == traces - 1:
            request = ExportTraceServiceRequest()
            by_resource = request.resource_spans.add()
            add_attributes(by_resource.resource, {"service.name": "shop", "service.version": "1.0"})
            by_resource.scope_spans.add(scope={"name": "workload"}, spans=batch)
            bodies.append(request.SerializeToString())
            batch = []
    return bodies


def _captures() -> Iterator[ExportTraceServiceRequest]:
    """Those that need no log records, each as one request."""
    for path in sorted((SHARED / "traces").glob("*--*/traces.jsonl")):
        if not path.with_name("logs.jsonl").exists():
            capture = ExportTraceServiceRequest()
            for line in path.read_bytes().splitlines():
                capture.MergeFrom(traces_from_json(parse_json(line))[0])
            yield capture


def spans_in(request: ExportTraceServiceRequest) -> list[Span]:
    return [span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans]


def captured_requests(rounds: int, *, mixed: bool = False, seed: int = 0) -> list[bytes]:
    """Every capture so many times, about 512 spans a request. If mixed, 95% is other traffic."""
    draw, bodies, request, size, owed = random.Random(seed), [], ExportTraceServiceRequest(), 0, 0
    for capture in list(_captures()) * rounds:
        spans, fresh = spans_in(capture), {b"": b""}
        for span in spans:
            span.trace_id = fresh.setdefault(span.trace_id, draw.randbytes(16))
            span.span_id = fresh.setdefault(span.span_id, draw.randbytes(8))
            span.parent_span_id = fresh.setdefault(span.parent_span_id, draw.randbytes(8))
        request.MergeFrom(capture)
        size, owed = size + len(spans), owed + 19 * len(spans) * mixed
        while owed > 0 or size >= 512:
            if size >= 512:
                bodies.append(request.SerializeToString())
                request, size = ExportTraceServiceRequest(), 0
                continue
            traces = -(-min(owed, 512 - size) // SPANS_PER_TRACE)
            other = [span for _ in range(traces) for span in _spans(draw, _web_trace(draw))]
            by_resource = request.resource_spans.add()
            add_attributes(by_resource.resource, {"service.name": "shop", "service.version": "1.0"})
            by_resource.scope_spans.add(scope={"name": "workload"}, spans=other)
            size, owed = size + len(other), owed - len(other)
    return [*bodies, request.SerializeToString()]
