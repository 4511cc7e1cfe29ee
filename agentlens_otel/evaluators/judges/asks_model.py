"""The parameters of anything that asks a model, and the questions that it puts."""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat, NonNegativeInt, PositiveInt

from agentlens_otel.config import DEFAULT_STORE, Api, JudgeSettings
from agentlens_otel.evaluators.definition import (
    INTERNAL,
    UNVERSIONED,
    VERSIONED_IF_SET,
    Definition,
    OneOrMore,
    Text,
)
from agentlens_otel.evaluators.judges import prompting
from agentlens_otel.evaluators.judges.prompt_parts import PartBuilder, PromptPart
from agentlens_otel.evaluators.judges.record import Record
from agentlens_otel.evaluators.llm.asking import Asker, BaseAsker, Question, Sleep
from agentlens_otel.evaluators.llm.caching import CacheAccess, CacheChoice
from agentlens_otel.evaluators.llm.catalog import shutdown_warning
from agentlens_otel.evaluators.llm.deciding import Decider, Questionnaire
from agentlens_otel.evaluators.llm.decisions import TypedQuestion
from agentlens_otel.evaluators.llm.endpoint import Endpoint
from agentlens_otel.evaluators.llm.replies import PASS_FAIL, ReplyForm
from agentlens_otel.evaluators.versioning import digest
from agentlens_otel.model import Case, Run
from agentlens_otel.store.cache import JudgeCache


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
    # For a decision model, which gets no guide: what each grade or choice means.
    meanings: Mapping[Any, str] | None = None
    # For a decision model: the criteria without the choices, where they list them.
    question: str | None = None


# Someone to ask, and a question of the sort that they take.
Call = tuple[BaseAsker[Any], Question | Questionnaire]

_DECISION_PROMPTS = ("input", "predicate", "score")
# What a question to a decision model is about, for each layout.
_SUBJECTS = {"conversation": "the agent, over the whole conversation,", "step": "the step in <step_to_judge>"}


@dataclass(frozen=True, kw_only=True)
class AsksModel(Definition):
    """The parameters of anything that puts a prompt to a model."""

    persona: Text | None = None
    # How people apply the criteria. They change the version, but not the question that labels answer.
    guidelines: Annotated[list[Text], OneOrMore] = field(default_factory=list, metadata=VERSIONED_IF_SET)
    template: str | None = None
    include_expected: bool = True
    model: Text | None = field(default=None, metadata=UNVERSIONED)
    # None leaves it to litellm's list, and then to `judge.api`.
    api: Api | None = field(default=None, metadata=UNVERSIONED)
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
        if self.api == "decisions" and self.client is not None:
            raise self._refusal("a `client` is a chat model, so it cannot go with api: decisions")

    def refuse_misfits(self) -> None:
        """Raises InputError for a parameter that its model cannot honour. That is known once it is bound."""
        model = self.model_name
        if self.api == "chat" and self._asker.endpoint.listed_api == "decisions":
            raise self._refusal(f"{model} is a decision model, so it cannot go with api: chat")
        if self.decides and self.template is not None:
            raise self._refusal(
                f"a `template` is a prompt for a chat model, and {model} is asked as a decision model; "
                "put what it says in the criteria, or give this judge a chat `model`"
            )

    @property
    def decides(self) -> bool:
        return self._asker.endpoint.decides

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
        wording = [self._with_guidelines(prompting.prompt_text(name)) for name in names]
        return digest(self._parameter_digest, wording, [(task.criteria, task.guide) for task in self._tasks])

    @cached_property
    def _decision_digest(self) -> str:
        names = (*(f"decisions/{name}" for name in _DECISION_PROMPTS), "cut", "partial")
        wording = [*map(prompting.prompt_text, names), prompting.record_layout(self.layout)]
        return digest(self._parameter_digest, wording, [each.text for each in self._typed_questions])

    @property
    def version(self) -> str:
        endpoint = self._asker.endpoint
        own = self._decision_digest if endpoint.decides else self._wording_digest
        return _version(own, endpoint.identity) if endpoint.model else own

    @property
    @abstractmethod
    def _tasks(self) -> Sequence[Task]: ...

    @property
    def _asker(self) -> BaseAsker[Any]:
        """The model is fixed at the first use that finds one."""
        asker: BaseAsker[Any] | None = self.__dict__.get("_resolved")
        if asker is None:
            own = {"temperature": self.temperature, "max_tokens": self.max_tokens}
            overrides = {name: value for name, value in own.items() if value is not None}
            endpoint = Endpoint(self._settings, self.model, self.client, overrides, self.api)
            cache = (
                CacheAccess(self.cache, self._fallback_cache) if endpoint.model else CacheAccess("off", "off")
            )
            asker = (Decider if endpoint.decides else Asker)(
                endpoint, cache, self.name, self.retries, self.sleep
            )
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

    def _questions(self, parts: Mapping[str, PromptPart], about: Sequence[Run]) -> list[Call]:
        """A chat model gets a call for each task, so that no finding colours another."""
        if not self.decides:
            return [(self._asker, self._question(task, parts, about)) for task in self._tasks]
        # A judge that is called from Python has been through no other check.
        self.refuse_misfits()
        template = prompting.around_record("decisions/input", self.layout, parts)
        words = {"persona": self.persona or "", "cut": prompting.gap_notices(about)}

        def render(room: int) -> str:
            return prompting.render("", template, words, parts, room)[0].content

        return [(self._asker, Questionnaire(render, self._typed_questions, prompting.turns_of(about)))]

    @cached_property
    def _typed_questions(self) -> list[TypedQuestion]:
        return [self._typed(task) for task in self._tasks]

    def _typed(self, task: Task) -> TypedQuestion:
        options = {each: (task.meanings or {}).get(each, "") for each in task.form.choices}
        if task.form != PASS_FAIL and task.form.key != "score":
            return TypedQuestion("choice", self._with_guidelines(task.question or task.criteria), options)
        kind: Literal["predicate", "score"] = "predicate" if task.form == PASS_FAIL else "score"
        words = {"subject": _SUBJECTS.get(self.layout, "the agent's work"), "criteria": task.criteria}
        text = prompting.fill(prompting.prompt_text(f"decisions/{kind}"), words)
        return TypedQuestion(kind, self._with_guidelines(text), options)

    def _with_guidelines(self, text: str) -> str:
        if not self.guidelines:
            return text
        lines = [prompting.prompt_text("guidelines"), *(f"- {each}" for each in self.guidelines)]
        return "\n".join([text, "", *lines]).lstrip()

    def _question(self, task: Task, parts: Mapping[str, PromptPart], about: Sequence[Run]) -> Question:
        text = prompting.prompt_text
        words = {
            "persona": self.persona or "",
            "rules": text("rules"),
            "cut": prompting.gap_notices(about),
            "criteria": task.criteria,
            "guide": self._with_guidelines(task.guide if self.template is None or task.own_guide else ""),
            "reply": prompting.fill(text("reply"), {"key": task.form.key, "offer": task.form.offer}),
        }
        if self.template is None:
            preamble, template = "", prompting.without_empty_tags(text(self.layout), parts)
        else:
            preamble, template = prompting.fill(text("preamble"), words), self.template
        return Question(
            partial(prompting.render, preamble, template, words, parts), task.form, prompting.turns_of(about)
        )


@lru_cache(maxsize=256)
def _version(wording: str, model: str) -> str:
    """Remembered, because each job asks for it several times."""
    return digest(wording, model)
