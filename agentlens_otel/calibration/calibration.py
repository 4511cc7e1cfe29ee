"""A judge set against people's labels: the figures, the verdict and the disagreements."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from agentlens_otel.evaluators.scale import scale_of
from agentlens_otel.model import EvalResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Label, Labels
from agentlens_otel.store.results import RunKey
from agentlens_otel.trust.agreement import (
    Agreement,
    Kind,
    binary_agreement,
    combined_choice,
    consensus,
    ordinal_agreement,
    pairwise_agreement,
)
from agentlens_otel.trust.intervals import EPSILON

FIGURE_NAMES = {
    "accuracy": "accuracy",
    "kappa": "Cohen's kappa",
    "false_pass_rate": "false passes",
    "false_fail_rate": "false fails",
    "consistency": "consistency",
    "spearman": "Spearman",
    "kendall": "Kendall's tau-b",
    "exact": "exact",
    "within_one": "within one",
    "mae": "mean absolute error",
    "bias": "bias",
}
# The share of labelled runs on which the judge may fail, as in the CI gate.
_MOST_ERRORS = 0.05
_SHARES = {"accuracy", "false_pass_rate", "false_fail_rate", "consistency", "exact", "within_one"}


def figure_text(name: str, value: float) -> str:
    return f"{value:.1%}" if name in _SHARES else f"{value:.3f}"


@dataclass(frozen=True, slots=True)
class Pair:
    """One labelled item: each person's label, and the judge's verdict (or one for each order)."""

    id: str
    people: Sequence[Any]
    judge: Sequence[Any]
    reason: str | None = None
    key: RunKey | None = None


@dataclass(frozen=True, slots=True)
class Disagreement:
    id: str
    human: str | float
    judge: str | float
    reason: str | None
    trace_id: str | None = None
    span_id: str | None = None


@dataclass(frozen=True, slots=True)
class Calibration:
    agreement: Agreement
    # The first two people against each other, on the items that have two.
    between_people: Agreement | None
    # False passes first; for scores, the widest gap first.
    disagreements: Sequence[Disagreement]
    # How many items were left out, for each reason.
    left_out: Mapping[str, int] = field(default_factory=dict)
    # Why the judge failed on each labelled run that it was asked about just now.
    errors: Sequence[str] = ()

    @property
    def ready(self) -> bool:
        return self.agreement.ready and not self._too_many_errors

    @property
    def _too_many_errors(self) -> bool:
        return len(self.errors) > _MOST_ERRORS * (self.agreement.n + len(self.errors))

    @property
    def verdict(self) -> str:
        agreement = self.agreement
        if self._too_many_errors:
            errors = len(self.errors)
            return (
                f"Not ready to gate: the judge gave no verdict on {errors:,} of "
                f"{agreement.n + errors:,} runs, such as: {self.errors[0]}"
            )
        if not agreement.ready:
            reasons = (
                [agreement.problem] if agreement.problem else map(self._against_bar, agreement.shortfalls)
            )
            return f"Not ready to gate: {'; '.join(reasons)}."
        verdict = f"Ready to gate: {'; '.join(map(self._against_bar, agreement.bars))}."
        if doubted := ", ".join(FIGURE_NAMES[name] for name in agreement.doubts):
            verdict += f" With only {agreement.n} labels these may still be too low: {doubted}. Label more."
        return verdict

    def _against_bar(self, name: str) -> str:
        figure, bar = self.agreement.figures[name], figure_text(name, self.agreement.bars[name])
        value = figure_text(name, figure.estimate) if figure else "unknown"
        return f"{FIGURE_NAMES[name]} is {value} (needs {bar})"

    def to_json(self) -> dict[str, Any]:
        return self.agreement.to_json() | {
            "ready": self.ready,
            "verdict": self.verdict,
            "between_people": self.between_people and self.between_people.to_json(),
            "left_out": dict(self.left_out),
            "disagreements": [asdict(each) for each in self.disagreements],
        }


@dataclass(frozen=True, slots=True)
class Calibrated:
    """A calibration, whose it is (unless it came from a sheet), and earlier versions' on the same runs."""

    calibration: Calibration
    evaluator: str | None = None
    version: str | None = None
    earlier: Mapping[str, Calibration] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        earlier = [{"version": version} | each.agreement.to_json() for version, each in self.earlier.items()]
        judge = {"evaluator": self.evaluator, "version": self.version, "earlier": earlier}
        return self.calibration.to_json() | (judge if self.evaluator else {})


def calibrate(
    kind: Kind, pairs: Sequence[Pair], *, top: float = 5, left_out: Mapping[str, int] | None = None
) -> Calibration:
    """`top` is the end of the scale, for scores."""

    def agreement(human: Sequence[Any], judge: Sequence[Sequence[Any]]) -> Agreement:
        if kind == "pairwise":
            return pairwise_agreement(human, judge)
        verdicts = [verdict for (verdict,) in judge]
        return (
            binary_agreement(human, verdicts) if kind == "binary" else ordinal_agreement(human, verdicts, top)
        )

    human = [statistics.fmean(p.people) if kind == "ordinal" else consensus(p.people) for p in pairs]
    twice = [pair.people for pair in pairs if len(pair.people) > 1]
    return Calibration(
        agreement(human, [pair.judge for pair in pairs]),
        agreement([people[0] for people in twice], [people[1:2] for people in twice]) if twice else None,
        _disagreements(kind, pairs, human),
        {reason: count for reason, count in (left_out or {}).items() if count},
    )


def _disagreements(kind: Kind, pairs: Sequence[Pair], human: Sequence[Any]) -> list[Disagreement]:
    ranked = []
    for pair, label in zip(pairs, human, strict=True):
        verdict = combined_choice(pair.judge) if kind == "pairwise" else pair.judge[0]
        gap = (
            abs(verdict - label)
            if kind == "ordinal"
            else (verdict != label) * (2 if verdict == "pass" else 1)
        )
        if gap >= 1 - EPSILON:
            ranked.append((gap, Disagreement(pair.id, label, verdict, pair.reason, *pair.key or ())))
    return [each for _, each in sorted(ranked, key=lambda item: -item[0])]


def calibration_of(db: Database, evaluator: str, version: str) -> Calibration | None:
    """Against every stored label of this evaluator. None if the version has judged no labelled run."""
    labels = Labels(db)
    return calibrate_verdicts(labels.by_run(evaluator), labels.verdicts(evaluator).get(version, {}))


def calibrate_verdicts(
    labels: Mapping[RunKey, Sequence[Label]], verdicts: Mapping[RunKey, EvalResult]
) -> Calibration | None:
    """By score where the judge and every person gave one on the same scale, else by pass and fail."""
    scored = [(key, people, verdicts[key]) for key, people in labels.items() if key in verdicts]
    if not scored:
        return None
    tops = {scale.top if (scale := scale_of(verdict)) else None for *_, verdict in scored}
    tops |= {label.scale for _, people, _ in scored for label in people}
    top = tops.pop() if len(tops) == 1 else None
    pairs = [
        Pair(
            verdict.case_id or key[0],
            [label.grade if top else label.outcome for label in people],
            [float(verdict.details["raw_score"]) if top else verdict.outcome],
            verdict.reason,
            key,
        )
        for key, people, verdict in scored
    ]
    left_out = {"not scored by this version": len(labels) - len(scored)}
    return calibrate("ordinal" if top else "binary", pairs, top=top or 0, left_out=left_out)
