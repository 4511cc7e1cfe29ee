"""The judges in a store, and how far each version can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentlens_otel.calibration.audit import Audit, latest_audit
from agentlens_otel.calibration.calibration import Calibrated, Calibration, calibrate_verdicts
from agentlens_otel.calibration.calibration_set import stored_calibration
from agentlens_otel.config import Config
from agentlens_otel.review.judges import stored_judge
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Draws, Labels
from agentlens_otel.store.rates import Version, versions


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

    # None until a run that it judged has a label.
    calibration: Calibration | None
    # The labelled runs by pass and fail, for a graded judge too: `tp`, `fp`, `tn` and `fn`.
    confusion: Mapping[str, int] | None
    # How many drawn runs wait for a label.
    waiting: int
    audit: Audit | None


class JudgeReader:
    """Reads which judges a store knows, and what has been measured of them. It calls no model."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def versions(self) -> list[Version]:
        """By judge, newest first."""
        return [each for each in versions(self._db) if each.is_judge]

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
        db, evaluator, version = self._db, judge.evaluator, judge.version
        labels, verdicts = Labels(db).by_run(evaluator), Labels(db).verdicts(evaluator).get(version, {})
        calibration = by_outcome = calibrate_verdicts(labels, verdicts)
        if calibration and calibration.agreement.kind == "ordinal":
            # A graded judge's false passes matter too.
            ungraded = {key: [each._replace(scale=None) for each in given] for key, given in labels.items()}
            by_outcome = calibrate_verdicts(ungraded, verdicts)
        return JudgeEvidence(
            calibration,
            by_outcome.agreement.details["confusion"] if by_outcome else None,
            Draws(db, evaluator, version).count_waiting(),
            latest_audit(db, evaluator, version),
        )

    def calibration(self, config: Config, name: str | None, version: str | None = None) -> Calibrated:
        """The calibration that a gate should go by: that of the configuration's version, if it has one."""
        return stored_calibration(self._db, config, name, version)
