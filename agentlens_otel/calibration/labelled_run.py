"""One run of a calibration set."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentlens_otel.calibration.asking import Subject
from agentlens_otel.datasets.halves import group_of, is_held_out
from agentlens_otel.model import Case, EvalResult
from agentlens_otel.store.labels import Label
from agentlens_otel.store.results import RunKey, StoredRun
from agentlens_otel.trust.agreement import consensus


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
        return group_of(self.stored.run)

    @property
    def is_held_out(self) -> bool:
        return is_held_out(self.stored.run)
