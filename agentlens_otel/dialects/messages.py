"""Chat messages in every provider's and framework's format, read as one kind of turn."""

from dataclasses import dataclass, field
from typing import Any

from agentlens_otel.dialects.decoding import CUT_MARK, decode, dig, first_of, is_blank, media_placeholder
from agentlens_otel.text import as_text

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "chatbot", "tool-call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "tool-response", "ipython"), "tool"),
}
_CALL_TYPES = frozenset({"tool_call", "tool_use", "function_call", "server_tool_call", "server_tool_use"})
_CALL_KEYS = ("function_call", "functionCall", "toolUse", "tool_call", "toolRequest")
_RESULT_TYPES = frozenset(
    {"tool_call_response", "tool_result", "tool_return", "function_call_output", "server_tool_call_response"}
)
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult", "tool_call_result", "toolResponse")
_THOUGHT_TYPES = frozenset({"reasoning", "thinking", "redacted_thinking"})
_MEDIA_WORDS = ("image", "audio", "video", "file", "blob", "uri", "document", "binary", "inline", "media")
_ID_KEYS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id", "ref")
_NAME_KEYS = ("name", "toolName", "tool_name")
# Where requests, responses and framework state keep their messages.
_CONVERSATION_KEYS = ("messages", "contents", "input", "replies", "output", "message", "content", "prompt")
_ALTERNATIVES_KEYS = ("choices", "candidates", "generations")


@dataclass(slots=True)
class Call:
    """A tool call, its result, or both."""

    name: str | None
    id: str | None = None
    arguments: Any = None
    result: Any = None
    failed: bool | None = None
    time_ns: int = 0
    awaits_approval: bool = False


@dataclass(slots=True)
class Turn:
    role: str
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    results: list[Call] = field(default_factory=list)


def read_turns(value: Any, default_role: str) -> list[Turn]:
    """The messages in a decoded value. Empty if it holds none; a bare string is not a message."""
    if isinstance(value, list | tuple):
        if len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES:
            return _message({"content": value[1]}, _ROLES[value[0]])
        return [turn for item in value for turn in read_turns(item, default_role)]
    if not isinstance(value, dict):
        return []
    if role := _role(value.get("role")):
        return _message(value, role)
    kind = _type_of(value)
    if kind == "constructor" and isinstance(value.get("kwargs"), dict):
        name = str(dig(value, "id", -1)).removesuffix("Chunk").removesuffix("Message")
        return read_turns({"role": _role(name)} | value["kwargs"], default_role)
    if (role := _role(kind)) and ("content" in value or isinstance(value.get("data"), dict)):
        return _message(value if "content" in value else value["data"], role)
    if kind in _CALL_TYPES or kind in _RESULT_TYPES:
        return _message({"content": [value]}, "assistant")
    if "role" in value and "content" in value:
        # Multi-agent frameworks put the speaking agent's name here.
        return _message(value, "assistant" if value["role"] else default_role)
    if "parts" in value or "tool_calls" in value:
        return _message(value, default_role)
    return _unwrap(value, default_role)


def text_of(content: Any) -> str:
    """The text of a message's content, which may be a list of parts."""
    if isinstance(content, dict) and "parts" in content:
        content = content["parts"]
    return "\n".join(turn.text for turn in _message({"content": content}, "user") if turn.text)


def result_value(result: Any) -> Any:
    """A tool's result without the text blocks or typed wrapper that carried it."""
    result = decode(result)
    if isinstance(result, dict) and result.keys() == {"type", "value"}:
        return decode(result["value"])
    if isinstance(result, list | tuple) and result and all(map(_is_block, result)):
        return decode(text_of(result))
    return result


def _is_block(item: Any) -> bool:
    return isinstance(item, dict) and (
        item.keys() in ({"text"}, {"json"}) or _type_of(item) in ("text", "image")
    )


def _role(name: Any) -> str | None:
    return _ROLES.get(name.lower().removeprefix("messagerole.")) if isinstance(name, str) else None


def _type_of(part: dict[str, Any]) -> str:
    kind = part.get("type") or part.get("part_kind") or part.get("block_type")
    return kind.replace("-", "_") if isinstance(kind, str) and not kind.endswith(CUT_MARK) else ""


def _unwrap(envelope: dict[str, Any], default_role: str) -> list[Turn]:
    for key in _ALTERNATIVES_KEYS:
        choice = dig(envelope, key, 0)
        if isinstance(choice := dig(choice, 0) or choice, dict):
            return read_turns(choice, "assistant") or _message(choice, "assistant")
    for key in _CONVERSATION_KEYS:
        if turns := read_turns(envelope.get(key), default_role):
            return _instructions(envelope) + turns
    return []


