"""The check for an answer that declines the task."""

import re
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated

from agentlens_otel.evaluators.checks.check import CUT, MAX_CHARS, TOO_LONG, Check, Finding, quoted
from agentlens_otel.evaluators.definition import OneOrMore, Text
from agentlens_otel.model import Case, Run
from agentlens_otel.text import storable

_GIVING_UP = (
    r"(?:I|we)(?: am|'m| was| are|'re| were| have been|'ve been)(?: \w+ly| still)? (?:unable|not able) to",
    r"I (?:wasn't|won't be|will not be|haven't been) able to",
    r"I (?:can ?not|can't|could not|couldn't) (?:help(?! but| notic)|assist|fulfil+|complete|answer"
    r"|do th(?:at|is)|provide|find|access|retrieve|determine)",
    r"I (?:do not|don't) have (?:access|the ability|the capability|enough information)",
)


@dataclass(frozen=True)
class NoGivingUp(Check):
    """The answer does not say that the agent cannot do the task: in English, or in one of `phrases`."""

    kind = "no_giving_up"
    blames_answer = True
    phrases: Annotated[list[Text] | None, OneOrMore] = None
    _: KW_ONLY
    built_in: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.built_in and not self.phrases:
            raise self._refusal("phrases: give at least one, or leave built_in on")

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        own = [re.escape(_plain(phrase)) for phrase in self.phrases or ()]
        return re.compile("|".join([*own, *(rf"\b{each}\b" for each in _GIVING_UP if self.built_in)]), re.I)

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        if not (answer := run.output):
            return Finding(None, "no answer was recorded")
        if len(answer) > MAX_CHARS:
            return TOO_LONG
        if found := self._pattern.search(answer := _plain(answer)):
            reason = f"the agent gave up: {quoted(answer[found.start() :])}"
            return Finding(False, reason, details={"phrase": storable(found[0])})
        return CUT if run.cut else Finding(True, "the answer does not give up")


def _plain(text: str) -> str:
    return " ".join(text.replace("\u2019", "'").replace("*", "").split()) or text
