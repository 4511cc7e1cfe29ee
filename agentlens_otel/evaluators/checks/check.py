"""What every built-in check shares."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from agentlens_otel.evaluators.definition import DefinedEvaluator
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.text import one_line, storable


class Finding(NamedTuple):
    """`passed` is None when the run lacks what the check needs. The score defaults to 1 or 0."""

    passed: bool | None
    reason: str
    score: float | None = None
    details: Mapping[str, Any] | None = None


def quoted(text: str) -> str:
    """Run content, short enough for a reason."""
    return repr(one_line(storable(text), 80))


def crashed(name: str, error: BaseException) -> EvalResult:
    kind = type(error).__name__
    return EvalResult.errored(name, kind, one_line(storable(f"{kind}: {error}"), 400))


@dataclass(frozen=True, kw_only=True)
class Check(DefinedEvaluator):
    """Runs on every live run, whose fields are decoded as they are read: so read few."""

    runs_user_code: ClassVar[bool] = False

    @abstractmethod
    def _inspect(self, run: Run, case: Case | None) -> Finding: ...

    @property
    def version(self) -> str:
        return self._parameter_digest

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        try:
            passed, reason, score, details = self._inspect(run, case)
        except Exception as error:
            return self._signed(crashed(self.name, error), run, case)
        return EvalResult(
            self.name,
            float(passed) if score is None and passed is not None else score,
            passed,
            reason,
            details or {},
            self._parameter_digest,
            trace_id=run.trace_id,
            span_id=run.span_id,
            case_id=(case.id or None) if case else None,
        )
