"""What every built-in check shares."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from agentlens_otel.evaluators.definition import DefinedEvaluator
from agentlens_otel.evaluators.targets import answering_step
from agentlens_otel.evaluators.versioning import digest
from agentlens_otel.model import Case, EvalResult, Run, Step
from agentlens_otel.text import one_line, storable


class Finding(NamedTuple):
    """`passed` is None when the run lacks what the check needs. The score defaults to 1 or 0."""

    passed: bool | None
    reason: str
    score: float | None = None
    details: Mapping[str, Any] | None = None


# A check that searches text skips past this length, so that one large run cannot hold up the others.
MAX_CHARS = 300_000
TOO_LONG = Finding(None, f"the run has more text than a check reads (the limit is {MAX_CHARS:,} characters)")
CUT = Finding(None, "an attribute limit cut the run's content")


def blaming(run: Run, index: int) -> dict[str, Any]:
    """The details that name the tool call at fault."""
    return {"tool": run.tools[index].name, "tool_index": index}


def failed_step(run: Run) -> Step | None:
    """The step whose error ended the run, or else the first that failed."""
    failed = [step for step in run.known_steps() if step.error]
    if run.error:
        # An error passes up through the steps that hold it, and those began earlier.
        return next((step for step in reversed(failed) if step.error == run.error), None)
    holders = {step.parent_id for step in failed}
    return next((step for step in failed if step.span_id not in holders), None)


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
    # Raise it with any change to the code that can change a verdict, so that old and new are never averaged.
    revision: ClassVar[int] = 1
    # Whether a failure lies in the answer, and so with the model call that gave it.
    blames_answer: ClassVar[bool] = False

    @abstractmethod
    def _inspect(self, run: Run, case: Case | None) -> Finding: ...

    def _step_at_fault(self, run: Run, details: Mapping[str, Any]) -> Step | None:
        """Asked only after a failure, because it has the whole timeline read."""
        if "tool_index" in details:
            calls = (step for step in run.known_steps() if step.kind == "tool")
            return next(islice(calls, details["tool_index"], None), None)
        return answering_step(run) if self.blames_answer else None

    @property
    def version(self) -> str:
        return self._version

    @cached_property
    def _version(self) -> str:
        return self._parameter_digest if self.revision == 1 else digest(self._parameter_digest, self.revision)

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        try:
            passed, reason, score, details = self._inspect(run, case)
            blamed = self._step_at_fault(run, details or {}) if passed is False else None
        except Exception as error:
            return self.stamped(crashed(self.name, error), run, case)
        return EvalResult(
            self.name,
            float(passed) if score is None and passed is not None else score,
            passed,
            reason,
            details or {},
            self._version,
            trace_id=run.trace_id,
            span_id=run.span_id,
            case_id=(case.id or None) if case else None,
            blamed_span_id=blamed.span_id if blamed else None,
        )
