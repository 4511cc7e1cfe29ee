"""What every judge shares: its model, its cache, its prompt and the shape of its result."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from string import Template
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveInt

from agentlens_otel.config import DEFAULT_STORE, JudgeSettings, Share
from agentlens_otel.evaluators.background import wait_for
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.concurrency import all_of
from agentlens_otel.evaluators.definition import (
    INTERNAL,
    UNVERSIONED,
    Definition,
    Text,
)
from agentlens_otel.evaluators.inner_judges import as_inner_judge
from agentlens_otel.evaluators.judges import prompting
from agentlens_otel.evaluators.judges.blaming import blame_question, blamed_step
from agentlens_otel.evaluators.judges.prompt_parts import PartBuilder, PromptPart
from agentlens_otel.evaluators.judges.record import Record, has_content
from agentlens_otel.evaluators.llm.asking import Answer, Asker, Question, Sleep
from agentlens_otel.evaluators.llm.caching import CacheAccess, CacheChoice
from agentlens_otel.evaluators.llm.catalog import shutdown_warning
from agentlens_otel.evaluators.llm.endpoint import Endpoint
from agentlens_otel.evaluators.llm.replies import ParsedReply, ReplyForm
from agentlens_otel.evaluators.targets import TargetedEvaluator, as_conversation
from agentlens_otel.evaluators.versioning import digest
from agentlens_otel.model import Case, EvalResult, Run, Spending
from agentlens_otel.store.cache import JudgeCache

SKIP_REASONS = {
    "no_content": "no content: the run has no request or answer to judge; is content capture on?",
    "no_answer": "no answer: the run ended without one",
}
_STEP_NOT_RECORDED = "no content: nothing of the step was recorded but its name; is content capture on?"
_SHARED_VARIABLES = ("criteria", "input", "reference", "trajectory", "history", "system", "tools")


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


class Subject(NamedTuple):
    """What one verdict is about: a run, a conversation, or the step at `position` in a run."""

    run: Run
    case: Case | None
    position: int | None = None


@dataclass(frozen=True, kw_only=True)
class AsksModel(Definition):
    """The parameters of anything that puts a prompt to a model."""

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

    @property
    @abstractmethod
    def layout(self) -> str:
        """The name of our own template, in prompts/."""

    @property
    @abstractmethod
    def variables(self) -> Sequence[str]:
        """Those that the user's own template may use."""

    @cached_property
    def _wording_digest(self) -> str:
        names = (self.layout, "rules", "preamble", "reply", "cut", "partial")
        wording = [prompting.prompt_text(name) for name in names]
        return digest(self._parameter_digest, wording, [(task.criteria, task.guide) for task in self._tasks])

    @property
    def version(self) -> str:
        endpoint = self._asker.endpoint
        return _version(self._wording_digest, endpoint.identity) if endpoint.model else self._wording_digest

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
            "tools": Record(builder).available_tools(run.available_tools),
            "history": builder.turns(run.history),
            "input": builder.text(run.input or case.input),
            "reference": builder.text(case.expected if self.include_expected else None),
        }

    def _question(self, task: Task, parts: Mapping[str, PromptPart], about: Sequence[Run]) -> Question:
        text = prompting.prompt_text
        words = {
            "persona": self.persona or "",
            "rules": text("rules"),
            "cut": prompting.gap_notices(about),
            "criteria": task.criteria,
            "guide": task.guide if self.template is None or task.own_guide else "",
            "reply": prompting.fill(text("reply"), {"key": task.form.key, "offer": task.form.offer}),
        }
        if self.template is None:
            preamble, template = "", prompting.without_empty_tags(text(self.layout), parts)
        else:
            preamble, template = prompting.fill(text("preamble"), words), self.template
        return Question(
            partial(prompting.render, preamble, template, words, parts), task.form, prompting.turns_of(about)
        )


