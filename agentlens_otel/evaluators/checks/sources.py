"""What an agent was given, kept apart from what it or another agent wrote."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from agentlens_otel.evaluators.checks.check import MAX_CHARS
from agentlens_otel.model import Run, Step

_GIVING_ROLES = frozenset({"user", "human", "system", "developer", "tool", "function"})
# Google's ADK passes on another agent's words in the user's name.
_RELAYED = re.compile(r"\s*For context:.{0,3}\[[\w-]{1,64}\] (?:said|called)", re.S)
# An earlier turn's tool call is written `name(arguments) -> result`.
_ARGUMENTS = re.compile(r"\A[\w.:/-]{1,200}\(.*?\) -> ", re.S)
# Longer than a phrase that two writers would both use by chance.
_MIN_QUOTE_CHARS = 15
_ENCODER = json.JSONEncoder(default=str, ensure_ascii=False)
_MAX_REPLIES = 30
_MAX_TEXTS = 30
_MAX_FIRST_LOOK_CHARS = 20_000
_DIGIT = re.compile(r"\d")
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
    inside = run.steps_inside_tools() if run.tools else {}
    for number, call in enumerate(run.tools):
        if call.result is not None and room >= 0:
            text = _text(call.result)
            room -= len(text)
            replies = _replies(inside.get(number, [])) if room >= 0 else []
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
        system = sources.without(_replies(_before_the_last_call(run.timeline)), system)
    sources.given = [*sources.asked, *sources.fetched, system]
    return sources


def plain_sources(run: Run) -> Iterator[str]:
    """Short texts that are sources beyond doubt, the cheapest to read first."""
    if not run.steps_inside_tools():
        room = _MAX_FIRST_LOOK_CHARS
        for call in reversed(run.tools):
            if call.result is not None:
                if (room := room - len(text := _text(call.result))) < 0:
                    break
                yield text
    yield from _if_short([run.input or ""])
    yield from _if_short(run.context)


def _if_short(texts: Sequence[str]) -> Sequence[str]:
    return texts if sum(map(len, texts)) <= _MAX_FIRST_LOOK_CHARS else ()


def _before_the_last_call(steps: Sequence[Step]) -> list[Step]:
    last_start = max((step.start_ns or 0 for step in steps if step.kind == "model"), default=0)
    return [step for step in steps if step.end_ns is not None and step.end_ns <= last_start]


def _replies(steps: Sequence[Step]) -> list[str]:
    said = [step.output for step in steps if step.kind in ("model", "agent") and step.output]
    return list(dict.fromkeys(text for reply in said[-_MAX_REPLIES:] for text in _spellings(reply)))


def _spellings(reply: Any) -> list[str]:
    """The texts in a reply that hold a digit, each also as it would read inside JSON."""
    texts: list[str] = []
    waiting = [reply]
    while waiting and len(texts) < _MAX_TEXTS:
        value = waiting.pop()
        if isinstance(value, dict | list):
            waiting.extend(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and len(value) <= MAX_CHARS and _DIGIT.search(value):
            texts += [value.strip(), json.dumps(value.strip(), ensure_ascii=False)[1:-1]]
            if value[0] in "[{":
                with suppress(orjson.JSONDecodeError):
                    waiting.append(orjson.loads(value))
                    texts.append(_text(waiting[-1]))
    return texts


def _text(result: Any) -> str:
    return result if isinstance(result, str) else _ENCODER.encode(result)
