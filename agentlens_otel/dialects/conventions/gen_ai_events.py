"""The content that OpenTelemetry GenAI puts in span events and log records."""

from collections.abc import Iterator, Sequence
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of
from agentlens_otel.dialects.dialect import Derived
from agentlens_otel.dialects.messages import read_turns
from agentlens_otel.model import Event, Span

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"
_LISTED = ("events", "all_messages_events")


def detail(key: str) -> Derived:
    """An attribute that an event carries in place of its span."""

    def read(_: Span, events: Sequence[Event]) -> Any:
        values = (event.attributes.get(key) or dig(event.body, key) for event in events)
        return next(filter(None, values), None)

    return Derived(f"event attribute {key}", read, ())


def _payloads(span: Span, events: Sequence[Event]) -> Iterator[tuple[str, dict[str, Any]]]:
    for event in events:
        if event.name in _ROLES or event.name == _CHOICE:
            body = decode(event.body or event.attributes.get("gen_ai.event.content"))
            if isinstance(body, str):
                body = {"content": body}
            yield event.name, body if isinstance(body, dict) else dict(event.attributes)
    # Logfire and early Pydantic AI keep the events as JSON in one attribute.
    listed = decode(first_of(span.attributes, *_LISTED))
    for payload in listed if isinstance(listed, list) else ():
        yield payload.get("event.name") or f"gen_ai.{payload.get('role')}.message", payload


def _message(payload: dict[str, Any], role: str) -> Any:
    content = first_of(payload, "content", "message")
    decoded = decode(content)
    if isinstance(decoded, dict) and ("message" in payload or "parts" in decoded):
        return {"role": role} | decoded
    # Content blocks come as JSON; an answer that is itself JSON stays text.
    is_blocks = isinstance(dig(decoded, 0), dict) and any(
        key in decoded[0] for key in ("text", "type", "toolUse", "toolResult", "image", "reasoningContent")
    )
    return {"role": role} | payload | {"content": decoded if is_blocks else content}


def _sent(span: Span, events: Sequence[Event]) -> list[Any]:
    return [_message(payload, _ROLES[name]) for name, payload in _payloads(span, events) if name in _ROLES]


def _choice(span: Span, events: Sequence[Event]) -> list[Any]:
    choices = [payload for name, payload in _payloads(span, events) if name == _CHOICE]
    first = [payload for payload in choices if not payload.get("index")]
    return [_message(payload, "assistant") for payload in first[-1:]]


def _arguments(span: Span, events: Sequence[Event]) -> Any:
    for name, payload in _payloads(span, events):
        if name == "gen_ai.tool.message":
            return payload.get("content")
    sent = read_turns(decode(detail("gen_ai.input.messages").read(span, events)), "tool")
    return next((call.arguments for turn in sent for call in turn.calls), None)


def _result(span: Span, events: Sequence[Event]) -> Any:
    for name, payload in _payloads(span, events):
        if name == _CHOICE:
            return payload.get("message")
    replied = read_turns(decode(detail("gen_ai.output.messages").read(span, events)), "tool")
    return next((result.result for turn in replied for result in turn.results), None)


SENT = Derived("gen_ai.*.message events", _sent, _LISTED)
CHOICE = Derived("the gen_ai.choice event", _choice, _LISTED)
ARGUMENTS = Derived("the gen_ai.tool.message event", _arguments, _LISTED)
RESULT = Derived("the gen_ai.choice event", _result, _LISTED)
