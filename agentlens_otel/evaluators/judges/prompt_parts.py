"""A run's content as the judge sees it: in tags that it cannot close, and shortened visibly to fit."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentlens_otel.model import Message
from agentlens_otel.text import as_text, storable

INNER_TAGS = (
    *("turn", "user_message", "new_instructions", "agent_message", "message_text", "agent_answer"),
    *("tool_call", "tool_name", "tool_arguments", "tool_result", "tool_error"),
    *("retrieval", "search_query", "passage", "model_call", "model_input", "model_output", "step_error"),
    *("sub_agent", "agent_name", "agent_task", "agent_result"),
)
# Below this a text says too little, so whole entries are left out instead.
_SHORTEST_TEXT = 600
_NOTICE_BYTES = 80
_INLINE_FILE = re.compile(r"data:[\w.+/-]{1,100};base64,[\w+/=-]{64,}|(?<![\w+/])[A-Za-z0-9+/]{2000,}={0,2}")

# Our own markup, then the run's text that follows it.
Entry = Sequence[tuple[str, str]]


def _size(text: str) -> int:
    return len(text.encode())


def _fair_share(sizes: Iterable[int], room: int) -> int:
    """The largest cap on each size that keeps their sum within `room`."""
    ordered = sorted(sizes)
    for position, size in enumerate(ordered):
        if size * (len(ordered) - position) > room:
            return max(room // (len(ordered) - position), 0)
        room -= size
    return ordered[-1] if ordered else 0


def _clip(text: str, room: int) -> str:
    """Keep the start and the end."""
    data = text.encode()
    if len(data) <= max(room, _NOTICE_BYTES):
        return text
    half = max(room - _NOTICE_BYTES, 0) // 2
    start, end = data[:half].decode(errors="ignore"), data[len(data) - half :].decode(errors="ignore")
    return f"{start}\n[... {len(text) - len(start) - len(end)} characters omitted to fit ...]\n{end}"


@dataclass(frozen=True, slots=True)
class PromptPart:
    """One part of a run. An essential part is shortened only when nothing else is left to shorten."""

    entries: Sequence[Entry]
    essential: bool = False

    @property
    def size(self) -> int:
        return sum(_size(markup) + _size(text) + 1 for entry in self.entries for markup, text in entry)

    def render(self, room: int) -> str:
        entries = self._entries_within(room)
        markup = sum(_size(markup) + 1 for entry in entries for markup, _ in entry)
        cap = _fair_share((_size(text) for entry in entries for _, text in entry), room - markup)
        return "\n".join("".join(markup + _clip(text, cap) for markup, text in entry) for entry in entries)

    def _entries_within(self, room: int) -> Sequence[Entry]:
        """The first and last entries matter most, so those in the middle go."""
        count = len(self.entries)
        if count < 2:
            return self.entries
        least = [
            sum(_size(m) + 1 + min(_size(t), _SHORTEST_TEXT) for m, t in entry) for entry in self.entries
        ]
        if sum(least) <= room:
            return self.entries
        first, last, room = 0, count, room - _NOTICE_BYTES
        while least[following := last - 1 if count - last <= first else first] <= room:
            room -= least[following]
            first, last = (first + 1, last) if following == first else (first, last - 1)
        notice = [(f"[... {last - first} of {count} entries omitted to fit ...]", "")]
        return [*self.entries[:first], notice, *self.entries[last:]]


def fit(parts: Mapping[str, PromptPart], room: int) -> dict[str, str]:
    """Each part as text, in `room` bytes together."""
    sizes = {name: part.size for name, part in parts.items()}
    essential = [sizes[name] for name, part in parts.items() if part.essential]
    others = [sizes[name] for name, part in parts.items() if not part.essential]
    essential_cap = _fair_share(essential, room - sum(min(size, _NOTICE_BYTES) for size in others))
    other_cap = _fair_share(others, room - sum(min(size, essential_cap) for size in essential))
    return {name: part.render(essential_cap if part.essential else other_cap) for name, part in parts.items()}


class PartBuilder:
    """Turns a run's fields into parts in which none of the given tags can be opened or closed."""

    def __init__(self, tags: Iterable[str]) -> None:
        names = "|".join(map(re.escape, sorted({*tags, *INNER_TAGS})))
        self._tag = re.compile(rf"<(?=[\s/\u200b-\u200f]{{0,200}}(?:{names})(?![\w-]))", re.I)

    def clean(self, value: Any) -> str:
        return self._tag.sub("&lt;", _INLINE_FILE.sub(_file_notice, storable(as_text(value))))

    def text(self, value: Any, *, essential: bool = True) -> PromptPart:
        return PromptPart([] if value in (None, "") else [[("", self.clean(value))]], essential)

    def passages(self, passages: Iterable[str]) -> PromptPart:
        return PromptPart([[("<passage>", self.clean(passage)), ("</passage>", "")] for passage in passages])

    def turns(self, turns: Iterable[Message]) -> PromptPart:
        opening = '<turn role="{}">'.format
        return PromptPart(
            [
                [
                    (opening(re.sub(r"\W", "", str(turn.role))[:20]), self.clean(turn.content)),
                    ("</turn>", ""),
                ]
                for turn in turns
            ]
        )


def _file_notice(found: re.Match[str]) -> str:
    # Base64 of real data uses most of its alphabet; a long run of digits or of one letter is text.
    is_file = found[0].startswith("data:") or len(set(found[0])) > 40
    return "[inline file omitted]" if is_file else found[0]