@dataclass(frozen=True, kw_only=True)
class RunJudge(TargetedEvaluator, Judge):
    """Gives the ways to call a judge and to price it, for a run, a conversation or steps, over one
    `_judge`.
    """

    runs_user_code: ClassVar[bool] = False
    rate: Share | None = field(default=None, metadata=UNVERSIONED)

    @abstractmethod
    async def _judge(self, subject: Subject, *, patient: bool) -> EvalResult: ...

    @abstractmethod
    def _calls(self, subject: Subject) -> list[tuple[Asker, Question]]:
        """What `_judge` would ask, and of whom."""

    def evaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        return wait_for(self.aevaluate(run, case))

    async def aevaluate(self, run: Run, case: Case | None = None) -> EvalResult:
        judge, run, case = as_inner_judge(self, run, case)
        return await judge._result(run, case, patient=True)

    async def attempt(self, run: Run, case: Case | None = None) -> EvalResult:
        return await self._result(run, case, patient=False)

    def prompt(self, run: Run, case: Case | None = None) -> str:
        calls = (call for subject in self._subjects(run, case) for call in self._calls(subject))
        return joined(asker.prompt(question) for asker, question in calls)

    def estimate(self, run: Run, case: Case | None = None) -> Mapping[str, float | None]:
        expected = (asker.estimate(question) for asker, question in self._due_calls(run, case))
        return sum(expected, Spending()).estimate

    def most_cost(self, run: Run) -> float:
        return sum(asker.most_cost(question) for asker, question in self._due_calls(run, None))

    def _subjects(self, run: Run, case: Case | None) -> list[Subject]:
        if self.steps:
            return [Subject(run, case, position) for position in self._positions(run)]
        return [Subject(self._subject(run), case)]

    def _due_calls(self, run: Run, case: Case | None) -> list[tuple[Asker, Question]]:
        due = (subject for subject in self._subjects(run, case) if not self._skip_reason(subject))
        return [call for subject in due for call in self._calls(subject)]

    async def _result(self, run: Run, case: Case | None, *, patient: bool) -> EvalResult:
        results = await all_of(
            self._judge_or_skip(each, patient=patient) for each in self._subjects(run, case)
        )
        if not self.steps:
            return self.stamped(results[0], run, case)
        asked = [result for result in results if result.outcome != "skipped"]
        spent = sum((result.usage for result in asked), Spending(cached=bool(asked)))
        model = asked[0].model if asked else self.model_name
        prompt = joined(result.prompt or "" for result in asked) or None
        return self.stamped(charged(self._of_steps(run, results), spent, model, prompt), run, case)

    async def _judge_or_skip(self, subject: Subject, *, patient: bool) -> EvalResult:
        if reason := self._skip_reason(subject):
            return charged(EvalResult.skipped(self.name, reason), Spending(cached=False), self.model_name)
        return await self._judge(subject, patient=patient)

    def _skip_reason(self, subject: Subject) -> str | None:
        if subject.position is not None:
            return None if has_content(subject.run, subject.position) else _STEP_NOT_RECORDED
        return SKIP_REASONS[why] if (why := subject.run.unjudgeable) else None


def charged(result: EvalResult, spent: Spending, model: str | None, prompt: str | None = None) -> EvalResult:
    details = {**result.details, **spent.details}
    return replace(result, details=details, cost_usd=spent.cost_usd, model=model, prompt=prompt)


def joined(prompts: Iterable[str]) -> str:
    """The prompts of a judge that makes several calls."""
    return "\n\n========== next call ==========\n\n".join(dict.fromkeys(prompts))


@dataclass(frozen=True, kw_only=True)
class ModelJudge(AsksModel, RunJudge):
    """Asks one model about one run, with a call for each task so that no finding colours another."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps and not self._shows("step"):
            raise self._refusal("template: it lacks $step, so the judge would not see the step to judge")

    @property
    def layout(self) -> str:
        return "step" if self.steps else "single" if self.scope == "run" else "conversation"

    @property
    def variables(self) -> Sequence[str]:
        if self.steps:
            return (*_SHARED_VARIABLES, "step")
        return (*_SHARED_VARIABLES, "output", "context", *(["conversation"] if self.scope != "run" else []))

    @abstractmethod
    def _conclude(self, verdicts: Sequence[ParsedReply]) -> EvalResult:
        """The result, given a verdict for each task."""

    @abstractmethod
    def _passes(self, score: float) -> bool:
        """Whether a score from 0 to 1 is a pass."""

    @property
    def wording(self) -> str:
        """All its criteria, as the model is given them."""
        return "\n\n".join(task.criteria for task in self._tasks)

    def _shows(self, variable: str) -> bool:
        return self.template is None or variable in Template(self.template).get_identifiers()

    def _parts(self, subject: Subject) -> dict[str, PromptPart]:
        (run, case, position), builder = subject, self._builder
        record, parts = Record(builder), self._shared_parts(run, case)
        if position is not None:
            step = replace(record.step(run, position), essential=True)
            return parts | {"trajectory": record.before(run, position), "step": step}
        work = [entry for turn in prompting.turns_of([run]) for entry in record.work(turn).entries]
        parts |= {
            "context": builder.passages(run.context),
            "trajectory": PromptPart(work),
            "output": builder.text(run.output),
        }
        # A template without $conversation reads it as one long run, whose history has the earlier turns.
        if self.scope == "conversation" and self._shows("conversation"):
            parts |= record.conversation(as_conversation(run))
        return parts

    def _calls(self, subject: Subject) -> list[tuple[Asker, Question]]:
        parts = self._parts(subject)
        return [(self._asker, self._question(task, parts, [subject.run])) for task in self._tasks]

    async def blame(self, run: Run, failed: EvalResult) -> str | None:
        if self.steps or failed.passed is not False:
            return failed.blamed_span_id
        question, offered = blame_question(run, self.wording, failed.reason)
        return blamed_step(await self._asker.ask(question), offered) if offered else None

    async def _judge(self, subject: Subject, *, patient: bool) -> EvalResult:
        ask = self._asker.ask_patiently if patient else self._asker.ask
        answers: list[Answer] = await all_of(ask(question) for _, question in self._calls(subject))
        if error := next((answer.error for answer in answers if answer.error), None):
            result = EvalResult.errored(self.name, **error)
        else:
            result = self._conclude([answer.verdict for answer in answers if answer.verdict])
        spent = sum((answer.spending for answer in answers), Spending())
        return charged(result, spent, answers[0].model, joined(answer.prompt for answer in answers))


@lru_cache(maxsize=256)
def _version(wording: str, model: str) -> str:
    """Remembered, because each job asks for it several times."""
    return digest(wording, model)
