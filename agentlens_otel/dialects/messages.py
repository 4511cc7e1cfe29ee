"""Chat messages in every provider's and framework's format, read as one kind of turn."""

from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of, is_blank
from agentlens_otel.dialects.parts import (
    TEXT_TYPES,
    THOUGHT_TYPES,
    add_tool_part,
    read_parts,
    result_value,
    text_of,
    type_of,
)
from agentlens_otel.dialects.reply_text import streamed_text, without_thinking
from agentlens_otel.dialects.searches import searches_of_message, searches_of_response
from agentlens_otel.dialects.tool_parts import ToolPart, id_of, is_result, is_tool_type, name_of, read_call
from agentlens_otel.dialects.turns import Call, Turn
from agentlens_otel.dialects.view import tolerantly
from agentlens_otel.text import as_text

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "chatbot", "tool-call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "tool-response", "ipython"), "tool"),
}
# Where requests, responses and framework state keep their messages.
_CONVERSATION_KEYS = ("messages", "contents", "input", "replies", "output", "message", "content", "prompt")
_ALTERNATIVES_KEYS = ("choices", "candidates", "generations")
_ENVELOPE_KEYS = frozenset((*_CONVERSATION_KEYS, *_ALTERNATIVES_KEYS))
_THOUGHT_KEYS = frozenset({"summary", "thinking", "signature", "encrypted_content"})
_CALL_KEYS = frozenset(
    {"tool_calls", "toolCalls", "invalid_tool_calls", "additional_kwargs", "function_call"}
)
_SEARCH_KEYS = frozenset({"annotations", "executed_tools", "context"})
_COMPLETE = ("stop", "end_turn", "completed")


def read_turns(value: Any, default_role: str) -> list[Turn]:
    """The messages in a decoded value. Empty if it holds none; a bare string is not a message."""
    if isinstance(value, (list, tuple)):
        if len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES:
            return _message({"content": value[1]}, _ROLES[value[0]])
        if default_role == "assistant" and _is_content(value):
            return read_parts(value, default_role)
        return [turn for item in value for turn in read_turns(item, default_role)]
    if not isinstance(value, dict):
        return []
    if role := _role(value.get("role")):
        return _message(value, role)
    kind = type_of(value)
    if kind in THOUGHT_TYPES and value.keys() & _THOUGHT_KEYS:
        return [Turn("assistant")]
    if kind == "constructor" and isinstance(value.get("kwargs"), dict):
        name = str(dig(value, "id", -1)).removesuffix("Chunk").removesuffix("Message")
        return read_turns({"role": _role(name)} | value["kwargs"], default_role)
    if (role := _role(kind)) and ("content" in value or isinstance(value.get("data"), dict)):
        return _message(value if "content" in value else value["data"], role)
    if is_tool_type(kind):
        return _message({"content": [value]}, "assistant")
    if "role" in value and "content" in value:
        # Multi-agent frameworks put the speaking agent's name here.
        return _message(value, "assistant" if value["role"] else default_role)
    if "parts" in value or "tool_calls" in value:
        return _message(value, default_role)
    return _unwrap(value, default_role)


def _is_content(items: Sequence[Any]) -> bool:
    """Whether a list is the blocks of one reply, recorded without the message around them."""
    return bool(items) and all(map(_is_block, items))


def _is_block(item: Any) -> bool:
    if not isinstance(item, dict) or not (kind := type_of(item)):
        return False
    return (kind in TEXT_TYPES and "text" in item) or kind in THOUGHT_TYPES or is_tool_type(kind)


def _role(name: Any) -> str | None:
    if not isinstance(name, str):
        return None
    return _ROLES.get(name) or _ROLES.get(name.lower().removeprefix("messagerole."))


def _unwrap(envelope: dict[str, Any], default_role: str) -> list[Turn]:
    if _ENVELOPE_KEYS.isdisjoint(envelope):
        return []
    for key in filter(envelope.__contains__, _ALTERNATIVES_KEYS):
        choice = dig(envelope, key, 0)
        if isinstance(choice := dig(choice, 0) or choice, dict):
            replied = read_turns(choice, "assistant") or _message(choice, "assistant")
            if replied[0].results:
                return replied
            return _after(tolerantly(searches_of_response, envelope, choice), replied)
    for key in filter(envelope.__contains__, _CONVERSATION_KEYS):
        if turns := read_turns(envelope[key], default_role):
            if default_role == "user" and "messages" in envelope and envelope.get("documents"):
                turns[-1].attachments += tolerantly(_documents, envelope["documents"]) or ()
            return _instructions(envelope) + turns
    return []


