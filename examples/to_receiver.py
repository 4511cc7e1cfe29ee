"""Send a run to `agentlens-otel serve` with the stock OTLP exporter. The agent imports nothing of ours.

Then `agentlens-otel results` shows that the answer names an amount that the tool never gave.
"""

import json

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider(resource=Resource({"service.name": "shop"}))
# To localhost:4318, or to $OTEL_EXPORTER_OTLP_ENDPOINT.
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("shop")


def messages(role: str, text: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


with tracer.start_as_current_span("invoke_agent support") as agent:
    agent.set_attribute("gen_ai.operation.name", "invoke_agent")
    agent.set_attribute("gen_ai.input.messages", messages("user", "What did I pay for order 8841?"))
    with tracer.start_as_current_span("execute_tool get_order") as tool:
        tool.set_attribute("gen_ai.operation.name", "execute_tool")
        tool.set_attribute("gen_ai.tool.name", "get_order")
        tool.set_attribute("gen_ai.tool.call.arguments", '{"order_id": "8841"}')
        tool.set_attribute("gen_ai.tool.call.result", '{"total": 34.5}')
    agent.set_attribute("gen_ai.output.messages", messages("assistant", "You paid $43.50."))
