"""The review queue, as a labeller may see it."""

import re
from contextlib import suppress
from dataclasses import dataclass

from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.rubric import Rubric, grade_lines
from agentlens_otel.evaluators.scale import Scale, scale_of
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.review.rubrics import stored_rubric
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Label, Labels
from agentlens_otel.store.rates import Version
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.windows import ALL_TIME, Window

_CRITERIA = re.compile(r"^<criteria>\n(.*?)\n</criteria>$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True, slots=True)
class RunToLabel:
    """A drawn run and the question that the judge was asked about it, without the judge's answer."""

    key: RunKey
    run: Run
    case: Case | None
    # None where a label can only be pass or fail.
    scale: Scale | None
    rubric: Rubric
    prompt: str | None


@dataclass(frozen=True, slots=True)
class LabelledRun:
    """One person's label beside the judge's verdict on the same run."""

    key: RunKey
    label: Label
    verdict: EvalResult
    # How many runs this person has labelled, and so can undo.
    count: int


class ReviewReader:
    """Reads a judge version's review queue, and gives a verdict only to someone who has given their own."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def count_waiting(self, judge: Version, window: Window = ALL_TIME, labeller: str = "") -> int:
        return len(self._queue(judge).keys_waiting(window, labeller))

    def to_carry_over(self, judge: Version) -> int:
        """How many runs have a label only under other criteria."""
        return len(Labels(self._db).under_other_rubrics(*judge[:2]))

    def to_label(self, judge: Version, key: RunKey) -> RunToLabel | None:
        queue = self._queue(judge)
        if (item := queue.item(key)) is None:
            return None
        verdict = queue.verdict(key)
        rubric = stored_rubric(self._db, *judge[:2]) or _rubric_in(verdict)
        return RunToLabel(key, item.run, item.case, scale_of(verdict), rubric, verdict.prompt)

    def last_labelled(self, judge: Version, labeller: str) -> LabelledRun | None:
        """This person's latest label from the queue, of a run that this version has judged."""
        labels = Labels(self._db).from_queue(*judge[:2], labeller)
        for label in labels:
            with suppress(InputError):
                return LabelledRun(label[:2], label, self._queue(judge).verdict(label[:2]), len(labels))
        return None

    def _queue(self, judge: Version) -> ReviewQueue:
        return ReviewQueue(self._db, judge.evaluator, judge.version)


def _rubric_in(verdict: EvalResult) -> Rubric:
    """For a version that stored no rubric, what its prompt shows of one."""
    prompt, scale = verdict.prompt or "", scale_of(verdict)
    criteria = list(dict.fromkeys(_CRITERIA.findall(prompt)))
    threshold = f"A grade of {scale.min_score:g} or more out of {scale.top} passes." if scale else ""
    grades = grade_lines(prompt.rpartition("</criteria>")[2]) if scale and len(criteria) == 1 else []
    return Rubric(verdict.version, criteria, threshold, grades)
