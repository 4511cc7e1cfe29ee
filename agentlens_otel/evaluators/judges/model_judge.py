"""What every judge shares: its model, its cache, its prompt and the shape of its result."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveInt

from agentlens_otel.config import DEFAULT_STORE, JudgeSettings
from agentlens_otel.evaluators.background import wait_for
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.concurrency import all_of
from agentlens_otel.evaluators.definition import (
    INTERNAL,
    UNVERSIONED,
    DefinedEvaluator,
    Definition,
    Text,
)
from agentlens_otel.evaluators.inner_judges import as_inner_judge
from agentlens_otel.evaluators.judges import prompting
from agentlens_otel.evaluators.judges.prompt_parts import PartBuilder, PromptPart
from agentlens_otel.evaluators.llm.asking import Answer, Asker, Question, Sleep
from agentlens_otel.evaluators.llm.caching import CacheAccess, CacheChoice
from agentlens_otel.evaluators.llm.catalog import shutdown_warning
from agentlens_otel.evaluators.llm.endpoint import Endpoint
from agentlens_otel.evaluators.llm.replies import ParsedReply, ReplyForm
from agentlens_otel.evaluators.versioning import digest
from agentlens_otel.model import Case, EvalResult, Run, Spending
from agentlens_otel.store.cache import JudgeCache

SKIP_REASONS = {
    "no_content": "no content: the run has no request or answer to judge; is content capture on?",
    "no_answer": "no answer: the run ended without one",
}


def is_client(given: Any) -> bool:
    return hasattr(given, "complete") or hasattr(given, "acomplete")


def _client(given: Any) -> Any:
    if given is not None and not is_client(given):
        raise ValueError("must have complete(request) and acomplete(request), like MockLLM")
    return given


def _bulleted(given: Any) -> Any:
    is_list = isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
    return "\n".join(f"- {each}" for each in given) if is_list else given


# One text, or a list of them.
Criteria = Annotated[Text, BeforeValidator(_bulleted)]


class Task(NamedTuple):
    """One thing to ask about a run."""

    criteria: str
    form: ReplyForm
    # How to turn findings into a reply.
    guide: str
    # Whether the guide holds the user's own words, and so must also go with the user's own template.
    own_guide: bool = False


@dataclass(frozen=True, kw_only=True)
class AsksModel(Definition):
    """The parameters of anything that puts a prompt to a model."""

    layout: ClassVar[str]
    variables: ClassVar[Sequence[str]]

    persona: Text | None = None
    template: str | None = None
    include_expected: bool = True
    model: Text | None = field(default=None, metadata=UNVERSIONED)
    client: Annotated[Any, AfterValidator(_client)] = field(default=None, metadata=UNVERSIONED)
    cache: CacheChoice = field(default=None, metadata=UNVERSIONED)
    retries: NonNegativeInt = field(default=1, metadata=UNVERSIONED)
    max_tokens: PositiveInt | None = field(default=None, metadata=UNVERSIONED)
    temperature: NonNegativeFloat | None = field(default=None, metadata=UNVERSIONED)
    # How to wait for a busy model.
    sleep: Sleep = field(default=asyncio.sleep, repr=False, metadata=INTERNAL)
    _settings: JudgeSettings = field(default_factory=JudgeSettings, repr=False, metadata=INTERNAL)
    _fallback_cache: JudgeCache | str = field(default=DEFAULT_STORE, repr=False, metadata=INTERNAL)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.template is not None and (
            problem := prompting.template_problem(self.template, self.variables)
        ):
            raise self._refusal(f"template: {problem}")

    def bind(self, settings: JudgeSettings, cache: JudgeCache | None) -> Self:
        return replace(self, _settings=settings, _fallback_cache="off" if cache is None else cache)

    @property
    def is_bound(self) -> bool:
        return self._fallback_cache != DEFAULT_STORE

    def uncached(self) -> Self:
        return replace(self, cache="off")

    @property
    def model_name(self) -> str | None:
        return self._asker.endpoint.model

    def shutdown_warnings(self, now: float) -> list[str]:
        endpoint = self._asker.endpoint
        warning = endpoint.model and shutdown_warning(endpoint.model, now, endpoint.base_model)
        return [warning] if warning else []

    @cached_property
    def _wording_digest(self) -> str:
        wording = [prompting.prompt_text(name) for name in (self.layout, "rules", "preamble", "reply", "cut")]
        return digest(self._parameter_digest, wording, [(task.criteria, task.guide) for task in self._tasks])

    @property
    def version(self) -> str:
        endpoint = self._asker.endpoint
        return digest(self._wording_digest, endpoint.identity) if endpoint.model else self._wording_digest

    @property
    @abstractmethod
    def _tasks(self) -> Sequence[Task]: ...

    @property
    def _asker(self) -> Asker:
        """The model is fixed at the first use that finds one."""
        asker: Asker | None = self.__dict__.get("_resolved")
        if asker is None:
            own = {"temperature": self.temperature, "max_tokens": self.max_tokens}
            overrides = {name: value for name, value in own.items() if value is not None}
            endpoint = Endpoint(self._settings, self.model, self.client, overrides)
            cache = (
                CacheAccess(self.cache, self._fallback_cache) if endpoint.model else CacheAccess("off", "off")
            )
            asker = Asker(endpoint, cache, self.name, self.retries, self.sleep)
            if endpoint.model:
                asker = self.__dict__.setdefault("_resolved", asker)
        return asker

    @property
    def _builder(self) -> PartBuilder:
        return prompting.builder_for(prompting.prompt_text(self.layout), self.template or "")

    def _shared_parts(self, run: Run, case: Case | None) -> dict[str, PromptPart]:
        builder, case = self._builder, case or Case()
        return {
            "system": builder.text(run.system, essential=False),
            "history": builder.turns(run.history),
            "input": builder.text(run.input or case.input),
            "reference": builder.text(case.expected if self.include_expected else None),
        }

    def _question(self, task: Task, parts: Mapping[str, PromptPart], about: Sequence[Run]) -> Question:
        text = prompting.prompt_text
        words = {
            "persona": self.persona or "",
            "rules": text("rules"),
            "cut": text("cut") if any(run.cut or run.incomplete for run in about) else "",
            "criteria": task.criteria,
            "guide": task.guide if self.template is None or task.own_guide else "",
            "reply": prompting.fill(text("reply"), {"key": task.form.key, "offer": task.form.offer}),
        }
        if self.template is None:
            preamble, template = "", prompting.without_empty_tags(text(self.layout), parts)
        else:
            preamble, template = prompting.fill(text("preamble"), words), self.template
        return Question(partial(prompting.render, preamble, template, words, parts), task.form, about)


@dataclass(frozen=True, kw_only=True)
class RunJudge(DefinedEvaluator, Judge):
    """Gives the three ways to call a judge, over one `_judge`."""

    runs_user_code: ClassVar[bool] = False

    @abstractmethod
    async def _judge(self, run: Run, case: Case | None, *, patient: bool) -> EvalResult: ...

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        return wait_for(self.aevaluate(run, case))

    async def aevaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        judge, run, case = as_inner_judge(self, run, case)
        return await judge._result(run, case, patient=True)

    async def attempt(self, run: Run, case: Case | None = None) -> EvalResult:
        return await self._result(run, case, patient=False)

    async def _result(self, run: Run, case: Case | None, *, patient: bool) -> EvalResult:
        if reason := self._skip_reason(run, case):
            result = charged(EvalResult.skipped(self.name, reason), Spending(cached=False), self.model_name)
        else:
            result = await self._judge(run, case, patient=patient)
        return self.stamped(result, run, case)

    def _skip_reason(self, run: Run, case: Case | None) -> str | None:
        return SKIP_REASONS[run.unjudgeable] if run.unjudgeable else None


def charged(result: EvalResult, spent: Spending, model: str | None, prompt: str | None = None) -> EvalResult:
    details = {**result.details, **spent.details}
    return replace(result, details=details, cost_usd=spent.cost_usd, model=model, prompt=prompt)


def joined(prompts: Iterable[str]) -> str:
    """The prompts of a judge that makes several calls."""
    return "\n\n========== next call ==========\n\n".join(dict.fromkeys(prompts))


@dataclass(frozen=True, kw_only=True)
class ModelJudge(AsksModel, RunJudge):
    """Asks one model about one run, with a call for each task so that no finding colours another."""

    layout = "single"
    variables = ("criteria", "input", "output", "reference", "context", "trajectory", "history", "system")

    @abstractmethod
    def _conclude(self, verdicts: Sequence[ParsedReply]) -> EvalResult:
        """The result, given a verdict for each task."""

    @abstractmethod
    def _passes(self, score: float) -> bool:
        """Whether a score from 0 to 1 is a pass."""

    def _questions(self, run: Run, case: Case | None) -> list[Question]:
        parts = self._shared_parts(run, case) | {
            "context": self._builder.passages(run.context),
            "trajectory": self._builder.tool_calls(run.tools),
            "output": self._builder.text(run.output),
        }
        return [self._question(task, parts, [run]) for task in self._tasks]

    def prompt(self, run: Run, case: Case | None = None) -> str:
        return joined(map(self._asker.prompt, self._questions(run, case)))

    def estimate(self, run: Run, case: Case | None = None) -> Mapping[str, float | None]:
        return self._expected_spending(run, case).estimate

    def most_cost(self, run: Run) -> float:
        return sum(map(self._asker.most_cost, self._questions(run, None)))

    def _expected_spending(self, run: Run, case: Case | None) -> Spending:
        questions = [] if self._skip_reason(run, case) else self._questions(run, case)
        return sum(map(self._asker.estimate, questions), Spending())

    async def _judge(self, run: Run, case: Case | None, *, patient: bool) -> EvalResult:
        ask = self._asker.ask_patiently if patient else self._asker.ask
        answers: list[Answer] = await all_of(map(ask, self._questions(run, case)))
        if error := next((answer.error for answer in answers if answer.error), None):
            result = EvalResult.errored(self.name, **error)
        else:
            result = self._conclude([answer.verdict for answer in answers if answer.verdict])
        spent = sum((answer.spending for answer in answers), Spending())
        return charged(result, spent, answers[0].model, joined(answer.prompt for answer in answers))
