"""What a run's spans tell a check beyond the run's fields: which models replied, and where."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson

from agentlens_otel.evaluators.checks.check import MAX_CHARS
from agentlens_otel.model import Span

_KEYS = {
    "model": re.compile(r"(?:^|\.)model(?:[._]name|\.id)?$"),
    "reply": re.compile(
        r"output[._](?:messages|value)|[.:]output$|Outputs$|completion(?:\.\d|$)|gen_ai\.choice"
        r"|response\.(?:text|toolCalls)|llm_response"
    ),
}
_DIGIT = re.compile(r"\d")
_MAX_CALLS = 30
_MAX_DEPTH = 16
_MAX_TEXTS = 30


@lru_cache(maxsize=4096)
def _meaning(key: str) -> str | None:
    return next((meaning for meaning, pattern in _KEYS.items() if pattern.search(key)), None)


def _replies(span: Span) -> Iterator[Any]:
    for attributes in (span.attributes, *(event.attributes for event in span.events)):
        for key, value in attributes.items():
            if _meaning(key) == "reply" and value not in ("__REDACTED__", "<elided>", "{}"):
                yield value


def _calls_a_model(span: Span) -> bool:
    operation = span.attributes.get("gen_ai.operation.name")
    return operation in ("chat", "invoke_agent") or "model" in map(_meaning, span.attributes)


def records_replies(spans: Sequence[Span]) -> bool:
    """Whether the instrumentation keeps what models say. Some keep the requests alone."""
    in_events = (_meaning(event.name) == "reply" for span in spans for event in span.events)
    return any(True for span in spans for _ in _replies(span)) or any(in_events)


def replies_inside_tools(spans: Sequence[Span], names: Collection[str]) -> dict[str, list[str]]:
    """What models wrote inside each of these tools, as when one agent is another's tool."""
    by_id: dict[str | None, Span] = {span.span_id: span for span in spans}
    nested = (span for span in spans if (above := by_id.get(span.parent_id)) and above.parent_id in by_id)
    found: dict[str, list[str]] = {}
    for call in [span for span in nested if _calls_a_model(span)][-_MAX_CALLS:]:
        above = call
        for _ in range(_MAX_DEPTH):
            if above.parent_id not in by_id:
                break
            above = by_id[above.parent_id]
            stated = (str(value) for key, value in above.attributes.items() if key.endswith("name"))
            if name := next((each for each in (above.name.split(" ")[-1], *stated) if each in names), None):
                found.setdefault(name, []).extend(_texts(call))
                break
    return found


def earlier_replies(spans: Sequence[Span]) -> list[str]:
    """What models wrote before the run's last model call began."""
    calls = [span for span in spans if _calls_a_model(span)]
    last_start = max((span.start_ns for span in calls), default=0)
    earlier = [span for span in calls if span.end_ns <= last_start][-_MAX_CALLS:]
    return [text for span in earlier for text in _texts(span)]


def _texts(call: Span) -> list[str]:
    """The texts in a reply that hold a digit, each also as it would read inside JSON."""
    texts: list[str] = []
    waiting = list(_replies(call))
    while waiting and len(texts) < _MAX_TEXTS:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            waiting.extend(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and len(value) <= MAX_CHARS and _DIGIT.search(value):
            texts += [value.strip(), json.dumps(value.strip(), ensure_ascii=False)[1:-1]]
            if value[0] in "[{":
                with suppress(orjson.JSONDecodeError):
                    waiting.append(orjson.loads(value))
                    texts.append(json.dumps(waiting[-1], ensure_ascii=False))
    return list(dict.fromkeys(texts))
