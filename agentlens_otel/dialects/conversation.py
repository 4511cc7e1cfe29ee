"""The messages of one model call, split at the user's current request."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentlens_otel.dialects.decoding import CUT_MARK, decode, is_cut_json
from agentlens_otel.dialects.dialect import Field
from agentlens_otel.dialects.layout import Source
from agentlens_otel.dialects.messages import read_model_turns, with_answer_apart
from agentlens_otel.dialects.model_calls import finish_reason
from agentlens_otel.dialects.once import once
from agentlens_otel.dialects.tool_calls import answered_calls
from agentlens_otel.dialects.turns import Turn
from agentlens_otel.dialects.view import SpanView, tolerantly
from agentlens_otel.model import Message
from agentlens_otel.model.history import tool_turn

# What frameworks say to the model in the user's name.
_NOT_THE_USER = re.compile(
    r"\s*(For context:($|.*?\[[\w-]{1,64}\] (said|called|`))"
    r"|Observation:|Call id:|Validation feedback:|<tool_response>)",
    re.DOTALL,
)
_MESSAGE_HOLDERS = frozenset({"messages", "contents", "input", "inputs", "prompt", "args", "kwargs"})
# The SDKs keep this many attributes of a span by default, and a flattened message takes two or more.
_ATTRIBUTE_LIMIT = 128
_MANY_MESSAGES = 8
_TASK_WRAPPER = re.compile(
    r"\s*(?:New task:|Current Task:)\s*(.*?)(?:\n\nThis is the expected criteria.*)?$", re.DOTALL
)


@dataclass
class Conversation:
    """Holds the messages of one model call, and finds the user's current request among them."""

    turns: list[Turn]
    origin: str = ""
    # The attribute value that the turns were read from.
    recorded: Any = None
    # A limit on the number of attributes may have dropped the last messages.
    lost_its_end: bool = False

    @once
    def request_index(self) -> int | None:
        said = [
            i for i, turn in enumerate(self.turns) if turn.role == "user" and turn.text and not turn.results
        ]
        # No framework's note opens a conversation, though a user's first message may read like one.
        real = (i for i in reversed(said) if i == said[0] or not _NOT_THE_USER.match(self.turns[i].text))
        return next(real, None)

    def prompt(self) -> str:
        """The user's last message. Empty if a limit cut off what followed: it may be an earlier turn's."""
        index = self.request_index
        if index is None:
            return ""
        text = self.turns[index].text
        # A cut in the only message so far is most likely a cut in a long request.
        is_first = not any(turn.role == "assistant" for turn in self.turns[:index])
        return text if (is_first and text.endswith(CUT_MARK)) or not self._stops_short else ""

    @once
    def _stops_short(self) -> bool:
        """A request may also be cut after its messages, in the tool definitions."""
        if not is_cut_json(self.recorded):
            return self.lost_its_end
        kept = decode(self.recorded)
        return not isinstance(kept, dict) or next(reversed(kept), "") in _MESSAGE_HOLDERS

    def position_of(self, prompt: str) -> int | None:
        """Where the user last said this."""
        said = (i for i, turn in enumerate(self.turns) if turn.role == "user" and turn.text == prompt)
        return max(said, default=None)

    def since(self, prompt: str) -> list[Turn]:
        """The turns of the current request. A sub-agent was asked something else, and that counts instead."""
        index = self.position_of(prompt)
        if index is None and self._stops_short:
            return []
        index = self.request_index if index is None else index
        return self.turns if index is None else self.turns[index + 1 :]

    def is_continued_by(self, recorded: Any) -> bool:
        """Whether another request is this one with more messages, told without decoding it."""
        mine = self.recorded
        return isinstance(mine, str) and isinstance(recorded, str) and recorded.startswith(mine[:-1])

    def size(self) -> int:
        """About how many characters were decoded."""
        return len(self.recorded if isinstance(self.recorded, str) else str(self.recorded))

    def system(self) -> str:
        return "\n\n".join(dict.fromkeys(turn.text for turn in self.turns if turn.role == "system"))

    def history(self) -> list[Message]:
        """Earlier turns, with their tool results: a follow-up answer may rest on those."""
        earlier = self.turns[: self.request_index or 0] if self.prompt() else self.turns
        answered_calls(earlier)
        history = []
        for turn in earlier:
            if turn.text and turn.role != "system":
                history.append(Message(turn.role, turn.text))
            history += [
                tool_turn(call.name, call.arguments, call.result)
                for call in turn.calls
                if call.name and call.result is not None
            ]
        return history


def conversation_of(call: Sequence[SpanView], field: Field) -> Conversation:
    for view in call:
        for source in view.sources(field):
            if (first := _recorded(view, source, field)) is None:
                continue
            span, last = view.span, first.turns[-1]
            if field == "output" and last.calls and last.text:
                first.turns = with_answer_apart(first.turns, finish_reason(call))
            elif field == "input" and (span.dropped_attributes or len(span.attributes) == _ATTRIBUTE_LIMIT):
                others = (_recorded(view, each, field) for each in view.sources(field) if each is not source)
                return _most_complete(view, first, filter(None, others))
            return first
    return Conversation([])


def _recorded(view: SpanView, source: Source, field: Field) -> Conversation | None:
    if (value := view.read(source)) is None:
        return None
    turns = tolerantly(read_model_turns, value, "user" if field == "input" else "assistant")
    return Conversation(turns, view.origin(source[0]), value) if turns else None


def _most_complete(view: SpanView, first: Conversation, others: Iterable[Conversation]) -> Conversation:
    """Messages flattened to an attribute each are the ones that a limit on the count drops."""
    if isinstance(first.recorded, str):
        return first
    whole = next((each for each in others if len(each.turns) >= len(first.turns)), None)
    if whole is not None:
        return whole
    # The flattened reply is written after the request. Where it is missing, so may the request's end be.
    has_reply = any(not isinstance(value, str) for value, _ in view.values("output"))
    is_doubtful = view.span.dropped_attributes > 0 and len(first.turns) >= _MANY_MESSAGES and not has_reply
    return replace(first, lost_its_end=is_doubtful)


def without_task_wrapper(prompt: str) -> str:
    wrapped = _TASK_WRAPPER.match(prompt)
    return wrapped[1] if wrapped else prompt
