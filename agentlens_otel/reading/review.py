"""The review queue, as a labeller may see it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from agentlens_otel.evaluators.scale import Scale, scale_of
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.store.database import Database
from agentlens_otel.store.inbox import labels_of_run
from agentlens_otel.store.rates import Version
from agentlens_otel.store.results import RunKey

_CRITERIA = re.compile(r"^<criteria>\n(.*?)\n</criteria>$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True, slots=True)
class RunToLabel:
    """A drawn run and the question that the judge was asked about it, without the judge's answer."""

    key: RunKey
    run: Run
    case: Case | None
    # None where a label can only be pass or fail.
    scale: Scale | None
    criteria: Sequence[str]
    prompt: str | None


@dataclass(frozen=True, slots=True)
class LabelledRun:
    """One person's label beside the judge's verdict on the same run."""

    key: RunKey
    outcome: str
    grade: float | None
    verdict: EvalResult


class ReviewReader:
    """Reads a judge version's review queue, and gives a verdict only to someone who has given their own."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def count_waiting(self, judge: Version) -> int:
        return self._queue(judge).count_waiting()

    def next(self, judge: Version) -> RunToLabel | None:
        queue = self._queue(judge)
        if (item := queue.next()) is None:
            return None
        verdict = queue.verdict(item.key)
        # They come from the prompt, as an older version's criteria may be gone from the configuration.
        criteria = list(dict.fromkeys(_CRITERIA.findall(verdict.prompt or "")))
        return RunToLabel(item.key, item.run, item.case, scale_of(verdict), criteria, verdict.prompt)

    def labelled(self, judge: Version, key: RunKey, labeller: str) -> LabelledRun | None:
        """None unless this person has labelled the run."""
        for label in labels_of_run(self._db, key):
            if (label.evaluator, label.version, label.labeller) == (judge.evaluator, judge.version, labeller):
                return LabelledRun(key, label.outcome, label.grade, self._queue(judge).verdict(key))
        return None

    def _queue(self, judge: Version) -> ReviewQueue:
        return ReviewQueue(self._db, judge.evaluator, judge.version)
