"""The model calls of one run, and which of them opened and answered it."""

from collections.abc import Sequence
from typing import Any

from agentlens_otel.dialects.conversation import Conversation, conversation_of
from agentlens_otel.dialects.decoding import parsed_unless_cut
from agentlens_otel.dialects.dialect import Field, Role
from agentlens_otel.dialects.late_calls import stands_alone, without_remarks
from agentlens_otel.dialects.model_calls import ModelCall, last_call, main_calls
from agentlens_otel.dialects.once import once
from agentlens_otel.dialects.payloads import (
    answer_in,
    final_text,
    is_python_object,
    unwrap_call,
)
from agentlens_otel.dialects.stops import Endings, endings
from agentlens_otel.dialects.view import SpanView, found

_MAX_LATE_CALLS = 6
_NO_CONVERSATION = Conversation([])
# A text and where it came from.
Sourced = tuple[str, str]


class Exchange:
    """Decodes a run's messages when they are asked for, and each only once.

    Requests repeat each other, so its readers ask for as few as they can. `heads` are the run's top span
    and the sibling agents it handed over to.
    """

    def __init__(self, heads: Sequence[SpanView], views: Sequence[SpanView], calls: list[ModelCall]) -> None:
        self.heads = [head for head in heads if head.role not in (Role.MODEL, Role.TOOL)]
        self.views = views
        self.calls = calls
        self.origins: dict[str, str] = {}
        self._read: dict[tuple[int, Field], Conversation] = {}

    def read_so_far(self) -> list[Conversation]:
        return list(self._read.values())

    def messages(self, call: Sequence[SpanView], field: Field) -> Conversation:
        key = (id(call), field)
        if key not in self._read:
            self._read[key] = conversation_of(call, field)
        return self._read[key]

    @once
    def endings(self) -> Endings:
        return endings(self.views)

    @once
    def answering_call(self) -> ModelCall:
        """The call whose reply the agent returned. Only where it recorded none are the words a guide."""
        calls = main_calls(self.calls)
        if len(calls) < 2:
            return last_call(calls)
        late = calls[-_MAX_LATE_CALLS:]
        replies = [final_text(self.messages(call, "output").turns) for call in late]
        # With no earlier reply in words, the last call has nothing to remark on.
        if not any(replies[:-1]):
            return last_call(calls)
        if stated := self.stated_answer(None):
            for call, reply in zip(late[::-1], replies[::-1], strict=True):
                if reply and reply.strip() == stated[0].strip():
                    return call
        return last_call(without_remarks(calls, self.messages))

    @once
    def closing(self) -> list[SpanView]:
        return sorted(self.heads, key=lambda head: head.span.end_ns)[-1:]

    def stated_answer(self, reply: str | None, agents: Sequence[SpanView] = ()) -> Sourced | None:
        def declared(value: Any) -> str | None:
            parsed, is_cut = parsed_unless_cut(value)
            return None if reply and is_cut else answer_in(unwrap_call(parsed), reply)

        return found(agents or self.closing, "output", declared)

    @once
    def opening(self) -> Conversation:
        """What the model was sent when the current request was new."""
        sent = (self.messages(call, "input") for call in main_calls(self.calls))
        first = next((each for each in sent if each.turns), _NO_CONVERSATION)
        if any(head.role is Role.AGENT for head in self.heads) and first.prompt():
            return first
        # With no agent span, the first call may be a guardrail that quotes the request, or an earlier turn.
        last = self.messages(self.answering_call, "input")
        if last.prompt() and last.prompt() != first.prompt():
            quoted = last.prompt() in first.prompt()
            if quoted or not first.prompt() or last.position_of(first.prompt()) is not None:
                return last
            if stands_alone(self.answering_call, main_calls(self.calls), self.messages):
                return last
        return first

    @once
    def prompt(self) -> str:
        prompt = self.opening.prompt()
        return "" if is_python_object(prompt) else prompt

    @once
    def agents(self) -> list[SpanView]:
        """The heads, then the agent spans inside them."""
        heads = set(self.heads)
        inner = [view for view in self.views if view.role is Role.AGENT and not view.aside]
        return self.heads + [view for view in inner if view not in heads]
