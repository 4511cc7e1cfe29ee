"""A reply without what was recorded around it: the model's thinking, and the frames of a stream."""

import re
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning|scratchpad)"
# Only at the start, so that an answer about these tags keeps them. One never closed is all thinking.
_THINKING = re.compile(
    rf"(?:\s*+(?:<({_TAG})>.*?(?:</\1>|\Z)|\[THINK\].*?(?:\[/THINK\]|\Z)|◁think▷.*?(?:◁/think▷|\Z)))++\s*"
    # Some chat templates put the opening tag in the prompt.
    r"|(?:(?!<think>|```).)*?(?:\n</think>|</think>\n)\s*"
    r"|\s*(?:<\|start\|>assistant)?<\|channel\|>.*?(?:final<\|message\|>|\Z)",
    re.DOTALL | re.IGNORECASE,
)
# Server-sent events, the Vercel AI SDK's older data stream, and JSON lines.
_FRAME = re.compile(r'(?:data: ?|[0-9a-k]:(?=["{\[])|(?=\{))(.*)|(?:event|id|retry)?:.*|')
_FIRST_FRAME = re.compile(r'\s*(?:(?:data|event|id|retry)?:|[0-9a-k]:["{\[]|\{.*\}\r?\n\{)')
_DELTA_PATHS = (
    ("choices", 0, "delta", "content"),
    ("candidates", 0, "content", "parts", 0, "text"),
    ("delta", "text"),
    ("message", "content"),
    *((key,) for key in ("delta", "textDelta", "token", "content", "text", "response", "chunk")),
)
_NOT_A_DELTA = re.compile(r"reason|think|tool|argument|error|status|done$|end$", re.IGNORECASE)


def without_thinking(text: str) -> str:
    if "<" not in text and "[THINK]" not in text and "◁" not in text:
        return text
    thinking = _THINKING.match(text) if "</think>" in text or text.lstrip()[0] in "<[◁" else None
    return text[thinking.end() :].removesuffix("<|return|>") if thinking else text


def streamed_text(value: Any) -> str | None:
    """The text that the frames of a stream carry, which may be empty. None if these are no frames."""
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], str):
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
    text = "".join(_delta(frame[0], frame[1]) for frame in sent)
    if not sent or lines[0].startswith("{"):
        # Lines of JSON may be the answer itself, unless they say that they are pieces.
        return text if text and re.search(r'"(?:delta|token|done|chunk)"', lines[0]) else None
    return text if len(lines) > 2 or sent[0][1].startswith(("{", '"')) else None


def _delta(line: str, payload: str) -> str:
    if payload == "[DONE]" or (line[1:2] == ":" and line[0] != "0"):
        return ""
    data = decode(payload)
    if not isinstance(data, dict):
        return data if isinstance(data, str) else ""
    if _NOT_A_DELTA.search(str(first_of(data, "type", "event"))):
        return ""
    return next((text for path in _DELTA_PATHS if isinstance(text := dig(data, *path), str)), "")
