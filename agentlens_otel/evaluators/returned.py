"""Reading what a user's function returned as a result."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from numbers import Real
from typing import Any

from agentlens_otel.model import EvalResult
from agentlens_otel.model.categories import category_name
from agentlens_otel.text import as_text, storable

_VERDICT_KEYS = ("score", "passed", "reason", "details", "blamed_span_id")
# As a category, a verdict in quotes would silently leave its evaluator with no pass rate.
_VERDICT_AS_TEXT = re.compile(r"pass(ed)?|fail(ed)?|true|false|[01]?\.\d+", re.IGNORECASE)


def read_returned(returned: Any, evaluator: str, threshold: float) -> EvalResult:
    """Raises TypeError or ValueError for what is neither a verdict nor a category."""
    given: Mapping[str, Any]
    category = None
    if isinstance(returned, EvalResult):
        category = None if returned.category is None else _category(returned.category)
        if returned.score is None and returned.passed is None:
            return replace(returned, category=category)
        given = {name: getattr(returned, name) for name in _VERDICT_KEYS}
    elif isinstance(returned, Mapping):
        given = returned
        if given.get("category") is not None and given.get("score") is given.get("passed") is None:
            category = _category(given["category"])
        elif isinstance(given.get("category"), str):
            # Beside a verdict, this key has always been free to hold any detail.
            with suppress(ValueError):
                category = _category(given["category"])
    else:
        value, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
        if not isinstance(value, str):
            given = {"passed" if _is_bool(value) else "score": value, "reason": reason}
        elif _VERDICT_AS_TEXT.fullmatch(value.strip()):
            raise TypeError(
                f"returned the text {value.strip()!r}, which looks like a verdict; return a bool or a "
                'number, or {"category": ...} if it is meant as a category'
            )
        else:
            category, given = _category(value), {"reason": reason}
    score, passed = given.get("score"), given.get("passed")
    if not (category and score is None and passed is None):
        score, passed = _verdict(score, passed, threshold)
    reason = None if given.get("reason") is None else storable(as_text(given["reason"]))
    others = {key: value for key, value in given.items() if key not in _VERDICT_KEYS}
    details = _jsonable({**others, **(given.get("details") or {})})
    base = returned if isinstance(returned, EvalResult) else EvalResult(evaluator)
    blamed = _span_id(given.get("blamed_span_id")) if passed is False else None
    return replace(
        base,
        score=score,
        passed=passed,
        reason=reason,
        details=details,
        category=category,
        blamed_span_id=blamed,
    )


def _verdict(score: Any, passed: Any, threshold: float) -> tuple[float, bool]:
    if passed is not None and not _is_bool(passed):
        raise TypeError(f"`passed` must be True or False, not {type(passed).__name__}")
    score = bool(passed) if score is None and passed is not None else score
    if not isinstance(score, Real):
        raise TypeError(
            f"returned {type(score).__name__}; return a bool, a number from 0 to 1, a category as text, "
            "(any of these, reason), a mapping with score or passed, or an EvalResult"
        )
    if not 0 <= float(score) <= 1:
        raise ValueError(f"the score {score} is not between 0 and 1")
    return float(score), float(score) >= threshold if passed is None else bool(passed)


def _category(given: Any) -> str:
    name = given.value if isinstance(given, Enum) else given
    if not isinstance(name, str):
        raise TypeError(f"`category` must be text, not {type(name).__name__}")
    return category_name(name)


def _span_id(given: Any) -> str | None:
    if not isinstance(given, str | None):
        raise TypeError(f"`blamed_span_id` must be a step's span_id, not {type(given).__name__}")
    return given and storable(given)


def _is_bool(value: Any) -> bool:
    """NumPy's too, which comparisons of its numbers give."""
    return type(value).__name__ in ("bool", "bool_")


def _jsonable(details: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(details, default=str))) if details else {}
