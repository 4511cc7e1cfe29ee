"""What an evaluator says of a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, Self

# "classified" is a category with no verdict.
Outcome = Literal["pass", "fail", "error", "skipped", "classified"]
Scope = Literal["run", "conversation"]
# Those that any evaluator can give, and so are counted even when there are none.
USUAL_OUTCOMES: tuple[Outcome, ...] = ("pass", "fail", "error", "skipped")
OUTCOMES: tuple[Outcome, ...] = (*USUAL_OUTCOMES, "classified")

# The types of the errors that mean that the run's turn never came.
EXPIRED = "Expired"
OVER_BUDGET = "over_budget"

_COUNTS = ("calls", "input_tokens", "output_tokens")


@dataclass(frozen=True, slots=True)
class ResultError:
    """Why an evaluator gave no verdict."""

    type: str
    message: str


@dataclass(frozen=True, slots=True)
class CriterionResult:
    """The verdict on one of a judge's several criteria."""

    score: float | None
    passed: bool | None
    reason: str | None


@dataclass(frozen=True, slots=True)
class StepResult:
    """The verdict on one step of a run. `passed` is None for a step that was skipped."""

    span_id: str | None
    name: str
    passed: bool | None
    score: float | None
    reason: str | None


@dataclass(frozen=True, slots=True)
class Spending:
    """What model calls used up. The default is a cache hit, and adds nothing to a sum."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    # None once any part of it is unknown.
    cost_usd: float | None = 0.0
    cached: bool = True

    def __add__(self, other: Spending) -> Spending:
        return Spending(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
            self.cached and other.cached,
        )

    @property
    def details(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("cached", *_COUNTS)}

    @property
    def estimate(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in ("cost_usd", *_COUNTS)}


def _typed(value: Any, *kinds: type) -> Any:
    """A user's evaluator may put anything in its details."""
    return value if isinstance(value, kinds) else None


@dataclass(frozen=True, slots=True)
class EvalResult:
    """One evaluator's verdict on one run. `score` and `passed` are None unless it passed or failed.

    `error`, `usage`, `criteria` and `steps` read the keys of `details` that have a fixed meaning.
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
    _: KW_ONLY
    scope: Scope = "run"
    # What a classifier made of the run.
    category: str | None = None
    # The step at fault, where a failure has one.
    blamed_span_id: str | None = None

    @property
    def outcome(self) -> Outcome:
        if self.passed is not None:
            return "pass" if self.passed else "fail"
        return "error" if "error" in self.details else "classified" if self.category else "skipped"

    @property
    def error(self) -> ResultError | None:
        if self.outcome != "error":
            return None
        given = _typed(self.details["error"], Mapping) or {}
        return ResultError(str(given.get("type") or "_OTHER"), str(given.get("message") or self.reason or ""))

    @property
    def lacks_reasoning(self) -> bool:
        """Whether a decision model gave it, and no chat model has found the reason since."""
        return self.details.get("api") == "decisions" and not self.details.get("reasoning")

    @property
    def usage(self) -> Spending:
        calls, tokens_in, tokens_out = (_typed(self.details.get(name), int) or 0 for name in _COUNTS)
        return Spending(calls, tokens_in, tokens_out, self.cost_usd, bool(self.details.get("cached")))

    @property
    def criteria(self) -> dict[str, CriterionResult]:
        return {
            str(name): CriterionResult(
                _typed(each.get("score"), int, float),
                _typed(each.get("passed"), bool),
                _typed(each.get("reason"), str),
            )
            for name, each in (_typed(self.details.get("criteria"), Mapping) or {}).items()
            if isinstance(each, Mapping)
        }

    @property
    def steps(self) -> list[StepResult]:
        return [
            StepResult(
                _typed(each["span_id"], str),
                _typed(each.get("name"), str) or "",
                _typed(each.get("passed"), bool),
                _typed(each.get("score"), int, float),
                _typed(each.get("reason"), str),
            )
            for each in _typed(self.details.get("steps"), list, tuple) or ()
            if isinstance(each, Mapping) and "span_id" in each
        ]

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
