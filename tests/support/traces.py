"""Agent traces in the OpenTelemetry GenAI conventions: as OTLP messages, and through a real tracer."""

import json
import secrets
import time

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from agentlens_otel.emit.records import add_attributes

AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
TOOL = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "get_order",
    "gen_ai.tool.call.arguments": '{"order_id": "8841"}',
    "gen_ai.tool.call.result": '{"total": 34.5}',
}


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def chat(request="Refund order 8841", answer="Your refund is on its way."):
    """A model call's attributes. None leaves that content out."""
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "shop-model"}
    if request is not None:
        attributes["gen_ai.input.messages"] = messages("user", request)
    if answer is not None:
        attributes["gen_ai.output.messages"] = messages("assistant", answer)
    return attributes


class TraceBuilder:
    """Makes the OTLP spans of one trace. `at` and `until` are seconds from the trace's start."""

    def __init__(self, ids=None):
        self._random_bytes = ids.randbytes if ids else secrets.token_bytes
        self.id = self._random_bytes(16).hex()
        self._start = time.time_ns()

    def span(self, name, parent=None, attributes=None, *, at=0, until=1, error=None, **fields):
        span = Span(
            trace_id=bytes.fromhex(self.id),
            span_id=self._random_bytes(8),
            parent_span_id=parent.span_id if parent else b"",
            name=name,
            start_time_unix_nano=self._start + int(at * 1e9),
            end_time_unix_nano=self._start + int(until * 1e9),
            **fields,
        )
        add_attributes(span, attributes or {})
        if error:
            span.status.code, span.status.message = 2, error
        return span

    def run(
        self, request="Refund order 8841", answer="Your refund is on its way.", *, parent=None, at=0, **top
    ):
        """A tool call, a model call and their agent span, in the order that they end."""
        attributes = AGENT | top.pop("attributes", {})
        agent = self.span("invoke_agent support", parent, attributes, at=at, until=at + 1, **top)
        tool = self.span("execute_tool get_order", agent, TOOL, at=at + 0.1, until=at + 0.2)
        model = self.span("chat", agent, chat(request, answer), at=at + 0.3, until=at + 0.9)
        return [tool, model, agent]


def distinct_runs(count):
    """The spans of runs that each have their own trace and request, so that no verdict is cached."""
    builders = [TraceBuilder() for _ in range(count)]
    return [span for builder in builders for span in builder.run(f"Refund order {builder.id}")]


def otlp_request(spans, service="shop", resource=None):
    request = ExportTraceServiceRequest()
    by_resource = request.resource_spans.add()
    add_attributes(by_resource.resource, {"service.name": service, **(resource or {})})
    by_resource.scope_spans.add(scope={"name": "tests"}, spans=spans)
    return request


def run_agent(tracer, request="Refund order 8841", answer="Your refund is on its way.", context=None):
    """One run through the SDK. Gives its trace id."""
    with tracer.start_as_current_span("invoke_agent support", context, attributes=AGENT) as agent:
        tracer.start_span("execute_tool get_order", attributes=TOOL).end()
        tracer.start_span("chat", attributes=chat(request, answer)).end()
    return f"{agent.get_span_context().trace_id:032x}"
