"""The parts of a message that call a tool or give its result, whoever runs the tool."""

from typing import Any

import orjson

from agentlens_otel.dialects.decoding import CUT_MARK, decode, dig, first_of
from agentlens_otel.dialects.turns import Call

# Listed by name, since a structured answer may well have a type such as `phone_call`.
_BUILT_IN_CALLS = tuple(
    f"{tool}_call"
    for tool in ("search", "code_interpreter", "image_generation", "mcp", "computer", "shell", "apply_patch")
)
_CALL_ENDINGS = ("tool_call", "function_call", "tool_use", "mcp_approval_request", "tool_approval_request")
_RESULT_ENDINGS = ("tool_call_response", "tool_result", "tool_return", "tool_error", "_call_output")
_TOOL_ENDINGS = (*_BUILT_IN_CALLS, *_CALL_ENDINGS, *_RESULT_ENDINGS)
_CALL_KEYS = ("function_call", "functionCall", "toolUse", "tool_call", "toolRequest")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult", "tool_call_result", "toolResponse")
_ID_KEYS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id", "ref")
_NAME_KEYS = ("name", "toolName", "tool_name")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "server_tool_call", "action", "operation")
_HOSTED_TYPES = ("server_", "mcp_", "builtin_")
# The ids that OpenAI and Anthropic give to calls which they run themselves.
_HOSTED_IDS = ("ws_", "fs_", "ci_", "ig_", "mcp_", "srvtoolu_", "mcptoolu_")
_UNFINISHED = ("in_progress", "searching", "interpreting", "generating", "calling")
_GEMINI_CODE = "code_execution"

# A call, its result, or both.
ToolPart = tuple[Call | None, Call | None]


def is_tool_type(kind: str) -> bool:
    return kind.endswith(_TOOL_ENDINGS)


def is_result(part: dict[str, Any], kind: str) -> bool:
    return kind.endswith(_RESULT_ENDINGS) or bool(first_of(part, *_RESULT_KEYS))


def tool_part(part: dict[str, Any], kind: str) -> ToolPart | None:
    """None for any other part. A result is still in the blocks that carried it."""
    if result := part if kind.endswith(_RESULT_ENDINGS) else first_of(part, *_RESULT_KEYS):
        return None, _result(result, kind)
    if kind.endswith(_BUILT_IN_CALLS):
        return _built_in(part, kind.removesuffix("_call"))
    if asked := part if kind.endswith(_CALL_ENDINGS) else first_of(part, *_CALL_KEYS):
        call = read_call(asked.get("toolCall") or asked)
        call.awaits_approval = kind.endswith("approval_request")
        call.hosted = not call.awaits_approval and (call.hosted or kind.startswith(_HOSTED_TYPES))
        return call if call.name or call.awaits_approval else None, None
    if "toolCallId" in part and "state" in part:
        return _with_its_state(part)
    if code := first_of(part, "executableCode", "executable_code"):
        return Call(_GEMINI_CODE, arguments=code, hosted=True), None
    if ran := first_of(part, "codeExecutionResult", "code_execution_result"):
        failed = any(word in str(ran.get("outcome")) for word in ("FAILED", "DEADLINE"))
        return None, Call(_GEMINI_CODE, result=ran.get("output"), failed=failed or None)
    return None


def _built_in(item: dict[str, Any], tool: str) -> ToolPart:
    """An item of OpenAI's Responses API. One without a `call_id` needs no reply, and holds its own result."""
    call = read_call(item)
    call.name, call.hosted = call.name or tool, not item.get("call_id")
    if call.arguments is None:
        call.arguments = {
            key: item[key] for key in ("queries", "code", "revised_prompt") if item.get(key)
        } or None
    if not call.hosted or item.get("status") in _UNFINISHED:
        return call, None
    result = first_of(item, "error", "results", "output", "outputs")
    if result is None and item.get("result"):
        result = "[image]" if "image" in tool else item["result"]
    failed = bool(item.get("error")) or item.get("status") in ("failed", "incomplete")
    return call, Call(call.name, call.id, result=result, failed=failed or None)


def _with_its_state(part: dict[str, Any]) -> ToolPart:
    """A part of a Vercel UI message, which is named after its tool and changes as the call goes on."""
    call = read_call(part)
    call.name = call.name or str(part["type"]).removeprefix("tool-")
    call.awaits_approval = part["state"] == "approval-requested"
    if not str(part["state"]).startswith("output-"):
        return call, None
    failed = part["state"] == "output-error" or None
    return call, Call(call.name, call.id, result=first_of(part, "output", "errorText"), failed=failed)


def id_of(part: dict[str, Any]) -> str | None:
    found = first_of(part, *_ID_KEYS)
    return str(found) if found else None


def name_of(part: dict[str, Any]) -> str | None:
    found = first_of(part, *_NAME_KEYS)
    return str(found) if found and not str(found).endswith(CUT_MARK) else None


def read_call(part: dict[str, Any]) -> Call:
    part = part.get("tool_call") or part
    inner = first_of(part, "function", "custom")
    function = inner if isinstance(inner, dict) else part
    call_id = id_of(part)
    hosted = bool(first_of(part, "providerExecuted", "builtin")) or (call_id or "").startswith(_HOSTED_IDS)
    return Call(name_of(function), call_id, as_written(first_of(function, *_ARGUMENT_KEYS)), hosted=hosted)


def as_written(arguments: Any) -> Any:
    """Arguments that are not valid JSON stay text: mending them would hide the model's mistake."""
    if isinstance(arguments, str) and arguments.endswith(CUT_MARK):
        return decode(arguments)
    try:
        while isinstance(arguments, str) and arguments.lstrip()[:1] in ("{", "[", '"'):
            arguments = orjson.loads(arguments)
    except orjson.JSONDecodeError:
        pass
    return arguments


def is_malformed(arguments: Any) -> bool:
    return isinstance(arguments, str) and arguments.lstrip().startswith("{") and CUT_MARK not in arguments


def _result(part: dict[str, Any], kind: str) -> Call:
    result = first_of(part, "response", "result", "output", "content", "server_tool_call_response", "error")
    result_type = str(dig(result, "type"))
    failed = (
        part.get("status") in ("error", "failed")
        or first_of(part, "is_error", "isError", "error") is True
        or kind.endswith("_error")
        or result_type.startswith("error-")
        or result_type.endswith(("_result_error", "_tool_error"))
    )
    name = name_of(part) or dig(part, "origin", "tool_name")
    return Call(name, id_of(part), result=result, failed=failed or None)
