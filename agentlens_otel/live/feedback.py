"""End users' feedback: reading what a backend posts, and judging the runs that users complain of."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agentlens_otel.assembly.spooled import TOMBSTONE_SECONDS
from agentlens_otel.errors import InputError
from agentlens_otel.model import Run
from agentlens_otel.redaction import Redactor
from agentlens_otel.store.feedback import Feedback, Feedbacks, Thumb
from agentlens_otel.text import storable

COMMENT_CHARACTERS = 10_000
_COMMENT_KEYS = ("comment", "comments", "text", "message")
_THUMB_KEYS = ("thumb", "thumbs", "vote", "rating", "value", "score", "feedback", "thumbsup", "thumbup")
_MAY_BE_STARS = ("rating", "score", "value", "feedback")
_THUMBS: dict[Thumb, set[str]] = {
    "up": {"up", "thumbsup", "thumbup", "👍", "positive", "good", "like", "true", "1", "+1"},
    "down": {"down", "thumbsdown", "thumbdown", "👎", "negative", "bad", "dislike", "false", "0", "-1"},
}
# How long the run that holds a named span gets to turn up, before the trace's other runs are taken for it.
_NAMED_RUN_SECONDS = 120
_RUNS_A_COMPLAINT = 20


def read_feedback(body: bytes, redactor: Redactor, now: float) -> Feedback:
    try:
        # Not orjson, which refuses the half of an emoji that JavaScript leaves when it shortens a comment.
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise InputError('send a JSON object such as {"trace_id": "...", "thumb": "down", "comment": "..."}')
    given = {_squeezed(key): value for key, value in document.items() if value not in (None, "")}
    comment = next((given[key] for key in _COMMENT_KEYS if key in given), "")
    if not isinstance(comment, str) or len(comment) > COMMENT_CHARACTERS:
        raise InputError(f"comment must be text of at most {COMMENT_CHARACTERS:,} characters")
    trace_id = _hex_id("trace_id", given.get("traceid"), 32)
    if not int(trace_id, 16):
        raise InputError("trace_id is all zeros: it was read where no span was active")
    return Feedback(
        trace_id,
        _hex_id("span_id", given["spanid"], 16) if "spanid" in given else "",
        _thumb(given),
        redactor.run(Run(input=storable(comment.strip()))).input or None,
        now,
    )


def _squeezed(text: str) -> str:
    """Makes `traceId`, `trace-id` and `Trace ID` one spelling. A leading minus stays."""
    return re.sub(r"[_\s]|(?<=\w)-", "", text.lower())


def _hex_id(name: str, given: Any, digits: int) -> str:
    text = _squeezed(given).removeprefix("0x") if isinstance(given, str) else ""
    if not re.fullmatch(f"[0-9a-f]{{{digits}}}", text):
        raise InputError(f"{name} must be a string of {digits} hex digits")
    return text


def _thumb(given: Mapping[str, Any]) -> Thumb:
    if given.get("thumbsdown") is True:
        return "down"
    key = next((key for key in _THUMB_KEYS if key in given), "")
    value = given.get(key)
    spelling = _squeezed(str(value)).removesuffix(".0") if isinstance(value, str | int | float) else ""
    if key in _MAY_BE_STARS and spelling == "1":
        raise InputError(f'a {key} of 1 may be one star or a thumbs-up; send thumb "up" or "down"')
    for thumb, spellings in _THUMBS.items():
        if spelling in spellings:
            return thumb
    raise InputError('thumb must be "up" or "down"')


class Complaints:
    """A thumbs-down may come before its run is complete, or to another replica, so it waits in the store."""

    def __init__(
        self,
        feedback: Feedbacks,
        handled_runs: Callable[[str], Sequence[Run]],
        keep: Callable[[Run, float], None],
        keep_conversation: Callable[[str, float], bool],
        clock: Callable[[], float],
    ) -> None:
        self._feedback = feedback
        self._handled_runs = handled_runs
        self._keep = keep
        self._keep_conversation = keep_conversation
        self._clock = clock

    def step(self) -> None:
        now = self._clock()
        for complaint in self._feedback.waiting(now - TOMBSTONE_SECONDS):
            runs = self._meant(complaint, now)
            for run in runs:
                self._keep(run, now)
            # An open conversation has its turns for longer than assembly does.
            is_a_turn = self._keep_conversation(complaint.trace_id, now)
            if runs or (is_a_turn and now - complaint.at >= _NAMED_RUN_SECONDS):
                self._feedback.settle(complaint)

    def _meant(self, complaint: Feedback, now: float) -> Sequence[Run]:
        runs = self._handled_runs(complaint.trace_id)
        named = [run for run in runs if any(span.span_id == complaint.span_id for span in run.spans)]
        if named or (complaint.span_id and now - complaint.at < _NAMED_RUN_SECONDS):
            return named
        return sorted(runs, key=lambda run: run.start_ns or 0)[-_RUNS_A_COMPLAINT:]
