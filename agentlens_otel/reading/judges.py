"""The judges in a store, and how far each version can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentlens_otel.calibration.adoption import Change
from agentlens_otel.calibration.audit import Audit, latest_audit
from agentlens_otel.calibration.calibration import Calibrated, Calibration, Disagreement, calibration_of
from agentlens_otel.calibration.calibration_set import stored_calibration
from agentlens_otel.config import Config
from agentlens_otel.model import Run, Scope
from agentlens_otel.review.judges import stored_judge
from agentlens_otel.review.queue import ReviewQueue
from agentlens_otel.review.rubrics import stored_rubric
from agentlens_otel.store.database import Database
from agentlens_otel.store.draws import Draws
from agentlens_otel.store.labels import Labels, LabelsByRun
from agentlens_otel.store.rates import Version, rating_judges
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.running_judges import live_versions
from agentlens_otel.store.turn_reader import TurnReader


@dataclass(frozen=True, slots=True)
class JudgeChoice:
    """One judge version, and the others that could be chosen instead."""

    chosen: Version
    names: Sequence[str]
    # The versions of the chosen judge, newest first.
    versions: Sequence[Version]

    @property
    def fields(self) -> dict[str, str]:
        """The filters that name the chosen version."""
        return {"evaluator": self.chosen.evaluator, "version": self.chosen.version}


@dataclass(frozen=True, slots=True)
class JudgeEvidence:
    """What labels and the latest audit say about one judge version."""

    # None until a run that it judged has a label that can measure it.
    calibration: Calibration | None
    # Those labels, whether or not it has judged their runs.
    labels: LabelsByRun
    # How many runs have a label only under other criteria.
    to_carry_over: int
    # How many drawn runs wait for a label.
    waiting: int
    audit: Audit | None


@dataclass(frozen=True, slots=True)
class VersionStory:
    """A judge version, with how it differs from the one before it."""

    version: Version
    changes: Sequence[str]
    # Whether a running process judges with it now.
    is_live: bool


class JudgeReader:
    """Reads which judges a store knows, and what has been measured of them. It calls no model."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def versions(self) -> list[Version]:
        """By judge, newest first."""
        return rating_judges(self._db)

    def named(self, name: str | None, version: str | None = None) -> Version:
        """The name may be left out if there is one judge. The version defaults to the one last in use."""
        return stored_judge(self._db, name, version)

    def choose(self, name: str | None, version: str | None = None) -> JudgeChoice | None:
        """The judge that is named, or else the first. None if the store knows no judge."""
        judges = self.versions()
        if not judges:
            return None
        chosen = self.named(name or judges[0].evaluator, version or None)
        names = list(dict.fromkeys(each.evaluator for each in judges))
        return JudgeChoice(chosen, names, [each for each in judges if each.evaluator == chosen.evaluator])

    def evidence(self, judge: Version) -> JudgeEvidence:
        db, labels = self._db, Labels(self._db)
        return JudgeEvidence(
            calibration_of(db, *judge[:2]),
            labels.fair_test(*judge[:2]),
            len(labels.under_other_rubrics(*judge[:2])),
            Draws(db, *judge[:2]).count_waiting(),
            latest_audit(db, *judge[:2]),
        )

    def runs_of(self, listed: Sequence[Disagreement | Change], scope: Scope) -> dict[RunKey, Run]:
        keys = ((each.trace_id or "", each.span_id or "") for each in listed)
        return {key: run for key in keys if (run := TurnReader(self._db).subject(key, scope))}

    def top_grade(self, judge: Version, disagreements: Sequence[Disagreement]) -> int | None:
        """The top of the scale on which these can be graded, if the judge has one."""
        keys = [(each.trace_id or "", each.span_id or "") for each in disagreements]
        scale = ReviewQueue(self._db, *judge[:2]).scale(keys[0]) if keys else None
        return scale.top if scale else None

    def history(self, evaluator: str, now: float) -> list[VersionStory]:
        """Newest first."""
        own = [each for each in self.versions() if each.evaluator == evaluator]
        live = live_versions(self._db, evaluator, now)
        return [
            VersionStory(each, self._changes(before, each) if before else [], each.version in live)
            for each, before in zip(own, [*own[1:], None], strict=False)
        ]

    def _changes(self, before: Version, after: Version) -> list[str]:
        old, new = (stored_rubric(self._db, *each[:2]) for each in (before, after))
        changes = (
            [f"the model, from {before.model} to {after.model}"]
            if before.model and before.model != after.model
            else []
        )
        if old is None or new is None:
            return [*changes, "perhaps the criteria, which were not recorded"]
        if old.digest != new.digest:
            parts = {"criteria": "the criteria", "threshold": "what passes", "grades": "what the grades mean"}
            changed = [text for name, text in parts.items() if getattr(old, name) != getattr(new, name)]
            changes += changed or ["what is judged, the template or the code"]
        if old.guidelines != new.guidelines:
            changes.append("the guidelines")
        if old.digest == new.digest and before.model == after.model and old.pass_mark != new.pass_mark:
            changes.append("the judge's own pass mark")
        return changes or ["only how the model is asked, so the labels still count"]

    def calibration(self, config: Config, name: str | None, version: str | None = None) -> Calibrated:
        """The calibration that a gate should go by: that of the configuration's version, if it has one."""
        return stored_calibration(self._db, config, name, version)
