"""A run's tool calls, put together from tool spans and from the model's messages."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import orjson

from agentlens_otel.dialects.decoding import decode, parsed_unless_cut
from agentlens_otel.dialects.dialect import Field, Role
from agentlens_otel.dialects.messages import read_turns
from agentlens_otel.dialects.payloads import tool_outcome, unwrap_call
from agentlens_otel.dialects.repeated_tools import same_calls
from agentlens_otel.dialects.stops import Endings
from agentlens_otel.dialects.tool_parts import is_malformed
from agentlens_otel.dialects.turns import Call, Turn
from agentlens_otel.dialects.view import SpanView, found
from agentlens_otel.model import ToolCall
from agentlens_otel.text import as_text

_ANSWER_TOOL = re.compile(r"final_answer$|final_result(_|$)")
_HANDOFF = re.compile(r"transfer_(back_)?to_|handoff[ _]to[ _]", re.IGNORECASE)
_HANDOFF_ARGUMENTS = frozenset(
    {"agent_name", "agent", "reason", "message", "context", "state", "tool_call_id"}
)
_ASKS_A_PERSON = ("adk_request_confirmation", "adk_request_credential", "adk_request_input")
_READS_AS_ERROR = re.compile(r"\W*(an )?\w*(error|exception)\b", re.IGNORECASE)

UNNAMED = "(name not recorded)"

Key = Callable[[Call], Hashable]


def is_handoff(call: Call) -> bool:
    """A transfer that takes an amount or an account is a real tool."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    return bool(_HANDOFF.match(call.name or "")) and arguments.keys() <= _HANDOFF_ARGUMENTS


def leaves_the_run(call: Call) -> bool:
    """Whether a call passes the work to another agent, or to a person to approve."""
    return not call.failed and (call.awaits_approval or call.name in _ASKS_A_PERSON or is_handoff(call))


def was_held_back(call: Call) -> bool:
    """The OpenAI Agents SDK shows a wait for approval only as a tool span with arguments and no outcome."""
    if call.failed or call.result is not None or not (call.asked_in and call.ran_in):
        return False
    span = call.ran_in[0]
    outcomes = (*span.values("result", blank_too=True), *span.values("output", blank_too=True))
    return not outcomes and bool(span.get("arguments") or span.get("input"))


def submitted_answer(calls: Sequence[Call]) -> str | None:
    """The answer that some agents give as the argument of a pseudo-tool."""
    if not calls or not _ANSWER_TOOL.match(calls[-1].name or ""):
        return None
    answer = calls[-1].arguments
    if isinstance(answer, dict) and answer.keys() in ({"answer"}, {"response"}):
        (answer,) = answer.values()
    return None if answer is None else as_text(answer)


def is_real_tool(call: Call) -> bool:
    return bool(call.name) and not is_handoff(call) and not _ANSWER_TOOL.match(call.name or "")


def tool_call(call: Call) -> ToolCall:
    return ToolCall(
        call.name or UNNAMED, storable_structure(call.arguments), storable_structure(call.result), call.failed
    )


def storable_structure(value: Any) -> Any:
    """Later stages walk a structure recursively, so one deeper than orjson's 255 levels goes no further."""
    if isinstance(value, (dict, list)):
        try:
            orjson.dumps(value, default=str)
        except orjson.JSONEncodeError:
            return "[a structure too deep or malformed to show]"
    return value


def _failed(answer: Call) -> bool | None:
    """Without a flag, an ordinary result means success, and one that reads as an error leaves it open."""
    text = next(iter(answer.result), "") if isinstance(answer.result, dict) else answer.result
    return answer.failed or (None if isinstance(text, str) and _READS_AS_ERROR.match(text) else False)


def answered_calls(turns: Sequence[Turn]) -> list[Call]:
    """The calls in a conversation, each with the result that followed it."""
    calls: list[Call] = []
    results: list[Call] = []
    for turn in turns:
        calls += turn.calls
        results += turn.results
    if not (calls and results):
        return calls
    pairs, others = _match(calls, results, (_id, _name))
    answered = {id(call) for call, _ in pairs}
    anonymous = [result for result in others if not result.id and not result.name]
    pairs += zip([call for call in calls if id(call) not in answered], anonymous, strict=False)
    for call, result in pairs:
        call.result, call.failed = result.result, _failed(result)
    return calls


def add_repeated(requested: list[Call], repeated: list[Call]) -> list[Call]:
    """Complete the calls in the model's replies with those that a later request repeats."""
    if not repeated:
        return requested
    pairs, unknown = _match(requested, repeated, (_id_and_name, _name_and_arguments))
    for call, again in pairs:
        if call.result is None:
            call.result, call.failed = again.result, again.failed
        again.time_ns, again.asked_in = call.time_ns, call.asked_in
    if not unknown:
        return requested
    matched = {id(call) for call, _ in pairs}
    return repeated + [call for call in requested if id(call) not in matched]


def add_results(requested: list[Call], turns: Sequence[Turn]) -> list[Call]:
    """Some instrumentations record a request's tool results, but not the message that asked for them."""
    if any(turn.calls for turn in turns):
        return requested
    pairs, unknown = _match(requested, [result for turn in turns for result in turn.results], (_id, _name))
    for call, result in pairs:
        if call.result is None:
            call.result, call.failed = result.result, _failed(result)
    known = [call.result for call in requested] if unknown else []
    return requested + [
        Call(each.name or UNNAMED, each.id, result=each.result, failed=_failed(each))
        for each in unknown
        if each.id or each.result not in known
    ]


