"""A run's history as chat messages, and back.

In a run, an earlier tool call is one turn of the role `tool`, which reads `name(arguments) -> result`.
A chat API wants two messages for it, joined by an id.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from agentlens_otel.model.run import Message
from agentlens_otel.text import as_text

_CALL_OPENING = re.compile(r"([^()\n]{1,200})\(")
_ARROW = ") -> "
_NOT_IN_A_NAME = re.compile(r"[^\w.:/-]")
_UNNAMED = "tool"


def tool_turn(name: str, arguments: Any, result: Any) -> Message:
    return Message("tool", f"{name}({as_text(arguments or '')}{_ARROW}{as_text(result)}")


def chat_messages(history: Iterable[Message]) -> list[dict[str, Any]]:
    """In OpenAI's format, which LangChain and most other libraries read too. The ids are made up."""
    messages: list[dict[str, Any]] = []
    calls = 0
    for turn in history:
        if turn.role != "tool":
            messages.append({"role": turn.role, "content": turn.content})
            continue
        calls += 1
        # Mistral takes only ids of nine letters and digits.
        call_id, (name, arguments, result) = f"call{calls:05}", _call_in(turn.content)
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        function = {"name": name, "arguments": arguments}
        messages[-1]["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
        messages.append({"role": "tool", "content": result, "tool_call_id": call_id})
    return messages


def _call_in(text: str) -> tuple[str, str, str]:
    """The name, the arguments as a JSON object, and the result."""
    opening = _CALL_OPENING.match(text)
    if opening is None or _ARROW not in text:
        return _UNNAMED, "{}", text
    name, rest = _NOT_IN_A_NAME.sub("_", opening[1]), text[opening.end() :]
    with suppress(ValueError, RecursionError):
        arguments, end = json.JSONDecoder().raw_decode(rest)
        if isinstance(arguments, dict) and rest.startswith(_ARROW, end):
            return name, rest[:end], rest[end + len(_ARROW) :]
    written, _, result = rest.partition(_ARROW)
    return name, as_text({"input": written} if written else {}), result


def history_of(messages: Iterable[Mapping[str, Any]]) -> list[Message]:
    """From messages whose `tool_calls` have `id`, `name` and `arguments`. An unanswered call is left out."""
    history: list[Message] = []
    asked: dict[str | None, Mapping[str, Any]] = {}
    for message in messages:
        calls, content = message.get("tool_calls") or (), message.get("content") or ""
        asked |= {call.get("id"): call for call in calls}
        if message["role"] == "tool" and (call := asked.pop(message.get("tool_call_id"), None)):
            arguments = call.get("arguments")
            with suppress(TypeError, ValueError, RecursionError):
                arguments = json.loads(arguments or "")
            is_unnamed = call["name"] == _UNNAMED and not arguments
            turn = (
                Message("tool", as_text(content))
                if is_unnamed
                else tool_turn(call["name"], arguments, content)
            )
            history.append(turn)
        elif content or not calls:
            history.append(Message(message["role"], as_text(content)))
    return history
