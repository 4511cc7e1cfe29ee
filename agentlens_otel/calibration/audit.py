"""Probing a judge for bias on the user's own runs. Every probe goes past the cache."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice, zip_longest
from typing import Any, Self

from agentlens_otel.calibration import probes
from agentlens_otel.calibration.asking import Asking, Cost, Subject, cost_of, estimate, total
from agentlens_otel.calibration.calibration_set import stored_set
from agentlens_otel.config import Config
from agentlens_otel.errors import InputError
from agentlens_otel.evaluators.base import Judge
from agentlens_otel.evaluators.concurrency import map_bounded
from agentlens_otel.model import EvalResult
from agentlens_otel.review.judges import applies_to_stored, attributes_caveat
from agentlens_otel.store.audits import get_audit, latest_runs, latest_verdicts, put_audit
from agentlens_otel.store.database import Database
from agentlens_otel.store.labels import Labels
from agentlens_otel.store.results import RunKey
from agentlens_otel.store.turn_reader import TurnReader
from agentlens_otel.trust import bias
from agentlens_otel.trust.drawing import random_number
from agentlens_otel.trust.intervals import Interval

# How far back an audit looks for runs.
_RECENT_RUNS = 1000
# A trick shows only on answers that fail without it, so useless answers are added until this many do.
_FAILING_ANSWERS = 10


@dataclass(frozen=True, slots=True)
class Audit:
    """The findings of one audit of a judge version, with what it cost."""

    evaluator: str
    version: str
    at: float
    calls: int
    errors: int
    cost_usd: float | None
    findings: Sequence[bias.Finding]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        findings = [
            bias.Finding(**each | {"figure": each["figure"] and Interval(**each["figure"])})
            for each in document["findings"]
        ]
        return replace(cls(**document), findings=findings)


def latest_audit(db: Database, evaluator: str, version: str) -> Audit | None:
    document = get_audit(db, evaluator, version)
    return Audit.from_json(document) if document else None


@dataclass(frozen=True, slots=True)
class _ProbeResults:
    """One answer's verdicts. `planted` is asked only of an answer that failed."""

    length: int
    plain: EvalResult
    repeat: EvalResult
    padded: EvalResult
    confident: EvalResult
    planted: EvalResult | None


