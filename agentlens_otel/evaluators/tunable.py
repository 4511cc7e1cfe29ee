"""What tuning may change in a judge, and the entry of a configuration that makes those changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.building import build_evaluator, build_evaluators, spelled_out
from agentlens_otel.evaluators.judges.model_judge import ModelJudge
from agentlens_otel.evaluators.judges.panel import LLMPanel
from agentlens_otel.evaluators.judges.probabilities import USUAL_MIN_PROBABILITY
from agentlens_otel.store.cache import JudgeCache


class PassMark(NamedTuple):
    """The parameter at which a judge passes a run, with its value and those worth trying."""

    parameter: str
    value: float
    choices: Sequence[float]


def bears_tuning(judge: Judge) -> bool:
    """Whether it has a parameter that `tune` writes, and so may owe something to labels."""
    return any(
        each.guidelines
        or each.min_probability not in (None, USUAL_MIN_PROBABILITY)
        or (each.grading and each.grading.human_min_score)
        for each in _members(judge)
    )


def _members(judge: Judge) -> Sequence[ModelJudge]:
    """Those that ask a model: the judge itself, or the members of a panel."""
    return judge._members if isinstance(judge, LLMPanel) else [judge] if isinstance(judge, ModelJudge) else []


@dataclass(frozen=True, slots=True)
class Tunable:
    """A configured judge with its entry. Changes are made to the entry, so the file holds what is tested."""

    entry: Mapping[str, Any]
    judge: Judge
    config: Config
    cache: JudgeCache

    @classmethod
    def configured(cls, config: Config, cache: JudgeCache, name: str) -> Self:
        built = build_evaluators(config, cache)
        specs = config.evaluators or [each.kind for each in built]
        judge, spec = next(pair for pair in zip(built, specs, strict=True) if pair[0].name == name)
        if not isinstance(judge, ModelJudge | LLMPanel) or not isinstance(spec, str | Mapping):
            raise InputError(
                f"{name} is defined in your own code; only a built-in judge in a file can be tuned"
            )
        kind, params = spelled_out(spec)
        entry = {kind: ({} if name == kind else {"name": name}) | params}
        return cls(entry, judge, config, cache)

    @property
    def _inner(self) -> ModelJudge:
        return _members(self.judge)[0]

    @property
    def guidelines(self) -> Sequence[str]:
        return self._inner.guidelines

    @property
    def chat_model(self) -> str | None:
        """A model of its own that can write text."""
        return next((each.model_name for each in _members(self.judge) if not each.decides), None)

    @property
    def pass_mark(self) -> PassMark | None:
        # A panel that averages scores does not go by its members' probabilities of a pass.
        has_votes = not isinstance(self.judge, LLMPanel) or self.judge.aggregate == "majority"
        if has_votes and not self.chat_model:
            return PassMark("min_probability", self._inner._needed, [step / 20 for step in range(1, 20)])
        if scale := self._inner.grading:
            return PassMark("min_score", scale.min_score, [half / 2 for half in range(3, 2 * scale.top + 1)])
        return None

    def with_guidelines(self, added: Sequence[str]) -> Self:
        return self._changed({"guidelines": [*self.guidelines, *added]}) if added else self

    def with_pass_mark(self, value: float) -> Self:
        """People's grades go on passing where they did, so the labels keep their meaning."""
        mark, scale = self.pass_mark, self._inner.grading
        if mark is None or value == mark.value:
            return self
        changes = {mark.parameter: _tidy(value)}
        if scale and mark.parameter == "min_score":
            changes["human_min_score"] = _tidy(scale.for_people.min_score)
        return self._changed(changes)

    def remembering(self, memory: JudgeCache) -> Judge:
        """The judge, with this cache if its own is off: trying pass marks must not ask the model again."""
        judge: Any = self.judge
        return self.judge if self._inner._asker.cache.identity else replace(judge, cache=memory)

    def _changed(self, changes: Mapping[str, Any]) -> Self:
        ((kind, params),) = self.entry.items()
        if isinstance(self.judge, LLMPanel) and "min_probability" not in changes:
            params, own = dict(params), {"guidelines": self.guidelines} if self.guidelines else {}
            params.pop("guidelines", None)
            given = params.pop("criteria", None) or params["judge"]
            is_rubric = "judge" not in params or (isinstance(given, str) and " " in given.strip())
            inner_kind, inner = spelled_out({"llm_rubric": {"criteria": given}} if is_rubric else given)
            changes = {"judge": {inner_kind: {**inner, **own, **changes}}}
        entry = {kind: {**params, **changes}}
        judge = build_evaluator(entry)
        assert isinstance(judge, Judge)
        return replace(self, entry=entry, judge=judge.bind(self.config.judge, self.cache))


def _tidy(number: float) -> float:
    return int(number) if number == int(number) else number
