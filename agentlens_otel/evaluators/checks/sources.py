"""What an agent was given, kept apart from what it or another agent wrote."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from agentlens_otel.evaluators.checks.check import MAX_CHARS
from agentlens_otel.evaluators.checks.recording import earlier_replies, replies_inside_tools
from agentlens_otel.model import Run

_GIVING_ROLES = frozenset({"user", "human", "system", "developer", "tool", "function"})
# Google's ADK passes on another agent's words in the user's name.
_RELAYED = re.compile(r"\s*For context:.{0,3}\[[\w-]{1,64}\] (?:said|called)", re.S)
# An earlier turn's tool call is written `name(arguments) -> result`.
_ARGUMENTS = re.compile(r"\A[\w.:/-]{1,200}\(.*?\) -> ", re.S)
# Longer than a phrase that two writers would both use by chance.
_MIN_QUOTE_CHARS = 15
_DIGITS = re.compile(r"\d{2,}")


@dataclass
class Sources:
    """The texts of a run, by who wrote them."""

    # The user, the system prompt, retrieval and tools.
    given: list[str] = field(default_factory=list)
    # Those of `given` that were looked up.
    fetched: list[str] = field(default_factory=list)
    # Those of `given` that the user wrote.
    asked: list[str] = field(default_factory=list)
    # Earlier answers, and the replies of other agents.
    written: list[str] = field(default_factory=list)

    def without(self, replies: list[str], text: str) -> str:
        """The text less the models' replies that it quotes, which count as written instead."""
        for reply in replies:
            if reply in text and (len(reply) >= _MIN_QUOTE_CHARS or reply == text.strip()):
                text = text.replace(reply, " ")
                self.written.append(reply)
        return text


def sources_of(run: Run, answer: str) -> Sources | None:
    """None if there is more than a check may read. Tools' arguments are the agent's words and left out."""
    sources = Sources(fetched=list(run.context), asked=[run.input or ""])
    room = MAX_CHARS - sum(map(len, (*run.context, run.input or "", run.system or "")))
    room -= sum(len(turn.content) for turn in run.history)
    inside = replies_inside_tools(run.spans, {call.name for call in run.tools}) if run.tools else {}
    for call in run.tools:
        if call.result is not None and room >= 0:
            text = _text(call.result)
            room -= len(text)
            replies = inside.get(call.name, []) if room >= 0 else []
            sources.fetched.append(sources.without(replies, text))
    if room < 0:
        return None
    instructions = [run.system or ""]
    for turn in run.history:
        role = turn.role.lower()
        if role not in _GIVING_ROLES or _RELAYED.match(turn.content):
            sources.written.append(turn.content)
        elif role in ("tool", "function"):
            sources.fetched.append(_ARGUMENTS.sub("", turn.content))
        else:
            (sources.asked if role in ("user", "human") else instructions).append(turn.content)
    system = "\n".join(instructions)
    # In a chain of agents, a template may put one's reply into the instructions of the next.
    if (run.steps or 0) > 1 and not set(_DIGITS.findall(system)).isdisjoint(_DIGITS.findall(answer)):
        system = sources.without(earlier_replies(run.spans), system)
    sources.given = [*sources.asked, *sources.fetched, system]
    return sources


def _text(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result, default=str, ensure_ascii=False)
