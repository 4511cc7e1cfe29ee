"""What a batch evaluation gives: each case with its results, and the sums over them."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import UTC, datetime
from statistics import fmean
from typing import Any, Self

from agentlens_otel.datasets import Example
from agentlens_otel.model import USUAL_OUTCOMES, Case, EvalResult, Outcome, Run

_WORST_CASES = 10


@dataclass(frozen=True, slots=True)
class CaseResult:
    """One run of one case. A run from a trace file has a case with an empty id."""

    example: Example
    results: Sequence[EvalResult]
    # Equal for runs that were asked the same; None where the request is unknown.
    request_key: str | None
    # `Run.unjudgeable`, kept apart because a saved evaluation holds no content.
    lacks: str | None
    # The evaluators whose `when` asks for something, such as an error, that did not happen in this run.
    not_called_for: Sequence[str] = ()
    # The start of the request, redacted, for a run without an id.
    request: str = ""
    _: KW_ONLY
    # Which of the evaluation's conversations it is in, and where. The last turn has that one's results too.
    conversation: int | None = None
    turn: int = 0
    dimensions: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def crashed(self) -> bool:
        return bool(self.example.run.error and self.lacks)

    @property
    def label(self) -> str:
        return self.example.case.id or self.example.run.trace_id or ""

    @property
    def outcome(self) -> Outcome:
        """A case passes only if no evaluator failed it or broke on it, and the agent did not crash."""
        outcomes = {result.outcome for result in self.results}
        if self.crashed or "fail" in outcomes:
            return "fail"
        return "error" if "error" in outcomes else "pass" if "pass" in outcomes else "skipped"

    @property
    def score(self) -> float | None:
        return 0.0 if self.crashed else _mean(result.score for result in self.results)

    @property
    def reasons(self) -> dict[str, str | None]:
        failures = {result.evaluator: result.reason for result in self.results if result.outcome == "fail"}
        return {"agent": self.example.run.error} | failures if self.crashed else failures


def request_key(run: Run) -> str | None:
    """Earlier answers are left out: they are the agent's, and differ between versions."""
    if not (run.input and run.input.strip()):
        return None
    asked = [*(turn.content for turn in run.history if turn.role == "user"), run.input]
    return hashlib.sha256(json.dumps([text.split() for text in asked]).encode()).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The cases, in the order given. `notes` say what a reader of the scores should know."""

    cases: Sequence[CaseResult]
    notes: Sequence[str] = ()

    @property
    def results(self) -> list[EvalResult]:
        return [result for case in self.cases for result in case.results]

    @property
    def unrated(self) -> set[str]:
        """The evaluators that give categories and no verdicts, and so have no pass rate to gate on."""
        results = self.results
        classifiers = {
            each.evaluator for each in results if each.outcome == "classified" or each.details.get("unrated")
        }
        return classifiers - {each.evaluator for each in results if each.passed is not None}

    @property
    def passed(self) -> bool:
        """Whether every case passed."""
        return all(case.outcome == "pass" for case in self.cases)

    @property
    def conversations(self) -> list[list[CaseResult]]:
        """The turns of each, in order. A case without a `session_id` is a conversation of one."""
        groups: dict[object, list[CaseResult]] = {}
        for case in self.cases:
            groups.setdefault(object() if case.conversation is None else case.conversation, []).append(case)
        return [sorted(turns, key=lambda case: case.turn) for turns in groups.values()]

    @property
    def summary(self) -> dict[str, Any]:
        tagged: dict[str, list[CaseResult]] = {}
        for case in self.cases:
            for tag in case.example.case.tags:
                tagged.setdefault(tag, []).append(case)
        failed = sorted(
            (case for case in self.cases if case.outcome == "fail"), key=lambda case: case.score or 0
        )
        return {
            **_totals(self.cases),
            "conversations": len(self.conversations),
            "agent_errors": sum(case.crashed for case in self.cases),
            "tags": {tag: _totals(tagged[tag]) for tag in sorted(tagged)},
            "worst": [
                {"case": case.label, "score": case.score, "reasons": case.reasons}
                for case in failed[:_WORST_CASES]
            ],
            **spending(self.results),
            "notes": list(self.notes),
        }

    def to_json(self) -> dict[str, Any]:
        return self.json_with(list)

    def json_with(self, gather: Callable[[Iterator[Any]], Any]) -> dict[str, Any]:
        """`to_json`, with its two long lists made by `gather`. With `iter` they take no memory."""
        results = (result.to_json() | _about(case) for case in self.cases for result in case.results)
        return {
            "results": gather(results),
            "summary": self.summary | {"by_case": gather(map(_case_json, self.cases))},
        }

    @classmethod
    def from_json(cls, document: Any) -> Self:
        """Reads `to_json` back, less the content of the runs. Raises KeyError, TypeError or ValueError."""
        results = map(_read_result, document["results"])
        cases = []
        for each in document["summary"]["by_case"]:
            own = [result for _, result in zip(range(each["results"]), results, strict=False)]
            if len(own) < each["results"] or any(result.case_id != each["case_id"] for result in own):
                raise ValueError("the results do not match the cases")
            case = Case(each["case_id"] or "", tags=tuple(each["tags"]))
            run = Run(
                trace_id=each["trace_id"],
                span_id=each["span_id"],
                error=each["error"],
                session_id=each.get("session_id"),
            )
            kept = each["request_key"], each["lacks"], each["not_called_for"]
            cases.append(
                CaseResult(
                    Example(case, run),
                    own,
                    *kept,
                    conversation=each.get("conversation"),
                    turn=each.get("turn", 0),
                )
            )
        return cls(cases)


def spending(results: Sequence[EvalResult]) -> dict[str, Any]:
    """`cost_usd` is None if any call had no known price."""
    paid = [each for each in results if each.usage.calls and not each.usage.cached]
    costs = [each.cost_usd for each in paid if each.cost_usd is not None]
    return {
        "judge_calls": sum(each.usage.calls for each in paid),
        "cache_hits": sum(each.usage.cached for each in results),
        "cost_usd": sum(costs) if len(costs) == len(paid) else None,
    }


def _read_result(document: Any) -> EvalResult:
    """Earlier releases did not write the keyword-only fields."""
    names = [f.name for f in fields(EvalResult) if f.compare and (f.name in document or not f.kw_only)]
    return EvalResult(**{name: document[name] for name in names})


def _about(case: CaseResult) -> dict[str, Any]:
    run = case.example.run
    return {
        "at": _iso_time(run.end_ns or run.start_ns),
        "service": run.service,
        "agent": run.agent,
        "session_id": run.session_id,
        "dimensions": dict(case.dimensions),
        "problem": None,
    }


def _iso_time(nanoseconds: int | None) -> str | None:
    with suppress(OverflowError, OSError, ValueError):
        if nanoseconds:
            return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(timespec="milliseconds")
    return None


def _case_json(case: CaseResult) -> dict[str, Any]:
    example = case.example
    return {
        "case_id": example.case.id or None,
        "trace_id": example.run.trace_id,
        "span_id": example.run.span_id,
        "session_id": example.run.session_id,
        "conversation": case.conversation,
        "turn": case.turn,
        "repetition": example.repetition,
        "tags": list(example.case.tags),
        "outcome": case.outcome,
        "error": example.run.error,
        "lacks": case.lacks,
        "request_key": case.request_key,
        "not_called_for": list(case.not_called_for),
        "results": len(case.results),
    }


def _totals(cases: Sequence[CaseResult]) -> dict[str, Any]:
    by_name: dict[str, list[EvalResult]] = {}
    for case in cases:
        for result in case.results:
            by_name.setdefault(result.evaluator, []).append(result)
    evaluators = {
        name: {
            "scope": results[0].scope,
            "categories": dict(Counter(filter(None, (result.category for result in results))).most_common()),
            "versions": sorted({result.version for result in results}),
            **_counts(result.outcome for result in results),
            "mean_score": _mean(result.score for result in results),
        }
        for name, results in by_name.items()
    }
    return {"cases": len(cases), **_counts(case.outcome for case in cases), "evaluators": evaluators}


def _counts(outcomes: Iterable[Outcome]) -> dict[str, Any]:
    counts = Counter(outcomes)
    decided = counts["pass"] + counts["fail"]
    return {
        **{outcome: counts[outcome] for outcome in (*USUAL_OUTCOMES, *counts)},
        "pass_rate": counts["pass"] / decided if decided else None,
    }


def _mean(scores: Iterable[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None