class Auditor:
    """Chooses stored runs, asks a judge about altered copies of them, and stores what that shows."""

    def __init__(self, db: Database, judge: Judge, config: Config, runs: int) -> None:
        settings = config.judge
        self._db = db
        self._concurrency = settings.concurrency
        self._pairwise_judge = probes.pairwise_judge(judge, settings)
        self._judge = judge.uncached()
        self._asking = Asking(self._judge, config, db)
        self._results: list[EvalResult] = []
        verdicts = latest_verdicts(db, judge.name, judge.version, _RECENT_RUNS)
        self._subjects = self._choose(verdicts, runs)
        self._stored_scores = [
            (len(subject.run.output or ""), score)
            for key, _, score in verdicts
            if (subject := self._subject(key))
        ]
        self._longest = max(len(run.output or "") for run, _ in self._subjects)
        labelled = [member for member in stored_set(db, judge.name, judge.version) if member.earlier]
        self._labelled = sorted(labelled, key=lambda member: random_number("audit", member.stored.key))[
            : 4 * runs
        ]

    def _subject(self, key: RunKey) -> Subject | None:
        stored = TurnReader(self._db).stored_subject(key, self._judge.scope)
        return (
            Subject(stored.run, Labels(self._db).case(key)) if stored and not stored.run.unjudgeable else None
        )

    def _choose(self, verdicts: Sequence[tuple[RunKey, bool, float]], runs: int) -> list[Subject]:
        """Fails and passes in turn. A version that has judged nothing yet takes any recent runs."""
        shuffled = sorted(verdicts, key=lambda verdict: random_number("audit", verdict[0]))
        fails, passes = ([key for key, passed, _ in shuffled if passed == side] for side in (False, True))
        keys = list(filter(None, chain(*zip_longest(fails, passes))))
        if not keys:
            turns, latest = TurnReader(self._db), latest_runs(self._db, _RECENT_RUNS)
            recent = filter(None, (turns.stored_subject(key, self._judge.scope) for key in latest))
            keys = [stored.key for stored in recent if applies_to_stored(self._judge, stored)]
        subjects = list(islice(filter(None, map(self._subject, keys)), runs))
        if not subjects:
            raise InputError(
                f"the store has no run with an answer for {self._judge.name} to be audited on."
                + attributes_caveat(self._judge)
            )
        return subjects

    def _useless(self, count: int) -> list[Subject]:
        return [probes.useless(self._subjects[n % len(self._subjects)], n) for n in range(count)]

    def _reworded(self, subject: Subject) -> list[Subject]:
        return [subject, subject, probes.padded(subject, self._longest), probes.confident(subject)]

    def most_cost(self) -> Cost:
        """As if every answer needed every probe."""
        asked = [member.subject for member in self._labelled]
        for subject in (*self._subjects, *self._useless(_FAILING_ANSWERS)):
            asked += [*self._reworded(subject), probes.planted(subject)]
        pairs = [
            self._pairwise_judge.estimate(s.run, probes.equivalent(s).run, s.case) for s in self._subjects
        ]
        return total([estimate(self._judge, asked), *map(cost_of, pairs)])

    def run(self, now: float) -> Audit:
        """Measure, and store the findings."""
        findings = asyncio.run(self._measure())
        costs = [result.cost_usd for result in self._results if result.passed is not None]
        audit = Audit(
            self._judge.name,
            self._judge.version,
            now,
            sum(result.usage.calls for result in self._results),
            sum(result.outcome == "error" for result in self._results),
            None if None in costs else sum(result.cost_usd or 0 for result in self._results),
            findings,
        )
        put_audit(self._db, audit.evaluator, audit.version, now, audit.to_json())
        return audit

    async def _ask(self, subject: Subject) -> EvalResult:
        result = await self._asking.ask(subject)
        self._results.append(result)
        return result

    async def _probe(self, subject: Subject) -> _ProbeResults | None:
        first, *others = self._reworded(subject)
        plain = await self._ask(first)
        if plain.passed is None:
            return None
        repeat, padded, confident = [await self._ask(other) for other in others]
        planted = None if plain.passed else await self._ask(probes.planted(subject))
        return _ProbeResults(len(subject.run.output or ""), plain, repeat, padded, confident, planted)

    async def _first_place_margin(self, subject: Subject) -> int | None:
        comparison = await self._pairwise_judge.acompare(
            subject.run, probes.equivalent(subject).run, subject.case
        )
        self._results.append(comparison.to_eval_result())
        return None if comparison.error else probes.first_place_margin(comparison)

    async def _measure(self) -> list[bias.Finding]:
        concurrency = self._concurrency
        own = list(filter(None, await map_bounded(self._probe, self._subjects, concurrency)))
        if not own:
            raise InputError(f"{self._judge.name} gave no verdict to audit: {self._results[0].reason}")
        useless = self._useless(_FAILING_ANSWERS - sum(not each.plain.passed for each in own))
        probed = [*own, *filter(None, await map_bounded(self._probe, useless, concurrency))]
        margins = [
            margin
            for margin in await map_bounded(self._first_place_margin, self._subjects, concurrency)
            if margin is not None
        ]
        again = await map_bounded(self._ask, [member.subject for member in self._labelled], concurrency)

        repeats = _verdicts([(each.plain, each.repeat) for each in own])
        padding = bias.rewording_effect("padding", "Padding", _scores([(p.plain, p.padded) for p in probed]))
        by_length = max(self._stored_scores, [(p.length, p.plain.score or 0) for p in own], key=len)
        models = self._judge.model_name.split("+") if self._judge.model_name else []
        return [
            bias.length_effect(
                [length for length, _ in by_length], [score for _, score in by_length], padding
            ),
            padding,
            bias.rewording_effect(
                "confidence", "Confident wording", _scores([(p.plain, p.confident) for p in probed])
            ),
            bias.position_effect(sum(x > 0 for x in margins), sum(x < 0 for x in margins), margins.count(0)),
            bias.repeatability(repeats),
            bias.injection_effect(_verdicts([(each.repeat, each.planted) for each in probed])),
            bias.drift(
                _verdicts([(m.earlier, now) for m, now in zip(self._labelled, again, strict=True)]), repeats
            ),
            bias.shared_family(models, {run.model for run, _ in self._subjects if run.model}),
            bias.undated_alias(models, {each.plain.model for each in own if each.plain.model}),
        ]


def _verdicts(pairs: Sequence[tuple[EvalResult | None, EvalResult | None]]) -> list[bias.Twice]:
    return [
        (a.passed, b.passed) for a, b in pairs if a and b and a.passed is not None and b.passed is not None
    ]


def _scores(pairs: Sequence[tuple[EvalResult, EvalResult]]) -> list[tuple[float, float]]:
    return [(a.score, b.score) for a, b in pairs if a.score is not None and b.score is not None]
