"""Finding the request, the answer, arguments and passages in what a framework's function took or gave."""

import re
from collections.abc import Iterator
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of, is_blank
from agentlens_otel.dialects.messages import read_turns
from agentlens_otel.dialects.parts import result_value
from agentlens_otel.dialects.reply_text import streamed_text, without_thinking
from agentlens_otel.dialects.turns import Turn
from agentlens_otel.text import as_text

_REQUEST_KEYS = (
    *("question", "user_input", "user_message", "user_msg", "user_query", "user_prompt", "query"),
    *("query_str", "message", "input", "task", "prompt", "request", "new_message", "text"),
)
_ANSWER_KEYS = (
    *("final_answer", "final_output", "answer", "output", "raw", "response", "reply", "result"),
    *("generation", "last_message", "content", "text", "message"),
)
_CALL_WRAPPER_KEYS = frozenset({"args", "kwargs", "inputs", "outputs", "tags", "metadata"})
_PASSAGE_KEYS = ("page_content", "pageContent", "content", "text", "chunk", "snippet")
_PASSAGE_HOLDERS = (
    "documents",
    "document",
    "docs",
    "nodes",
    "node",
    "results",
    "matches",
    "output",
    "kwargs",
)
_BACKGROUND_KEYS = frozenset({"context", "documents", "history", "chat_history", "system", "instructions"})
_PYTHON_OBJECT = re.compile(r"\[?[A-Z]\w*\(\s*(?:\w+=|\))|<[\w.]+ object|<(?:async_)?generator")


def is_python_object(text: str) -> bool:
    return _PYTHON_OBJECT.match(text) is not None


def unwrap_call(value: Any) -> Any:
    """A function's arguments or return value, without the record of the call around them."""
    value = decode(value)
    if not isinstance(value, dict) or not value:
        return value
    if "input_str" in value:
        return value.get("inputs") or decode(value["input_str"])
    if not (value.keys() <= _CALL_WRAPPER_KEYS or {"args", "kwargs"} <= value.keys()):
        return value
    if "inputs" in value or "outputs" in value:
        return decode(first_of(value, "inputs", "outputs"))
    args, kwargs = value.get("args"), value.get("kwargs")
    if not isinstance(args, list) or not args:
        return kwargs if isinstance(kwargs, dict) and not args else value
    return value if kwargs or len(args) > 1 else args[0]


def request_in(value: Any, prompt: str) -> str | None:
    """The request among a function's arguments. `prompt`, what the model was asked, settles doubts."""
    if isinstance(value, str):
        # A lone word that the model never saw is an id, not a request.
        is_id = bool(prompt) and value.isascii() and len(value.split()) == 1 and value.strip() not in prompt
        return None if is_id or is_blank(value) or is_python_object(value) else value
    if isinstance(value, dict):
        for key in _REQUEST_KEYS:
            if key in value and (found := request_in(value[key], prompt)):
                return found
    quoted = [text for text in _texts(value) if text in prompt and (text == prompt or text.count(" ") >= 2)]
    return max(quoted, key=len, default=None)


def answer_in(value: Any, reply: str | None) -> str | None:
    """The answer in a return value. `reply`, the model's last word, settles doubts."""
    if value != reply and (streamed := streamed_text(value)) is not None:
        return None if reply else without_thinking(streamed) or None
    if isinstance(value, str):
        text = without_thinking(value)
        return None if is_blank(text) or is_python_object(text) else text
    if reply and decode(reply) == value:
        return reply
    if turns := read_turns(value, "assistant"):
        return final_text(turns)
    if isinstance(value, dict):
        for key in _ANSWER_KEYS:
            if key in value and (found := answer_in(value[key], reply)):
                return found
    return None


def holds(returned: Any, structure: Any) -> bool:
    """Whether a return value is this structure, or a state with it under one key."""
    value = unwrap_call(returned)
    return value == structure or (isinstance(value, dict) and structure in value.values())


def final_text(turns: list[Turn]) -> str | None:
    """The last turn's text, unless it is not the assistant's or only announces a tool call."""
    for turn in reversed(turns):
        if turn.text or turn.calls or turn.results:
            return turn.text if turn.role == "assistant" and not turn.calls and turn.text.strip() else None
    return None


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending.extend(each for key, each in item.items() if key not in _BACKGROUND_KEYS)
        elif isinstance(item, (list, tuple)):
            pending.extend(item)
        elif isinstance(item, str) and item.strip():
            yield item


def passages_in(value: Any) -> list[str]:
    """The texts of retrieved documents. A document that has only an id and a score gives none."""
    if isinstance(value, str):
        return [] if is_blank(value) else [value]
    if isinstance(value, (list, tuple)):
        return [passage for item in value for passage in passages_in(item)]
    if not isinstance(value, dict):
        return []
    return passages_in(first_of(value, *_PASSAGE_KEYS, *_PASSAGE_HOLDERS))


def tool_outcome(value: Any) -> tuple[Any, bool]:
    """A tool's result without the message that a framework put around it, and whether that says it failed."""
    value = decode(value)
    if isinstance(value, dict) and "output" in value and value.keys() <= {"output", "kwargs"}:
        value = decode(value["output"])
    if not isinstance(value, dict):
        return result_value(value), False
    if (turn := dig(read_turns(value, "tool"), 0)) and turn.results:
        return turn.results[0].result, bool(turn.results[0].failed)
    failed = first_of(value, "is_error", "isError")
    if isinstance(failed, bool):
        return result_value(first_of(value, "content", "blocks") or value), failed
    return result_value(value), False


def structured_text(value: Any) -> str | None:
    """A payload that holds no recognisable text, as it stands."""
    if (
        is_blank(value)
        or isinstance(value, str)
        or read_turns(value, "user")
        or streamed_text(value) is not None
    ):
        return None
    return as_text(value)
