"""What a model is asked about judges' failures: to name their kinds, and to sort them."""

from collections.abc import Sequence
from functools import partial
from string import Template
from typing import Any, NamedTuple

from agentlens_otel.evaluators.judges.prompting import prompt_text
from agentlens_otel.evaluators.llm.asking import Question
from agentlens_otel.evaluators.llm.list_replies import ListForm, strict_object
from agentlens_otel.model import Message, Run
from agentlens_otel.text import one_line, storable

_MOST_NEW = 8
_REASON_CHARACTERS = 500
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}


class Named(NamedTuple):
    """A problem's name and description, as a model gives them."""

    name: str
    description: str


def naming_question(known: Sequence[Named], reasons: Sequence[str], about: Sequence[Run]) -> Question:
    """Its answer is a list of `Named`."""
    form = ListForm(
        "problems",
        'a list of {"name", "description"}',
        strict_object(name=_TEXT, description=_TEXT),
        _read_named,
    )
    return Question(partial(_render, "name_problems", known, reasons), form, about)


def sorting_question(known: Sequence[Named], reasons: Sequence[str], about: Sequence[Run]) -> Question:
    """Its answer has, for each reason, the index of its problem or None."""
    form = ListForm(
        "sorted",
        f'a list of {{"reason": 1 to {len(reasons)}, "problem": 0 to {len(known)}}}, with every reason once',
        strict_object(reason=_NUMBER, problem=_NUMBER),
        partial(_read_sorted, len(reasons), len(known)),
    )
    return Question(partial(_render, "sort_failures", known, reasons), form, about)


def _render(prompt: str, known: Sequence[Named], reasons: Sequence[str], room: int) -> list[Message]:
    def numbered(texts: Sequence[str], width: int) -> str:
        # One line each, and no tags, so that no text can pass for another entry or for our own words.
        lines = (one_line(storable(text), width).replace("<", "&lt;") for text in texts)
        return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1)) or "(none)"

    template, problems = prompt_text(prompt), numbered([": ".join(each) for each in known], 400)
    width = min(_REASON_CHARACTERS, max(60, (room - len(template) - len(problems)) // len(reasons) // 2))
    text = Template(template).substitute(most=_MOST_NEW, problems=problems, reasons=numbered(reasons, width))
    return [Message("user", text)]


def _read_named(items: list[Any]) -> list[Named]:
    named = [Named(*(dict(item)[key] for key in Named._fields)) for item in items]
    if not all(isinstance(text, str) and text.strip() for each in named for text in each):
        raise ValueError
    return [Named(one_line(name, 80), one_line(description, 300)) for name, description in named[:_MOST_NEW]]


def _read_sorted(reasons: int, problems: int, items: list[Any]) -> list[int | None]:
    pairs = sorted({(int(dict(item)["reason"]), int(dict(item)["problem"])) for item in items})
    is_whole = [reason for reason, _ in pairs] == [*range(1, reasons + 1)]
    if not is_whole or not all(0 <= problem <= problems for _, problem in pairs):
        raise ValueError
    return [problem - 1 if problem else None for _, problem in pairs]
