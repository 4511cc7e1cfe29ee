"""Small traces for the dialect tests. Times are in milliseconds, and a span's id is its name."""

import json

from agentlens_otel.dialects import Reader
from agentlens_otel.model import Span, Trace

QUESTION = "Is the ferry to Inishmore running today?"
ANSWER = "Yes, it leaves at noon."
ARGUMENTS = {"port": "Doolin"}
RESULT = {"departs": "12:00"}


def span(name, parent=None, at=(0, 100), attributes=None, **others):
    encoded = {
        key: json.dumps(value) if isinstance(value, dict | list) else value
        for key, value in (attributes or {}).items()
    }
    return Span("t", name, parent, name, at[0] * 10**6, at[1] * 10**6, attributes=encoded, **others)


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def asks_for(name, arguments, call_id="c1"):
    part = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
    return {"role": "assistant", "parts": [part]}


def agent(name, parent=None, at=(0, 100), called="ferries", attributes=None, **others):
    own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": called}
    return span(name, parent, at, own | (attributes or {}), **others)


def chat(name, parent=None, at=(10, 20), sent=QUESTION, reply=ANSWER, attributes=None, **others):
    own = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2}
    if sent:
        own["gen_ai.input.messages"] = [said("user", sent)] if isinstance(sent, str) else sent
    if reply:
        own["gen_ai.output.messages"] = [said("assistant", reply) if isinstance(reply, str) else reply]
    return span(name, parent, at, own | (attributes or {}), **others)


def tool(name, parent, at=(30, 40), called="timetable", arguments=ARGUMENTS, result=RESULT, **others):
    own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": called}
    own |= {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
    return span(name, parent, at, own, **others)


def runs_of(*spans, logs=(), reader=None):
    return (reader or Reader()).runs(Trace("t", spans, logs))


def run_of(*spans, **others):
    (run,) = runs_of(*spans, **others)
    return run
