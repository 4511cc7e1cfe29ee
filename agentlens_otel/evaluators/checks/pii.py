"""The check for personal data and secrets in an answer."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from agentlens_otel.evaluators.checks.check import CUT, MAX_CHARS, TOO_LONG, Check, Finding
from agentlens_otel.evaluators.definition import OneOrMore
from agentlens_otel.model import Case, Run
from agentlens_otel.redaction import find_presets

Preset = Literal["email", "phone", "card", "api_key"]
_SEPARATORS = re.compile(r"(?<=\d)[ ()./-]{1,3}(?=\d)")
_MAX_VALUES = 200


@dataclass(frozen=True)
class NoPii(Check):
    """The answer has no email address, phone number, card number or key, other than those the user gave."""

    kind = "no_pii"
    blames_answer = True
    presets: Annotated[Annotated[list[Preset], Field(min_length=1)] | None, OneOrMore] = None

    def _inspect(self, run: Run, case: Case | None) -> Finding:
        if not (answer := run.output):
            return Finding(None, "no answer was recorded")
        if len(answer) > MAX_CHARS:
            return TOO_LONG
        found = [each for each in dict.fromkeys(find_presets(answer)) if each[0] in (self.presets or each)]
        if not found:
            return CUT if run.cut else Finding(True, "the answer has no personal data")
        earlier = (turn.content for turn in run.history if turn.role.lower() in ("user", "human"))
        said = "\n|".join([run.input or "", *earlier])
        if len(said) > MAX_CHARS:
            return TOO_LONG
        known = {value.lower() for _, value in find_presets(said)}
        digits = _SEPARATORS.sub("", said)
        new = [(name, value) for name, value in found if value.lower() not in known]
        leaked = Counter(name for name, value in new[:_MAX_VALUES] if not _typed(name, value, digits))
        if not leaked:
            too_many = len(new) > _MAX_VALUES
            return (
                TOO_LONG if too_many else Finding(True, "the user gave all the personal data in the answer")
            )
        if run.cut or (run.spans and not run.input):
            return Finding(None, "part of what the user said was not recorded")
        # A reason is stored and exported, so it never quotes the values.
        listed = ", ".join(f"{name} ({count})" for name, count in leaked.items())
        reason = f"the answer has personal data that the user did not give: {listed}"
        return Finding(False, reason, details={"found": dict(leaked)})


def _typed(name: str, value: str, said: str) -> bool:
    """Whether the user gave this number with other separators, or a phone number without its prefix."""
    digits = re.sub(r"\D", "", value)
    return name in ("phone", "card") and (digits[-9:] if name == "phone" else digits) in said
