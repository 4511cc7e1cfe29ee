"""The judge that gives a category in place of a score."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator

from agentlens_otel.config import Share
from agentlens_otel.config.settings import unknown_name
from agentlens_otel.evaluators.definition import UNVERSIONED, OneOrMore, Text
from agentlens_otel.evaluators.judges.asks_model import Task
from agentlens_otel.evaluators.judges.model_judge import ModelJudge
from agentlens_otel.evaluators.judges.overall import with_reasoning
from agentlens_otel.evaluators.judges.probabilities import Decided, category
from agentlens_otel.evaluators.judges.prompting import prompt_text
from agentlens_otel.evaluators.llm.decisions import Probabilities
from agentlens_otel.evaluators.llm.replies import ParsedReply, ReplyForm
from agentlens_otel.model import EvalResult
from agentlens_otel.model.categories import MOST_CATEGORIES, category_name

OTHER = "other"


def _name(given: Any) -> str:
    if isinstance(given, bool) or given is None:
        raise ValueError("YAML reads yes, no, on, off and null as values: put such a name in quotes")
    if not isinstance(given, str | int | float):
        raise ValueError(f"a category's name is a short text, not a {type(given).__name__}")
    return category_name(str(given))


def _described(given: Any) -> dict[str, Any]:
    """Each name with its description, from a mapping, or from a list of names and mappings."""
    if not isinstance(given, Mapping | list | tuple):
        raise ValueError("expected a list of names, or a mapping from each name to its description")
    entries = [given] if isinstance(given, Mapping) else given
    pairs = [
        pair for each in entries for pair in (each.items() if isinstance(each, Mapping) else [(each, "")])
    ]
    named: dict[str, tuple[str, Any]] = {}
    for name, description in ((_name(name), description) for name, description in pairs):
        if name.casefold() in named:
            raise ValueError(f"{name!r} is listed twice")
        named[name.casefold()] = name, "" if description is None else description
    named.setdefault(OTHER, (OTHER, "None of the categories above fits."))
    if not 2 <= len(named) <= MOST_CATEGORIES:
        raise ValueError(f"list from 1 to {MOST_CATEGORIES - 1} categories besides `{OTHER}`")
    return dict(named.values())


@dataclass(frozen=True)
class LLMClassify(ModelJudge):
    """Puts a run in one of the categories. It passes or fails runs only if `fail_on` names some."""

    kind = "llm_classify"
    categories: Annotated[dict[str, str], BeforeValidator(_described)]
    _: KW_ONLY
    question: Text = "Which category describes what the user wanted?"
    fail_on: Annotated[list[Annotated[str, BeforeValidator(_name)]], OneOrMore] = field(default_factory=list)
    # None takes a decision model's likeliest category, however unsure it is.
    min_probability: Share | None = field(default=None, metadata=UNVERSIONED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps:
            raise self._refusal("a run or a conversation has one category, so it takes no `steps`")
        spelled = {name.casefold(): name for name in self.categories}
        for name in self.fail_on:
            if name.casefold() not in spelled:
                raise self._refusal(f"fail_on: {unknown_name('category', name, self.categories)}")
        object.__setattr__(self, "fail_on", sorted({spelled[name.casefold()] for name in self.fail_on}))

    @property
    def gives_verdicts(self) -> bool:
        return bool(self.fail_on)

    @cached_property
    def _tasks(self) -> Sequence[Task]:
        listed = (f"- {name}: {text}" if text else f"- {name}" for name, text in self.categories.items())
        criteria = "\n".join([self.question, "", "The categories:", *listed])
        form = ReplyForm("category", tuple(self.categories))
        return [
            Task(criteria, form, prompt_text("classify"), meanings=self.categories, question=self.question)
        ]

    def _decide(self, found: Probabilities) -> Decided:
        other = next(name for name in self.categories if name.casefold() == OTHER)
        return category(found, self.min_probability, self.fail_on, other)

    def _passes(self, score: float) -> bool:
        return score > 0.5

    def _conclude(self, verdicts: Sequence[ParsedReply]) -> EvalResult:
        ((category, reasoning),) = verdicts
        passed = category not in self.fail_on if self.fail_on else None
        return EvalResult(
            self.name,
            None if passed is None else float(passed),
            passed,
            with_reasoning(category, reasoning),
            {"reasoning": reasoning},
            category=category,
        )
