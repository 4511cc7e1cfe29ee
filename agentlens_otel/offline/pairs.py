"""Matching two versions' runs case by case, and what each evaluator made of each match."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from agentlens_otel.model import EvalResult
from agentlens_otel.offline.evaluation import CaseResult


@dataclass(frozen=True, slots=True)
class Pair:
    """One case on both sides. A side has several runs where the case was repeated."""

    baseline: Sequence[CaseResult]
    candidate: Sequence[CaseResult]

    @property
    def label(self) -> str:
        before, after = self.baseline[0], self.candidate[0]
        return (
            after.example.case.id or before.example.case.id or after.request or before.request or after.label
        )

    @property
    def tags(self) -> set[str]:
        return {tag for run in (*self.baseline, *self.candidate) for tag in run.example.case.tags}


@dataclass(frozen=True, slots=True)
class Pairing:
    """The cases that both versions have, and the names of those that only one has."""

    pairs: Sequence[Pair]
    # Cases of the baseline that the candidate lacks, and the reverse.
    missing: Sequence[str]
    added: Sequence[str]


def pair_up(baseline: Sequence[CaseResult], candidate: Sequence[CaseResult]) -> Pairing:
    """By id, or by request if either side has runs without one."""
    by_id = all(run.example.case.id for run in (*baseline, *candidate))

    def grouped(runs: Sequence[CaseResult]) -> dict[object, list[CaseResult]]:
        groups: dict[object, list[CaseResult]] = {}
        for run in runs:
            groups.setdefault(run.example.case.id if by_id else run.request_key or object(), []).append(run)
        return groups

    before, after = grouped(baseline), grouped(candidate)
    return Pairing(
        [Pair(runs, after[key]) for key, runs in before.items() if key in after],
        [runs[0].label for key, runs in before.items() if key not in after],
        [runs[0].label for key, runs in after.items() if key not in before],
    )


@dataclass(frozen=True, slots=True)
class MeanVerdict:
    """One evaluator's verdicts on one side of a pair, averaged over its runs."""

    score: float
    passed: float
    reason: str | None


@dataclass(frozen=True, slots=True)
class PairScores:
    """What one evaluator made of both sides of a pair. A side without a verdict is None."""

    pair: Pair
    baseline: MeanVerdict | None
    candidate: MeanVerdict | None
    # How much of the pair, from 0 to 1, should have had a verdict and has none.
    lost: float


def score_pair(pair: Pair, evaluator: str) -> PairScores | None:
    """None where the evaluator does not apply to the case, or to its baseline."""
    runs = (*pair.baseline, *pair.candidate)
    if all(run.crashed for run in runs):
        return PairScores(pair, None, None, 1)
    if not any(_result(run, evaluator).outcome != "skipped" for run in runs):
        return None
    # A candidate that no longer fails, say, has not lost the verdict of a judge of failed runs.
    due = [run for run in pair.candidate if run.lacks or evaluator not in run.not_called_for]
    if not due:
        return None
    answered = any(run.lacks is None for run in runs)
    before = [_verdict(run, evaluator, answered=answered) for run in pair.baseline]
    after = [_verdict(run, evaluator, answered=answered) for run in due]
    lost_before = fmean(
        verdict.outcome == "error" or (verdict.outcome == "skipped" and run.lacks is not None)
        for run, verdict in zip(pair.baseline, before, strict=True)
    )
    if not lost_before and all(verdict.outcome == "skipped" for verdict in before):
        return None
    # Any verdict that the candidate lacks is lost, or getting skipped would hide a failure.
    lost_after = fmean(verdict.score is None for verdict in after)
    return PairScores(pair, _mean_verdict(before), _mean_verdict(after), max(lost_before, lost_after))


def _result(run: CaseResult, evaluator: str) -> EvalResult:
    own = (result for result in run.results if result.evaluator == evaluator)
    return next(own, EvalResult(evaluator))


def _verdict(run: CaseResult, evaluator: str, *, answered: bool) -> EvalResult:
    """A run that gave up scores 0, though judges skip it and it stays within every budget."""
    if run.crashed or (answered and run.lacks == "no_answer"):
        return EvalResult(
            evaluator, 0.0, False, f"no answer: {run.example.run.error or 'the output is empty'}"
        )
    return _result(run, evaluator)


def _mean_verdict(verdicts: Sequence[EvalResult]) -> MeanVerdict | None:
    scored = [verdict for verdict in verdicts if verdict.score is not None]
    if not scored:
        return None
    worst = min(scored, key=lambda verdict: (bool(verdict.passed), verdict.score))
    return MeanVerdict(
        fmean(verdict.score or 0 for verdict in scored),
        fmean(bool(verdict.passed) for verdict in scored),
        worst.reason,
    )
