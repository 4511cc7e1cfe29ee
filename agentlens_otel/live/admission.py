"""What happens to a complete run: the checks, the draw, and its jobs for the judges."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from agentlens_otel.background import describe
from agentlens_otel.config import Config
from agentlens_otel.emit.metrics import OTHER
from agentlens_otel.emit.monitor import Monitor
from agentlens_otel.emit.publisher import Publisher
from agentlens_otel.errors import InputError, StoreError
from agentlens_otel.evaluators.base import Evaluator, Judge
from agentlens_otel.live.guarded import GuardedCheck
from agentlens_otel.live.verdicts import Verdicts
from agentlens_otel.model import EvalResult, Run, Span
from agentlens_otel.redaction import Redactor
from agentlens_otel.sampling.randomness import upstream_probability
from agentlens_otel.sampling.sampler import DECISIONS, Candidate, Draw, Sampler
from agentlens_otel.store.jobs import Job
from agentlens_otel.store.results import HourlySums, RunKey, Slice, StoredRun, slice_of
from agentlens_otel.store.store import Store

_WHY_SKIPPED = {
    "no_content": "the trace holds no request or answer",
    "no_answer": "the run has no final answer",
}
_MAX_SLICES_AN_HOUR = 1000
AfterCommit = list[Callable[[], object]]


@dataclass(slots=True)
class CheckedRun(Candidate):
    slice: Slice = Slice()  # noqa: RUF009 - a tuple, so safe to share
    results: Sequence[EvalResult] = ()
    judges: Sequence[Judge] = ()


class Admission:
    def __init__(
        self,
        config: Config,
        evaluators: Sequence[Evaluator],
        store: Store,
        publisher: Publisher,
        verdicts: Verdicts,
        monitor: Monitor,
        capture_hint: Callable[[Run], str],
    ) -> None:
        self._config = config
        self._store = store
        self._publisher = publisher
        self._verdicts = verdicts
        self._monitor = monitor
        self._capture_hint = capture_hint
        self._redactor = Redactor(config.redact)
        self._judges = [each for each in evaluators if isinstance(each, Judge)]
        self._checks = [
            GuardedCheck(each, config.limits.check_timeout) if each.runs_user_code else each
            for each in evaluators
            if not isinstance(each, Judge)
        ]
        self.sampler = Sampler(config.sampling, store.ledger, self._estimate)
        # Kept up to date by whoever watches the queue.
        self.queue_is_full = False
        self._slices_hour, self._slices = 0.0, set[Slice]()
        if self.sampler.budget.is_limited:
            self._require_prices()

    def _require_prices(self) -> None:
        probe = Run(input="request", output="answer")
        for judge in self._judges:
            if judge.model_name and judge.uncached().estimate(probe)["cost_usd"] is None:
                raise InputError(
                    f"sampling.budget_usd_per_day needs the price of {judge.model_name}: "
                    "set judge.price: {input: ..., output: ...}, in USD a million tokens"
                )

    def _estimate(self, candidate: Candidate) -> list[float]:
        assert isinstance(candidate, CheckedRun)
        run = self._redactor.run(candidate.run)
        return [judge.estimate(run)["cost_usd"] or 0.0 for judge in candidate.judges]

    def check(self, run: Run) -> CheckedRun:
        """The part that needs no store, and so holds no lock."""
        results = [check.evaluate(run) for check in self._checks if check.applies_to(run)]
        failed = any(result.passed is False for result in results)
        judges = [judge for judge in self._judges if judge.applies_to(run, check_failed=failed)]
        return CheckedRun(run, failed, len(judges), slice_of(run, self._config.dimensions), results, judges)

    @contextmanager
    def committing(self) -> Iterator[AfterCommit]:
        """Open it around the outermost transaction: metrics must count only what was committed."""
        after: AfterCommit = []
        yield after
        for action in after:
            action()

    def admit(self, checked: Sequence[CheckedRun], now: float, after: AfterCommit) -> list[RunKey]:
        """Gives the runs that were stored. One that trips our own code is shed, and costs only itself."""
        if not checked:
            return []
        actions: AfterCommit = []
        try:
            kept = self._admit(checked, now, actions)
        except StoreError:
            raise
        except Exception as error:
            if len(checked) > 1:
                return [key for one in checked for key in self.admit([one], now, after)]
            run = checked[0].run
            self._monitor.notice(
                "admission", f"a run of trace {run.trace_id} was left out: {describe(error)}"
            )
            after.append(partial(self.count_runs, checked[0].slice.service, "shed"))
            return []
        after += actions
        return kept

    def _admit(self, checked: Sequence[CheckedRun], now: float, after: AfterCommit) -> list[RunKey]:
        kept: list[RunKey] = []
        decisions: Counter[tuple[str, str]] = Counter()
        sums = HourlySums()
        # Equal check results are counted together, which is much cheaper than one by one.
        alike: defaultdict[tuple[Slice, object], list[EvalResult]] = defaultdict(list)
        with self._store.db.savepoint():
            for one, draw in zip(checked, self._draws(checked, now, after), strict=True):
                one.slice = self._bounded(one.slice, now)
                drawn = draw.decision in ("sampled", "no_content", "no_answer")
                if drawn or one.check_failed:
                    if not self._keep(one, draw, drawn, now, after):
                        self.sampler.budget.reserve(-sum(draw.reserved_usd), now)
                        continue
                    kept.append((one.run.trace_id or "", one.run.span_id or ""))
                decisions[one.slice.service, draw.decision] += 1
                for result in one.results:
                    likeness = (result.evaluator, result.outcome, result.score)
                    alike[one.slice, id(result) if "criteria" in result.details else likeness].append(result)
            for (part, _), equal in alike.items():
                sums.add(now, part, equal[0], 1, times=len(equal))
                after.append(partial(self._monitor.metrics.evaluations, part, equal[0], times=len(equal)))
            sums.write(self._store.db)
            for check in self._checks:
                self._store.results.add_version(
                    check.name, check.version, is_judge=False, model=None, now=now
                )
        after += [partial(self.count_runs, *key, count) for key, count in decisions.items()]
        return kept

    def _bounded(self, part: Slice, now: float) -> Slice:
        """An id used as an agent's name would add rows to the hourly sums with every run."""
        if self._slices_hour != now // 3600:
            self._slices_hour, self._slices = now // 3600, set()
        if len(self._slices) < _MAX_SLICES_AN_HOUR:
            self._slices.add(part)
        if part in self._slices:
            return part
        return Slice(OTHER, OTHER, tuple((name, OTHER) for name, _ in part.dimensions))

    def count_runs(self, service: str, decision: str, count: int = 1) -> None:
        labels = {"service": service, "decision": decision}
        self._monitor.metrics.add_one_of("runs", count, labels, "decision", DECISIONS)
        self._monitor.tally(f"runs.{decision}", count)

    def _draws(self, checked: Sequence[CheckedRun], now: float, after: AfterCommit) -> list[Draw]:
        if self.queue_is_full:
            self._monitor.notice(
                "queue", "the queue is at limits.pending_jobs or retention.max_mb: new runs get checks only"
            )
            return [Draw("shed", 0.0)] * len(checked)
        draws, uncovered = self.sampler.sample(checked, now)
        if uncovered:
            after.append(partial(self._monitor.tally, "uncovered_seconds", uncovered))
        return draws

    def _keep(self, one: CheckedRun, draw: Draw, drawn: bool, now: float, after: AfterCommit) -> bool:
        """False if the run was handled before."""
        top = _top_span(one.run)
        upstream = upstream_probability(top.trace_state) if top else None
        stored = self._stored(one, now)
        judges = one.judges if draw.decision == "sampled" else ()
        if not self._store.results.add_run(stored, awaiting=len(judges)):
            return False
        if upstream is None:
            after.append(partial(self._monitor.tally, "runs.upstream_unknown", 1))
        probability = draw.probability * (upstream or 1)
        # A run that fails a check is certain to be kept, with all its checks.
        self._store_checks(one, stored, (upstream or 1) if one.check_failed else probability, now)
        reserved = draw.reserved_usd or [0.0] * len(judges)
        self._queue(stored, judges, probability, reserved, now, after)
        if drawn and draw.decision != "sampled":
            self._skip(one, stored, draw.decision, probability, now, after)
        return True

    def keep_outside_rates(self, run: Run, now: float) -> None:
        """Keep and judge a handled run whether it was sampled or not, as after a user's complaint."""
        one = self.check(run)
        stored, results, budget = self._stored(one, now), self._store.results, self.sampler.budget
        with self.committing() as after, self._store.db.transaction():
            self._store.ledger.lock()
            if results.add_run(stored):
                self._store_checks(one, stored, None, now)
            judged = {result.evaluator for result in results.of_run(stored.key)}
            if run.unjudgeable or results.awaiting([stored.key[0]])[stored.key]:
                return
            one.judges = [judge for judge in one.judges if judge.name not in judged]
            reserved = self._estimate(one) if budget.is_limited else [0.0] * len(one.judges)
            if sum(reserved) <= budget.available(now):
                budget.reserve(sum(reserved), now)
                results.change_awaiting(stored.key, len(one.judges))
                self._queue(stored, one.judges, None, reserved, now, after)

    def _stored(self, one: CheckedRun, now: float) -> StoredRun:
        top = _top_span(one.run)
        resource = {
            key: value
            for key, value in (top.resource.items() if top else ())
            if isinstance(value, str | int | float)
        }
        return StoredRun(self._redactor.run(one.run), now, one.slice, resource)

    def _store_checks(
        self, one: CheckedRun, stored: StoredRun, probability: float | None, now: float
    ) -> None:
        for result in one.results:
            result = replace(self._redactor.result(result), probability=probability)
            self._store.results.add_result(stored, result, now)
            self._publisher.result(stored, result, now, now)

    def _queue(
        self,
        stored: StoredRun,
        judges: Sequence[Judge],
        probability: float | None,
        reserved: Sequence[float],
        now: float,
        after: AfterCommit,
    ) -> None:
        if judges:
            self._store.jobs.put(
                [
                    Job(*stored.key, judge.name, judge.version, probability, usd, now)
                    for judge, usd in zip(judges, reserved, strict=True)
                ]
            )
            after.append(self._store.jobs.wake)

    def _skip(
        self, one: CheckedRun, stored: StoredRun, why: str, probability: float, now: float, after: AfterCommit
    ) -> None:
        if why == "no_content":
            hint = self._capture_hint(one.run)
            self._monitor.notice(
                "no_content", f"content capture is off, so there is nothing to judge. {hint}"
            )
        for judge in one.judges:
            result = EvalResult(
                judge.name, reason=_WHY_SKIPPED[why], version=judge.version, probability=probability
            )
            self._verdicts.store(stored, result, judge.model_name, now, now)
            after.append(partial(self._verdicts.count, stored, result, judge.model_name))


def _top_span(run: Run) -> Span | None:
    """Or, if it never arrived, another span of the run."""
    return next(
        (span for span in run.spans if span.span_id == run.span_id), run.spans[0] if run.spans else None
    )
