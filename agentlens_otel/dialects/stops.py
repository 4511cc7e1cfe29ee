"""Telling a failure from a stop on purpose, which frameworks raise, and so record, as an exception."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentlens_otel.dialects.decoding import decode, dig, first_of
from agentlens_otel.dialects.dialect import Role
from agentlens_otel.dialects.view import SpanView, tolerantly
from agentlens_otel.model import Span

_MODULE = r"(?:<class ')?(?:\w+\.)*"
_ON_PURPOSE = re.compile(
    _MODULE + r"(?:Graph(?:Interrupt|BubbleUp|Drained)|NodeInterrupt|ParentCommand|ApprovalRequired"
    r"|CallDeferred|InterruptException|(?:Tool|Genkit)Interrupt(?:Error)?|HumanFeedbackPending"
    r"|WaitingForEvent|StopResponse|GeneratorExit|ClientDisconnect(?:ed)?|ResponseAborted"
    r"|WorkflowCancelledByUser|RunCancelledException|WorkflowDone|StopAgentRun|BreakpointException"
    r"|WebSocketDisconnect|ConnectionClosedOK|ClientAbortException"
    # Frameworks and applications alike name an exception after what the run waits for.
    r"|\w*(?:Approval|Confirmation|Elicitation|(?:User|Human)Input)(?:Required|Needed|Pending)\w*)\b"
    # LangGraph's exceptions as text, without their class.
    r"|[(\[]Interrupt\(value=|Command\((?:graph|update|goto)="
)
# A client that leaves causes these, and so does a timeout.
_CANCELLED = re.compile(
    _MODULE + r"(?:CancelledError|(?:APIUser)?AbortError|(?:Operation|Task)CanceledException"
    r"|CancellationException)\b(?!.*(?i:time(?:d )?out))"
    r"|(?:This operation|Request) was aborted\.?$|context canceled$"
)
_PAUSING_REASONS = ("interrupt", "interrupted", "suspended", "pause_turn", "aborted", "input-required")
_MAX_ANCESTORS = 64


@dataclass(frozen=True, slots=True)
class Endings:
    """The spans of a run that did not end normally."""

    failures: dict[SpanView, str]
    stops: list[SpanView]


def endings(views: Sequence[SpanView]) -> Endings:
    failures = {view: error for view in views if (error := _recorded_error(view))}
    stops = [view for view, error in failures.items() if _on_purpose(view, error, views)]
    for view in stops:
        del failures[view]
    return Endings(failures, stops)


def is_last_work(view: SpanView, views: Sequence[SpanView]) -> bool:
    """Whether no model was called after this span."""
    end = view.span.end_ns
    return not any(
        each.role is Role.MODEL and each is not view and each.span.start_ns >= end for each in reversed(views)
    )


def is_pause(returned: Any) -> bool:
    """Whether a return value says that the agent waits to be resumed."""
    value = decode(returned)
    if not isinstance(value, dict):
        return isinstance(value, str) and value.startswith("DeferredToolRequests(")
    return (
        bool(value.get("__interrupt__") or dig(value, "outputs", "__interrupt__"))
        or ({"calls", "approvals"} <= value.keys() and bool(value["calls"] or value["approvals"]))
        or says_paused(first_of(value, "finishReason", "finish_reason", "stop_reason"))
    )


def says_paused(finish_reason: Any) -> bool:
    return finish_reason in _PAUSING_REASONS


def _recorded_error(view: SpanView) -> str | None:
    span = view.span
    if span.error or view.role is None:
        return span.error
    for failure in view.layout.failures:
        if error := tolerantly(failure, span):
            return str(error)
    return None


def _on_purpose(view: SpanView, error: str, views: Sequence[SpanView]) -> bool:
    if _raised(view.span, error, _ON_PURPOSE):
        return True
    if not _raised(view.span, error, _CANCELLED):
        return False
    # After a timeout the run goes on, or a span above fails with another error.
    above = view.parent
    for _ in range(_MAX_ANCESTORS):
        if above is None:
            break
        if (outer := above.span.error) and not _raised(above.span, outer, _CANCELLED, _ON_PURPOSE):
            return False
        above = above.parent
    return is_last_work(view, views)


def _raised(span: Span, error: str, *kinds: re.Pattern[str]) -> bool:
    last = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    classes = (last.get("exception.type"), span.attributes.get("error.type"))
    texts = [error[:300], *(f"{name}: {error[:300]}" for name in classes if name)]
    return any(kind.match(text) for kind in kinds for text in texts)