def add_executed(requested: list[Call], executed: list[Call]) -> list[Call]:
    """Complete the model's calls with their spans, and add the tools that ran unasked, in time order."""
    pairs, unasked = _match(requested, executed, (_id_and_name, _name_and_arguments, _id, _name))
    for call, ran in pairs:
        call.name, call.ran_in = ran.name, ran.ran_in
        # Some instrumentations record good arguments as a Python literal, which the tool's span shows up.
        is_mistake = is_malformed(call.arguments) and (ran.failed or str(ran.arguments) != call.arguments)
        if not isinstance(call.arguments, dict) and ran.arguments is not None and not is_mistake:
            call.arguments = ran.arguments
        call.result = call.result if ran.result is None else ran.result
        call.failed = bool(call.failed or ran.failed)
        call.time_ns = call.time_ns or ran.time_ns
    if not unasked:
        return requested
    latest = 0
    for call in requested:
        call.time_ns = latest = max(latest, call.time_ns)
    return sorted(requested + unasked, key=lambda call: call.time_ns)


def executed_calls(views: Iterable[SpanView], ended: Endings) -> list[Call]:
    """One call for each tool span, or for several that a client and a server wrote about the same call."""
    by_view = {view: _executed(view, ended) for view in views if view.role is Role.TOOL}
    calls = []
    for first, *others in same_calls(by_view):
        call = by_view[first]
        call.ran_in = (first, *others)
        for other in map(by_view.__getitem__, others):
            call.arguments = other.arguments if call.arguments is None else call.arguments
            call.result = other.result if call.result is None else call.result
            call.failed = call.failed or other.failed
        calls.append(call)
    return calls


def _executed(view: SpanView, ended: Endings) -> Call:
    span, views = view.span, (view,)
    arguments = found(views, "arguments", _arguments) or found(views, "input", _arguments)
    outcome = found(views, "result", tool_outcome) or found(views, "output", tool_outcome)
    result, failed = outcome[0] if outcome else (None, False)
    # An empty list or object is a placeholder elsewhere, but a search may well find nothing.
    if outcome is None and _records(view, ("result", "output"), "[]"):
        result = []
    takes_nothing = not arguments and result is not None and _records(view, ("arguments", "input"), "{}")
    complaint = ended.failures.get(view) or view.get("failed")
    if view in ended.stops:
        failed, complaint = False, None
    if result is None and complaint:
        raised = (event.attributes.get("exception.message") for event in span.events)
        result = next(filter(None, raised), complaint if isinstance(complaint, str) else None)
    call_id = view.get("call_id")
    return Call(
        str(decode(view.get("tool_name")) or span.name.removeprefix("execute_tool ")),
        str(call_id) if call_id else None,
        arguments[0] if arguments else {} if takes_nothing else None,
        result,
        failed or bool(complaint),
        span.start_ns,
    )


def _records(view: SpanView, fields: Iterable[Field], text: str) -> bool:
    return any(value == text for field in fields for value, _ in view.values(field, blank_too=True))


def flag_failures(calls: Iterable[Call], request: Iterable[SpanView]) -> None:
    """Flattened messages lose a result's error flag, which the raw request beside them keeps."""
    raw = (value for view in request for value, _ in view.values("input") if isinstance(value, str))
    turns = [turn for value in raw if "is_error" in value for turn in read_turns(decode(value), "user")]
    failed = {result.id for turn in turns for result in turn.results if result.failed and result.id}
    for call in calls:
        call.failed = call.id in failed or call.failed


def _arguments(value: Any) -> Any:
    parsed, is_cut = parsed_unless_cut(value)
    arguments = value if is_cut else unwrap_call(parsed)
    if isinstance(arguments, dict) and arguments.get("type") == "tool_call":
        return arguments.get("args")
    return arguments


def _match(
    calls: list[Call], others: list[Call], keys: Sequence[Key]
) -> tuple[list[tuple[Call, Call]], list[Call]]:
    """Pair in order by each key in turn. Also gives the others that found no partner."""
    if (
        len(calls) == len(others)
        and None not in (first := list(map(keys[0], calls)))
        and first == list(map(keys[0], others))
    ):
        return list(zip(calls, others, strict=True)), []
    pairs: list[tuple[Call, Call]] = []
    for key in keys:
        if not calls or not others:
            break
        waiting: defaultdict[Hashable, deque[Call]] = defaultdict(deque)
        for call in calls:
            waiting[key(call)].append(call)
        waiting.pop(None, None)
        pairs += [(queue.popleft(), other) for other in others if (queue := waiting.get(key(other)))]
        paired = {id(each) for pair in pairs for each in pair}
        calls = [call for call in calls if id(call) not in paired]
        others = [other for other in others if id(other) not in paired]
    return pairs, others


def _id(call: Call) -> Hashable:
    return call.id


def _name(call: Call) -> Hashable:
    return call.name


def _id_and_name(call: Call) -> Hashable:
    return (call.id, call.name) if call.id else None


def _name_and_arguments(call: Call) -> Hashable:
    try:
        return call.name, orjson.dumps(call.arguments or None, default=str, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        return None
