"""One run of a calibration set."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentlens_otel.calibration.asking import Subject
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.store.labels import Label
from agentlens_otel.store.results import RunKey, StoredRun
from agentlens_otel.trust import tuning
from agentlens_otel.trust.agreement import consensus


def _group(run: Run) -> tuple[str, str]:
    return (run.service or "", run.session_id) if run.session_id else ("", run.trace_id or "")


def is_held_out(run: Run) -> bool:
    """Whether its label is kept for testing changes. Later turns quote earlier ones, so they share a half."""
    return tuning.is_held_out(_group(run))


@dataclass(frozen=True, slots=True)
class Member:
    """A labelled run, with the verdict of the version that is being replaced, if it gave one."""

    stored: StoredRun
    case: Case | None
    labels: Sequence[Label]
    earlier: EvalResult | None

    @property
    def key(self) -> RunKey:
        return self.stored.key

    @property
    def subject(self) -> Subject:
        return Subject(self.stored.run, self.case)

    @property
    def human(self) -> str:
        return consensus([label.outcome for label in self.labels])

    @property
    def group(self) -> tuple[str, str]:
        return _group(self.stored.run)

    @property
    def is_held_out(self) -> bool:
        return is_held_out(self.stored.run)
