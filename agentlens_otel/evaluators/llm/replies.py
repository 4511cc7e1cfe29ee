"""Reading a judge's reply. Harmless spellings are accepted; nothing is clamped, rescaled or guessed."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from agentlens_otel.evaluators.llm.near_json import COLON, KEY, QUOTE, read_object
from agentlens_otel.text import one_line, storable

_THINKING = "think|thinking|thought"
_LANDMARK = re.compile(rf'\{{(?=\s*+(?:"|{KEY}))|<(/?)(?:{_THINKING})>', re.I)
# Each failed attempt to read an object costs time in proportion to the reply.
_MAX_BROKEN_OBJECTS = 200
_STEP = "step"
# Providers refuse a schema that lists too many values.
_MAX_LISTED_CHOICES = 200
_PLACEHOLDER = re.compile(r"\.\.\.|…|<.*>")


class UnreadableReplyError(ValueError):
    """The message completes "the judge's reply ..."."""


class ParsedReply(NamedTuple):
    value: Any
    reasoning: str


class Form(Protocol):
    """What a model is asked to reply with, and how that is read."""

    @property
    def key(self) -> str: ...

    @property
    def offer(self) -> str: ...

    @property
    def response_format(self) -> dict[str, Any]: ...

    def read(self, reply: str | None, finish_reason: str | None = None) -> ParsedReply: ...


@dataclass(frozen=True, slots=True)
class ReplyForm:
    """The object that a judge is asked for: `reasoning`, then `key` with one of `choices`."""

    key: str
    choices: tuple[int, ...] | tuple[str, ...]

    @property
    def offer(self) -> str:
        if isinstance(self.choices[0], int):
            return f"an integer from {self.choices[0]} to {self.choices[-1]}"
        *most, last = (json.dumps(choice, ensure_ascii=False) for choice in self.choices)
        return f"{', '.join(most)} or {last}"

    @property
    def response_format(self) -> dict[str, Any]:
        kind = "integer" if isinstance(self.choices[0], int) else "string"
        listed = {"enum": [*self.choices]} if len(self.choices) <= _MAX_LISTED_CHOICES else {}
        schema = {
            "type": "object",
            "properties": {
                "reasoning": {"type": "string"},
                self.key: {"type": kind, **listed},
            },
            "required": ["reasoning", self.key],
            "additionalProperties": False,
        }
        return {"type": "json_schema", "json_schema": {"name": "judgement", "strict": True, "schema": schema}}

    def read(self, reply: str | None, finish_reason: str | None = None) -> ParsedReply:
        if finish_reason in ("length", "max_tokens"):
            raise UnreadableReplyError("was cut off; raise max_tokens, which hidden reasoning also uses up")
        if finish_reason == "refusal":
            raise UnreadableReplyError("is a refusal to judge this run")
        if finish_reason == "content_filter":
            raise UnreadableReplyError("was withheld by the provider's content filter")
        if not reply or not reply.strip():
            raise UnreadableReplyError("is empty")
        found = split_reply(reply)
        exact = [verdict for pairs in found.objects for verdict in self._verdicts(pairs)]
        near = [verdict for pairs, _ in found.near_objects for verdict in self._verdicts(pairs)]
        if not (verdicts := near + exact):
            raise UnreadableReplyError(f'has no JSON object with "reasoning" and "{self.key}"')
        # A verdict whose JSON is broken still counts against one that it quotes.
        prose = "".join(found.prose)
        key = rf"(?:{QUOTE}{self.key}{QUOTE}|[{{,]\s*+{self.key})"
        loose = re.findall(rf"{key}\s*+{COLON}\s*+{QUOTE}?([\w.]+){QUOTE}?(?=\s*[,}}])", prose, re.I)
        values = {verdict.value for verdict in verdicts} | set(map(self._choice, loose)) - {None}
        if near:
            values |= self._mentioned(" ".join([prose, *(text for _, text in found.near_objects)]))
        if len(values) > 1:
            raise UnreadableReplyError(f'gives more than one "{self.key}"')
        if not exact and prose.count("}") > prose.count("{"):
            # What looked like the end of the object may be the end of something that the judge quoted.
            raise UnreadableReplyError("is broken JSON with no clear end")
        return verdicts[-1]

    def _mentioned(self, prose: str) -> set[int | str | None]:
        """Every value that follows the key, however it is written. None stands for one off the scale."""
        mention = rf"\b{self.key}\\?({QUOTE}?)\s*+{COLON}\s*+\\?{QUOTE}?(-?\w+(?:\.\d+)?)"
        mentions = re.findall(mention, prose, re.I)
        return {
            self._choice(value)
            for quoted, value in mentions
            if quoted or value[-1].isdigit() or self._choice(value) is not None
        }

    def _verdicts(self, pairs: list[tuple[str, Any]]) -> list[ParsedReply]:
        """A list, because an object may repeat a key."""
        reasoning = next((value for key, value in pairs if key == "reasoning"), None)
        if isinstance(reasoning, list) and all(isinstance(step, str) for step in reasoning):
            reasoning = " ".join(reasoning)
        if not isinstance(reasoning, str):
            return []
        verdicts = []
        for given in (value for key, value in pairs if key == self.key):
            if (choice := self._choice(given)) is not None:
                verdicts.append(ParsedReply(choice, storable(reasoning.strip())))
            elif not _PLACEHOLDER.fullmatch(reasoning):
                shown = one_line(json.dumps(given), 40)
                raise UnreadableReplyError(f'has "{self.key}": {shown}, which is not {self.offer}')
        return verdicts

    def _choice(self, given: Any) -> int | str | None:
        spelled = re.sub(r"(?<=\d)\.0+$", "", str(given).strip().lower())
        if self == PASS_FAIL:
            spelled = _BOOLEANS.get(spelled, spelled)
        elif self.key == _STEP and spelled in ("none", "null"):
            spelled = "0"
        spellings = (str(given).strip().lower(), spelled)
        return next((each for one in spellings for each in self.choices if str(each).lower() == one), None)


PASS_FAIL = ReplyForm("verdict", ("pass", "fail"))
WINNER = ReplyForm("winner", ("1", "2", "tie"))
_BOOLEANS: Mapping[str, str] = {"true": "pass", "false": "fail"}
# Models put bare line breaks in strings, which `strict` would refuse.
_DECODER = json.JSONDecoder(
    strict=False, object_pairs_hook=lambda pairs: [(key.strip().lower(), value) for key, value in pairs]
)


def graded(points: int) -> ReplyForm:
    return ReplyForm("score", tuple(range(1, points + 1)))


def step_number(steps: int) -> ReplyForm:
    """0 stands for "no single step"."""
    return ReplyForm(_STEP, tuple(range(steps + 1)))


class _Found(NamedTuple):
    objects: list[Any]
    # Each with its text.
    near_objects: list[tuple[Any, str]]
    prose: list[str]


def split_reply(reply: str) -> _Found:
    """The outermost objects and the text between them, leaving out what the model only thought.

    One pass from the left, so that a brace or a tag inside a JSON string is never taken for one.
    """
    found = _Found([], [], [])
    position, broken, thinking, clear = 0, 0, False, True
    while landmark := _LANDMARK.search(reply, position):
        start = landmark.start()
        if not thinking:
            found.prose.append(reply[position:start])
        position = landmark.end()
        if landmark[0] != "{":
            if landmark[1] and not thinking:
                # The opening tag was in the chat template, so all that came before was thought.
                found, clear = _Found([], [], []), True
            thinking = not landmark[1]
        elif not thinking:
            try:
                pairs, position = _DECODER.raw_decode(reply, start)
                found.objects.append(pairs)
            except (ValueError, RecursionError):
                if (broken := broken + 1) > _MAX_BROKEN_OBJECTS:
                    raise UnreadableReplyError("is mostly broken JSON") from None
                # After an object with no clear end, a further one may be only something that it quotes.
                if clear and (near := _near_object(reply, start)):
                    found.near_objects.append(near)
                    position = start + len(near[1])
                else:
                    found.prose.append("{")
                    clear = False
    found.prose.append("" if thinking else reply[position:])
    return found


def _near_object(reply: str, start: int) -> tuple[Any, str] | None:
    try:
        pairs, end = read_object(reply, start)
    except (ValueError, RecursionError):
        return None
    return pairs, reply[start:end]
