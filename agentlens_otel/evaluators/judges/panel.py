"""One judge definition, put to several models."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from agentlens_otel.config import Api, JudgeSettings, Share
from agentlens_otel.evaluators.concurrency import all_of
from agentlens_otel.evaluators.definition import UNVERSIONED, OneOrMore, Text
from agentlens_otel.evaluators.judges.asks_model import AsksModel, Call, Criteria, is_client
from agentlens_otel.evaluators.judges.classify import LLMClassify
from agentlens_otel.evaluators.judges.model_judge import ModelJudge
from agentlens_otel.evaluators.judges.overall import LLMRubric
from agentlens_otel.evaluators.judges.run_judge import RunJudge, Subject, charged, joined
from agentlens_otel.evaluators.llm.caching import CacheChoice
from agentlens_otel.evaluators.scale import Scale
from agentlens_otel.evaluators.versioning import digest
from agentlens_otel.model import EvalResult, Run, Spending
from agentlens_otel.store.cache import JudgeCache


@dataclass(frozen=True)
class LLMPanel(RunJudge):
    """Asks `judge` of each of `models`, which are names or clients. `criteria` alone means a rubric."""

    kind = "llm_panel"
    judge: Any = None
    models: Annotated[list[Any], Field(min_length=2)] = field(default_factory=list)
    _: KW_ONLY
    aggregate: Literal["mean", "median", "majority"] = "mean"
    criteria: Criteria | None = None
    persona: Text | None = None
    api: Api | None = field(default=None, metadata=UNVERSIONED)
    min_probability: Share | None = field(default=None, metadata=UNVERSIONED)
    guidelines: Annotated[list[Text], OneOrMore] = field(default_factory=list)
    client: Any = field(default=None, metadata=UNVERSIONED)
    cache: CacheChoice = field(default=None, metadata=UNVERSIONED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.judge is None) == (self.criteria is None):
            raise self._refusal("set either `judge`, such as {llm_rubric: ...}, or `criteria`")
        if self.judge is None or isinstance(self.judge, str):
            object.__setattr__(self, "judge", LLMRubric(str(self.criteria or self.judge)))
            object.__setattr__(self, "criteria", None)
        if not isinstance(self.judge, ModelJudge):
            raise self._refusal("judge: must be a judge that asks one model, such as llm_rubric or a preset")
        if isinstance(self.judge, LLMClassify):
            raise self._refusal("judge: a panel combines scores, and llm_classify gives a category")
        if self.guidelines:
            guidelines = [*self.judge.guidelines, *self.guidelines]
            object.__setattr__(self, "judge", replace(self.judge, guidelines=guidelines))
            object.__setattr__(self, "guidelines", [])
        if not all(is_client(model) or (model and isinstance(model, str)) for model in self.models):
            raise self._refusal("models: each must be a model's name or a client")
        if self.when is None:
            object.__setattr__(self, "when", self.judge.when)
        if self.rate is None:
            object.__setattr__(self, "rate", self.judge.rate)
        if self.scope == "run" and self.steps is None:
            object.__setattr__(self, "scope", self.judge.scope)
            object.__setattr__(self, "steps", self.judge.steps)
        names = [member.model_name for member in self._seat_members()]
        if len(set(names)) < len(names):
            raise self._refusal("models: each must be different, or one cached verdict would count twice")

    def _seat_members(self) -> list[ModelJudge]:
        own = {
            "api": self.api,
            "min_probability": self.min_probability,
            "name": self.name,
            "persona": self.persona,
            "client": self.client,
            "cache": self.cache,
        }
        shared = {name: value for name, value in own.items() if value is not None}
        shared |= {"scope": self.scope, "steps": self.steps}
        seats = [
            {"model": None, "client": each} if is_client(each) else {"model": each} for each in self.models
        ]
        return [replace(self.judge, **shared | seat) for seat in seats]

    @cached_property
    def _members(self) -> list[ModelJudge]:
        return self._seat_members()

    @property
    def first_member(self) -> ModelJudge:
        """Unlike `judge`, it has the panel's `scope` and `steps`."""
        return self._members[0]

    def bind(self, settings: JudgeSettings, cache: JudgeCache | None) -> Self:
        return replace(self, judge=self.judge.bind(settings, cache))

    @property
    def is_bound(self) -> bool:
        return self._members[0].is_bound

    def refuse_misfits(self) -> None:
        """`min_probability` is for those of its members that are decision models, if any is."""
        for member in self._members:
            if self.decides:
                AsksModel.refuse_misfits(member)
            else:
                member.refuse_misfits()

    @property
    def decides(self) -> bool:
        return any(member.decides for member in self._members)

    def uncached(self) -> Self:
        return replace(self, cache="off")

    @property
    def model_name(self) -> str:
        return "+".join(member.model_name or "" for member in self._members)

    @cached_property
    def version(self) -> str:
        return digest(self.kind, self.aggregate, sorted(member.version for member in self._members))

    @property
    def grading(self) -> Scale | None:
        return None if self.aggregate == "majority" else self._members[0].grading

    def shutdown_warnings(self, now: float) -> list[str]:
        return [warning for member in self._members for warning in member.shutdown_warnings(now)]

    async def blame(self, run: Run, failed: EvalResult) -> str | None:
        """One call, to the first chat model that failed the run too."""
        votes = zip(self._members, failed.details.get("members", ()), strict=False)
        against = (member for member, vote in votes if vote["passed"] is False and not member.decides)
        return await next(against, self._members[0]).blame(run, failed)

    def _calls(self, subject: Subject) -> list[Call]:
        return [call for member in self._members for call in member._calls(subject)]

    def _skip_reason(self, subject: Subject) -> str | None:
        return self._members[0]._skip_reason(subject)

    async def _judge(self, subject: Subject, *, patient: bool) -> EvalResult:
        results = await all_of(member._judge(subject, patient=patient) for member in self._members)
        voters = [result for result in results if result.score is not None]
        if 2 * len(voters) > len(results):
            result = self._conclude(voters, len(results))
        else:
            error = next(each.error for each in results if each.error)
            message = f"only {len(voters)} of {len(results)} judges gave a verdict: {error.message}"
            result = EvalResult.errored(self.name, error.type, message)
        result = replace(result, details={**result.details, "members": [_member(each) for each in results]})
        spent = sum((each.usage for each in results), Spending())
        models = "+".join(each.model or "" for each in results)
        return charged(result, spent, models, joined(each.prompt or "" for each in results))

    def _conclude(self, voters: Sequence[EvalResult], seats: int) -> EvalResult:
        scores = [voter.score or 0.0 for voter in voters]
        passes = sum(bool(voter.passed) for voter in voters)
        details: dict[str, Any] = {
            "disagreement": max(scores) - min(scores),
            "unanimous": passes in (0, len(voters)),
        }
        if self.aggregate == "majority":
            score, passed = passes / len(voters), 2 * passes > len(voters)
        else:
            score = self._combine(scores)
            passed = next((each for each in self._members if each.decides), self.judge)._passes(score)
            if scale := self.grading:
                details |= scale.details(scale.grade(score))
        if "criteria" in voters[0].details:
            details["criteria"] = {
                name: self._criterion([voter.details["criteria"][name] for voter in voters])
                for name in voters[0].details["criteria"]
            }
        speaker = min(voters, key=lambda voter: (voter.passed != passed, voter.lacks_reasoning))
        if speaker.lacks_reasoning:
            details["api"] = "decisions"
        absent = f", {seats - len(voters)} gave no verdict" if len(voters) < seats else ""
        reason = (
            f"{passes} of {len(voters)} judges pass{absent} ({self.aggregate} {score:.2f}). "
            f"{speaker.model}: {speaker.reason}"
        )
        return EvalResult(self.name, score, passed, reason, details)

    def _combine(self, scores: Sequence[float]) -> float:
        return statistics.median(scores) if self.aggregate == "median" else statistics.fmean(scores)

    def _criterion(self, findings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        passed = 2 * sum(finding["passed"] for finding in findings) > len(findings)
        reason = next(finding["reason"] for finding in findings if finding["passed"] == passed)
        return {
            "score": self._combine([finding["score"] for finding in findings]),
            "passed": passed,
            "reason": reason,
        }


def _member(result: EvalResult) -> dict[str, Any]:
    kept = {
        name: result.details[name]
        for name in ("raw_score", "raw_reply", "cached", "probabilities")
        if name in result.details
    }
    return {name: getattr(result, name) for name in ("model", "outcome", "score", "passed", "reason")} | kept
