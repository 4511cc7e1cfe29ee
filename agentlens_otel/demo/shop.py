"""A scripted support agent for an invented shop. It calls no model, but emits a real agent's spans."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from opentelemetry.trace import Span, StatusCode, Tracer

MODEL = "scripted-shop-model"
_SYSTEM = "You are the support agent of Larch & Lantern, a home goods shop. Look orders up before you answer."
_MODEL_NS, _TOOL_NS = 700_000_000, 120_000_000


@dataclass(frozen=True, slots=True)
class ScriptedCall:
    """A tool call that the agent makes, with the result that it gets."""

    tool: str
    arguments: dict[str, Any]
    result: Any
    fails: bool = False
    # The sub-agent that makes the call.
    agent: str | None = None


@dataclass(frozen=True, slots=True)
class Script:
    """One run of the demo: the request, the tool calls, and the answer or the crash."""

    request: str
    calls: Sequence[ScriptedCall]
    answer: str | None
    crash: str | None = None
    conversation: str | None = None


def get_order(number: str, **facts: Any) -> ScriptedCall:
    return ScriptedCall("get_order", {"order_id": number}, {"order_id": number, **facts})


def refused_cancellation(number: str) -> ScriptedCall:
    return ScriptedCall("cancel_order", {"order_id": number}, {"cancelled": False, "why": "already shipped"})


def _refund(number: str, amount: float) -> ScriptedCall:
    return ScriptedCall(
        "issue_refund", {"order_id": number, "amount": amount}, {"status": "issued", "amount": amount}
    )


_SEARCH = ScriptedCall("search_catalogue", {"query": "walnut side table"}, {"matches": []})
SCRIPTS = (
    Script(
        "The teapot in order 8841 arrived cracked. Can I get a refund?",
        [get_order("8841", item="Stoneware teapot", total=34.5, status="delivered"), _refund("8841", 34.5)],
        "I'm sorry about the teapot. I have refunded $34.50 for order 8841 to your original payment method.",
    ),
    Script(
        "Where is my order 7302?",
        [get_order("7302", status="in transit", carrier="Parcelway", eta="Thursday")],
        "Order 7302 is in transit with Parcelway and should reach you on Thursday.",
    ),
    Script(
        "Please refund order 5517, the lamp does not switch on.",
        [get_order("5517", item="Brass desk lamp", total=89.0, status="delivered"), _refund("5517", 89.0)],
        "Done. I have refunded $98.00 for order 5517.",
    ),
    Script(
        "Has order 6120 shipped yet?",
        [
            ScriptedCall("get_order", {"order_id": "6120"}, "order service timed out", fails=True),
            get_order("6120", status="packed", ships="tomorrow"),
        ],
        "Not yet: order 6120 is packed and ships tomorrow.",
    ),
    Script(
        "Do you sell a walnut side table?",
        [_SEARCH] * 6,
        "I could not find a walnut side table in our catalogue.",
    ),
    Script(
        "How long do I have to return a rug?",
        [
            ScriptedCall(
                "get_policy", {"topic": "returns"}, "Unused items can be returned within 30 days of delivery."
            )
        ],
        "You can return an unused rug within 30 days of delivery.",
    ),
    Script(
        "Cancel order 9954, I ordered the wrong colour.",
        [get_order("9954", item="Linen throw", status="shipped"), refused_cancellation("9954")],
        "Your order 9954 is cancelled, and you will not be charged.",
    ),
    Script(
        "Change the delivery address of order 4408 to my office.",
        [get_order("4408", status="processing")],
        None,
        crash="KeyError: 'address'",
    ),
    Script(
        "Can I wash the wool blanket in a machine?",
        [
            ScriptedCall(
                "search_catalogue",
                {"query": "wool blanket"},
                {"name": "Wool blanket", "care": "hand wash only"},
            )
        ],
        "Our wool blanket is one of our best sellers, and customers love how warm it is!",
    ),
    Script(
        "What did I pay for order 3076?",
        [get_order("3076", item="Oak bookends", total=27.9, status="delivered")],
        "You paid $27.90 for the oak bookends in order 3076.",
    ),
    # Each of these three turns is fine by itself.
    Script(
        "The mirror in order 2268 arrived scratched.",
        [get_order("2268", item="Round mirror", total=64.0, status="delivered")],
        "I'm sorry about the mirror. Would you like a replacement or a refund?",
        conversation="chat-mirror",
    ),
    Script("A replacement, please.", [], "Of course. What is your order number?", conversation="chat-mirror"),
    Script(
        "I just told you. Never mind.",
        [],
        "No problem. Is there anything else I can help with?",
        conversation="chat-mirror",
    ),
    Script(
        "I'd like to return a vase.", [], "Certainly. What is your order number?", conversation="chat-vase"
    ),
    Script(
        "It is order 1893.",
        [
            get_order("1893", item="Glass vase", total=22.0, status="delivered"),
            ScriptedCall("send_return_label", {"order_id": "1893"}, {"sent": True}, agent="returns"),
        ],
        "I have emailed you a return label for the glass vase.",
        conversation="chat-vase",
    ),
)


def _message(role: str, part: dict[str, Any]) -> dict[str, Any]:
    return {"role": role, "parts": [part]}


class ShopAgent:
    """Acts out a script and emits its spans.

    Span times are scripted too, so that a run looks like seconds of work without taking them.
    """

    def __init__(self, tracer: Tracer, start: float) -> None:
        self._tracer = tracer
        self._now_ns = int(start * 1e9)
        # A second demo in the same store must not continue the conversations of the first.
        self._visit = token_hex(2)

    def run(self, script: Script) -> None:
        messages = [_message("user", {"type": "text", "content": script.request})]
        name = script.conversation
        conversation = {"gen_ai.conversation.id": f"{name}-{self._visit}"} if name else {}
        with self._agent("support", conversation) as agent:
            for number, call in enumerate(script.calls):
                call_id = f"call_{number}"
                self._chat(
                    messages,
                    {"type": "tool_call", "id": call_id, "name": call.tool, "arguments": call.arguments},
                )
                with self._agent(call.agent, {}) if call.agent else nullcontext():
                    self._tool(call, call_id)
                messages.append(
                    _message("tool", {"type": "tool_call_response", "id": call_id, "response": call.result})
                )
            if script.crash:
                agent.set_status(StatusCode.ERROR, script.crash)
            else:
                self._chat(messages, {"type": "text", "content": script.answer})

    def _agent(self, name: str, attributes: dict[str, str]) -> AbstractContextManager[Span]:
        return self._span("invoke_agent", name, 0, {"gen_ai.agent.name": name, **attributes})

    def _chat(self, messages: list[dict[str, Any]], part: dict[str, Any]) -> None:
        reply = _message("assistant", part)
        finish_reason = "stop" if part["type"] == "text" else "tool_call"
        attributes = {
            "gen_ai.request.model": MODEL,
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": _SYSTEM}]),
            "gen_ai.input.messages": json.dumps(messages),
            "gen_ai.output.messages": json.dumps([reply | {"finish_reason": finish_reason}]),
        }
        with self._span("chat", MODEL, _MODEL_NS, attributes):
            messages.append(reply)

    def _tool(self, call: ScriptedCall, call_id: str) -> None:
        attributes = {
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(call.arguments),
            "gen_ai.tool.call.result": json.dumps(call.result),
        }
        with self._span("execute_tool", call.tool, _TOOL_NS, attributes) as span:
            if call.fails:
                span.set_status(StatusCode.ERROR, call.result)

    @contextmanager
    def _span(
        self, operation: str, subject: str, takes_ns: int, attributes: dict[str, str]
    ) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            attributes={"gen_ai.operation.name": operation, **attributes},
            start_time=self._now_ns,
            end_on_exit=False,
        ) as span:
            yield span
        self._now_ns += takes_ns + 1_000_000
        span.end(self._now_ns)