def read_model_turns(value: Any, role: str) -> list[Turn]:
    """What a model was sent or replied, where that may also be a bare prompt or completion."""
    decoded = decode(value)
    if turns := read_turns(decoded, role):
        return turns if any(turn.text or turn.calls or turn.results for turn in turns) else []
    if isinstance(decoded, dict) and role == "user":
        prompt = first_of(decoded, "prompt", "prompts", "input", "contents")
        return _instructions(decoded) + _message({"content": prompt}, role)
    if isinstance(decoded, dict) and "role" in decoded:
        return []
    if isinstance(decoded, list | tuple) and all(isinstance(item, str) for item in decoded):
        return _message({"content": decoded}, role)
    if is_blank(decoded) or (role == "user" and not isinstance(decoded, str)):
        return []
    return [Turn(role, decoded if isinstance(decoded, str) else as_text(value))]


def _instructions(request: dict[str, Any]) -> list[Turn]:
    given = first_of(request, "system", "instructions", "system_instruction", "systemInstruction")
    text = text_of(given or dig(request, "config", "system_instruction"))
    return [Turn("system", text)] if text else []


def _message(message: dict[str, Any], role: str) -> list[Turn]:
    content = message.get("parts") or first_of(message, "content", "contents", "blocks", "text", "refusal")
    if role == "tool" and not _holds_results(content):
        failed = message.get("status") == "error" or message.get("is_error") or None
        result = Call(_name(message), _id(message), result=result_value(content), failed=failed)
        return [Turn(role, results=[result])]
    turns = [Turn(role)]
    for part in content if isinstance(content, list | tuple) else (content,):
        _add_part(turns, part)
    if not turns[-1].calls:
        listed = first_of(message, "tool_calls", "toolCalls") or dig(
            message, "additional_kwargs", "tool_calls"
        )
        calls = decode(listed) or [message.get("function_call")]
        turns[-1].calls = [_call(call) for call in calls if isinstance(call, dict)]
    return turns


def _holds_results(content: Any) -> bool:
    part = dig(content, 0)
    return isinstance(part, dict) and (_type_of(part) in _RESULT_TYPES or bool(first_of(part, *_RESULT_KEYS)))


def _add_part(turns: list[Turn], part: Any) -> None:
    if isinstance(part, dict):
        part = part | (part.get("message_content") or {})
        kind = _type_of(part)
        if kind in _THOUGHT_TYPES or part.get("thought") is True:
            return
        if kind != "text":
            if result := part if kind in _RESULT_TYPES else first_of(part, *_RESULT_KEYS):
                turns[-1].results.append(_result(result))
                return
            if call := part if kind in _CALL_TYPES else first_of(part, *_CALL_KEYS):
                if (named := _call(call)).name:
                    _open_turn(turns).calls.append(named)
                return
        part = _part_text(part, kind)
    if part is not None and not (isinstance(part, str) and part in ("", "__REDACTED__", "<elided>")):
        turn = _open_turn(turns)
        turn.text = f"{turn.text}\n{as_text(part)}" if turn.text else as_text(part)


def _open_turn(turns: list[Turn]) -> Turn:
    """One message may hold a whole loop of calls, results and the answer: results end a turn."""
    if turns[-1].results and turns[-1].role == "assistant":
        turns.append(Turn("assistant"))
    return turns[-1]


def _part_text(part: dict[str, Any], kind: str) -> Any:
    if kind == "text":
        text = first_of(part, "content", "text")
        return text.get("value") if isinstance(text, dict) else text
    if isinstance(text := first_of(part, "text", "refusal"), str):
        return text
    name = kind or next((key for key, value in part.items() if isinstance(value, dict)), "")
    if any(word in name.lower() for word in _MEDIA_WORDS):
        described = part[name] if isinstance(part.get(name), dict) else part
        medium = first_of(described, "modality", "mime_type", "mimeType", "mediaType", "media_type")
        return media_placeholder(f"{name} {medium}")
    if kind or part.keys() <= {"type", "json", "content"}:
        return first_of(part, "content", "json")
    return None if any(key.startswith(("reasoning", "cachePoint")) for key in part) else part or None


def _id(part: dict[str, Any]) -> str | None:
    found = first_of(part, *_ID_KEYS)
    return str(found) if found else None


def _name(part: dict[str, Any]) -> str | None:
    found = first_of(part, *_NAME_KEYS)
    return str(found) if found and not str(found).endswith(CUT_MARK) else None


def _call(part: dict[str, Any]) -> Call:
    part = part.get("tool_call") or part
    function = part["function"] if isinstance(part.get("function"), dict) else part
    arguments = first_of(function, "arguments", "args", "input", "parameters")
    return Call(_name(function), _id(part), decode(arguments))


def _result(part: dict[str, Any]) -> Call:
    result = first_of(part, "response", "result", "output", "content")
    flag = first_of(part, "is_error", "isError", "error")
    failed = part.get("status") == "error" or str(dig(result, "type")).startswith("error-") or flag is True
    name = _name(part) or dig(part, "origin", "tool_name")
    return Call(name, _id(part), result=result_value(result), failed=failed or None)