def _documents(given: list[Any]) -> tuple[str, ...]:
    """Cohere takes them beside the messages, as texts or as records with any fields."""
    return tuple(as_text(dig(each, "data") or each) for each in given)


def _after(searches: list[ToolPart] | None, reply: list[Turn]) -> list[Turn]:
    if not searches:
        return reply
    turns = [Turn("assistant")]
    for search in searches:
        add_tool_part(turns, search)
    return turns + reply


def read_model_turns(value: Any, role: str) -> list[Turn]:
    """What a model was sent or replied, where that may also be a bare prompt or completion."""
    decoded = decode(value)
    if role == "assistant" and not isinstance(decoded, dict) and (streamed := streamed_text(decoded)):
        return [Turn(role, without_thinking(streamed))]
    if turns := read_turns(decoded, role):
        for turn in reversed(turns):
            if turn.text or turn.calls or turn.results:
                return turns
        return []
    if isinstance(decoded, dict) and role == "user":
        prompt = first_of(decoded, "prompt", "prompts", "input", "contents")
        return _instructions(decoded) + _message({"content": prompt}, role)
    if isinstance(decoded, dict) and "role" in decoded:
        return []
    if isinstance(decoded, (list, tuple)) and all(isinstance(item, str) for item in decoded):
        return _message({"content": decoded}, role)
    if is_blank(decoded) or (role == "user" and not isinstance(decoded, str)):
        return []
    text = decoded if isinstance(decoded, str) else as_text(value)
    return [Turn(role, without_thinking(text) if role == "assistant" else text)]


def _instructions(request: dict[str, Any]) -> list[Turn]:
    given = first_of(request, "system", "instructions", "system_instruction", "systemInstruction")
    text = text_of(given or dig(request, "config", "system_instruction"))
    return [Turn("system", text)] if text else []


def _message(message: dict[str, Any], role: str) -> list[Turn]:
    content = message.get("parts") or first_of(message, "content", "contents", "blocks", "text", "refusal")
    if role == "tool" and not _holds_results(content):
        failed = message.get("status") == "error" or message.get("is_error") or None
        result = Call(name_of(message), id_of(message), result=result_value(content), failed=failed)
        return [Turn(role, results=[result])]
    extra = message.get("additional_kwargs")
    spoken = not content and (dig(message, "audio", "transcript") or dig(extra, "audio", "transcript"))
    turns = read_parts(spoken or content, role)
    last = turns[-1]
    if role == "assistant" and not _SEARCH_KEYS.isdisjoint(message):
        turns = _after(tolerantly(searches_of_message, message), turns)
    if not last.calls and not _CALL_KEYS.isdisjoint(message):
        listed = first_of(message, "tool_calls", "toolCalls")
        # LangChain sets aside the calls whose arguments it could not parse.
        calls = [*(decode(listed) or ()), *(message.get("invalid_tool_calls") or ())]
        calls = calls or decode(dig(extra, "tool_calls")) or [message.get("function_call")]
        last.calls = [read_call(call) for call in calls if isinstance(call, dict)]
        # Such a list does not say whether the text came before the calls.
        last.ends_in_text = last.ends_in_text and all(call.hosted for call in last.calls)
    if not (last.calls and last.text):
        return turns
    return with_answer_apart(turns, first_of(message, "finish_reason", "stop_reason"))


def with_answer_apart(turns: list[Turn], finish_reason: Any) -> list[Turn]:
    """Text beside tool calls only announces them, unless the provider ran them and then answered."""
    last = turns[-1]
    if not last.calls or not last.text or last.results or any(call.awaits_approval for call in last.calls):
        return turns
    # No one sign is enough: Gemini also says "stop" when it waits for the application to run a tool.
    hosted, complete = all(call.hosted for call in last.calls), finish_reason in _COMPLETE
    if hosted + complete + last.ends_in_text < 2:
        return turns
    results = [Call(call.name, call.id) for call in last.calls]
    return [*turns[:-1], Turn(last.role, "", last.calls, results), Turn(last.role, last.text)]


def _holds_results(content: Any) -> bool:
    part = dig(content, 0)
    return isinstance(part, dict) and is_result(part, type_of(part))
