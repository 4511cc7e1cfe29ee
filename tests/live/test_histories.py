"""Whatever a team's weeks have held, a rate that is given holds the truth.

The stages are driven one step at a time, with no threads, so that each history follows from its seed.
"""

import asyncio
import random
from collections import defaultdict
from dataclasses import dataclass, replace

import pytest

from agentlens_otel.config import parse_config
from agentlens_otel.config.conditions import When
from agentlens_otel.evaluators import Judge, NoError
from agentlens_otel.evaluators.llm.accounting import _calls
from agentlens_otel.live.pipeline import Pipeline
from agentlens_otel.live.rejudge import Rejudging
from agentlens_otel.model import EvalResult, Run, Spending
from agentlens_otel.reporting.report import build_report
from agentlens_otel.store.connect import connect
from agentlens_otel.store.marks import Marks
from agentlens_otel.store.store import Store
from agentlens_otel.store.windows import ALL_TIME
from tests.support.clock import Clock

DAY = 86400
JOB_USD = 0.001
ONLY_FAILED = {"check_failed": True}


@dataclass
class Oracle(Judge):
    """Is always right, and costs the same each time."""

    number: int
    when: object
    rate: float | None = None
    name: str = "helpful"
    model_name = "oracle"
    runs_user_code = False

    @property
    def version(self):
        return f"v{self.number}"

    def bind(self, settings, cache):
        return self

    def uncached(self):
        return self

    def evaluate(self, run, case=None):
        good = run.output == "good"
        return EvalResult(self.name, float(good), good, cost_usd=JOB_USD)

    async def attempt(self, run, case=None):
        account = _calls.get().account
        account.set_aside(JOB_USD)
        account.settle("oracle", JOB_USD, Spending(1, cost_usd=JOB_USD))
        return self.evaluate(run)

    def prompt(self, run, case=None):
        return ""

    def estimate(self, run, case=None):
        return {"calls": 1, "cost_usd": JOB_USD}


class History:
    def __init__(self, seed):
        self.random, self.clock = random.Random(seed), Clock()
        self.store = Store(connect(":memory:"), self.clock)
        self.runs, self.removed_until, self.pipeline = [], 0, None
        # For each version, the runs that its rate claims to be about; and those of them not judged yet.
        self.described, self.unjudged = defaultdict(set), set()
        self.judge = Oracle(0, None)
        self.change_judge()

    def change_sampling(self):
        pick = self.random.choice
        sampling = {
            "rate": pick([0.1, 0.3, 0.6]),
            "rules": pick(
                [[], [{"when": ONLY_FAILED, "rate": 1}], [{"when": {"agent": "rare"}, "rate": 0.8}]]
            ),
            "budget_usd_per_day": pick([None, None, 0.02, 0.5]),
            "min_rate": pick([0, 0.1]),
        }
        settings = {
            "sampling": sampling,
            "limits": {"pending_jobs": pick([12, 1000])},
            "retention": {"days": 5},
        }
        # The rate is no part of the version. Another judge, with a rate of its own, comes and goes.
        self.judge = replace(self.judge, rate=pick([None, None, 0.15, 0.7]))
        other = pick([[], [], [Oracle(0, pick([None, When(agent="rare")]), pick([0.05, 0.7]), "other")]])
        if self.pipeline:
            self.pipeline._handover.leave()
        self.pipeline = Pipeline(
            parse_config(settings),
            self.store,
            {},
            evaluators=[NoError(), self.judge, *other],
            clock=self.clock,
        )
        while self.pipeline._each_second():
            pass

    def change_judge(self):
        old, when = self.judge, self.random.choice([None, None, ONLY_FAILED])
        self.judge = Oracle(old.number + 1, when and When(**when))
        self.change_sampling()
        self.described[old.version] -= self.unjudged
        self.unjudged = self._applicable(self.unjudged)
        self.described[self.judge.version] |= self.unjudged

    def _applicable(self, numbers):
        return {number for number in numbers if not self.judge.when or self.runs[number][1].error}

    def traffic(self):
        quality, first = self.random.choice([0.95, 0.8, 0.2]), len(self.runs)
        for _ in range(self.random.choice([1, 3])):
            batch = [self._run(self.random.random() < quality) for _ in range(40)]
            self.runs += [(self.clock(), run) for run in batch]
            with self.pipeline.committing() as after:
                self.pipeline.commit(self.pipeline.decide(batch), self.clock(), after)
        new = self._applicable(range(first, len(self.runs)))
        self.described[self.judge.version] |= new
        self.unjudged |= new
        if self.random.random() < 0.7:
            self.work()

    def _run(self, good):
        chance = self.random.random
        return Run(
            "request",
            "good" if good else "bad",
            error="crashed" if chance() < (0.1 if good else 0.6) else None,
            agent="rare" if chance() < (0.1 if good else 0.3) else "usual",
            trace_id=self.random.randbytes(16).hex(),
            span_id="1" * 16,
        )

    def work(self):
        async def drain(jobs):
            while taken := self.store.jobs.take(jobs.lanes, 500):
                for job in taken:
                    await jobs.handle(job)

        asyncio.run(drain(self.pipeline._jobs))
        self.unjudged = set()

    def retention(self):
        self.clock.advance(3 * DAY)
        while self.pipeline._each_second() or self.pipeline._upkeep.keep_within_limits(self.pipeline._policy):
            pass
        self.unjudged, self.removed_until = set(), self.clock() - 5 * DAY

    def _some_bad_runs(self):
        return [run for _, run in self.runs[-60:] if run.output == "bad"][:15]

    def mark_dataset(self):
        Marks(self.store.db).add("dataset", [(run.trace_id, run.span_id) for run in self._some_bad_runs()])

    def feedback(self):
        for one in self.pipeline.decide(self._some_bad_runs()[:5]):
            self.pipeline._admission.keep_outside_rates(one, self.clock())

    def rejudge(self):
        Rejudging(self.store, self.judge, ALL_TIME).queue(self.clock())
        self.work()
        kept = (number for number, (at, _) in enumerate(self.runs) if at >= self.removed_until)
        self.described[self.judge.version] |= self._applicable(kept)

    def rates_and_truths(self):
        steps = [self.traffic] * 4 + [self.change_sampling, self.change_judge, self.retention, self.retention]
        steps += [self.mark_dataset, self.feedback, self.rejudge]
        self.random.shuffle(steps)
        for step in steps:
            step()
            self.clock.advance(3600)
        for report in build_report(self.store.db):
            if report.version.evaluator == "helpful" and (rate := report.overall.judge_rate):
                runs = [self.runs[number][1] for number in self.described[report.version.version]]
                yield rate, sum(run.output == "good" for run in runs) / len(runs)


@pytest.mark.sqlite_only
def test_over_200_histories_the_rates_hold_the_truth():
    found = [pair for seed in range(200) for pair in History(seed).rates_and_truths()]

    held = sum(rate.low <= truth <= rate.high for rate, truth in found)
    widths = sorted(rate.width for rate, _ in found)
    print(f"{held} of {len(found)} rates hold the truth; median width {widths[len(widths) // 2]:.2f}")
    assert len(found) > 200
    assert held >= 0.92 * len(found)
    # Ranges from 0 to 100% would hold the truth too.
    assert sum(width < 0.3 for width in widths) > len(found) / 6
