"""The messages of one model call, split at the user's current request."""

import re
from dataclasses import dataclass
from typing import Any

from agentlens_otel.dialects.decoding import is_cut_json
from agentlens_otel.dialects.messages import Turn
from agentlens_otel.dialects.tool_calls import answered_calls
from agentlens_otel.model import Message
from agentlens_otel.text import as_text

# What frameworks say to the model in the user's name.
_NOT_THE_USER = re.compile(r"\s*(For context:|Observation:|Call id:|Validation feedback:|<tool_response>)")
_TASK_WRAPPER = re.compile(
    r"\s*(?:New task:|Current Task:)\s*(.*?)(?:\n\nThis is the expected criteria.*)?$", re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Conversation:
    turns: list[Turn]
    origin: str = ""
    # The attribute value that the turns were read from.
    recorded: Any = None

    def request_index(self) -> int | None:
        for index in range(len(self.turns) - 1, -1, -1):
            turn = self.turns[index]
            if turn.role == "user" and turn.text and not turn.results and not _NOT_THE_USER.match(turn.text):
                return index
        return None

    def prompt(self) -> str:
        """The user's last message; empty if a limit cut the conversation off before the current one."""
        index = self.request_index()
        if index is None:
            return ""
        later = self.turns[index + 1 :]
        answered = any(turn.role == "assistant" and not turn.calls for turn in later)
        return "" if answered and is_cut_json(self.recorded) else self.turns[index].text

    def position_of(self, prompt: str) -> int | None:
        """Where the user last said this."""
        said = (i for i, turn in enumerate(self.turns) if turn.role == "user" and turn.text == prompt)
        return max(said, default=None)

    def since(self, prompt: str) -> list[Turn]:
        index = self.position_of(prompt)
        index = self.request_index() if index is None else index
        return self.turns if index is None else self.turns[index + 1 :]

    def system(self) -> str:
        return "\n\n".join(dict.fromkeys(turn.text for turn in self.turns if turn.role == "system"))

    def history(self) -> list[Message]:
        """Earlier turns, with their tool results: a follow-up answer may rest on those."""
        earlier = self.turns[: self.request_index() or 0]
        answered_calls(earlier)
        history = []
        for turn in earlier:
            if turn.text and turn.role != "system":
                history.append(Message(turn.role, turn.text))
            history += [
                Message("tool", f"{call.name}({as_text(call.arguments or '')}) -> {as_text(call.result)}")
                for call in turn.calls
            ]
        return history


def without_task_wrapper(prompt: str) -> str:
    wrapped = _TASK_WRAPPER.match(prompt)
    return wrapped[1] if wrapped else prompt
