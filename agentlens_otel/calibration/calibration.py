"""A judge set against people's labels: the figures, the verdict and the disagreements."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from agentlens_otel.calibration.adoption import Adoption
from agentlens_otel.calibration.wording import next_step, what_happened
from agentlens_otel.evaluators.scale import Scale, scale_of
from agentlens_otel.model import EvalResult
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Label, Labels
from agentlens_otel.store.results import RunKey
from agentlens_otel.trust.agreement import (
    FEWEST_LABELS,
    Agreement,
    Kind,
    binary_agreement,
    combined_choice,
    consensus,
    ordinal_agreement,
    pairwise_agreement,
    with_outcomes,
)
from agentlens_otel.trust.intervals import EPSILON

# The share of labelled runs on which the judge may fail, as in the CI gate.
MOST_ERRORS = 0.05
_TUNED_ON = "that this version was tuned on"


@dataclass(frozen=True, slots=True)
class Pair:
    """One labelled item: each person's label, and the judge's verdict (or one for each order)."""

    id: str
    people: Sequence[Any]
    judge: Sequence[Any]
    reason: str | None = None
    key: RunKey | None = None
    # For scores: each person's pass or fail, and the judge's. Someone may have given that and no score.
    outcomes: tuple[Sequence[str], str] | None = None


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
    # What was labelled, as sentences call it.
    unit: str = "run"
    # Whether the labels were given under other criteria, and nobody has said that they still hold.
    is_borrowed: bool = False
    # For a sheet of scores, which names no pass mark: the usual one, by which passes and fails are counted.
    assumed_mark: float | None = None

    @property
    def ready(self) -> bool:
        return self.agreement.ready and not (self._too_many_errors or self.is_borrowed)

    @property
    def has_too_few_held_out(self) -> bool:
        """Whether tuning or a rewording has left so few labels that figures from them would mislead."""
        return _TUNED_ON in self.left_out and self.agreement.too_few and self.agreement.n < FEWEST_LABELS

    @property
    def _too_many_errors(self) -> bool:
        return len(self.errors) > MOST_ERRORS * (self.agreement.n + len(self.errors))

    @property
    def verdict(self) -> str:
        """What the labels come to, for someone who is no statistician."""
        agreement, errors = self.agreement, len(self.errors)
        found = what_happened(agreement, self.unit)
        if self.assumed_mark:
            found = f"Taking {self.assumed_mark:g} or more as a pass, t{found[1:]}"
        if self._too_many_errors:
            return (
                f"Not ready to gate: the judge gave no verdict on {errors:,} of "
                f"{agreement.n + errors:,} {self.unit}s, such as: {self.errors[0]}"
            )
        if self.is_borrowed:
            return f"{found} Not ready to gate: those labels were given under other criteria."
        if agreement.too_few:
            besides = f" Besides, {agreement.problem}." if agreement.problem else ""
            return f"{found} That is too few to tell whether it can be trusted.{besides}"
        if agreement.ready:
            return f"{found} Ready to gate: it agrees well enough to block a release on."
        return (
            f"{found} Not ready to gate: "
            f"{agreement.problem or 'it is wrong too often to block a release on'}."
        )

    @property
    def next_step(self) -> str:
        if self._too_many_errors:
            return "Mend that, and score them again."
        return (
            "Carry them over if they still hold, or label afresh."
            if self.is_borrowed
            else next_step(self.agreement)
        )

    def to_json(self) -> dict[str, Any]:
        figures = self.agreement.to_json()
        if self.assumed_mark:
            figures["at_usual_mark"] = {"min_score": self.assumed_mark, "confusion": figures.pop("confusion")}
        return figures | {
            "ready": self.ready,
            "verdict": self.verdict,
            "next_step": self.next_step,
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
    # How many runs have a label only under other criteria.
    to_carry_over: int = 0
    # The rest is known only after re-scoring. This is the test against the version that it would replace.
    adoption: Adoption | None = None
    # Whether a person reworded the judge after these labels were given, perhaps to fit them.
    may_be_fitted: bool = False
    # What 1,000 runs cost, in dollars, for the `old` version and the `new`. None where that is unknown.
    cost_per_1000: Mapping[str, float | None] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        earlier = [{"version": version} | each.agreement.to_json() for version, each in self.earlier.items()]
        judge: dict[str, Any] = {
            "evaluator": self.evaluator,
            "version": self.version,
            "earlier": earlier,
            "to_carry_over": self.to_carry_over,
        }
        if self.cost_per_1000:
            judge |= {"cost_per_1000": dict(self.cost_per_1000), "may_be_fitted": self.may_be_fitted}
        tested = self.adoption.to_json() if self.adoption else {}
        return self.calibration.to_json() | (judge if self.evaluator else {}) | tested


def calibrate(
    kind: Kind,
    pairs: Sequence[Pair],
    *,
    top: float = 5,
    left_out: Mapping[str, int] | None = None,
    has_own_mark: bool = False,
) -> Calibration:
    """`top` is the end of the scale, for scores. Scores without outcomes pass at the usual mark."""
    usual = Scale.up_to(int(top)) if kind == "ordinal" and not any(p.outcomes for p in pairs) else None
    if usual:
        pairs = [_with_usual_outcomes(pair, usual) for pair in pairs]
    twice = list(filter(None, map(_between_people, pairs)))
    return Calibration(
        _agreement(kind, pairs, top, has_own_mark),
        _agreement(kind, twice, top) if twice else None,
        _disagreements(kind, pairs),
        {reason: count for reason, count in (left_out or {}).items() if count},
        assumed_mark=usual.min_score if usual else None,
    )


def _with_usual_outcomes(pair: Pair, scale: Scale) -> Pair:
    *people, judge = ("pass" if scale.passes(grade) else "fail" for grade in (*pair.people, *pair.judge))
    return replace(pair, outcomes=(people, judge))


def _between_people(pair: Pair) -> Pair | None:
    """The first person, with the second in the judge's place."""
    said = pair.outcomes[0] if pair.outcomes else pair.people
    if len(said) < 2:
        return None
    first = pair.people[:1] if len(pair.people) > 1 else []
    return Pair(pair.id, first, pair.people[1:2], outcomes=(said[:1], said[1]) if pair.outcomes else None)


