"""Matching two versions' runs case by case, and what each evaluator made of each match."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from agentlens_otel.datasets import Example
from agentlens_otel.model import Case, EvalResult, Run
from agentlens_otel.offline.evaluation import CaseResult

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Pair:
    """One case on both sides. A side has several runs where the case was repeated."""

    baseline: Sequence[CaseResult]
    candidate: Sequence[CaseResult]

    @property
    def conversation(self) -> object:
        """Equal for pairs that are turns of one conversation."""
        first = self.baseline[0]
        return id(self) if first.conversation is None else ("number", first.conversation)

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

    def key(run: CaseResult) -> object:
        return run.example.case.id if by_id else run.request_key or object()

    before, after = _grouped(baseline, key), _grouped(candidate, key)
    return Pairing(
        [Pair(runs, after[key]) for key, runs in before.items() if key in after],
        [runs[0].label for key, runs in before.items() if key not in after],
        [runs[0].label for key, runs in after.items() if key not in before],
    )


def pair_conversations(
    baseline: Sequence[Sequence[CaseResult]], candidate: Sequence[Sequence[CaseResult]]
) -> Pairing:
    """By all their cases; what is left, by conversation id; and what is left then, by the first case."""
    by_id = all(run.example.case.id for turns in (*baseline, *candidate) for run in turns)

    def name(run: CaseResult) -> object:
        return run.example.case.id if by_id else run.request_key or object()

    keys: list[Callable[[Sequence[CaseResult]], object]] = [
        lambda turns: tuple(map(name, turns)),
        lambda turns: turns[0].example.run.session_id or object(),
        lambda turns: name(turns[0]),
    ]
    pairs: list[Pair] = []
    for key in keys:
        before, after = _grouped(baseline, key), _grouped(candidate, key)
        for shared in [each for each in before if each in after]:
            pairs.append(Pair([*map(_as_one, before.pop(shared))], [*map(_as_one, after.pop(shared))]))
        baseline, candidate = (
            [each for group in side.values() for each in group] for side in (before, after)
        )
    missing, added = (
        list(dict.fromkeys(_as_one(each).label for each in side)) for side in (baseline, candidate)
    )
    return Pairing(pairs, missing, added)


def _grouped(items: Iterable[T], key: Callable[[T], object]) -> dict[object, list[T]]:
    groups: dict[object, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _as_one(turns: Sequence[CaseResult]) -> CaseResult:
    """A conversation as one case, which has crashed only if every turn did."""
    first, last = turns[0], turns[-1]
    tags = {tag for turn in turns for tag in turn.example.case.tags}
    case = Case(first.example.run.session_id or first.example.case.id, tags=sorted(tags))
    crashed = all(turn.crashed for turn in turns)
    run = Run(trace_id=last.example.run.trace_id, error=last.example.run.error if crashed else None)
    lacks = last.lacks if all(turn.lacks for turn in turns) else None
    return CaseResult(Example(case, run), last.results, None, lacks, last.not_called_for, first.request)


@dataclass(frozen=True, slots=True)
class MeanVerdict:
    """One evaluator's verdicts on one side of a pair, averaged over its runs."""

    score: float
    passed: float
    reason: str | None
    # The scores that were averaged.
    scores: Sequence[float]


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
        [verdict.score or 0 for verdict in scored],
    )
