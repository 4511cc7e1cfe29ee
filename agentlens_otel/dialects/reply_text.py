"""A reply without what was recorded around it: the model's thinking, and the frames of a stream."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning|scratchpad)"
_MARKERS = {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    '<details type="reasoning"': "</details>",
}
_MARKED = "|".join(rf"{re.escape(start)}.*?(?:{re.escape(end)}|\Z)" for start, end in _MARKERS.items())
# Only at the start, so that an answer about these tags keeps them. One never closed is all thinking.
_THINKING = re.compile(
    rf"(?:\s*+(?:<({_TAG})>.*?(?:</\1>|\Z)|{_MARKED}))++\s*"
    # Some chat templates put the opening tag in the prompt.
    r"|(?:(?!<think>|```).)*?(?:(?<=[\n.?!。])</think>|</think>\n)\s*"
    r"|\s*(?:<\|start\|>assistant)?<\|channel\|>.*?(?:final<\|message\|>|\Z)"
    # The same channels, from a server that drops special tokens.
    r"|analysis.*?assistantfinal",
    re.DOTALL | re.IGNORECASE,
)
# What a model that marks its thinking may put around its answer.
_AROUND_THE_ANSWER = re.compile(
    r"\A(?:<answer>|<\|START_RESPONSE\|>|<\|begin_of_solution\|>)"
    r"|(?:</answer>|<\|END_RESPONSE\|>|<\|end_of_solution\|>|<\|return\|>)\s*\Z"
)
# Server-sent events, the Vercel AI SDK's older data stream, and JSON lines.
_FRAME = re.compile(r'(?:data: ?|[0-9a-k]:(?=["{\[])|(?=\{))(.*)|(?:event|id|retry)?:.*|')
_FIRST_FRAME = re.compile(r'\s*(?:(?:data|event|id|retry)?:|[0-9a-k]:["{\[]|\{.*\}\r?\n\{)')
_DELTA_PATHS = (
    ("choices", 0, "delta", "content"),
    ("choices", 0, "text"),
    *((key, "text") for key in ("delta", "token")),
    *((key, "content") for key in ("delta", "message")),
    *((key,) for key in ("delta", "textDelta", "token", "content", "text", "response", "chunk", "answer")),
)
_NOT_A_DELTA = re.compile(
    r"reason|think|thought|tool|argument|error|status|metadata|ping$|done$|end$", re.IGNORECASE
)


def without_thinking(text: str) -> str:
    if "<" not in text and "[THINK]" not in text and "◁" not in text and text[:8] != "analysis":
        return text
    thinking = _THINKING.match(text) if "</think>" in text or text.lstrip()[0] in "<[◁a" else None
    return _AROUND_THE_ANSWER.sub("", text[thinking.end() :]) if thinking else text


def streamed_text(value: Any) -> str | None:
    """The text that the frames of a stream carry, which may be empty. None if these are no frames."""
    if isinstance(value, (list, tuple)) and value:
        first = value[0]
        if isinstance(first, dict):
            are_chunks = "choices" in first and dig(first, "choices", 0, "delta") is not None
            return "".join(map(_text_in, value)) if are_chunks else None
        if not all(isinstance(item, str) for item in value):
            return None
        value = "".join(value)
    if not isinstance(value, str) or not _FIRST_FRAME.match(value):
        return None
    lines = re.split(r"\r?\n", value.lstrip())
    frames = [_FRAME.fullmatch(line) for line in lines]
    # A limit may have cut the last line.
    if not all(frames[:-1]) or (not frames[-1] and len(frames) < 3):
        return None
    sent = [frame for frame in frames if frame and frame[1] is not None]
    text = "".join(_deltas(filter(None, frames)))
    if not sent or lines[0].startswith("{"):
        # Lines of JSON may be the answer itself, unless they say that they are pieces.
        return text if text and re.search(r'"(?:delta|token|done|chunk)"', lines[0]) else None
    return text if len(lines) > 2 or sent[0][1].startswith(("{", '"')) else None


def _deltas(lines: Iterable[re.Match[str]]) -> Iterator[str]:
    """An event's name holds until the blank line that ends the event."""
    is_answer = True
    for match in lines:
        line, payload = match[0], match[1]
        if not line or line.startswith("event:"):
            is_answer = not _NOT_A_DELTA.search(line.rstrip())
        elif is_answer and payload not in (None, "[DONE]") and (line[1:2] != ":" or line[0] == "0"):
            yield _text_in(decode(payload))


def _text_in(data: Any) -> str:
    if not isinstance(data, dict):
        return data if isinstance(data, str) else ""
    if _NOT_A_DELTA.search(str(first_of(data, "type", "event"))):
        return ""
    if isinstance(parts := dig(dig(data, "candidates", 0) or data, "content", "parts"), list):
        return "".join(dig(part, "text") or "" for part in parts if not dig(part, "thought"))
    return next((text for path in _DELTA_PATHS if isinstance(text := dig(data, *path), str)), "")
