"""A scripted shop agent that needs no model. It emits the spans that a real one would."""

import json
import re

from opentelemetry import trace

tracer = trace.get_tracer("shop")
TOTALS = {"8841": 34.5, "1207": 120.0}


def find_order(order_id):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "find_order",
        "gen_ai.tool.call.arguments": json.dumps({"order_id": order_id}),
    }
    with tracer.start_as_current_span("execute_tool find_order", attributes=attributes) as span:
        order = {"order_id": order_id, "total": TOTALS.get(order_id)}
        span.set_attribute("gen_ai.tool.call.result", json.dumps(order))
        return order


def answer(request):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "shop"}
    with tracer.start_as_current_span("invoke_agent shop", attributes=attributes):
        mentioned = re.search(r"\d{4}", request)
        if not mentioned:
            return "Which order is this about?"
        order = find_order(mentioned[0])
        if order["total"] is None:
            return f"I cannot find order {order['order_id']}."
        return f"I have refunded ${order['total']:.2f} for order {order['order_id']}."
