"""Reading what a person typed as a label."""

import re
from typing import NamedTuple

from agentlens_otel.errors import InputError
from agentlens_otel.model import EvalResult
from agentlens_otel.sheets import parse_number
from agentlens_otel.text import one_line
from agentlens_otel.trust.intervals import EPSILON

USUAL_PASS_SHARE = 0.8
_PASS_MARK = re.compile(r"judge score \S+ \((?:>=|<) (\d+(?:\.\d+)?)\)")
_WORDS = dict.fromkeys(("pass", "passed", "true", "yes", "y"), "pass") | dict.fromkeys(
    ("fail", "failed", "false", "no", "n"), "fail"
)


class Scale(NamedTuple):
    """A graded judge's scale, which starts at 1."""

    top: int
    lowest_pass: float


class Said(NamedTuple):
    outcome: str
    grade: float | None = None
    scale: int | None = None


def scale_of(result: EvalResult) -> Scale | None:
    """Read from the result, as a stored version's definition may be gone from the configuration."""
    if "scale" not in result.details:
        return None
    top, stated = result.details["scale"][1], _PASS_MARK.search(result.reason or "")
    return Scale(top, float(stated[1]) if stated else USUAL_PASS_SHARE * top)


def pass_or_fail(text: str) -> str | None:
    """Also for yes and no, true and false, 1 and 0. None for anything else."""
    return _WORDS.get(text.lower()) or {1.0: "pass", 0.0: "fail", None: None}.get(parse_number(text))


def read_label(text: str, scale: Scale | None) -> Said:
    """For a graded judge a number is always a grade."""
    text = text.strip()
    grade = parse_number(text)
    if scale and grade is not None:
        if 1 <= grade <= scale.top:
            return Said("pass" if grade >= scale.lowest_pass - EPSILON else "fail", grade, scale.top)
    elif outcome := pass_or_fail(text):
        return Said(outcome)
    choices = f"pass, fail or a score from 1 to {scale.top:g}" if scale else "pass or fail"
    raise InputError(f"unknown label {one_line(text, 40)!r}; write {choices}")
