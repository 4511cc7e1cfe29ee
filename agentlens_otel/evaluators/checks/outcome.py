"""Checks of how a run ended."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentlens_otel.evaluators.checks.check import MAX_CHARS, Check, Finding, blaming, failed_step, quoted
from agentlens_otel.model import Case, Run, Step, ToolCall
from agentlens_otel.text import as_text, storable

_PAUSED = Finding(None, "the run stopped on purpose, as for an approval or a handoff")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_PEOPLE = "human|person|agent|operator|rep|representative|staff|supervisor|manager|specialist|support|team"
# Matched against the words of a tool's name. A transfer of money or files names no person.
_HANDS_OVER = re.compile(
    rf"\b(?:escalat\w+|hand ?(?:off|over)|hang ?up|(?:end|transfer|forward) (?:call|chat|conversation)"
    rf"|(?:call|warm|cold|human|live) transfer|live agent"
    rf"|(?:ask|request|call|contact) (?:human|user|operator)"
    rf"|(?:transfer|forward|route|connect|switch|pass|talk|speak)(?: \w+)? (?:to|with)(?: \w+){{0,2}}"
    rf" (?:{_PEOPLE})s?(?! account| wallet))\b"
)
# How open models write a tool call, which reaches the user when the server does not recognise it.
_CALL_AS_TEXT = re.compile(r"</(function|function[_-]calls?|tool[_-]calls?|invoke)>[\s`]*\Z")
_EMPTY_ELEMENTS = re.compile(r"(?:\s*+<([\w-]{1,40})>\s*+</\1>)++\s*+")
_ENDING_CHARS = 300
_CLOSING_TAG = re.compile(r"</[\w-]+>")
_SENTENCE_END = re.compile(r"[.!?]\s+|\n")
_NEXT_STEP = re.compile(
    r"(?i)(?:(?:now|next),? I(?: will|'ll| need to)|I(?: will|'ll) now"
    r"|(?:now,? )?let me (?:now |first )?(?:check|try|search|look|fetch|get|find|call|run|retrieve))\b"
)
_WAITS_FOR_USER = re.compile(
    r"(?i)\?|:\s*\S|\b(?:(?<!for )you|your|if|once|when|know|wait|end|close|stop|transfer|hand|leave|be)\b"
)
_ERROR_TEXT = re.compile(r"\s*\w{0,40}(?:Error|ERROR|Exception):")
_ASKS = re.compile(r"(?i)[?\uff1f\u061f]|\bplease\b|\blet me know\b")


def _hands_over(call: ToolCall) -> bool:
    return not call.error and bool(_HANDS_OVER.search(_WORD_START.sub(" ", call.name[:200]).lower()))


@dataclass(frozen=True)
class HasAnswer(Check):
    """The run ended with an answer, unless it paused or handed the user over to a person."""

    kind = "has_answer"
    blames_answer = True

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        answer = run.output
        blank = not answer or answer.isspace()
        flaw = None if blank else _why_no_answer(answer or "", run)
        if not blank and not flaw:
            return Finding(True, "the run has an answer")
        if run.paused:
            return _PAUSED
        last = run.tools[-1] if run.tools else None
        if last and _hands_over(last):
            return Finding(None, storable(f"the agent handed over with {last.name}"))
        if run.incomplete or run.cut:
            return Finding(None, "part of the run was not recorded")
        if answer is None and not (run.input and (run.error or not run.replies_withheld)):
            return Finding(None, "the run's content was not recorded")
        # An application that runs the tools itself may go on in another trace.
        waiting = last and last.result is None and not last.error and not run.error and run.spans
        if waiting and (flaw or run.steps == 1 or all(call.result is None for call in run.tools)):
            return Finding(None, "the run ended by asking for a tool, and may go on in another trace")
        after = f", after a call of {last.name}" if last else ""
        return Finding(False, storable(flaw or f"the run ended without an answer{after}"))

    def _step_at_fault(self, run: Run, details: Mapping[str, Any]) -> Step | None:
        return failed_step(run) if run.error else super()._step_at_fault(run, details)


def _why_no_answer(text: str, run: Run) -> str | None:
    """A model's last words may be meant for a tool or for itself, and not for the user."""
    ending = text[-_ENDING_CHARS:]
    if (call := _CALL_AS_TEXT.search(ending)) and f"<{call[1]}" not in (run.input or ""):
        return "the answer ends with a tool call that was written as text"
    if _EMPTY_ELEMENTS.fullmatch(text, 0, MAX_CHARS):
        return f"the answer is only empty tags: {quoted(text)}"
    sentence = _SENTENCE_END.split(_CLOSING_TAG.sub("", ending).strip())[-1].replace("\u2019", "'")
    if _NEXT_STEP.match(sentence) and not _WAITS_FOR_USER.search(sentence):
        return f"the run ended by announcing a step that it did not take: {quoted(sentence)}"
    return None


@dataclass(frozen=True)
class LastToolSucceeded(Check):
    """The run's last tool call did not fail. An earlier failure is one that the agent went on from."""

    kind = "last_tool_succeeded"

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        if not (calls := run.tools):
            return Finding(True, "no tool was called")
        last = calls[-1]
        if not last.error:
            if last.error is None and last.result is None:
                return Finding(None, storable(f"whether {last.name} succeeded was not recorded"))
            if not _reads_as_error(last.result):
                return Finding(True, storable(f"the last tool call, {last.name}, reported no error"))
            # A tool may turn a request down in words, as for a wrong name. Asking the user is then right.
            if _ASKS.search((run.output or "")[-_ENDING_CHARS:]):
                return Finding(
                    None, storable(f"{last.name} turned the call down, and the agent asked the user")
                )
        if run.paused:
            return _PAUSED
        if run.incomplete:
            return Finding(None, "part of the run was not recorded")
        said = "" if last.result is None else f": {quoted(as_text(last.result))}"
        reason = storable(f"the last tool call, {last.name}, failed{said}")
        return Finding(False, reason, details=blaming(run, len(calls) - 1))


def _reads_as_error(result: Any) -> bool:
    if isinstance(result, Mapping):
        return bool(result.get("error"))
    return isinstance(result, str) and bool(_ERROR_TEXT.match(result, 0, 100))