def _agreement(kind: Kind, pairs: Sequence[Pair], top: float, has_own_mark: bool = False) -> Agreement:
    if kind == "pairwise":
        return pairwise_agreement([consensus(p.people) for p in pairs], [p.judge for p in pairs])
    outcomes = [p.outcomes or (p.people, p.judge[0]) for p in pairs]
    binary = binary_agreement([consensus(people) for people, _ in outcomes], [judge for _, judge in outcomes])
    graded = [pair for pair in pairs if pair.people] if kind == "ordinal" else []
    if not graded:
        return binary
    human = [statistics.fmean(pair.people) for pair in graded]
    grades = ordinal_agreement(human, [pair.judge[0] for pair in graded], top)
    return with_outcomes(grades, binary, has_own_mark=has_own_mark)


def _disagreements(kind: Kind, pairs: Sequence[Pair]) -> list[Disagreement]:
    ranked = []
    for pair in pairs:
        people, verdict = pair.outcomes or (
            pair.people,
            combined_choice(pair.judge) if kind == "pairwise" else pair.judge[0],
        )
        label, points = consensus(people), 0.0
        rank = (verdict != label) * (2 if verdict == "pass" else 1)
        if kind == "ordinal" and pair.people:
            label, verdict = statistics.fmean(pair.people), pair.judge[0]
            points = abs(verdict - label)
        if rank or points >= 1 - EPSILON:
            ranked.append(
                (
                    (-max(points, 1), -rank),
                    Disagreement(pair.id, label, verdict, pair.reason, *pair.key or ()),
                )
            )
    return [each for _, each in sorted(ranked, key=lambda item: item[0])]


def calibration_of(db: Database, evaluator: str, version: str) -> Calibration | None:
    """Against the labels under its rubric that it was not tuned on. None if it has judged none of those."""
    labels = Labels(db)
    verdicts, tuned = labels.verdicts(evaluator).get(version, {}), labels.tuned_on(evaluator, version)
    return calibrate_verdicts(labels.fair_test(evaluator, version), verdicts, tuned_on=len(tuned))


def calibrate_verdicts(
    labels: Mapping[RunKey, Sequence[Label]], verdicts: Mapping[RunKey, EvalResult], *, tuned_on: int = 0
) -> Calibration | None:
    """By pass and fail, and also by the grades that people gave on the judge's scale."""
    scored = [(key, people, verdicts[key]) for key, people in labels.items() if key in verdicts]
    if not scored:
        return None
    tops = {scale.top if (scale := scale_of(verdict)) else None for *_, verdict in scored}
    top = tops.pop() if len(tops) == 1 else None
    pairs = [
        Pair(
            verdict.case_id or key[0],
            [label.grade for label in people if top and label.scale == top],
            [float(verdict.details["raw_score"])] if top else [],
            verdict.reason,
            key,
            ([label.outcome for label in people], verdict.outcome),
        )
        for key, people, verdict in scored
    ]
    left_out = {
        "not scored by this version": len(labels) - len(scored),
        _TUNED_ON: tuned_on,
    }
    has_own_mark = bool((scale := scale_of(scored[0][2])) and scale.for_people.min_score != scale.min_score)
    kind: Kind = "ordinal" if top else "binary"
    calibration = calibrate(kind, pairs, top=top or 0, left_out=left_out, has_own_mark=has_own_mark)
    return replace(calibration, unit=scored[0][2].scope)
