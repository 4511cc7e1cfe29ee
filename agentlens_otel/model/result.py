"""What an evaluator says of a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

Outcome = Literal["pass", "fail", "error", "skipped"]
OUTCOMES: tuple[Outcome, ...] = ("pass", "fail", "error", "skipped")


@dataclass(frozen=True, slots=True)
class EvalResult:
    """One evaluator's verdict on one run. `score` and `passed` are None unless it passed or failed.

    Keys of `details` that the pipeline reads: `cached`, `raw_reply`, `error` (`type`, `message`),
    `criteria` (name to `score`, `passed`, `reason`), `calls`, `input_tokens`, `output_tokens`.
    """

    evaluator: str
    score: float | None = None
    passed: bool | None = None
    reason: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    version: str = ""
    # The model that really answered.
    model: str | None = None
    # The chance this run had of getting this result stored. None puts it outside every rate.
    probability: float | None = 1.0
    cost_usd: float | None = None
    trace_id: str | None = None
    span_id: str | None = None
    case_id: str | None = None
    # What the judge was sent.
    prompt: str | None = field(default=None, repr=False, compare=False)

    @property
    def outcome(self) -> Outcome:
        if self.passed is not None:
            return "pass" if self.passed else "fail"
        return "error" if "error" in self.details else "skipped"

    @classmethod
    def skipped(cls, evaluator: str, reason: str) -> Self:
        return cls(evaluator, reason=reason)

    @classmethod
    def errored(cls, evaluator: str, error_type: str, message: str, **details: Any) -> Self:
        return cls(
            evaluator, reason=message, details={"error": {"type": error_type, "message": message}} | details
        )

    def to_json(self) -> dict[str, Any]:
        document = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return document | {"outcome": self.outcome, "details": {"cached": False, **self.details}}
