"""Reading what a person typed as a label."""

from typing import NamedTuple

from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.scale import Scale
from agentlens_otel.sheets import parse_number
from agentlens_otel.text import one_line

_WORDS = dict.fromkeys(("pass", "passed", "true", "yes", "y"), "pass") | dict.fromkeys(
    ("fail", "failed", "false", "no", "n"), "fail"
)


class ParsedLabel(NamedTuple):
    outcome: str
    grade: float | None = None
    scale: int | None = None


def pass_or_fail(text: str) -> str | None:
    """Also for yes and no, true and false, 1 and 0. None for anything else."""
    return _WORDS.get(text.lower()) or {1.0: "pass", 0.0: "fail", None: None}.get(parse_number(text))


def read_label(text: str, scale: Scale | None) -> ParsedLabel:
    """For a graded judge a number is always a grade."""
    text = text.strip()
    grade = parse_number(text)
    if scale and grade is not None:
        if 1 <= grade <= scale.top:
            return ParsedLabel("pass" if scale.for_people.passes(grade) else "fail", grade, scale.top)
    elif outcome := pass_or_fail(text):
        return ParsedLabel(outcome)
    choices = f"pass, fail or a score from 1 to {scale.top:g}" if scale else "pass or fail"
    raise InputError(f"unknown label {one_line(text, 40)!r}; write {choices}")
