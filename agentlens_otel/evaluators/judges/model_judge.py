"""The judge that asks one model about one run."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from string import Template

from agentlens_otel.config import Share
from agentlens_otel.evaluators.concurrency import all_of
from agentlens_otel.evaluators.definition import (
    UNVERSIONED,
)
from agentlens_otel.evaluators.judges import probabilities, prompting
from agentlens_otel.evaluators.judges.asks_model import AsksModel, Call
from agentlens_otel.evaluators.judges.blaming import blame_question, blamed_step, explanation_question
from agentlens_otel.evaluators.judges.probabilities import USUAL_MIN_PROBABILITY, Decided
from agentlens_otel.evaluators.judges.prompt_parts import PromptPart
from agentlens_otel.evaluators.judges.record import Record
from agentlens_otel.evaluators.judges.run_judge import RunJudge, Subject, charged, joined
from agentlens_otel.evaluators.llm.asking import Answer, Question
from agentlens_otel.evaluators.llm.decisions import Probabilities
from agentlens_otel.evaluators.llm.replies import ParsedReply
from agentlens_otel.evaluators.targets import as_conversation
from agentlens_otel.evaluators.versioning import digest
from agentlens_otel.model import EvalResult, Run, Spending

_SHARED_VARIABLES = ("criteria", "input", "reference", "trajectory", "history", "system", "tools")


@dataclass(frozen=True, kw_only=True)
class ModelJudge(AsksModel, RunJudge):
    """Asks one model, of either sort, about one run, and makes a result of its verdicts."""

    # How likely a decision model must find a pass. It is in the version of such a judge only.
    min_probability: Share | None = field(default=USUAL_MIN_PROBABILITY, metadata=UNVERSIONED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps and not self._shows("step"):
            raise self._refusal("template: it lacks $step, so the judge would not see the step to judge")

    def refuse_misfits(self) -> None:
        super().refuse_misfits()
        if self.model_name and not self.decides and self._needed != USUAL_MIN_PROBABILITY:
            raise self._refusal(
                f"min_probability: {self.model_name} is asked as a chat model, which gives no "
                "probabilities; if it is a decision model, add api: decisions"
            )

    @cached_property
    def _decision_digest(self) -> str:
        return digest(super()._decision_digest, self.min_probability)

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

    def _calls(self, subject: Subject) -> list[Call]:
        return self._questions(self._parts(subject), [subject.run])

    async def blame(self, run: Run, failed: EvalResult) -> str | None:
        if self.steps or self.decides or failed.passed is not False:
            return failed.blamed_span_id
        question, offered = blame_question(run, self.wording, failed.reason)
        return blamed_step(await self._asker.ask(question), offered) if offered else None

    def explanation_question(self, run: Run, failed: EvalResult) -> Question:
        """For a chat model, which is shown what this judge was: of several steps, the first that failed."""
        verdicts = zip(self._subjects(run, None), failed.steps, strict=False)
        subject = next((each for each, step in verdicts if step.passed is False), None)
        subject = subject or Subject(self._subject(run), None)
        return explanation_question(self.layout, self._parts(subject), subject.run, self.wording, failed)

    async def _judge(self, subject: Subject, *, patient: bool) -> EvalResult:
        ask = self._asker.ask_patiently if patient else self._asker.ask
        answers: list[Answer] = await all_of(ask(question) for _, question in self._calls(subject))
        verdicts = [answer.verdict for answer in answers if answer.verdict]
        if error := next((answer.error for answer in answers if answer.error), None):
            result = EvalResult.errored(self.name, **error)
        else:
            result = self._conclude_from(verdicts[0].value) if self.decides else self._conclude(verdicts)
        spent = sum((answer.spending for answer in answers), Spending())
        return charged(result, spent, answers[0].model, joined(answer.prompt for answer in answers))

    @property
    def _needed(self) -> float:
        return USUAL_MIN_PROBABILITY if self.min_probability is None else self.min_probability

    def _decide(self, found: Probabilities) -> Decided:
        """What a decision model's probabilities for one task come to."""
        if scale := self.grading:
            return probabilities.grade(found, self._needed, scale)
        return probabilities.pass_or_fail(found, self._needed)

    def _conclude_from(self, found: Sequence[Probabilities]) -> EvalResult:
        """The result that a chat model's verdicts would give, with the probabilities behind each."""
        decided = [self._decide(each) for each in found]
        result = self._conclude([each.reply for each in decided])
        details = {name: value for name, value in result.details.items() if name != "reasoning"}
        details["api"] = "decisions"
        if "criteria" not in details:
            return replace(result, score=decided[0].score, details=details | decided[0].details)
        details["criteria"] = {
            label: finding | each.details
            for (label, finding), each in zip(details["criteria"].items(), decided, strict=True)
        }
        return replace(result, details=details)
