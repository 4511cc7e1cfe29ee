"""Which of a run's spans and messages are read to learn its tool calls."""

from typing import Any

from agentlens_otel.dialects.conversation import Conversation
from agentlens_otel.dialects.exchange import Exchange
from agentlens_otel.dialects.messages import read_turns
from agentlens_otel.dialects.model_calls import ModelCall
from agentlens_otel.dialects.payloads import (
    unwrap_call,
)
from agentlens_otel.dialects.tool_calls import (
    add_executed,
    add_repeated,
    add_results,
    answered_calls,
    executed_calls,
    flag_failures,
)
from agentlens_otel.dialects.turns import Call, Turn
from agentlens_otel.dialects.view import found

_MAX_AGENTS_READ = 8


def calls_made(exchange: Exchange) -> list[Call]:
    """In the order they were asked for, with handoffs and pseudo-tools."""
    requested: list[Call] = []
    for call in exchange.calls:
        for each in answered_calls(exchange.messages(call, "output").turns):
            each.time_ns, each.asked_in = call[0].span.start_ns, call[0]
            requested.append(each)
    executed = executed_calls(exchange.views, exchange.endings)
    lacks_spans = len(executed) < len(requested)
    closing = [exchange.answering_call, *(_other_closing_calls(exchange) if lacks_spans else ())]
    spans_tell_all = requested and not lacks_spans and all(call.result is not None for call in executed)
    for sent in [exchange.opening] if spans_tell_all else [exchange.messages(c, "input") for c in closing]:
        turns = sent.since(exchange.prompt)
        requested = add_repeated(requested, answered_calls(turns))
        if not executed:
            requested = add_results(requested, turns)
    if len(executed) < len(requested):
        flag_failures(requested, exchange.answering_call)
    if not exchange.calls and (stated := found(exchange.heads[-1:], "output", _own_turns)):
        requested = answered_calls(Conversation(*stated).since(""))
    if executed or requested:
        exchange.origins["tools"] = " and ".join(
            name for name, calls in (("tool spans", executed), ("messages", requested)) if calls
        )
    return add_executed(requested, executed)


def _other_closing_calls(exchange: Exchange) -> list[ModelCall]:
    """An agent's last request repeats all its calls with their results."""
    closing = {call[0].parent: call for call in exchange.calls}
    return [call for call in closing.values() if call is not exchange.answering_call][-_MAX_AGENTS_READ:]


def _own_turns(value: Any) -> list[Turn] | None:
    return read_turns(unwrap_call(value), "assistant") or None
